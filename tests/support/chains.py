"""Long histories of one hidden chain with a Gaussian sensor, and the textbook recursions for them in log space."""

from typing import NamedTuple

import numpy as np
from scipy import stats

SLICES = 6007


class Dense(NamedTuple):
    log_likelihood: float
    filtered: np.ndarray
    smoothed: np.ndarray
    moves: np.ndarray  # the expected number from each state to each


def _log(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def _normalised(logs):
    return np.exp(logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True))


class Chain(NamedTuple):
    initial: np.ndarray
    transitions: np.ndarray
    means: np.ndarray
    sd: float | np.ndarray = 1.0

    def spec(self):
        hidden = {"states": len(self.means), "parents": ["x@t-1"], "table": self.transitions.tolist()}
        sensor = {"parents": ["x"], "gaussian": {"mean": self.means.tolist(), "sd": self.sd}}
        return {"variables": {"x": hidden | {"initial": {"table": self.initial.tolist()}}, "y": sensor}}

    def draw(self, slices=SLICES, seed=0):
        random = np.random.default_rng(seed)
        thresholds = self.transitions.cumsum(axis=1)
        states = [random.choice(len(self.means), p=self.initial)]
        for chance in random.random(slices - 1):
            states.append(np.searchsorted(thresholds[states[-1]], chance))
        return random.normal(self.means[states], self.sd)

    def log_densities(self, readings):
        return np.nan_to_num(stats.norm.logpdf(readings[:, None], self.means, self.sd))

    def forward_backward(self, readings):
        densities = self.log_densities(readings)
        transitions = _log(self.transitions)
        forward = densities.copy()
        forward[0] += _log(self.initial)
        for t in range(1, len(readings)):
            forward[t] += np.logaddexp.reduce(forward[t - 1, :, None] + transitions, axis=0)
        backward = np.zeros_like(forward)
        for t in reversed(range(1, len(readings))):
            backward[t - 1] = np.logaddexp.reduce(transitions + densities[t] + backward[t], axis=1)
        total = np.logaddexp.reduce(forward[-1])
        pairs = np.exp(forward[:-1, :, None] + transitions + (densities + backward)[1:, None] - total)
        return Dense(total, _normalised(forward), _normalised(forward + backward), pairs.sum(axis=0))

    def best_score(self, readings):
        first, *later = self.log_densities(readings)
        transitions = _log(self.transitions)
        best = _log(self.initial) + first
        for densities in later:
            best = (best[:, None] + transitions).max(axis=0) + densities
        return best.max()

    def score(self, path, readings):
        densities = self.log_densities(readings)[np.arange(len(path)), path]
        return _log(self.initial[path[0]]) + _log(self.transitions[path[:-1], path[1:]]).sum() + densities.sum()


def mixing(stay=0.3, apart=2.0):
    moves = np.random.default_rng(0).dirichlet([5, 5, 5], 3)
    return Chain(np.array([0.5, 0.3, 0.2]), stay * np.eye(3) + (1 - stay) * moves, apart * np.arange(3))


def _drawn(chain, can_be_cut, slices=SLICES):
    return chain, chain.draw(slices), can_be_cut


def _absorbing():
    transitions = np.array([[0.9995, 0.0005, 0], [0, 0.9995, 0.0005], [0, 0, 1]])
    return _drawn(Chain(np.array([1.0, 0, 0]), transitions, np.arange(3.0)), False)


def _periodic():
    """It never forgets whether a slice is odd or even."""
    transitions = np.array([[0, 0.4, 0.6], [1, 0, 0], [1, 0, 0]])
    return _drawn(Chain(np.array([0.5, 0.3, 0.2]), transitions, np.arange(3.0)), False)


def _with_outage(start, end, can_be_cut):
    """Readings soon make this chain forget, but it remembers through slices that have none."""
    chain = mixing(stay=0.99, apart=4.0)
    readings = chain.draw(16 * 512)
    readings[start:end] = np.nan
    return chain, readings, can_be_cut


# Each gives a chain, its readings, and whether smoothing can go in pieces.
CASES = {
    "mixing": lambda: _drawn(mixing(), True),
    "mixing, of another length": lambda: _drawn(mixing(), True, 16 * 1031),
    "mixing slowly": lambda: _drawn(mixing(stay=0.999, apart=0.3), False),
    "absorbing": _absorbing,
    "periodic": _periodic,
    "an outage before a narrow seam": lambda: _with_outage(2490, 2600, True),
    "an outage after a narrow seam": lambda: _with_outage(2570, 2670, True),
    "an outage longer than a piece": lambda: _with_outage(2000, 4000, False),
}
