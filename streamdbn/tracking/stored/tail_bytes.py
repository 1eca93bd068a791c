"""The memory of entities' tails: the packed slices that have left a window and are in no page yet."""

import numpy as np

from streamdbn.arrays import Bytes
from streamdbn.native.jit import inline, shared, viewing
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.lists import resize, with_room
from streamdbn.tracking.prefetching import prefetch_rows
from streamdbn.tracking.stored.columns import copy_bytes

_WORD_BYTES = 8


@shared
def words_for(count: int) -> int:
    """So many bytes take."""
    return (count + _WORD_BYTES - 1) // _WORD_BYTES


def with_room_for_tails(cache: EntityCache, words: int) -> EntityCache:
    tails = with_room(cache.tails, words)
    return cache if tails is cache.tails else cache._replace(tails=tails, tail_bytes=tails.items.view(np.uint8))


@viewing
def tail_of(cache: EntityCache, row: int) -> Bytes:
    start = _WORD_BYTES * cache.tails.heads[row].start
    return cache.tail_bytes[start : start + cache.entities[row].tail_bytes]


@inline
def prefetch_tail(cache: EntityCache, row: int, start: int) -> None:
    """From that byte on."""
    first = _WORD_BYTES * cache.tails.heads[row].start + start
    prefetch_rows(cache.tail_bytes, first, cache.entities[row].tail_bytes - start)


@inline
def append_to_tail(cache: EntityCache, row: int, packed: Bytes, slices: int) -> None:
    entity = cache.entities[row]
    resize(cache.tails, row, words_for(entity.tail_bytes + len(packed)))
    copy_bytes(packed, cache.tail_bytes, _WORD_BYTES * cache.tails.heads[row].start + entity.tail_bytes)
    entity.tail_bytes += len(packed)
    entity.tail_slices += slices
