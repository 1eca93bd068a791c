"""The machine code behind a CALL: the general routine, or one that is unrolled for a single operation."""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any

import numpy as np
from numba import types

from streamdbn.arrays import Floats
from streamdbn.compiler import Template
from streamdbn.native.jit import routine
from streamdbn.native.lanes import WIDE, Lanes
from streamdbn.native.unrolling import TooLong, Unrolled, unroll
from streamdbn.tape.operations import ONE_CELL, ZERO_CELL, Code, Field, Tape

_WIDTHS = (1, WIDE)
_MOST_INSTRUCTIONS = 6_000  # of one operation
_MOST_CALLS = 32  # of one tape
_functions: dict[float, Callable[..., None]] = {}  # by the address of the general routine for one lane


@cache
def _compiled(function: Callable[..., None], width: int) -> Any:
    integers = types.CPointer(types.int32)
    signature = types.void(integers, integers, types.CPointer(types.float64), types.CPointer(Lanes(width)))
    return routine(function, signature, str(width))


def addresses_of(function: Callable[..., None]) -> list[int]:
    addresses = [_compiled(function, width).address for width in _WIDTHS]
    _functions[addresses[0]] = function
    return addresses


def stays_uncertain(template: Template, observed: Collection[str]) -> bool:
    """Whether only leaves are read. Otherwise the general routines skip work that unrolled ones would do."""
    inner = (name for block in template.blocks for name in block.statics + block.order(template.steady_age).inner)
    return bool(template.blocks) and not any(template.model.variables[name].source in observed for name in inner)


def unroll_calls(ops: Tape, index: Tape, constants: Floats) -> tuple[Floats, list[Unrolled]]:
    """Points the small CALLs among `ops` at code of their own, for a wide pool. It gives the same bits, sooner.

    Returns the longer table of constants, and the code, which must be kept while it is used.
    """
    code = []
    for position in np.flatnonzero(ops[:, Field.CODE] == Code.CALL)[:_MOST_CALLS]:
        op = ops[position]
        addresses = constants[op[Field.ROUTINE] :][: len(_WIDTHS)].copy()
        scratch = range(op[Field.SCRATCH], op[Field.SCRATCH] + op[Field.SCRATCH_CELLS])
        known = {ZERO_CELL: 0.0, ONE_CELL: 1.0}
        try:
            code.append(unroll(_functions[addresses[0]], (op, index, constants), known, scratch, _MOST_INSTRUCTIONS))
        except TooLong:
            break
        addresses[_WIDTHS.index(WIDE)] = code[-1].address
        op[Field.ROUTINE] = len(constants)
        constants = np.append(constants, addresses)
    return constants, code
