"""Keeps an entity from getting a second history, in another partition, when producers change how they choose one.

For as long as one of the usual partitioners explains the partition of every key that the app has met, no key can be in
two, and nothing more is looked up. Workers tell each other, in the descriptor topic, of each partitioner that they have
ruled out. Once none is left, the producers have changed partitioner, or use several, or have a rule of their own. Only
the first is a fault, so each entity that is new to a partition is then looked for in the others.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping

from aiokafka import TopicPartition

from streamdbn.arrays import Ints
from streamdbn.config import Config
from streamdbn.errors import shown
from streamdbn.ingest.envelopes import Opener
from streamdbn.ingest.rejections import Rejection
from streamdbn.tracking.stored.store import RESERVED, EntityStore
from streamdbn.worker.census import Arrival, Census
from streamdbn.worker.changelog import read_changelog, read_positions
from streamdbn.worker.clock import Clock
from streamdbn.worker.kafka.cluster import KAFKA_ERRORS, Cluster, in_words
from streamdbn.worker.kafka.framing import Values
from streamdbn.worker.kafka.partitioners import Partitioner, partitions_of
from streamdbn.worker.kafka.record_columns import RecordColumns
from streamdbn.worker.manifest import Manifest
from streamdbn.worker.registry_retry import RegistryRetry

log = logging.getLogger("streamdbn")

MISPLACED = "misplaced"
REMEDY = (
    "Make every producer choose partitions as before, or re-key the stream with "
    '`input.entity: {field: $key, match: "(.+)"}`.'
)
_SURVEYED_RECORDS = 200
_VERDICT_SECONDS = 5

Local = Callable[[], Mapping[int, tuple[EntityStore, int]]]  # by claimed partition: its store and committed position


class Placement:
    """Owns the partitioners that may still be in use, and the latest verdicts on entities that have no row."""

    def __init__(
        self,
        config: Config,
        cluster: Cluster,
        manifest: Manifest,
        registry: RegistryRetry,
        clock: Clock,
        check_topics: Callable[[], Awaitable[None]],
    ) -> None:
        """`check_topics` raises if the input has gained partitions, which is no fault of any one record."""
        self.local: Local = dict
        self._cluster = cluster
        self._manifest = manifest
        self._registry = registry
        self._clock = clock
        self._check_topics = check_topics
        self._opener = Opener(config)
        self._census = Census(cluster, manifest)
        self._descriptor = TopicPartition(cluster.settings.descriptor_topic, 0)
        self._possible = set(Partitioner)
        self._former = set(Partitioner) if manifest.fresh_starts else set()  # those possible before a fresh start
        self._homes: dict[tuple[int, bytes], int | None] = {}  # by partition and key: the other partition, if any
        self._homes_expire = 0.0
        self._reported = False

    async def survey(self) -> None:
        """At the start. With a backlog, one partition's later records may be read before another's earlier ones."""
        await self._read_notes()
        if self._possible != set(Partitioner):
            return
        sources = [TopicPartition(self._manifest.input, number) for number in range(self._manifest.partitions)]
        for source, held in zip(sources, await self._cluster.bounds(*sources, committed=True), strict=True):
            held = range(max(held.start, self._manifest.starts.get(source, 0)), held.stop)
            if self._manifest.fresh_starts:
                held = await self._unread(source, held)
            async for records in self._cluster.read(source, held[:_SURVEYED_RECORDS]):
                await self.learn(source.partition, [record.key for record in records])

    async def _unread(self, source: TopicPartition, held: range) -> range:
        """What was read before a fresh start no longer matters, and may have been placed among fewer partitions."""
        changelog = TopicPartition(self._cluster.settings.changelog, source.partition)
        (stored,) = await self._cluster.bounds(changelog, committed=True)
        positions = await read_positions(self._cluster, changelog, stored)
        return range(max(held.start, positions.get(source, 0)), held.stop)

    async def follow(self) -> None:
        """Hears what the other workers rule out."""
        while self._possible:
            with contextlib.suppress(*KAFKA_ERRORS):
                async for records in self._cluster.follow(self._descriptor):
                    self._take_notes(record.key for record in records)
            await asyncio.sleep(1)

    def expects(self, partitions: Ints, keys: Values) -> bool:
        """Whether these keys, each in its partition, are known to be in place and have nothing to teach."""
        return bool(self._possible) and all(self._explains(each, partitions, keys) for each in self._possible)

    async def learn(self, partition: int, keys: Values) -> None:
        """Rules out the partitioners that would not have put these keys in this partition."""
        wrong = [each for each in self._possible if not self._explains(each, partition, keys)]
        if not wrong:
            return
        await self._check_topics()
        # Writing before reading: of two workers that rule out each other's last, at least one sees none left.
        await self._cluster.write(
            self._descriptor.topic, {_note(each, self._manifest.fresh_starts): b"true" for each in wrong}
        )
        await self._read_notes()

    async def screen(self, partition: int, store: EntityStore, records: RecordColumns) -> dict[int, Rejection]:
        """By offset, the records whose entity has its history in another partition. Waits out a broker that is down."""
        while True:
            try:
                await self.learn(partition, records.keys)
                homes = {} if self._possible else await self._homes_elsewhere(partition, store, records)
                break
            except KAFKA_ERRORS as error:
                log.warning("Cannot look for partition %d's new entities yet: %s", partition, in_words(error))
                await asyncio.sleep(1)
                await self._cluster.wait_until_up()
        if not homes:
            return {}
        found = zip(records.offsets.tolist(), records.keys.tolist(), records.values.tolist(), strict=True)
        return {
            offset: Rejection(MISPLACED, self._explanation(key, partition, homes[key]), offset, key, value or b"")
            for offset, key, value in found
            if key in homes
        }

    def _explains(self, partitioner: Partitioner, partition: int | Ints, keys: Values) -> bool:
        chosen = partitions_of(keys, partitioner, self._manifest.partitions)
        return bool(((chosen == partition) | (chosen < 0)).all())

    async def _read_notes(self) -> None:
        (held,) = await self._cluster.bounds(self._descriptor)
        self._take_notes((await read_changelog(self._cluster, self._descriptor, held)).entries)

    def _take_notes(self, keys: Iterable[bytes]) -> None:
        noted = set(keys)
        generation = self._manifest.fresh_starts
        self._possible = {each for each in self._possible if _note(each, generation) not in noted}
        self._former = {each for each in self._former if _note(each, generation - 1) not in noted}

    async def _homes_elsewhere(self, partition: int, store: EntityStore, records: RecordColumns) -> dict[bytes, int]:
        keys = records.keys.tolist()
        names = await self._registry.call(lambda: self._entity_names(keys))
        absent = set(store.rows.absent(list(names.values())))
        strangers = [key for key, name in names.items() if name in absent]
        if self._clock.monotonic() > self._homes_expire:
            self._homes.clear()
        if unjudged := [key for key in strangers if (partition, key) not in self._homes]:
            homes = await self._look_elsewhere(partition, {key: names[key] for key in unjudged}, records)
            if any(home is not None for home in homes.values()):
                await self._check_topics()
            if not self._homes:
                self._homes_expire = self._clock.monotonic() + _VERDICT_SECONDS
            self._homes.update({(partition, key): home for key, home in homes.items()})
        return {key: home for key in strangers if (home := self._homes[partition, key]) is not None}

    async def _look_elsewhere(
        self, partition: int, names: dict[bytes, str], records: RecordColumns
    ) -> dict[bytes, int | None]:
        """An entity that has no row anywhere belongs where it arrived first.

        But a fresh start may be for added partitions, with records waiting from before and after. The entity then
        belongs where the producers' partitioner puts it now, or all its records from now on would be rejected.
        """
        keys = list(names)
        expected: dict[bytes, set[int]] = {key: set() for key in keys}
        for partitioner in self._former:
            for key, place in zip(keys, partitions_of(keys, partitioner, self._manifest.partitions), strict=True):
                expected[key].add(int(place))
        timestamps = dict(zip(reversed(records.keys.tolist()), reversed(records.timestamps.tolist()), strict=True))
        arrivals = {key: Arrival(partition not in expected[key], timestamps[key], partition) for key in keys}
        outdone_later = self._former and any(arrival.unexpected for arrival in arrivals.values())
        until = math.inf if outdone_later else max(timestamps[key] for key in keys)
        await self._census.update(self.local(), partition, until)
        return {key: self._census.home_of(key, names[key], arrivals[key], expected[key]) for key in keys}

    def _entity_names(self, keys: list[bytes | None]) -> dict[bytes, str]:
        """A key that names no entity is left out. The operator will reject its records."""
        self._opener.start_batch()
        names = {}
        for key in filter(None, set(keys)):
            with contextlib.suppress(UnicodeDecodeError):
                if plain := self._opener.plain_key(key):
                    names[key] = plain.decode()
        return names

    def _explanation(self, key: bytes, partition: int, home: int) -> str:
        message = (
            f"The key {shown(key.decode(errors='replace'))} came in partition {partition}, but its history is "
            f"in partition {home}: its producer has changed partitioner, or partitions were added. {REMEDY}"
        )
        if not self._reported:
            self._reported = True
            log.error("%s Such records go to %s.", message, self._cluster.settings.rejected_topic)
        return message


def _note(partitioner: Partitioner, generation: int) -> bytes:
    """The key, in the descriptor topic, that rules a partitioner out until the next fresh start."""
    return RESERVED + f"not {partitioner.name.lower()} {generation}".encode()
