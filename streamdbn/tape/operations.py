"""The flat tape: a table of operations over a pool of cells, where each cell has one lane for each entity.

An operation loops over *rows* and, for each, over *terms*. Both are lists of offsets in the index table, with one
offset for each operand that the operation names; an operand's cell is its base plus a row's offset plus a term's.
"""

# The columns of an operation. `_E` marks the exponents that go with an operand's mantissas.
CODE, MAXIMISE, OUT, OUT_E, A, A_E, B, B_E, EXTRA, N_EXTRA, ROWS, N_ROWS, TERMS, N_TERMS = range(14)
COLUMNS = 14

# Codes. In a `_TABLE` operation, B is in the constants and not in the pool.
DOT, DOT_TABLE, FULL, FULL_TABLE, ADD, ALIGN, RESCALE, NORMALISE, INVERT, LOG, DENSITY, FINDING, HOLD = range(13)
BASELINE, CHANGE, AVERAGE, CLIP, TRIMMED = range(13, 18)

# The first cells of every pool.
ZERO_CELL, ONE_CELL, TOTAL, TOTAL_E, EVIDENCE = range(5)

# A discrete variable's evidence is NaN, a state's index, or this, which points to its likelihoods.
SOFT = -1.0
