"""Reads a slice's forecasts off the joints that its tape has left in a lane of the pool."""

import math
from enum import IntEnum
from typing import NamedTuple

from streamdbn.arrays import Floats, Ints, Record, Records, int_fields
from streamdbn.config.forecasts import QUANTILES
from streamdbn.inference.forecast_weights import LifeRow
from streamdbn.native.jit import inline
from streamdbn.native.lanes import Pointer, pointer, shift
from streamdbn.tracking.timing import last_at_or_before


class Kind(IntEnum):
    PROBABILITIES = 0
    CAPPED_LIFE = 1
    WHOLE_LIFE = 2


FORECAST = int_fields(
    "kind",
    "joint",  # in the pool
    "cells",  # of the joint
    "scheduled",  # whether its weights are among the variants
    "weights",  # where they start, as [rows, cells]
    "rows",
    "column",  # of its first result
)

_LEVELS = tuple(level - 1e-12 for level in QUANTILES.values())


class Forecaster(NamedTuple):
    """All that forecasts need and that does not depend on the entity."""

    forecasts: Records  # [ages, forecasts]
    weights: Floats
    # The weights of forecasts that depend on a schedule, for the slices that the batch can touch.
    numbers: Ints  # [slices + 1], rising
    variant: Ints  # [slices]
    variants: Floats
    joint: Floats  # scratch


@inline
def _dot(joint: Pointer, weights: Pointer, cells: int) -> float:
    """In four sums, so that each addition need not wait for the last."""
    a = b = c = d = 0.0
    for k in range(0, cells - 3, 4):
        a += joint[k] * weights[k]
        b += joint[k + 1] * weights[k + 1]
        c += joint[k + 2] * weights[k + 2]
        d += joint[k + 3] * weights[k + 3]
    for k in range(cells - cells % 4, cells):
        a += joint[k] * weights[k]
    return (a + b) + (c + d)


@inline
def _life(entry: Record, joint: Pointer, weights: Pointer, out: Pointer) -> None:
    """The mean, and then each quantile by bisection."""
    cells = entry.cells
    length = entry.rows - LifeRow.ENDED.value
    endless = _dot(joint, shift(weights, LifeRow.ENDLESS.value * cells), cells) > 0
    out[0] = math.inf if endless else _dot(joint, shift(weights, LifeRow.MEAN.value * cells), cells)
    low = 0
    for k in range(len(_LEVELS)):
        high = length
        while low < high:
            middle = (low + high) // 2
            if _dot(joint, shift(weights, (LifeRow.ENDED.value + middle) * cells), cells) >= _LEVELS[k]:
                high = middle
            else:
                low = middle + 1
        out[1 + k] = math.inf if low == length and entry.kind == Kind.WHOLE_LIFE else low


@inline
def forecast(forecaster: Forecaster, age: int, number: int, lane: Pointer, lanes: int, result: Pointer) -> None:
    joint = pointer(forecaster.joint)
    for entry in forecaster.forecasts[min(age, len(forecaster.forecasts) - 1)]:
        if entry.scheduled:
            variant = forecaster.variant[last_at_or_before(forecaster.numbers, number)]
            weights = shift(pointer(forecaster.variants[variant]), entry.weights)
        else:
            weights = shift(pointer(forecaster.weights), entry.weights)
        out = shift(result, entry.column)
        cells = entry.cells
        for cell in range(cells):
            joint[cell] = lane[(entry.joint + cell) * lanes]
        if entry.kind == Kind.PROBABILITIES:
            for row in range(entry.rows):
                out[row] = min(_dot(joint, shift(weights, row * cells), cells), 1.0)
        else:
            _life(entry, joint, weights, out)
