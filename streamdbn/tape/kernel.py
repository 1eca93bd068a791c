"""The interpreter that runs any tape. It is written once and compiled for one lane and for many.

Each operation's docstring names the operands that have an offset in each of its rows and terms, in order.
"""

import math
from functools import cache
from typing import Any

from numba import types

from streamdbn.arrays import Record
from streamdbn.native.extended import NEARLY_ZERO, ZERO, exp2, extend, log2, plain, split, weight
from streamdbn.native.jit import inline, routine
from streamdbn.native.lanes import (
    Lanes,
    Pointer,
    Vector,
    call_routine,
    fma,
    if_equal,
    if_greater,
    is_wide,
    larger,
    like,
    nearest,
    shift,
)
from streamdbn.tape.density import density_at, log2_density
from streamdbn.tape.feature_operations import (
    average,
    clip,
    divide_by_spread,
    subtract_baseline,
    subtract_previous,
    subtract_trimmed,
)
from streamdbn.tape.operations import SOFT, Code, Field, operation_at

_LN2 = math.log(2)
_FIELDS = len(Field)


@inline
def _accumulate(total: Vector, a: Vector, b: Vector, maximise: int) -> Vector:
    return larger(a * b, total) if maximise else fma(a, b, total)


@inline
def _later_offsets(terms: Pointer, count: int) -> tuple[int, ...]:
    """Those of one operand's terms after the first. The last is repeated to fill the tuple."""
    last = 2 * (count - 1)
    return terms[min(2, last)], terms[min(4, last)], terms[min(6, last)], terms[min(8, last)], terms[min(10, last)]


@inline
def _short_sums(op: Record, rows: Pointer, terms: Pointer, pool: Pointer, source: Pointer, count: int) -> None:
    """Of up to six terms. Their offsets are read once, since the compiler cannot tell that no store changes them."""
    out = shift(pool, op.out)
    left = shift(pool, op.a)
    right = shift(source, op.b)
    in_a = _later_offsets(terms, count)
    in_b = _later_offsets(shift(terms, 1), count)
    for row in range(op.row_count):
        a = shift(left, rows[2 * row])
        b = shift(right, rows[2 * row + 1])
        total = a[0] * b[0]
        for term in range(count - 1):
            total = fma(a[in_a[term]], b[in_b[term]], total)
        out[row] = total


@inline
def _long_sums(op: Record, rows: Pointer, terms: Pointer, pool: Pointer, source: Pointer, maximise: int) -> None:
    """Two rows at a time, which share the terms' offsets and do not wait for each other. An odd last one is both."""
    out = shift(pool, op.out)
    left = shift(pool, op.a)
    right = shift(source, op.b)
    count = op.term_count
    for row in range(0, op.row_count, 2):
        other = min(row + 1, op.row_count - 1)
        a = shift(left, rows[2 * row])
        b = shift(right, rows[2 * row + 1])
        other_a = shift(left, rows[2 * other])
        other_b = shift(right, rows[2 * other + 1])
        total = a[0] * b[0]
        other_total = other_a[0] * other_b[0]
        for term in range(1, count):
            in_a = terms[2 * term]
            in_b = terms[2 * term + 1]
            total = _accumulate(total, a[in_a], b[in_b], maximise)
            other_total = _accumulate(other_total, other_a[in_a], other_b[in_b], maximise)
        out[row] = total
        out[other] = other_total


@inline
def _dot(op: Record, rows: Pointer, terms: Pointer, pool: Pointer, source: Pointer) -> None:
    """Mantissas only: every term of a sum has the same exponent. A count that is a constant unrolls the inner loop.

    Rows and terms: a, b.
    """
    count = op.term_count
    if op.maximise:
        _long_sums(op, rows, terms, pool, source, 1)
    elif count == 1:
        _short_sums(op, rows, terms, pool, source, 1)
    elif count == 2:
        _short_sums(op, rows, terms, pool, source, 2)
    elif count == 3:
        _short_sums(op, rows, terms, pool, source, 3)
    elif count == 4:
        _short_sums(op, rows, terms, pool, source, 4)
    elif count == 5:
        _short_sums(op, rows, terms, pool, source, 5)
    elif count == 6:
        _short_sums(op, rows, terms, pool, source, 6)
    else:
        _long_sums(op, rows, terms, pool, source, 0)


