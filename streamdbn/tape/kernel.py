"""The interpreter that runs any tape. It is written once and compiled for one lane and for many."""

import math
from functools import cache
from typing import Any

from numba import types

from streamdbn.native.extended import NEARLY_ZERO, ZERO, exp2, extend, log2, plain, split, weight
from streamdbn.native.jit import inline, routine
from streamdbn.native.lanes import Lanes, Pointer, Vector, fma, if_equal, if_greater, larger, like, nearest, shift
from streamdbn.tape.feature_operations import average, clip, subtract_baseline, subtract_previous, subtract_trimmed
from streamdbn.tape.operations import (
    A_E,
    ADD,
    ALIGN,
    AVERAGE,
    B_E,
    BASELINE,
    CHANGE,
    CLIP,
    CODE,
    COLUMNS,
    DENSITY,
    DOT,
    DOT_TABLE,
    EXTRA,
    FINDING,
    FULL,
    FULL_TABLE,
    HOLD,
    INVERT,
    LOG,
    MAXIMISE,
    N_EXTRA,
    N_ROWS,
    N_TERMS,
    NORMALISE,
    OUT,
    OUT_E,
    RESCALE,
    ROWS,
    SOFT,
    TERMS,
    TRIMMED,
    A,
    B,
)

_LN2 = math.log(2)


@inline
def _accumulate(total: Vector, a: Vector, b: Vector, maximise: int) -> Vector:
    return larger(a * b, total) if maximise else fma(a, b, total)


@inline
def _later_offsets(terms: Pointer, count: int) -> tuple[int, ...]:
    """Those of one operand's terms after the first. The last is repeated to fill the tuple."""
    last = 2 * (count - 1)
    return terms[min(2, last)], terms[min(4, last)], terms[min(6, last)], terms[min(8, last)], terms[min(10, last)]


@inline
def _short_sums(op: Pointer, rows: Pointer, terms: Pointer, pool: Pointer, source: Pointer, count: int) -> None:
    """Of up to six terms. Their offsets are read once, since the compiler cannot tell that no store changes them."""
    out, left, right = shift(pool, op[OUT]), shift(pool, op[A]), shift(source, op[B])
    in_a, in_b = _later_offsets(terms, count), _later_offsets(shift(terms, 1), count)
    for row in range(op[N_ROWS]):
        a, b = shift(left, rows[2 * row]), shift(right, rows[2 * row + 1])
        total = a[0] * b[0]
        for term in range(count - 1):
            total = fma(a[in_a[term]], b[in_b[term]], total)
        out[row] = total


@inline
def _long_sums(op: Pointer, rows: Pointer, terms: Pointer, pool: Pointer, source: Pointer, maximise: int) -> None:
    """Two rows at a time, which share the terms' offsets and do not wait for each other. An odd last one is both."""
    out, left, right, count = shift(pool, op[OUT]), shift(pool, op[A]), shift(source, op[B]), op[N_TERMS]
    for row in range(0, op[N_ROWS], 2):
        other = min(row + 1, op[N_ROWS] - 1)
        a, b = shift(left, rows[2 * row]), shift(right, rows[2 * row + 1])
        c, d = shift(left, rows[2 * other]), shift(right, rows[2 * other + 1])
        first, second = a[0] * b[0], c[0] * d[0]
        for term in range(1, count):
            i, j = terms[2 * term], terms[2 * term + 1]
            first, second = _accumulate(first, a[i], b[j], maximise), _accumulate(second, c[i], d[j], maximise)
        out[row], out[other] = first, second


@inline
def _dot(op: Pointer, rows: Pointer, terms: Pointer, pool: Pointer, source: Pointer) -> None:
    """Mantissas only: every term of a sum has the same exponent. A count that is a constant unrolls the inner loop."""
    count = 0 if op[MAXIMISE] else op[N_TERMS]
    if count == 1:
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
    elif count:
        _long_sums(op, rows, terms, pool, source, 0)
    else:
        _long_sums(op, rows, terms, pool, source, 1)


