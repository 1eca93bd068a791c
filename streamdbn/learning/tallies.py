"""The compiled E-step: a block of histories goes forwards, then backwards, and each slice adds to running sums."""

import math
from typing import NamedTuple

from streamdbn.inference.extended import NEARLY_ZERO
from streamdbn.inference.jit import entry, inline
from streamdbn.inference.lanes import Pointer, pointer, shift
from streamdbn.inference.program import Program, run
from streamdbn.inference.sweeps import BACKWARD, FORWARD
from streamdbn.inference.tape import SOFT, Ints
from streamdbn.model.network import Floats

# A tally adds the `ROWS` posterior probabilities at `WEIGHTS` in the pool to the sums from `SUMS` on. It passes over a
# slice in which the cell `READING` is NaN.
KIND, WEIGHTS, ROWS, READING, SUMS = range(5)
COUNTS, GAUSSIAN, STUDENT_T, STUDENT_T_AND_DF = range(4)
# For each row of a density, with w the probability, d the reading less the mean, and u the precision that a Student-t
# gives the reading, the sums are of w, wu, wud, wudd and w (ln u - u). Its law is at the same place in `laws`.
MOMENTS = 5
MEAN, PRECISION, DF = range(3)
# A column of evidence has its cell in the pool, and if it is ever soft, its likelihoods' cell, first row and length.
CELL, SOFT_CELL, FIRST_ROW, STATES = range(4)

_NEGLIGIBLE = 1e-14


class Block(NamedTuple):
    lengths: Ints  # falling
    evidence: Floats  # [slices, columns, lanes]; NaN past a history's end, which changes no posterior


class Ledger(NamedTuple):
    columns: Ints
    likelihoods: Floats
    tallies: Ints
    spans: Ints  # [ages + 1]: where each age's tallies start
    laws: Floats
    sums: Floats


@inline
def _copy(source: Pointer, target: Pointer, count: int) -> None:
    for k in range(count):
        target[k] = source[k]


@inline
def _enter(ledger: Ledger, block: Block, cells: Pointer, t: int) -> None:
    _, columns, lanes = block.evidence.shape
    for k in range(columns):
        column, likelihoods = ledger.columns[k], pointer(ledger.likelihoods)
        own = shift(cells, column[CELL] * lanes)
        _copy(shift(pointer(block.evidence), (t * columns + k) * lanes), own, lanes)
        for lane in range(lanes if column[STATES] else 0):
            if own[lane] < 0:
                row = shift(likelihoods, column[FIRST_ROW] + int(-1 - own[lane]) * column[STATES])
                own[lane] = SOFT
                for state in range(column[STATES]):
                    cells[(column[SOFT_CELL] + state) * lanes + lane] = row[state]


@inline
def _count(weights: Pointer, readings: Pointer, sums: Pointer, rows: int, lanes: int, active: int) -> None:
    for lane in range(active):
        if not math.isnan(readings[lane]):
            for row in range(rows):
                sums[row] += weights[row * lanes + lane]


@inline
def _moments(kind: int, weights: Pointer, readings: Pointer, law: Pointer, sums: Pointer, active: int) -> None:
    total = scaled = first = second = tails = 0.0
    for lane in range(active):
        weight, distance = weights[lane], readings[lane] - law[MEAN]
        if weight > _NEGLIGIBLE and not math.isnan(distance):
            total += weight
            if kind != GAUSSIAN:
                precision = (law[DF] + 1.0) / (law[DF] + distance * distance * law[PRECISION])
                tails += weight * (math.log(precision) - precision) if kind == STUDENT_T_AND_DF else 0.0
                weight *= precision
            scaled, first, second = scaled + weight, first + weight * distance, second + weight * distance * distance
    if total:
        sums[0], sums[1], sums[2] = sums[0] + total, sums[1] + scaled, sums[2] + first
        sums[3], sums[4] = sums[3] + second, sums[4] + tails


@inline
def _tally(ledger: Ledger, cells: Pointer, age: int, lanes: int, active: int) -> None:
    phase = min(age, len(ledger.spans) - 2)
    for k in range(ledger.spans[phase], ledger.spans[phase + 1]):
        tally = ledger.tallies[k]
        weights, readings = shift(cells, tally[WEIGHTS] * lanes), shift(cells, tally[READING] * lanes)
        laws, sums, kind = (
            shift(pointer(ledger.laws), tally[SUMS]),
            shift(pointer(ledger.sums), tally[SUMS]),
            tally[KIND],
        )
        if kind == COUNTS:
            _count(weights, readings, sums, tally[ROWS], lanes, active)
            continue
        for row in range(tally[ROWS]):
            at = row * MOMENTS
            _moments(kind, shift(weights, row * lanes), readings, shift(laws, at), shift(sums, at), active)


@entry
def tally_block(
    program: Program, ledger: Ledger, block: Block, pool: Floats, history: Floats
) -> tuple[float, int, int]:
    """Adds to the ledger's sums. Returns the log likelihood, and the lane and slice of impossible evidence or -1."""
    layout, cells, kept = program.layout, pointer(pool), pointer(history)
    slices, _, lanes = block.evidence.shape
    belief, total = layout.belief_width * lanes, 0.0
    prior, handed_on = shift(cells, layout.prior * lanes), shift(cells, layout.next * lanes)
    for t in range(slices):
        _enter(ledger, block, cells, t)
        _copy(handed_on, prior, belief)
        run(program, FORWARD, t, pool, lanes)
        _copy(handed_on, shift(kept, t * belief), belief)
        for lane in range(len(block.lengths)):
            if cells[(layout.end - 1) * lanes + lane] < NEARLY_ZERO:
                return 0.0, lane, t
            total += cells[(layout.end - 1) * lanes + lane] if t < block.lengths[lane] else 0.0
    _copy(handed_on, prior, belief)
    active = 0
    for t in range(slices - 1, -1, -1):
        while active < len(block.lengths) and t < block.lengths[active]:
            active += 1
        _enter(ledger, block, cells, t)
        _copy(handed_on, shift(cells, layout.later * lanes), belief)
        _copy(prior, shift(cells, layout.filtered * lanes), belief)
        _copy(shift(kept, max(t - 1, 0) * belief), prior, belief)
        run(program, BACKWARD, t, pool, lanes)
        _tally(ledger, cells, t, lanes, active)
    return total, -1, -1
