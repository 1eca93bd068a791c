"""One entity's state as bytes. docs/state.md gives the layout. What can be worked out again is never stored."""

from typing import NamedTuple

from streamdbn.arrays import Bytes, Ints, Record, Records
from streamdbn.native.jit import entry, inline
from streamdbn.native.varints import LONGEST_VARINT, get_varint, put_varint
from streamdbn.tape.belief import BeliefLayout
from streamdbn.tracking.cache import EntityCache, exists, fallback_slot, first_slot, forget, forget_alerts
from streamdbn.tracking.lists import abandon
from streamdbn.tracking.state import NEVER
from streamdbn.tracking.stored.checkpoints import (
    DAMAGED,
    CheckpointFormat,
    most_checkpoint_bytes,
    pack_checkpoint,
    unpack_checkpoint,
)
from streamdbn.tracking.stored.sections import Words, most_section_bytes, pack_sections, unpack_sections
from streamdbn.tracking.stored.slices import SliceFormat, has_folded_spans, most_slice_bytes, pack_slice, unpack_slice
from streamdbn.tracking.window.slicing import Slicing

ALL_READ = -1

_HAS_CHECKPOINT = 1
_HAS_RESET = 2
# A row has format 2 only if it has one of the flags from here on, so that release 0.1.0 can read all the others.
_HAS_FALLBACK = 4
_HAS_FOLDED_SPANS = 8
_HAS_PENDING_RESET = 16
_DELETED = 32
_ALL_FLAGS = 63
_HEADER_VARINTS = 12


class RowFormat(NamedTuple):
    checkpoints: CheckpointFormat
    slices: SliceFormat
    sections: Records


def most_row_bytes(belief: BeliefLayout, slicing: Slicing, window: int, sections: Records) -> int:
    """The largest that a row can be."""
    checkpoints = 2 * most_checkpoint_bytes(belief)
    slices = window * most_slice_bytes(slicing)
    return _HEADER_VARINTS * LONGEST_VARINT + checkpoints + slices + most_section_bytes(sections)


@inline
def _format_of(flags: int) -> int:
    return 2 if flags >= _HAS_FALLBACK else 1


@inline
def _flags_of(form: RowFormat, cache: EntityCache, row: int) -> int:
    entity = cache.entities[row]
    flags: int = _HAS_CHECKPOINT * entity.has_checkpoint + _HAS_FALLBACK * entity.has_fallback
    if entity.reset_at != NEVER:
        flags |= _HAS_RESET
    if entity.pending_reset != NEVER:
        flags |= _HAS_PENDING_RESET
    if not exists(entity):
        flags |= _DELETED
    for slot in cache.order[row, entity.has_checkpoint : entity.length]:
        if has_folded_spans(form.slices.slicing, cache, slot):
            flags |= _HAS_FOLDED_SPANS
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
def _pack_row(form: RowFormat, cache: EntityCache, words: Words, row: int, data: Bytes, at: int) -> int:
    entity = cache.entities[row]
    flags = _flags_of(form, cache, row)
    data[at] = _format_of(flags)
    at = put_varint(data, at + 1, flags)
    if flags & _HAS_RESET:
        at = put_varint(data, at, entity.reset_at)
    if flags & _HAS_PENDING_RESET:
        at = put_varint(data, at, entity.pending_reset)
    at = put_varint(data, at, entity.length)
    at = put_varint(data, at, entity.retired)
    at = put_varint(data, at, entity.retired_count)
    if entity.has_checkpoint:
        at = pack_checkpoint(form.checkpoints, cache, cache.order[row, 0], data, at)
    for slot in cache.order[row, entity.has_checkpoint : entity.length]:
        at = pack_slice(form.slices, cache, slot, data, at)
    if entity.has_fallback:
        at = _pack_fallback(form, cache, row, data, at)
    return pack_sections(form.sections, cache, words, row, data, at)


@entry
def pack(form: RowFormat, cache: EntityCache, words: Words, rows: Ints, data: Bytes, most: int, ends: Ints) -> int:
    """Packs as many of `rows` as are sure to fit, and returns how many. Row k ends at `ends[k + 1]`.

    That of an entity with nothing to keep is empty.
    """
    at = 0
    for k, row in enumerate(rows):
        if at + most > len(data):
            return k
        if exists(cache.entities[row]) or _has_had_alerts(cache, row):
            at = _pack_row(form, cache, words, row, data, at)
        ends[k + 1] = at
        cache.entities[row].changed = 0
    return len(rows)


@inline
def _unpack_header(entity: Record, slots: int, data: Bytes) -> int:
    flags, at = get_varint(data, 1)
    if flags & _HAS_RESET:
        entity.reset_at, at = get_varint(data, at)
    if flags & _HAS_PENDING_RESET:
        entity.pending_reset, at = get_varint(data, at)
    entity.length, at = get_varint(data, at)
    entity.retired, at = get_varint(data, at)
    entity.retired_count, at = get_varint(data, at)
    entity.has_checkpoint = flags & _HAS_CHECKPOINT > 0
    entity.has_fallback = flags & _HAS_FALLBACK > 0
    entity.noticed = not flags & _DELETED
    entity.fresh = entity.has_checkpoint
    known = 0 <= flags <= _ALL_FLAGS and data[0] == _format_of(flags)
    return at if known and entity.has_checkpoint <= entity.retired <= entity.length < slots else DAMAGED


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
    return _unpack_checkpoint(form, cache, fallback_slot(cache, row), data, at)


@inline
def _unpack_checkpoint(form: RowFormat, cache: EntityCache, slot: int, data: Bytes, at: int) -> int:
    """A sensor whose surprise the row does not have starts from 0."""
    for k in range(cache.scores.shape[1]):
        cache.scores[slot, k] = 0.0
    return unpack_checkpoint(form.checkpoints, cache, slot, data, at)


@inline
def _unpack_row(form: RowFormat, cache: EntityCache, words: Words, row: int, data: Bytes) -> bool:
    entity = cache.entities[row]
    at = _unpack_header(entity, cache.order.shape[1], data)
    if at != DAMAGED and entity.has_checkpoint:
        at = _unpack_checkpoint(form, cache, cache.order[row, 0], data, at)
    if at == DAMAGED:
        return False
    for slot in cache.order[row, entity.has_checkpoint : entity.length]:
        at = unpack_slice(form.slices, cache, slot, data, at)
        if at == DAMAGED:
            return False
        entity.has_due |= cache.slots[slot].due
    if entity.has_fallback:
        at = _unpack_fallback(form, cache, row, data, at)
    return at != DAMAGED and unpack_sections(form.sections, cache, words, row, data, at) == len(data)


@inline
def _make_new(slicing: Slicing, cache: EntityCache, row: int) -> None:
    forget(cache, row)
    forget_alerts(cache, row)
    cache.entities[row].changed = 0
    for position in range(cache.order.shape[1]):
        slot = first_slot(cache, row) + position
        cache.order[row, position] = slot
        if slicing.most_spans:
            abandon(cache.spans, slot)
        if slicing.most_logged:
            abandon(cache.logs, slot)


@entry
def unpack(form: RowFormat, cache: EntityCache, words: Words, first_row: int, data: Bytes, ends: Ints) -> int:
    """Fills rows from stored ones; an empty one is a new entity. Returns the first that is damaged, or ALL_READ."""
    for k in range(len(ends) - 1):
        _make_new(form.slices.slicing, cache, first_row + k)
        stored = data[ends[k] : ends[k + 1]]
        if len(stored) and not _unpack_row(form, cache, words, first_row + k, stored):
            return k
    return ALL_READ
