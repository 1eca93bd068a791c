"""Reads the keys and values of fetched batches as columns, with no Python object for each record."""

import struct
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from aiokafka import errors
from aiokafka.record.default_records import DefaultRecordBase
from aiokafka.record.memory_records import MemoryRecords
from crc32c import crc32c

from streamdbn.arrays import Bytes, Records, int_fields
from streamdbn.native.jit import entry, inline
from streamdbn.native.varints import get_varint
from streamdbn.tracking.stored.columns import NULL, Column
from streamdbn.worker.kafka.spans import Span

_HEADER = DefaultRecordBase.HEADER_STRUCT
_FRONT = struct.Struct(">qiib")  # a batch's first offset, length, leader's epoch and magic, in every format
_MAGIC = 2
_NOT_PLAIN = DefaultRecordBase.CODEC_MASK | DefaultRecordBase.CONTROL_MASK
_PLACE = int_fields("base_offset", "start", "end", "count")  # of a batch's records
_DAMAGED = -1


class Fetched:
    """Stands in for aiokafka's MemoryRecords, which hides its bytes. It gives a PlainBatch wherever it can."""

    def __init__(self, data: bytes) -> None:
        self._data = memoryview(data)
        self._at = 0

    def size_in_bytes(self) -> int:
        return len(self._data)

    def has_next(self) -> bool:
        """A fetch may end with a part of a batch."""
        return self._at + _FRONT.size <= len(self._data) and self._next_end() <= len(self._data)

    def next_batch(self) -> Any:
        start = self._at
        self._at = self._next_end()
        _, _, _, magic = _FRONT.unpack_from(self._data, start)
        if magic == _MAGIC and self._at - start >= _HEADER.size:
            batch = PlainBatch(self._data, start, self._at)
            if not batch.attributes & _NOT_PLAIN:
                return batch
        return _aiokafkas(self._data[start : self._at])

    def _next_end(self) -> int:
        _, length, _, _ = _FRONT.unpack_from(self._data, self._at)
        end: int = self._at + DefaultRecordBase.AFTER_LEN_OFFSET + length
        if end < self._at + _FRONT.size:
            raise errors.CorruptRecordException(f"A batch cannot have a length of {length}")
        return end


def _aiokafkas(batch: memoryview) -> Any:
    return MemoryRecords(batch.tobytes()).next_batch()


class PlainBatch:
    """A batch of records that is not compressed. It can be used as aiokafka's own can."""

    is_control_batch = False

    def __init__(self, fetched: memoryview, start: int, end: int) -> None:
        self.fetched = fetched
        self._own = fetched[start:end]
        header = _HEADER.unpack_from(self._own)
        self.base_offset, _, _, _, self._checksum, self.attributes, last, _, _, self.producer_id, _, _, count = header
        self.next_offset = self.base_offset + last + 1
        self.is_transactional = bool(self.attributes & DefaultRecordBase.TRANSACTIONAL_MASK)
        self.place = (self.base_offset, start + _HEADER.size, end, count)

    def validate_crc(self) -> bool:
        return bool(crc32c(self._own[DefaultRecordBase.ATTRIBUTES_OFFSET :]) == self._checksum)

    def __iter__(self) -> Iterator[Any]:
        records: Iterator[Any] = iter(_aiokafkas(self._own))
        return records


def columns_of(records: Sequence[Any]) -> tuple[Column, Column]:
    """Their keys and their values."""
    return Column.of([record.key for record in records]), Column.of([record.value for record in records])


def columns_in(span: Span) -> Iterator[tuple[Column, Column]]:
    """The keys and values of its records, a part at a time."""
    for are_plain, batches in groupby(span.batches, key=lambda batch: isinstance(batch, PlainBatch)):
        if are_plain:
            yield _plain_columns(list(batches), span.start)
        else:
            for batch in batches:
                yield columns_of([record for record in batch if record.offset >= span.start])


def warm_up() -> None:
    keys, values = columns_of([])
    _unframe(np.zeros(0, _PLACE), 0, keys, values)


def _plain_columns(batches: list[PlainBatch], first_offset: int) -> tuple[Column, Column]:
    # A copy, since compiled code would be compiled a second time for an array that is read-only.
    text = np.frombuffer(batches[0].fetched, np.uint8).copy()
    places = np.array([batch.place for batch in batches], _PLACE)
    numbers = np.empty((4, places["count"].clip(0, len(text)).sum()), np.int64)
    keys = Column(text, numbers[0], numbers[1])
    values = Column(text, numbers[2], numbers[3])
    count = _unframe(places, first_offset, keys, values)
    if count == _DAMAGED:
        raise errors.CorruptRecordException(f"The records from offset {first_offset} on do not fit their batches")
    return keys.select(slice(count)), values.select(slice(count))


@inline
def _take_field(record: Bytes, at: int, column: Column, index: int) -> int:
    """Returns the place after it, which is past the record's end if that is damaged."""
    length, at = get_varint(record, at)
    column.starts[index] = at
    column.lengths[index] = length
    return at + max(length, 0) if NULL <= length <= len(record) else len(record) + 1


@entry
def _unframe(places: Records, first_offset: int, keys: Column, values: Column) -> int:
    """Notes where each record's key and value are in the text, and returns how many it has noted, or _DAMAGED."""
    count = 0
    for place in places:
        at = place.start
        for _ in range(place.count):
            length, at = get_varint(keys.text, at)
            if not 0 < length <= place.end - at:
                return _DAMAGED
            record = keys.text[: at + length]
            _, at = get_varint(record, at + 1)  # its attributes and timestamp
            offset, at = get_varint(record, at)
            at = _take_field(record, at, keys, count)
            at = _take_field(record, at, values, count)
            if at > len(record):
                return _DAMAGED
            at = len(record)
            count += place.base_offset + offset >= first_offset
    return count
