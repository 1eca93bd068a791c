"""The transactional producer of one claimed partition."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Protocol

from aiokafka import AIOKafkaClient, AIOKafkaProducer, TopicPartition, errors

from streamdbn.config import Kafka
from streamdbn.worker.kafka import clients, patches
from streamdbn.worker.kafka.cluster import Cluster
from streamdbn.worker.kafka.metadata import Layout, read_layouts
from streamdbn.worker.kafka.outbox import Outbox
from streamdbn.worker.kafka.topics import Topics

COMMIT_SECONDS = 30
# Less than it takes to delete a topic, make it again and fill it, and for a consumer to find it.
_CONFIRMED_SECONDS = 0.25
_RETRY_SECONDS = 0.05


class Producer(Protocol):
    """What a partition's transactions need of Kafka."""

    def throttled_seconds(self) -> float:
        """For how much longer a quota keeps a broker from reading this producer's requests."""

    def continue_at(self, changelog_end: int) -> None:
        """The changelog has been read up to this offset. The first commit fails if that was not its end."""

    async def begin(self, partitions: Iterable[TopicPartition]) -> None:
        """`partitions` are those that the transaction is known to write to."""

    async def commit(self, outbox: Outbox, offsets: Mapping[TopicPartition, int]) -> None:
        """Commits the messages and the group's offsets, or raises."""


class TopicGuard:
    """Stops a commit if a topic that state is built on is not the one that the worker started with.

    aiokafka knows topics by name alone, so it would read on from the old offset in a topic that was made again.
    One guard serves all of a worker's partitions.
    """

    def __init__(self, topics: Topics, watched: Sequence[str], tracked: str) -> None:
        self._ids = {name: topics[name].id for name in watched}
        self._tracked = topics[tracked]
        self._confirmed_at = -math.inf
        self._asking = asyncio.Lock()

    async def confirm(self, producer: AIOKafkaProducer, written: TopicPartition) -> None:
        """Asks the leader of a partition that the commit has to wait for anyway."""
        oldest = time.monotonic() - _CONFIRMED_SECONDS
        async with self._asking:
            if self._confirmed_at >= oldest:
                return
            asked_at = time.monotonic()
            layouts = await self._ask(producer.client, written)
            ids = {name: layout.id for name, layout in layouts.items()}
            if ids != self._ids or layouts[self._tracked.name].partitions != self._tracked.partitions:
                # The broker may only be behind. The failed commit is followed by a closer look.
                raise errors.KafkaError("a topic has changed since the worker started")
            self._confirmed_at = asked_at

    async def _ask(self, client: AIOKafkaClient, written: TopicPartition) -> dict[str, Layout]:
        """Until the commit's deadline. A lost connection is no reason to read the whole changelog again."""
        while True:
            leader = client.cluster.leader_for_partition(written)
            node = client.get_random_node() if leader in (None, -1) else leader
            with contextlib.suppress(errors.KafkaConnectionError, errors.NodeNotReadyError):
                return await read_layouts(client, node, list(self._ids), create=False)
            await asyncio.sleep(_RETRY_SECONDS)


class _KafkaProducer:
    def __init__(self, client: AIOKafkaProducer, kafka: Kafka, partition: int, guard: TopicGuard) -> None:
        self._client = client
        self._group = kafka.app
        self._changelog = TopicPartition(kafka.changelog, partition)
        self._singly = kafka.max_request_bytes is not None
        self._guard = guard
        self._unconfirmed_end: int | None = None

    def throttled_seconds(self) -> float:
        return clients.throttled_seconds(self._client)

    def continue_at(self, changelog_end: int) -> None:
        self._unconfirmed_end = changelog_end

    async def begin(self, partitions: Iterable[TopicPartition]) -> None:
        await self._client.begin_transaction()
        await clients.enlist(self._client, partitions)

    async def commit(self, outbox: Outbox, offsets: Mapping[TopicPartition, int]) -> None:
        # First, since aiokafka would retry a send to a deleted topic until the deadline.
        await self._guard.confirm(self._client, self._changelog)
        receipts = await outbox.send(self._client, self._singly)
        # A broker that wakes from a freeze gives out an old end until it learns that it no longer leads. A write that
        # the replicas have taken shows the true one.
        if self._unconfirmed_end not in (None, receipts[self._changelog].offset):
            raise errors.KafkaError("its changelog goes on beyond what was read")
        self._unconfirmed_end = None
        if offsets:
            # After the records: sent side by side, the broker makes the records wait and try again.
            await self._client.send_offsets_to_transaction(dict(offsets), self._group)
        await self._client.commit_transaction()


@contextlib.asynccontextmanager
async def fencing_producer(cluster: Cluster, partition: int, guard: TopicGuard) -> AsyncIterator[Producer]:
    """Starting it fences the partition's former owner, and ends that owner's transaction."""
    kafka = cluster.settings
    async with cluster.producer(
        transactional_id=kafka.transactional_id(partition),
        transaction_timeout_ms=COMMIT_SECONDS * 1000,
        retry_backoff_ms=patches.RETRY_BACKOFF_MS,
    ) as client:
        try:
            yield _KafkaProducer(client, kafka, partition, guard)
        finally:
            await clients.abandon_transaction(client)
