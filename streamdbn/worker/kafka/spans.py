"""From fetched bytes to spans, and from spans to their committed records."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from aiokafka import TopicPartition

from streamdbn.worker.kafka.record_columns import RecordColumns
from streamdbn.worker.kafka.unframing import FetchedBatch, batches_in, unframe

_RECORDS_AT_ONCE = 4096
_ABORT = b"\0\0"  # a marker's type, after the version in its key

Batches = Sequence[FetchedBatch | RecordColumns]


class Span(NamedTuple):
    """One partition's share of a fetch. It covers the offsets [start, end), markers and aborted records included."""

    start: int
    end: int
    batches: Batches  # of committed records; the first may begin before `start`. Columns, once they have been sorted
    exhaustive: bool  # whether it reached the end of what can be read, which an open transaction may cut short


def read_span(
    partition: TopicPartition, fetched: memoryview, start: int, stable: int, aborted: Iterable[tuple[int, int]] | None
) -> Span:
    """`aborted` has the producer and the first offset of each aborted transaction."""
    to_come = sorted(aborted, key=itemgetter(1), reverse=True) if aborted else []
    aborting: set[int] = set()  # the producers of those that have begun and not ended
    batches = []
    end = start
    for batch in batches_in(partition, fetched):
        while to_come and to_come[-1][1] <= batch.base_offset:
            aborting.add(to_come.pop()[0])
        is_aborted = batch.producer_id in aborting and batch.is_transactional
        if not (is_aborted or batch.is_marker):
            batches.append(batch)
        # Compaction can leave a marker with no record, on which aiokafka's own loop raises.
        elif is_aborted and batch.is_marker and any(marker.key[2:4] == _ABORT for marker in batch):
            aborting.discard(batch.producer_id)
        end = batch.next_offset
    return Span(start, end, batches, exhaustive=end >= stable)


def records_in(span: Span) -> Iterator[list[Any]]:
    """As aiokafka's objects, for readers that take them one by one. The span must be as it was fetched."""
    for batches in _in_groups(span.batches):
        if records := [record for batch in batches for record in batch if record.offset >= span.start]:  # type: ignore[union-attr]
            yield records


def columns_in(span: Span, start: int) -> Iterator[RecordColumns]:
    """The span's records from the offset `start` on, in parts small enough to stay in the CPU's cache."""
    for batches in _in_groups(span.batches):
        if records := _read(batches).from_offset(start):
            yield records


def columns_of_each(spans: Sequence[Span]) -> list[RecordColumns]:
    """For spans with few records, which cost much less to read together than apart."""
    together = _read([batch for span in spans for batch in span.batches])
    parts = []
    first = 0
    for span in spans:
        count = sum(map(len, span.batches))
        own = together[first : first + count]
        parts.append(own.from_offset(span.start) if count and own.offsets.item(0) < span.start else own)
        first += count
    return parts


def _in_groups(batches: Batches) -> Iterator[Batches]:
    first = 0
    records = 0
    for end, batch in enumerate(batches, 1):
        records += len(batch)
        if records >= _RECORDS_AT_ONCE or end == len(batches):
            yield batches[first:end]
            first = end
            records = 0


def _read(batches: Batches) -> RecordColumns:
    parts: list[RecordColumns] = []
    for kind, group in groupby(batches, type):
        alike: list[Any] = list(group)
        parts += [unframe(alike)] if kind is FetchedBatch else alike
    return RecordColumns.joined(parts)
