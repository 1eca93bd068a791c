"""Describes an app's topics, and creates those that are missing."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aiokafka import TopicPartition, errors
from aiokafka.admin import NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from streamdbn import limits
from streamdbn.config import Config, Kafka
from streamdbn.config.kafka import NewTopics
from streamdbn.errors import ConfigError, listed
from streamdbn.worker.kafka import clients
from streamdbn.worker.kafka.batches import BATCH_OVERHEAD
from streamdbn.worker.kafka.framing import RECORD_OVERHEAD
from streamdbn.worker.kafka.metadata import read_layouts

_KAFKA_MESSAGE_BYTES = 1_048_588
_ENVELOPE_BYTES = BATCH_OVERHEAD + RECORD_OVERHEAD + limits.ENTITY_NAME_BYTES
_REQUEST_OVERHEAD = 1024  # its header, and the names of the client, the transaction and the topic
_BROKERS_DEFAULT = -1
_USUAL = NewTopics()


class Topic(NamedTuple):
    name: str
    partitions: int
    message_bytes: int
    policy: frozenset[str] | None  # None if the broker does not say
    replication: int = 1
    id: str | None = None  # None if the broker does not say

    @property
    def value_bytes(self) -> int:
        """The most that one message's value may hold."""
        return self.message_bytes - _ENVELOPE_BYTES


Topics = Mapping[str, Topic]


def tracked_topic(config: Config) -> str:
    """The topic whose keys are the entities, and whose partitions the workers share."""
    kafka = config.require_kafka()
    return kafka.rekeyed_topic if config.rekeyed else kafka.input


def foundations(config: Config) -> list[str]:
    """The topics whose offsets the stored state refers to, and those that hold it."""
    kafka = config.require_kafka()
    return list(dict.fromkeys([*kafka.inputs, tracked_topic(config), *kafka.state_topics]))


def names(config: Config) -> list[str]:
    kafka = config.require_kafka()
    own = [tracked_topic(config), kafka.output, kafka.rejected_topic, *kafka.compacted_topics]
    if config.alerts:
        own.append(kafka.alerts_topic)
    if config.rekeyed:
        own.append(kafka.watermarks_topic)
    return list(dict.fromkeys([*kafka.inputs, *own]))


def partitions_of(topics: Topics, wanted: Sequence[str]) -> list[TopicPartition]:
    """Of those that exist."""
    return [TopicPartition(name, k) for name in wanted if name in topics for k in range(topics[name].partitions)]


def replication_for(topics: Topics, kafka: Kafka) -> int | None:
    """What the app's own topics should have, or None if there is nothing to go by."""
    return kafka.replication or max((topics[name].replication for name in kafka.inputs if name in topics), default=None)


def within_requests(topics: Topics, kafka: Kafka) -> dict[str, Topic]:
    """The topics, taking no larger messages than fit in a request."""
    if kafka.max_request_bytes is None:
        return dict(topics)
    most = kafka.max_request_bytes - _REQUEST_OVERHEAD
    return {name: topic._replace(message_bytes=min(topic.message_bytes, most)) for name, topic in topics.items()}


async def describe(admin: Any, wanted: Sequence[str], create: bool = False) -> dict[str, Topic]:
    """Those of the topics that exist."""
    client = clients.connections_of(admin)
    layouts = await read_layouts(client, client.get_random_node(), wanted, create)
    settings = await _settings(admin, list(layouts)) if layouts else {}
    topics = {}
    for name, layout in layouts.items():
        own = settings.get(name, {})
        policy = frozenset(own["cleanup.policy"].replace(" ", "").split(",")) if "cleanup.policy" in own else None
        message_bytes = int(own.get("max.message.bytes", _KAFKA_MESSAGE_BYTES))
        topics[name] = Topic(name, layout.partitions, message_bytes, policy, layout.replication, layout.id)
    return topics


async def _settings(admin: Any, topics: list[str]) -> dict[str, dict[str, str]]:
    keys = dict.fromkeys(["cleanup.policy", "max.message.bytes"])
    try:
        responses = await admin.describe_configs(
            [ConfigResource(ConfigResourceType.TOPIC, name, keys) for name in topics]
        )
    except errors.IncompatibleBrokerVersion:
        return {}
    settings = {}
    for code, _, _, name, entries in (resource for response in responses for resource in response.resources):
        if errors.for_code(code) is errors.TopicAuthorizationFailedError:
            raise ConfigError(f"This user may not read the settings of the topic {name}. Grant it DescribeConfigs.")
        settings[name] = {entry[0]: entry[1] for entry in entries}
    return settings


