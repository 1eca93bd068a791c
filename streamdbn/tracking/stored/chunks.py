"""Strings of bytes that grow and shrink, each kept as a linked list of equal chunks.

Any free chunk serves any string, so memory never fragments and is never compacted. A string is known by its first
chunk, and always has a chunk for the place after its end. Compiled code cannot allocate, so whoever writes must first
see that there is room.
"""

import mmap
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn import limits
from streamdbn.arrays import Bytes, Records, int_fields
from streamdbn.native.jit import apart, inline, shared
from streamdbn.native.lanes import Pointer, get_word, pointer, shift
from streamdbn.native.memory import reserved_zeros
from streamdbn.tracking.prefetching import prefetch_rows
from streamdbn.tracking.stored.columns import move_bytes

CHUNK_BYTES = 128
_NO_CHUNK = 0  # that chunk is never used
_COUNTS = int_fields(
    "in_use",
    "last_used",  # no chunk after it has ever been in use
    "first_free",
)
# Room costs nothing until it is used, but each move does. Past the last of these, it doubles.
_SIZES = (64 * 1024, 8 * limits.MIB, 512 * limits.MIB)
_MOVED_AT_ONCE = 16 * limits.MIB


class Chunks(NamedTuple):
    data: Bytes
    links: NDArray[np.int32]  # the chunk after each, in its string or among the free ones
    counts: Records  # [1]


def new_chunks() -> Chunks:
    return Chunks(np.zeros(CHUNK_BYTES, np.uint8), np.zeros(1, np.int32), np.zeros(1, _COUNTS))


@shared
def has_room(chunks: Chunks, length: int) -> bool:
    """For a new string."""
    return bool(chunks.counts[0]["in_use"] + length // CHUNK_BYTES + 1 < len(chunks.links))


def with_room(chunks: Chunks, length: int) -> Chunks:
    """The former arrays must not be used again."""
    if has_room(chunks, length):
        return chunks
    needed = len(chunks.links) + length // CHUNK_BYTES + 1
    count = next((size // CHUNK_BYTES for size in _SIZES if size >= 2 * needed * CHUNK_BYTES), 2 * needed)
    return Chunks(enlarged(chunks.data, count * CHUNK_BYTES), enlarged(chunks.links, count), chunks.counts)


def enlarged(array: NDArray[Any], length: int) -> NDArray[Any]:
    """With zeros added. The old memory is given back as it is copied, so that the two are never resident together."""
    larger = reserved_zeros(length, array.dtype)
    source = array.view(np.uint8)
    target = larger.view(np.uint8)[: len(source)]
    mapping = _mapping_of(array)
    for start in range(0, len(source), _MOVED_AT_ONCE):
        target[start : start + _MOVED_AT_ONCE] = source[start : start + _MOVED_AT_ONCE]
        if mapping is not None and sys.platform == "linux":
            mapping.madvise(mmap.MADV_DONTNEED, start, _MOVED_AT_ONCE)
    return larger


def _mapping_of(array: NDArray[Any]) -> mmap.mmap | None:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    owner = getattr(owner, "obj", owner)  # of a memoryview
    return owner if isinstance(owner, mmap.mmap) else None


@inline
def new_string(chunks: Chunks) -> int:
    counts = chunks.counts[0]
    chunk: int = counts.first_free
    if chunk == _NO_CHUNK:
        counts.last_used += 1
        chunk = counts.last_used
    else:
        counts.first_free = chunks.links[chunk]
    counts.in_use += 1
    chunks.links[chunk] = _NO_CHUNK
    return chunk


@inline
def free_string(chunks: Chunks, chunk: int) -> None:
    counts = chunks.counts[0]
    while chunk != _NO_CHUNK:
        following = chunks.links[chunk]
        chunks.links[chunk] = counts.first_free
        counts.first_free = chunk
        counts.in_use -= 1
        chunk = following


@inline
def _chunk_at(chunks: Chunks, chunk: int, at: int) -> int:
    for _ in range(at // CHUNK_BYTES):
        chunk = chunks.links[chunk]
    return chunk


@inline
def _place(chunks: Chunks, chunk: int, offset: int) -> Pointer:
    return shift(pointer(chunks.data), chunk * CHUNK_BYTES + offset)


@inline
def prefetch_start(chunks: Chunks, string: int) -> None:
    prefetch_rows(chunks.data, string * CHUNK_BYTES, 1)
    prefetch_rows(chunks.links, string, 1)


@inline
def prefetch_string(chunks: Chunks, chunk: int, gap_start: int, gap_end: int) -> None:
    """But for the chunks that lie within the gap."""
    at = 0
    while chunk != _NO_CHUNK:
        if at < gap_start or at + CHUNK_BYTES > gap_end:
            prefetch_rows(chunks.data, chunk * CHUNK_BYTES, CHUNK_BYTES)
        chunk = chunks.links[chunk]
        at += CHUNK_BYTES


@apart
def overwrite(chunks: Chunks, string: int, at: int, source: Bytes) -> int:
    """The string grows if it must. Returns the chunk of the place after what has been written."""
    chunk = _chunk_at(chunks, string, at)
    offset = at % CHUNK_BYTES
    done = 0
    while offset + len(source) - done >= CHUNK_BYTES:
        move_bytes(shift(pointer(source), done), _place(chunks, chunk, offset), CHUNK_BYTES - offset)
        done += CHUNK_BYTES - offset
        offset = 0
        if chunks.links[chunk] == _NO_CHUNK:
            chunks.links[chunk] = new_string(chunks)
        chunk = chunks.links[chunk]
    move_bytes(shift(pointer(source), done), _place(chunks, chunk, offset), len(source) - done)
    return chunk


@inline
def write(chunks: Chunks, string: int, at: int, source: Bytes) -> None:
    """Replaces the string from `at` to its end."""
    last = overwrite(chunks, string, at, source)
    free_string(chunks, chunks.links[last])
    chunks.links[last] = _NO_CHUNK


@apart
def read(chunks: Chunks, string: int, at: int, target: Bytes) -> None:
    """Fills the target from `at` on."""
    chunk = _chunk_at(chunks, string, at)
    offset = at % CHUNK_BYTES
    done = 0
    while done < len(target):
        count = min(CHUNK_BYTES - offset, len(target) - done)
        move_bytes(_place(chunks, chunk, offset), shift(pointer(target), done), count)
        done += count
        offset = 0
        chunk = chunks.links[chunk]


@inline
def _common_start(first: Pointer, second: Pointer, length: int) -> int:
    at = 0
    while at + 8 <= length and get_word(first, at) == get_word(second, at):
        at += 8
    while at < length and first[at] == second[at]:
        at += 1
    return at


@apart
def common_length(chunks: Chunks, string: int, at: int, other: Bytes) -> int:
    """How far the string goes on from `at` as `other` does, which must not reach past its end."""
    chunk = _chunk_at(chunks, string, at)
    offset = at % CHUNK_BYTES
    done = 0
    while done < len(other):
        count = min(CHUNK_BYTES - offset, len(other) - done)
        common = _common_start(_place(chunks, chunk, offset), shift(pointer(other), done), count)
        done += common
        if common < count:
            break
        offset = 0
        chunk = chunks.links[chunk]
    return done
