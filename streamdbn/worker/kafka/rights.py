"""Asks the cluster whether this user has each right that the app needs, without using any of them."""

import asyncio
from collections.abc import Iterable
from enum import IntEnum
from typing import Any

from aiokafka import errors
from aiokafka.protocol.transaction import AddOffsetsToTxnRequest

from streamdbn.config import Config, Kafka
from streamdbn.errors import ConfigError, listed
from streamdbn.worker.kafka import clients, topics
from streamdbn.worker.kafka.metadata import read_topics

_NOBODYS_PRODUCER_ID = 2**63 - 1


class Right(IntEnum):
    """Kafka's own names and codes."""

    Read = 3
    Write = 4
    Describe = 8
    DescribeConfigs = 10


async def require_rights(admin: Any, config: Config) -> None:
    """Names all that are missing, but for Create and Alter, which are needed only if a topic is missing or narrow."""
    client = clients.connections_of(admin)
    node = client.get_random_node()
    kafka = config.require_kafka()
    missing = []
    partitions = kafka.partitions
    for entry in await read_topics(client, node, topics.names(config), with_rights=True):
        if lacking := _lacking(entry, _needed_on(entry["topic"], kafka)):
            missing.append(f"{listed(right.name for right in lacking)} on the topic {entry['topic']}")
        if entry["topic"] == topics.tracked_topic(config) and entry["partitions"]:
            partitions = len(entry["partitions"])
    missing += await _missing_for_transactions(client, node, kafka, partitions)
    if missing:
        lines = "".join(f"\n  {each}" for each in missing)
        raise ConfigError(f"This user lacks rights that the app needs. Grant it:{lines}")


def _needed_on(topic: str, kafka: Kafka) -> list[Right]:
    if topic in kafka.inputs:
        return [Right.Read, Right.DescribeConfigs]
    if topic in (*kafka.compacted_topics, kafka.rekeyed_topic, kafka.watermarks_topic):
        return [Right.Read, Right.Write, Right.DescribeConfigs]
    return [Right.Write, Right.DescribeConfigs]


def _lacking(entry: dict[str, Any], needed: Iterable[Right]) -> list[Right]:
    if errors.for_code(entry["error_code"]) is errors.TopicAuthorizationFailedError:
        return list(needed)
    granted = entry.get("authorized_operations", 0)
    # The topic has just been described, so a broker that denies that right does not report rights at all.
    if not granted & (1 << Right.Describe):
        return []
    return [right for right in needed if not granted & (1 << right)]


async def _missing_for_transactions(client: Any, node: int, kafka: Kafka, partitions: int) -> list[str]:
    """Any broker checks the id and then the group, before it finds that no such producer has a transaction."""

    async def refusal(partition: int) -> Any:
        request = AddOffsetsToTxnRequest(kafka.transactional_id(partition), _NOBODYS_PRODUCER_ID, 0, kafka.app)
        return errors.for_code((await client.send(node, request)).error_code)

    refusals = await asyncio.gather(*map(refusal, range(partitions)))
    missing = []
    refused = [k for k, each in enumerate(refusals) if each is errors.TransactionalIdAuthorizationFailed]
    if refused:
        ids = listed(map(kafka.transactional_id, refused), most=3)
        missing.append(f"Write on the transactional ids that start with {kafka.app}- ({ids})")
    if not await clients.may_read_group(client, node, kafka.app):
        missing.append(f"Read on the group {kafka.app}")
    return missing
