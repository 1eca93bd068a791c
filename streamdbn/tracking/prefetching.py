"""Asks the CPU for an entity's memory ahead of its turn. A fleet seldom fits in the CPU's cache between two records."""

from typing import Any

import numpy as np

from streamdbn.native.jit import inline
from streamdbn.native.lanes import floats_at, prefetch
from streamdbn.tracking.cache import EntityCache, first_slot

AHEAD = 3  # entities, between one step and the next

_LINE_BYTES = 64
_MOST_LINES = 16  # of one array. The CPU finds the rest of a longer run by itself


@inline
def prefetch_rows(array: Any, first: int, count: int) -> None:
    size = array.strides[0]
    start = array.ctypes.data + np.uint64(first * size)
    reach = int(np.int64(start % np.uint64(_LINE_BYTES))) + count * size
    for line in range(min((reach + _LINE_BYTES - 1) // _LINE_BYTES, _MOST_LINES)):
        prefetch(floats_at(start + np.uint64(line * _LINE_BYTES)))


@inline
def prefetch_outline(cache: EntityCache, row: int) -> None:
    """The first step: what says where the rest is."""
    prefetch_rows(cache.entities, row, 1)
    prefetch_rows(cache.order, row, 1)
    prefetch_rows(cache.slots, first_slot(cache, row), cache.order.shape[1])
    prefetch_rows(cache.tails.heads, row, 1)


@inline
def prefetch_window(cache: EntityCache, row: int) -> None:
    """The second step: what a record in order will read and write."""
    entity = cache.entities[row]
    order = cache.order[row]
    for position in (min(1, entity.length), max(entity.length - 1, 0), len(order) - 1):
        prefetch_rows(cache.evidence, order[position], 1)
        prefetch_rows(cache.times, order[position], 1)
    prefetch_rows(cache.beliefs, order[max(entity.length - 1, 0)], 1)
    prefetch_rows(cache.beliefs, order[-1], 1)
    prefetch_rows(cache.tail_bytes, 8 * cache.tails.heads[row].start + entity.tail_bytes, _LINE_BYTES)
