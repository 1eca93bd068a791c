"""Varints of at most eight bytes, with no branch on their length. That of a reading cannot be predicted."""

from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from streamdbn.arrays import Bytes
from streamdbn.native.jit import inline
from streamdbn.native.varints import get_bits, get_varint, put_bits

_MORE = 0x0080808080808080  # the bit of each byte that says that another follows


@inline
def put_short_varint(data: Bytes, at: int, number: int) -> int:
    """The number must be less than 2**55 in size, and there must be room for eight bytes."""
    word = (number << 1) ^ (number >> 63)
    last_byte: int = (63 - leading_zeros(word | 1)) // 7
    # Spreads 56 bits into halves, quarters and then bytes.
    word = (word & 0x00FFFFFFF0000000) << 4 | word & 0x000000000FFFFFFF
    word = (word & 0x0FFFC0000FFFC000) << 2 | word & 0x00003FFF00003FFF
    word = (word & 0x3F803F803F803F80) << 1 | word & 0x007F007F007F007F
    put_bits(data, at, word | _MORE & (1 << 8 * last_byte) - 1)
    return at + last_byte + 1


@inline
def get_short_varint(data: Bytes, at: int) -> tuple[int, int]:
    """It reads a longer one too."""
    word, end = get_bits(data, at)
    last_bytes = ~word & _MORE
    if end > len(data) or not last_bytes:
        return get_varint(data, at)
    word &= last_bytes ^ last_bytes - 1
    word = (word & 0x7F007F007F007F00) >> 1 | word & 0x007F007F007F007F
    word = (word & 0x3FFF00003FFF0000) >> 2 | word & 0x00003FFF00003FFF
    word = (word & 0x0FFFFFFF00000000) >> 4 | word & 0x000000000FFFFFFF
    return (word >> 1) ^ -(word & 1), at + (trailing_zeros(last_bytes) >> 3) + 1
