"""The compiled E-step: a block of histories goes forwards, then backwards, and each slice adds to running sums."""

import math
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

from numba import types

from streamdbn.arrays import Floats, Ints, Record, Records, int_fields
from streamdbn.inference.pieces import Seams, note_seams
from streamdbn.inference.staged import backward_in_stages, forward_in_stages
from streamdbn.inference.sweeps import TapeFamily
from streamdbn.learning.fit.regression_sums import Regressions, add_regressions
from streamdbn.model.distributions.packing import MOMENTS, DensityFamily
from streamdbn.native.extended import NEARLY_ZERO, log2
from streamdbn.native.jit import entry, inline, routine
from streamdbn.native.lane_sums import across
from streamdbn.native.lanes import (
    WIDE,
    Lanes,
    Pointer,
    Vector,
    call_routine,
    copy,
    if_equal,
    if_greater,
    pointer,
    shift,
)
from streamdbn.native.records import records_of
from streamdbn.tape.density import density_at, student_t_precision
from streamdbn.tape.operations import SOFT
from streamdbn.tape.program import Pools, Program, run
from streamdbn.tape.stages import StagedProgram


class Statistic(IntEnum):
    COUNTS = 0  # a table's, in every slice of a history
    COUNTS_WHERE_READ = 1  # a discrete sensor's
    MOMENTS = 2  # a density's
    MOMENTS_AND_TAILS = 3  # that of a Student-t whose degrees of freedom are learned


# What one variable adds to the sums in each slice.
SUMMAND = int_fields(
    "statistic",
    "posterior",  # in the pool: the probability of each row
    "rows",
    "reading",  # in the pool; a sensor adds nothing in a slice where this is NaN
    "densities",  # where its packed density starts
    "sums",  # where its statistics start
)
# How one column of the histories enters the pool. `states` is 0 unless it is ever soft.
COLUMN = int_fields("cell", "soft_cell", "first_likelihood", "states")

_NEGLIGIBLE = 1e-14
_LN2 = math.log(2)
_summand_at = records_of(SUMMAND)
_moments_at = records_of(MOMENTS)


class Block(NamedTuple):
    """Histories that run side by side, or the pieces of one."""

    firsts: Ints  # of each, the first slice that counts
    ends: Ints
    evidence: Floats  # [slices, columns, lanes]; NaN past a history's end, which changes no posterior
    seams: Seams

    @property
    def lanes(self) -> int:
        return int(self.evidence.shape[2])


class Outcome(NamedTuple):
    """Of a forward pass."""

    log_likelihood: float
    impossible_lane: int  # or -1
    impossible_slice: int

    @property
    def possible(self) -> bool:
        return self.impossible_lane < 0


class SufficientStatistics(NamedTuple):
    """The running sums of one iteration, and how each slice adds to them."""

    columns: Records
    likelihoods: Floats
    summands: Records
    spans: Ints  # [ages + 1]: where each age's summands start
    densities: Floats
    sums: Floats
    alive: Floats  # scratch [WIDE]: 1 in a lane that counts, and NaN in any other


@inline
def _enter(statistics: SufficientStatistics, block: Block, t: int, cells: Pointer, spacing: int) -> None:
    """`spacing` is the number of lanes in the pool."""
    _, columns, lanes = block.evidence.shape
    for k in range(columns):
        column = statistics.columns[k]
        own = shift(cells, column.cell * spacing)
        copy(shift(pointer(block.evidence), (t * columns + k) * lanes), own, lanes)
        if not column.states:
            continue
        for lane in range(lanes):
            if own[lane] < 0:
                row = int(-1 - own[lane])
                likelihoods = shift(pointer(statistics.likelihoods), column.first_likelihood + row * column.states)
                own[lane] = SOFT
                for state in range(column.states):
                    cells[(column.soft_cell + state) * spacing + lane] = likelihoods[state]


@inline
def _counted(probability: Vector, present: Vector) -> Vector:
    """The probability, or 0 where it is negligible or `present` is NaN."""
    return if_equal(present, present, if_greater(probability, _NEGLIGIBLE, probability, 0.0), 0.0)


@inline
def _add_moments(density: Record, probability: Vector, reading: Vector, tails: bool, moments: Record) -> None:
    # A lane that does not count may hold NaN.
    reading = if_greater(probability, 0.0, reading, density.mean)
    weight = probability
    if density.family == DensityFamily.STUDENT_T:
        precision = student_t_precision(density, reading)
        if tails:
            moments.tails += across(probability * (log2(precision) * _LN2 - precision))
        weight = probability * precision
        moments.precision += across(weight)
    residual = reading - density.mean
    moments.first += across(weight * residual)
    moments.second += across(weight * residual * residual)


def _add(summands: Pointer, count: int, densities: Pointer, sums: Pointer, pool: Pointer, alive: Pointer) -> None:
    for k in range(count):
        summand = _summand_at(summands, k)
        statistic = summand.statistic
        posterior = shift(pool, summand.posterior)
        reading = pool[summand.reading] * alive[0]
        own_sums = shift(sums, summand.sums)
        if statistic in (Statistic.COUNTS, Statistic.COUNTS_WHERE_READ):
            present = alive[0] if statistic == Statistic.COUNTS else reading
            for row in range(summand.rows):
                own_sums[row] += across(_counted(posterior[row], present))
            continue
        own_densities = shift(densities, summand.densities)
        tails = statistic == Statistic.MOMENTS_AND_TAILS
        for row in range(summand.rows):
            probability = _counted(posterior[row], reading)
            total = across(probability)
            if total:
                moments = _moments_at(own_sums, row)
                moments.readings += total
                _add_moments(density_at(own_densities, row), probability, reading, tails, moments)


