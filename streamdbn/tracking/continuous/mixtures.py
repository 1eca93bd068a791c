"""The numbers of a continuous forecast, from the Gaussians that a slice's tape has left in a lane of the pool.

It is a routine of its own, called by address, so that only a config with such a forecast waits for it to compile.
"""

import math
from enum import IntEnum
from functools import cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numba import types

from streamdbn.arrays import Floats, Ints, Record, Records, int_fields
from streamdbn.config.forecasts import QUANTILES
from streamdbn.native.jit import apart, inline, routine, shared
from streamdbn.native.lanes import Pointer, call_routine, pointer, shift
from streamdbn.native.records import records_of
from streamdbn.tracking.continuous.projections import CENTRE, CHANCE

NOT_CARRIED = -1


class Kind(IntEnum):
    MOMENTS = 0
    INTERVAL = 1  # the moments, and then the quantiles
    CHANCE = 2
    ODDS = 3  # the chance, and then its complement
    LIFE = 4


# One forecast at one age. z, cells, endings and rows are as in `projections`.
FORECAST = np.dtype(
    [
        *int_fields(
            "kind",
            "slices",
            "column",  # of its first result
            "posterior",  # in the pool: the variable's mean and sd
            "joint",  # in the pool: of the discrete nodes that choose a Gaussian and a cell
            "joint_cells",
            "gaussians",  # in the places: a GAUSSIAN for each cell of the joint
            "nodes",  # in the places: a NODE for each entry of z
            "own",  # the variable's entry in z, or NOT_CARRIED
            "size",  # of z
            "spread_size",
            "cells",
            "endings",
            "rows",  # where they start
        ).descr,
        ("level", np.float64),
        ("sign", np.float64),
    ]
)
GAUSSIAN = int_fields("cell", "means", "variances", "links")  # the last three are in the pool
NODE = int_fields("carried", "known")  # its place in the Gaussians, or else NOT_CARRIED and its cell in the pool
COMPONENT = np.dtype([("weight", np.float64), ("mean", np.float64), ("sd", np.float64)])
# Each possible cell of the joint is gathered as these, then z's mean, and then its covariance.
GATHERED = np.dtype([("weight", np.float64), ("cell", np.int64)])

_forecast_at = records_of(FORECAST)
_gaussian_at = records_of(GAUSSIAN)
_node_at = records_of(NODE)
_component_at = records_of(COMPONENT)
_gathered_at = records_of(GATHERED)
_HEADER = GATHERED.itemsize // 8

_LEVELS = tuple(QUANTILES.values())
_DEVIATIONS = tuple(map(NormalDist().inv_cdf, _LEVELS))
_SLACK = 1e-12
_BISECTIONS = 48
_WIDEST = 1e100
# A life is searched in strides of at most 1/16 of the way so far, over which its chance may change by at most 0.02.
_STRIDES = 16
_MOST_CHANGE = 0.02


class ContinuousForecaster(NamedTuple):
    """All that these forecasts need and that does not depend on the entity."""

    routine: int  # its address, or 0 if there is no such forecast
    forecasts: Records  # [ages, forecasts]
    places: Ints
    rows: Floats
    gathered: Floats  # scratch
    components: Floats  # scratch


@shared
def gathered_width(size: Any) -> Any:
    return _HEADER + size + size * size