@inline
def _full(op: Pointer, rows: Pointer, terms: Pointer, index: Pointer, pool: Pointer, source: Pointer) -> None:
    """Each term has its own exponent. A row has its own range of terms, which leaves out a table's zeros."""
    out, out_e, maximise = shift(pool, op[OUT]), shift(pool, op[OUT_E]), op[MAXIMISE]
    for row in range(op[N_ROWS]):
        at = shift(rows, 5 * row)
        a, a_e = shift(pool, op[A] + at[0]), shift(pool, op[A_E] + at[1])
        b, b_e = shift(source, op[B] + at[2]), shift(source, op[B_E] + at[3])
        first, last = index[op[EXTRA] + at[4]], index[op[EXTRA] + at[4] + 1]
        top, total = like(pool[0], ZERO), like(pool[0], 0.0 if last > first else 1.0)
        for term in range(first, last):
            top = larger(a_e[terms[4 * term + 1]] + b_e[terms[4 * term + 3]], top)
        for term in range(first, last):
            scale = weight(a_e[terms[4 * term + 1]] + b_e[terms[4 * term + 3]] - top)
            total = _accumulate(total, a[terms[4 * term]] * scale, b[terms[4 * term + 2]], maximise)
        out[row], out_e[row] = total, top


@inline
def _add(op: Pointer, rows: Pointer, pool: Pointer) -> None:
    out, a, b = shift(pool, op[OUT]), shift(pool, op[A]), shift(pool, op[B])
    for row in range(op[N_ROWS]):
        out[row] = a[rows[2 * row]] + b[rows[2 * row + 1]]


@inline
def _top(exponents: Pointer, terms: Pointer, count: int, stride: int) -> Vector:
    top = exponents[0]
    for term in range(1, count):
        top = larger(exponents[terms[stride * term + 1]], top)
    return top


@inline
def _align_rows(
    op: Pointer, rows: Pointer, terms: Pointer, sharing: Pointer, pool: Pointer, count: int, shared: int
) -> None:
    out, out_e = shift(pool, op[OUT]), shift(pool, op[OUT_E])
    mantissas, exponents = shift(pool, op[A]), shift(pool, op[A_E])
    for row in range(op[N_ROWS]):
        a, a_e = shift(mantissas, rows[2 * row]), shift(exponents, rows[2 * row + 1])
        top = out_e[row] = _top(a_e, terms, count, 2)
        for term in range(count):
            scale, own = weight(a_e[terms[2 * term + 1]] - top), shift(a, terms[2 * term])
            for k in range(shared):
                out[k] = own[sharing[k]] * scale
            out = shift(out, shared)


@inline
def _align(op: Pointer, rows: Pointer, terms: Pointer, index: Pointer, pool: Pointer) -> None:
    """Gives each row's terms one exponent, ready for `_dot`. EXTRA lists the mantissas that share a term's exponent."""
    if op[N_EXTRA] == 1:
        _align_rows(op, rows, terms, shift(index, op[EXTRA]), pool, op[N_TERMS], 1)
    else:
        _align_rows(op, rows, terms, shift(index, op[EXTRA]), pool, op[N_TERMS], op[N_EXTRA])


@inline
def _rescale(op: Pointer, rows: Pointer, pool: Pointer) -> None:
    for row in range(op[N_ROWS]):
        mantissa, exponent = split(pool[op[A] + rows[2 * row]])
        pool[op[OUT] + row], pool[op[OUT_E] + row] = mantissa, exponent + pool[op[A_E] + rows[2 * row + 1]]


@inline
def _normalise(op: Pointer, rows: Pointer, terms: Pointer, pool: Pointer) -> None:
    """Divides each row by its total, left at B and B_E. EXTRA gets the result as plain floats."""
    count, maximise = op[N_TERMS], op[MAXIMISE]
    for row in range(op[N_ROWS]):
        a, a_e, at = shift(pool, op[A] + rows[3 * row]), shift(pool, op[A_E] + rows[3 * row + 1]), rows[3 * row + 2]
        out, out_e, floats = shift(pool, op[OUT] + at), shift(pool, op[OUT_E] + at), shift(pool, op[EXTRA] + at)
        top, total = _top(a_e, terms, count, 3), like(pool[0], 0.0)
        for term in range(count):
            total = _accumulate(total, a[terms[3 * term]], weight(a_e[terms[3 * term + 1]] - top), maximise)
        pool[op[B]], pool[op[B_E]] = total, top
        inverse, top = if_greater(top, NEARLY_ZERO, 1.0 / total, 1.0), if_greater(top, NEARLY_ZERO, top, 0.0)
        for term in range(count):
            mantissa, exponent = split(a[terms[3 * term]] * inverse)
            exponent, k = larger((a_e[terms[3 * term + 1]] - top) + exponent, ZERO), terms[3 * term + 2]
            out[k], out_e[k], floats[k] = mantissa, exponent, plain(mantissa, exponent)


