"""A list of records for each slot, all in one array. A slot that needs none costs nothing.

A list has a block whose size is a power of two, and keeps it for as long as its entity is active. Compiled code cannot
allocate, so whoever calls it must first see that there is room.
"""

from typing import Any, NamedTuple

import numpy as np

from streamdbn.arrays import Ints, Record, Records, int_fields
from streamdbn.native.jit import inline, shared, viewing
from streamdbn.native.memory import reserved_zeros

_HEAD = int_fields("start", "length", "size")
_SMALLEST_BLOCK = 4
_BLOCK_SIZES = 32
_NO_BLOCK = -1


class Lists(NamedTuple):
    items: Records  # their dtype has a field `column`, in which a free block links to the next of its size
    heads: Records  # [slots]
    free: Ints  # for each size of block, the first free one
    used: Ints  # [1]: no item from here on has ever been in a block


def new_lists(dtype: np.dtype[Any], slots: int) -> Lists:
    heads = reserved_zeros(slots, _HEAD)
    return Lists(np.zeros(0, dtype), heads, np.full(_BLOCK_SIZES, _NO_BLOCK), np.zeros(1, np.int64))


@shared
def has_room(lists: Lists, items: int) -> bool:
    """For lists of so many items in all. Each may pass through every smaller block on its way."""
    return bool(lists.used[0] + _SMALLEST_BLOCK * items <= len(lists.items))


def with_room(lists: Lists, items: int) -> Lists:
    if has_room(lists, items):
        return lists
    used = int(lists.used[0])
    larger = reserved_zeros(2 * used + _SMALLEST_BLOCK * items, lists.items.dtype)
    larger[:used] = lists.items[:used]
    return lists._replace(items=larger)


def used_bytes(lists: Lists) -> int:
    return int(lists.used[0]) * lists.items.itemsize


def release_all(lists: Lists) -> None:
    """Each slot must then be given up with `abandon` before it is used."""
    lists.used[0] = 0
    lists.free[:] = _NO_BLOCK


@shared
def abandon(lists: Lists, slot: int) -> None:
    """Leaves the slot with no block. Its items stay where they are until `release_all`."""
    head = lists.heads[slot]
    head["start"] = 0
    head["length"] = 0
    head["size"] = 0


def read_items(lists: Lists, slot: int) -> Records:
    start = lists.heads[slot]["start"]
    return lists.items[start : start + lists.heads[slot]["length"]]


items_of = viewing(read_items)  # the same, for compiled code


@inline
def _size_class(size: int) -> int:
    found = 0
    while _SMALLEST_BLOCK << found < size:
        found += 1
    return found


@inline
def _move_to_larger_block(lists: Lists, head: Record, length: int) -> None:
    size_class = _size_class(length)
    start = lists.free[size_class]
    if start == _NO_BLOCK:
        start = lists.used[0]
        lists.used[0] += _SMALLEST_BLOCK << size_class
    else:
        lists.free[size_class] = lists.items[start].column
    for k in range(head.length):
        lists.items[start + k] = lists.items[head.start + k]
    if head.size:
        lists.items[head.start].column = lists.free[_size_class(head.size)]
        lists.free[_size_class(head.size)] = head.start
    head.start = start
    head.size = _SMALLEST_BLOCK << size_class


@inline
def resize(lists: Lists, slot: int, length: int) -> None:
    head = lists.heads[slot]
    if length > head.size:
        _move_to_larger_block(lists, head, length)
    head.length = length


@inline
def insert(lists: Lists, slot: int, index: int) -> Record:
    """Returns the new item, for the caller to fill."""
    resize(lists, slot, lists.heads[slot].length + 1)
    items = items_of(lists, slot)
    for k in range(len(items) - 1, index, -1):
        items[k] = items[k - 1]
    return items[index]


@inline
def append(lists: Lists, slot: int) -> Record:
    return insert(lists, slot, lists.heads[slot].length)
