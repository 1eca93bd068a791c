"""Writes numbers as JSON with 12 significant digits, which is several times quicker than the shortest exact form."""

import math

import numpy as np

from streamdbn.native.jit import inline
from streamdbn.native.lanes import Pointer, bits_of, put_word

LONGEST = 32  # the most bytes that writing one number may touch

_LOWEST_DECADE = -324
# Each decade's factor to 12 digits, as two halves, since that for the smallest floats is itself too large for one.
_SHIFTS = 11 - np.arange(_LOWEST_DECADE, 310)
_FACTORS = np.array([[float(f"1e{min(shift, 300)}"), float(f"1e{max(shift - 300, 0)}")] for shift in _SHIFTS])
_QUARTETS = np.frombuffer(b"".join(b"%04d" % number for number in range(10_000)), "<u4")
_ZEROS_AT_END = np.array([4] + [len(str(n)) - len(str(n).rstrip("0")) for n in range(1, 10_000)], np.uint8)
_ZERO_POINT = int.from_bytes(b"0.000000", "little")
_ZERO, _POINT, _MINUS, _E = b"0.-e"


@inline
def write_integer(text: Pointer, at: int, number: int) -> int:
    text[at] = _MINUS  # a digit overwrites it if the number is not negative
    at += number < 0
    rest = np.uint64(abs(number))
    length = 1
    bound = np.uint64(10)
    while rest >= bound:
        length += 1
        bound *= np.uint64(10)
    for k in range(length - 1, -1, -1):
        text[at + k] = np.uint64(_ZERO) + rest % np.uint64(10)
        rest //= np.uint64(10)
    return at + length


@inline
def _scaled(size: float, decade: int) -> int:
    factors = _FACTORS[np.uint64(decade - _LOWEST_DECADE)]
    return int(size * factors[0] * factors[1] + 0.5)


@inline
def _write_digits(text: Pointer, at: int, digits: int) -> int:
    """Writes all 12, and returns how many come before the trailing zeros."""
    quartet = np.uint64(10_000)
    upper = np.uint64(digits) // quartet
    high = upper // quartet
    middle = upper % quartet
    low = np.uint64(digits) % quartet
    put_word(text, at, np.int64(_QUARTETS[high]) | np.int64(_QUARTETS[middle]) << 32)
    put_word(text, at + 8, np.int64(_QUARTETS[low]))
    if low:
        return 12 - int(_ZEROS_AT_END[low])
    return 8 - int(_ZEROS_AT_END[middle]) if middle else 4 - int(_ZEROS_AT_END[high])


@inline
def write_float(text: Pointer, at: int, value: float) -> int:
    """`value` is finite. Below the smallest normal float it is written as zero."""
    text[at] = _MINUS
    at += value < 0
    size = abs(value)
    put_word(text, at, _ZERO_POINT)
    if size < 2.0**-1022:
        return at + 3
    decade: int = math.floor(((bits_of(size) >> 52) - 1023) * 0.30102999566398120)
    decade += _scaled(size, decade) >= 10**12
    digits = _scaled(size, decade)
    if -5 < decade < 0:
        return at + 1 - decade + _write_digits(text, at + 1 - decade, digits)
    # The digits are written one place to the right, and those before the point are then moved back.
    count = _write_digits(text, at + 1, digits)
    needs_exponent = not 0 <= decade < 11
    whole = 1 if needs_exponent else decade + 1
    for k in range(whole):
        text[at + k] = text[at + k + 1]
    text[at + whole] = _POINT
    at += max(count, whole + 1) + 1
    if not needs_exponent:
        return at
    text[at] = _E
    return write_integer(text, at + 1, decade)
