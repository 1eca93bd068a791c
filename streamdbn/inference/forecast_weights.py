"""The weights of each kind of forecast, as [rows, cells]. A row's dot product with an entity's joint is one number."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.errors import ConfigError
from streamdbn.inference.chains import Chain, Run, Schedule

_PAST_EVERY_QUANTILE = 0.96
_NEGLIGIBLE = 1e-10


class LifeRow(IntEnum):
    MEAN = 0
    ENDLESS = 1  # whether it may be
    ENDED = 2  # the first of P(it has ended within 0, 1, ... slices)


def distribution(chain: Chain, age: int, schedule: Schedule, slices: int) -> Floats:
    """A row for each state of the variable, so many slices on."""
    states = chain.states(age + slices)
    weights = np.equal.outer(states, range(states.max() + 1)).astype(float)
    return _carried(chain, weights, age, schedule, slices)


def reaching(chain: Chain, age: int, schedule: Schedule, slices: int) -> Floats:
    """A row for reaching the absorbing states, and one for not, so that the odds keep their precision."""
    reached = chain.absorbed(age + slices)
    return _carried(chain, np.column_stack([reached, ~reached]).astype(float), age, schedule, slices)


def _carried(chain: Chain, weights: Floats, age: int, schedule: Schedule, slices: int) -> Floats:
    for run in reversed(list(chain.runs(age, schedule, slices))):
        weights = chain.back(weights, run)
    return weights.T


def _absorbed(chain: Chain, age: int) -> Floats:
    return chain.absorbed(age).astype(float)[:, None]


def capped_life(chain: Chain, age: int, schedule: Schedule, cap: int) -> Floats:
    ended = _absorbed(chain, age + cap - 1)
    for run in reversed(list(chain.runs(age, schedule, cap - 1))):
        ended = np.hstack([chain.trail(_absorbed(chain, run.age), run), chain.back(ended, run)])
    return np.vstack([np.maximum(1 - ended, 0).sum(axis=1), np.zeros(len(ended)), ended.T])


def whole_life(chain: Chain, age: int) -> Floats:
    """For a chain with no schedule, and small enough to square."""
    weights = _steady_life(chain)
    for earlier in range(chain.steady - 1, age - 1, -1):
        weights = chain.back(weights, Run(earlier, (), 1))
        now = _absorbed(chain, earlier)
        mean, endless, ended = np.hsplit(weights, [LifeRow.ENDLESS, LifeRow.ENDED])
        weights = np.hstack([mean + 1 - now, endless, now, ended])
    return weights.T


def _steady_life(chain: Chain) -> Floats:
    step = chain.power((), 0)
    absorbed = chain.absorbed(chain.steady)
    mortal = _leading_to(step, absorbed)
    endless = _leading_to(step, ~mortal)
    passing = mortal & ~absorbed
    # A cell's chance of moving is summed, since 1 less its chance of staying would lose digits.
    moves = step - np.diag(np.diag(step))
    system = (np.diag(moves.sum(axis=1)) - moves)[np.ix_(passing, passing)]
    mean = np.zeros(len(step))
    ever = absorbed.astype(float)
    sides = np.column_stack([np.ones(len(system)), (step @ ever)[passing]])
    mean[passing], ever[passing] = np.linalg.solve(system, sides).T
    enough = _PAST_EVERY_QUANTILE if not endless.any() else ever - _NEGLIGIBLE
    ended = _absorbed(chain, chain.steady)
    while (ended[:, -1] < enough).any():
        if 2 * ended.size > limits.FORECAST_NUMBERS:
            raise ConfigError(
                f"it can take over {ended.shape[1]:,} slices to get there, which is too many to tabulate. Add a "
                "`cap`, or use a longer `time.slice`."
            )
        ended = np.hstack([ended, chain.back(ended, Run(chain.steady, (), ended.shape[1]))])
    return np.column_stack([mean, endless, ended])


def _leading_to(step: Floats, goal: NDArray[np.bool_]) -> NDArray[np.bool_]:
    while ((wider := goal | (step @ goal > 0)) != goal).any():
        goal = wider
    return goal
