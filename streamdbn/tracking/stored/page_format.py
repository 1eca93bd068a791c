"""A page of a journal as bytes: a header, the checkpoint after its last slice, and its slices."""

import struct
from typing import NamedTuple

from streamdbn.arrays import Bytes, Records
from streamdbn.native.jit import inline
from streamdbn.native.varints import LONGEST_VARINT, get_bits, get_varint, put_bits, put_varint
from streamdbn.tape.belief import BeliefLayout
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.stored.checkpoints import DAMAGED, most_checkpoint_bytes, pack_checkpoint, unpack_checkpoint
from streamdbn.tracking.stored.columns import copy_bytes
from streamdbn.tracking.stored.header import HALF_WORD
from streamdbn.tracking.stored.rows import RowFormat
from streamdbn.tracking.stored.sections import most_section_bytes, pack_scores, unpack_scores
from streamdbn.tracking.stored.slices import most_slice_bytes
from streamdbn.tracking.stored.tail_bytes import tail_of
from streamdbn.tracking.window.slicing import Slicing
from streamdbn.tracking.work import PAGE_BYTES

_HEADER = struct.Struct("<IIq")
_HEADER_BYTES = _HEADER.size


class Page(NamedTuple):
    front: bytes  # what `unpack_page_checkpoint` reads
    packed: bytes  # its slices
    slices: int  # how many
    number: int  # of the checkpoint's slice

    @classmethod
    def of(cls, page: bytes) -> "Page":
        slices_at, slices, number = _HEADER.unpack_from(page)
        return cls(page[:slices_at], page[slices_at:], slices, number)


def most_sealed_bytes(belief: BeliefLayout, slicing: Slicing, window: int, sections: Records) -> int:
    """By one record, which may push a whole window out."""
    front = _HEADER_BYTES + LONGEST_VARINT + most_checkpoint_bytes(belief) + most_section_bytes(sections)
    return PAGE_BYTES + (window + 2) * (front + most_slice_bytes(slicing))


@inline
def pack_page(
    form: RowFormat, cache: EntityCache, row: int, slot: int, retired_count: int, data: Bytes, start: int
) -> int:
    """Of the entity's tail, whose last slice is in this slot."""
    at = put_varint(data, start + _HEADER_BYTES, retired_count)
    at = pack_checkpoint(form.checkpoints, cache, slot, data, at)
    at = pack_scores(form.sections, cache, slot, data, at)
    number_at = put_bits(data, start, at - start + cache.entities[row].tail_slices * HALF_WORD)
    put_bits(data, number_at, cache.slots[slot].number)
    return copy_bytes(tail_of(cache, row), data, at)


@inline
def unpack_page_checkpoint(form: RowFormat, cache: EntityCache, slot: int, data: Bytes, start: int) -> int:
    """Returns the slices that had been retired by then, or DAMAGED."""
    word, _ = get_bits(data, start)
    end = start + word % HALF_WORD
    retired_count, at = get_varint(data, start + _HEADER_BYTES)
    at = unpack_checkpoint(form.checkpoints, cache, slot, data, at)
    if at == DAMAGED or unpack_scores(form.sections, cache, slot, data[:end], at) != end:
        return DAMAGED
    return retired_count
