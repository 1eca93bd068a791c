"""Runs the steps of many jobs together. In each round, the jobs whose next step needs the same tape share its lanes."""

import math
from typing import NamedTuple

from streamdbn.arrays import Floats, Ints, Record
from streamdbn.inference.gaps import Powers, leap
from streamdbn.native.extended import NEARLY_ZERO
from streamdbn.native.jit import apart, inline
from streamdbn.native.lanes import Pointer, pointer, shift
from streamdbn.tape.operations import EVIDENCE, SOFT
from streamdbn.tape.program import Pools, Program, lanes_for, run
from streamdbn.tape.repeats import RepeatTables, fill_repeats
from streamdbn.tracking.signals.forecasts import Forecaster, forecast
from streamdbn.tracking.signals.judging import Rules
from streamdbn.tracking.signals.surprise import Scorer, report_scores, score
from streamdbn.tracking.signals.thinning import Thinning
from streamdbn.tracking.state import EMPTY, PROPAGATIONS, REVERSE_SENSORS, Fleet, Shape, Work
from streamdbn.tracking.timing import SHORTEST_LEAP, Calendar, Timing, period_of


class Machine(NamedTuple):
    """All that is the same for every entity."""

    program: Program
    pools: Pools
    powers: Powers
    shape: Shape
    timing: Timing
    calendar: Calendar
    repeats: RepeatTables
    forecaster: Forecaster
    scorer: Scorer
    rules: Rules
    thinning: Thinning
    probabilities: int  # the first results


@inline
def _to_lane(source: Pointer, lane: Pointer, cell: int, lanes: int, count: int) -> None:
    target = shift(lane, cell * lanes)
    for k in range(count):
        target[k * lanes] = source[k]


@inline
def _from_lane(lane: Pointer, cell: int, lanes: int, count: int, target: Pointer) -> None:
    source = shift(lane, cell * lanes)
    for k in range(count):
        target[k] = source[k * lanes]


@inline
def load(machine: Machine, fleet: Fleet, step: Record, lane: Pointer, lanes: int) -> None:
    """Puts a step's inputs in one lane of a pool."""
    layout, shape, calendar = machine.program.layout, machine.shape, machine.calendar
    evidence = pointer(fleet.evidence[step.evidence])
    for column in range(layout.variables):
        lane[(EVIDENCE + column) * lanes] = evidence[column]
        if evidence[column] == SOFT:
            at = shape.soft_at[column]
            _to_lane(shift(evidence, at), lane, EVIDENCE + at, lanes, shape.states[column])
    if step.blank >= 0:
        lane[(EVIDENCE + step.blank) * lanes] = math.nan
    for regime in range(len(calendar.columns)):
        state = calendar.week_states[period_of(machine.timing, calendar, step.number)[0], regime]
        if not math.isnan(state):
            lane[(EVIDENCE + calendar.columns[regime]) * lanes] = state
    _to_lane(pointer(fleet.beliefs[step.prior]), lane, layout.prior, lanes, layout.belief.width)
    if step.family >= REVERSE_SENSORS:
        _to_lane(pointer(fleet.beliefs[step.filtered]), lane, layout.filtered, lanes, layout.belief.width)
        _to_lane(pointer(fleet.beliefs[step.later]), lane, layout.later, lanes, layout.belief.width)


@inline
def _advance(job: Record, step: Record, slices: int) -> None:
    step.prior, step.age, step.number, step.times = (
        step.next,
        step.age + slices,
        step.number + slices,
        step.times - slices,
    )
    job.cursor += step.times == 0


@inline
def _post(machine: Machine, fleet: Fleet, step: Record, lane: Pointer, lanes: int, result: Floats) -> None:
    layout, count, out = machine.program.layout, machine.probabilities, pointer(result)
    if step.family >= REVERSE_SENSORS:
        _from_lane(lane, layout.results, lanes, count, shift(out, len(result) - count))
        return
    _from_lane(lane, layout.results, lanes, count, out)
    out[count] = lane[(layout.end - 1) * lanes]
    forecast(machine.forecaster, step.age, step.number, lane, lanes, out)
    if fleet.scores.shape[1] and step.position >= 0:
        report_scores(machine.scorer, pointer(fleet.scores[step.next]), out)


