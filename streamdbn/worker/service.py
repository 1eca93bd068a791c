"""The worker process: start-up, the Faust agent, the watchdog and shutdown."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Coroutine
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import InvalidSessionTimeoutError, KafkaConnectionError

from streamdbn.config import Config
from streamdbn.durations import format_duration
from streamdbn.errors import BrokerError, ConfigError, listed
from streamdbn.fleet.roster import Roster
from streamdbn.operator.processor import Processor
from streamdbn.worker import startup
from streamdbn.worker.context import Context
from streamdbn.worker.continuity import Remedy
from streamdbn.worker.kafka import clients, topic_checks, topics
from streamdbn.worker.kafka.assignor import url_in
from streamdbn.worker.kafka.cluster import KAFKA_ERRORS, PERMANENT_ERRORS, Cluster, in_words
from streamdbn.worker.kafka.hooks import BatchApp
from streamdbn.worker.kafka.table import add_table
from streamdbn.worker.partitions import HEARTBEAT_SECONDS, Partitions
from streamdbn.worker.tuning import tune_process
from streamdbn.worker.web.http import Server
from streamdbn.worker.web.metrics import Metrics
from streamdbn.worker.web.overview import Overview, new_roster

log = logging.getLogger("streamdbn")

_TOPIC_CHECK_SECONDS = 10
_MEMBERSHIP_CHECK_SECONDS = 5
_REPORT_SECONDS = 60
_READINGS_BEFORE_WARNING = 1000


class Worker:
    """Owns the process's tasks. The first of them to fail ends the worker."""

    def __init__(self, config: Config, remedy: Remedy = Remedy.REFUSE) -> None:
        self._config = config
        self._remedy = remedy
        self._cluster = Cluster(config)
        self._reassigned = asyncio.Event()
        self._rebalances = 0
        self._members_unknown = asyncio.Event()
        self._failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._tasks: set[asyncio.Task[None]] = set()
        self._app: BatchApp | None = None
        self.partitions: Partitions | None = None
        self.server = Server(config.http)

    @property
    def ready(self) -> bool:
        return self.partitions is not None and self.partitions.ready and not self._members_unknown.is_set()

    async def run(self, stopping: asyncio.Event) -> None:
        """Until `stopping` is set; then it commits and leaves the group. Raises whatever it cannot mend."""
        async with self.server.listening():
            self._spawn(self._start())
            ends: list[asyncio.Future[Any]] = [self._failure, asyncio.create_task(stopping.wait())]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if self.partitions:
                await self.partitions.close(commit=not self._failure.done())
            for task in self._tasks:
                task.cancel()
            if self._app:
                await self._app.leave()
        if self._failure.done():
            raise self._failure.result()

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, InvalidSessionTimeoutError):
            session = format_duration(self._cluster.settings.session_timeout)
            error = ConfigError(
                f"kafka.session_timeout: the broker does not allow {session}. Choose a value between its "
                "group.min.session.timeout.ms and group.max.session.timeout.ms."
            )
        elif isinstance(error, KAFKA_ERRORS):
            error = BrokerError(
                f"Kafka reports: {in_words(error)}. Check the broker and this user's access, then start the "
                "worker again."
            )
        if not self._failure.done():
            self._failure.set_result(error)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        def finished(task: "asyncio.Task[None]") -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)
            elif task.cancelled() and not task.cancelling():
                self._fail(BrokerError("A Kafka client cancelled one of the worker's tasks. Start the worker again."))

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(finished)
        return task

    async def _start(self) -> None:
        while True:
            await self._cluster.wait_until_up()
            try:
                context = await startup.prepare(self._cluster, self._config, self._remedy, self._metrics)
                break
            except PERMANENT_ERRORS:
                raise
            except KAFKA_ERRORS as error:
                log.warning("Kafka is not ready yet: %s", in_words(error))
                await asyncio.sleep(1)
        inputs = self._cluster.settings.inputs
        log.info("Running %s on %s. HTTP is at %s", self._config.model.label, listed(inputs), self.server.address)
        watched = self._config.forecasts or self._config.alerts
        roster = await asyncio.to_thread(new_roster, context.processor) if watched else None
        tune_process()
        app = self._app = self._build_app(context, roster)
        self._spawn(self._fetch())
        self._spawn(self._watch_topics(context))
        self._spawn(self._find_members(app))
        self._spawn(self._watch_membership())
        if context.placement:
            self._spawn(context.placement.follow())
        if context.upstream:
            self._spawn(context.upstream.watch(self._cluster, lambda: topics.partitions_of(context.topics, inputs)))
        await app.start()
        await self._watch(context)

    def _metrics(self, processor: Processor) -> Metrics:
        return Metrics(processor, self._gauges, lambda: self.ready)

    def _build_app(self, context: Context, roster: Roster | None) -> BatchApp:
        kafka = self._cluster.settings
        session = kafka.session_timeout // 1000
        options = self._cluster.options(
            enable_auto_commit=False,
            group_id=kafka.app,
            auto_offset_reset="earliest",
            session_timeout_ms=session,
            rebalance_timeout_ms=session,
            request_timeout_ms=session + 30_000,
            heartbeat_interval_ms=int(HEARTBEAT_SECONDS * 1000),
            consumer_timeout_ms=60_000,  # how often its idle fetcher wakes
        )
        app = BatchApp(kafka.app, self.server.member_url, options, self._assign, self._revoke)
        table = add_table(app)
        partitions = self.partitions = Partitions(context, app, table.data, self._spawn)
        if context.placement:
            context.placement.local = partitions.stores
        self._overview = Overview(context.processor, partitions, roster)
        self.server.attach(context, partitions, app, table, self._overview)

        async def filter_evidence(stream: Any) -> None:
            try:
                while True:
                    await partitions.apply_fetch(await partitions.fetcher.take())
            except Exception as error:
                # Faust would restart the agent and skip the span. The state may be half changed, so none is kept.
                partitions.abandon()
                self._fail(error)

        app.agent(app.topic(context.manifest.input, acks=False), name="filter_evidence")(filter_evidence)
        return app

    async def _fetch(self) -> None:
        assert self.partitions
        while True:
            # Only the start raises this: the brokers may have gone since they were found up.
            with contextlib.suppress(KafkaConnectionError):
                async with self._cluster.client() as client:
                    await self.partitions.fetcher.run(client)
            await self._cluster.wait_until_up()

    async def _revoke(self) -> None:
        assert self.partitions
        await self.partitions.revoke()

    def _assign(self, assigned: set[TopicPartition]) -> None:
        assert self.partitions and self._app
        self.partitions.assign(assigned)
        self._reassigned.set()
        self._rebalances += 1
        if members := self._app.assignor.listed_members:
            self._app.members = members
            self._members_unknown.clear()
        else:
            self._members_unknown.set()

    async def _find_members(self, app: BatchApp) -> None:
        """After each rebalance of a group that is too large for its assignments to list it."""
        while True:
            await self._members_unknown.wait()
            rebalances = self._rebalances
            with contextlib.suppress(*KAFKA_ERRORS):
                async with self._cluster.admin() as admin:
                    subscriptions = await clients.fetch_subscriptions(admin, self._cluster.settings.app)
                if subscriptions and rebalances == self._rebalances:
                    app.members = list(map(url_in, subscriptions))
                    self._members_unknown.clear()
            await asyncio.sleep(1)

    async def _watch_membership(self) -> None:
        """Apart from the other watches, since a frozen broker can keep it waiting."""
        assert self.partitions
        while True:
            await asyncio.sleep(_MEMBERSHIP_CHECK_SECONDS)
            await self.partitions.check_membership()

    async def _watch(self, context: Context) -> None:
        assert self.partitions
        processor = context.processor
        reported = processor.reasons.copy()
        due = 0.0
        while True:
            await self.partitions.watch()
            self.server.beat()
            self._overview.drop_lost_shards()
            processor.warn_of_overwriting(_READINGS_BEFORE_WARNING)
            if time.monotonic() >= due and (new := processor.reasons - reported):
                summary = ", ".join(f"{count:,} {reason}" for reason, count in new.most_common())
                log.warning("Rejected %s. Each is explained in %s.", summary, self._cluster.settings.rejected_topic)
                reported = processor.reasons.copy()
                due = time.monotonic() + _REPORT_SECONDS
            await asyncio.sleep(1)

    async def _watch_topics(self, context: Context) -> None:
        """Also after each rebalance, since a topic that is deleted or widened causes one."""
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._reassigned.wait(), _TOPIC_CHECK_SECONDS)
            self._reassigned.clear()
            try:
                await topic_checks.check_unchanged(self._cluster, context.topics, self._config)
            except KAFKA_ERRORS:
                await self._cluster.wait_until_up()

    def _gauges(self) -> dict[str, dict[int, int]]:
        assert self.partitions
        shards = self.partitions.shards
        ends = self.partitions.ends
        return {
            "lag_records": {
                p.partition: max(ends[p] - shard.transactions.committed.get(p, 0), 0)
                for p, shard in shards.items()
                if p in ends
            },
            "rebuild_records": {p.partition: shard.left_to_rebuild for p, shard in shards.items()},
            "entities": {p.partition: len(shard.operator.store.rows) for p, shard in shards.items()},
            "state_bytes": {p.partition: shard.operator.store.row_bytes for p, shard in shards.items()},
        }
