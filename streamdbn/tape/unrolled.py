"""Gives a program's busiest tapes machine code of their own. It gives the same bits as the interpreter, sooner."""

from collections.abc import Collection, Container
from contextlib import suppress

import numpy as np

from streamdbn.compiler import Template
from streamdbn.native.lanes import WIDE
from streamdbn.native.tracing import Call, TooLong
from streamdbn.native.unrolling import Pool, Unrolled, unroll
from streamdbn.tape.belief import belief_places
from streamdbn.tape.gaussian.routines import SOURCES, WIDTHS
from streamdbn.tape.kernel import interpret
from streamdbn.tape.operations import ONE_CELL, ZERO_CELL, Code, Field, Tape
from streamdbn.tape.pool_layout import Layout
from streamdbn.tape.program import Program

# In one piece of code, by lanes. One lane is spared only the interpreter's overhead, so only a tiny tape gains.
_MOST_INSTRUCTIONS = {1: 600, WIDE: 6_000}
_MOST_CALLS = 32  # of one tape
_KNOWN = {ZERO_CELL: 0.0, ONE_CELL: 1.0}


def stays_uncertain(template: Template, observed: Collection[str]) -> bool:
    """Whether only leaves are read. Otherwise the general routines skip work that unrolled code would do."""
    inner = (name for block in template.blocks for name in block.statics + block.order(template.steady_age).inner)
    return bool(template.blocks) and not any(template.model.variables[name].source in observed for name in inner)


class Unroller:
    """Owns a copy of a program, and the code that it is pointed at, so it must be kept while `program` is used."""

    def __init__(self, template: Template, program: Program) -> None:
        self.program = program._replace(ops=program.ops.copy(), tapes=program.tapes.copy())
        self.code: list[Unrolled] = []
        self._covariances = _covariance_cells(template, program.layout)
        self._temporaries = range(program.layout.end, program.pool_cells)

    def unroll_wide(self, family: int) -> None:
        """The whole of its steady tape if that is short, or else the small Gaussian operations."""
        try:
            self.program.tapes["wide"][family, -1] = self._compile(self._whole(family, self._temporaries), WIDE)
        except TooLong:
            ops = self._steady_ops(family)
            with suppress(TooLong):
                for position in np.flatnonzero(ops[:, Field.CODE] == Code.CALL)[:_MOST_CALLS]:
                    self._unroll_call(ops[position])

    def unroll_stage(self, family: int) -> None:
        """One that runs on a single lane. The next stage may read any of its cells."""
        with suppress(TooLong):
            self.program.tapes["narrow"][family, -1] = self._compile(self._whole(family, scratch=()), 1)

    def _steady_ops(self, family: int) -> Tape:
        span = self.program.tapes[family, -1]
        return self.program.ops[span["first"] :][: span["length"]]

    def _whole(self, family: int, scratch: Container[int]) -> Call:
        ops = self._steady_ops(family)
        return Call(interpret, (ops, len(ops), self.program.offsets, self.program.constants), SOURCES, _KNOWN, scratch)

    def _unroll_call(self, op: Tape) -> None:
        constants = self.program.constants
        addresses = constants[op[Field.ROUTINE] :][: len(WIDTHS)].copy()
        scratch = range(op[Field.SCRATCH], op[Field.SCRATCH] + op[Field.SCRATCH_CELLS])
        call = Call(SOURCES[addresses[0]], (op, self.program.offsets, constants), SOURCES, _KNOWN, scratch)
        addresses[WIDTHS.index(WIDE)] = self._compile(call, WIDE)
        op[Field.ROUTINE] = len(constants)
        self.program = self.program._replace(constants=np.append(constants, addresses))

    def _compile(self, call: Call, lanes: int) -> int:
        code = unroll(call, Pool(lanes, self.program.pool_cells, self._covariances), _MOST_INSTRUCTIONS[lanes])
        self.code.append(code)
        self.program = self.program._replace(pool_cells=code.pool_cells)
        return code.address


def _covariance_cells(template: Template, layout: Layout) -> Container[int]:
    """In the beliefs that a tape reads."""
    links = layout.belief.links
    cells = list(range(links.start, links.start + links.width))
    for place in belief_places(template):
        for gaussian in range(place.gaussians):
            variances = place.moments + gaussian * (2 * place.size + place.runs) + place.size
            cells += range(variances, variances + place.size)
    return {belief + cell for belief in (layout.prior, layout.later) for cell in cells}
