"""Moves records from the input topics to an internal one that is keyed by entity, in time order and exactly once.

An entity's records may be in any input partition, so one worker merges them all: the owner of partition 0. The moved
records and the input positions go in that partition's transactions, so its fence and its recovery cover them too.
"""

import math
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer, TopicPartition
from numpy.typing import NDArray

from streamdbn.arrays import Ints
from streamdbn.durations import SECOND
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.rejections import Rejection
from streamdbn.ingest.routing import Routed, Router
from streamdbn.limits import MIB
from streamdbn.worker.changelog import believed
from streamdbn.worker.clock import EndWatch
from streamdbn.worker.context import Context
from streamdbn.worker.kafka import topics
from streamdbn.worker.kafka.patches import gather_for
from streamdbn.worker.kafka.spans import Span, as_messages, records_in
from streamdbn.worker.merging import Merger
from streamdbn.worker.transactions import Transactions

_ORIGIN = "streamdbn.source"
_POLL_MILLISECONDS = 100
_GRACE_SECONDS = 1.0
# The group does not subscribe to the inputs, so Kafka lets its offsets in a quiet one expire.
_REMINDER_SECONDS = 600


class _Waiting:
    """One source's messages that have been routed, and not yet moved."""

    def __init__(self) -> None:
        self.offsets = self.counts = np.zeros(0, np.int64)  # of each message, and of its usable records
        self.keys: list[bytes] = []
        self.values: list[bytes] = []
        self.rejected: list[Rejection] = []

    def add(self, offsets: Ints, routed: Routed) -> None:
        self.offsets = np.append(self.offsets, offsets)
        self.counts = np.append(self.counts, np.bincount(routed.indices, minlength=len(offsets)))
        self.keys += routed.keys
        self.values += routed.values
        self.rejected += routed.rejected


def origin_of(record: Any) -> dict[str, Any] | None:
    """The topic, partition and offset of the message that a re-keyed record was made from."""
    return next((msgspec.json.decode(value) for name, value in record.headers if name == _ORIGIN), None)


