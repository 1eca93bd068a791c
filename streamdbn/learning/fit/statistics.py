"""The compiled E-step: a block of histories goes forwards, then backwards, and each slice adds to running sums."""

import math
from functools import cache
from typing import Any, NamedTuple

from numba import types

from streamdbn.arrays import Floats, Ints
from streamdbn.inference.sweeps import BACKWARD, FORWARD
from streamdbn.native.extended import NEARLY_ZERO, log2
from streamdbn.native.jit import entry, inline, routine
from streamdbn.native.lane_sums import across
from streamdbn.native.lanes import (
    Lanes,
    Pointer,
    Vector,
    call_routine,
    copy,
    fma,
    if_equal,
    if_greater,
    pointer,
    shift,
)
from streamdbn.tape.operations import SOFT, TOTAL
from streamdbn.tape.program import Program, run

# A tally adds the `ROWS` posterior probabilities at `WEIGHTS` in the pool to the sums from `SUMS` on. It passes over a
# slice in which the cell `READING` is NaN.
KIND, WEIGHTS, ROWS, READING, SUMS = range(5)
FIELDS = 5
# Once the tape has run, this cell is free to be NaN in the lanes whose histories have ended.
ALIVE = TOTAL
COUNTS, GAUSSIAN, STUDENT_T, STUDENT_T_AND_DF = range(4)
# For each row of a density, with w the probability, d the reading less the mean, and u the precision that a Student-t
# gives the reading, the sums are of w, wu, wud, wudd and w (ln u - u). A Gaussian has no wu, which is w.
# The row's law is at the same place in `laws`.
MOMENTS = 5
MEAN, PRECISION, DF = range(3)
# A column of evidence has its cell in the pool, and if it is ever soft, its likelihoods' cell, first row and length.
CELL, SOFT_CELL, FIRST_ROW, STATES = range(4)

_NEGLIGIBLE = 1e-14
_LN2 = math.log(2)


class Block(NamedTuple):
    lengths: Ints  # falling
    evidence: Floats  # [slices, columns, lanes]; NaN past a history's end, which changes no posterior
    tallier: int  # the routine's address


class SufficientStatistics(NamedTuple):
    columns: Ints
    likelihoods: Floats
    tallies: Ints
    spans: Ints  # [ages + 1]: where each age's tallies start
    laws: Floats
    sums: Floats


@inline
def _enter(ledger: SufficientStatistics, block: Block, cells: Pointer, t: int) -> None:
    _, columns, lanes = block.evidence.shape
    for k in range(columns):
        column, likelihoods = ledger.columns[k], pointer(ledger.likelihoods)
        own = shift(cells, column[CELL] * lanes)
        copy(shift(pointer(block.evidence), (t * columns + k) * lanes), own, lanes)
        for lane in range(lanes if column[STATES] else 0):
            if own[lane] < 0:
                row = shift(likelihoods, column[FIRST_ROW] + int(-1 - own[lane]) * column[STATES])
                own[lane] = SOFT
                for state in range(column[STATES]):
                    cells[(column[SOFT_CELL] + state) * lanes + lane] = row[state]


@inline
def _weight(probability: Vector, reading: Vector) -> Vector:
    return if_equal(reading, reading, if_greater(probability, _NEGLIGIBLE, probability, 0.0), 0.0)


@inline
def _add_moments(kind: int, weight: Vector, reading: Vector, law: Pointer, sums: Pointer) -> None:
    distance = if_greater(weight, 0.0, reading - law[MEAN], 0.0)
    if kind != GAUSSIAN:
        precision = (law[DF] + 1.0) / fma(distance * distance, law[PRECISION], law[DF])
        if kind == STUDENT_T_AND_DF:
            sums[4] += across(weight * (log2(precision) * _LN2 - precision))
        weight = weight * precision
        sums[1] += across(weight)
    sums[2] += across(weight * distance)
    sums[3] += across(weight * distance * distance)


def _tally(tallies: Pointer, count: int, laws: Pointer, sums: Pointer, pool: Pointer) -> None:
    for k in range(count):
        tally = shift(tallies, k * FIELDS)
        kind, weights, reading = tally[KIND], shift(pool, tally[WEIGHTS]), pool[tally[READING]]
        for row in range(tally[ROWS]):
            weight, at = _weight(weights[row], reading), tally[SUMS] + row * (1 if kind == COUNTS else MOMENTS)
            total = across(weight)
            sums[at] += total
            if kind != COUNTS and total:
                _add_moments(kind, weight, reading, shift(laws, at), shift(sums, at))


@cache
def tallier(width: int) -> Any:
    """The compiled routine for a pool with this many lanes."""
    tallies, floats, pool = map(types.CPointer, (types.int64, types.float64, Lanes(width)))
    return routine(_tally, types.void(tallies, types.int64, floats, floats, pool), str(width))


@inline
def _tally_slice(ledger: SufficientStatistics, block: Block, cells: Pointer, t: int) -> None:
    lanes, phase = block.evidence.shape[2], min(t, len(ledger.spans) - 2)
    for lane in range(lanes):
        cells[ALIVE * lanes + lane] = 1.0 if lane < len(block.lengths) and t < block.lengths[lane] else math.nan
    first, count = (
        shift(pointer(ledger.tallies), ledger.spans[phase] * FIELDS),
        ledger.spans[phase + 1] - ledger.spans[phase],
    )
    call_routine(block.tallier, (first, count, pointer(ledger.laws), pointer(ledger.sums), cells))


@entry
def tally_block(
    program: Program, ledger: SufficientStatistics, block: Block, pool: Floats, history: Floats
) -> tuple[float, int, int]:
    """Adds to the ledger's sums. Returns the log likelihood, and the lane and slice of impossible evidence or -1."""
    layout, cells, kept = program.layout, pointer(pool), pointer(history)
    slices, _, lanes = block.evidence.shape
    belief, total = layout.belief.width * lanes, 0.0
    prior, handed_on = shift(cells, layout.prior * lanes), shift(cells, layout.next * lanes)
    for t in range(slices):
        _enter(ledger, block, cells, t)
        copy(handed_on, prior, belief)
        run(program, FORWARD, t, pool, lanes)
        copy(handed_on, shift(kept, t * belief), belief)
        for lane in range(len(block.lengths)):
            if cells[(layout.end - 1) * lanes + lane] < NEARLY_ZERO:
                return 0.0, lane, t
            total += cells[(layout.end - 1) * lanes + lane] if t < block.lengths[lane] else 0.0
    copy(handed_on, prior, belief)
    for t in range(slices - 1, -1, -1):
        _enter(ledger, block, cells, t)
        copy(handed_on, shift(cells, layout.later * lanes), belief)
        copy(prior, shift(cells, layout.filtered * lanes), belief)
        copy(shift(kept, max(t - 1, 0) * belief), prior, belief)
        run(program, BACKWARD, t, pool, lanes)
        _tally_slice(ledger, block, cells, t)
    return total, -1, -1
