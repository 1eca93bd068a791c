"""What aiokafka's clients can do only through their private parts, each with its reason."""

import asyncio
from typing import Any

import aiokafka
from aiokafka import TopicPartition, errors
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.group import HeartbeatRequest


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
