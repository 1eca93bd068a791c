"""Smoothing and Viterbi on one sequence of the flattened model. Each maker returns a function from readings [slices,
sensors] to marginals [slices, states of all the hidden variables] or to a path [slices], densities included."""

import numpy as np

from benchmarks.peers.arrays import for_dynamax, jax_in_float64


def _log_density(model, readings):
    if len(model.tables):
        chosen = readings.astype(np.intp)
        return sum(np.log(table)[chosen[:, k]] for k, table in enumerate(model.tables))
    return model.log_density(readings)


def _log(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def path_score(model, path, readings):
    """ln P(path, readings). Paths are compared by this, since several can be equally likely."""
    densities = _log_density(model, readings)[np.arange(len(path)), path]
    return _log(model.initial[path[0]]) + _log(model.transition[path[:-1], path[1:]]).sum() + densities.sum()


def numpy_smoother(model):
    def run(readings):
        weights = model.likelihood(readings)[0]
        beliefs = weights.copy()
        prior = model.initial
        for belief in beliefs:
            belief *= prior
            belief /= belief.sum()
            prior = belief.dot(model.transition)
        later = np.ones(len(prior))
        for belief, weight in zip(beliefs[::-1], weights[::-1], strict=True):
            belief *= later
            later = model.transition.dot(weight * later)
            later /= later.sum()
        return beliefs @ model.marginals / beliefs.sum(axis=1, keepdims=True)

    return run


def numpy_viterbi(model):
    arrivals = _log(model.transition).T.copy()

    def run(readings):
        scores = np.ascontiguousarray(_log_density(model, readings))
        scores[0] += _log(model.initial)
        for t in range(1, len(scores)):
            scores[t] += (arrivals + scores[t - 1]).max(axis=1)
        path = [scores[-1].argmax()]
        for score in scores[-2::-1]:
            path.append((arrivals[path[-1]] + score).argmax())
        return np.array(path[::-1])

    return run


def dynamax_smoother(model):
    jax = jax_in_float64()
    from dynamax.hidden_markov_model import hmm_smoother

    def one(readings):
        return hmm_smoother(*for_dynamax(model, readings)).smoothed_probs @ model.marginals

    compiled = jax.jit(one)
    return lambda readings: np.asarray(compiled(readings))


def dynamax_viterbi(model):
    jax = jax_in_float64()
    from dynamax.hidden_markov_model import hmm_posterior_mode

    compiled = jax.jit(lambda readings: hmm_posterior_mode(*for_dynamax(model, readings)))
    return lambda readings: np.asarray(compiled(readings))


def hmmlearn_smoother(model):
    from hmmlearn._hmmc import backward_scaling, forward_scaling

    def run(readings):
        weights = model.likelihood(readings)[0]
        _, forward, scales = forward_scaling(model.initial, model.transition, weights)
        forward *= backward_scaling(model.initial, model.transition, weights, scales)
        return forward @ model.marginals / scales[:, None]

    return run


def hmmlearn_viterbi(model):
    from hmmlearn._hmmc import viterbi

    return lambda readings: viterbi(model.initial, model.transition, _log_density(model, readings))[1]


SMOOTHERS = {"numpy": numpy_smoother, "dynamax": dynamax_smoother, "hmmlearn": hmmlearn_smoother}
DECODERS = {"numpy": numpy_viterbi, "dynamax": dynamax_viterbi, "hmmlearn": hmmlearn_viterbi}