@cache
def adder(width: int) -> Any:
    """The compiled routine for a pool with this many lanes."""
    floats = types.CPointer(types.float64)
    vectors = types.CPointer(Lanes(width))
    signature = types.void(types.CPointer(types.int64), types.int64, floats, floats, vectors, vectors)
    return routine(_add, signature, str(width))


@inline
def _add_lanes(statistics: SufficientStatistics, adder_address: int, cells: Pointer, t: int) -> None:
    phase = min(t, len(statistics.spans) - 2)
    first = statistics.spans[phase]
    count = statistics.spans[phase + 1] - first
    summands = shift(pointer(statistics.summands), first)
    densities = pointer(statistics.densities)
    call_routine(
        adder_address, (summands, count, densities, pointer(statistics.sums), cells, pointer(statistics.alive))
    )


@inline
def _counts(block: Block, lane: int, t: int) -> bool:
    counts: bool = (block.firsts[lane] <= t) & (t < block.ends[lane])
    return counts


@entry
def go_forward(
    program: Program, statistics: SufficientStatistics, block: Block, pool: Floats, history: Floats, end: int
) -> Outcome:
    """Through the slices before `end`."""
    layout = program.layout
    cells = pointer(pool)
    lanes = block.evidence.shape[2]
    belief = layout.belief.width * lanes
    handed_on = shift(cells, layout.next * lanes)
    log_likelihoods = shift(cells, (layout.end - 1) * lanes)
    total = 0.0
    for t in range(end):
        _enter(statistics, block, t, cells, lanes)
        copy(handed_on, shift(cells, layout.prior * lanes), belief)
        run(program, TapeFamily.FORWARD.value, t, pool, lanes)
        note_seams(block.seams, t, handed_on, False)
        copy(handed_on, shift(pointer(history), t * belief), belief)
        for lane in range(len(block.ends)):
            if log_likelihoods[lane] < NEARLY_ZERO:
                return Outcome(0.0, lane, t)
            if _counts(block, lane, t):
                total += log_likelihoods[lane]
    return Outcome(total, -1, -1)


@entry
def go_back(
    program: Program,
    statistics: SufficientStatistics,
    regressions: Regressions | None,
    block: Block,
    pool: Floats,
    history: Floats,
    end: int,
    adder_address: int,
) -> None:
    """Through the slices before `end`, and adds each to the sums."""
    layout = program.layout
    cells = pointer(pool)
    kept = pointer(history)
    lanes = block.evidence.shape[2]
    belief = layout.belief.width * lanes
    handed_on = shift(cells, layout.next * lanes)
    statistics.alive[:] = math.nan
    for t in range(end - 1, -1, -1):
        _enter(statistics, block, t, cells, lanes)
        copy(handed_on, shift(cells, layout.later * lanes), belief)
        copy(shift(kept, t * belief), shift(cells, layout.filtered * lanes), belief)
        copy(shift(kept, max(t - 1, 0) * belief), shift(cells, layout.prior * lanes), belief)
        run(program, TapeFamily.BACKWARD.value, t, pool, lanes)
        note_seams(block.seams, t, handed_on, True)
        for lane in range(len(block.ends)):
            statistics.alive[lane] = 1.0 if _counts(block, lane, t) else math.nan
        _add_lanes(statistics, adder_address, cells, t)
        if regressions is not None:
            for lane in range(len(block.ends)):
                if _counts(block, lane, t):
                    add_regressions(regressions, t, pool, lanes, lane, statistics.sums)


@entry
def go_there_and_back_in_stages(
    linked: StagedProgram,
    statistics: SufficientStatistics,
    block: Block,
    pools: Pools,
    history: Floats,
    start: int,
    adder_address: int,
) -> Outcome:
    """Through a lone history's slices from `start` on, which are steady. Each is added to the sums."""
    program = linked.program
    wide = pointer(pools.wide)
    log_likelihoods = shift(wide, (program.layout.end - 1) * WIDE)
    slices = len(block.evidence)
    total = 0.0
    for t in range(start, slices, WIDE):
        count = min(WIDE, slices - t)
        for lane in range(count):
            _enter(statistics, block, t + lane, shift(wide, lane), WIDE)
        forward_in_stages(program, linked.forward, pools, history, t, count)
        for lane in range(count):
            if log_likelihoods[lane] < NEARLY_ZERO:
                return Outcome(0.0, 0, t + lane)
            total += log_likelihoods[lane]
    for end in range(slices, start, -WIDE):
        t = max(start, end - WIDE)
        count = end - t
        for lane in range(count):
            _enter(statistics, block, t + lane, shift(wide, lane), WIDE)
        backward_in_stages(program, linked.backward, pools, history, t, count)
        for lane in range(WIDE):
            statistics.alive[lane] = 1.0 if lane < count else math.nan
        _add_lanes(statistics, adder_address, wide, t)
    return Outcome(total, -1, -1)
