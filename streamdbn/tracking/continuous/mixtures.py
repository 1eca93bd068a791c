"""A continuous variable now or later, as a mixture of Gaussians, from those that a tape has left in a lane."""

import math
from typing import Any, NamedTuple

import numpy as np

from streamdbn.arrays import Record, int_fields
from streamdbn.native.jit import apart, inline, shared
from streamdbn.native.lanes import Pointer, shift
from streamdbn.native.records import records_of
from streamdbn.tracking.continuous.projections import CENTRE, CHANCE

NOT_CARRIED = -1


# One forecast at one age. z, cells, endings and rows are as in `projections`.
FORECAST = np.dtype(
    [
        *int_fields(
            "kind",
            "slices",
            "column",  # of its first result
            "with_complement",  # whether a chance is followed by that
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
            # For a wait. All but the first say where something starts: in the places, and then twice in the rows.
            "strides",
            "stride_ends",
            "draws",
            "paths",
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

_gaussian_at = records_of(GAUSSIAN)
_node_at = records_of(NODE)
_component_at = records_of(COMPONENT)
_gathered_at = records_of(GATHERED)
_HEADER = GATHERED.itemsize // 8

_BISECTIONS = 48
_WIDEST = 1e100


class Gathered(NamedTuple):
    """One possible cell of a forecast's joint."""

    weight: float
    number: int  # of the projection's cell
    means: Pointer  # of z
    covariance: Pointer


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
def gather(forecast: Record, places: Pointer, lane: Pointer, lanes: int, gathered: Pointer) -> int:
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
def gathered_cell(forecast: Record, gathered: Pointer, index: int) -> Gathered:
    own = shift(gathered, index * gathered_width(forecast.size))
    header = _gathered_at(own, 0)
    return Gathered(header.weight, header.cell, shift(own, _HEADER), shift(own, _HEADER + forecast.size))


@inline
def row_of(forecast: Record, rows: Pointer, step: int, ending: int, cell: int) -> Pointer:
    width = CENTRE + forecast.size + forecast.spread_size**2
    return shift(rows, forecast.rows + ((step * forecast.endings + ending) * forecast.cells + cell) * width)


@inline
def row_variance(forecast: Record, cell: Gathered, row: Pointer) -> float:
    size = forecast.size
    kept = forecast.spread_size
    variance = 0.0
    for i in range(1, size):
        for j in range(1, size):
            variance += row[CENTRE + i] * row[CENTRE + j] * cell.covariance[i * size + j]
    for i in range(kept):
        for j in range(kept):
            second_moment = cell.covariance[i * size + j] + cell.means[i] * cell.means[j]
            variance += row[CENTRE + size + i * kept + j] * second_moment
    return max(variance, 0.0)


@inline
def mix_now(forecast: Record, gathered: Pointer, count: int, lane: Pointer, lanes: int, components: Pointer) -> int:
    """Lists the Gaussians of the variable's posterior. Returns how many there are."""
    own = forecast.own
    if own == NOT_CARRIED:
        _put(components, 0, 1.0, lane[forecast.posterior * lanes], lane[(forecast.posterior + 1) * lanes])
        return 1
    for index in range(count):
        cell = gathered_cell(forecast, gathered, index)
        _put(components, index, cell.weight, cell.means[own], math.sqrt(cell.covariance[own * forecast.size + own]))
    return count


@apart
def mix_ahead(forecast: Record, gathered: Pointer, count: int, rows: Pointer, step: int, components: Pointer) -> int:
    """The same, for one step of the forecast's rows."""
    made = 0
    for index in range(count):
        cell = gathered_cell(forecast, gathered, index)
        for ending in range(forecast.endings):
            row = row_of(forecast, rows, step, ending, cell.number)
            if not row[CHANCE]:
                continue
            mean = 0.0
            for i in range(forecast.size):
                mean += row[CENTRE + i] * cell.means[i]
            _put(components, made, cell.weight * row[CHANCE], mean, math.sqrt(row_variance(forecast, cell, row)))
            made += 1
    return made


@apart
def chance_beyond(components: Pointer, count: int, level: float, sign: float, at_level: bool) -> float:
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
def write_moments(components: Pointer, count: int, out: Pointer) -> None:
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
def quantile(components: Pointer, count: int, probability: float, deviations: float) -> float:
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
        if chance_beyond(components, count, middle, -1.0, True) < probability:
            low = middle
        else:
            high = middle
    return high
