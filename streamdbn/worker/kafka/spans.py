"""From fetched bytes to spans, to records, and to the messages that the operator takes."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from aiokafka import TopicPartition, errors

from streamdbn.ingest.messages import Messages

_RECORDS_AT_ONCE = 4096
_ABORT = b"\0\0"  # a marker's type, after the version in its key


class Span(NamedTuple):
    """One partition's share of a fetch. It covers the offsets [start, end), markers and aborted records included."""

    start: int
    end: int
    batches: list[Any]  # of committed records; the first may begin before `start`. aiokafka's can be read only once
    exhaustive: bool  # whether it reached the end of what can be read, which an open transaction may cut short


class RecordList(list[Any]):
    """A batch that has been read already. It must not be empty."""

    @property
    def base_offset(self) -> int:
        return int(self[0].offset)


def read_span(
    partition: TopicPartition, fetched: Any, start: int, stable: int, aborted: Iterable[tuple[int, int]] | None
) -> Span:
    """`fetched` is a MemoryRecords. `aborted` has the producer and the first offset of each aborted transaction."""
    to_come = sorted(aborted, key=itemgetter(1), reverse=True) if aborted else []
    aborting: set[int] = set()  # the producers of those that have begun and not ended
    batches = []
    end = start
    while fetched.has_next():
        batch = fetched.next_batch()
        while to_come and to_come[-1][1] <= batch.base_offset:
            aborting.add(to_come.pop()[0])
        if batch.is_control_batch:
            # Compaction can leave a marker with no record, on which aiokafka's own loop raises.
            marker = next(iter(batch), None)
            if marker is not None and marker.key[2:4] == _ABORT:
                aborting.discard(batch.producer_id)
        elif not batch.validate_crc():
            raise errors.CorruptRecordException(
                f"{partition.topic}[{partition.partition}] fails its checksum at offset {batch.base_offset}"
            )
        elif not (aborting and batch.is_transactional and batch.producer_id in aborting):
            batches.append(batch)
        end = batch.next_offset
    return Span(start, end, batches, exhaustive=end >= stable)


def records_in(span: Span, start: int) -> Iterator[list[Any]]:
    """The span's records from the offset `start` on, in lists small enough to stay in the CPU's cache."""
    records: list[Any] = []
    for batch in span.batches:
        records += batch if batch.base_offset >= start else [record for record in batch if record.offset >= start]
        if len(records) >= _RECORDS_AT_ONCE:
            yield records
            records = []
    if records:
        yield records


def as_messages(records: list[Any]) -> Messages:
    """The records may be of several partitions."""
    keys = [record.key for record in records]
    values = [record.value or b"" for record in records]
    offsets = np.array([record.offset for record in records], np.int64)
    return Messages(values, offsets, keys, lambda index: records[index].timestamp, lambda index: records[index].headers)
