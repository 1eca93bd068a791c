"""Runs the worker's own shards, transactions and re-keying with no broker, on a clock that the test moves.

app = Driver(partitions=2, alerts={"quiet": {"when": "silent", "after": "10s"}})
app.send("p7", {"temperature": 61})
app.advance(12)
app.posteriors(), app.events(), app.rejections()
"""

import asyncio
import dataclasses
import json
import zlib

from aiokafka import TopicPartition

import streamdbn
from streamdbn.config import build_config
from streamdbn.operator.processor import Processor
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.worker.clock import Clock
from streamdbn.worker.committer import commit
from streamdbn.worker.kafka import topics
from streamdbn.worker.manifest import Manifest
from streamdbn.worker.rekeying.rekeyer import Rekeyer
from streamdbn.worker.shard import Shard
from streamdbn.worker.startup import build_context
from streamdbn.worker.trickles import hold_trickles
from streamdbn.worker.web.metrics import Metrics
from tests.support import models
from tests.support.memory_kafka import MemoryFetcher, MemoryKafka, MemoryProducer

START = 1_700_000_040


class _Worker:
    """What one process has in memory."""

    def __init__(self, context):
        self.context = context
        self.shards = {}
        self.fetcher = MemoryFetcher(context.cluster, context.clock)
        self.rekeyer = context.router and Rekeyer(context, context.router, self.fetcher)
        if context.placement:
            context.placement.local = self._stores

    def _stores(self):
        return {
            source.partition: (shard.operator.store, shard.transactions.committed.get(source, 0))
            for source, shard in self.shards.items()
        }

    async def claim(self, source):
        shard = self.shards[source] = await Shard.recover(self.context, source)
        await self._commit([shard], moves=False)
        self.fetcher.fetch_from(source, shard.fetch_position)
        if self.rekeyer:
            self.rekeyer.add(shard)

    def give_up(self, source):
        self.shards.pop(source).transactions.end()
        self.fetcher.stop_fetching(source)

    async def step(self):
        """Fetches once for each partition, and commits."""
        if self.rekeyer:
            await self.rekeyer.tend()
        spans = self.fetcher.fetch_once()
        if self.rekeyer:
            await self.rekeyer.accept(spans)
            await self.rekeyer.tend()
        await hold_trickles(self.context, self.shards, spans)
        for source, shard in self.shards.items():
            if source in spans:
                await shard.apply(spans[source])
            # As late as can be: only once a record has needed it, or a batch has gone by.
            await shard.read_journal()
            while shard.unfinished:
                await self._commit([shard])
                await shard.apply_rest()
        await self._commit(list(self.shards.values()))

    async def _commit(self, shards, moves=True):
        if self.rekeyer and moves:
            moved = self.rekeyer.hand_over()
            shards = [shard for shard in self.shards.values() if shard in shards or shard.transactions in moved]
        await commit(self.context, MemoryProducer(self.context.cluster), shards, with_offsets=True)


