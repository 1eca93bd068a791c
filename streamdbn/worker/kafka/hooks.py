"""Every use of a private part of Faust or aiokafka, each with its reason. Both are pinned for this module's sake.

Faust does membership, assignment, the agent and the table. Its own commits, producer and recovery are off.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import aiokafka
import faust
import uvloop
from aiokafka import TopicPartition
from aiokafka.conn import AIOKafkaConnection
from aiokafka.consumer.fetcher import Fetcher, FetchResult
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.errors import CorruptRecordException, KafkaConnectionError, KafkaError
from aiokafka.producer import sender
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.producer.transaction_manager import TransactionManager
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import DefaultRecordBase
from crc32c import crc32c
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.transport.utils import DefaultSchedulingStrategy
from mode.threads import WorkerThread

from streamdbn.errors import BrokerError

RETRY_BACKOFF_MS = 2
_FETCH_SECONDS = 0.005  # the least from one fetch to the next
BATCH_OVERHEAD: int = DefaultRecordBase.HEADER_STRUCT.size


class Span(NamedTuple):
    """One partition's share of a fetch. It covers the offsets [start, end), markers and aborted records included."""

    start: int
    end: int
    batches: list[Any]  # of committed records, not yet unpacked; the first may begin before `start`
    caught_up: bool  # whether it reached the end of the committed input


def _committed_batches(source: Any) -> Iterator[Any]:
    while source._records.has_next():
        batch = source._records.next_batch()
        if batch.producer_id is not None:
            source._consume_aborted_up_to(batch.base_offset)
        if batch.is_control_batch:
            # Compaction can leave a marker with no record, on which aiokafka's own loop raises.
            marker = next(iter(batch), None)
            if marker is not None and marker.key[2:4] == b"\0\0":
                source._aborted_producers.discard(batch.producer_id)
        elif not batch.validate_crc():
            raise CorruptRecordException(
                f"{source._tp.topic}[{source._tp.partition}] fails its checksum at offset {batch.base_offset}"
            )
        elif not (batch.is_transactional and batch.producer_id in source._aborted_producers):
            yield batch
        source.next_fetch_offset = batch.next_offset


def _take_span(result: Any, max_records: int | None = None, stock: Any = FetchResult.getall) -> list[Any]:
    """Wrapping each record in Python costs more than all the inference, and loses the offsets that a fetch covered."""
    source = result._partition_records
    if source is None or source._value_deserializer is not as_spans:
        return stock(result, max_records)  # type: ignore[no-any-return]
    if not result.check_assignment(result._topic_partition):
        return []
    start, batches = source.next_fetch_offset, list(_committed_batches(source))
    result._update_position()
    # Its unused generator refers back to it, which would keep the fetched bytes until the next, rare, collection.
    result._partition_records = source._records_iterator = None
    stable = result._assignment.state_value(result._topic_partition).lso
    return [Span(start, source.next_fetch_offset, batches, source.next_fetch_offset >= (stable or 0))]


def as_spans(value: bytes) -> bytes:
    """As a consumer's `value_deserializer`, this makes `getmany` return one Span for each partition."""
    raise NotImplementedError("A consumer of spans must be read with getmany")


async def _paced_fetch(fetcher: Any, *arguments: Any, stock: Any = Fetcher._proc_fetch_request) -> Any:
    """Fetching records one by one as they come takes the CPU that their commits need, and so only delays them."""
    if (wait := fetcher.asked_at + _FETCH_SECONDS - time.monotonic()) > 0:
        try:
            await asyncio.sleep(wait)
        except asyncio.CancelledError:
            return False  # as the stock one does; `close` would pass the error on to whoever called it
    fetcher.asked_at = time.monotonic()
    return await stock(fetcher, *arguments)


def _next_sequence(manager: Any, partition: TopicPartition, increment: int) -> None:
    """Kafka's sequence numbers wrap to 0. aiokafka's wrap to -2**31, which the broker refuses."""
    manager._sequence_numbers[partition] = (manager._sequence_numbers[partition] + increment) % 2**31