@inline
def _full(op: Record, rows: Pointer, terms: Pointer, index: Pointer, pool: Pointer, source: Pointer) -> None:
    """Each term has its own exponent. A row has its own range of terms, which leaves out a table's zeros.

    Terms: a, a_exponent, b, b_exponent. Rows: the same, and term_ranges.
    """
    out = shift(pool, op.out)
    out_exponent = shift(pool, op.out_exponent)
    maximise = op.maximise
    for row in range(op.row_count):
        at = shift(rows, 5 * row)
        a = shift(pool, op.a + at[0])
        a_exponent = shift(pool, op.a_exponent + at[1])
        b = shift(source, op.b + at[2])
        b_exponent = shift(source, op.b_exponent + at[3])
        first = index[op.term_ranges + at[4]]
        end = index[op.term_ranges + at[4] + 1]
        top = like(pool[0], ZERO)
        for term in range(first, end):
            top = larger(a_exponent[terms[4 * term + 1]] + b_exponent[terms[4 * term + 3]], top)
        total = like(pool[0], 0.0 if end > first else 1.0)
        for term in range(first, end):
            scale = weight(a_exponent[terms[4 * term + 1]] + b_exponent[terms[4 * term + 3]] - top)
            total = _accumulate(total, a[terms[4 * term]] * scale, b[terms[4 * term + 2]], maximise)
        out[row] = total
        out_exponent[row] = top


@inline
def _add(op: Record, rows: Pointer, pool: Pointer) -> None:
    """Rows: a, b."""
    out = shift(pool, op.out)
    a = shift(pool, op.a)
    b = shift(pool, op.b)
    for row in range(op.row_count):
        out[row] = a[rows[2 * row]] + b[rows[2 * row + 1]]


@inline
def _top(exponents: Pointer, terms: Pointer, count: int, stride: int) -> Vector:
    top = exponents[0]
    for term in range(1, count):
        top = larger(exponents[terms[stride * term + 1]], top)
    return top


@inline
def _align_rows(op: Record, rows: Pointer, terms: Pointer, sharing: Pointer, pool: Pointer, shared: int) -> None:
    out = shift(pool, op.out)
    out_exponent = shift(pool, op.out_exponent)
    mantissas = shift(pool, op.a)
    exponents = shift(pool, op.a_exponent)
    count = op.term_count
    for row in range(op.row_count):
        a = shift(mantissas, rows[2 * row])
        a_exponent = shift(exponents, rows[2 * row + 1])
        top = _top(a_exponent, terms, count, 2)
        out_exponent[row] = top
        for term in range(count):
            scale = weight(a_exponent[terms[2 * term + 1]] - top)
            own = shift(a, terms[2 * term])
            # The first offset is always 0, and most terms share with few others, so it stays out of the loop.
            out[0] = own[0] * scale
            for k in range(1, shared):
                out[k] = own[sharing[k]] * scale
            out = shift(out, shared)


@inline
def _align(op: Record, rows: Pointer, terms: Pointer, index: Pointer, pool: Pointer) -> None:
    """Gives each row's terms one exponent, ready for `_dot`. Rows and terms: a, a_exponent."""
    sharing = shift(index, op.sharing)
    if op.sharing_count == 1:
        _align_rows(op, rows, terms, sharing, pool, 1)
    else:
        _align_rows(op, rows, terms, sharing, pool, op.sharing_count)


@inline
def _rescale(op: Record, rows: Pointer, pool: Pointer) -> None:
    """Brings mantissas back between 1 and 2. Rows: a, a_exponent."""
    for row in range(op.row_count):
        mantissa, exponent = split(pool[op.a + rows[2 * row]])
        exponent = exponent + pool[op.a_exponent + rows[2 * row + 1]]
        pool[op.out + row] = mantissa
        pool[op.out_exponent + row] = exponent


@inline
def _normalise(op: Record, rows: Pointer, terms: Pointer, pool: Pointer) -> None:
    """Divides each row by its total. Rows and terms: a, a_exponent, out."""
    count = op.term_count
    maximise = op.maximise
    for row in range(op.row_count):
        a = shift(pool, op.a + rows[3 * row])
        a_exponent = shift(pool, op.a_exponent + rows[3 * row + 1])
        out = shift(pool, op.out + rows[3 * row + 2])
        out_exponent = shift(pool, op.out_exponent + rows[3 * row + 2])
        floats = shift(pool, op.floats + rows[3 * row + 2])
        top = _top(a_exponent, terms, count, 3)
        total = like(pool[0], 0.0)
        for term in range(count):
            total = _accumulate(total, a[terms[3 * term]], weight(a_exponent[terms[3 * term + 1]] - top), maximise)
        pool[op.total] = total
        pool[op.total_exponent] = top
        # A row of zeros stays as it is.
        inverse = if_greater(top, NEARLY_ZERO, 1.0 / total, 1.0)
        top = if_greater(top, NEARLY_ZERO, top, 0.0)
        for term in range(count):
            mantissa, exponent = split(a[terms[3 * term]] * inverse)
            exponent = larger((a_exponent[terms[3 * term + 1]] - top) + exponent, ZERO)
            cell = terms[3 * term + 2]
            out[cell] = mantissa
            out_exponent[cell] = exponent
            floats[cell] = plain(mantissa, exponent)


