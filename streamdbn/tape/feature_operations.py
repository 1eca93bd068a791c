"""Features: what a sensor's density describes, where that is not the reading itself.

They are operations on the tape, so the Operator and the Engine share them. A feature's memory is the last cells of a
belief, so it goes wherever the belief does: it is revised, retired and restarted with it.

Each operation takes a value from A to OUT, and its memory from B to EXTRA. B has the stride N_EXTRA, which is 0 in a
history's first slice, where it points at a zero. NaN in gives NaN out, and leaves the memory as it was.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from streamdbn.model.network import Feature
from streamdbn.native.jit import inline
from streamdbn.native.lanes import Pointer, if_equal, if_greater, shift
from streamdbn.tape.operations import AVERAGE, BASELINE, CHANGE, EXTRA, N_EXTRA, N_TERMS, OUT, TRIMMED, A, B


class Stage(NamedTuple):
    code: int
    readings: int
    memory: int  # cells


def stages(feature: Feature) -> Iterator[Stage]:
    if feature.baseline:
        yield Stage(TRIMMED, feature.baseline, 4) if feature.trim else Stage(BASELINE, feature.baseline, 2)
    if feature.change:
        yield Stage(CHANGE, 1, 2)
    if feature.average:
        yield Stage(AVERAGE, feature.average, feature.average)


@inline
def subtract_baseline(op: Pointer, pool: Pointer) -> None:
    """The memory is the count and the sum of the first readings."""
    value, count, total = pool[op[A]], pool[op[B]], pool[op[B] + op[N_EXTRA]]
    taken = if_equal(value, value, if_greater(float(op[N_TERMS]), count, 1.0, 0.0), 0.0)
    count, total = count + taken, total + if_equal(taken, 1.0, value, 0.0)
    pool[op[OUT]], pool[op[EXTRA]], pool[op[EXTRA] + 1] = value - total / count, count, total


@inline
def subtract_trimmed(op: Pointer, pool: Pointer) -> None:
    """The memory is the count of the first readings, their lowest and highest, and the sum of the rest."""
    value, before, after, stride = pool[op[A]], shift(pool, op[B]), shift(pool, op[EXTRA]), op[N_EXTRA]
    taken = if_equal(value, value, if_greater(float(op[N_TERMS]), before[0], 1.0, 0.0), 0.0)
    count, low, high = before[0] + taken, before[stride], before[2 * stride]
    low, high = if_equal(before[0], 0.0, value, low), if_equal(before[0], 0.0, value, high)
    middle = if_greater(value, high, high, if_greater(low, value, low, value))
    total = before[3 * stride] + if_greater(count * taken, 2.0, middle, 0.0)
    low = if_equal(taken, 1.0, if_greater(low, value, value, low), before[stride])
    high = if_equal(taken, 1.0, if_greater(value, high, value, high), before[2 * stride])
    pool[op[OUT]] = value - if_greater(count, 2.0, total / (count - 2.0), (low + high) * 0.5)
    after[0], after[1], after[2], after[3] = count, low, high, total


@inline
def subtract_previous(op: Pointer, pool: Pointer) -> None:
    """The memory is whether there has been a reading, and the last one."""
    value, seen, last = pool[op[A]], pool[op[B]], pool[op[B] + op[N_EXTRA]]
    pool[op[OUT]] = if_equal(seen, 1.0, value - last, math.nan)
    pool[op[EXTRA]], pool[op[EXTRA] + 1] = if_equal(value, value, 1.0, seen), if_equal(value, value, value, last)


@inline
def average(op: Pointer, pool: Pointer) -> None:
    """The memory is a count, then the earlier values, newest first. They are summed afresh, so that none lingers."""
    value, before, after = pool[op[A]], shift(pool, op[B]), shift(pool, op[EXTRA])
    count = if_greater(float(op[N_TERMS]), before[0], before[0] + 1.0, before[0])
    total = newer = value
    for k in range(1, op[N_TERMS]):
        older = before[k * op[N_EXTRA]]
        after[k], total, newer = if_equal(value, value, newer, older), total + older, older
    after[0], pool[op[OUT]] = if_equal(value, value, count, before[0]), total / count


@inline
def clip(op: Pointer, pool: Pointer, constants: Pointer) -> None:
    """Keeps a feature within the range in which its density can be weighed."""
    value, low, high = pool[op[OUT]], constants[op[B]], constants[op[B] + 1]
    pool[op[OUT]] = if_greater(value, high, high, if_greater(low, value, low, value))
