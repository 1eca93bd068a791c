"""Stores the state that a history gives, as a worker would have.

The manifest says that a backfill is under way from before the first row until after the last, and no worker starts
meanwhile. A backfill publishes nothing, so one that was killed is simply done again.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from aiokafka import TopicPartition, errors

from streamdbn.config import Config
from streamdbn.config.kafka import Compression
from streamdbn.errors import BrokerError, ConfigError, StateError, counted
from streamdbn.files.parts import History
from streamdbn.files.playback import Playback, Progress
from streamdbn.ingest.rejections import Rejection
from streamdbn.operator.processor import Processor
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.stored.store import RESERVED, Changes
from streamdbn.worker import startup
from streamdbn.worker.allowance import Allowance
from streamdbn.worker.backfill.input import Fingerprints, Homes, InputReader
from streamdbn.worker.backfill.spread import Share, Spread
from streamdbn.worker.changelog import MANIFEST, POSITIONS, encode_positions, read_changelog
from streamdbn.worker.clock import Clock
from streamdbn.worker.continuity import Continuation, first_starts, new_manifest, refuse_loss
from streamdbn.worker.kafka import clients, topic_checks, topics
from streamdbn.worker.kafka.cluster import KAFKA_ERRORS, Cluster, in_words
from streamdbn.worker.kafka.outbox import Outbox
from streamdbn.worker.kafka.partitioners import Partitioner
from streamdbn.worker.kafka.producer import COMMIT_SECONDS, Producer, Tail, TopicGuard, fencing_producer
from streamdbn.worker.kafka.topics import Topic
from streamdbn.worker.manifest import Manifest, decode_manifest
from streamdbn.worker.placement import Placement
from streamdbn.worker.registry_retry import RegistryRetry

log = logging.getLogger("streamdbn")

_MOST_UNCOMMITTED = 32_768  # records of one partition


class Stored(NamedTuple):
    playback: Playback
    processor: Processor
    entities: int
    overlap: int  # offsets at the start of the input that the app will skip


class _Changelog:
    """Owns the claim on one partition of the state's topics, and what must go in its next transaction."""

    def __init__(
        self, written: list[Topic], tail: Tail, producer: Producer, waiting: list[Changes], compression: Compression
    ) -> None:
        """`written` are the changelog and the journal, and `waiting` has the first changes to each."""
        self._written = written
        self._tail = tail
        self._compression = compression
        self._producer = producer
        self._waiting = waiting
        self._allowance = Allowance()

    def is_due(self, share: Share) -> bool:
        return share.uncommitted >= min(self._allowance.records, _MOST_UNCOMMITTED)

    async def commit(self, share: Share) -> None:
        records = share.uncommitted
        outbox = Outbox(compression=self._compression)
        for topic, waiting, taken in zip(self._written, self._waiting, share.take_changes(), strict=True):
            changes = waiting | taken
            outbox.add(topic, self._tail.changelog.partition, list(changes), list(changes.values()))
            waiting.clear()
        if not outbox.partitions:
            return
        tails = [self._tail] if self._tail.changelog in outbox.partitions else []
        await asyncio.sleep(self._producer.throttled_seconds())
        began = time.monotonic()
        async with asyncio.timeout(COMMIT_SECONDS):
            await self._producer.commit(outbox, {}, tails)
        self._allowance.note_commit(records, time.monotonic() - began + self._producer.throttled_seconds())


