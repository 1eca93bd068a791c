"""Runs the steps of many jobs together. In each round, the jobs whose next step needs the same tape share its lanes."""

import math

from streamdbn.arrays import Floats, Ints, Record
from streamdbn.inference.gaps import leap
from streamdbn.native.extended import NEARLY_ZERO
from streamdbn.native.jit import apart, inline
from streamdbn.native.lanes import Pointer, pointer, shift
from streamdbn.tape.operations import EVIDENCE
from streamdbn.tape.program import lanes_for, run
from streamdbn.tape.repeats import fill_repeats
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.continuous.expected import report_expected
from streamdbn.tracking.continuous.forecasting import forecast_continuous
from streamdbn.tracking.lists import items_of
from streamdbn.tracking.native_model import NativeModel
from streamdbn.tracking.signals.forecasts import forecast
from streamdbn.tracking.signals.surprise import report_scores, score
from streamdbn.tracking.state import NEVER, Kind
from streamdbn.tracking.timing import SHORTEST_LEAP, period_of
from streamdbn.tracking.window.slicing import likelihood_count
from streamdbn.tracking.work import NONE, Tape, Work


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
def _width_in_use(model: NativeModel, belief: Pointer, lanes: int) -> int:
    """The links of a belief's Gaussians come last, and mean nothing while all that they are over is known."""
    layout = model.program.layout.belief
    uncertain = 0.0
    for cell in model.variances:
        uncertain += belief[cell * lanes]
    return int(layout.width if uncertain else layout.links.start)


@inline
def _load_belief(model: NativeModel, belief: Floats, lane: Pointer, cell: int, lanes: int) -> None:
    _to_lane(pointer(belief), lane, cell, lanes, _width_in_use(model, pointer(belief), 1))


@inline
def _goes_back(step: Record) -> bool:
    return bool(step.tape == Tape.REVERSE_SENSORS or step.tape == Tape.REVERSE_GENERAL)


@inline
def _steady_age(model: NativeModel) -> int:
    return int(model.program.tapes.shape[1] - 1)


@inline
def _load_evidence(model: NativeModel, cache: EntityCache, step: Record, lane: Pointer, lanes: int) -> None:
    slicing = model.slicing
    calendar = model.calendar
    evidence = pointer(cache.evidence[step.evidence])
    for column in range(len(slicing.states)):
        lane[(EVIDENCE + column) * lanes] = evidence[column]
        likelihoods = likelihood_count(slicing, column, evidence[column])
        if likelihoods:
            first = slicing.soft_at[column]
            _to_lane(shift(evidence, first), lane, EVIDENCE + first, lanes, likelihoods)
    if step.left_out != NONE:
        lane[(EVIDENCE + step.left_out) * lanes] = math.nan
    for regime, column in enumerate(calendar.columns):
        period, _ = period_of(slicing.timing, calendar, step.number)
        scheduled = calendar.week_states[period, regime]
        if not math.isnan(scheduled):
            lane[(EVIDENCE + column) * lanes] = scheduled


@inline
def _load(model: NativeModel, cache: EntityCache, step: Record, lane: Pointer, lanes: int) -> None:
    """Puts a step's inputs in one lane of a pool."""
    layout = model.program.layout
    _load_evidence(model, cache, step, lane, lanes)
    _load_belief(model, cache.beliefs[step.source], lane, layout.prior, lanes)
    if _goes_back(step):
        _to_lane(pointer(cache.beliefs[step.filtered]), lane, layout.filtered, lanes, layout.belief.width)
        _to_lane(pointer(cache.beliefs[step.later]), lane, layout.later, lanes, layout.belief.width)


@inline
def _advance(job: Record, step: Record, slices: int) -> None:
    step.source = step.target
    step.age += slices
    step.number += slices
    step.repeats -= slices
    if not step.repeats:
        job.next_step += 1


@inline
def _write_results(model: NativeModel, cache: EntityCache, work: Work, step: Record, lane: Pointer, lanes: int) -> None:
    layout = model.program.layout
    count = model.posterior_width
    results = work.results[step.posterior]
    out = pointer(results)
    if _goes_back(step):
        _from_lane(lane, layout.results, lanes, count, shift(out, len(results) - count))
        return
    _from_lane(lane, layout.results, lanes, count, out)
    out[count] = _log_likelihood(model, lane, lanes)
    forecast(model.forecaster, step.age, step.number, lane, lanes, out)
    forecast_continuous(model.continuous_forecaster, step.age, lane, lanes, out)
    report_expected(model.expected, step.age, lane, lanes, out)
    merged = layout.belief.approximate
    work.posteriors[step.posterior].approximate = merged.width > 0 and cache.beliefs[step.target, merged.start] > 0
    if _is_scored(cache, step):
        report_scores(model.scorer, pointer(cache.scores[step.target]), out)


@inline
def _log_likelihood(model: NativeModel, lane: Pointer, lanes: int) -> float:
    return float(lane[(model.program.layout.end - 1) * lanes])