def _send_unless_closed(connection: Any, *arguments: Any, stock: Any = AIOKafkaConnection.send, **keywords: Any) -> Any:
    """uvloop raises RuntimeError on a socket that has just been reset. That would silently end aiokafka's own tasks."""
    if connection._writer is not None and connection._writer.is_closing():
        connection.close()
    return stock(connection, *arguments, **keywords)


async def _noted_heartbeat(coordinator: Any, stock: Any = GroupCoordinator._do_heartbeat) -> bool:
    """aiokafka does not say when the group last confirmed this member."""
    sent = time.monotonic()
    answered: bool = await stock(coordinator)
    if answered and not coordinator._rejoin_needed_fut.done():
        coordinator.confirmed_at = sent
    return answered


def _noted_addition(manager: Any, partition: TopicPartition, stock: Any = TransactionManager.partition_added) -> None:
    stock(manager, partition)
    if manager.enlisted and not manager.enlisted.done() and not manager.partitions_to_add():
        manager.enlisted.set_result(None)


TransactionManager.partition_added, TransactionManager.enlisted = _noted_addition, None
AIOKafkaConnection.send = _send_unless_closed
GroupCoordinator._do_heartbeat, GroupCoordinator.confirmed_at = _noted_heartbeat, 0.0
FetchResult.getall = _take_span
Fetcher._proc_fetch_request, Fetcher.asked_at = _paced_fetch, 0.0
TransactionManager.increment_sequence_number = _next_sequence
# A transaction that follows another at once is often told to try again. aiokafka waits 20 ms, which shows in latency.
sender.BACKOFF_OVERRIDE = RETRY_BACKOFF_MS / 1000
# At its default of 64 KiB, the socket is paused and resumed many times for each fetch.
aiokafka.conn.READER_LIMIT = 32 << 20


class Batch(BatchBuilder):  # type: ignore[misc]
    """Takes records that are framed already. aiokafka's builder wants an object for each, and has a slow checksum."""

    def __init__(self, transactional: bool) -> None:
        self._attributes = DefaultRecordBase.TRANSACTIONAL_MASK * transactional
        self._parts: list[Any] = []
        self._relative_offset, self._size, self._closed = 0, BATCH_OVERHEAD, False
        self._producer, self._buffer = (-1, -1, 0), b""

    def extend(self, framed: Any, count: int) -> None:
        self._parts.append(framed)
        self._relative_offset, self._size = self._relative_offset + count, self._size + len(framed)

    def size(self) -> int:
        return self._size

    def _set_producer_state(self, *state: int) -> None:
        self._producer = state  # type: ignore[assignment]

    def _build(self) -> bytes:
        if not self._buffer:
            base, count, now = DefaultRecordBase, self._relative_offset, time.time_ns() // 1_000_000
            length, rest = (
                self._size - base.AFTER_LEN_OFFSET,
                (self._attributes, count - 1, now, now, *self._producer, count),
            )
            checksum = crc32c(base.HEADER_STRUCT.pack(0, 0, 0, 0, 0, *rest)[base.ATTRIBUTES_OFFSET :])
            for part in self._parts:
                checksum = crc32c(part, checksum)
            header = base.HEADER_STRUCT.pack(0, length, base.NO_PARTITION_LEADER_EPOCH, 2, checksum, *rest)
            self._buffer, self._parts, self._closed = b"".join([header, *self._parts]), [], True
        return self._buffer


async def enlist(producer: Any, partitions: Iterable[TopicPartition]) -> None:
    """Adds partitions to the transaction just begun. aiokafka does that only as part of sending to them."""
    manager = producer._txn_manager
    manager.enlisted, failed = asyncio.get_running_loop().create_future(), manager._transaction_waiter
    for partition in partitions:
        manager.maybe_add_partition_to_txn(partition)
    await asyncio.wait([manager.enlisted, failed], return_when=asyncio.FIRST_COMPLETED)
    if failed.done():
        failed.result()


