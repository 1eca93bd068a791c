"""Features: what a sensor's density describes, where that is not the reading itself.

They are operations on the tape, so the Operator and the Engine share them. A feature's memory is the last cells of a
belief, so it goes wherever the belief does: it is revised, retired and restarted with it.

Each operation takes a value from `a` to `out`, and its memory from `memory` to `next_memory`. NaN in gives NaN out, and
leaves the memory as it was.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from streamdbn.arrays import Record
from streamdbn.model.network import Feature
from streamdbn.native.jit import inline
from streamdbn.native.lanes import Pointer, Vector, if_equal, if_greater, root, shift
from streamdbn.tape.operations import Code


class Stage(NamedTuple):
    code: Code
    readings: int
    memory: int  # cells


def stages(feature: Feature) -> Iterator[Stage]:
    if feature.baseline:
        yield Stage(Code.TRIMMED, feature.baseline, 4) if feature.trim else Stage(Code.BASELINE, feature.baseline, 2)
    if feature.scale:
        yield Stage(Code.SCALE, feature.baseline, 5)
    if feature.change:
        yield Stage(Code.CHANGE, 1, 2)
    if feature.average:
        yield Stage(Code.AVERAGE, feature.average, feature.average)


@inline
def _taken(op: Record, value: Vector, count: Vector) -> Vector:
    """1 if the value is there and the baseline still has room for it, or else 0."""
    return if_equal(value, value, if_greater(float(op.reading_count), count, 1.0, 0.0), 0.0)


@inline
def _clamped(value: Vector, low: Vector, high: Vector) -> Vector:
    return if_greater(value, high, high, if_greater(low, value, low, value))


@inline
def _rank(
    value: Vector, taken: Vector, old_count: Vector, old_low: Vector, old_high: Vector
) -> tuple[Vector, Vector, Vector]:
    """The lowest, middle and highest of a reading and the extremes so far. The extremes move only if it is taken."""
    low = if_equal(old_count, 0.0, value, old_low)
    high = if_equal(old_count, 0.0, value, old_high)
    middle = _clamped(value, low, high)
    low = if_equal(taken, 1.0, if_greater(low, value, value, low), old_low)
    high = if_equal(taken, 1.0, if_greater(value, high, value, high), old_high)
    return low, middle, high


@inline
def subtract_baseline(op: Record, pool: Pointer) -> None:
    """The memory is the count and the sum of the first readings."""
    value = pool[op.a]
    count = pool[op.memory]
    total = pool[op.memory + op.memory_stride]
    taken = _taken(op, value, count)
    count = count + taken
    total = total + if_equal(taken, 1.0, value, 0.0)
    pool[op.out] = value - total / count
    pool[op.next_memory] = count
    pool[op.next_memory + 1] = total


@inline
def subtract_trimmed(op: Record, pool: Pointer) -> None:
    """The memory is the count of the first readings, their lowest and highest, and the sum of the rest."""
    value = pool[op.a]
    old_count = pool[op.memory]
    old_low = pool[op.memory + op.memory_stride]
    old_high = pool[op.memory + 2 * op.memory_stride]
    old_total = pool[op.memory + 3 * op.memory_stride]
    taken = _taken(op, value, old_count)
    count = old_count + taken
    low, middle, high = _rank(value, taken, old_count, old_low, old_high)
    total = old_total + if_greater(count * taken, 2.0, middle, 0.0)
    pool[op.out] = value - if_greater(count, 2.0, total / (count - 2.0), (low + high) * 0.5)
    pool[op.next_memory] = count
    pool[op.next_memory + 1] = low
    pool[op.next_memory + 2] = high
    pool[op.next_memory + 3] = total


@inline
def divide_by_spread(op: Record, pool: Pointer) -> None:
    """Divides `a` by the sample standard deviation of the first readings in `b`, or by 1 while they have none.

    The memory is their count, their lowest and highest, and the mean and the sum of squares of those that count.
    """
    reading = pool[op.b]
    old_count = pool[op.memory]
    old_low = pool[op.memory + op.memory_stride]
    old_high = pool[op.memory + 2 * op.memory_stride]
    old_mean = pool[op.memory + 3 * op.memory_stride]
    squares = pool[op.memory + 4 * op.memory_stride]
    taken = _taken(op, reading, old_count)
    count = old_count + taken
    low, middle, high = _rank(reading, taken, old_count, old_low, old_high)
    counted = count - 2.0 if op.trim else count
    joining = middle if op.trim else reading
    # Welford's update, which keeps its digits when the spread is small beside the mean.
    mean = if_greater(counted * taken, 0.0, old_mean + (joining - old_mean) / counted, old_mean)
    squares = if_greater(counted * taken, 0.0, squares + (joining - old_mean) * (joining - mean), squares)
    pool[op.out] = pool[op.a] / if_greater(squares, 0.0, root(squares / (counted - 1.0)), 1.0)
    pool[op.next_memory] = count
    pool[op.next_memory + 1] = low
    pool[op.next_memory + 2] = high
    pool[op.next_memory + 3] = mean
    pool[op.next_memory + 4] = squares


@inline
def subtract_previous(op: Record, pool: Pointer) -> None:
    """The memory is whether there has been a reading, and the last one."""
    value = pool[op.a]
    seen = pool[op.memory]
    last = pool[op.memory + op.memory_stride]
    pool[op.out] = if_equal(seen, 1.0, value - last, math.nan)
    pool[op.next_memory] = if_equal(value, value, 1.0, seen)
    pool[op.next_memory + 1] = if_equal(value, value, value, last)


@inline
def average(op: Record, pool: Pointer) -> None:
    """The memory is a count, then the earlier values, newest first. They are summed afresh, so that none lingers."""
    value = pool[op.a]
    before = shift(pool, op.memory)
    after = shift(pool, op.next_memory)
    count = if_greater(float(op.reading_count), before[0], before[0] + 1.0, before[0])
    total = value
    newer = value
    for k in range(1, op.reading_count):
        older = before[k * op.memory_stride]
        after[k] = if_equal(value, value, newer, older)
        total = total + older
        newer = older
    after[0] = if_equal(value, value, count, before[0])
    pool[op.out] = total / count


@inline
def clip(op: Record, pool: Pointer, constants: Pointer) -> None:
    """Keeps a feature within the range in which its likelihood is exact."""
    pool[op.out] = _clamped(pool[op.a], constants[op.parameters], constants[op.parameters + 1])
