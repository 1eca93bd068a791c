"""One variable of a block: its parameters in each lane, its prediction, and what a Student-t makes of a reading."""

import math
from typing import NamedTuple

from streamdbn.arrays import Record
from streamdbn.native.jit import inline
from streamdbn.native.lanes import Pointer, Vector, fma, if_equal, if_greater, larger, like, shift
from streamdbn.tape.gaussian.records import NONE, Parameter, regime_at
from streamdbn.tape.gaussian.workspace import Workspace, row_of, variance_of, zeros

WILD_SCALES = 3.0  # a reading is wild beyond so many scales of its prediction
_REWEIGHTINGS = 10  # they converge quadratically, so these settle a prediction of any width


class Parameters(NamedTuple):
    first: Pointer
    width: int
    choices: int
    choice: Vector  # the configuration of the regimes in each lane


@inline
def parameters_of(variable: Record, first: Pointer, index: Pointer, pool: Pointer) -> Parameters:
    choice = like(pool[0], 0.0)
    for k in range(variable.regime_count):
        regime = regime_at(shift(index, variable.regimes), k)
        choice = fma(pool[regime.cell], float(regime.stride), choice)
    return Parameters(first, Parameter.WEIGHTS.value + variable.input_count, variable.choices, choice)


@inline
def parameter(parameters: Parameters, number: int) -> Vector:
    found = like(parameters.choice, parameters.first[number])
    for choice in range(1, parameters.choices):
        found = if_equal(parameters.choice, float(choice), parameters.first[choice * parameters.width + number], found)
    return found


@inline
def reading_of(variable: Record, pool: Pointer) -> Vector:
    return like(pool[0], math.nan) if variable.cell == NONE else pool[variable.cell]


@inline
def predict(
    work: Workspace, slots: int, variable: Record, parameters: Parameters, index: Pointer
) -> tuple[Vector, int]:
    """Returns the variable's centre, and how many of its `loadings` this has written. The others are 0."""
    inputs = shift(index, variable.inputs)
    centre = parameter(parameters, Parameter.MEAN.value)
    extent = 0
    for n in range(variable.input_count):
        weight = parameter(parameters, Parameter.WEIGHTS.value + n)
        centre = fma(weight, work.means[inputs[n]], centre)
        slot = work.slot_of[inputs[n]] if slots else NONE
        if slot != NONE:
            row = row_of(work, slot)
            for k in range(slot + 1):
                work.loadings[k] = fma(weight, row[k], work.loadings[k] if k < extent else zeros(work))
            extent = max(extent, slot + 1)
    return centre, extent


@inline
def reweighted_noise(parameters: Parameters, spread: Vector, error: Vector) -> Vector:
    """The variance of the Gaussian noise that acts as this Student-t does, where the parents' variance is `spread`.

    It starts by blaming the whole error on the noise. So it accepts a reading only if that view cannot be held.
    """
    own = parameter(parameters, Parameter.VARIANCE.value)
    df = fma(parameter(parameters, Parameter.TAIL_POWER.value), 2.0, -1.0)
    share = 1.0 / (df + 1.0)
    least = fma(df, own, own * (spread / (spread + own)))
    noise = fma(error, error, least) * share
    for _ in range(_REWEIGHTINGS):
        residual = error * (noise / (spread + noise))
        noise = fma(residual, residual, least) * share
    return noise


@inline
def follow_steps(
    work: Workspace, fixed: int, slots: int, extent: int, run: int, parameters: Parameters, error: Vector, total: Vector
) -> None:
    """Counts wild readings in a row on one side. Enough of them are a step, which widens all that is not static.

    `total` is the square of the prediction's scale.
    """
    drift = variance_of(work, work.loadings, fixed, extent)
    side = if_greater(error * parameter(parameters, Parameter.DIRECTION.value), 0.0, 1.0, -1.0)
    count = larger(work.runs[run] * side, 0.0) + 1.0
    count = if_greater(error * error, WILD_SCALES**2 * total, if_greater(drift, 0.0, count, 0.0), 0.0)
    patience = parameter(parameters, Parameter.PATIENCE.value)
    work.runs[run] = if_equal(error, error, if_greater(patience, count, count * side + 0.0, 0.0), work.runs[run])
    widening = if_greater(patience, count, 1.0, error * error / drift)
    for k in range(fixed, slots):
        work.variances[k] = work.variances[k] * widening
