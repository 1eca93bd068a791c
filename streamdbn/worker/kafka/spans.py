"""From fetched spans to records, and to the messages that the operator takes."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import Any

import numpy as np
from aiokafka import TopicPartition

from streamdbn.ingest.messages import Messages
from streamdbn.worker.kafka.cluster import Cluster
from streamdbn.worker.kafka.hooks import Span

_PATIENCE_SECONDS = 90  # longer than an abandoned transaction can stay open
_RECORDS_AT_ONCE = 4096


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
    keys, values = [record.key for record in records], [record.value or b"" for record in records]
    first, last = records[0].offset, records[-1].offset
    offsets = np.arange(first, last + 1) if last - first < len(records) else np.array([r.offset for r in records])
    return Messages(values, offsets, keys, lambda index: records[index].timestamp, lambda index: records[index].headers)


async def read_records(cluster: Cluster, partition: TopicPartition, offsets: range) -> AsyncIterator[list[Any]]:
    """Goes by the consumer's position, not by the last record: the last offset may be a marker or an aborted record."""
    if not offsets:
        return
    async with cluster.reader() as reader:
        reader.assign([partition])
        reader.seek(partition, position := offsets.start)
        while position < offsets.stop:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while not (fetched := await reader.getmany(timeout_ms=1000)):
                    pass
            (span,) = fetched[partition]
            position = span.end
            for records in records_in(span, span.start):
                yield records
