"""The Faust app, and every use of a private part of Faust, each with its reason.

Faust does membership, assignment, the agent and the table. Its own fetching, commits, producer and recovery are off.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import aiokafka
import faust
import uvloop
from aiokafka import TopicPartition
from aiokafka.errors import KafkaConnectionError, KafkaError
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from mode.threads import WorkerThread

from streamdbn.errors import BrokerError
from streamdbn.worker.kafka.assignor import Assignor


class _DaemonThread(WorkerThread):  # type: ignore[misc]
    """The consumer's thread must never keep a process alive that has stopped working."""

    def __init__(self, service: Any) -> None:
        super().__init__(service)
        self.daemon = True


class _Thread(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    Worker = _DaemonThread

    async def on_start(self) -> None:
        """The broker may have gone since the worker found it up. Faust would give up at once."""
        while True:
            try:
                return await super().on_start()  # type: ignore[no-any-return]
            except KafkaConnectionError:
                await self._consumer.stop()
                await asyncio.sleep(1)

    def _create_worker_consumer(self, transport: Any) -> aiokafka.AIOKafkaConsumer:
        """Faust's own would read aborted input."""
        self._assignor = self.app.assignor
        return aiokafka.AIOKafkaConsumer(partition_assignment_strategy=[self._assignor], **self.app.consumer_options)

    async def on_partitions_assigned(self, assigned: set[Any], generation_id: int = 0) -> None:
        """This consumer is only a member of the group. The agent's own Fetcher reads the partitions."""
        self._consumer.pause(*self._consumer.assignment())
        await super().on_partitions_assigned(assigned, generation_id)

    async def check(self) -> None:
        """Raises what has stopped the consumer's own tasks, which Faust never looks at."""
        self._consumer._coordinator.check_errors()
        for task in (self._consumer._fetcher._fetch_task, self._consumer._client._sync_task):
            if task.done():
                raise BrokerError(
                    f"The consumer has stopped: {task.cancelled() or task.exception()!r}. Start the worker again."
                )
        # aiokafka leaves the group if this has not been entered for five minutes, as is right for a worker that hangs.
        with self._consumer._subscription.fetch_context():
            pass


class _Consumer(driver.Consumer):  # type: ignore[misc]
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, thread_loop=uvloop.new_event_loop(), beacon=self.beacon)

    async def perform_seek(self) -> None:
        """The group's offsets are for lag monitors only. A partition's position is in its changelog."""

    def verify_event_path(self, now: float, partition: Any) -> None:
        """Faust would warn that it has never committed."""


class _Transport(driver.Transport):  # type: ignore[misc]
    Consumer = _Consumer


class _Tables(TableManager):  # type: ignore[misc]
    """Faust's recovery is slow, hangs on a transaction marker and does not fence. The worker has its own."""

    async def on_start(self) -> None:
        await self._update_channels()

    async def wait_until_recovery_completed(self) -> bool:
        return False

    def on_partitions_revoked(self, revoked: set[Any]) -> None:
        pass

    async def on_rebalance(
        self, assigned: set[Any], revoked: set[Any], added: set[Any], generation_id: int = 0
    ) -> None:
        """This runs within the rebalance, so no other can begin meanwhile."""
        self.app.on_rebalance_end()
        self.app.on_assigned({TopicPartition(*each) for each in assigned})


class _Boot(faust.App.BootStrategy):  # type: ignore[misc]
    enable_kafka_producer = False
    enable_web = False


class BatchApp(faust.App):  # type: ignore[misc]
    """Its agent takes whole fetches. Faust's own streams spend over 100 µs on each message."""

    BootStrategy = _Boot

    def __init__(
        self,
        name: str,
        url: str,
        consumer_options: Mapping[str, Any],
        on_assigned: Callable[[set[TopicPartition]], None],
        on_revoked: Callable[[], Awaitable[None]],
    ) -> None:
        """A rebalance waits for `on_revoked`."""
        self.consumer_options = consumer_options
        self.on_revoked = on_revoked
        self.on_assigned = on_assigned
        self.members: list[str] = []  # the URL of every worker in the group
        super().__init__(
            name,
            loop=asyncio.get_running_loop(),
            canonical_url=url,
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            value_serializer="raw",
            stream_wait_empty=False,
            TableManager=_Tables,
            PartitionAssignor=Assignor,
        )

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """Nothing is kept on disk."""

    async def _on_partitions_revoked(self, revoked: set[Any]) -> None:
        await super()._on_partitions_revoked(revoked)
        await self.on_revoked()

    @property
    def confirmed_at(self) -> float:
        """When the last heartbeat was sent that showed this worker's assignment to stand, on the monotonic clock."""
        consumer = self.consumer._thread._consumer
        return float(consumer._coordinator.confirmed_at) if consumer and consumer._coordinator else 0.0

    async def check(self) -> None:
        """Raises if any part of Faust has crashed. Left alone, it would log that and hang."""
        for service in (self, self.consumer):
            if isinstance(service.crash_reason, KafkaError):
                raise service.crash_reason
            if service.crashed:
                raise BrokerError(f"Faust has stopped: {service.crash_reason!r}. Start the worker again.")
        await self.consumer._thread.call_thread(self.consumer._thread.check)

    async def leave(self) -> None:
        """Leaves the group at once. Faust's own shutdown does so last, after waiting out its polls."""
        thread = self.consumer._thread
        # A consumer that is still starting has no coordinator yet.
        if thread._consumer is not None and thread._consumer._coordinator is not None:
            self.consumer.stop_flow()
            with contextlib.suppress(KafkaError, TimeoutError):
                await asyncio.wait_for(thread.call_thread(thread._consumer._coordinator.close), 3)
