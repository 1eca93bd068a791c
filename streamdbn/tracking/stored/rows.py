"""One entity's state as bytes. docs/state.md gives the layout. What can be worked out again is never stored.

A row has a *front*, with the checkpoint, and then a *body*: the tail's slices, the window's, and what changes with
every record. While the edition stays the same, any earlier front with the present body is as good as the present row.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Bytes, Ints, Record, Records
from streamdbn.native.jit import entry, inline
from streamdbn.native.pinning import Pinned, unpinned
from streamdbn.native.varints import LONGEST_VARINT, get_bits, get_varint, put_bits, put_varint
from streamdbn.tape.belief import BeliefLayout
from streamdbn.tracking.cache import EntityCache, exists, fallback_slot, first_slot, forget, forget_alerts
from streamdbn.tracking.lists import abandon
from streamdbn.tracking.prefetching import AHEAD, prefetch_outline, prefetch_rows
from streamdbn.tracking.state import NEVER
from streamdbn.tracking.stored.checkpoints import (
    DAMAGED,
    CheckpointFormat,
    most_checkpoint_bytes,
    pack_checkpoint,
    unpack_checkpoint,
)
from streamdbn.tracking.stored.columns import Column, copy_bytes, item_of
from streamdbn.tracking.stored.header import FORMAT, HALF_WORD, HEADER_BYTES
from streamdbn.tracking.stored.sections import Words, most_section_bytes, pack_sections, unpack_sections
from streamdbn.tracking.stored.slices import (
    SliceFormat,
    end_slices,
    most_slice_bytes,
    pack_slice,
    slice_contents,
    unpack_slice,
)
from streamdbn.tracking.stored.tail_bytes import append_to_tail, prefetch_tail, tail_of
from streamdbn.tracking.window.slicing import Slicing
from streamdbn.tracking.work import PAGE_BYTES

ALL_READ = -1

_HAS_CHECKPOINT = 1
_HAS_RESET = 2
_HAS_FALLBACK = 4
_HAS_PENDING_RESET = 16
_DELETED = 32
_HAS_ORIGIN = 64
_ALL_FLAGS = 127
_OTHER_VARINTS = 16


class RowFormat(NamedTuple):
    checkpoints: CheckpointFormat
    slices: SliceFormat
    sections: Records


class Packing(NamedTuple):
    """What rows are packed from, and unpacked into."""

    form: RowFormat
    cache: EntityCache
    words: Words


class Packed(NamedTuple):
    """What `pack` gives for each row."""

    rows: Column  # that of an entity with nothing to keep is empty
    gaps: Ints  # the first bytes of its tail that have not been filled in, since its store has them in the same place
    living: NDArray[np.bool_]  # the row of any other is its trace

    @classmethod
    def with_room(cls, count: int, text: Bytes) -> "Packed":
        numbers = np.empty((3, count), np.int64)
        return cls(Column(text, numbers[0], numbers[1]), numbers[2], np.empty(count, bool))

    def select(self, chosen: slice) -> "Packed":
        return Packed(self.rows.select(chosen), self.gaps[chosen], self.living[chosen])


def most_row_bytes(belief: BeliefLayout, slicing: Slicing, window: int, sections: Records) -> int:
    """The largest that a row can be."""
    checkpoints = 2 * most_checkpoint_bytes(belief)
    slices = PAGE_BYTES + window * most_slice_bytes(slicing)
    return HEADER_BYTES + _OTHER_VARINTS * LONGEST_VARINT + checkpoints + slices + most_section_bytes(sections)


@inline
def _flags_of(entity: Record) -> int:
    flags: int = _HAS_CHECKPOINT * entity.has_checkpoint + _HAS_FALLBACK * entity.has_fallback
    if entity.reset_at != NEVER:
        flags |= _HAS_RESET
    if entity.pending_reset != NEVER:
        flags |= _HAS_PENDING_RESET
    if entity.has_origin:
        flags |= _HAS_ORIGIN
    if not exists(entity):
        flags |= _DELETED
    return flags


@inline
def _has_had_alerts(cache: EntityCache, row: int) -> bool:
    found = False
    for status in cache.alerts[row]:
        found |= status.changes > 0
    return found


@inline
def _pack_fallback(form: RowFormat, cache: EntityCache, row: int, data: Bytes, at: int) -> int:
    fallback = cache.fallbacks[row]
    for value in (fallback.has_checkpoint, fallback.before, fallback.landing, fallback.source, fallback.retired_count):
        at = put_varint(data, at, value)
    if fallback.has_checkpoint:
        at = pack_checkpoint(form.checkpoints, cache, fallback_slot(cache, row), data, at)
    return at


@inline
def _pack_front(form: RowFormat, cache: EntityCache, words: Words, row: int, data: Bytes, start: int) -> int:
    entity = cache.entities[row]
    flags = _flags_of(entity)
    at = put_varint(data, start + HEADER_BYTES, flags)
    if flags & _HAS_RESET:
        at = put_varint(data, at, entity.reset_at)
    if flags & _HAS_PENDING_RESET:
        at = put_varint(data, at, entity.pending_reset)
    at = put_varint(data, at, entity.paged)
    if entity.has_checkpoint:
        at = pack_checkpoint(form.checkpoints, cache, cache.order[row, 0], data, at)
    if entity.has_fallback:
        at = _pack_fallback(form, cache, row, data, at)
    at = pack_sections(form.sections, cache, words, row, True, data, at)
    data[start] = FORMAT
    pages_at = put_bits(data, start + 1, entity.edition % HALF_WORD + (at - start) * HALF_WORD)
    put_bits(data, pages_at, entity.first_page + entity.last_page * HALF_WORD)
    return at


@inline
def _note_stored(entity: Record, body: int) -> None:
    entity.stored_edition = entity.edition
    entity.stored_body = body
    entity.stored_tail = entity.tail_bytes


@inline
def _gap(entity: Record, body: int) -> int:
    """Within an edition, a tail only grows."""
    return int(entity.stored_tail if entity.edition == entity.stored_edition and body == entity.stored_body else 0)


@inline
def _pack_body(form: RowFormat, cache: EntityCache, words: Words, row: int, gap: int, data: Bytes, at: int) -> int:
    entity = cache.entities[row]
    at = copy_bytes(tail_of(cache, row)[gap:], data, at + gap)
    for slot in cache.order[row, entity.has_checkpoint : entity.length]:
        at = pack_slice(form.slices, cache, slot, data, at)
    at = end_slices(data, at)
    at = put_varint(data, at, entity.length)
    at = put_varint(data, at, entity.retired)
    at = put_varint(data, at, entity.retired_count)
    return pack_sections(form.sections, cache, words, row, False, data, at)


@inline
def _prefetch_ahead(cache: EntityCache, rows: Ints) -> None:
    """For a loop that is at the first of these rows."""
    if len(rows) > 2 * AHEAD:
        prefetch_outline(cache, rows[2 * AHEAD])
        prefetch_rows(cache.packed_lengths, first_slot(cache, rows[2 * AHEAD]), cache.order.shape[1])
    if len(rows) > AHEAD:
        row = rows[AHEAD]
        entity = cache.entities[row]
        prefetch_tail(cache, row, entity.stored_tail)
        prefetch_rows(cache.beliefs, cache.order[row, 0], 1)
        for slot in cache.order[row, entity.has_checkpoint : entity.length]:
            prefetch_rows(cache.packed_readings, slot, 1)
            if not cache.packed_lengths[slot]:
                prefetch_rows(cache.evidence, slot, 1)
                prefetch_rows(cache.times, slot, 1)


@entry
def pack(packing: Pinned[Packing], rows: Ints, stores: bool, most: int, out: Packed) -> int:
    """Packs as many of `rows` as are sure to fit, and returns how many. Each has at most so many bytes.

    If it `stores`, each row must then go to its store. Otherwise the rows have no gaps, and nothing changes.
    """
    form, cache, words = unpinned(packing)
    data = out.rows.text
    at = 0
    for k, row in enumerate(rows):
        if at + most > len(data):
            return k
        _prefetch_ahead(cache, rows[k:])
        entity = cache.entities[row]
        start = at
        body = 0
        out.gaps[k] = 0
        out.living[k] = exists(entity)
        if out.living[k] or _has_had_alerts(cache, row):
            body = _pack_front(form, cache, words, row, data, start) - start
            if stores:
                out.gaps[k] = _gap(entity, body)
            at = _pack_body(form, cache, words, row, out.gaps[k], data, start + body)
        out.rows.starts[k] = start
        out.rows.lengths[k] = at - start
        if stores:
            entity.changed = 0
            _note_stored(entity, body)
    return len(rows)


@inline
def _unpack_flags(entity: Record, data: Bytes, at: int) -> int:
    flags, at = get_varint(data, at)
    if flags & _HAS_RESET:
        entity.reset_at, at = get_varint(data, at)
    if flags & _HAS_PENDING_RESET:
        entity.pending_reset, at = get_varint(data, at)
    entity.has_checkpoint = flags & _HAS_CHECKPOINT > 0
    entity.has_fallback = flags & _HAS_FALLBACK > 0
    entity.has_origin = flags & _HAS_ORIGIN > 0 or not entity.has_checkpoint
    entity.noticed = not flags & _DELETED
    entity.fresh = entity.has_checkpoint
    return at if 0 <= flags <= _ALL_FLAGS else DAMAGED


@inline
def _unpack_counts(entity: Record, slots: int, data: Bytes, at: int) -> int:
    entity.length, at = get_varint(data, at)
    entity.retired, at = get_varint(data, at)
    entity.retired_count, at = get_varint(data, at)
    return at if entity.has_checkpoint <= entity.retired <= entity.length < slots else DAMAGED


@inline
def _unpack_fallback(form: RowFormat, cache: EntityCache, row: int, data: Bytes, at: int) -> int:
    fallback = cache.fallbacks[row]
    fallback.has_checkpoint, at = get_varint(data, at)
    fallback.before, at = get_varint(data, at)
    fallback.landing, at = get_varint(data, at)
    fallback.source, at = get_varint(data, at)
    fallback.retired_count, at = get_varint(data, at)
    if not fallback.has_checkpoint:
        return at
    return unpack_checkpoint(form.checkpoints, cache, fallback_slot(cache, row), data, at)


@inline
def _unpack_front(form: RowFormat, cache: EntityCache, words: Words, row: int, data: Bytes) -> int:
    """Returns where the body begins."""
    entity = cache.entities[row]
    word, at = get_bits(data, 1)
    pages, at = get_bits(data, at)
    entity.edition = word % HALF_WORD
    entity.first_page = pages % HALF_WORD
    entity.last_page = pages // HALF_WORD
    body: int = word // HALF_WORD
    at = _unpack_flags(entity, data, at)
    if at == DAMAGED or not at <= body < len(data):
        return DAMAGED
    entity.paged, at = get_varint(data, at)
    if entity.has_checkpoint:
        at = unpack_checkpoint(form.checkpoints, cache, cache.order[row, 0], data, at)
    if at != DAMAGED and entity.has_fallback:
        at = _unpack_fallback(form, cache, row, data, at)
    if at == DAMAGED or unpack_sections(form.sections, cache, words, row, data[:body], at) != body:
        return DAMAGED
    return body


@inline
def _count_slices(data: Bytes, at: int) -> tuple[int, int]:
    """Also gives the place after their end."""
    count = 0
    while at < len(data):
        start, at = slice_contents(data, at)
        if at == start:
            return count, at
        if at < start:
            break
        count += 1
    return count, DAMAGED


@inline
def _unpack_tail(cache: EntityCache, row: int, slices: int, data: Bytes, first: int) -> int:
    entity = cache.entities[row]
    checkpoint = cache.slots[cache.order[row, 0]].number
    at = first
    for _ in range(slices):
        start, end = slice_contents(data, at)
        number, _ = get_varint(data, start)
        if number > checkpoint:
            entity.unfiltered += end - at
        at = end
    append_to_tail(cache, row, data[first:at], slices)
    return at


@inline
def _unpack_window(form: RowFormat, cache: EntityCache, row: int, data: Bytes, at: int, early: bool) -> int:
    entity = cache.entities[row]
    for slot in cache.order[row, entity.has_checkpoint : entity.length]:
        at = unpack_slice(form.slices, cache, slot, data, at, early)
        if at == DAMAGED:
            return DAMAGED
        entity.has_due |= cache.slots[slot].due
    return at


@inline
def _unpack_row(form: RowFormat, cache: EntityCache, words: Words, row: int, data: Bytes) -> bool:
    entity = cache.entities[row]
    body = _unpack_front(form, cache, words, row, data)
    if body == DAMAGED:
        return False
    slices, at = _count_slices(data, body)
    if at != DAMAGED:
        at = _unpack_counts(entity, cache.order.shape[1], data, at)
    if at == DAMAGED or unpack_sections(form.sections, cache, words, row, data, at) != len(data):
        return False
    in_tail = slices - (entity.length - entity.has_checkpoint)
    if in_tail < 0 or (in_tail and not entity.has_checkpoint):
        return False
    at = _unpack_tail(cache, row, in_tail, data, body)
    _note_stored(entity, body)
    return _unpack_window(form, cache, row, data, at, False) != DAMAGED


@inline
def _unpack_early_row(form: RowFormat, cache: EntityCache, words: Words, row: int, data: Bytes) -> bool:
    """Formats 1 and 2 have no journal."""
    entity = cache.entities[row]
    at = _unpack_flags(entity, data, 1)
    if at != DAMAGED:
        at = _unpack_counts(entity, cache.order.shape[1], data, at)
    if at != DAMAGED and entity.has_checkpoint:
        at = unpack_checkpoint(form.checkpoints, cache, cache.order[row, 0], data, at)
    if at != DAMAGED:
        at = _unpack_window(form, cache, row, data, at, True)
    if at != DAMAGED and entity.has_fallback:
        at = _unpack_fallback(form, cache, row, data, at)
    return at != DAMAGED and unpack_sections(form.sections, cache, words, row, data, at) == len(data)


@inline
def _make_new(slicing: Slicing, cache: EntityCache, row: int) -> None:
    forget(cache, row)
    forget_alerts(cache, row)
    cache.entities[row].changed = 0
    cache.entities[row].stored_tail = 0
    abandon(cache.tails, row)
    for position in range(cache.order.shape[1]):
        slot = first_slot(cache, row) + position
        cache.order[row, position] = slot
        if slicing.most_spans:
            abandon(cache.spans, slot)
        if slicing.most_logged:
            abandon(cache.logs, slot)


@entry
def unpack(packing: Pinned[Packing], first_row: int, packed: Column) -> int:
    """Fills rows from stored ones; an empty one is a new entity. Returns the first that is damaged, or ALL_READ."""
    form, cache, words = unpinned(packing)
    for k in range(len(packed.starts)):
        _make_new(form.slices.slicing, cache, first_row + k)
        stored = item_of(packed, k)
        if not len(stored):
            continue
        if stored[0] == FORMAT:
            sound = _unpack_row(form, cache, words, first_row + k, stored)
        else:
            sound = 0 < stored[0] < FORMAT and _unpack_early_row(form, cache, words, first_row + k, stored)
        if not sound:
            return k
    return ALL_READ
