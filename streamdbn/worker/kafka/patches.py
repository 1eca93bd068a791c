"""Replacements for private parts of aiokafka, each with its reason. Nothing changes until `apply_patches` is called."""

import asyncio
import logging
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import aiokafka
from aiokafka import TopicPartition, errors
from aiokafka.conn import AIOKafkaConnection
from aiokafka.consumer.fetcher import Fetcher, FetchResult
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.producer import sender
from aiokafka.producer.transaction_manager import TransactionManager

from streamdbn.limits import MIB
from streamdbn.worker.kafka import connections

log = logging.getLogger("streamdbn")

# The errors that waiting will not mend.
PERMANENT_ERRORS = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
    errors.ClusterAuthorizationFailedError,
    errors.MessageSizeTooLargeError,
    errors.RecordListTooLargeError,
    errors.InvalidTransactionTimeout,
    errors.InvalidSessionTimeoutError,
    errors.InconsistentGroupProtocolError,
    errors.InvalidGroupIdError,
    errors.UnsupportedCodecError,
    errors.IncompatibleBrokerVersion,
)

RETRY_BACKOFF_MS = 2
_LONGEST_BACKOFF_SECONDS = 0.5
_BACKOFF_SHARE = 0.05  # of the time that the transaction has taken so far
_REJOIN_SECONDS = 1
_FETCH_SECONDS = 0.005  # the least from one fetch to the next


def apply_patches() -> None:
    """Changes aiokafka for the whole process. Calling it again changes nothing more."""
    connections.apply_patches()
    AIOKafkaConnection.send = _send_unless_closed
    FetchResult.getall = _take_span
    Fetcher._proc_fetch_request = _paced_fetch
    Fetcher.asked_at = 0.0
    Fetcher.rest_seconds = _FETCH_SECONDS
    GroupCoordinator._do_heartbeat = _noted_heartbeat
    GroupCoordinator.confirmed_at = 0.0
    GroupCoordinator._push_error_to_user = _rejoin_unless_permanent
    sender.BaseHandler.__init__ = _with_growing_backoff
    sender.Sender.began_at = None
    sender.SendProduceReqHandler.handle_response = _noted_throttle
    sender.Sender.throttled_until = 0.0
    TransactionManager.increment_sequence_number = _next_sequence
    TransactionManager.partition_added = _noted_addition
    TransactionManager.enlisted = None
    # A transaction that follows another at once is often told to try again. aiokafka's 20 ms wait shows in latency.
    sender.BACKOFF_OVERRIDE = RETRY_BACKOFF_MS / 1000
    # At its default of 64 KiB, the socket is paused and resumed many times for each fetch.
    aiokafka.conn.READER_LIMIT = 32 * MIB


class Span(NamedTuple):
    """One partition's share of a fetch. It covers the offsets [start, end), markers and aborted records included."""

    start: int
    end: int
    batches: list[Any]  # of committed records, not yet unpacked; the first may begin before `start`
    exhaustive: bool  # whether it reached the end of what can be read, which an open transaction may cut short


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
            raise errors.CorruptRecordException(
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
    start = source.next_fetch_offset
    batches = list(_committed_batches(source))
    result._update_position()
    # Its unused generator refers back to it, which would keep the fetched bytes until the next, rare, collection.
    result._partition_records = source._records_iterator = None
    stable = result._assignment.state_value(result._topic_partition).lso
    return [Span(start, source.next_fetch_offset, batches, source.next_fetch_offset >= (stable or 0))]


def as_spans(value: bytes) -> bytes:
    """As a consumer's `value_deserializer`, this makes `getmany` return one Span for each partition."""
    raise NotImplementedError("A consumer of spans must be read with getmany")


def gather_for(consumer: Any, seconds: float) -> None:
    """Sets the least time between a consumer's fetches. After a quiet spell, a record waits for none of it."""
    consumer._fetcher.rest_seconds = max(seconds, _FETCH_SECONDS)


async def _paced_fetch(fetcher: Any, *arguments: Any, stock: Any = Fetcher._proc_fetch_request) -> Any:
    """Fetching records one by one as they come takes the CPU that their commits need, and so only delays them."""
    if (wait := fetcher.asked_at + fetcher.rest_seconds - time.monotonic()) > 0:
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


async def _rejoin_unless_permanent(
    coordinator: Any, error: Exception, stock: Any = GroupCoordinator._push_error_to_user
) -> None:
    """aiokafka gives up on any answer that it does not expect, and a coordinator in trouble has several."""
    if isinstance(error, PERMANENT_ERRORS):
        await stock(coordinator, error)
        return
    log.warning("The group %s will be joined again: %s", coordinator.group_id, error)
    await asyncio.wait([coordinator._closing], timeout=_REJOIN_SECONDS)
    coordinator.coordinator_dead()
    coordinator.request_rejoin()


def _with_growing_backoff(handler: Any, owner: Any, stock: Any = sender.BaseHandler.__init__) -> None:
    """A producer's first retries must be quick, for latency. Kept up through an outage, they would flood the broker."""
    stock(handler, owner)
    now = time.monotonic()
    owner.began_at = owner.began_at or now
    grown = min(_BACKOFF_SHARE * (now - owner.began_at), _LONGEST_BACKOFF_SECONDS)
    handler._default_backoff = max(handler._default_backoff, grown)


def _noted_throttle(handler: Any, response: Any, stock: Any = sender.SendProduceReqHandler.handle_response) -> None:
    """A broker that enforces a quota answers at once, and then reads nothing for as long as its answer says."""
    if response.throttle_time_ms:
        until = time.monotonic() + response.throttle_time_ms / 1000
        handler._sender.throttled_until = max(handler._sender.throttled_until, until)
    stock(handler, response)


def _noted_addition(manager: Any, partition: TopicPartition, stock: Any = TransactionManager.partition_added) -> None:
    stock(manager, partition)
    if manager.enlisted and not manager.enlisted.done() and not manager.partitions_to_add():
        manager.enlisted.set_result(None)
