"""Filters for the flattened model on array libraries. Each maker returns a function from readings [entities, slices,
sensors] to marginals [entities, slices, states of all the hidden variables], densities included."""

import numpy as np

_BLOCK_ROWS = 4096


def numpy_filter(model):
    """BLAS over a block of entities, with the densities of a run of slices at a time."""

    def run(readings):
        entities, slices, sensors = readings.shape
        out = np.empty((slices, entities, model.marginals.shape[1]))
        ones = np.ones(len(model.initial))
        log_likelihood = np.empty((slices, entities))
        by_slice = readings.transpose(1, 0, 2)
        for first in range(0, entities, 256):
            block = slice(first, first + 256)
            width = len(range(entities)[block])
            prior = model.initial
            step = max(1, _BLOCK_ROWS // width)
            for start in range(0, slices, step):
                weights, top = model.likelihood(by_slice[start : start + step, block].reshape(-1, sensors))
                weights = weights.reshape(-1, width, len(ones))
                masses = np.empty(weights.shape[:2])
                for belief, mass in zip(weights, masses, strict=True):
                    belief *= prior
                    belief /= np.dot(belief, ones, mass)[:, None]
                    prior = belief.dot(model.transition)
                out[start : start + step, block] = weights @ model.marginals
                log_likelihood[start : start + step, block] = np.log(masses) + top.reshape(masses.shape)
        return out.transpose(1, 0, 2)

    return run


def jax_in_float64():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def for_dynamax(model, readings):
    """The first slice's distribution, the transitions, and the log densities of one sequence."""
    import jax.numpy as jnp

    if len(model.tables):
        chosen = readings.astype(int)
        log_density = sum(jnp.asarray(np.log(table))[chosen[:, k]] for k, table in enumerate(model.tables))
    else:
        z = ((readings[:, model.sensor] - model.mean) * model.inverse) ** 2
        z = jnp.concatenate([jnp.log1p(z[:, : model.student]), z[:, model.student :]], axis=1)
        log_density = z @ model.weights + model.offset
    return jnp.asarray(model.initial), jnp.asarray(model.transition), log_density


def dynamax_filter(model):
    jax = jax_in_float64()
    from dynamax.hidden_markov_model import hmm_filter

    def one(readings):
        return hmm_filter(*for_dynamax(model, readings)).filtered_probs @ model.marginals

    compiled = jax.jit(jax.vmap(one))
    return lambda readings: np.concatenate(
        [compiled(readings[first : first + 100]) for first in range(0, len(readings), 100)]
    )


def hmmlearn_filter(model):
    """Its compiled forward pass, which the public API wraps in checks and a backward pass."""
    from hmmlearn._hmmc import forward_scaling

    def one(readings):
        return forward_scaling(model.initial, model.transition, model.likelihood(readings)[0])[1] @ model.marginals

    return lambda readings: np.stack([one(sequence) for sequence in readings])


MAKERS = {"numpy": numpy_filter, "dynamax": dynamax_filter, "hmmlearn": hmmlearn_filter}
