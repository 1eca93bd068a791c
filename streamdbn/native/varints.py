"""Zigzag varints and 8-byte words in an array of bytes. Each function returns the place after what it read or wrote.

Past the end of the array a reader gets zeros, so the caller need only check at last where it has got to.
"""

import numpy as np

from streamdbn.arrays import Bytes
from streamdbn.native.jit import inline
from streamdbn.native.lanes import bits_of, float_of, get_word, pointer, put_word

LONGEST_VARINT = 10
_MORE = np.uint64(128)
_LOW_BITS = np.uint64(127)


@inline
def put_varint(data: Bytes, at: int, number: int) -> int:
    rest = np.uint64((number << 1) ^ (number >> 63))
    while rest >= _MORE:
        data[at] = rest & _LOW_BITS | _MORE
        rest >>= np.uint64(7)
        at += 1
    data[at] = rest
    return at + 1


@inline
def get_varint(data: Bytes, at: int) -> tuple[int, int]:
    zigzag = np.uint64(0)
    for k in range(LONGEST_VARINT):
        byte = np.uint64(data[at + k] if at + k < len(data) else 0)
        zigzag |= (byte & _LOW_BITS) << np.uint64(7 * k)
        if byte < _MORE:
            break
    return int(np.int64(zigzag >> np.uint64(1)) ^ -np.int64(zigzag & np.uint64(1))), at + k + 1


@inline
def put_bits(data: Bytes, at: int, word: int) -> int:
    put_word(pointer(data), at, word)
    return at + 8


@inline
def get_bits(data: Bytes, at: int) -> tuple[int, int]:
    word = get_word(pointer(data), at) if at + 8 <= len(data) else 0
    return word, at + 8


@inline
def put_float(data: Bytes, at: int, value: float) -> int:
    return put_bits(data, at, bits_of(value))


@inline
def get_float(data: Bytes, at: int) -> tuple[float, int]:
    word, at = get_bits(data, at)
    return float_of(word), at
