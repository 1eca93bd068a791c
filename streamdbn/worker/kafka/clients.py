"""What aiokafka's clients can do only through their private parts, each with its reason."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

import aiokafka
from aiokafka import TopicPartition, errors
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.group import HeartbeatRequest


async def enlist(producer: Any, partitions: Iterable[TopicPartition]) -> None:
    """Adds partitions to the transaction just begun. aiokafka does that only as part of sending to them."""
    producer._sender.began_at = None  # its retries start quick again
    manager = producer._txn_manager
    manager.enlisted = asyncio.get_running_loop().create_future()
    failed = manager._transaction_waiter
    for partition in partitions:
        manager.maybe_add_partition_to_txn(partition)
    await asyncio.wait([manager.enlisted, failed], return_when=asyncio.FIRST_COMPLETED)
    if failed.done():
        failed.result()


def throttled_seconds(producer: Any) -> float:
    return max(float(producer._sender.throttled_until) - time.monotonic(), 0.0)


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


def connections_of(admin: Any) -> aiokafka.AIOKafkaClient:
    """For a request that the admin client has no call for."""
    return admin._client


async def fetch_group_offsets(admin: Any, group: str) -> dict[TopicPartition, int]:
    """The public call ignores the answer's own error, so a coordinator that is still loading would show no offsets."""
    response = await admin._send_request(OffsetFetchRequest(group, None), await admin.find_coordinator(group))
    offsets = {}
    if response.error_code:
        raise errors.for_code(response.error_code)(group)
    for topic, partitions in response.topics:
        for number, offset, _, code in partitions:
            if code:
                raise errors.for_code(code)(group)
            offsets[TopicPartition(topic, number)] = offset
    return offsets


async def may_read_group(client: aiokafka.AIOKafkaClient, node: int, group: str) -> bool:
    """Any broker checks that right before it finds that a heartbeat is from no member."""
    response = await client.send(node, HeartbeatRequest(group, -1, "nobody"))
    return errors.for_code(response.error_code) is not errors.GroupAuthorizationFailedError


async def fetch_subscriptions(admin: Any, group: str) -> list[bytes]:
    """Each member's, or none while the group rebalances."""
    (response,) = await admin.describe_consumer_groups([group])
    (found,) = response.to_object()["groups"]
    if found["error_code"]:
        raise errors.for_code(found["error_code"])(group)
    return [member["member_metadata"] for member in found["members"]] if found["state"] == "Stable" else []


async def has_controller(admin: Any) -> bool:
    """librdkafka's mock cluster has none, and aiokafka then fails on an attribute of None."""
    await admin._client.force_metadata_update()
    return admin._client.cluster.controller is not None
