"""The flat tape: a table of operations over a pool of cells, where each cell has one lane for each entity.

An operation loops over *rows* and, for each, over *terms*. Both are lists of offsets in the index table, with one
offset for each operand that the operation names; an operand's cell is its base plus a row's offset plus a term's.
"""

from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from streamdbn.native.records import records_of


class Code(IntEnum):
    """In a `_TABLE` operation, the operand `b` is in the constants and not in the pool."""

    DOT = 0
    DOT_TABLE = auto()
    FULL = auto()
    FULL_TABLE = auto()
    ADD = auto()
    ALIGN = auto()
    RESCALE = auto()
    NORMALISE = auto()
    INVERT = auto()
    LOG = auto()
    DENSITY = auto()
    FINDING = auto()
    HOLD = auto()
    BASELINE = auto()
    CHANGE = auto()
    AVERAGE = auto()
    CLIP = auto()
    TRIMMED = auto()
    SCALE = auto()
    CALL = auto()  # one of the routines in `tape.gaussian`


class Field(IntEnum):
    """The fields of an operation. Each has one meaning, and is 0 in an operation that has no use for it."""

    CODE = 0
    MAXIMISE = auto()  # take the largest term in place of the sum
    # The loops: a place in the index table, and a length
    ROWS = auto()
    ROW_COUNT = auto()
    TERMS = auto()
    TERM_COUNT = auto()
    # The result and the operands: the first cell of the mantissas, and that of the exponents
    OUT = auto()
    OUT_EXPONENT = auto()
    A = auto()
    A_EXPONENT = auto()
    B = auto()
    B_EXPONENT = auto()
    TERM_RANGES = auto()  # FULL, in the index table: where each row's terms begin and end
    SHARING = auto()  # ALIGN, in the index table: the mantissas that share a term's exponent
    SHARING_COUNT = auto()
    FLOATS = auto()  # NORMALISE: the result again, as plain floats
    TOTAL = auto()  # NORMALISE: what the last row was divided by
    TOTAL_EXPONENT = auto()
    PARAMETERS = auto()  # DENSITY, CLIP and HOLD, in the constants
    LIKELIHOODS = auto()  # FINDING: the cells of soft evidence
    # HOLD and the features
    MEMORY = auto()  # what the slice before remembered
    MEMORY_STRIDE = auto()  # 0 in a history's first slice, where all the memory is one cell of zero
    NEXT_MEMORY = auto()
    READING_COUNT = auto()  # in a baseline or an average
    TRIM = auto()  # SCALE: leave out the highest and the lowest reading
    # CALL
    ROUTINE = auto()  # in the constants: its address for one lane, then for many
    BLOCK = auto()  # in the index table
    SCRATCH = auto()
    SCRATCH_CELLS = auto()
    APPROXIMATE = auto()
    MOMENTS = auto()  # the components' packed Gaussians
    LINKS = auto()
    SUMMARIES = auto()  # what queries ask of each component
    SUMMARY_WIDTH = auto()
    SUMMARY = auto()  # one query's place among those


# Python writes a tape as an array [operations, fields]. Compiled code reads each row of it as this record.
Tape = NDArray[np.int32]
OPERATION = np.dtype([(field.name.lower(), np.int32) for field in Field], align=True)
operation_at = records_of(OPERATION)

# The first cells of every pool
ZERO_CELL = 0
ONE_CELL = 1
TOTAL_CELL = 2  # the slice's likelihood, as a mantissa
TOTAL_EXPONENT_CELL = 3
EVIDENCE = 4  # the first cell of the evidence row

# A discrete variable's evidence is NaN, a state's index, or this, which points to its likelihoods.
SOFT = -1.0
