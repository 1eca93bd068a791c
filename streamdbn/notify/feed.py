"""One receiver's reading of the alerts topic.

One member of the receiver's group has every partition, and the others stand by. Its positions and its own records are
committed in one transaction, whose id fences the member that had them before.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from aiokafka import ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment

from streamdbn.notify.events import Event, read_event
from streamdbn.notify.metrics import Metrics
from streamdbn.notify.tasks import until_one_ends
from streamdbn.worker.kafka.cluster import Cluster
from streamdbn.worker.kafka.spans import records_in

log = logging.getLogger("streamdbn")

_KAFKA_SECONDS = 30  # aiokafka would retry some errors for ever
_NEVER_MS = 2**31 - 1


class Write(NamedTuple):
    key: bytes
    value: bytes | None


class Feed:
    """Owns the positions in the alerts topic, and the receiver's own topic, which has one partition."""

    def __init__(self, cluster: Cluster, name: str, consumer: Any, producer: Any, metrics: Metrics) -> None:
        """`name` is that of the group, the transactional id and the receiver's topic."""
        self.name = name
        self.positions: dict[TopicPartition, int] = {}  # of what has been fetched
        self.is_new = False  # whether the group has never committed
        self._cluster = cluster
        self._consumer = consumer
        self._producer = producer
        self._metrics = metrics
        self._committed: dict[TopicPartition, int] = {}
        self._backlog_ends: dict[TopicPartition, int] = {}

    async def resume(self, partitions: Sequence[TopicPartition]) -> None:
        async with asyncio.timeout(_KAFKA_SECONDS):
            for partition in partitions:
                if (offset := await self._consumer.committed(partition)) is not None:
                    self._committed[partition] = offset
            bounds = await self._cluster.bounds(*partitions)
            self._backlog_ends = await self._consumer.end_offsets(partitions)
        self.is_new = not self._committed
        for partition, held in zip(partitions, bounds, strict=True):
            self.positions[partition] = self._start_in(partition, held)
            self._consumer.seek(partition, self.positions[partition])

    def _start_in(self, partition: TopicPartition, held: range) -> int:
        offset = self._committed.get(partition, held.start)
        place = f"{partition.topic}[{partition.partition}]"
        if offset < held.start:
            self._metrics.lost.inc(held.start - offset)
            log.error(
                "ALERTS LOST: Kafka deleted the offsets %d to %d of %s before %s had delivered them. Raise the "
                "topic's retention.ms.",
                *(offset, held.start - 1, place, self.name),
            )
        elif offset > held.stop:
            log.warning("%s ends before the position of %s, so it is read from its start.", place, self.name)
        else:
            return offset
        return held.start

    @property
    def has_backlog(self) -> bool:
        """Whether any of what was there at the start is still to be fetched."""
        return any(self.positions[partition] < end for partition, end in self._backlog_ends.items())

    async def fetch(self) -> list[Event]:
        """Waits for up to a second."""
        events = []
        for partition, (span,) in (await self._consumer.getmany(timeout_ms=1000)).items():
            for records in records_in(span):
                for record in records:
                    if event := read_event(partition, record):
                        events.append(event)
                    else:
                        self._metrics.unreadable.inc()
                        log.warning("%s[%d] offset %d is not an alert event.", *partition, record.offset)
            self.positions[partition] = span.end
        return events

    async def stored(self) -> dict[bytes, bytes]:
        """The last value of each key in the receiver's topic."""
        own = TopicPartition(self.name, 0)
        (held,) = await self._cluster.bounds(own)
        values: dict[bytes, bytes | None] = {}
        async for records in self._cluster.read(own, held):
            values |= {record.key: record.value for record in records}
        return {key: value for key, value in values.items() if value is not None}

    async def commit(self, positions: Mapping[TopicPartition, int], writes: Sequence[Write]) -> None:
        offsets = dict(positions)
        if not writes and offsets == self._committed:
            return
        async with asyncio.timeout(_KAFKA_SECONDS + len(writes) / 1000):
            await self._producer.begin_transaction()
            sent = [await self._producer.send(self.name, write.value, write.key, partition=0) for write in writes]
            await asyncio.gather(*sent)  # a commit does not check them
            await self._producer.send_offsets_to_transaction(offsets, self.name)
            await self._producer.commit_transaction()
        self._committed = offsets


class _AllToOne(RangePartitionAssignor):  # type: ignore[misc]
    """Alerts are few, and one owner needs no state to be split by partition."""

    name = "streamdbn-notify"

    @classmethod
    def assign(cls, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        owner = min(members)
        nothing = {member: ConsumerProtocolMemberAssignment(cls.version, [], b"") for member in members}
        return nothing | dict(super().assign(cluster, {owner: members[owner]}))


class _Tenure(ConsumerRebalanceListener):  # type: ignore[misc]
    """Tells when this member has the partitions, and when it must let go of them."""

    def __init__(self) -> None:
        self.partitions: list[TopicPartition] = []
        self.begun = asyncio.Event()
        self.ended = asyncio.Event()

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self.partitions = sorted(assigned)
        if self.partitions:
            self.ended = asyncio.Event()
            self.begun.set()

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self.begun.clear()
        self.ended.set()


async def serve_in_turn(
    cluster: Cluster, name: str, metrics: Metrics, serve: Callable[[Feed], Coroutine[Any, Any, None]]
) -> None:
    """Runs `serve` whenever this process has the partitions, until Kafka fails."""

    async def take_over(partitions: list[TopicPartition]) -> None:
        async with cluster.producer(transactional_id=name) as producer:
            feed = Feed(cluster, name, consumer, producer, metrics)
            await feed.resume(partitions)
            log.info("Delivering %s as %s.", cluster.settings.alerts_topic, name)
            with metrics.active.track_inprogress():
                await serve(feed)

    async def stand_by() -> None:
        """aiokafka raises the group's errors, such as a missing right, only to a caller. `resume` undoes a fetch."""
        while True:
            with contextlib.suppress(errors.NoOffsetForPartitionError, errors.OffsetOutOfRangeError):
                await consumer.getmany(timeout_ms=1000)

    tenure = _Tenure()
    async with _member(cluster, name, tenure) as consumer:
        while True:
            await until_one_ends(tenure.begun.wait(), stand_by())
            if tenure.begun.is_set():
                await until_one_ends(take_over(tenure.partitions), tenure.ended.wait())


@contextlib.asynccontextmanager
async def _member(cluster: Cluster, group: str, tenure: _Tenure) -> AsyncIterator[Any]:
    session_ms = cluster.settings.session_timeout // 1000
    async with cluster.reader(
        group_id=group,
        partition_assignment_strategy=[_AllToOne],
        auto_offset_reset="none",  # so that events are never skipped without a word
        session_timeout_ms=session_ms,
        rebalance_timeout_ms=session_ms,
        request_timeout_ms=session_ms + 30_000,
        heartbeat_interval_ms=min(session_ms // 3, 1000),
        max_poll_interval_ms=_NEVER_MS,  # nothing is fetched while a receiver is far behind
        metadata_max_age_ms=10_000,  # to notice new partitions
        fetch_max_wait_ms=500,
    ) as consumer:
        consumer.subscribe([cluster.settings.alerts_topic], listener=tenure)
        yield consumer
