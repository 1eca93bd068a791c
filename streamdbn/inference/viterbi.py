"""Reads the best path back out of a max-product collection, one contraction at a time from the root.

Each choice is made given those before it, so the path is consistent even where several are equally likely.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Ints
from streamdbn.compiler.template import Template
from streamdbn.compiler.terms import Contraction, Term, in_order
from streamdbn.model import Node
from streamdbn.native.extended import ZERO
from streamdbn.native.jit import inline
from streamdbn.native.lanes import Pointer
from streamdbn.tape.arithmetic import ONE, Known
from streamdbn.tape.assembler import View
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.pool_layout import Layout
from streamdbn.tape.program import Program

# A step has four views: the mantissas and exponents of two operands. Its nodes are the kept ones, then the eliminated.
_FIRST, _ELIMINATED, _END, _BASES, _IS_CONSTANT = 0, 1, 2, 3, 7
_VARIABLE, _LAG, _STATIC, _SIZE, _STRIDES = range(5)


class Trace(NamedTuple):
    steps: Ints
    nodes: Ints
    spans: Ints  # [ages, (the linkages, the middle slice's steps, the last slice's steps, the end)]
    paths: NDArray[np.int16]  # [entities, variables, slices]; a static variable uses slice 0


class TraceWriter:
    def __init__(self, template: Template, lowering: Lowering) -> None:
        self._template, self._lowering = template, lowering
        self.number = {name: number for number, name in enumerate(template.network.variables)}
        self._steps: list[list[int]] = []
        self._nodes: list[list[int]] = []
        self._spans: list[list[int]] = []

    def tapes(self, age: int, scores: list[Term]) -> list[Ints]:
        """The tapes for a middle slice's score and for a last slice's. Call it for each age in turn."""
        span, address, tapes = [len(self._steps)], self._lowering.layout.later, []
        for linkage in self._template.linkages(age):
            view = self._lowering.assembler.view(linkage.nodes, address)
            self._add_step(linkage.nodes, (), [view] * 4, [False] * 4)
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
        self._spans.append([*span, len(self._steps)])
        return tapes

    def trace(self, paths: NDArray[np.int16]) -> Trace:
        steps, nodes = np.array(self._steps, np.int64), np.array(self._nodes, np.int64).reshape(-1, _STRIDES + 4)
        return Trace(steps, nodes, np.array(self._spans, np.int64), paths)

    def _add_contraction(self, term: Contraction) -> None:
        views, constant = [], []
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
            static, size = self._template.network.variables[node.name].static, self._template.sizes[node]
            self._nodes.append(
                [self.number[node.name], node.lag, static, size, *(v.strides.get(node, 0) for v in views)]
            )
        self._steps.append(
            [first, first + len(kept), len(self._nodes), *(v.buffer.address or 0 for v in views), *constant]
        )


@inline
def _slice_of(node: Ints, t: int) -> int:
    return 0 if node[_STATIC] else t - node[_LAG]


@inline
def _cell(trace: Trace, step: Ints, view: int, entity: int, t: int) -> int:
    cell: int = step[_BASES + view]
    for node in trace.nodes[step[_FIRST] : step[_END]]:
        cell += trace.paths[entity, node[_VARIABLE], _slice_of(node, t)] * node[_STRIDES + view]
    return cell


@inline
def _choose(trace: Trace, step: Ints, entity: int, t: int, configuration: int) -> bool:
    """Sets the eliminated nodes. False once `configuration` is past their last."""
    for node in trace.nodes[step[_ELIMINATED] : step[_END]]:
        trace.paths[entity, node[_VARIABLE], _slice_of(node, t)] = configuration % node[_SIZE]
        configuration //= node[_SIZE]
    return configuration == 0


@inline
def clamp_interface(layout: Layout, trace: Trace, lane: Pointer, lanes: int, entity: int, t: int) -> None:
    """Fills `later` with the states that the next slice chose."""
    for cell in range(layout.later, layout.later + layout.belief.cells):
        lane[cell * lanes], lane[(cell + layout.belief.cells) * lanes] = 1.0, ZERO
    span = trace.spans[min(t, len(trace.spans) - 1)]
    for step in trace.steps[span[0] : span[1]]:
        lane[(_cell(trace, step, 0, entity, t) + layout.belief.cells) * lanes] = 0.0


@inline
def trace_back(program: Program, trace: Trace, lane: Pointer, lanes: int, entity: int, t: int, last: bool) -> None:
    span = trace.spans[min(t, len(trace.spans) - 1)]
    for step in trace.steps[span[1 + last] : span[2 + last]]:
        best, best_mantissa, best_exponent, configuration = 0, 1.0, -math.inf, 0
        while _choose(trace, step, entity, t, configuration):
            mantissa, exponent = 1.0, 0.0
            for view in range(4):
                cell = _cell(trace, step, view, entity, t)
                number = program.constants[cell] if step[_IS_CONSTANT + view] else lane[cell * lanes]
                mantissa, exponent = (mantissa, exponent + number) if view % 2 else (mantissa * number, exponent)
            lead = exponent - best_exponent
            if lead > 900 or (lead > -900 and math.ldexp(mantissa, int(lead)) > best_mantissa):
                best, best_mantissa, best_exponent = configuration, mantissa, exponent
            configuration += 1
        _choose(trace, step, entity, t, best)
