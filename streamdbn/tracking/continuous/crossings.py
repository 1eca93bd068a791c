"""The wait until a continuous variable first gets to a level.

It has got there within h slices if it is then past the level, or has been and has come back. The chance of the first is
exact. The second has no formula, so a fixed sample of paths gives the share of those short of the level that have been
past it. That share is 0 for a variable that does not turn back, and is taken as 0 where future states switch densities.
"""

import math
from typing import NamedTuple

from streamdbn.arrays import Record
from streamdbn.config.forecasts import QUANTILES
from streamdbn.native.jit import inline
from streamdbn.native.lanes import Pointer, shift
from streamdbn.tracking.continuous.mixtures import (
    NOT_CARRIED,
    Gathered,
    chance_beyond,
    gathered_cell,
    mix_ahead,
    row_of,
    row_variance,
)
from streamdbn.tracking.continuous.paths import PATHS, STRIDES_IN_OCTAVE, Part
from streamdbn.tracking.continuous.projections import CENTRE

_LEVELS = tuple(QUANTILES.values())
_PARTS = len(Part)
_SLACK = 1e-12
_MOST_CHANGE = 0.02  # of the chance, within one step of the search
# No path is followed for a cell less likely than this, or before the level is within so many standard deviations.
_LEAST_WEIGHT = 1e-3
_WITHIN_REACH = 4.5


class _Scratch(NamedTuple):
    returned: Pointer  # [stride ends]: the weight of the paths that are short of the level, and have been past it
    short: Pointer  # [stride ends]: that of all the paths that are short of it
    root: Pointer  # [z, z]: of one cell's covariance
    # [paths]: how far each is past the level. The first two leave out the noise to come.
    start: Pointer
    end: Pointer
    highest: Pointer


def scratch_size(strides: int, size: int) -> int:
    return 2 * (strides + 1) + size * size + 3 * PATHS


@inline
def _divide(forecast: Record, memory: Pointer) -> _Scratch:
    short = shift(memory, forecast.strides + 1)
    root = shift(short, forecast.strides + 1)
    start = shift(root, forecast.size * forecast.size)
    return _Scratch(memory, short, root, start, shift(start, PATHS), shift(start, 2 * PATHS))


@inline
def _factor(covariance: Pointer, size: int, root: Pointer) -> None:
    """Cholesky's, with a column of zeros for a node that the earlier ones determine."""
    for j in range(size):
        for i in range(j, size):
            rest = covariance[i * size + j]
            for k in range(j):
                rest -= root[i * size + k] * root[j * size + k]
            if i == j:
                root[j * size + j] = math.sqrt(rest) if rest > _SLACK * covariance[j * size + j] else 0.0
            else:
                root[i * size + j] = rest / root[j * size + j] if root[j * size + j] else 0.0


@inline
def _mean_beyond(forecast: Record, cell: Gathered, row: Pointer) -> float:
    mean = 0.0
    for i in range(forecast.size):
        mean += row[CENTRE + i] * cell.means[i]
    return float(forecast.sign * (mean - forecast.level))


@inline
def _place_paths(forecast: Record, cell: Gathered, rows: Pointer, slices: int, root: Pointer, out: Pointer) -> None:
    """How far past the level each draw of the present would be so many slices on, if there were no more noise."""
    size = forecast.size
    row = row_of(forecast, rows, slices, 0, cell.number)
    mean = _mean_beyond(forecast, cell, row)
    for path in range(PATHS):
        out[path] = mean
    for j in range(size):
        weight = 0.0
        for i in range(j, size):
            weight += forecast.sign * row[CENTRE + i] * root[i * size + j]
        if weight:
            draws = shift(rows, forecast.draws + j * PATHS)
            for path in range(PATHS):
                out[path] += weight * draws[path]


@inline
def _first_stride_in_reach(forecast: Record, cell: Gathered, ends: Pointer, rows: Pointer) -> int:
    for stride in range(forecast.strides):
        row = row_of(forecast, rows, ends[stride + 1], 0, cell.number)
        if _mean_beyond(forecast, cell, row) >= -_WITHIN_REACH * math.sqrt(row_variance(forecast, cell, row)):
            return stride
    return int(forecast.strides)