@inline
def _invert(op: Pointer, rows: Pointer, pool: Pointer) -> None:
    for row in range(op[N_ROWS]):
        exponent = pool[op[A_E] + rows[2 * row + 1]]
        pool[op[OUT] + row] = 1.0 / pool[op[A] + rows[2 * row]]
        pool[op[OUT_E] + row] = if_greater(exponent, NEARLY_ZERO, 0.0 - exponent, ZERO)


@inline
def _density(op: Pointer, terms: Pointer, pool: Pointer, constants: Pointer) -> None:
    """Rows are parent states and terms are sensors. Whole parts are summed apart, so a wild reading blurs no other."""
    law, count = shift(constants, op[B]), op[N_TERMS]
    for row in range(op[N_ROWS]):
        whole = fraction = like(pool[0], 0.0)
        for term in range(count):
            reading = pool[terms[term]]
            distance = (reading - law[0]) * law[1]
            if law[3] == 0.0:
                power = law[2] - distance * distance
            else:
                power = fma(log2(fma(distance, distance, 1.0)), law[3], law[2])
            power = if_equal(reading, reading, power, 0.0)
            rounded = nearest(power)
            whole, fraction, law = whole + rounded, fraction + (power - rounded), shift(law, 4)
        mantissa, exponent = exp2(fraction)
        pool[op[OUT] + row], pool[op[OUT_E] + row] = mantissa, whole + exponent


@inline
def _finding(op: Pointer, pool: Pointer) -> None:
    value = pool[op[A]]
    missing = if_equal(value, value, 0.0, 1.0)
    for state in range(op[N_ROWS]):
        likelihood = if_equal(value, SOFT, pool[op[B] + state], if_equal(value, float(state), 1.0, missing))
        pool[op[OUT] + state], pool[op[OUT_E] + state] = extend(likelihood)


@inline
def _hold(op: Pointer, pool: Pointer) -> None:
    """A regime keeps its state until it is given another. Before any, it has the state N_EXTRA."""
    given = pool[op[A]]
    pool[op[OUT]] = if_equal(given, given, given, pool[op[B]] + float(op[N_EXTRA]))


def _interpret(ops: Pointer, count: int, index: Pointer, constants: Pointer, pool: Pointer) -> None:
    for position in range(count):
        op = shift(ops, position * COLUMNS)
        code, rows, terms = op[CODE], shift(index, op[ROWS]), shift(index, op[TERMS])
        if code == DOT:
            _dot(op, rows, terms, pool, pool)
        elif code == DOT_TABLE:
            _dot(op, rows, terms, pool, constants)
        elif code == FULL:
            _full(op, rows, terms, index, pool, pool)
        elif code == FULL_TABLE:
            _full(op, rows, terms, index, pool, constants)
        elif code == ADD:
            _add(op, rows, pool)
        elif code == ALIGN:
            _align(op, rows, terms, index, pool)
        elif code == RESCALE:
            _rescale(op, rows, pool)
        elif code == NORMALISE:
            _normalise(op, rows, terms, pool)
        elif code == INVERT:
            _invert(op, rows, pool)
        elif code == LOG:
            pool[op[OUT]] = (pool[op[A_E]] + log2(pool[op[A]])) * _LN2
        elif code == DENSITY:
            _density(op, terms, pool, constants)
        elif code == FINDING:
            _finding(op, pool)
        elif code == HOLD:
            _hold(op, pool)
        elif code == BASELINE:
            subtract_baseline(op, pool)
        elif code == CHANGE:
            subtract_previous(op, pool)
        elif code == AVERAGE:
            average(op, pool)
        elif code == CLIP:
            clip(op, pool, constants)
        elif code == TRIMMED:
            subtract_trimmed(op, pool)


@cache
def interpreter(width: int) -> Any:
    """The compiled routine (ops, count, index, constants, pool) for a pool with this many lanes."""
    ops, index, constants, pool = map(types.CPointer, (types.int64, types.int32, types.float64, Lanes(width)))
    return routine(_interpret, types.void(ops, types.int64, index, constants, pool), str(width))
