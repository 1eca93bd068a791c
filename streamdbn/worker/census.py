"""Which entities the other partitions hold, or are about to, read from Kafka when somebody asks."""

import asyncio
from collections import defaultdict
from collections.abc import Container, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import NamedTuple

from aiokafka import TopicPartition

from streamdbn.tracking.stored.store import RESERVED, EntityStore
from streamdbn.worker.changelog import MANIFEST, POSITIONS, decode_positions
from streamdbn.worker.kafka.cluster import Cluster
from streamdbn.worker.manifest import Manifest, decode_manifest

_READERS_AT_ONCE = 8


class Arrival(NamedTuple):
    """An entity's first record in a partition. Of two arrivals, the lesser decides where its history is."""

    unexpected: bool
    timestamp: int
    partition: int


@dataclass
class _Partition:
    names: set[bytes] = field(default_factory=set)  # of the rows in its changelog
    current: bool = True  # False while those rows are from before a fresh start
    changelog_read: int = 0
    position: int = 0  # in the input, as committed with those rows
    input_read: int = 0
    first_timestamps: dict[bytes, int] = field(default_factory=dict)  # by key, of the input beyond the position
    last_offsets: dict[bytes, int] = field(default_factory=dict)

    def move_to(self, position: int) -> None:
        if position < self.position:  # a rebuild has begun
            self.input_read = 0
            self.first_timestamps.clear()
            self.last_offsets.clear()
        self.position = position


class Census:
    """Owns the names in each changelog partition, and the keys in the input that its owner has not committed yet.

    It reads each record once, and waits for no other worker.
    """

    def __init__(self, cluster: Cluster, manifest: Manifest) -> None:
        self._cluster = cluster
        self._manifest = manifest
        self._partitions: dict[int, _Partition] = defaultdict(_Partition)
        self._local: Mapping[int, EntityStore] = {}

    async def update(self, local: Mapping[int, tuple[EntityStore, int]], asker: int, until: float) -> None:
        """`local` has the store and the committed position of this worker's partitions, which need no changelog.

        Input is read as far as the Kafka timestamp `until`.
        """
        others = [number for number in range(self._manifest.partitions) if number != asker]
        changelogs = [TopicPartition(self._cluster.settings.changelog, each) for each in others if each not in local]
        sources = [TopicPartition(self._manifest.input, each) for each in others]
        self._local = {number: store for number, (store, _) in local.items()}
        partitions = [*changelogs, *sources]
        held = dict(zip(partitions, await self._cluster.bounds(*partitions, committed=True), strict=True))
        turns = asyncio.Semaphore(_READERS_AT_ONCE)

        async def read(source: TopicPartition) -> None:
            async with turns:
                if source.partition in local:
                    _, position = local[source.partition]
                    self._partitions[source.partition].move_to(position)
                else:
                    changelog = TopicPartition(self._cluster.settings.changelog, source.partition)
                    await self._read_changelog(changelog, held[changelog])
                await self._read_input(source, held[source], until)

        # No reader may outlive a failure, or it would overlap with the next attempt's.
        for failure in await asyncio.gather(*map(read, sources), return_exceptions=True):
            if failure:
                raise failure

    def home_of(self, key: bytes, entity: str, arrival: Arrival, expected: Container[int]) -> int | None:
        """The other partition that has the entity's history, or else has the lesser arrival."""
        least = arrival
        for number, partition in self._partitions.items():
            if number == arrival.partition:
                continue
            if number in self._local:
                if entity in self._local[number].rows:
                    return number
            elif partition.current and entity.encode() in partition.names:
                return number
            if key in partition.first_timestamps:
                least = min(least, Arrival(number not in expected, partition.first_timestamps[key], number))
        return None if least == arrival else least.partition

    async def _read_changelog(self, changelog: TopicPartition, offsets: range) -> None:
        own = self._partitions[changelog.partition]
        source = TopicPartition(self._manifest.input, changelog.partition)
        async for records in self._cluster.read(changelog, range(max(own.changelog_read, offsets.start), offsets.stop)):
            for key, value in {record.key: record.value for record in records}.items():
                if key == MANIFEST:
                    own.current = decode_manifest(value).generation >= self._manifest.fresh_starts
                elif key == POSITIONS:
                    own.move_to(decode_positions(value).get(source, 0))
                elif value is None:
                    own.names.discard(key)
                elif not key.startswith(RESERVED):
                    own.names.add(key)
        own.changelog_read = offsets.stop

    async def _read_input(self, source: TopicPartition, offsets: range, until: float) -> None:
        own = self._partitions[source.partition]
        own.position = own.position or self._manifest.starts.get(source, 0)
        for key in [key for key, offset in own.last_offsets.items() if offset < own.position]:
            del own.first_timestamps[key], own.last_offsets[key]
        unread = range(max(own.input_read, own.position, offsets.start), offsets.stop)
        async with aclosing(self._cluster.read(source, unread)) as parts:
            async for records in parts:
                for record in records:
                    own.first_timestamps.setdefault(record.key, record.timestamp)
                    own.last_offsets[record.key] = record.offset
                own.input_read = records[-1].offset + 1
                if records[-1].timestamp > until:
                    return