@inline
def _follow_paths(forecast: Record, cell: Gathered, ends: Pointer, rows: Pointer, scratch: _Scratch) -> None:
    """Adds one cell's paths to `returned` and `short`."""
    first = forecast.strides
    if cell.weight >= _LEAST_WEIGHT:
        first = _first_stride_in_reach(forecast, cell, ends, rows)
    if forecast.own != NOT_CARRIED and first:
        now = row_of(forecast, rows, 0, 0, cell.number)
        if _mean_beyond(forecast, cell, now) >= -_WITHIN_REACH * math.sqrt(row_variance(forecast, cell, now)):
            first = 0
    for stride in range(first):
        scratch.short[stride + 1] += cell.weight * PATHS
    if first == forecast.strides:
        return
    _factor(cell.covariance, forecast.size, scratch.root)
    _place_paths(forecast, cell, rows, ends[first], scratch.root, scratch.start)
    for path in range(PATHS):
        scratch.highest[path] = scratch.start[path] if first == 0 and forecast.own != NOT_CARRIED else -math.inf
    for stride in range(first, forecast.strides):
        _place_paths(forecast, cell, rows, ends[stride + 1], scratch.root, scratch.end)
        noise = shift(rows, forecast.paths + (cell.number * forecast.strides + stride) * _PARTS * PATHS)
        short = 0
        returned = 0
        for path in range(PATHS):
            start = scratch.start[path]
            end = scratch.end[path]
            peak = start + (end - start) * noise[Part.PEAK_PLACE.value * PATHS + path]
            peak += noise[Part.PEAK.value * PATHS + path]
            last = end + noise[Part.END.value * PATHS + path]
            highest = max(scratch.highest[path], max(peak, last))
            scratch.highest[path] = highest
            scratch.start[path] = end
            short += last < 0
            returned += (last < 0) & (highest >= 0)
        scratch.short[stride + 1] += cell.weight * short
        scratch.returned[stride + 1] += cell.weight * returned
        if not short:
            return


@inline
def _find_shares(
    forecast: Record, gathered: Pointer, count: int, ends: Pointer, rows: Pointer, scratch: _Scratch
) -> None:
    """Leaves in `returned` the share that has come back, at the end of each stride."""
    for k in range(forecast.strides + 1):
        scratch.returned[k] = 0.0
        scratch.short[k] = 0.0
    if not forecast.strides:
        return
    for index in range(count):
        _follow_paths(forecast, gathered_cell(forecast, gathered, index), ends, rows, scratch)
    for k in range(1, forecast.strides + 1):
        scratch.returned[k] = scratch.returned[k] / scratch.short[k] if scratch.short[k] else scratch.returned[k - 1]


@inline
def _share_at(forecast: Record, ends: Pointer, shares: Pointer, stride: int, slices: int) -> float:
    """`stride` is not after the one that holds that slice."""
    while stride < forecast.strides and ends[stride + 1] <= slices:
        stride += 1
    if stride == forecast.strides:
        return float(shares[stride])
    progress = (slices - ends[stride]) / (ends[stride + 1] - ends[stride])
    return float(shares[stride] + progress * (shares[stride + 1] - shares[stride]))


@inline
def wait(
    forecast: Record,
    gathered: Pointer,
    count: int,
    places: Pointer,
    rows: Pointer,
    components: Pointer,
    memory: Pointer,
    now: float,
    out: Pointer,
) -> float:
    """Writes its mean and quantiles, and returns the chance that it ends in time. `now` is the chance that it is 0.

    The search halves a step in which a quantile is met, until that is one slice.
    """
    ends = shift(places, forecast.stride_ends)
    scratch = _divide(forecast, memory)
    if now < 1 - _SLACK:
        _find_shares(forecast, gathered, count, ends, rows, scratch)
    slices = 0
    step = 1
    stride = 0
    latest = now
    ended = now
    met = 0
    out[0] = 0.0
    while True:
        while met < len(_LEVELS) and (ended >= _LEVELS[met] - _SLACK or slices == forecast.slices):
            out[1 + met] = slices
            met += 1
        if slices == forecast.slices or ended >= 1 - _SLACK:
            return ended
        step = min(step, forecast.slices - slices)
        made = mix_ahead(forecast, gathered, count, rows, slices + step, components)
        chance = chance_beyond(components, made, forecast.level, forecast.sign, True)
        chance += (1 - chance) * _share_at(forecast, ends, scratch.returned, stride, slices + step)
        meets_quantile = met < len(_LEVELS) and chance >= _LEVELS[met] - _SLACK
        if step > 1 and (meets_quantile or abs(chance - latest) > _MOST_CHANGE):
            step //= 2
            continue
        rise = max(chance - ended, 0.0)
        out[0] += step * (1 - ended) - rise * (step - 1) / 2
        ended += rise
        latest = chance
        slices += step
        step = min(2 * step, max(slices // STRIDES_IN_OCTAVE, 1))
        while stride < forecast.strides and ends[stride + 1] <= slices:
            stride += 1