@inline
def _store(machine: Machine, fleet: Fleet, work: Work, job: Record, lane: Pointer, lanes: int) -> None:
    layout, step = machine.program.layout, work.steps[job.cursor]
    _from_lane(lane, layout.next, lanes, layout.belief.width, pointer(fleet.beliefs[step.next]))
    if fleet.scores.shape[1] and step.position >= 0:
        before, after = pointer(fleet.scores[step.earlier]), pointer(fleet.scores[step.next])
        score(machine.scorer, step.age, lane, lanes, before, after)
    if step.result >= 0:
        _post(machine, fleet, step, lane, lanes, work.results[step.result])
    _advance(job, step, 1)
    if step.position >= 0 and lane[(layout.end - 1) * lanes] < NEARLY_ZERO:
        job.failed, job.cursor = step.position, job.end


@inline
def _leap_if_far(machine: Machine, fleet: Fleet, job: Record, step: Record) -> None:
    """The last slice of a run is left to the tape, which normalises the belief."""
    program, calendar, pool = machine.program, machine.calendar, machine.pools.narrow
    if step.times <= SHORTEST_LEAP or step.age < program.tapes.shape[1] - 1 or not len(machine.powers.linkages):
        return
    slices = min(step.times, period_of(machine.timing, calendar, step.number)[1]) - 1
    if slices < SHORTEST_LEAP:
        return
    load(machine, fleet, step, pointer(pool), 1)
    layout, configuration = program.layout, 0
    for regime, column in enumerate(calendar.columns):
        given, held = pool[EVIDENCE + column], pool[layout.prior + layout.belief.regimes.start + regime]
        configuration = configuration * machine.shape.states[column] + int(held if math.isnan(given) else given)
    _from_lane(pointer(pool), layout.prior, 1, layout.belief.width, pointer(fleet.beliefs[step.next]))
    leap(program, EMPTY, pool, machine.powers, configuration, fleet.beliefs[step.next], slices)
    _advance(job, step, slices)


@inline
def _run_group(machine: Machine, fleet: Fleet, work: Work, group: Ints) -> None:
    first = work.steps[work.jobs[group[0]].cursor]
    family, age, layout, done = first.family, first.age, machine.program.layout, 0
    while done < len(group):
        lanes = lanes_for(machine.program, len(group) - done)
        pool, block = machine.pools.narrow if lanes == 1 else machine.pools.wide, group[done : done + lanes]
        for lane in range(len(block)):
            step = work.steps[work.jobs[block[lane]].cursor]
            load(machine, fleet, step, shift(pointer(pool), lane), lanes)
            if layout.features > layout.repeats and family != EMPTY:
                tables = shift(pointer(pool), layout.repeats * lanes + lane)
                log = fleet.logs[step.evidence, : fleet.logged[step.evidence]]
                fill_repeats(machine.repeats, log, age, tables, lanes, step.blank)
        run(machine.program, family, age, pool, lanes)
        for lane in range(len(block)):
            _store(machine, fleet, work, work.jobs[block[lane]], shift(pointer(pool), lane), lanes)
        done += lanes
    work.counters[PROPAGATIONS] += len(group)


@apart
def execute(machine: Machine, fleet: Fleet, work: Work, jobs: int) -> None:
    """Runs the first `jobs` jobs to their ends, or to an impossible slice."""
    waiting, group, steady = work.pending[0], work.pending[1], machine.program.tapes.shape[1] - 1
    for k in range(jobs):
        waiting[k] = k
    while jobs:
        # The lowest tape goes first, so that jobs with gaps or first slices catch up with the rest.
        left, chosen, size = 0, (REVERSE_SENSORS + 2) * (steady + 1), 0
        for number in waiting[:jobs]:
            job = work.jobs[number]
            if job.cursor < job.end:
                step = work.steps[job.cursor]
                waiting[left], left = number, left + 1
                _leap_if_far(machine, fleet, job, step)
                tape = step.family * (steady + 1) + min(step.age, steady)
                if tape < chosen:
                    chosen, size = tape, 0
                if tape == chosen:
                    group[size], size = number, size + 1
        if size:
            _run_group(machine, fleet, work, group[:size])
        jobs = left
