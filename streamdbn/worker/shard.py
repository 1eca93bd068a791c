"""One claimed partition. It is valid only until its producer is fenced, so any failed commit ends it.

A transaction holds the posteriors, the rejections, the changed rows and the position, and so all of them or none:
begin; send and await every batch; now and then, the group's offset; commit.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from aiokafka import AIOKafkaProducer, TopicPartition

from streamdbn import limits
from streamdbn.errors import BrokerError
from streamdbn.operator.tracker import Tracker
from streamdbn.records.decoding import Messages
from streamdbn.records.processor import Output, Processor
from streamdbn.worker.changelog import MANIFEST, POSITION, read_changelog, records_in
from streamdbn.worker.cluster import Cluster
from streamdbn.worker.expiry import Expiry
from streamdbn.worker.hooks import Span
from streamdbn.worker.manifest import Manifest, decode_manifest
from streamdbn.worker.metrics import Metrics
from streamdbn.worker.outbox import Outbox
from streamdbn.worker.topics import Topics

log = logging.getLogger("streamdbn")

COMMIT_SECONDS = 30
# Behind the input, a commit waits for this much output or this long, since each one rewrites every changed row.
_FULL_BYTES, _LONGEST_WAIT_SECONDS = 16 * limits.MIB, 0.5
# The group's offset only serves lag monitors, and costs two round trips.
_OFFSET_SECONDS = 1.0


@dataclass
class Context:
    """What every shard of a worker shares."""

    cluster: Cluster
    topics: Topics
    manifest: Manifest
    processor: Processor
    metrics: Metrics


def as_messages(records: list[Any]) -> Messages:
    keys, values = [record.key for record in records], [record.value or b"" for record in records]
    first, last = records[0].offset, records[-1].offset
    offsets = np.arange(first, last + 1) if last - first < len(records) else np.array([r.offset for r in records])
    return Messages(values, offsets, keys, lambda index: records[index].timestamp)


class Shard:
    def __init__(self, context: Context, source: TopicPartition, producer: AIOKafkaProducer) -> None:
        self.source, self.tracker = source, Tracker(context.processor.core)
        self.position = self.committed = self.commits = 0
        self._context, self._producer, self._kafka = context, producer, context.cluster.settings
        self._outbox = Outbox()
        expire = context.processor.core.config.time
        self._expiry = Expiry(self.tracker, expire.expire_slices) if expire.expire else None
        self._offset_sent, self._offset_sent_at, self._waiting_since, self._oldest_input = -1, 0.0, 0.0, 0
        self._wake, self._urgent, self._room, self._idle = (asyncio.Event() for _ in range(4))
        self._room.set()

    async def recover(self) -> None:
        """The producer has started, which fenced the former owner and ended its transaction. So the changelog is final."""
        context, changelog = self._context, TopicPartition(self._kafka.changelog, self.source.partition)
        stored, available = await context.cluster.bounds(changelog, self.source)
        rows, position, manifest = await read_changelog(context.cluster, changelog, stored)
        if manifest and not context.manifest.keeps_rows_of(before := decode_manifest(manifest)):
            self._add(self._kafka.changelog, [entity.encode() for entity in rows], [None] * len(rows))
            rows, position = {}, position if before.input == self.source.topic else None
        if manifest != context.manifest.encode():
            self._add(self._kafka.changelog, [MANIFEST], [context.manifest.encode()])
        self.tracker.restore(rows)
        self.position = self.committed = available.start if position is None else position
        self.check_input(available)
        self._hurry()

    def check_input(self, available: range) -> None:
        """Left to itself, the consumer would move to the start of the log without a word."""
        where = f"{self.source.topic}[{self.source.partition}]"
        if self.position > available.stop:
            raise BrokerError(
                f"{where} ends at offset {available.stop}, but this app has read it up to {self.position}: the topic "
                "was recreated or cut short. Use a new `kafka.app` to read it from its start."
            )
        if (lost := available.start - self.position) > 0:
            log.error(
                "INPUT LOST: Kafka deleted %d records of %s (offsets %d to %d) before they were read. Their slices "
                "count as empty. Raise the topic's retention, or add workers.",
                *(lost, where, self.position, available.start - 1),
            )
            self._context.metrics.lost.inc(lost)
            self.position = available.start
            self._hurry()

    async def apply(self, span: Span) -> None:
        """The span starts at or before the position. Waits while too much output is uncommitted."""
        if not self._wake.is_set():
            self._waiting_since = time.monotonic()
        for records in records_in(span, self.position):
            self._process(records)
            if self._outbox.bytes > _FULL_BYTES:
                self._hurry()
            if self._outbox.bytes > 2 * _FULL_BYTES:
                self._room.clear()
                await self._room.wait()
        self.position = max(self.position, span.end)
        self._wake.set()
        self._idle.clear()
        if span.caught_up:
            self._hurry()

    def _process(self, records: list[Any]) -> None:
        messages = as_messages(records)
        self._queue(
            messages.keys or [], self._context.processor.process(self.tracker, messages, time.time_ns() // 1000)
        )
        self.position, self._oldest_input = records[-1].offset + 1, self._oldest_input or records[0].timestamp or 0

    def _queue(self, keys: Sequence[Any], output: Output) -> None:
        topics, start = self._context.topics, 0
        causes = np.concatenate(output.causes) if output.causes else np.zeros(0, np.int64)
        if not np.array_equal(causes, np.arange(len(keys))):
            keys = list(map(keys.__getitem__, causes.tolist()))
        for block in output.blocks:
            lines = block.records()
            own, start = keys[start : start + len(lines)], start + len(lines)
            self._outbox.add(
                topics[self._kafka.output], self.source.partition, own, lines, len(block.text) + sum(map(len, own))
            )
        room, place = topics[self._kafka.rejected_topic].value_bytes, self.source._asdict()
        self._add(
            self._kafka.rejected_topic,
            [each.key if len(each.key or b"") <= limits.ENTITY_NAME_BYTES else None for each in output.rejected],
            [each.encode({**place, "offset": each.position}, room) for each in output.rejected],
        )

    def _add(self, topic: str, keys: list[Any], values: list[Any]) -> None:
        self._outbox.add_all(self._context.topics[topic], self.source.partition, keys, values)

    def _hurry(self) -> None:
        self._wake.set()
        self._urgent.set()
        self._idle.clear()

    async def commit_forever(self) -> None:
        try:
            while True:
                await self._until_due()
                async with asyncio.timeout(COMMIT_SECONDS):
                    await self._commit()
        finally:
            self._outbox = Outbox()
            self._room.set()
            self._idle.set()

    async def _until_due(self) -> None:
        if not self._wake.is_set() and self._offset_sent == self.committed:
            self._idle.set()
            await self._wake.wait()
        await _wait(self._wake, self._offset_sent_at + _OFFSET_SECONDS)
        await _wait(self._urgent, self._waiting_since + _LONGEST_WAIT_SECONDS)

    async def _commit(self) -> None:
        # No await comes between taking the rows, the position and the outbox, so they describe one moment.
        changes, position, oldest = self.tracker.take_changes(), self.position, self._oldest_input
        if self._expiry and (forgotten := self._expiry.sweep(changes)):
            changes |= self.tracker.take_changes()
            self._context.metrics.expired.inc(forgotten)
        self._add(self._kafka.changelog, [*map(str.encode, changes), POSITION], [*changes.values(), b"%d" % position])
        outbox, self._outbox, self._oldest_input = self._outbox, Outbox(), 0
        del changes
        self._wake.clear()
        self._urgent.clear()
        self._room.set()
        await self._producer.begin_transaction()
        await outbox.send(self._producer)
        if time.monotonic() >= self._offset_sent_at + _OFFSET_SECONDS or position == self.committed:
            # After the records: sent side by side, the broker makes the records wait and try again.
            await self._producer.send_offsets_to_transaction({self.source: position}, self._kafka.app)
            self._offset_sent, self._offset_sent_at = position, time.monotonic()
        await self._producer.commit_transaction()
        self.committed, self.commits = position, self.commits + 1
        self._context.metrics.committed(oldest)

    async def flush(self) -> None:
        """Returns once everything applied is committed, or the shard has ended."""
        if not self._idle.is_set():
            self._offset_sent_at = 0.0
            self._hurry()
            await self._idle.wait()


async def _wait(event: asyncio.Event, deadline: float) -> None:
    if not event.is_set():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(event.wait(), deadline - time.monotonic())