async def create_missing(
    admin: Any,
    wanted: Mapping[str, int],
    replication: int | None,
    compacted: Sequence[str] = (),
    settings: NewTopics = _USUAL,
) -> dict[str, Topic]:
    """`wanted` gives the partitions for each. With no `replication`, it is the broker's default."""
    found = await describe(admin, list(wanted))
    by_metadata = not await clients.has_controller(admin)
    missing = [name for name in wanted if name not in found]
    if missing and not by_metadata:
        new = [_new_topic(settings, name, wanted[name], replication, name in compacted) for name in missing]
        _check_creation((await admin.create_topics(new)).topic_errors)
    for _ in range(100):
        if len(found) == len(wanted):
            return found
        await asyncio.sleep(0.05)
        found = await describe(admin, list(wanted), create=by_metadata)
    raise TimeoutError


async def check_creatable(admin: Any, config: Config, found: Topics) -> None:
    """Has the cluster judge the creation of the missing topics, and create none."""
    kafka = config.require_kafka()
    missing = [name for name in names(config) if name not in found]
    if missing and await clients.has_controller(admin):
        replication = replication_for(found, kafka)
        new = [_new_topic(kafka, name, 1, replication, name in kafka.compacted_topics) for name in missing]
        _check_creation((await admin.create_topics(new, validate_only=True)).topic_errors)


def _new_topic(settings: NewTopics, name: str, partitions: int, replication: int | None, compacted: bool) -> NewTopic:
    own = settings.compaction | {"cleanup.policy": "compact"} if compacted else {"cleanup.policy": "delete"}
    # aiokafka takes -1 for the default only beside an assignment, which may be empty.
    assignment: dict[int, list[int]] | None = None if replication else {}
    return NewTopic(name, partitions, replication or _BROKERS_DEFAULT, assignment, settings.topic_settings | own)


def _check_creation(results: list[tuple[Any, ...]]) -> None:
    if denied := [name for name, code, *_ in results if code == errors.TopicAuthorizationFailedError.errno]:
        raise ConfigError(
            f"This user may not create {listed(denied)}. Grant it Create on those topics, or create them yourself; "
            "docs/operations.md gives their settings."
        )
    for name, code, *detail in results:
        error = errors.for_code(code)
        if error in (errors.NoError, errors.TopicAlreadyExistsError):
            continue
        if error.retriable:
            raise error()
        raise ConfigError(
            f"Kafka will not create the topic {name}: {error.__name__} {listed(filter(None, detail))}. Change "
            "`kafka.replication`, `kafka.topic_settings` or `kafka.compaction`, or create it yourself; "
            "docs/operations.md gives its settings."
        )


async def create_all(admin: Any, config: Config, found: Topics) -> dict[str, Topic]:
    """`found` are the topics that exist already."""
    kafka = config.require_kafka()
    tracked = tracked_topic(config)
    wanted = dict.fromkeys(kafka.inputs, kafka.partitions)
    inputs = await create_missing(admin, wanted, replication_for(found, kafka), settings=kafka)
    replication = replication_for(inputs, kafka)
    count = (await create_missing(admin, {tracked: kafka.partitions}, replication, settings=kafka))[tracked].partitions
    single = (kafka.descriptor_topic, kafka.watermarks_topic)
    wanted = {name: 1 if name in single else count for name in names(config)}
    return await create_missing(admin, wanted, replication, kafka.compacted_topics, kafka)


async def widen(admin: Any, topic: str, partitions: int) -> None:
    try:
        await admin.create_partitions({topic: NewPartitions(partitions)})
    except errors.TopicAuthorizationFailedError:
        raise ConfigError(
            f"This user may not add partitions to {topic}, which needs {partitions}. Grant it Alter on that topic, or "
            "add them yourself."
        ) from None
    while (await describe(admin, [topic]))[topic].partitions < partitions:
        await asyncio.sleep(0.1)
