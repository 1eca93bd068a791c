"""Reads the best path back out of a max-product collection, one contraction at a time from the root.

Each choice is made given those before it, so the path is consistent even where several are equally likely.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Record, Records, int_fields
from streamdbn.compiler.template import Template
from streamdbn.compiler.terms import Contraction, Term, in_order
from streamdbn.model import Node
from streamdbn.native.extended import ZERO
from streamdbn.native.jit import inline
from streamdbn.native.lanes import Pointer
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


class TraceWriter:
    """Lowers the backward tapes, and lists the contractions in them that choose a state."""

    def __init__(self, template: Template, lowering: Lowering) -> None:
        self._template = template
        self._lowering = lowering
        self.number = {name: number for number, name in enumerate(template.network.variables)}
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
        self._steps.append((first, first + len(kept), len(self._nodes), bases, constant))


@inline
def _slice_of(node: Record, t: int) -> int:
    return 0 if node.static else t - node.lag


@inline
def _cell(trace: Trace, step: Record, view: int, entity: int, t: int) -> int:
    cell: int = step.bases[view]
    for node in trace.nodes[step.first : step.end]:
        cell += trace.paths[entity, node.variable, _slice_of(node, t)] * node.strides[view]
    return cell


@inline
def _choose(trace: Trace, step: Record, entity: int, t: int, configuration: int) -> bool:
    """Sets the eliminated nodes. False once `configuration` is past their last."""
    for node in trace.nodes[step.eliminated : step.end]:
        trace.paths[entity, node.variable, _slice_of(node, t)] = configuration % node.states
        configuration //= node.states
    return configuration == 0


@inline
def clamp_interface(layout: Layout, trace: Trace, lane: Pointer, lanes: int, entity: int, t: int) -> None:
    """Fills `later` with the states that the next slice chose."""
    for cell in range(layout.later, layout.later + layout.belief.cells):
        lane[cell * lanes] = 1.0
        lane[(cell + layout.belief.cells) * lanes] = ZERO
    span = trace.spans[min(t, len(trace.spans) - 1)]
    for step in trace.steps[span.linkages : span.middle]:
        lane[(_cell(trace, step, 0, entity, t) + layout.belief.cells) * lanes] = 0.0


@inline
def trace_back(program: Program, trace: Trace, lane: Pointer, lanes: int, entity: int, t: int, last: bool) -> None:
    span = trace.spans[min(t, len(trace.spans) - 1)]
    steps = trace.steps[span.last : span.end] if last else trace.steps[span.middle : span.last]
    for step in steps:
        best = 0
        best_mantissa = 1.0
        best_exponent = -math.inf
        configuration = 0
        while _choose(trace, step, entity, t, configuration):
            mantissa = 1.0
            exponent = 0.0
            for view in range(_VIEWS):
                cell = _cell(trace, step, view, entity, t)
                number = program.constants[cell] if step.is_constant[view] else lane[cell * lanes]
                if view % 2:
                    exponent += number
                else:
                    mantissa *= number
            lead = exponent - best_exponent
            if lead > 900 or (lead > -900 and math.ldexp(mantissa, int(lead)) > best_mantissa):
                best = configuration
                best_mantissa = mantissa
                best_exponent = exponent
            configuration += 1
        _choose(trace, step, entity, t, best)