class Backfill:
    """Owns one run of a backfill. `partitioner` places the entities that have no record in the input yet."""

    def __init__(self, config: Config, partitioner: Partitioner | None = None) -> None:
        self._config = config
        self._partitioner = Partitioner.CRC32 if config.rekeyed else partitioner
        self._cluster = Cluster(config)
        self._kafka = self._cluster.settings
        self._compiled = CompiledModel(config)
        self._input = InputReader(self._cluster, self._compiled)
        self._topics: dict[str, Topic] = {}
        self._resumes = False  # an earlier backfill did not finish

    async def run(self, history: History, progress: Progress, keep: Callable[[Rejection], object] | None) -> Stored:
        """`keep` is given each rejection."""
        await self._cluster.require_up()
        try:
            return await self._run(history, progress, keep)
        except KAFKA_ERRORS as error:
            raise BrokerError(
                f"Kafka reports: {in_words(error)}. Nothing has been published. Check the broker and this user's "
                "access, then run the backfill again."
            ) from None

    async def _run(self, history: History, progress: Progress, keep: Callable[[Rejection], object] | None) -> Stored:
        manifest = await self._prepare_patiently()
        processor = Processor(self._compiled, mapped=False)
        spread = Spread(processor, await self._homes(manifest), manifest.partitions)
        unread = await self._unread(manifest)
        fingerprints = Fingerprints()
        # A step may be of another life, so only a clock's time tells that two records are the same.
        if self._config.time.slice and any(unread.values()):
            processor.screen = fingerprints.add
        playback = Playback(spread, history, keep)
        async with contextlib.AsyncExitStack() as claims:
            changelogs = [await self._claim(claims, manifest, number) for number in range(manifest.partitions)]
            await self._store(playback, progress, manifest, list(zip(changelogs, spread.shares, strict=True)))
        await self._note_partitioners(manifest, spread)
        starts = await self._after_overlap(unread, fingerprints)
        await self._write(manifest._replace(starts=dict(manifest.starts) | starts))
        entities = sum(len(share.operator.store.rows) for share in spread.shares)
        return Stored(playback, processor, entities, sum(starts[each] - unread[each].start for each in starts))

    async def _prepare_patiently(self) -> Manifest:
        """A new cluster takes a while to make its coordinators."""
        deadline = time.monotonic() + COMMIT_SECONDS
        while True:
            try:
                return await self._prepare()
            except errors.KafkaError as error:
                if not error.retriable or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(1)

    async def _prepare(self) -> Manifest:
        """Makes the checks and the topics that a worker would."""
        cluster = self._cluster
        async with cluster.admin() as admin:
            found = await startup.find_topics(admin, self._config)
            past = await startup.checked_past(cluster, admin, self._config, found)
            refuse_loss(past)
            if members := await clients.fetch_subscriptions(admin, self._kafka.app):
                raise ConfigError(
                    f"The app {self._kafka.app} has {counted(len(members), 'worker')} running, and a backfill must "
                    "come first. Stop them if they have read nothing yet, and otherwise use a new `kafka.app`."
                )
            generation = past.manifest.generation + 1 if past.manifest else 1
            continuation = Continuation(self._compiled, generation, await first_starts(cluster, found))
            inspection = startup.checked_continuation(self._config, found, past, continuation)
            self._topics = await startup.complete_topics(admin, self._config, found, inspection)
        self._resumes = bool(past.manifest and past.manifest.backfilling)
        return new_manifest(past, continuation, self._config, self._topics)

    async def _homes(self, manifest: Manifest) -> Homes:
        seen = {}
        if not self._config.rekeyed and manifest.partitions > 1:
            seen = await self._input.entities(topics.partitions_of(self._topics, [manifest.input]))
        return Homes(manifest.partitions, seen, self._partitioner)

    async def _unread(self, manifest: Manifest) -> dict[TopicPartition, range]:
        sources = topics.partitions_of(self._topics, self._kafka.inputs)
        bounds = zip(sources, await self._cluster.bounds(*sources, committed=True), strict=True)
        return {source: range(max(held.start, manifest.starts.get(source, 0)), held.stop) for source, held in bounds}

    async def _claim(self, claims: contextlib.AsyncExitStack, manifest: Manifest, number: int) -> _Changelog:
        """Its first transaction will remove whatever an earlier backfill left."""
        guard = TopicGuard(self._topics, topics.foundations(self._config), manifest.input)
        producer = await claims.enter_async_context(fencing_producer(self._cluster, number, guard))
        partition = TopicPartition(self._kafka.changelog, number)
        (held,) = await self._cluster.bounds(partition)
        entries, positions, before = await read_changelog(self._cluster, partition, held)
        if positions and not self._resumes and any(not key.startswith(RESERVED) for key in entries):
            raise StateError(
                f"The app {self._kafka.app} has run, and has entities of its own, which a backfill would replace. "
                "Backfill under a new `kafka.app`."
            )
        waiting: Changes = dict.fromkeys(entries)
        waiting[MANIFEST] = manifest.encode()
        if positions and before:
            waiting[POSITIONS] = encode_positions(manifest.carry_over(decode_manifest(before), positions))
        written = [self._topics[name] for name in self._kafka.state_topics]
        first = [waiting, await self._former_pages(number)]
        return _Changelog(written, Tail(partition, held.stop), producer, first, self._kafka.compression)

    async def _former_pages(self, number: int) -> Changes:
        journal = TopicPartition(self._kafka.journal, number)
        (held,) = await self._cluster.bounds(journal)
        return {record.key: None async for records in self._cluster.read(journal, held) for record in records}

    async def _store(
        self, playback: Playback, progress: Progress, manifest: Manifest, pairs: list[tuple[_Changelog, Share]]
    ) -> None:
        """A history that gives no record leaves the app as it was."""
        begun = False
        for _ in playback.run(progress, flush=True):
            if not begun and any(share.uncommitted for _, share in pairs):
                await self._write(manifest._replace(backfilling=True))
                begun = True
            await asyncio.gather(*(changelog.commit(share) for changelog, share in pairs if changelog.is_due(share)))
        if not begun:
            for line in playback.reasons():
                log.info("  %s", line)
            playback.conclude()
        await asyncio.gather(*(changelog.commit(share) for changelog, share in pairs))

    async def _note_partitioners(self, manifest: Manifest, spread: Spread) -> None:
        """So that a record in another partition than its entity's past is found out, and starts no second history."""
        if self._config.rekeyed or not self._kafka.check_keys or self._config.reads_avro:
            return
        check_topics = partial(topic_checks.check_unchanged, self._cluster, self._topics, self._config)
        placement = Placement(self._config, self._cluster, manifest, RegistryRetry(), Clock(), check_topics)
        for number, share in enumerate(spread.shares):
            await placement.learn(number, list(map(str.encode, share.operator.store.rows)))

    async def _after_overlap(
        self, unread: dict[TopicPartition, range], fingerprints: Fingerprints
    ) -> dict[TopicPartition, int]:
        history = fingerprints.in_order()
        if not len(history):
            return {}
        return {source: await self._input.end_of_overlap(source, held, history) for source, held in unread.items()}

    async def _write(self, manifest: Manifest) -> None:
        await self._cluster.write(self._kafka.descriptor_topic, {MANIFEST: manifest.encode()})
