"""Reads the best path back out of a max-product collection, one contraction at a time from the root.

Each choice is made given those before it, so the path is consistent even where several are equally likely.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Record, Records, int_fields
from streamdbn.compiler.template import Template
from streamdbn.compiler.terms import Contraction, Term, in_order
from streamdbn.model import Node
from streamdbn.native.extended import ZERO, weight
from streamdbn.native.jit import inline
from streamdbn.native.lane_sums import across
from streamdbn.native.lanes import Pointer, bits_of, one_lane, pointer, shift
from streamdbn.tape.arithmetic import ONE, Known
from streamdbn.tape.assembler import View
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.operations import Tape
from streamdbn.tape.pool_layout import Layout
from streamdbn.tape.program import Program

# A step reads four views: the mantissas and the exponents of one operand, then those of the other.
_VIEWS = 4
# Its nodes are the kept ones from `first`, then the eliminated ones, up to `end`.
_STEP = np.dtype(
    [
        ("first", np.int64),
        ("eliminated", np.int64),
        ("end", np.int64),
        ("offsets", np.int64),  # in the index table: [configurations of the eliminated nodes, views]
        ("configurations", np.int64),
        ("bases", np.int64, _VIEWS),
        ("is_constant", np.int64, _VIEWS),
    ]
)
_NODE = np.dtype([*int_fields("variable", "lag", "static", "states").descr, ("strides", np.int64, _VIEWS)])
# Where one age's steps begin: those that locate the linkages' cells, a middle slice's, and a last slice's.
_SPAN = int_fields("linkages", "middle", "last", "end")


class Trace(NamedTuple):
    steps: Records
    nodes: Records
    spans: Records  # [ages]
    paths: NDArray[np.int16]  # [entities, variables, slices]; a static variable uses slice 0


class TracedBlock(NamedTuple):
    """The entities that share a pool."""

    cells: Pointer
    lanes: int
    size: int
    paths: Pointer  # from the first one's on


class TraceWriter:
    """Lowers the backward tapes, and lists the contractions in them that choose a state."""

    def __init__(self, template: Template, lowering: Lowering) -> None:
        self._template = template
        self._lowering = lowering
        self.number = {name: number for number, name in enumerate(template.network.variables)}
        self.statics = [self.number[name] for name, variable in template.network.variables.items() if variable.static]
        self._steps: list[tuple[object, ...]] = []
        self._nodes: list[tuple[object, ...]] = []
        self._spans: list[tuple[object, ...]] = []

    def tapes(self, age: int, scores: list[Term]) -> list[Tape]:
        """The tapes for a middle slice's score and for a last slice's. Call it for each age in turn."""
        span = [len(self._steps)]
        address = self._lowering.layout.later
        tapes = []
        for linkage in self._template.linkages(age):
            view = self._lowering.assembler.view(linkage.nodes, address)
            self._add_step(linkage.nodes, (), [view] * _VIEWS, [False] * _VIEWS)
            address += view.buffer.size
        for score in scores:
            span.append(len(self._steps))
            self._lowering.start(age)
            self._lowering.lower([score])
            self._lowering.report(self._lowering.in_pool(score))
            tapes.append(self._lowering.assembler.finish(reuse=False))
            for term in reversed(list(in_order([score]))):
                if isinstance(term, Contraction) and term.maximise and term.eliminated:
                    self._add_contraction(term)
        self._spans.append((*span, len(self._steps)))
        return tapes

    def trace(self, paths: NDArray[np.int16]) -> Trace:
        return Trace(np.array(self._steps, _STEP), np.array(self._nodes, _NODE), np.array(self._spans, _SPAN), paths)

    def _add_contraction(self, term: Contraction) -> None:
        views = []
        constant = []
        for value in [*(self._lowering.values[operand] for operand in term.operands), ONE][:2]:
            if isinstance(value, Known):
                views += [self._lowering.arithmetic.constant(part, value.scope) for part in value.numbers]
            else:
                views += [value.mantissa, value.exponent]
            constant += [isinstance(value, Known)] * 2
        self._add_step(term.scope, term.eliminated, views, constant)

    def _add_step(
        self, kept: tuple[Node, ...], eliminated: tuple[Node, ...], views: list[View], constant: list[bool]
    ) -> None:
        first = len(self._nodes)
        for node in kept + eliminated:
            static = self._template.network.variables[node.name].static
            strides = [view.strides.get(node, 0) for view in views]
            self._nodes.append((self.number[node.name], node.lag, static, self._template.sizes[node], strides))
        bases = [view.buffer.address or 0 for view in views]
        offsets, configurations = self._lowering.assembler.loop(eliminated[::-1], views)
        self._steps.append((first, first + len(kept), len(self._nodes), offsets, configurations, bases, constant))


@inline
def _state(trace: Trace, block: TracedBlock, node: Record, lane: int, t: int) -> Pointer:
    _, variables, slices = trace.paths.shape
    return shift(block.paths, (lane * variables + node.variable) * slices + (0 if node.static else t - node.lag))


@inline
def _first_cell(trace: Trace, block: TracedBlock, step: Record, view: int, lane: int, t: int) -> int:
    """Of those that have the kept nodes' states."""
    cell: int = step.bases[view]
    for k in range(step.first, step.eliminated):
        node = trace.nodes[k]
        cell += _state(trace, block, node, lane, t)[0] * node.strides[view]
    return cell


