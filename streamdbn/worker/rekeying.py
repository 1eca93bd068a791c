"""Moves records from the input topics to an internal one that is keyed by entity, in time order and exactly once.

An entity's records may be in any input partition, so one worker merges them all: the owner of partition 0. The moved
records and the input positions go in that partition's transactions, so its fence and its recovery cover them too.
"""

import time
import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer, TopicPartition

from streamdbn.durations import SECOND
from streamdbn.limits import MIB
from streamdbn.records.rejections import Rejection
from streamdbn.records.routing import Routed, Router
from streamdbn.worker.context import Context
from streamdbn.worker.hooks import Span
from streamdbn.worker.merging import Merger
from streamdbn.worker.spans import as_messages, records_in
from streamdbn.worker.transactions import Transactions

_ORIGIN = "streamdbn.source"
_POLL_MILLISECONDS = 100


class _Message(msgspec.Struct, gc=False):
    source: TopicPartition
    offset: int
    keys: list[bytes]
    values: list[bytes]
    rejected: Sequence[Rejection]


def origin_of(record: Any) -> dict[str, Any] | None:
    """The topic, partition and offset of the message that a re-keyed record was made from."""
    return next((msgspec.json.decode(value) for name, value in record.headers if name == _ORIGIN), None)


class Rekeyer:
    def __init__(self, context: Context, router: Router, transactions: Transactions) -> None:
        self._context, self._router, self._transactions = context, router, transactions
        self._kafka, self._timing = context.cluster.settings, context.processor.core.timing
        self._fetched: dict[TopicPartition, int] = {}
        # The operator takes this much disorder in its stride, so live records need not wait for a quiet partition.
        slack = (self._timing.reorder - 1) // 2 * self._timing.slice if self._timing.clock else 0
        self._merger: Merger[_Message] = Merger(slack, self._kafka.idle_wait / SECOND)

    async def run(self) -> None:
        # The former owner may have ended before it gave the group its last positions.
        for source, position in list(self._transactions.positions.items()):
            self._transactions.advance(source, position, urgent=False)
        async with self._context.cluster.reader(
            fetch_max_wait_ms=_POLL_MILLISECONDS, max_partition_fetch_bytes=MIB
        ) as reader:
            while True:
                if (sources := self._sources()) != list(self._fetched):
                    await self._assign(reader, sources)
                for source, (span,) in (await reader.getmany(timeout_ms=_POLL_MILLISECONDS)).items():
                    await self._route(reader, source, span)
                self._release(reader)
                await self._transactions.wait_for_room()

    def _sources(self) -> list[TopicPartition]:
        return [
            TopicPartition(name, k) for name in self._kafka.inputs for k in range(self._context.topics[name].partitions)
        ]

    async def _assign(self, reader: AIOKafkaConsumer, sources: list[TopicPartition]) -> None:
        """At the start, and whenever an input topic gains partitions."""
        known = self._transactions.positions | self._fetched
        held = await self._context.cluster.bounds(*sources)
        self._fetched = {
            each: self._transactions.reconcile(each, known.get(each), own)
            for each, own in zip(sources, held, strict=True)
        }
        reader.assign(sources)
        for source, position in self._fetched.items():
            reader.seek(source, position)
            self._merger.add(source, [], [], False, time.monotonic())

    async def _route(self, reader: AIOKafkaConsumer, source: TopicPartition, span: Span) -> None:
        if span.start != self._fetched[source]:
            (held,) = await self._context.cluster.bounds(source)
            self._fetched[source] = self._transactions.reconcile(source, self._fetched[source], held)
            reader.seek(source, self._fetched[source])
            return
        for records in records_in(span, span.start):
            routed = await self._context.registry.call(partial(self._route_now, records))
            rejected = defaultdict(list)
            for rejection in routed.rejected:
                rejected[rejection.position].append(rejection)
            bounds = routed.indices.searchsorted(np.arange(len(records) + 1))
            messages = [
                _Message(
                    source,
                    record.offset,
                    routed.keys[start:end],
                    routed.values[start:end],
                    rejected.get(record.offset, ()),
                )
                for record, (start, end) in zip(records, pairwise(bounds.tolist()), strict=True)
            ]
            # Steps of different entities cannot be compared. A message that is wholly rejected goes with the one
            # before.
            times = (
                np.r_[0, routed.times][bounds[1:]].tolist()
                if self._timing.clock
                else [1000 * r.timestamp for r in records]
            )
            self._merger.add(source, messages, times, False, time.monotonic())
        self._fetched[source] = span.end

    def _route_now(self, records: list[Any]) -> Routed:
        routed = self._router.route(as_messages(records), time.time_ns() // 1000)
        self._context.processor.reasons.update(self._router.reasons)
        self._router.reasons.clear()
        return routed

    def _release(self, reader: AIOKafkaConsumer) -> None:
        now, caught_up = time.monotonic(), True
        for source, position in self._fetched.items():
            end = reader.last_stable_offset(source)
            self._merger.add(source, [], [], at_end := end is not None and position >= end, now)
            caught_up &= at_end
            self._context.metrics.unrouted.labels(*source).set(
                max((end or 0) - self._transactions.committed.get(source, 0), 0)
            )
        self._move(self._merger.take(now))
        for source, fetched in self._fetched.items():
            waiting = self._merger.first_waiting(source)
            if (position := waiting.offset if waiting else fetched) != self._transactions.positions.get(source):
                self._transactions.advance(source, position, caught_up)
            (reader.pause if self._merger.is_full(source) else reader.resume)(source)

    def _move(self, messages: list[_Message]) -> None:
        topic = self._context.topics[self._kafka.rekeyed_topic]
        # Only the offset differs between the origins of one source's messages.
        forms = {source: msgspec.json.encode(source._asdict())[:-1] + b',"offset":%d}' for source in self._fetched}
        origins = [forms[message.source] % message.offset for message in messages]
        for message, origin in zip(messages, origins, strict=True):
            for rejection in message.rejected:
                self._transactions.reject(rejection, msgspec.json.decode(origin))
        keys = [key for message in messages for key in message.keys]
        values = [value for message in messages for value in message.values]
        headers = [origin for message, origin in zip(messages, origins, strict=True) for _ in message.keys]
        partitions = np.fromiter(map(zlib.crc32, keys), np.int64, len(keys)) % topic.partitions
        for partition in np.unique(partitions).tolist():
            chosen = np.flatnonzero(partitions == partition).tolist()
            own_keys, own_values, own_headers = (
                list(map(each.__getitem__, chosen)) for each in (keys, values, headers)
            )
            self._transactions.outbox.add(topic, partition, own_keys, own_values, (_ORIGIN, own_headers))