class Rekeyer:
    """Owns the input that has been fetched and not moved yet. A source's position is that of its first such message."""

    def __init__(self, context: Context, router: Router, transactions: Transactions) -> None:
        self._context = context
        self._router = router
        self._transactions = transactions
        self._kafka = context.cluster.settings
        self._timing = context.processor.compiled.timing
        self._fetched: dict[TopicPartition, int] = {}
        self._reminded_at = -math.inf
        self._exhausted = False  # whether all that can be read has been fetched
        self._end_watches: dict[TopicPartition, EndWatch] = defaultdict(lambda: EndWatch(_GRACE_SECONDS))
        # The operator takes this much disorder in its stride, so live records need not wait for a quiet partition.
        slack = (self._timing.recent - 1) // 2 * self._timing.slice if self._timing.clock else 0
        leap = (self._timing.recent + 1) * self._timing.slice if self._timing.clock else math.inf
        self._merger: Merger[TopicPartition] = Merger(slack, self._kafka.idle_wait / SECOND, leap)
        self._waiting: dict[TopicPartition, _Waiting] = defaultdict(_Waiting)

    async def run(self, cycle_seconds: Callable[[], float]) -> None:
        """`cycle_seconds` says for how long to gather input, once caught up."""
        try:
            await self._move_forever(cycle_seconds)
        finally:
            self._transactions.end()  # a move may be half made
            self._context.metrics.unrouted.clear()

    async def _move_forever(self, cycle_seconds: Callable[[], float]) -> None:
        async with self._context.cluster.reader(
            fetch_max_wait_ms=_POLL_MILLISECONDS, max_partition_fetch_bytes=MIB
        ) as reader:
            while True:
                await self.step(reader)
                gather_for(reader, cycle_seconds() if self._exhausted else 0)
                await self._transactions.wait_for_room()

    async def step(self, reader: AIOKafkaConsumer) -> None:
        """Fetches once, and moves what can be moved."""
        sources = topics.partitions_of(self._context.topics, self._kafka.inputs)
        if sources != list(self._fetched):
            await self._assign(reader, sources)
        for source, (span,) in (await reader.getmany(timeout_ms=_POLL_MILLISECONDS)).items():
            await self._route(reader, source, span)
        self._release(reader)
        self._remind_group()

    def _remind_group(self) -> None:
        """At the start too, since the former owner may have ended before it gave the group its last positions."""
        now = self._context.clock.monotonic()
        if now >= self._reminded_at + _REMINDER_SECONDS:
            self._reminded_at = now
            for source in self._fetched:
                self._transactions.advance(source, self._transactions.positions[source], urgent=False)

    async def _assign(self, reader: AIOKafkaConsumer, sources: list[TopicPartition]) -> None:
        """At the start, and whenever an input topic gains partitions."""
        known = self._transactions.positions | self._fetched
        held = await self._context.cluster.bounds(*sources)
        self._fetched = {
            each: await self._reconcile(each, known.get(each), own) for each, own in zip(sources, held, strict=True)
        }
        reader.assign(sources)
        for source, position in self._fetched.items():
            reader.seek(source, position)
            self._merger.add(source, [], False, self._context.clock.monotonic())

    async def _reconcile(self, source: TopicPartition, position: int | None, held: range) -> int:
        held = await believed(self._context.cluster, source, position, held)
        return self._transactions.reconcile(source, position, held)

    async def _route(self, reader: AIOKafkaConsumer, source: TopicPartition, span: Span) -> None:
        if span.start != self._fetched[source]:
            (held,) = await self._context.cluster.bounds(source)
            self._fetched[source] = await self._reconcile(source, self._fetched[source], held)
            reader.seek(source, self._fetched[source])
            return
        for records in records_in(span, span.start):
            messages = as_messages(records)
            routed = await self._context.registry.call(partial(self._route_now, messages))
            self._waiting[source].add(messages.positions, routed)
            # Steps of different entities cannot be compared. A message that is wholly rejected goes with the one
            # before.
            times = (
                np.r_[0, routed.times][routed.indices.searchsorted(np.arange(len(records)), "right")]
                if self._timing.clock
                else [1000 * record.timestamp for record in records]
            )
            self._merger.add(source, times, False, self._context.clock.monotonic())
        self._fetched[source] = span.end

    def _route_now(self, messages: Messages) -> Routed:
        routed = self._router.route(messages, round(self._context.clock.unix() * SECOND))
        self._context.processor.reasons.update(self._router.reasons)
        self._router.reasons.clear()
        return routed

    def _release(self, reader: AIOKafkaConsumer) -> None:
        now = self._context.clock.monotonic()
        self._exhausted = True
        for source, position in self._fetched.items():
            end = reader.highwater(source)
            self._merger.add(source, [], self._end_watches[source].keeps_up(position, end, now), now)
            stable = reader.last_stable_offset(source)
            self._exhausted &= stable is not None and position >= stable
            self._context.metrics.unrouted.labels(*source).set(
                max((end or 0) - self._transactions.committed.get(source, 0), 0)
            )
        if taken := self._merger.take(now, self._transactions.allowance.records):
            self._move(taken)
        for source, fetched in self._fetched.items():
            waiting = self._waiting[source].offsets
            if (position := int(waiting[0]) if len(waiting) else fetched) != self._transactions.positions.get(source):
                self._transactions.advance(source, position, urgent=self._exhausted)
            (reader.pause if self._merger.is_full(source) else reader.resume)(source)

    def _move(self, taken: dict[TopicPartition, Ints]) -> None:
        topic = self._context.topics[self._kafka.rekeyed_topic]
        parts = [self._take(source, places) for source, places in taken.items()]
        places, keys, values, origins = map(np.concatenate, zip(*parts, strict=True))
        partitions = np.fromiter(map(zlib.crc32, keys), np.int64, len(keys)) % topic.partitions
        order = np.lexsort((places, partitions))
        for chosen in np.split(order, np.flatnonzero(np.diff(partitions[order])) + 1) if len(order) else []:
            own_keys, own_values, headers = (each[chosen].tolist() for each in (keys, values, origins))
            self._transactions.outbox.add(topic, int(partitions[chosen[0]]), own_keys, own_values, (_ORIGIN, headers))

    def _take(self, source: TopicPartition, places: Ints) -> tuple[NDArray[Any], ...]:
        """Sends the rejections of its first messages, and gives their records' places, keys, values and origins."""
        waiting = self._waiting[source]
        offsets, waiting.offsets = np.split(waiting.offsets, [len(places)])
        counts, waiting.counts = np.split(waiting.counts, [len(places)])
        here = source._asdict()
        due = bisect_right(waiting.rejected, offsets[-1], key=attrgetter("position"))
        rejected = waiting.rejected[:due]
        del waiting.rejected[:due]
        self._transactions.reject(rejected, (here | {"offset": each.position} for each in rejected))
        total = counts.sum()
        origin = msgspec.json.encode(here)[:-1] + b',"offset":%d}'
        columns = (waiting.keys, waiting.values, map(origin.__mod__, offsets.repeat(counts).tolist()))
        taken = [np.fromiter(column, object, total) for column in columns]
        del waiting.keys[:total], waiting.values[:total]
        return places.repeat(counts), *taken