@inline
def _numbers(
    program: Program, trace: Trace, block: TracedBlock, step: Record, view: int, lane: int, t: int
) -> tuple[Pointer, int]:
    """Where a view's numbers for the kept nodes' states begin, and the distance from one cell to the next."""
    cell = _first_cell(trace, block, step, view, lane, t)
    if step.is_constant[view]:
        return shift(pointer(program.constants), cell), 1
    return shift(block.cells, cell * block.lanes + lane), block.lanes


@inline
def _best_configuration(program: Program, trace: Trace, block: TracedBlock, step: Record, lane: int, t: int) -> int:
    """The first of the most likely."""
    a, a_spacing = _numbers(program, trace, block, step, 0, lane, t)
    a_exponents, _ = _numbers(program, trace, block, step, 1, lane, t)
    b, b_spacing = _numbers(program, trace, block, step, 2, lane, t)
    b_exponents, _ = _numbers(program, trace, block, step, 3, lane, t)
    offsets = shift(pointer(program.offsets), step.offsets)
    # A first look finds the scale. It keeps the second free of branches that the processor could not foresee.
    top = -np.inf
    for configuration in range(step.configurations):
        at = shift(offsets, _VIEWS * configuration)
        top = max(top, a_exponents[at[1] * a_spacing] + b_exponents[at[3] * b_spacing])
    best = 0
    best_bits = 0
    for configuration in range(step.configurations):
        at = shift(offsets, _VIEWS * configuration)
        exponent = a_exponents[at[1] * a_spacing] + b_exponents[at[3] * b_spacing]
        # Positive floats are in the order of their bits.
        bits = bits_of(a[at[0] * a_spacing] * b[at[2] * b_spacing] * across(weight(one_lane(exponent - top))))
        best = configuration if bits > best_bits else best
        best_bits = max(bits, best_bits)
    return best


@inline
def clamp_interface(layout: Layout, trace: Trace, block: TracedBlock, t: int) -> None:
    """Fills `later` with the states that the next slice chose."""
    cells = layout.belief.cells
    mantissas = shift(block.cells, layout.later * block.lanes)
    exponents = shift(mantissas, cells * block.lanes)
    for k in range(cells * block.lanes):
        mantissas[k] = 1.0
        exponents[k] = ZERO
    span = trace.spans[min(t, len(trace.spans) - 1)]
    for k in range(span.linkages, span.middle):
        for lane in range(block.size):
            chosen = _first_cell(trace, block, trace.steps[k], 0, lane, t)
            block.cells[(chosen + cells) * block.lanes + lane] = 0.0


@inline
def trace_back(program: Program, trace: Trace, block: TracedBlock, t: int, last: bool) -> None:
    span = trace.spans[min(t, len(trace.spans) - 1)]
    steps = trace.steps[span.last : span.end] if last else trace.steps[span.middle : span.last]
    for step in steps:
        for lane in range(block.size):
            configuration = _best_configuration(program, trace, block, step, lane, t)
            for k in range(step.eliminated, step.end - 1):
                node = trace.nodes[k]
                _state(trace, block, node, lane, t)[0] = configuration % node.states
                configuration //= node.states
            _state(trace, block, trace.nodes[step.end - 1], lane, t)[0] = configuration
