"""Numbers of extended range: a mantissa times 2 to a whole exponent, each held in a float64.

No mantissa is ever zero. An exact zero is the exponent ZERO, so it needs no test in a product or a sum.
"""

import math

from streamdbn.native.jit import inline
from streamdbn.native.lanes import (
    Vector,
    exponent_field,
    fma,
    from_exponent_field,
    if_greater,
    larger,
    like,
    nearest,
    significand,
)

ZERO = -1e300
NEARLY_ZERO = ZERO / 10  # an exponent or a logarithm below this is that of an exact zero
# Mantissas that enter a product stay within 2**±MANTISSA_BITS. A term whose exponent is 600 below that of another in
# its sum is then far below the sum's last bit, so it may be scaled by 2**-600 instead, which keeps clear of slow
# denormals.
MANTISSA_BITS = 100
_NEGLIGIBLE = -600.0
_FIELD_OF_ONE = 2.0**52 + 1023
_EXP2_SERIES = tuple(math.log(2) ** k / math.factorial(k) for k in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / math.log(2) / k for k in range(19, 0, -2))
_ROOT_TWO = math.sqrt(2)


@inline
def split(value: Vector) -> tuple[Vector, Vector]:
    """A positive normal float as a mantissa in [1, 2) and an exponent."""
    return significand(value), exponent_field(value) - _FIELD_OF_ONE


@inline
def weight(below_top: Vector) -> Vector:
    """The factor that brings a term to the largest exponent in its sum."""
    return from_exponent_field(larger(below_top, _NEGLIGIBLE) + _FIELD_OF_ONE)


@inline
def plain(mantissa: Vector, exponent: Vector) -> Vector:
    """A probability as an ordinary float: zero below 2**-1022."""
    return mantissa * from_exponent_field(larger(exponent, -1023.0) + _FIELD_OF_ONE)


@inline
def exp2(power: Vector) -> tuple[Vector, Vector]:
    whole = nearest(power)
    fraction = power - whole
    mantissa = like(power, _EXP2_SERIES[0])
    for k in range(1, len(_EXP2_SERIES)):
        mantissa = fma(mantissa, fraction, _EXP2_SERIES[k])
    return mantissa, whole


@inline
def log2(value: Vector) -> Vector:
    """Of a positive normal float."""
    whole = exponent_field(value * _ROOT_TWO) - _FIELD_OF_ONE
    near_one = value * from_exponent_field(_FIELD_OF_ONE - whole)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    square = ratio * ratio
    series = like(value, _ATANH_SERIES[0])
    for k in range(1, len(_ATANH_SERIES)):
        series = fma(series, square, _ATANH_SERIES[k])
    return fma(series, ratio, whole)


@inline
def extend(value: Vector) -> tuple[Vector, Vector]:
    """Any float that is not negative, zero and denormals included."""
    mantissa, exponent = split(if_greater(value, 1e-200, value, value * 2.0**128))
    return mantissa, if_greater(value, 1e-200, exponent, if_greater(value, 0.0, exponent - 128.0, ZERO))
