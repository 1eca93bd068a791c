"""Many strings of bytes in one array, so that none needs a Python object."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamdbn.arrays import Bytes, Ints
from streamdbn.native.jit import entry, inline, viewing
from streamdbn.native.lanes import pointer, shift

NULL = -1  # in place of a length

# MessagePack's tags. Each but the last has a count of four bytes after it.
_ARRAY = 0xDD
_BINARY = 0xC6
_NIL = 0xC0
_TAG_AND_COUNT = 5


class Column(NamedTuple):
    text: Bytes
    starts: Ints
    lengths: Ints

    @classmethod
    def of(cls, values: Sequence[bytes | None]) -> "Column":
        """They lie end to end."""
        present: Any = [value or b"" for value in values] if None in values else values
        lengths = np.fromiter(map(len, present), np.int64, len(values))
        starts = lengths.cumsum() - lengths
        if present is not values:
            lengths[[value is None for value in values]] = NULL
        # Compiled code would be compiled a second time for an array that is read-only.
        return cls(np.frombuffer(bytearray().join(present), np.uint8), starts, lengths)

    @classmethod
    def of_names(cls, names: Sequence[str]) -> "Column":
        return cls.of(list(map(str.encode, names)))

    @classmethod
    def joined(cls, columns: Sequence["Column"]) -> "Column":
        if len(columns) == 1:
            return columns[0]
        offsets = np.cumsum([0, *(len(column.text) for column in columns[:-1])])
        text, starts, lengths = map(np.concatenate, zip(*columns, strict=True))
        return cls(text, starts + offsets.repeat([len(column.starts) for column in columns]), lengths)

    def select(self, chosen: Ints | slice) -> "Column":
        return Column(self.text, self.starts[chosen], self.lengths[chosen])

    def tolist(self) -> list[Any]:
        """Bytes, and None for a null. msgspec makes them several times as fast as slicing in Python does."""
        count = len(self.lengths)
        packed = np.empty(_TAG_AND_COUNT * (count + 1) + self.lengths.sum(), np.uint8)
        size = _as_message_pack(self, packed)
        items: list[Any] = msgspec.msgpack.decode(packed.data[:size])
        return items


@viewing
def item_of(column: Column, index: int) -> Bytes:
    """That of a null is empty."""
    start = column.starts[index]
    return column.text[start : start + max(column.lengths[index], 0)]


@intrinsic  # type: ignore[untyped-decorator]
def move_bytes(typing: Any, source: Any, target: Any, count: Any) -> Any:
    """From one pointer to another."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cgutils.raw_memmove(builder, values[1], values[0], values[2], 1)
        return context.get_dummy_value()

    return types.none(source, target, types.int64), generate


@inline
def copy_bytes(source: Bytes, target: Bytes, at: int) -> int:
    move_bytes(pointer(source), shift(pointer(target), at), len(source))
    return at + len(source)


@inline
def _put_tag(tag: int, count: int, out: Bytes, at: int) -> int:
    out[at] = tag
    for place in range(1, _TAG_AND_COUNT):
        out[at + place] = count >> 8 * (_TAG_AND_COUNT - 1 - place) & 0xFF
    return at + _TAG_AND_COUNT


@entry
def _as_message_pack(column: Column, out: Bytes) -> int:
    """Returns its size."""
    at = _put_tag(_ARRAY, len(column.lengths), out, 0)
    for index in range(len(column.lengths)):
        if column.lengths[index] == NULL:
            out[at] = _NIL
            at += 1
        else:
            at = _put_tag(_BINARY, column.lengths[index], out, at)
            at = copy_bytes(item_of(column, index), out, at)
    return at
