"""The transactions of one claimed partition. They end for good when one fails, since the producer may be fenced.

A transaction holds the posteriors, the rejections, the changed rows and the input positions, and so all of them or
none: begin; send and await every batch; now and then, the group's offsets; commit.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition

from streamdbn import limits
from streamdbn.errors import BrokerError
from streamdbn.ingest.rejections import Rejection
from streamdbn.worker.changelog import POSITIONS, encode_positions
from streamdbn.worker.context import Context
from streamdbn.worker.kafka import hooks
from streamdbn.worker.kafka.outbox import Outbox

log = logging.getLogger("streamdbn")

COMMIT_SECONDS = 30
# Behind the input, a commit waits for this much output or this long, since each one rewrites every changed row.
_FULL_BYTES, _LONGEST_WAIT_SECONDS = 16 * limits.MIB, 0.5
# Commits with no rest between them would fill the event loop, and every record would then queue at each of its steps.
_SHORTEST_CYCLE_SECONDS = 0.015
# The group's offsets only serve lag monitors, and cost two round trips, which records should seldom wait for.
_IDLE_OFFSET_SECONDS, _BUSY_OFFSET_SECONDS = 1.0, 5.0


class Transactions:
    """Whoever adds messages must `advance` past their cause before awaiting anything."""

    def __init__(
        self, context: Context, partition: int, producer: AIOKafkaProducer, positions: dict[TopicPartition, int]
    ) -> None:
        self.outbox, self.positions, self.committed = Outbox(), positions, dict(positions)
        self.commits, self.ended = 0, False
        self._context, self._partition, self._producer = context, partition, producer
        self._unreported: set[TopicPartition] = set()
        self._reported_at, self._waiting_since, self._began_at, self._oldest_input = 0.0, 0.0, 0.0, 0
        self._wake, self._urgent, self._room, self._idle = (asyncio.Event() for _ in range(4))

    def add(self, topic: str, keys: Sequence[bytes | None], values: Sequence[bytes | None]) -> None:
        self.outbox.add(self._context.topics[topic], self._partition, keys, values)

    def reject(self, rejections: Sequence[Rejection], sources: Iterable[Mapping[str, Any]]) -> None:
        topic = self._context.topics[self._context.cluster.settings.rejected_topic]
        keys = [each.key if len(each.key or b"") <= limits.ENTITY_NAME_BYTES else None for each in rejections]
        self.add(topic.name, keys, list(map(Rejection.encode, rejections, sources, repeat(topic.value_bytes))))

    def advance(self, source: TopicPartition, position: int, urgent: bool, input_time: int | None = None) -> None:
        """`urgent` commits at once. `input_time` is the Kafka timestamp of the first record passed."""
        self.positions[source], self._oldest_input = position, self._oldest_input or input_time or 0
        self._unreported.add(source)
        self._request(urgent)

    def expect(self, topic: str) -> None:
        """Asks for a commit at once, which will have messages for this topic by the time that it takes the rows."""
        self.outbox.reserve(self._context.topics[topic], self._partition)
        self._request(urgent=True)

    def _request(self, urgent: bool) -> None:
        if not self._wake.is_set():
            self._waiting_since = time.monotonic()
        self._wake.set()
        self._idle.clear()
        if urgent or self.outbox.bytes > _FULL_BYTES:
            self._urgent.set()

    def reconcile(self, source: TopicPartition, position: int | None, held: range) -> int:
        """Where to read on from. Left to itself, a consumer would move to the start of the log without a word."""
        where = f"{source.topic}[{source.partition}]"
        if position is None:
            return held.start
        if position > held.stop:
            raise BrokerError(
                f"{where} ends at offset {held.stop}, but this app has read it up to {position}: the topic "
                "was recreated or cut short. Use a new `kafka.app` to read it from its start."
            )
        if (lost := held.start - position) > 0:
            log.error(
                "INPUT LOST: Kafka deleted %d records of %s (offsets %d to %d) before they were read. Their slices "
                "count as empty. Raise the topic's retention, or add workers.",
                *(lost, where, position, held.start - 1),
            )
            self._context.metrics.lost.inc(lost)
        return max(position, held.start)

    async def wait_for_room(self) -> None:
        if self.outbox.bytes > 2 * _FULL_BYTES and not self.ended:
            self._room.clear()
            await self._room.wait()

    async def flush(self) -> None:
        """Returns once everything so far is committed, or the transactions have ended."""
        if not self._idle.is_set() and not self.ended:
            self._reported_at = 0.0
            self._wake.set()
            self._urgent.set()
            await self._idle.wait()

    async def commit_forever(self, add_changed_rows: Callable[[], None]) -> None:
        try:
            while True:
                await self._until_due()
                async with asyncio.timeout(COMMIT_SECONDS):
                    await self._begin()
                    add_changed_rows()
                    await self._commit()
        finally:
            self.outbox, self.ended = Outbox(), True
            self._room.set()
            self._idle.set()

    async def _until_due(self) -> None:
        if not self._wake.is_set() and not self._unreported:
            self._idle.set()
            await self._wake.wait()
        await _wait(self._wake, self._reported_at + _IDLE_OFFSET_SECONDS)
        await _wait(self._urgent, self._waiting_since + _LONGEST_WAIT_SECONDS)
        if (rest := self._began_at + _SHORTEST_CYCLE_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(rest)
        self._began_at = time.monotonic()

    async def _begin(self) -> None:
        """This waits for the last transaction's markers. Records that come meanwhile still join the new one."""
        await self._producer.begin_transaction()
        changelog = TopicPartition(self._context.cluster.settings.changelog, self._partition)
        await hooks.enlist(self._producer, [changelog, *self.outbox.partitions])

    async def _commit(self) -> None:
        # Nothing is awaited between taking the rows, the positions and the outbox, so they describe one moment.
        kafka, positions, oldest = self._context.cluster.settings, dict(self.positions), self._oldest_input
        self.add(kafka.changelog, [POSITIONS], [encode_positions(positions)])
        outbox, self.outbox, self._oldest_input, offsets = self.outbox, Outbox(), 0, {}
        if time.monotonic() >= self._reported_at + _BUSY_OFFSET_SECONDS or not self._wake.is_set():
            offsets, self._reported_at = {source: positions[source] for source in self._unreported}, time.monotonic()
            self._unreported = set()
        self._wake.clear()
        self._urgent.clear()
        self._room.set()
        await outbox.send(self._producer)
        if offsets:
            # After the records: sent side by side, the broker makes the records wait and try again.
            await self._producer.send_offsets_to_transaction(offsets, kafka.app)
        await self._producer.commit_transaction()
        self.committed, self.commits = positions, self.commits + 1
        self._context.metrics.committed(oldest)


async def _wait(event: asyncio.Event, deadline: float) -> None:
    if not event.is_set():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(event.wait(), deadline - time.monotonic())
