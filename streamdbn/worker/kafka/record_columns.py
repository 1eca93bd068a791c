"""Kafka's records as columns. An object for each would cost more than its inference."""

from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from aiokafka import errors

from streamdbn.arrays import Bytes, Ints
from streamdbn.ingest.messages import Headers, Messages
from streamdbn.native.jit import entry, inline
from streamdbn.native.varints import get_varint
from streamdbn.tracking.stored.columns import NULL, Column, copy_bytes

NO_TIMESTAMP = -1


class Field(IntEnum):
    """What is known of each record. The last four are places in the text, in the order in which they come."""

    OFFSET = 0
    TIMESTAMP = 1
    KEY_LENGTH = 2
    VALUE_LENGTH = 3
    HEADER_COUNT = 4
    KEY_START = 5
    VALUE_START = 6
    HEADERS_START = 7
    END = 8


class HeaderColumns(NamedTuple):
    names: Column
    values: Column
    bounds: Ints  # record k has the headers from `bounds[k]` to `bounds[k + 1]`


class RecordColumns:
    """Some records, in order. A slice or a selection shares their text."""

    def __init__(self, text: Bytes, fields: Ints) -> None:
        """`fields` has a row for each Field, and a column for each record."""
        self._text = text
        self._fields = fields

    @classmethod
    def joined(cls, parts: Sequence["RecordColumns"]) -> "RecordColumns":
        """The text is copied only if they do not share one."""
        parts = list(filter(None, parts))
        if len(parts) <= 1:
            return parts[0] if parts else NO_RECORDS
        pieces = []
        for _, group in groupby(parts, lambda part: id(part._text)):
            sharing = list(group)
            pieces.append(cls(sharing[0]._text, np.concatenate([part._fields for part in sharing], axis=1)))
        return pieces[0] if len(pieces) == 1 else cls.copied(pieces)

    @classmethod
    def copied(cls, parts: Sequence["RecordColumns"]) -> "RecordColumns":
        """End to end, with a text that holds no other records."""
        fields = np.concatenate([NO_RECORDS._fields, *(part._fields for part in parts)], axis=1)
        text = np.empty((fields[Field.END] - fields[Field.KEY_START]).sum(), np.uint8)
        first = 0
        for part in parts:
            _copy(part._text, fields, first, len(part), text)
            first += len(part)
        return cls(text, fields)

    def __len__(self) -> int:
        return int(self._fields.shape[1])

    def __getitem__(self, part: slice) -> "RecordColumns":
        return RecordColumns(self._text, self._fields[:, part])

    def select(self, indices: Ints | Sequence[int]) -> "RecordColumns":
        return RecordColumns(self._text, self._fields.take(indices, axis=1))

    def from_offset(self, offset: int) -> "RecordColumns":
        return self[int(self.offsets.searchsorted(offset)) :]

    def with_offsets(self, offsets: Ints) -> "RecordColumns":
        fields = self._fields.copy()
        fields[Field.OFFSET] = offsets
        return RecordColumns(self._text, fields)

    @property
    def offsets(self) -> Ints:
        offsets: Ints = self._fields[Field.OFFSET]
        return offsets

    @property
    def timestamps(self) -> Ints:
        """In milliseconds, or NO_TIMESTAMP."""
        timestamps: Ints = self._fields[Field.TIMESTAMP]
        return timestamps

    @property
    def keys(self) -> Column:
        return Column(self._text, self._fields[Field.KEY_START], self._fields[Field.KEY_LENGTH])

    @property
    def values(self) -> Column:
        return Column(self._text, self._fields[Field.VALUE_START], self._fields[Field.VALUE_LENGTH])

    @cached_property
    def headers(self) -> HeaderColumns:
        bounds = np.append(0, self._fields[Field.HEADER_COUNT].cumsum())
        names = Column(self._text, *np.empty((2, bounds[-1]), np.int64))
        values = Column(self._text, *np.empty((2, bounds[-1]), np.int64))
        found = HeaderColumns(names, values, bounds)
        sound = _find_headers(self._fields[Field.HEADERS_START], self._fields[Field.END], found)
        if sound < len(self):
            raise errors.CorruptRecordException(f"The headers at offset {self.offsets[sound]} do not fit their record")
        return found

    def timestamp_of(self, index: int) -> int | None:
        timestamp: int = self._fields.item(Field.TIMESTAMP, index)
        return None if timestamp == NO_TIMESTAMP else timestamp

    def headers_of(self, index: int) -> Headers:
        bounds = self.headers.bounds
        return self._header_pairs[bounds.item(index) : bounds.item(index + 1)]

    @cached_property
    def _header_pairs(self) -> Headers:
        names = [(name or b"").decode(errors="replace") for name in self.headers.names.tolist()]
        return list(zip(names, self.headers.values.tolist(), strict=True))

    def as_messages(self) -> Messages:
        """A null value becomes an empty one."""
        values = Column(self._text, self._fields[Field.VALUE_START], np.maximum(self._fields[Field.VALUE_LENGTH], 0))
        return Messages(values.tolist(), self.offsets, self.keys.tolist(), self.timestamp_of, self.headers_of)


NO_RECORDS = RecordColumns(np.zeros(0, np.uint8), np.zeros((len(Field), 0), np.int64))


@inline
def find_item(record: Bytes, at: int) -> tuple[int, int, int]:
    """Of a length and so many bytes: their start, that length, and their end, which is past the record if damaged."""
    length, start = get_varint(record, at)
    end = start + max(length, 0) if NULL <= length <= len(record) else len(record) + 1
    return start, length, end


@entry
def _find_headers(starts: Ints, ends: Ints, headers: HeaderColumns) -> int:
    """Returns how many records come before the first that is damaged."""
    names = headers.names
    values = headers.values
    for index in range(len(starts)):
        record = names.text[: ends[index]]
        at = starts[index]
        for header in range(headers.bounds[index], headers.bounds[index + 1]):
            names.starts[header], names.lengths[header], at = find_item(record, at)
            values.starts[header], values.lengths[header], at = find_item(record, at)
        if at > len(record):
            return index
    return len(starts)


@entry
def _copy(source: Bytes, fields: Ints, first: int, count: int, target: Bytes) -> None:
    """So many records go after those before `first`, and their places are moved with them."""
    at = fields[Field.END.value, first - 1] if first else 0
    for index in range(first, first + count):
        start = fields[Field.KEY_START.value, index]
        end = fields[Field.END.value, index]
        for place in range(Field.KEY_START.value, Field.END.value + 1):
            fields[place, index] += at - start
        at = copy_bytes(source[start:end], target, at)