@inline
def _invert(op: Record, rows: Pointer, pool: Pointer) -> None:
    """Rows: a, a_exponent."""
    for row in range(op.row_count):
        exponent = pool[op.a_exponent + rows[2 * row + 1]]
        # A zero's mantissa may be far below its range. The reciprocal of that would outweigh the zero's exponent.
        pool[op.out + row] = if_greater(exponent, NEARLY_ZERO, 1.0 / pool[op.a + rows[2 * row]], 1.0)
        pool[op.out_exponent + row] = if_greater(exponent, NEARLY_ZERO, 0.0 - exponent, ZERO)


@inline
def _density(op: Record, terms: Pointer, pool: Pointer, constants: Pointer) -> None:
    """Rows are states of the axes, and each term is a sensor's cell.

    Whole parts of the logarithms are summed apart, so a wild reading blurs no other.
    """
    densities = shift(constants, op.parameters)
    count = op.term_count
    for row in range(op.row_count):
        whole = like(pool[0], 0.0)
        fraction = whole
        for term in range(count):
            reading = pool[terms[term]]
            power = log2_density(density_at(densities, row * count + term), reading)
            power = if_equal(reading, reading, power, 0.0)
            rounded = nearest(power)
            whole = whole + rounded
            fraction = fraction + (power - rounded)
        mantissa, exponent = exp2(fraction)
        pool[op.out + row] = mantissa
        pool[op.out_exponent + row] = whole + exponent


@inline
def _finding(op: Record, pool: Pointer) -> None:
    """Rows are the variable's states."""
    value = pool[op.a]
    missing = if_equal(value, value, 0.0, 1.0)
    for state in range(op.row_count):
        hard = if_equal(value, float(state), 1.0, missing)
        mantissa, exponent = extend(if_equal(value, SOFT, pool[op.likelihoods + state], hard))
        pool[op.out + state] = mantissa
        pool[op.out_exponent + state] = exponent


@inline
def _hold(op: Record, pool: Pointer, constants: Pointer) -> None:
    """An input keeps its value until it is given another. A first slice adds its default to a memory of 0."""
    given = pool[op.a]
    pool[op.next_memory] = if_equal(given, given, given, pool[op.memory] + constants[op.parameters])


def interpret(ops: Pointer, count: int, index: Pointer, constants: Pointer, pool: Pointer) -> None:
    for position in range(count):
        op = operation_at(ops, position)
        code = op.code
        rows = shift(index, op.rows)
        terms = shift(index, op.terms)
        if code == Code.DOT:
            _dot(op, rows, terms, pool, pool)
        elif code == Code.DOT_TABLE:
            _dot(op, rows, terms, pool, constants)
        elif code == Code.FULL:
            _full(op, rows, terms, index, pool, pool)
        elif code == Code.FULL_TABLE:
            _full(op, rows, terms, index, pool, constants)
        elif code == Code.ADD:
            _add(op, rows, pool)
        elif code == Code.ALIGN:
            _align(op, rows, terms, index, pool)
        elif code == Code.RESCALE:
            _rescale(op, rows, pool)
        elif code == Code.NORMALISE:
            _normalise(op, rows, terms, pool)
        elif code == Code.INVERT:
            _invert(op, rows, pool)
        elif code == Code.LOG:
            pool[op.out] = (pool[op.a_exponent] + log2(pool[op.a])) * _LN2
        elif code == Code.DENSITY:
            _density(op, terms, pool, constants)
        elif code == Code.FINDING:
            _finding(op, pool)
        elif code == Code.HOLD:
            _hold(op, pool, constants)
        elif code == Code.BASELINE:
            subtract_baseline(op, pool)
        elif code == Code.CHANGE:
            subtract_previous(op, pool)
        elif code == Code.AVERAGE:
            average(op, pool)
        elif code == Code.CLIP:
            clip(op, pool, constants)
        elif code == Code.TRIMMED:
            subtract_trimmed(op, pool)
        elif code == Code.SCALE:
            divide_by_spread(op, pool)
        elif code == Code.CALL:
            address = int(constants[op.routine + is_wide(pool)])
            call_routine(address, (shift(ops, position * _FIELDS), index, constants, pool))


@cache
def interpreter(width: int) -> Any:
    """The compiled routine (ops, count, index, constants, pool) for a pool with this many lanes."""
    integers = types.CPointer(types.int32)
    signature = types.void(integers, types.int64, integers, types.CPointer(types.float64), types.CPointer(Lanes(width)))
    return routine(interpret, signature, str(width))