async def close_client(client: Any) -> None:
    """In a task of its own and with a deadline: `stop` can leak a CancelledError, or flush for ever."""
    stopping = asyncio.create_task(client.stop())
    try:
        await asyncio.wait([stopping], timeout=2)
    finally:
        if stopping.done():
            _ = stopping.cancelled() or stopping.exception()
        else:
            stopping.cancel()
            if isinstance(client, aiokafka.AIOKafkaProducer):
                await _cut_off(client)


async def abandon_transaction(producer: Any) -> None:
    """Aborts if that can be done at once. An open transaction holds up every reader until the next claim."""
    if producer._txn_manager.is_in_transaction():
        aborting = asyncio.create_task(producer.abort_transaction())
        aborting.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([aborting], timeout=1)
        aborting.cancel()


async def _cut_off(producer: Any) -> None:
    if task := producer._sender.sender_task:
        task.cancel()
    await producer.client.close()


async def describe_topics(admin: Any, topics: Sequence[str], create: bool) -> list[dict[str, Any]]:
    """The public call always lets the broker create a missing topic, which would leave a changelog uncompacted."""
    response = await admin._send_request(MetadataRequest(list(topics), allow_auto_topic_creation=create))
    return list(response.to_object()["topics"])


async def has_controller(admin: Any) -> bool:
    """librdkafka's mock cluster has none, and aiokafka then fails on an attribute of None."""
    await admin._client.force_metadata_update()
    return admin._client.cluster.controller is not None


class _WholeFetches(DefaultSchedulingStrategy):  # type: ignore[misc]
    """Faust spends over 100 µs and several turns of the loop on each message, so it gets one for each fetch."""

    def iterate(self, fetched: Mapping[TopicPartition, list[Span]]) -> Iterator[tuple[TopicPartition, Any]]:
        if spans := {partition: span for partition, (span,) in fetched.items()}:
            first = next(iter(spans))
            # The offset is constant because Faust drops any message below the last offset that it saw.
            yield first, aiokafka.ConsumerRecord(*first, 2**62, 0, 0, None, spans, None, 0, 1, ())


class Fetching(NamedTuple):
    position: int  # of the next fetch
    end: int | None  # of the committed input, as of the last answer
    answered: float | None  # when that was, as a Unix time

    def has_nothing_after(self, offset: int) -> bool:
        """As far as a fresh answer shows. An idle fetch is answered twice a second."""
        return self.end is not None and offset >= self.end and (self.answered or 0) > time.time() - 2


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
        """Nothing is fetched until its partition has been claimed. The changelog never is."""
        self._consumer.pause(*self._consumer.assignment())
        await super().on_partitions_assigned(assigned, generation_id)

    async def fetch_from(self, partition: TopicPartition, offset: int) -> None:
        if partition in self._consumer.assignment() and not self._consumer._subscription.reassignment_in_progress:
            self._consumer.seek(partition, offset)
            self._consumer.resume(partition)

    async def fetching(self) -> dict[TopicPartition, Fetching]:
        """Also raises what has stopped the consumer's own tasks, which Faust never looks at."""
        self._consumer._coordinator.check_errors()
        for task in (self._consumer._fetcher._fetch_task, self._consumer._client._sync_task):
            if task.done():
                raise BrokerError(
                    f"The consumer has stopped: {task.cancelled() or task.exception()!r}. Start the worker again."
                )
        assignment = self._consumer._subscription.subscription and self._consumer._subscription.subscription.assignment
        states = {partition: assignment.state_value(partition) for partition in assignment.tps} if assignment else {}
        return {
            partition: Fetching(state.position, state.lso, state.timestamp and state.timestamp / 1000)
            for partition, state in states.items()
            if state.has_valid_position and not state.paused
        }


