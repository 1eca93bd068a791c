"""Takes the Gaussians of a belief across a long run of empty slices, by doubling.

So many slices turn x into `matrix` x plus a Gaussian *drift*. Twice as many square the matrix, and take the drift
through the same step. Each Gaussian keeps the states of its own discrete parents, which is exact unless they switch.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints, Record
from streamdbn.compiler import Template
from streamdbn.compiler.queries import packed_width
from streamdbn.inference.transitions import transition
from streamdbn.model import Node
from streamdbn.native.jit import inline, routine
from streamdbn.native.lane_sums import across
from streamdbn.native.lanes import (
    Lanes,
    Pointer,
    anywhere,
    call_routine,
    copy,
    fma,
    if_greater,
    larger,
    pointer,
    shift,
)
from streamdbn.native.records import records_of
from streamdbn.tape.assembler import Assembler
from streamdbn.tape.belief import BlockPlace, belief_layout, belief_places
from streamdbn.tape.gaussian.packed import link_of, store
from streamdbn.tape.gaussian.records import int32_fields, regime_at
from streamdbn.tape.gaussian.workspace import Workspace, new_workspace, triangulate, workspace_cells, zeros

_MOST_ENTRY = 1e100  # of a matrix. Whatever it multiplies is lost long before.
# A field that is named for a list holds the list's place in the index table.
_BLOCK = int32_fields(
    "gaussians",
    "size",
    "runs",
    "moments",  # in a belief, as are the next two
    "links",
    "approximate",
    "covariates",  # their cells in a belief
    "covariate_count",
    "regimes",  # REGIME records, with cells in a belief
    "regime_count",
    "choices",  # the configurations of those regimes
    "noises",
    "steps",  # in the numbers: [gaussians, choices, size, (matrix, inputs, offset, noise)]
    "positions",  # 0, 1, 2, ...
)
_block_at = records_of(_BLOCK)


class GaussianLeaps(NamedTuple):
    """One slice of each block that carries something."""

    address: int  # of the routine, or 0 if there is no such block
    switching: bool
    blocks: NDArray[np.int32]  # the place of each one's record in `offsets`
    offsets: NDArray[np.int32]  # the index table
    numbers: Floats
    scratch: Floats


class _Power(NamedTuple):
    matrix: Pointer
    moments: Pointer  # of the drift
    links: Pointer


@inline
def _columns(block: Record) -> int:
    return int(2 * block.size + block.noises)


@inline
def _first_power(work: Workspace, block: Record, step: Pointer, index: Pointer, belief: Pointer, power: _Power) -> None:
    size = block.size
    one = size + block.covariate_count
    for i in range(size):
        row = shift(step, i * (one + 1 + block.noises))
        copy(row, shift(power.matrix, i * size), size)
        mean = row[one]
        for k in range(block.covariate_count):
            mean = fma(row[size + k], belief[index[block.covariates + k]], mean)
        work.means[i] = mean
        work.slot_of[i] = i
        copy(shift(row, one + 1), shift(work.matrix, i * work.columns), block.noises)
    for k in range(block.noises):
        work.noises[k] = zeros(work) + 1.0
    triangulate(work, 0, size, block.noises)
    store(work, shift(index, block.positions), size, power.moments, power.links)


@inline
def _advance(work: Workspace, block: Record, index: Pointer, power: _Power, moments: Pointer, links: Pointer) -> None:
    """Takes a packed Gaussian through the power, in place. It may be the power's own drift."""
    size = block.size
    for i in range(size):
        row = shift(work.matrix, i * work.columns)
        for k in range(size):
            row[k] = zeros(work)
            row[size + k] = link_of(shift(power.moments, size), power.links, i, k) if k <= i else zeros(work)
        mean = power.moments[i]
        for j in range(size):
            entry = power.matrix[i * size + j]
            if anywhere(entry):
                mean = fma(entry, moments[j], mean)
                for k in range(j + 1):
                    row[k] = fma(entry, link_of(shift(moments, size), links, j, k), row[k])
        work.means[i] = mean
        work.noises[i] = moments[size + i]
        work.noises[size + i] = power.moments[size + i]
    triangulate(work, 0, size, 2 * size)
    store(work, shift(index, block.positions), size, moments, links)


@inline
def _square(work: Workspace, matrix: Pointer, size: int) -> None:
    for i in range(size):
        for k in range(size):
            entry = zeros(work)
            for j in range(size):
                entry = fma(matrix[i * size + j], matrix[j * size + k], entry)
            work.matrix[i * size + k] = if_greater(entry, _MOST_ENTRY, _MOST_ENTRY, larger(entry, -_MOST_ENTRY))
    copy(work.matrix, matrix, size * size)


