"""Keeps a claimed shard for each assigned partition, and keeps the consumer fetching what each needs next."""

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
from streamdbn.worker.kafka.hooks import BatchApp, Fetching
from streamdbn.worker.kafka.patches import Span
from streamdbn.worker.kafka.producer import COMMIT_SECONDS, Producer, TopicGuard, fencing_producer
from streamdbn.worker.kafka.rights import require_rights
from streamdbn.worker.kafka.table import TreeStore
from streamdbn.worker.rekeying import Rekeyer
from streamdbn.worker.shard import Shard
from streamdbn.worker.transactions import Failure

log = logging.getLogger("streamdbn")

HEARTBEAT_SECONDS = 0.5
_SILENT_BROKER_SECONDS = 10
_LOST_GROUP_SECONDS = 90
_MOST_FAILURES_IN_A_ROW = 10
_ROOM_SECONDS = 1.0  # how long one partition may keep the others waiting for its commit
_REVOKE_SHARE = 0.3  # of the session, for which a rebalance may wait for the last commit

Spawn = Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]


class Partitions:
    """Owns the shards of one worker, and the task that claims each, and the one that commits for all."""

    def __init__(self, context: Context, app: BatchApp, trees: TreeStore, spawn: Spawn) -> None:
        """`spawn` starts a task whose failure ends the worker."""
        self.shards: dict[TopicPartition, Shard] = {}
        self.fetching: dict[TopicPartition, Fetching] = {}
        self.ends: dict[TopicPartition, int] = {}  # the last high watermarks heard
        self._context = context
        self._app = app
        self._trees = trees
        self._spawn = spawn
        watched = topics.foundations(context.processor.compiled.config)
        self._guard = TopicGuard(context.topics, watched, context.manifest.input)
        self._owners: dict[TopicPartition, asyncio.Task[None]] = {}
        self._holes: set[TopicPartition] = set()  # being fetched again
        self._stalled: dict[TopicPartition, tuple[int, int]] = {}  # the position and the commits, when last watched
        self._assigned_at = -math.inf
        self._troubled_at = time.monotonic()  # when the cluster was last seen to be unwell
        self._closing = False
        self._applying = asyncio.Lock()  # shards share the placement, which serves one at a time
        self._committer = Committer(context, self._open_producer)
        self._committing: asyncio.Task[None] | None = None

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
        answers = [each.answered for each in self.fetching.values() if each.answered]
        heard = min(answers, default=math.inf) > time.time() - _SILENT_BROKER_SECONDS
        heard &= max(self._app.confirmed_at, self._assigned_at) > time.monotonic() - _SILENT_BROKER_SECONDS
        return (
            not (self._closing or self._app.rebalancing or self._context.registry.waiting)
            and heard
            and len(self.shards) == len(self._owners)
        )

    async def revoke(self) -> None:
        """As a rebalance begins. A transaction that was open when its id changed hands would cost every shard."""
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
        for partition in own:
            if partition in self.shards:
                self._spawn(self._app.fetch_from(partition, self.shards[partition].position))
            elif partition not in self._owners:
                self._owners[partition] = self._spawn(self._own(partition))
        if not (self._committing or self._closing):
            self._committing = self._spawn(self._committer.run())
        self._committer.resume()
        self._assigned_at = time.monotonic()
        log.info("Assigned partitions: %s", ", ".join(map(str, sorted(each.partition for each in own))) or "none")

    async def apply_fetch(self, spans: dict[TopicPartition, Span]) -> None:
        """Each span is taken out of `spans`, so that its bytes are freed once it has been applied."""
        caught_up = all(span.exhaustive for span in spans.values())
        self._app.gather_for(self._committer.cycle_seconds if caught_up else 0)
        with self._committer.gathering() if caught_up else contextlib.nullcontext():
            while spans:
                await self.apply(*spans.popitem())

    async def apply(self, partition: TopicPartition, span: Span) -> None:
        shard = self.shards.get(partition)
        if shard is None or self._closing or span.end <= shard.position:
            return
        if shard.unfinished:
            await self._app.stop_fetching(partition)
            return
        if span.start > shard.position:
            # A rebalance can drop a fetched span. Nothing past the hole may be applied.
            self._mend_hole(shard)
            return
        async with self._applying:
            await shard.apply(span)
        if not await self._finish(shard):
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
        await self._app.stop_fetching(shard.source)
        try:
            while not await self._finish(shard):
                pass
        except Exception:
            self.abandon()  # the state may be half changed
            raise
        if self.shards.get(shard.source) is shard:
            await self._app.fetch_from(shard.source, shard.position)

    async def watch(self) -> None:
        """Call every second. Runs the timers, and catches a dropped span that has none after it to show the hole."""
        self.fetching = await self._app.fetching()
        self.ends |= {source: each.end for source, each in self.fetching.items() if each.end is not None}
        before, self._stalled = self._stalled, {}
        for partition, shard in list(self.shards.items()):
            fetching = self.fetching.get(partition)
            out_of_step = not fetching or fetching.position != shard.position
            busy = self._applying.locked() or shard.unfinished
            if out_of_step and not (busy or self._app.rebalancing or partition in self._holes):
                self._stalled[partition] = shard.position, shard.transactions.commits
                if before.get(partition) == self._stalled[partition]:
                    self._mend_hole(shard)
            if not (self._closing or shard.transactions.ended):
                shard.tick(fetching.fresh_end(time.time()) if fetching else None)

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

    def _mend_hole(self, shard: Shard) -> None:
        if shard.source not in self._holes:
            self._holes.add(shard.source)
            self._spawn(self._refetch(shard))

    async def _refetch(self, shard: Shard) -> None:
        with contextlib.suppress(*KAFKA_ERRORS):
            position = shard.position
            (available,) = await self._context.cluster.bounds(shard.source)
            available = await believed(self._context.cluster, shard.source, position, available)
            if shard.position == position and not shard.unfinished and self.shards.get(shard.source) is shard:
                shard.reconcile(available)
                await self._app.fetch_from(shard.source, shard.position)
        self._holes.discard(shard.source)

    def _forget(self, partition: TopicPartition) -> None:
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
            with self._committer.serving(transactions):
                await self._app.fetch_from(partition, shard.position)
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
                await commit(self._context, producer, [shard.transactions], with_offsets=True)
        self._context.metrics.recovery.observe(time.monotonic() - began)
        return shard

    async def _work(self, shard: Shard) -> Failure:
        """Until a commit fails, or a job beside the commits raises. Neither may go on without the other."""
        jobs = [shard.read_journal()]
        if self._context.router and shard.source.partition == 0:
            rekeyer = Rekeyer(self._context, self._context.router, shard.transactions)
            jobs.append(rekeyer.run(lambda: self._committer.cycle_seconds))
        failure = asyncio.create_task(shard.transactions.failure())
        tasks: set[asyncio.Task[Any]] = {failure, *map(asyncio.create_task, jobs)}
        try:
            while not failure.done():
                done, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
            return failure.result()
        finally:
            for task in tasks:
                task.cancel()


def _passes(error: BaseException) -> bool:
    """Whether it is what a slow or changing cluster gives, however often."""
    return isinstance(error, OSError) or getattr(error, "retriable", False)
