"""Replacements for private parts of aiokafka, each with its reason. Nothing changes until `apply_patches` is called."""

import asyncio
import logging
import time
import weakref
from collections.abc import Awaitable
from functools import cached_property
from typing import Any

import aiokafka
from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.record.memory_records import MemoryRecords

from streamdbn.worker.kafka import connections, wire
from streamdbn.worker.kafka.spans import read_span
from streamdbn.worker.kafka.unframing import begins_with_batch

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

_REJOIN_SECONDS = 1
_JOINED_BYTES = 256 * 1024  # a smaller request is quicker to copy than to write piece by piece


def apply_patches() -> None:
    """Changes aiokafka for the whole process. Calling it again changes nothing more."""
    connections.apply_patches()
    AIOKafkaConnection.send = _send_in_pieces
    AIOKafkaConnection.timed = False
    FetchResult.getall = _take_span
    aiokafka.consumer.fetcher.MemoryRecords = Fetched
    GroupCoordinator._do_heartbeat = _noted_heartbeat
    GroupCoordinator.confirmed_at = 0.0
    GroupCoordinator._push_error_to_user = _rejoin_unless_permanent


class Fetched:
    """Stands in for aiokafka's MemoryRecords, which hides its bytes, and needs a copy of its own."""

    def __init__(self, data: memoryview) -> None:
        self.data = data

    def has_next(self) -> bool:
        """A consumer of spans asks only this, and only once."""
        being_read = "_stock" in vars(self)
        return bool(self._stock.has_next()) if being_read else begins_with_batch(self.data)

    @cached_property
    def _stock(self) -> Any:
        return MemoryRecords(bytes(self.data))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock, name)


def _take_span(result: Any, max_records: int | None = None, stock: Any = FetchResult.getall) -> list[Any]:
    """Wrapping each record in Python costs more than all the inference, and loses the offsets that a fetch covered."""
    source = result._partition_records
    if source is None or source._value_deserializer is not as_spans:
        return stock(result, max_records)  # type: ignore[no-any-return]
    if not result.check_assignment(result._topic_partition):
        return []
    partition = result._topic_partition
    stable = result._assignment.state_value(partition).lso or 0
    span = read_span(partition, source._records.data, source.next_fetch_offset, stable, source._aborted_transactions)
    source.next_fetch_offset = span.end
    result._update_position()
    # Its unused generator refers back to it, which would keep the fetched bytes until the next, rare, collection.
    result._partition_records = source._records_iterator = None
    return [span]


def as_spans(value: bytes) -> bytes:
    """As a consumer's `value_deserializer`, this makes `getmany` return one Span for each partition."""
    raise NotImplementedError("A consumer of spans must be read with getmany")


def _send_in_pieces(connection: Any, request: Any, expect_response: bool = True) -> Awaitable[Any]:
    """Without copying its records. Every request of ours has a response."""
    # uvloop raises RuntimeError on a socket that has just been reset. That would silently end aiokafka's own tasks.
    if connection._writer is None or connection._writer.is_closing():
        connection.close()
        raise errors.KafkaConnectionError(f"No connection to the broker at {connection.host}:{connection.port}")
    message = request.prepare(connection._versions)
    number = connection._next_correlation_id()
    pieces = wire.write_request(message, number, connection._client_id)
    size = sum(map(len, pieces))
    pieces.insert(0, size.to_bytes(4))
    connection._writer.transport.writelines(pieces if size > _JOINED_BYTES else [b"".join(pieces)])
    response: asyncio.Future[Any] = connection._loop.create_future()
    connection._requests.append((number, message, response))
    message.deadline = time.monotonic() + connection._request_timeout
    if not connection.timed:
        _enforce_deadlines(weakref.ref(connection))
    return response


def _enforce_deadlines(reference: "weakref.ref[Any]") -> None:
    """One timer for a connection, and not one for each request."""
    if connection := reference():
        connection.timed = False
        for _, message, response in connection._requests:
            if response.done() or message is None:  # a step of a login has no message, and a timer of its own
                continue
            if (left := message.deadline - time.monotonic()) > 0:
                connection.timed = True
                connection._loop.call_later(left, _enforce_deadlines, reference)
                return
            response.set_exception(TimeoutError())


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
