"""Asks a broker about topics, with version 10 of the Metadata request: the first that gives a topic's id.

aiokafka stops at version 5, and its public call lets the broker create a missing topic, uncompacted.
"""

import base64
from collections.abc import Sequence
from functools import lru_cache
from io import BytesIO
from typing import Any, NamedTuple

from aiokafka import AIOKafkaClient, errors
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4, MetadataRequest_v5
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema, TaggedFields

from streamdbn.errors import ConfigError

_NO_ID = bytes(16)
_TEXT = CompactString("utf-8")


class Layout(NamedTuple):
    id: str | None  # changes when the topic is deleted and made again; None before Kafka 2.8
    partitions: int
    replication: int  # the fewest replicas that any partition has


async def read_topics(
    client: AIOKafkaClient, node: int, topics: Sequence[str], create: bool = False, with_rights: bool = False
) -> list[dict[str, Any]]:
    """The broker's entry for each, whether or not it exists."""
    response = await client.send(node, _Metadata(topics, create, with_rights))
    return list(response.to_object()["topics"])


async def read_layouts(client: AIOKafkaClient, node: int, topics: Sequence[str], create: bool) -> dict[str, Layout]:
    """Of those topics that exist."""
    return dict(_layouts_in(await client.send(node, _Metadata(topics, create, with_rights=False))))


@lru_cache(4)
def _layouts_in(response: Any) -> dict[str, Layout]:
    layouts = {}
    for entry in response.to_object()["topics"]:
        if errors.for_code(entry["error_code"]) is errors.TopicAuthorizationFailedError:
            raise ConfigError(
                f"This user may not use the topic {entry['topic']}. Grant the rights that docs/clusters.md lists."
            )
        if partitions := entry["partitions"]:
            replication = min(len(partition["replicas"]) for partition in partitions)
            layouts[entry["topic"]] = Layout(_as_text(entry.get("id", _NO_ID)), len(partitions), replication)
    return layouts


def _as_text(topic_id: bytes) -> str | None:
    """As Kafka's own tools show it."""
    return None if topic_id == _NO_ID else base64.urlsafe_b64encode(topic_id).decode().rstrip("=")


class _Uuid:
    @classmethod
    def encode(cls, value: bytes) -> bytes:
        return value

    @classmethod
    def decode(cls, data: BytesIO) -> bytes:
        return data.read(len(_NO_ID))


class _ResponseV10(Response):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    _BROKERS = CompactArray(("node", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), ("tags", TaggedFields))
    _PARTITIONS = CompactArray(
        ("error_code", Int16),
        ("partition", Int32),
        ("leader", Int32),
        ("leader_epoch", Int32),
        ("replicas", CompactArray(Int32)),
        ("isr", CompactArray(Int32)),
        ("offline_replicas", CompactArray(Int32)),
        ("tags", TaggedFields),
    )
    _TOPICS = CompactArray(
        ("error_code", Int16),
        ("topic", _TEXT),
        ("id", _Uuid),
        ("is_internal", Boolean),
        ("partitions", _PARTITIONS),
        ("authorized_operations", Int32),
        ("tags", TaggedFields),
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", _BROKERS),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", _TOPICS),
        ("cluster_authorized_operations", Int32),
        ("tags", TaggedFields),
    )


class _RequestV10(RequestStruct):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    FLEXIBLE_VERSION = True
    RESPONSE_TYPE = _ResponseV10
    SCHEMA = Schema(
        ("topics", CompactArray(("id", _Uuid), ("name", _TEXT), ("tags", TaggedFields))),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        ("tags", TaggedFields),
    )


class _Metadata(Request[MetadataRequest_v4 | MetadataRequest_v5 | _RequestV10]):  # type: ignore[misc]
    """aiokafka builds the last of these versions that the broker knows."""

    API_KEY = 3

    def __init__(self, topics: Sequence[str], create: bool, with_rights: bool) -> None:
        self._topics = list(topics)
        self._create = create
        self._with_rights = with_rights

    def build(self, version: Any) -> Any:
        if version is _RequestV10:
            return version([(_NO_ID, name, {}) for name in self._topics], self._create, False, self._with_rights, {})
        return version(self._topics, self._create)
