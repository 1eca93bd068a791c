"""Reads the best path back out of a max-product collection, one contraction at a time from the root.

Each choice is made given those before it, so the path is consistent even where several are equally likely.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Record, Records, int_fields
from streamdbn.compiler.template import Template
from streamdbn.compiler.terms import Contraction, Term, in_order
from streamdbn.native.extended import weight
from streamdbn.native.jit import inline
from streamdbn.native.lane_sums import across
from streamdbn.native.lanes import Pointer, bits_of, one_lane, pointer, shift
from streamdbn.tape.arithmetic import ONE, Known
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.operations import Tape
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
        ("is_constant", np.int64, 2),
    ]
)
_NODE = np.dtype([*int_fields("variable", "lag", "static", "states").descr, ("strides", np.int64, _VIEWS)])
# Where one age's steps begin: a middle slice's, and a last slice's.
_SPAN = int_fields("middle", "last", "end")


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

    def tapes(self, age: int, middle: list[Term], score: Term) -> list[Tape]:
        """For a middle slice, and for a last one, which also reports its score. Call it for each age in turn."""
        first = len(self._steps)
        choices = _choices(middle)
        self._lowering.start(age)
        self._lowering.lower(operand for choice in choices for operand in choice.operands)
        middle_tape = self._finish(choices)
        last = len(self._steps)
        self._lowering.start(age)
        self._lowering.lower([score])
        self._lowering.report(self._lowering.in_pool(score))
        last_tape = self._finish(_choices([score]))
        self._spans.append((first, last, len(self._steps)))
        return [middle_tape, last_tape]

    def trace(self, paths: NDArray[np.int16]) -> Trace:
        return Trace(np.array(self._steps, _STEP), np.array(self._nodes, _NODE), np.array(self._spans, _SPAN), paths)

    def _finish(self, choices: list[Contraction]) -> Tape:
        tape = self._lowering.assembler.finish(reuse=False)
        for choice in choices:
            self._add_step(choice)
        return tape

    def _add_step(self, term: Contraction) -> None:
        views = []
        constant = []
        for value in [*(self._lowering.values[operand] for operand in term.operands), ONE][:2]:
            if isinstance(value, Known):
                views += [self._lowering.arithmetic.constant(part, value.scope) for part in value.numbers]
            else:
                views += [value.mantissa, value.exponent]
            constant.append(isinstance(value, Known))
        first = len(self._nodes)
        for node in term.scope + term.eliminated:
            static = self._template.network.variables[node.name].static
            strides = [view.strides.get(node, 0) for view in views]
            self._nodes.append((self.number[node.name], node.lag, static, self._template.sizes[node], strides))
        bases = [view.buffer.address or 0 for view in views]
        offsets, configurations = self._lowering.assembler.loop(term.eliminated[::-1], views)
        self._steps.append((first, first + len(term.scope), len(self._nodes), offsets, configurations, bases, constant))


def _choices(roots: list[Term]) -> list[Contraction]:
    """The contractions that choose a state, from the roots outwards."""
    terms = reversed(list(in_order(roots)))
    return [term for term in terms if isinstance(term, Contraction) and term.maximise and term.eliminated]


@inline
def _state(trace: Trace, block: TracedBlock, node: Record, lane: int, t: int) -> Pointer:
    _, variables, slices = trace.paths.shape
    return shift(block.paths, (lane * variables + node.variable) * slices + (0 if node.static else t - node.lag))


@inline
def _first_cells(trace: Trace, block: TracedBlock, step: Record, lane: int, t: int) -> tuple[int, int, int, int]:
    """In each view, of those that have the kept nodes' states."""
    a, a_exponent, b, b_exponent = step.bases[0], step.bases[1], step.bases[2], step.bases[3]
    for k in range(step.first, step.eliminated):
        node = trace.nodes[k]
        state = _state(trace, block, node, lane, t)[0]
        a += state * node.strides[0]
        a_exponent += state * node.strides[1]
        b += state * node.strides[2]
        b_exponent += state * node.strides[3]
    return a, a_exponent, b, b_exponent


@inline
def _memory(program: Program, block: TracedBlock, lane: int, is_constant: int) -> tuple[Pointer, int]:
    """Where an operand is, and the distance from one of its cells to the next."""
    if is_constant:
        return pointer(program.constants), 1
    return shift(block.cells, lane), block.lanes


@inline
def _best_configuration(program: Program, trace: Trace, block: TracedBlock, step: Record, lane: int, t: int) -> int:
    """The first of the most likely."""
    first = _first_cells(trace, block, step, lane, t)
    a_memory, a_spacing = _memory(program, block, lane, step.is_constant[0])
    b_memory, b_spacing = _memory(program, block, lane, step.is_constant[1])
    a = shift(a_memory, first[0] * a_spacing)
    a_exponents = shift(a_memory, first[1] * a_spacing)
    b = shift(b_memory, first[2] * b_spacing)
    b_exponents = shift(b_memory, first[3] * b_spacing)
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