@inline
def _is_scored(cache: EntityCache, step: Record) -> bool:
    return bool(cache.scores.shape[1] and step.position != NONE)


@inline
def _finish_step(model: NativeModel, cache: EntityCache, work: Work, job: Record, lane: Pointer, lanes: int) -> None:
    layout = model.program.layout
    step = work.steps[job.next_step]
    width = layout.belief.width if _goes_back(step) else _width_in_use(model, shift(lane, layout.next * lanes), lanes)
    _from_lane(lane, layout.next, lanes, width, pointer(cache.beliefs[step.target]))
    if _is_scored(cache, step):
        before = pointer(cache.scores[step.previous])
        after = pointer(cache.scores[step.target])
        was_reset = step.age == 0 and (job.kind == Kind.RESET or cache.entities[job.row].reset_at != NEVER)
        score(model.scorer, step.age, lane, lanes, before, after, was_reset)
    if step.posterior != NONE:
        _write_results(model, cache, work, step, lane, lanes)
    _advance(job, step, 1)
    if step.position != NONE and _log_likelihood(model, lane, lanes) < NEARLY_ZERO:
        job.impossible_at = step.position
        job.next_step = job.end_step


@inline
def _regime_configuration(model: NativeModel, pool: Floats) -> int:
    """The regimes' states as one number, for the step that is loaded in the narrow pool."""
    layout = model.program.layout
    configuration = 0
    for regime, column in enumerate(model.calendar.columns):
        given = pool[EVIDENCE + column]
        held = pool[layout.prior + layout.belief.regimes.start + regime]
        configuration = configuration * model.slicing.states[column] + int(held if math.isnan(given) else given)
    return configuration


@inline
def _leap_if_far(model: NativeModel, cache: EntityCache, job: Record, step: Record) -> None:
    """The last slice of a gap is left to the tape, which normalises the belief."""
    if step.repeats <= SHORTEST_LEAP or step.age < _steady_age(model) or not len(model.powers.linkages):
        return
    _, left_in_period = period_of(model.slicing.timing, model.calendar, step.number)
    slices = min(step.repeats, left_in_period) - 1
    if slices < SHORTEST_LEAP:
        return
    layout = model.program.layout
    pool = model.pools.narrow
    belief = cache.beliefs[step.target]
    _load(model, cache, step, pointer(pool), 1)
    _from_lane(pointer(pool), layout.prior, 1, layout.belief.width, pointer(belief))
    leap(model.program, Tape.EMPTY.value, pool, model.powers, _regime_configuration(model, pool), belief, slices)
    _advance(job, step, slices)


@inline
def _run_block(model: NativeModel, cache: EntityCache, work: Work, block: Ints, lanes: int) -> None:
    """One step of each of these jobs, side by side."""
    first = work.steps[work.jobs[block[0]].next_step]
    pool = model.pools.narrow if lanes == 1 else model.pools.wide
    for index in range(len(block)):
        step = work.steps[work.jobs[block[index]].next_step]
        lane = shift(pointer(pool), index)
        _load(model, cache, step, lane, lanes)
        if model.slicing.most_logged and step.tape != Tape.EMPTY:
            tables = shift(lane, model.program.layout.repeats * lanes)
            fill_repeats(model.repeats, items_of(cache.logs, step.evidence), step.age, tables, lanes, step.left_out)
    run(model.program, first.tape, first.age, pool, lanes)
    for index in range(len(block)):
        _finish_step(model, cache, work, work.jobs[block[index]], shift(pointer(pool), index), lanes)


@inline
def _run_group(model: NativeModel, cache: EntityCache, work: Work, group: Ints) -> None:
    done = 0
    while done < len(group):
        lanes = lanes_for(model.program, len(group) - done)
        _run_block(model, cache, work, group[done : done + lanes], lanes)
        done += lanes
    work.counts[0].propagations += len(group)


@apart
def execute(model: NativeModel, cache: EntityCache, work: Work, jobs: int) -> None:
    """Runs the first `jobs` jobs to their ends, or to an impossible slice."""
    ages = _steady_age(model) + 1
    for index in range(jobs):
        work.waiting[index] = index
    waiting = jobs
    while waiting:
        unfinished = 0
        group_size = 0
        group_tape = 0
        for index in work.waiting[:waiting]:
            job = work.jobs[index]
            if job.next_step == job.end_step:
                continue
            work.waiting[unfinished] = index
            unfinished += 1
            step = work.steps[job.next_step]
            _leap_if_far(model, cache, job, step)
            # The lowest tape goes first, so that jobs with gaps or first slices catch up with the rest.
            tape = step.tape * ages + min(step.age, ages - 1)
            if not group_size or tape < group_tape:
                group_tape = tape
                group_size = 0
            if tape == group_tape:
                work.group[group_size] = index
                group_size += 1
        _run_group(model, cache, work, work.group[:group_size])
        waiting = unfinished
