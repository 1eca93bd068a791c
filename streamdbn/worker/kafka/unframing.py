"""Finds the batches in fetched bytes, and the records in those batches."""

import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
from aiokafka import TopicPartition, codec, errors
from aiokafka.record.default_records import DefaultRecordBase, DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from crc32c import crc32c

from streamdbn.arrays import Bytes, Ints, Records, int_fields
from streamdbn.native.jit import entry, inline
from streamdbn.native.varints import get_varint
from streamdbn.worker.kafka.record_columns import NO_TIMESTAMP, Field, RecordColumns, find_item

_HEADER = DefaultRecordBase.HEADER_STRUCT
_FRONT = struct.Struct(">qiib")  # a batch's first offset, length, leader's epoch and magic, in every format
_MAGIC = 2
_NO_PRODUCER = {"is_transactional": False, "producer_id": -1, "producer_epoch": -1, "base_sequence": -1}
_BROKERS_TIME = DefaultRecordBase.TIMESTAMP_TYPE_MASK
_DECOMPRESSORS: dict[int, Callable[[Any], Any]] = {
    DefaultRecordBase.CODEC_GZIP: codec.gzip_decode,
    DefaultRecordBase.CODEC_SNAPPY: lambda body: codec.snappy_decode(bytes(body)),
    DefaultRecordBase.CODEC_LZ4: lambda body: codec.lz4_decode(bytes(body)),
    DefaultRecordBase.CODEC_ZSTD: lambda body: codec.zstd_decode(bytes(body)),
}
_PLACE = int_fields("base_offset", "attributes", "first_time", "last_time", "count", "end")  # of a batch in the text


class FetchedBatch(msgspec.Struct, gc=False):
    """One that has not been read. Going through it gives aiokafka's records."""

    data: memoryview
    base_offset: int
    next_offset: int
    attributes: int
    first_time: int
    last_time: int
    producer_id: int
    count: int  # of its records

    @property
    def is_marker(self) -> bool:
        return bool(self.attributes & DefaultRecordBase.CONTROL_MASK)

    @property
    def is_transactional(self) -> bool:
        return bool(self.attributes & DefaultRecordBase.TRANSACTIONAL_MASK)

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        records: Iterator[Any] = iter(MemoryRecords(bytes(self.data)).next_batch())
        return records


def begins_with_batch(fetched: memoryview) -> bool:
    """A whole one."""
    if len(fetched) < _FRONT.size:
        return False
    _, length, _, _ = _FRONT.unpack_from(fetched)
    return bool(DefaultRecordBase.AFTER_LEN_OFFSET + length <= len(fetched))


def batches_in(partition: TopicPartition, fetched: bytes | memoryview) -> Iterator[FetchedBatch]:
    """Their records have passed the checksum. A fetch may end with a part of a batch, which is left out."""
    data = memoryview(fetched)
    start = 0
    while start + _FRONT.size <= len(data):
        offset, length, _, magic = _FRONT.unpack_from(data, start)
        end = start + DefaultRecordBase.AFTER_LEN_OFFSET + length
        if end > len(data):
            return
        if end - start < (_HEADER.size if magic == _MAGIC else _FRONT.size):
            raise _damage(partition, f"has a batch of {length} bytes", offset)
        own = data[start:end] if magic == _MAGIC else _in_todays_format(partition, offset, data[start:end])
        header = _HEADER.unpack_from(own)
        offset, _, _, _, checksum, attributes, last, first_time, last_time, producer, _, _, count = header
        is_marker = attributes & DefaultRecordBase.CONTROL_MASK
        if not is_marker and checksum != crc32c(own[DefaultRecordBase.ATTRIBUTES_OFFSET :]):
            raise _damage(partition, "fails its checksum", offset)
        yield FetchedBatch(own, offset, offset + last + 1, attributes, first_time, last_time, producer, max(count, 0))
        start = end


