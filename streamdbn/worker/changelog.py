"""Reads a partition of a compacted topic to its end."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from aiokafka import TopicPartition

from streamdbn.worker.cluster import Cluster
from streamdbn.worker.hooks import Span

# An entity's name is UTF-8, in which this byte never occurs.
POSITION, MANIFEST = b"\xffposition", b"\xffmanifest"
_RESERVED = [key.decode(errors="surrogateescape") for key in (POSITION, MANIFEST)]
_PATIENCE_SECONDS = 90  # longer than an abandoned transaction can stay open
_RECORDS_AT_ONCE = 4096


class Contents(NamedTuple):
    rows: dict[str, bytes]
    position: int | None
    manifest: bytes | None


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


async def read_spans(cluster: Cluster, partition: TopicPartition, offsets: range) -> AsyncIterator[Span]:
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
            yield span


async def read_changelog(cluster: Cluster, partition: TopicPartition, offsets: range) -> Contents:
    rows: dict[str, bytes] = {}
    async for span in read_spans(cluster, partition, offsets):
        for records in records_in(span, span.start):
            keys = [record.key.decode("utf-8", "surrogateescape") for record in records]
            rows.update(zip(keys, map(attrgetter("value"), records), strict=True))
    position, manifest = (rows.pop(key, None) for key in _RESERVED)
    for deleted in [entity for entity, row in rows.items() if row is None]:
        del rows[deleted]
    return Contents(rows, None if position is None else int(position), manifest)


async def read_last(cluster: Cluster, partition: TopicPartition) -> bytes | None:
    (offsets,) = await cluster.bounds(partition)
    spans = [span async for span in read_spans(cluster, partition, offsets)]
    values = [record.value for span in spans for record in chain.from_iterable(span.batches)]
    return values[-1] if values else None
