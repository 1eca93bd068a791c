"""The compiled part of the E-step for linked variables: from the smoother's Gaussians to each regression's `Sums`."""

import math
from typing import NamedTuple

from streamdbn.arrays import Floats, Ints, Record, Records, int_fields
from streamdbn.native.jit import apart, inline

# One block at one age.
JOINT = int_fields(
    "probabilities",  # in the pool: of each component
    "gaussians",  # in the pool: each component's packed Gaussian
    "components",
    "nodes",
    "first_regressand",
    "end_regressand",
)
# One variable of a block at one age. Its lists are in `indices`.
REGRESSAND = int_fields(
    "reading",  # in the pool
    "inputs",  # how many
    "nodes",  # a list: the place in the joint of each input, and then its own or LEAF
    "cells",  # a list: for each component, the state of its axes, if every regime is in its first state
    "regimes",  # a list: for each regime among its axes, its place in the pool and its stride
    "regime_count",
    "numbers",  # its inputs' centres; then, for each state of its axes, HEADER numbers and the weights
    "sums",
)
LEAF = -1  # it is not in the joint, and counts only where it was read
HEADER = 3  # mean, scale, and degrees of freedom, which are infinite for a Gaussian

_NEGLIGIBLE = 1e-10
_FEWEST_DF = 2.5  # as the filter has it, for a Student-t that was not read


class Regressions(NamedTuple):
    joints: Records
    spans: Ints  # [ages + 1]: where each age's joints start
    regressands: Records
    indices: Ints
    numbers: Floats
    # Scratch
    means: Floats  # [nodes]
    variances: Floats  # [nodes]: each given the nodes before it; 0 if the node is known
    covariance: Floats  # [nodes, nodes]: set only among the uncertain nodes
    uncertain: Ints  # [nodes]
    centred: Floats  # [inputs + 2]: z
    with_residual: Floats  # [inputs + 1]: each uncertain one's covariance with the residual


@apart
def add_regressions(work: Regressions, t: int, pool: Floats, lanes: int, lane: int, sums: Floats) -> None:
    phase = min(t, len(work.spans) - 2)
    for index in range(work.spans[phase], work.spans[phase + 1]):
        joint = work.joints[index]
        width = 2 * joint.nodes + joint.nodes * (joint.nodes - 1) // 2
        for component in range(joint.components):
            probability = pool[(joint.probabilities + component) * lanes + lane]
            if probability < _NEGLIGIBLE:
                continue
            _unpack(work, pool, (joint.gaussians + component * width) * lanes + lane, lanes, joint.nodes)
            for k in range(joint.first_regressand, joint.end_regressand):
                regressand = work.regressands[k]
                cell = work.indices[regressand.cells + component]
                for at in range(regressand.regimes, regressand.regimes + 2 * regressand.regime_count, 2):
                    cell += int(pool[work.indices[at] * lanes + lane]) * work.indices[at + 1]
                _add(work, regressand, cell, pool[regressand.reading * lanes + lane], probability, sums)


@inline
def _unpack(work: Regressions, pool: Floats, first: int, lanes: int, nodes: int) -> None:
    count = 0
    for node in range(nodes):
        work.means[node] = pool[first + node * lanes]
        work.variances[node] = pool[first + (nodes + node) * lanes]
        if work.variances[node] > 0:
            work.uncertain[count] = node
            count += 1
    links = first + 2 * nodes * lanes
    for a in range(count):
        row = work.uncertain[a]
        row_links = links + row * (row - 1) // 2 * lanes
        for b in range(a + 1):
            column = work.uncertain[b]
            column_links = links + column * (column - 1) // 2 * lanes
            total = work.variances[column] * (pool[row_links + column * lanes] if b < a else 1.0)
            for c in range(b):
                cause = work.uncertain[c]
                total += pool[row_links + cause * lanes] * work.variances[cause] * pool[column_links + cause * lanes]
            work.covariance[row, column] = total
            work.covariance[column, row] = total


@inline
def _add(work: Regressions, regressand: Record, cell: int, reading: float, probability: float, sums: Floats) -> None:
    inputs = regressand.inputs
    own = work.indices[regressand.nodes + inputs]
    if own == LEAF and math.isnan(reading):
        return
    header = regressand.numbers + inputs + cell * (HEADER + inputs)
    weights = header + HEADER
    residual = (reading if own == LEAF else work.means[own]) - work.numbers[header]
    work.centred[0] = 1.0
    uncertain = 0
    for k in range(inputs + (own != LEAF)):
        node = work.indices[regressand.nodes + k]
        if work.variances[node] > 0:
            work.uncertain[uncertain] = k
            uncertain += 1
        if k < inputs:
            residual -= work.numbers[weights + k] * work.means[node]
            work.centred[1 + k] = work.means[node] - work.numbers[regressand.numbers + k]
    work.centred[1 + inputs] = residual
    variance = _residual_variance(work, regressand, weights, uncertain)

    size = inputs + 2
    row = regressand.sums + cell * (3 + size * size)
    sums[row] += probability
    precision = 1.0
    df = work.numbers[header + 2]
    if df < math.inf and math.isnan(reading):
        precision = 1 - 2 / max(df, _FEWEST_DF)
    elif df < math.inf:
        precision = (df + 1) / (df + (residual**2 + variance) / work.numbers[header + 1] ** 2)
        sums[row + 1] += probability
        sums[row + 2] += probability * (math.log(precision) - precision)
    _add_products(work, regressand, uncertain, probability * precision, sums, row + 3)
    sums[row + 2 + size * size] += probability * precision * variance


@inline
def _residual_variance(work: Regressions, regressand: Record, weights: int, uncertain: int) -> float:
    """Also sets `with_residual`."""
    variance = 0.0
    for a in range(uncertain):
        k = work.uncertain[a]
        node = work.indices[regressand.nodes + k]
        total = 0.0
        for b in range(uncertain):
            other = work.uncertain[b]
            covariance = work.covariance[node, work.indices[regressand.nodes + other]]
            total += covariance * _in_residual(work, regressand, weights, other)
        work.with_residual[k] = total
        variance += total * _in_residual(work, regressand, weights, k)
    return max(variance, 0.0)


@inline
def _in_residual(work: Regressions, regressand: Record, weights: int, k: int) -> float:
    return -work.numbers[weights + k] if k < regressand.inputs else 1.0


@inline
def _add_products(work: Regressions, regressand: Record, uncertain: int, weight: float, sums: Floats, at: int) -> None:
    size = regressand.inputs + 2
    for row in range(size):
        factor = weight * work.centred[row]
        for column in range(row + 1):
            sums[at + row * size + column] += factor * work.centred[column]
    for a in range(uncertain):
        k = work.uncertain[a]
        if k == regressand.inputs:
            continue
        node = work.indices[regressand.nodes + k]
        sums[at + (size - 1) * size + 1 + k] += weight * work.with_residual[k]
        for b in range(a + 1):
            other = work.uncertain[b]
            covariance = work.covariance[node, work.indices[regressand.nodes + other]]
            sums[at + (1 + k) * size + 1 + other] += weight * covariance
