"""The transactions of one claimed partition. They end for good when one fails, since the producer may be fenced.

A transaction holds the posteriors, the rejections, the changed rows and the input positions, and so all of them or
none: begin; send and await every batch; now and then, the group's offsets; commit.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

from aiokafka import TopicPartition

from streamdbn import limits
from streamdbn.ingest.rejections import Rejection
from streamdbn.worker.changelog import POSITIONS, encode_positions, require_within
from streamdbn.worker.context import Context
from streamdbn.worker.kafka.outbox import Outbox
from streamdbn.worker.kafka.producer import COMMIT_SECONDS, Producer

log = logging.getLogger("streamdbn")

# Behind the input, a commit waits for this much output or this long, since each one rewrites every changed row.
_FULL_BYTES = 16 * limits.MIB
_LONGEST_WAIT_SECONDS = 0.5
# Commits with no rest between them would fill the event loop, and every record would then queue at each of its steps.
_SHORTEST_CYCLE_SECONDS = 0.015
# The group's offsets cost two round trips, which records should seldom wait for.
_IDLE_OFFSET_SECONDS = 1.0
_BUSY_OFFSET_SECONDS = 5.0


class Transactions:
    """Owns what a partition's next transaction will hold, and decides when to commit it.

    Whoever adds messages must `advance` past their cause before awaiting anything.
    """

    def __init__(
        self, context: Context, partition: int, producer: Producer, positions: dict[TopicPartition, int]
    ) -> None:
        self.outbox = Outbox()
        self.positions = positions
        self.committed = dict(positions)
        self.published: dict[TopicPartition, int] = {}  # where a rebuild has taken the position back from
        self.commits = 0
        self.ended = False
        self.allowance = context.allowances[partition]
        self._records = 0  # how much input the next transaction covers
        self._context = context
        self._partition = partition
        self._producer = producer
        self._now = context.clock.monotonic
        # The other workers tell from the offsets of the re-keyed inputs whether time is passing in silence.
        self._offset_seconds = _IDLE_OFFSET_SECONDS if context.upstream and partition == 0 else _BUSY_OFFSET_SECONDS
        self._unreported: set[TopicPartition] = set()  # whose positions the group has not been told
        self._reported_at = 0.0
        self._waiting_since = 0.0
        self._began_at = 0.0
        self._oldest_input = 0  # the Kafka timestamp of the first record in this transaction
        self._wake = asyncio.Event()  # there is something to commit
        self._urgent = asyncio.Event()  # it should not wait for more
        self._room = asyncio.Event()  # the outbox has been emptied
        self._idle = asyncio.Event()  # everything is committed

    def add(self, topic: str, keys: Sequence[bytes | None], values: Sequence[bytes | None]) -> None:
        self.outbox.add(self._context.topics[topic], self._partition, keys, values)

    def reject(self, rejections: Sequence[Rejection], sources: Iterable[Mapping[str, Any]]) -> None:
        topic = self._context.topics[self._context.cluster.settings.rejected_topic]
        keys = [each.key if len(each.key or b"") <= limits.ENTITY_NAME_BYTES else None for each in rejections]
        self.add(topic.name, keys, list(map(Rejection.encode, rejections, sources, repeat(topic.value_bytes))))

    def advance(self, source: TopicPartition, position: int, urgent: bool, input_time: int | None = None) -> None:
        """`urgent` commits at once. `input_time` is the Kafka timestamp of the first record passed."""
        self._records += position - self.positions.get(source, position)
        self.positions[source] = position
        self._oldest_input = self._oldest_input or input_time or 0
        self._unreported.add(source)
        self._request(urgent)

    def expect(self, topic: str) -> None:
        """Asks for a commit at once, which will have messages for this topic by the time that it takes the rows."""
        self.outbox.reserve(self._context.topics[topic], self._partition)
        self._request(urgent=True)

    def _request(self, urgent: bool) -> None:
        if not self._wake.is_set():
            self._waiting_since = self._now()
        self._wake.set()
        self._idle.clear()
        if urgent or self.outbox.bytes > _FULL_BYTES or self._records >= self.allowance.records:
            self._urgent.set()

    def reconcile(self, source: TopicPartition, position: int | None, held: range) -> int:
        """Where to read on from. Left to itself, a consumer would move to the start of the log without a word."""
        if position is None:
            position = self._context.manifest.starts.get(source)
        if position is None:
            return held.start
        require_within(source, position, held)
        if (lost := held.start - position) > 0:
            log.error(
                "INPUT LOST: Kafka deleted %d records of %s (offsets %d to %d) before they were read. Their slices "
                "count as empty. Raise the topic's retention, or add workers.",
                *(lost, f"{source.topic}[{source.partition}]", position, held.start - 1),
            )
            self._context.metrics.lost.inc(lost)
        return max(position, held.start)

    @property
    def has_room(self) -> bool:
        return self.ended or (self.outbox.bytes <= 2 * _FULL_BYTES and self._records < self.allowance.records)

    async def wait_for_room(self) -> None:
        if not self.has_room:
            self._request(urgent=True)  # the allowance may have shrunk since the last request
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
                # Before the next transaction and its deadline begin, since an open one holds up every reader.
                if throttled := self._producer.throttled_seconds():
                    await asyncio.sleep(min(throttled, COMMIT_SECONDS))
                await self._until_due()
                async with asyncio.timeout(COMMIT_SECONDS):
                    await self.commit(add_changed_rows)
        finally:
            self.outbox = Outbox()
            self.ended = True
            self._room.set()
            self._idle.set()

    async def _until_due(self) -> None:
        if not self._wake.is_set() and not self._unreported:
            self._idle.set()
            await self._wake.wait()
        await self._wait(self._wake, self._reported_at + _IDLE_OFFSET_SECONDS)
        await self._wait(self._urgent, self._waiting_since + _LONGEST_WAIT_SECONDS)
        if (rest := self._began_at + _SHORTEST_CYCLE_SECONDS - self._now()) > 0:
            await asyncio.sleep(rest)
        self._began_at = self._now()

    async def _wait(self, event: asyncio.Event, deadline: float) -> None:
        if not event.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(event.wait(), deadline - self._now())

    async def commit(self, add_changed_rows: Callable[[], None]) -> None:
        """One transaction. Beginning waits for the last one's markers, and records that come meanwhile still join."""
        changelog = self._context.cluster.settings.changelog
        began = self._now()
        await self._producer.begin([TopicPartition(changelog, self._partition), *self.outbox.partitions])
        # Nothing is awaited between taking the rows, the positions and the outbox, so they describe one moment.
        add_changed_rows()
        positions = dict(self.positions)
        self.add(changelog, [POSITIONS], [encode_positions(positions)])
        outbox, self.outbox = self.outbox, Outbox()
        oldest_input, self._oldest_input = self._oldest_input, 0
        records, self._records = self._records, 0
        offsets = self._take_offsets()
        self._wake.clear()
        self._urgent.clear()
        self._room.set()
        try:
            await self._producer.commit(outbox, offsets)
        except BaseException:  # the deadline comes as a cancellation
            self.allowance.note_failure(records, self._now() - began)
            raise
        self.allowance.note_commit(records, self._now() - began + self._producer.throttled_seconds())
        self.committed = positions
        self.commits += 1
        self._context.metrics.committed(oldest_input)

    def _take_offsets(self) -> dict[TopicPartition, int]:
        """Those to give the group in this transaction, if it is time."""
        if self._wake.is_set() and self._now() < self._reported_at + self._offset_seconds:
            return {}
        offsets = {source: max(self.positions[source], self.published.get(source, 0)) for source in self._unreported}
        self._unreported = set()
        self._reported_at = self._now()
        return offsets
