"""Reads a slice's forecasts and surprise off the joints that its tape has left in a lane of the pool."""

import math
from typing import NamedTuple

from streamdbn.arrays import Floats, Ints
from streamdbn.config.forecasts import QUANTILES
from streamdbn.inference.forecast_weights import ENDED, ENDLESS, MEAN
from streamdbn.native.jit import inline
from streamdbn.native.lanes import Pointer, pointer, shift
from streamdbn.tracking.timing import last_at_or_before

# The fields of a forecast. Those of a sensor share the first three.
JOINT, CELLS, NUMBERS, ROWS, COLUMN, KIND, SCHEDULED = range(7)
READING, RAW, STATES = range(3, 6)
# Kinds of forecast
PROBABILITIES, CAPPED_LIFE, WHOLE_LIFE = range(3)
# What is remembered of each sensor
SCORE, LAST_READING, RUN = range(3)
REMEMBERED = 3
MOST_SURPRISE = 10.0  # of one reading, so that a wild one is soon forgotten

_LEVELS = tuple(level - 1e-12 for level in QUANTILES.values())


class Forecaster(NamedTuple):
    forecasts: Ints  # [ages, forecasts, fields]
    weights: Floats
    # The weights of forecasts that depend on a schedule, for the slices that the batch can touch.
    numbers: Ints  # [slices + 1], rising
    variant: Ints  # [slices]
    variants: Floats
    joint: Floats  # scratch


class Scorer(NamedTuple):
    sensors: Ints  # [ages, sensors, fields]
    # For each cell: a discrete sensor's surprise in each state, or a density's (mean, inverse, power, expectation).
    laws: Floats
    memory: int
    stuck: int
    column: int  # of the overall score; the sensors' follow


@inline
def _dot(joint: Pointer, weights: Pointer, cells: int) -> float:
    """In four sums, so that each addition need not wait for the last."""
    a = b = c = d = 0.0
    for k in range(0, cells - 3, 4):
        a, b = a + joint[k] * weights[k], b + joint[k + 1] * weights[k + 1]
        c, d = c + joint[k + 2] * weights[k + 2], d + joint[k + 3] * weights[k + 3]
    for k in range(cells - cells % 4, cells):
        a += joint[k] * weights[k]
    return (a + b) + (c + d)


@inline
def _life(entry: Ints, joint: Pointer, weights: Pointer, out: Pointer) -> None:
    cells, low, length = entry[CELLS], 0, entry[ROWS] - ENDED
    endless = _dot(joint, shift(weights, ENDLESS * cells), cells) > 0
    out[0] = math.inf if endless else _dot(joint, shift(weights, MEAN * cells), cells)
    for k in range(len(_LEVELS)):
        high = length
        while low < high:
            middle = (low + high) // 2
            ended = _dot(joint, shift(weights, (ENDED + middle) * cells), cells)
            low, high = (low, middle) if ended >= _LEVELS[k] else (middle + 1, high)
        out[1 + k] = math.inf if low == length and entry[KIND] == WHOLE_LIFE else low


@inline
def forecast(forecaster: Forecaster, age: int, number: int, lane: Pointer, lanes: int, result: Pointer) -> None:
    joint = pointer(forecaster.joint)
    for entry in forecaster.forecasts[min(age, len(forecaster.forecasts) - 1)]:
        weights, out, cells = pointer(forecaster.weights), shift(result, entry[COLUMN]), entry[CELLS]
        if entry[SCHEDULED]:
            weights = pointer(forecaster.variants[forecaster.variant[last_at_or_before(forecaster.numbers, number)]])
        for cell in range(cells):
            joint[cell] = lane[(entry[JOINT] + cell) * lanes]
        if entry[KIND] != PROBABILITIES:
            _life(entry, joint, shift(weights, entry[NUMBERS]), out)
        for row in range(entry[ROWS] if entry[KIND] == PROBABILITIES else 0):
            out[row] = min(_dot(joint, shift(weights, entry[NUMBERS] + row * cells), cells), 1.0)


@inline
def _surprise(sensor: Ints, laws: Pointer, reading: float, lane: Pointer, lanes: int) -> float:
    total, states = 0.0, sensor[STATES]
    for cell in range(sensor[CELLS]):
        if states:
            own = laws[cell * states + int(reading)]
        else:
            law = shift(laws, 4 * cell)
            square = ((reading - law[0]) * law[1]) ** 2
            own = (law[2] * math.log(1.0 + square) if law[2] else square) - law[3]
        total += lane[(sensor[JOINT] + cell) * lanes] * min(own, MOST_SURPRISE)
    return total


@inline
def score(scorer: Scorer, age: int, lane: Pointer, lanes: int, before: Pointer, after: Pointer) -> None:
    """Takes what is remembered of each sensor through one slice."""
    for sensor in scorer.sensors[min(age, len(scorer.sensors) - 1)]:
        reading, raw = lane[sensor[READING] * lanes], lane[sensor[RAW] * lanes]
        own, last, run = before[SCORE], before[LAST_READING], before[RUN]
        if not (math.isnan(reading) or (sensor[STATES] and reading < 0)):
            last, run = raw, min(run + 1, max(scorer.stuck, 1)) if raw == last else 1.0
            if run == scorer.stuck and not sensor[STATES]:
                found = MOST_SURPRISE
            else:
                found = _surprise(sensor, shift(pointer(scorer.laws), sensor[NUMBERS]), reading, lane, lanes)
            own += (found - own) / scorer.memory
        after[SCORE], after[LAST_READING], after[RUN] = own, last, run
        before, after = shift(before, REMEMBERED), shift(after, REMEMBERED)


@inline
def report_scores(scorer: Scorer, remembered: Pointer, result: Pointer) -> None:
    count, total, highest = scorer.sensors.shape[1], 0.0, -math.inf
    for k in range(count):
        own = result[scorer.column + 1 + k] = remembered[k * REMEMBERED + SCORE]
        total, highest = total + own, max(highest, own)
    result[scorer.column] = max(highest, total / math.sqrt(count))
