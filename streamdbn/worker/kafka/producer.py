"""The transactional producer, and the check that keeps a former owner of a partition from committing.

Every transaction for a partition writes to its changelog, and commits only if nobody else has committed there since
this worker last read or wrote it. Kafka gives each write its offset, so the log itself settles who came first.
docs/operations.md has the argument in full.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from aiokafka import AIOKafkaClient, TopicPartition, errors

from streamdbn.worker.kafka.cluster import KAFKA_ERRORS, Cluster
from streamdbn.worker.kafka.metadata import Layout, read_layouts
from streamdbn.worker.kafka.outbox import Outbox
from streamdbn.worker.kafka.sending import TRANSACTION_SECONDS, Sender
from streamdbn.worker.kafka.topics import Topics

COMMIT_SECONDS = TRANSACTION_SECONDS
_ABORT_SECONDS = 1
# Less than it takes to delete a topic, make it again and fill it, and for a consumer to find it.
_CONFIRMED_SECONDS = 0.25
_RETRY_SECONDS = 0.05


@dataclass
class Tail:
    """How far a worker knows one changelog partition."""

    changelog: TopicPartition
    end: int  # the offset after the last that it has read or written
    writer: "Producer | None" = None  # that wrote it, and whose transaction's marker will follow


class Producer(Protocol):
    """What transactions need of Kafka."""

    def throttled_seconds(self) -> float:
        """For how much longer a quota keeps a broker from reading this producer's requests."""

    async def commit(self, outbox: Outbox, offsets: Mapping[TopicPartition, int], tails: Sequence[Tail]) -> None:
        """Commits the messages and the group's offsets, or raises. The outbox must write to each of the `tails`."""


class TopicGuard:
    """Stops a commit if a topic that state is built on is not the one that the worker started with.

    A fetch knows a topic by name alone, so it would read on from the old offset in a topic that was made again.
    One guard serves all of a worker's partitions.
    """

    def __init__(self, topics: Topics, watched: Sequence[str], tracked: str) -> None:
        self._ids = {name: topics[name].id for name in watched}
        self._tracked = topics[tracked]
        self._confirmed_at = -math.inf
        self._asking = asyncio.Lock()

    async def confirm(self, client: AIOKafkaClient, written: TopicPartition) -> None:
        """Asks the leader of a partition that the commit has to wait for anyway."""
        oldest = time.monotonic() - _CONFIRMED_SECONDS
        async with self._asking:
            if self._confirmed_at >= oldest:
                return
            asked_at = time.monotonic()
            layouts = await self._ask(client, written)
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
    def __init__(self, sender: Sender, cluster: Cluster, guard: TopicGuard) -> None:
        self._sender = sender
        self._cluster = cluster
        self._guard = guard

    def throttled_seconds(self) -> float:
        return self._sender.throttled_seconds()

    async def commit(self, outbox: Outbox, offsets: Mapping[TopicPartition, int], tails: Sequence[Tail]) -> None:
        if tails:
            # First, since a send to a deleted topic would be tried again until the deadline.
            await self._guard.confirm(self._sender.client, tails[0].changelog)
        written = await self._sender.send(outbox)
        await self._require_sole_writer(tails, written)
        if offsets:
            # After the records: sent side by side, the broker makes the records wait and try again.
            await self._sender.send_offsets(offsets, self._cluster.settings.app)
        await self._sender.commit()

    async def _require_sole_writer(self, tails: Sequence[Tail], written: Mapping[TopicPartition, range]) -> None:
        """Raises if anything was committed between a tail and this transaction's first write. Moves the tails on."""
        checks = []
        for tail in tails:
            own = written[tail.changelog]
            # Kafka begins no transaction until the producer's last has its markers, so one offset is known to be that.
            marker = 1 if tail.writer is self else 0
            if not tail.end <= own.start <= tail.end + marker:
                checks.append(self._require_no_commit(tail.changelog, tail.end, own.start))
            tail.end = own.stop
            tail.writer = self
        if checks:
            await asyncio.gather(*checks)

    async def _require_no_commit(self, changelog: TopicPartition, start: int, end: int) -> None:
        """Waits for the transactions that are open between those offsets."""
        found = [records[0].offset async for records in self._cluster.read(changelog, range(start, end))]
        if end < start or min(found, default=end) < end:
            raise errors.KafkaError(f"the changelog of partition {changelog.partition} goes on beyond what was read")


@contextlib.asynccontextmanager
async def fencing_producer(cluster: Cluster, partition: int, guard: TopicGuard) -> AsyncIterator[Producer]:
    """Starting it fences whichever producer had this partition's id, and ends that one's transaction."""
    async with cluster.sender(cluster.settings.transactional_id(partition)) as sender:
        try:
            yield _KafkaProducer(sender, cluster, guard)
        finally:
            # If it can be done at once. An open transaction holds up every reader until the next claim.
            with contextlib.suppress(*KAFKA_ERRORS):
                async with asyncio.timeout(_ABORT_SECONDS):
                    await sender.abort()