class _Consumer(driver.Consumer):  # type: ignore[misc]
    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, thread_loop=uvloop.new_event_loop(), beacon=self.beacon)

    async def perform_seek(self) -> None:
        """The group's offsets are for lag monitors only. A partition's position is in its changelog."""

    def highwater(self, partition: Any) -> int:
        """Faust asks on every message, from the wrong thread, and fails if a rebalance has just begun."""
        return 0

    def on_buffer_full(self, partition: Any) -> None:
        """A full queue holds up the next event anyway. Pausing one partition would stall aiokafka's fetches of all."""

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
        """This runs within the rebalance, so no other can begin while the flow is resumed."""
        self.app.consumer.resume_partitions(assigned)
        self.app.flow_control.resume()
        self.app.consumer.resume_flow()
        await self.app._fetcher.maybe_start()
        self.app.on_rebalance_end()
        self.app.on_assigned({TopicPartition(*each) for each in assigned})


class _Boot(faust.App.BootStrategy):  # type: ignore[misc]
    enable_kafka_producer = False
    enable_web = False


class BatchApp(faust.App):  # type: ignore[misc]
    """Each event's value is a dict with a Span for some of the partitions."""

    BootStrategy = _Boot

    def __init__(
        self,
        name: str,
        url: str,
        consumer_options: Mapping[str, Any],
        on_assigned: Callable[[set[TopicPartition]], None],
    ) -> None:
        self.consumer_options, self.on_assigned = consumer_options, on_assigned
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
            stream_buffer_maxsize=1,
            ConsumerScheduler=_WholeFetches,
            TableManager=_Tables,
        )

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """Nothing is kept on disk."""

    def add_table(self, name: str, partitions: Mapping[int, Mapping[str, bytes]]) -> Any:
        """A table whose rows are those of the claimed partitions. Faust's own store cannot drop a partition whole."""
        table = self.Table(name)
        table.data.data = _Rows(partitions)
        return table

    @property
    def confirmed_at(self) -> float:
        """When the last heartbeat was sent that showed this worker's assignment to stand, on the monotonic clock."""
        consumer = self.consumer._thread._consumer
        return float(consumer._coordinator.confirmed_at) if consumer and consumer._coordinator else 0.0

    @property
    def members(self) -> list[str]:
        """The URL of every worker in the group."""
        return list(self.assignor.changelog_distribution)

    async def fetch_from(self, partition: TopicPartition, offset: int) -> None:
        await self.consumer._thread.call_thread(self.consumer._thread.fetch_from, partition, offset)

    async def fetching(self) -> dict[TopicPartition, Fetching]:
        """Raises if any part of Faust has crashed. Left alone, it would log that and hang."""
        for service in (self, self.consumer, self._fetcher):
            if service.crashed:
                raise BrokerError(f"Faust has stopped: {service.crash_reason!r}. Start the worker again.")
        if self._fetcher.started and self._fetcher._shutdown.is_set():
            raise BrokerError("Faust has stopped fetching. Start the worker again.")
        return dict(await self.consumer._thread.call_thread(self.consumer._thread.fetching))

    async def leave(self) -> None:
        """Leaves the group at once. Faust's own shutdown does so last, after waiting out its polls."""
        thread = self.consumer._thread
        # A consumer that is still starting has no coordinator yet.
        if thread._consumer is not None and thread._consumer._coordinator is not None:
            self.consumer.stop_flow()
            with contextlib.suppress(KafkaError, TimeoutError):
                await asyncio.wait_for(thread.call_thread(thread._consumer._coordinator.close), 3)


class _Rows(Mapping[str, bytes]):
    def __init__(self, partitions: Mapping[int, Mapping[str, bytes]]) -> None:
        self._partitions = partitions

    def __getitem__(self, entity: str) -> bytes:
        for rows in self._partitions.values():
            if entity in rows:
                return rows[entity]
        raise KeyError(entity)

    def __iter__(self) -> Iterator[str]:
        return (entity for rows in self._partitions.values() for entity in rows)

    def __len__(self) -> int:
        return sum(map(len, self._partitions.values()))
