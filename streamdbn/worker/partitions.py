"""Keeps a claimed shard for each assigned partition, and keeps fetching what each needs next."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any

from aiokafka import TopicPartition

from streamdbn.durations import SECOND
from streamdbn.errors import BrokerError
from streamdbn.tracking.stored.store import EntityStore
from streamdbn.worker.changelog import believed
from streamdbn.worker.committer import Committer, commit
from streamdbn.worker.context import Context
from streamdbn.worker.kafka import topic_checks, topics
from streamdbn.worker.kafka.cluster import KAFKA_ERRORS, PERMANENT_ERRORS, in_words
from streamdbn.worker.kafka.fetching import Fetcher
from streamdbn.worker.kafka.hooks import BatchApp
from streamdbn.worker.kafka.producer import COMMIT_SECONDS, Producer, TopicGuard, fencing_producer
from streamdbn.worker.kafka.rights import require_rights
from streamdbn.worker.kafka.spans import Span
from streamdbn.worker.kafka.table import TreeStore
from streamdbn.worker.rekeying.rekeyer import Rekeyer
from streamdbn.worker.shard import Shard
from streamdbn.worker.transactions import Failure
from streamdbn.worker.trickles import hold_trickles

log = logging.getLogger("streamdbn")

HEARTBEAT_SECONDS = 0.5
_SILENT_BROKER_SECONDS = 10
_LOST_GROUP_SECONDS = 90
_MOST_FAILURES_IN_A_ROW = 10
_ROOM_SECONDS = 1.0  # how long one partition may keep the others waiting for its commit
_JOURNAL_DELAY_SECONDS = 5  # the longest that reading a journal gives way to other partitions' claims
_REVOKE_SHARE = 0.3  # of the session, for which a rebalance may wait for the last commit

Spawn = Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]


class Partitions:
    """Owns the shards of one worker, and the task that claims each, and the one that commits for all."""

    def __init__(self, context: Context, app: BatchApp, trees: TreeStore, spawn: Spawn) -> None:
        """`spawn` starts a task whose failure ends the worker."""
        self.shards: dict[TopicPartition, Shard] = {}
        self.fetcher = Fetcher()
        self.ends: dict[TopicPartition, int] = {}  # the last high watermarks heard
        self._context = context
        self._app = app
        self._trees = trees
        self._spawn = spawn
        watched = topics.foundations(context.processor.compiled.config)
        self._guard = TopicGuard(context.topics, watched, context.manifest.input)
        self._owners: dict[TopicPartition, asyncio.Task[None]] = {}
        self._reconciling: set[TopicPartition] = set()
        self._assigned_at = -math.inf
        self._troubled_at = time.monotonic()  # when the cluster was last seen to be unwell
        self._closing = False
        self._applying = asyncio.Lock()  # shards share the placement, which serves one at a time
        self._committer = Committer(context, self._open_producer)
        self._committing: asyncio.Task[None] | None = None
        self._rekeyer = Rekeyer(context, context.router, self.fetcher) if context.router else None
        if self._rekeyer:
            self._committer.hand_over = self._rekeyer.hand_over
            spawn(self._rekeyer.run())

    def _open_producer(self, partition: int) -> contextlib.AbstractAsyncContextManager[Producer]:
        return fencing_producer(self._context.cluster, partition, self._guard)

    def shard_of(self, entity: str) -> Shard | None:
        """The shard that has the entity in the table."""
        partition = self._trees.partition_of(entity)
        return None if partition is None else self.shards[TopicPartition(self._context.manifest.input, partition)]

    def stores(self) -> dict[int, tuple[EntityStore, int]]:
        """The store of each claimed partition, and the position that it has committed."""
        return {
            source.partition: (self._trees.partitions[source.partition], shard.transactions.committed.get(source, 0))
            for source, shard in self.shards.items()
        }

    @property
    def ready(self) -> bool:
        answers = [each.answered for each in self.fetcher.partitions.values() if each.answered and each.most_bytes]
        heard = min(answers, default=math.inf) > time.monotonic() - _SILENT_BROKER_SECONDS
        heard &= max(self._app.confirmed_at, self._assigned_at) > time.monotonic() - _SILENT_BROKER_SECONDS
        return (
            not (self._closing or self._app.rebalancing or self._context.registry.waiting)
            and heard
            and len(self.shards) == len(self._owners)
        )

    async def revoke(self) -> None:
        """As a rebalance begins. A transaction that was open when its id changed hands would cost every shard."""
        self.fetcher.pause()
        self._committer.pause()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_REVOKE_SHARE * self._context.cluster.settings.session_timeout / SECOND):
                await self._committer.flush()

    def assign(self, assigned: set[TopicPartition]) -> None:
        """A partition that stays keeps its shard. If another worker had it meanwhile, its next commit fails."""
        own = {
            partition for partition in assigned if partition.topic == self._context.manifest.input and not self._closing
        }
        for partition in set(self._owners) - own:
            self._forget(partition)
            self._owners.pop(partition).cancel()
        for partition in own - self._owners.keys():
            self._owners[partition] = self._spawn(self._own(partition))
        if not (self._committing or self._closing):
            self._committing = self._spawn(self._committer.run())
        self._committer.resume()
        self.fetcher.resume()
        self._assigned_at = time.monotonic()
        log.info("Assigned partitions: %s", ", ".join(map(str, sorted(each.partition for each in own))) or "none")

    async def apply_fetch(self, spans: dict[TopicPartition, Span]) -> None:
        """Each span is taken out of `spans`, so that the fetch's bytes are freed once the last has been applied."""
        self.fetcher.cycle_seconds = self._committer.cycle_seconds
        caught_up = all(span.exhaustive for span in spans.values())
        with self._committer.gathering() if caught_up else contextlib.nullcontext():
            if self._rekeyer:
                await self._rekeyer.accept(spans)
            if not self._closing:
                async with self._applying:
                    await hold_trickles(self._context, self.shards, spans)
            while spans:
                await self.apply(*spans.popitem())

    async def apply(self, partition: TopicPartition, span: Span) -> None:
        shard = self.shards.get(partition)
        if shard is None or self._closing or span.end <= shard.position:
            return
        if shard.unfinished:
            return
        if span.start > shard.position:
            # It was fetched for a shard that has been lost since. Nothing past the hole may be applied.
            self.fetcher.fetch_from(partition, shard.fetch_position)
            return
        async with self._applying:
            await shard.apply(span)
        if not await self._finish(shard) and self.shards.get(partition) is shard:
            self.fetcher.stop_fetching(partition)
            self._spawn(self._finish_aside(shard))

    async def _finish(self, shard: Shard) -> bool:
        """Applies the rest of a span as its commits make room. False if a commit, or the journal, is slow."""
        while shard.unfinished and self.shards.get(shard.source) is shard and not self._closing:
            try:
                async with asyncio.timeout(_ROOM_SECONDS):
                    await shard.wait_until_able()
            except TimeoutError:
                return False
            async with self._applying:
                await shard.apply_rest()
        return True

    async def _finish_aside(self, shard: Shard) -> None:
        """Under a quota a span can take minutes, for which the agent and the other partitions must not wait."""
        try:
            while not await self._finish(shard):
                pass
        except Exception:
            self.abandon()  # the state may be half changed
            raise
        if self.shards.get(shard.source) is shard:
            self.fetcher.fetch_from(shard.source, shard.fetch_position)

    async def watch(self) -> None:
        """Call every second. Runs the timers, and looks into any position that its partition does not hold."""
        await self._app.check()
        for partition, shard in list(self.shards.items()):
            fetching = self.fetcher.partitions.get(partition)
            if fetching and fetching.end is not None:
                self.ends[partition] = fetching.end
            if fetching and fetching.out_of_range and partition not in self._reconciling:
                self._reconciling.add(partition)
                self._spawn(self._reconcile(shard, fetching.position))
            if not (self._closing or shard.transactions.ended):
                shard.tick(fetching.fresh_end(time.monotonic()) if fetching else None)

    async def check_membership(self) -> None:
        """Raises if the cluster has long been healthy and yet the group has not confirmed this worker."""
        patience = _LOST_GROUP_SECONDS + 2 * self._context.cluster.settings.session_timeout / SECOND
        if self._silence() > _SILENT_BROKER_SECONDS and not await self._cluster_is_healthy():
            self._troubled_at = time.monotonic()
        elif (silence := self._silence()) > patience:
            raise BrokerError(
                f"The consumer group has not answered for {silence:.0f} s, though every broker is up. Check the "
                "group's coordinator, then start the worker again."
            )

    def _silence(self) -> float:
        return time.monotonic() - max(self._app.confirmed_at, self._assigned_at, self._troubled_at)

    async def _cluster_is_healthy(self) -> bool:
        return await self._context.cluster.is_healthy(list(self._context.topics))

    def abandon(self) -> None:
        """No commit begins after this."""
        self._closing = True
        for task in self._tasks():
            if not task.cancelling():
                task.cancel()

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [*self._owners.values(), *filter(None, [self._committing])]

    async def close(self, commit: bool) -> None:
        self._closing = True
        if commit:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._committer.flush(), 10)
        self.abandon()
        if tasks := self._tasks():
            await asyncio.wait(tasks, timeout=5)

    async def _reconcile(self, shard: Shard, position: int) -> None:
        with contextlib.suppress(*KAFKA_ERRORS):
            (available,) = await self._context.cluster.bounds(shard.source)
            available = await believed(self._context.cluster, shard.source, position, available)
            if shard.fetch_position == position and not shard.unfinished and self.shards.get(shard.source) is shard:
                shard.reconcile(available)
                self.fetcher.fetch_from(shard.source, shard.fetch_position)
        self._reconciling.discard(shard.source)

    def _forget(self, partition: TopicPartition) -> None:
        self.fetcher.stop_fetching(partition)
        if shard := self.shards.pop(partition, None):
            shard.transactions.end()
        self._trees.partitions.pop(partition.partition, None)

    async def _own(self, partition: TopicPartition) -> None:
        """Being fenced is routine: a former owner that wakes can fence the rightful one, and an idle id expires."""
        context = self._context
        failures = 0
        while True:
            error, to_blame = await self._serve(partition)
            context.metrics.failures.inc()
            permanent = isinstance(error.__cause__ or error, PERMANENT_ERRORS)
            if permanent:
                await self._name_missing_rights()
            if not to_blame or _passes(error) or not await self._cluster_is_healthy():
                failures = 0
            else:
                failures += 1
            if permanent or failures >= _MOST_FAILURES_IN_A_ROW:
                raise BrokerError(
                    f"Partition {partition.partition} cannot be committed: {in_words(error)}. Nothing is half "
                    "committed. Check the broker's log, the topics' settings and this user's access, then start "
                    "the worker again."
                )
            log.warning("Partition %d will be claimed again: %s", partition.partition, in_words(error))
            await asyncio.sleep(HEARTBEAT_SECONDS * (1 + 2 * failures))
            await context.cluster.wait_until_up()
            with contextlib.suppress(*KAFKA_ERRORS):
                await topic_checks.check_unchanged(context.cluster, context.topics, context.processor.compiled.config)
            # A worker that has been evicted must not fence its successor.
            since = time.monotonic()
            while self._app.confirmed_at < since:
                await asyncio.sleep(0.1)

    async def _name_missing_rights(self) -> None:
        with contextlib.suppress(*KAFKA_ERRORS):
            async with self._context.cluster.admin() as admin:
                await require_rights(admin, self._context.processor.compiled.config)

    async def _serve(self, partition: TopicPartition) -> Failure:
        """Claims the partition, and has it committed until that fails. It is not to blame if it has made progress."""
        try:
            shard = await self._claim(partition)
        except KAFKA_ERRORS as error:
            return Failure(error, to_blame=True)
        transactions = shard.transactions
        self.shards[partition] = shard
        self._trees.partitions[partition.partition] = shard.operator.store
        entities = len(shard.operator.store.rows)
        log.info("Partition %d: %d entities, from offset %d", partition.partition, entities, shard.position)
        try:
            with self._committer.serving(shard):
                self.fetcher.fetch_from(partition, shard.fetch_position)
                if self._rekeyer:
                    self._rekeyer.add(shard)
                failure = await self._work(shard)
        except KAFKA_ERRORS as error:
            failure = Failure(error, to_blame=True)
        finally:
            if self.shards.get(partition) is shard:
                self._forget(partition)
        return Failure(failure.error, failure.to_blame and transactions.commits <= 1)

    async def _claim(self, partition: TopicPartition) -> Shard:
        """The first commit has the partition's own id, the only fence that release 0.1.0 knows.

        It stores a manifest which that release refuses, so from then on every writer checks the changelog's tail.
        """
        began = time.monotonic()
        async with self._open_producer(partition.partition) as producer:
            shard = await Shard.recover(self._context, partition)
            async with asyncio.timeout(COMMIT_SECONDS):
                await commit(self._context, producer, [shard], with_offsets=True)
        self._context.metrics.recovery.observe(time.monotonic() - began)
        return shard

    async def _work(self, shard: Shard) -> Failure:
        """Until a commit fails, or reading the journal raises. Neither may go on without the other."""
        failure = asyncio.create_task(shard.transactions.failure())
        tasks: set[asyncio.Task[Any]] = {failure, asyncio.create_task(self._read_journal(shard))}
        try:
            while not failure.done():
                done, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
            return failure.result()
        finally:
            for task in tasks:
                task.cancel()

    async def _read_journal(self, shard: Shard) -> None:
        """The other partitions' rows come first: live records wait for those, and only late ones for a journal."""
        deadline = time.monotonic() + _JOURNAL_DELAY_SECONDS
        while len(self.shards) < len(self._owners) and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        await shard.read_journal()


def _passes(error: BaseException) -> bool:
    """Whether it is what a slow or changing cluster gives, however often."""
    return isinstance(error, OSError) or getattr(error, "retriable", False)
