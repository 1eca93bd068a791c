"""A family of tapes, ready to run."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn import limits
from streamdbn.arrays import Floats, Records, int_fields
from streamdbn.native.jit import inline, shared
from streamdbn.native.lanes import WIDE, aligned_zeros, call_routine, pointer, shift
from streamdbn.tape.kernel import interpreter
from streamdbn.tape.lowering import Lowering
from streamdbn.tape.operations import ONE_CELL, Field, Tape
from streamdbn.tape.pool_layout import Layout

# With fewer entities than this, running them one at a time is quicker than leaving most lanes idle.
FEWEST_FOR_WIDE = 4
_MOST_POOL_BYTES = 1024 * limits.MIB
_FIELDS = len(Field)
# One tape: its operations, and the addresses of the code that runs it on one lane and on WIDE.
_SPAN = int_fields("first", "length", "narrow", "wide")
_ROUTINE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, *[ctypes.c_void_p] * 3)


class Program(NamedTuple):
    """Tapes end to end, with all that the interpreter needs to run them but a pool."""

    ops: Tape
    offsets: NDArray[np.int32]  # the index table
    constants: Floats
    tapes: Records  # [families, ages]; the last age stands for all later ones
    layout: Layout
    pool_cells: int
    wide: bool  # whether a pool with WIDE lanes is small enough


class Pools(NamedTuple):
    narrow: Floats
    wide: Floats


def link(lowering: Lowering, families: Sequence[Sequence[Tape]]) -> Program:
    """`families[f][age]` is a tape from `lowering`."""
    counts = np.array([[len(ops) for ops in family] for family in families])
    tapes = np.zeros(counts.shape, _SPAN)
    tapes["first"] = counts.cumsum().reshape(counts.shape) - counts
    tapes["length"] = counts
    assembler = lowering.assembler
    fits = assembler.pool_cells * WIDE * 8 <= _MOST_POOL_BYTES
    tapes["narrow"] = interpreter(1).address
    tapes["wide"] = interpreter(WIDE).address if fits else 0
    return Program(
        np.concatenate([ops for family in families for ops in family]),
        assembler.index.array,
        assembler.constants.array,
        tapes,
        lowering.layout,
        assembler.pool_cells,
        fits,
    )


def new_pool(cells: int, lanes: int) -> Floats:
    """[cells * lanes], with the lanes of one cell side by side."""
    pool = aligned_zeros(cells * lanes)
    pool[ONE_CELL * lanes : (ONE_CELL + 1) * lanes] = 1
    return pool


def new_pools(program: Program) -> Pools:
    return Pools(new_pool(program.pool_cells, 1), new_pool(program.pool_cells, WIDE if program.wide else 0))


def run_once(ops: Tape, index: NDArray[np.int32], constants: Floats, pool: Floats) -> None:
    """Runs a tape on one lane, from Python."""
    _ROUTINE(interpreter(1).address)(
        ops.ctypes.data, len(ops), *(each.ctypes.data for each in (index, constants, pool))
    )


@shared
def lanes_for(program: Program, entities: int) -> int:
    return WIDE if program.wide and entities >= FEWEST_FOR_WIDE else 1


@inline
def run(program: Program, family: int, age: int, pool: Floats, lanes: int) -> None:
    phase = min(age, program.tapes.shape[1] - 1)
    span = program.tapes[family, phase]
    ops = shift(pointer(program.ops), span.first * _FIELDS)
    arguments = (ops, span.length, pointer(program.offsets), pointer(program.constants), pointer(pool))
    call_routine(span.narrow if lanes == 1 else span.wide, arguments)