@inline
def _link(gaussian: Record, lane: Pointer, lanes: int, node: int, earlier: int) -> float:
    return 1.0 if node == earlier else float(lane[(gaussian.links + node * (node - 1) // 2 + earlier) * lanes])


@inline
def _covariance(gaussian: Record, lane: Pointer, lanes: int, first: int, second: int) -> float:
    """Of two nodes of a packed Gaussian."""
    total = 0.0
    if first == NOT_CARRIED or second == NOT_CARRIED:
        return total
    if not (lane[(gaussian.variances + first) * lanes] and lane[(gaussian.variances + second) * lanes]):
        return total
    for k in range(min(first, second) + 1):
        variance = lane[(gaussian.variances + k) * lanes]
        if variance:
            total += _link(gaussian, lane, lanes, first, k) * _link(gaussian, lane, lanes, second, k) * variance
    return total


@inline
def _gather(forecast: Record, places: Pointer, lane: Pointer, lanes: int, gathered: Pointer) -> int:
    """Returns how many cells of the joint are possible."""
    size = forecast.size
    nodes = shift(places, forecast.nodes)
    count = 0
    for cell in range(forecast.joint_cells):
        weight = lane[(forecast.joint + cell) * lanes]
        if not weight > 0:
            continue
        gaussian = _gaussian_at(shift(places, forecast.gaussians), cell)
        own = shift(gathered, count * gathered_width(size))
        count += 1
        _gathered_at(own, 0).weight = weight
        _gathered_at(own, 0).cell = gaussian.cell
        for i in range(size):
            node = _node_at(nodes, i)
            own[_HEADER + i] = lane[
                (node.known if node.carried == NOT_CARRIED else gaussian.means + node.carried) * lanes
            ]
            for j in range(size):
                covariance = _covariance(gaussian, lane, lanes, node.carried, _node_at(nodes, j).carried)
                own[_HEADER + size + i * size + j] = covariance
    return count


@inline
def _put(components: Pointer, index: int, weight: float, mean: float, sd: float) -> None:
    component = _component_at(components, index)
    component.weight = weight
    component.mean = mean
    component.sd = min(sd, _WIDEST)


@inline
def _mix_now(forecast: Record, gathered: Pointer, count: int, lane: Pointer, lanes: int, components: Pointer) -> int:
    if forecast.own == NOT_CARRIED:
        _put(components, 0, 1.0, lane[forecast.posterior * lanes], lane[(forecast.posterior + 1) * lanes])
        return 1
    size = forecast.size
    for index in range(count):
        own = shift(gathered, index * gathered_width(size))
        variance = own[_HEADER + size + forecast.own * size + forecast.own]
        _put(components, index, _gathered_at(own, 0).weight, own[_HEADER + forecast.own], math.sqrt(variance))
    return count


@apart
def _mix_ahead(forecast: Record, gathered: Pointer, count: int, rows: Pointer, step: int, components: Pointer) -> int:
    """Lists the Gaussians that one step of the forecast's rows gives. Returns how many there are."""
    size = forecast.size
    kept = forecast.spread_size
    row_width = CENTRE + size + kept * kept
    made = 0
    for index in range(count):
        own = shift(gathered, index * gathered_width(size))
        header = _gathered_at(own, 0)
        means = shift(own, _HEADER)
        covariance = shift(means, size)
        for ending in range(forecast.endings):
            row = shift(
                rows, forecast.rows + ((step * forecast.endings + ending) * forecast.cells + header.cell) * row_width
            )
            if not row[CHANCE]:
                continue
            mean = 0.0
            variance = 0.0
            for i in range(size):
                mean += row[CENTRE + i] * means[i]
                for j in range(1, size):
                    variance += row[CENTRE + i] * row[CENTRE + j] * covariance[i * size + j]
            for i in range(kept):
                for j in range(kept):
                    variance += row[CENTRE + size + i * kept + j] * (covariance[i * size + j] + means[i] * means[j])
            _put(components, made, header.weight * row[CHANCE], mean, math.sqrt(max(variance, 0.0)))
            made += 1
    return made


@apart
def _chance(components: Pointer, count: int, level: float, sign: float, at_level: bool) -> float:
    """Of being beyond the level. A known value that is at the level counts if `at_level`."""
    total = 0.0
    for index in range(count):
        component = _component_at(components, index)
        beyond = sign * (component.mean - level)
        if component.sd:
            total += component.weight * math.erfc(-beyond / component.sd / math.sqrt(2)) / 2
        elif beyond > 0 or (at_level and beyond == 0):
            total += component.weight
    return min(total, 1.0)


@inline
def _moments(components: Pointer, count: int, out: Pointer) -> None:
    """Taken about the first component, so that a known value comes out with no spread at all."""
    first = _component_at(components, 0).mean
    offset = 0.0
    for index in range(count):
        component = _component_at(components, index)
        offset += component.weight * (component.mean - first)
    variance = 0.0
    for index in range(count):
        component = _component_at(components, index)
        variance += component.weight * (component.sd**2 + (component.mean - first - offset) ** 2)
    out[0] = first + offset
    out[1] = math.sqrt(variance)


@inline
def _quantile(components: Pointer, count: int, probability: float, deviations: float) -> float:
    """By bisection. It lies among the components' own quantiles."""
    low = math.inf
    high = -math.inf
    for index in range(count):
        component = _component_at(components, index)
        low = min(low, component.mean + deviations * component.sd)
        high = max(high, component.mean + deviations * component.sd)
    for _ in range(_BISECTIONS):
        if low == high:
            break
        middle = (low + high) / 2
        if _chance(components, count, middle, -1.0, True) < probability:
            low = middle
        else:
            high = middle
    return high


@inline
def _life(
    forecast: Record, gathered: Pointer, count: int, rows: Pointer, components: Pointer, now: float, out: Pointer
) -> None:
    """The chance that the wait has ended within h slices is taken as the highest chance of being past the level in any
    one of them. A stride in which a quantile is met is halved until it is one slice."""
    slices = 0
    stride = 1
    latest = now
    ended = now
    met = 0
    out[0] = 0.0
    while True:
        while met < len(_LEVELS) and (ended >= _LEVELS[met] - _SLACK or slices == forecast.slices):
            out[1 + met] = slices
            met += 1
        if slices == forecast.slices or ended >= 1 - _SLACK:
            return
        stride = min(stride, forecast.slices - slices)
        made = _mix_ahead(forecast, gathered, count, rows, slices + stride - 1, components)
        chance = _chance(components, made, forecast.level, forecast.sign, True)
        meets_quantile = met < len(_LEVELS) and chance >= _LEVELS[met] - _SLACK
        if stride > 1 and (meets_quantile or abs(chance - latest) > _MOST_CHANGE):
            stride //= 2
            continue
        rise = max(chance - ended, 0.0)
        out[0] += stride * (1 - ended) - rise * (stride - 1) / 2
        ended += rise
        latest = chance
        slices += stride
        stride = min(2 * stride, max(slices // _STRIDES, 1))


def _forecast_all(
    forecasts: Pointer,
    number: int,
    places: Pointer,
    rows: Pointer,
    gathered: Pointer,
    components: Pointer,
    lane: Pointer,
    lanes: int,
    result: Pointer,
) -> None:
    for index in range(number):
        forecast = _forecast_at(forecasts, index)
        out = shift(result, forecast.column)
        count = _gather(forecast, places, lane, lanes, gathered)
        if forecast.slices and forecast.kind != Kind.LIFE:
            made = _mix_ahead(forecast, gathered, count, rows, 0, components)
        else:
            made = _mix_now(forecast, gathered, count, lane, lanes, components)
        if forecast.kind == Kind.MOMENTS or forecast.kind == Kind.INTERVAL:
            _moments(components, made, out)
        else:
            out[0] = _chance(components, made, forecast.level, forecast.sign, True)
        if forecast.kind == Kind.INTERVAL:
            for k in range(len(_LEVELS)):
                out[2 + k] = _quantile(components, made, _LEVELS[k], _DEVIATIONS[k])
        elif forecast.kind == Kind.ODDS:
            out[1] = _chance(components, made, forecast.level, -forecast.sign, False)
        elif forecast.kind == Kind.LIFE:
            _life(forecast, gathered, count, rows, components, out[0], out)


@cache
def forecasting_routine() -> Any:
    floats = types.CPointer(types.float64)
    integers = types.CPointer(types.int64)
    signature = types.void(integers, types.int64, integers, floats, floats, floats, floats, types.int64, floats)
    return routine(_forecast_all, signature, "")


@inline
def forecast_continuous(forecaster: ContinuousForecaster, age: int, lane: Pointer, lanes: int, result: Pointer) -> None:
    if not forecaster.routine:
        return
    forecasts = forecaster.forecasts[min(age, len(forecaster.forecasts) - 1)]
    tables = (pointer(forecasts), len(forecasts), pointer(forecaster.places), pointer(forecaster.rows))
    scratch = (pointer(forecaster.gathered), pointer(forecaster.components))
    call_routine(forecaster.routine, tables + scratch + (lane, lanes, result))
