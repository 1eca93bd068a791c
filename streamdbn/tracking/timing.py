"""The rules of time, in the form that compiled code takes."""

import math
from bisect import bisect_left
from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.compiler import Template
from streamdbn.compiler.plan import Planner
from streamdbn.config import Config, Time
from streamdbn.durations import DAY, EPOCH, MICROSECOND, SECOND, format_duration, format_time
from streamdbn.errors import ConfigError
from streamdbn.inference.gaps import leap_cost
from streamdbn.model import Model
from streamdbn.model.regimes import WEEK_SECONDS, state_at
from streamdbn.native.jit import shared
from streamdbn.tape.evidence import Columns

Times = TypeVar("Times", int, Ints)

FOREVER = 2**62
SHORTEST_LEAP = 32
_WEEK = 7 * DAY
_MONDAY_BEFORE_EPOCH = -3 * DAY
_ZONE_DAYS = 47_482  # 1970 to 2100
# Crossing a gap holds up the entity's partition, so the default `max_gap` costs at most this many multiply-adds.
_GAP_BUDGET = 2_000_000_000
_MOST_BUDGETS = 30
_SLICE_OVERHEAD = 300


class Timing(NamedTuple):
    clock: bool
    slice: int  # microseconds, or 1 with `step`
    offset: int
    pause: bool
    max_gap: int  # slices
    reorder: int  # open slices
    smooth: int
    kept: int = 0  # unpacked slices before the recent ones
    recent: int = 0  # open slices that are unpacked
    counter_restarts: bool = False  # whether a reset before the recent slices is a counter that starts again


class Calendar(NamedTuple):
    zone_from: Ints  # the times at which the zone's offset from UTC changes
    zone_offset: Ints
    week_from: Ints  # the local times of the week at which a scheduled regime changes, and last the week's end
    week_states: Floats  # [periods, regimes]; NaN for a regime that records report
    columns: Ints  # each regime's evidence column


def read_timing(config: Config, template: Template) -> Timing:
    # An entity that could have expired starts afresh, so its posteriors do not depend on whether it was swept yet.
    time = config.time
    max_gap = min(config.time.gap_slices, config.time.expire_slices)
    quick = quick_gap(template, time.slice) if time.gaps == "advance" else FOREVER
    if time.max_gap is None:
        max_gap = min(max_gap, quick)
    elif max_gap > _MOST_BUDGETS * quick:
        most = _MOST_BUDGETS * quick
        raise ConfigError(
            f"time.max_gap: this model must cross a gap slice by slice, and {time.max_gap} would stall a partition for "
            f"minutes. Use at most {format_duration(most * time.slice) if time.slice else most}, or `gaps: pause`."
        )
    return Timing(
        time.slice is not None,
        time.slice or 1,
        time.offset,
        time.gaps == "pause",
        max_gap,
        time.open_slices,
        config.smooth,
        config.kept_slices,
        time.recent_slices,
        counter_restarts=time.slice is None and time.reorder is None,
    )


def quick_gap(template: Template, slice_length: int | None) -> int:
    """The longest gap, in slices, that this template crosses quickly."""
    step = Planner(template, template.steady_age).forward((), ()).multiply_adds(template.sizes) + _SLICE_OVERHEAD
    by_steps = max(_GAP_BUDGET // step, SHORTEST_LEAP)
    leap = leap_cost(template)
    changes = len(_week_changes(template.model))
    if leap is None or (changes > 1 and not slice_length):
        return by_steps
    if changes == 1 or not slice_length:
        return FOREVER
    slices_per_week = _WEEK / slice_length
    per_change = max(SHORTEST_LEAP * step, math.log2(slices_per_week + 1) * leap)
    return max(by_steps, int(_GAP_BUDGET / (changes * per_change) * slices_per_week))


def _week_changes(model: Model) -> list[int]:
    periods = [
        period for variable in model.variables.values() if variable.regime for period in variable.regime.schedule
    ]
    return sorted({0} | {second % WEEK_SECONDS for period in periods for second in (period.start, period.end)})


def read_calendar(model: Model, time: Time, columns: Columns) -> Calendar:
    changes = _week_changes(model)
    regimes = [model.variables[name].regime for name in columns.regimes]
    states = [[state_at(each, second) if each and each.schedule else np.nan for each in regimes] for second in changes]
    zone = _zone_changes(ZoneInfo(time.zone)) if time.zone != "UTC" and len(changes) > 1 else [(-FOREVER, 0)]
    return Calendar(
        *np.array([*zone, (FOREVER, 0)], np.int64).T.copy(),
        np.array([*changes, WEEK_SECONDS], np.int64) * SECOND,
        np.array(states, float),
        np.array([columns.number[name] for name in columns.regimes], np.int64),
    )  # type: ignore[call-arg]


def slice_boundaries(time: Time) -> Timing:
    """Enough to tell a time's slice, where there is no template yet."""
    return Timing(time.slice is not None, time.slice or 1, time.offset, pause=False, max_gap=0, reorder=0, smooth=0)


def scheduled_states(config: Config, columns: Columns) -> Callable[[int], dict[str, float]]:
    """A function from a slice's number to the state of each regime that follows the clock."""
    scheduled = {name: k for k, name in enumerate(columns.regimes) if config.model.variables[name].scheduled}
    calendar = read_calendar(config.model, config.time, columns)
    timing = slice_boundaries(config.time)

    def states(number: int) -> dict[str, float]:
        period, _ = period_of(timing, calendar, number)
        return {name: calendar.week_states[period, k] for name, k in scheduled.items()}

    return states


def _zone_changes(zone: ZoneInfo) -> list[tuple[int, int]]:
    """zoneinfo does not list its transitions, so they are found by day and then by bisection."""

    def offset(second: int) -> int:
        return ((EPOCH + timedelta(seconds=second)).astimezone(zone).utcoffset() or timedelta()) // MICROSECOND

    changes = [(-FOREVER, offset(0))]
    for after in range(86_400, _ZONE_DAYS * 86_400, 86_400):
        if offset(after) != changes[-1][1]:
            day = range(after - 86_400, after + 1)
            changed = day[bisect_left(day, True, key=lambda second: offset(second) != changes[-1][1])]
            changes.append((changed * SECOND, offset(changed)))
    return changes


def describe_time(timing: Timing, time: int) -> str:
    return format_time(time) if timing.clock else str(time)


def describe_slice(timing: Timing, number: int) -> str:
    return (
        f"slice {number} ({format_time(number * timing.slice + timing.offset)})" if timing.clock else f"slice {number}"
    )


@shared
def slice_of(timing: Timing, time: Times) -> Times:
    return (time - timing.offset) // timing.slice


@shared
def last_at_or_before(bounds: Ints, value: int) -> int:
    low = 0
    high = len(bounds) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if bounds[middle] <= value:
            low = middle
        else:
            high = middle
    return low


@shared
def period_of(timing: Timing, calendar: Calendar, number: int) -> tuple[int, int]:
    """The period of the week in which this slice starts, and how many slices from this one on start in it too."""
    if len(calendar.week_states) == 1:
        return 0, FOREVER
    start = number * timing.slice + timing.offset
    zone = last_at_or_before(calendar.zone_from, start)
    local = (start + calendar.zone_offset[zone] - _MONDAY_BEFORE_EPOCH) % _WEEK
    period = last_at_or_before(calendar.week_from, local)
    left = min(calendar.week_from[period + 1] - local, calendar.zone_from[zone + 1] - start)
    return period, -(-left // timing.slice)