class Driver:
    """An app with `workers` workers, which share the partitions in turn. `sections` are those of its config."""

    def __init__(self, partitions=1, workers=1, spec=None, kafka=None, **sections):
        self.now = float(START)
        self._clock = Clock(monotonic=lambda: self.now, unix=lambda: self.now)
        names = {"brokers": "localhost", "app": "app", "input": "in", "output": "out"} | (kafka or {})
        self.config = build_config(
            {"model": streamdbn.build_model(spec or models.pump()), "time": {"slice": "1m"}, "kafka": names, **sections}
        )
        self.kafka = MemoryKafka(self.config.kafka, self._clock)
        for name in topics.names(self.config):
            self.kafka.create(name, partitions)
        self._worker_count = workers
        self._generation = 0
        self._rebuilds = 0
        self.workers = []

    def send(self, key, record, partition=None, topic="in"):
        """`record` is a dict or bytes. The partition is librdkafka's unless it is given."""
        key = key.encode() if isinstance(key, str) else key
        if partition is None:
            partition = zlib.crc32(key or b"") % self.kafka.topics[topic].partitions
        value = json.dumps(record).encode() if isinstance(record, dict) else record
        self.kafka.append(TopicPartition(topic, partition), key, value)

    def open_transaction(self, partition=0, topic="in"):
        """Somebody else's, with one record. Nothing sent after it can be read until `end_transactions`."""
        source = TopicPartition(topic, partition)
        self.kafka.open_at[source] = self.kafka.end(source)
        self.send(None, b"{}", partition, topic)

    def end_transactions(self):
        self.kafka.open_at.clear()

    def widen(self, partitions):
        for name in self.kafka.topics:
            self.kafka.create(name, partitions)

    def crash(self, afresh=False):
        """The next `run` starts new workers, from what has been committed."""
        self.workers = []
        self._generation += afresh
        if afresh:
            self._rebuilds = 0

    def rebuild(self, spec):
        """The next `run` starts new workers with this model, as `run --rebuild` would."""
        self.workers = []
        self.config = dataclasses.replace(self.config, model=streamdbn.build_model(spec))
        self._generation += 1
        self._rebuilds += 1

    def step(self, worker=None):
        """Each worker fetches once, and commits; or only the one of that number."""
        asyncio.run(self._step() if worker is None else self.workers[worker].step())

    def reassign(self, partition, worker):
        """That worker claims it, from what has been committed."""
        source = TopicPartition(topics.tracked_topic(self.config), partition)
        next(each for each in self.workers if source in each.shards).give_up(source)
        asyncio.run(self.workers[worker].claim(source))

    def run(self):
        """Until nothing more happens without time passing."""
        asyncio.run(self._run())

    def advance(self, seconds):
        """A second at a time, with the timers running."""
        self.run()
        for _ in range(seconds):
            self.now += 1
            sources = topics.partitions_of(self.kafka.topics, self.config.kafka.inputs)
            for worker in self.workers:
                if upstream := worker.context.upstream:
                    upstream.observe(self.kafka.group, {source: self.kafka.end(source) for source in sources})
                for source, shard in worker.shards.items():
                    shard.tick(self.kafka.end(source))
            self.run()

    def records(self, topic):
        """In order of partition and offset."""
        return [record for each in topics.partitions_of(self.kafka.topics, [topic]) for record in self.kafka.logs[each]]

    def posteriors(self):
        return [json.loads(record.value) for record in self.records("out")]

    def events(self):
        return [json.loads(record.value) for record in self.records("app.alerts")]

    def rejections(self):
        return [json.loads(record.value) for record in self.records("app.rejected")]

    async def _run(self):
        before = None
        while before != (progress := self._progress()):
            before = progress
            await self._step()

    async def _step(self):
        if not self.workers:
            await self._start()
        for worker in self.workers:
            await worker.step()

    def _progress(self):
        shards = [shard for worker in self.workers for shard in worker.shards.values()]
        fetched = [each.position for worker in self.workers for each in worker.fetcher.partitions.values()]
        changelog = self.config.kafka.changelog  # every step writes to it
        written = [len(log) for partition, log in self.kafka.logs.items() if partition.topic != changelog]
        return fetched, sum(written), [dict(shard.transactions.committed) for shard in shards]

    async def _start(self):
        tracked = self.kafka.topics[topics.tracked_topic(self.config)]
        for _ in range(self._worker_count):
            processor = Processor(CompiledModel(self.config), mapped=not self.config.rekeyed)
            manifest = Manifest(
                processor.compiled.descriptor,
                tracked.name,
                tracked.partitions,
                self._generation,
                {},
                {},
                self._rebuilds,
                shares=tracked.partitions,
            )
            metrics = Metrics(processor, dict, bool)
            context = await build_context(
                self.kafka, dict(self.kafka.topics), manifest, processor, metrics, self._clock
            )
            self.workers.append(_Worker(context))
        for number in range(tracked.partitions):
            await self.workers[number % len(self.workers)].claim(TopicPartition(tracked.name, number))