def _in_todays_format(partition: TopicPartition, offset: int, data: memoryview) -> memoryview:
    """Of messages from before Kafka 0.11, which a log may still hold."""
    messages = MemoryRecords(bytes(data)).next_batch()
    if not messages.validate_crc():
        raise _damage(partition, "fails its checksum", offset)
    records = list(messages)
    base = records[0].offset
    builder = DefaultRecordBatchBuilder(_MAGIC, DefaultRecordBase.CODEC_NONE, batch_size=2**31 - 1, **_NO_PRODUCER)
    for record in records:
        builder.append(record.offset - base, record.timestamp or NO_TIMESTAMP, record.key, record.value, [])
    return memoryview(base.to_bytes(8) + builder.build()[8:])


def _damage(partition: TopicPartition, fault: str, offset: int) -> Exception:
    error: Exception = errors.CorruptRecordException(
        f"{partition.topic}[{partition.partition}] {fault} at offset {offset}"
    )
    return error


def unframe(batches: Sequence[FetchedBatch]) -> RecordColumns:
    """All their records. They may be of several partitions."""
    bodies = list(map(_body_of, batches))
    ends = accumulate(map(len, bodies))
    places = [
        (batch.base_offset, batch.attributes, batch.first_time, batch.last_time, batch.count, end)
        for batch, end in zip(batches, ends, strict=True)
    ]
    text = np.frombuffer(bytearray().join(bodies), np.uint8)
    # A damaged count asks for no more room than the text could fill.
    fields = np.empty((len(Field), min(sum(map(len, batches)), len(text))), np.int64)
    sound = _unframe(text, np.array(places, _PLACE), fields)
    if sound < len(batches):
        offset = batches[sound].base_offset
        raise errors.CorruptRecordException(f"The records at offset {offset} do not fit their batch")
    return RecordColumns(text, fields)


def _body_of(batch: FetchedBatch) -> Any:
    body = batch.data[_HEADER.size :]
    if not (compression := batch.attributes & DefaultRecordBase.CODEC_MASK):
        return body
    if compression not in _DECOMPRESSORS:
        raise errors.UnsupportedCodecError(f"The batch at offset {batch.base_offset} has the codec {compression}")
    return _DECOMPRESSORS[compression](body)


def warm_up() -> None:
    """Loads or compiles the machine code now, so that the first record does not wait for it."""
    records = RecordColumns.copied([unframe([])])
    records.headers.names.tolist()


@inline
def _find_contents(record: Bytes, at: int, fields: Ints, index: int) -> bool:
    """Its key, its value and its headers. Says whether they are within the record."""
    key_start, key_length, at = find_item(record, at)
    value_start, value_length, at = find_item(record, at)
    header_count, at = get_varint(record, at)
    fields[Field.KEY_START.value, index] = key_start
    fields[Field.KEY_LENGTH.value, index] = key_length
    fields[Field.VALUE_START.value, index] = value_start
    fields[Field.VALUE_LENGTH.value, index] = value_length
    fields[Field.HEADER_COUNT.value, index] = header_count
    fields[Field.HEADERS_START.value, index] = at
    fields[Field.END.value, index] = len(record)
    return 0 <= header_count <= len(record) - at


@entry
def _unframe(text: Bytes, places: Records, fields: Ints) -> int:
    """Returns how many batches come before the first that is damaged."""
    index = 0
    at = 0
    for number in range(len(places)):
        place = places[number]
        for _ in range(place.count):
            length, at = get_varint(text, at)
            if not 0 < length <= place.end - at:
                return number
            record = text[: at + length]
            time, at = get_varint(record, at + 1)  # after its attributes
            offset, at = get_varint(record, at)
            stamped_by_broker = place.attributes & _BROKERS_TIME
            fields[Field.TIMESTAMP.value, index] = place.last_time if stamped_by_broker else place.first_time + time
            fields[Field.OFFSET.value, index] = place.base_offset + offset
            if not _find_contents(record, at, fields, index):
                return number
            at = len(record)
            index += 1
        at = place.end
    return len(places)