def _leap_block(
    record: Pointer, index: Pointer, numbers: Pointer, scratch: Pointer, belief: Pointer, slices: int
) -> None:
    block = _block_at(record, 0)
    size = block.size
    drift = shift(scratch, size * size)
    power = _Power(scratch, drift, shift(drift, 2 * size))
    links_width = size * (size - 1) // 2
    work = new_workspace(shift(power.links, links_width), size, _columns(block))
    work.flags[0] = belief[block.approximate]
    choice = 0
    for k in range(block.regime_count):
        regime = regime_at(shift(index, block.regimes), k)
        choice += int(across(belief[regime.cell])) * regime.stride
    step_width = size * (size + block.covariate_count + 1 + block.noises)
    for gaussian in range(block.gaussians):
        step = shift(numbers, block.steps + (gaussian * block.choices + choice) * step_width)
        _first_power(work, block, step, index, belief, power)
        moments = shift(belief, block.moments + gaussian * (2 * size + block.runs))
        left = slices
        while left:
            if left & 1:
                _advance(work, block, index, power, moments, shift(belief, block.links + gaussian * links_width))
            left >>= 1
            if left:
                _advance(work, block, index, power, power.moments, power.links)
                _square(work, power.matrix, size)
    belief[block.approximate] = work.flags[0]


@cache
def _compiled() -> Any:
    integers = types.CPointer(types.int32)
    floats = types.CPointer(Lanes(1))
    return routine(_leap_block, types.void(integers, integers, floats, floats, floats, types.int64), "")


@inline
def leap_gaussians(leaps: GaussianLeaps, belief: Floats, slices: int) -> None:
    """Advances them in place, under the regimes and covariates that the belief holds."""
    index = pointer(leaps.offsets)
    for place in leaps.blocks:
        arguments = (
            shift(index, place),
            index,
            pointer(leaps.numbers),
            pointer(leaps.scratch),
            pointer(belief),
            slices,
        )
        call_routine(leaps.address, arguments)


def new_gaussian_leaps(template: Template) -> GaussianLeaps:
    places = [place for place in belief_places(template) if place.size]
    assembler = Assembler(template.sizes, 0)
    blocks = np.array([_add_block(template, place, assembler) for place in places], np.int32)
    most_scratch = 0
    for place in places:
        workspace = workspace_cells(place.size, 2 * place.size + len(place.block.names))
        most_scratch = max(most_scratch, place.size**2 + packed_width(place.size) + workspace)
    return GaussianLeaps(
        _compiled().address if places else 0,
        any(place.block.switching for place in places),
        blocks,
        assembler.index.array,
        assembler.constants.array,
        np.zeros(most_scratch),
    )


def _add_block(template: Template, place: BlockPlace, assembler: Assembler) -> int:
    block = place.block
    model = template.model
    layout = belief_layout(template)
    age = template.steady_age
    densities = block.densities(age)
    drawn = {Node(name): densities[name] for name in block.order(age).inner}
    axes = {axis for density in drawn.values() for axis in density.axes}
    regimes = sorted({Node(axis.name) for axis in axes if model.variables[axis.name].regime})
    nodes = [*block.given(age), *regimes]
    by_node: Ints = assembler.offsets(nodes, [assembler.view([node]) for node in nodes])
    states = {axis: by_node[:, nodes.index(Node(axis.name))] for axis in axes}
    given = {node: column for column, node in enumerate([*block.before, *map(Node, block.covariates)])}
    table = transition(block.carried, drawn, states, given, one=len(given))
    choices = assembler.view(regimes)
    cells = [layout.covariates.start + model.covariates.index(name) for name in block.covariates]
    strides = [(layout.regimes.start + model.regimes.index(node.name), choices.strides[node]) for node in regimes]
    record = {
        "gaussians": place.gaussians,
        "size": place.size,
        "runs": place.runs,
        "moments": place.moments,
        "links": place.links,
        "approximate": layout.approximate.start,
        "covariates": assembler.index.add(cells),
        "covariate_count": len(cells),
        "regimes": assembler.index.add(strides),
        "regime_count": len(regimes),
        "choices": choices.buffer.size,
        "noises": len(drawn),
        "steps": assembler.constants.add(np.broadcast_to(table, (len(by_node), *table.shape[-2:]))),
        "positions": assembler.index.add(range(place.size)),
    }
    return assembler.add_records(_BLOCK, [record])
