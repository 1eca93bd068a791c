"""Creates the topics that are missing, and checks those that exist."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.admin import NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from streamdbn import limits
from streamdbn.config import Config, Kafka
from streamdbn.errors import BrokerError, ConfigError, listed
from streamdbn.operator.processor import Processor
from streamdbn.worker.kafka import hooks
from streamdbn.worker.kafka.framing import RECORD_OVERHEAD

# The active segment is never compacted, so segments are small. The lag bounds how long a quiet changelog stays dirty.
_COMPACTED = {"cleanup.policy": "compact", "segment.bytes": str(64 * limits.MIB), "max.compaction.lag.ms": "21600000"}
_KAFKA_MESSAGE_BYTES = 1_048_588
_ENVELOPE_BYTES = hooks.BATCH_OVERHEAD + RECORD_OVERHEAD + limits.ENTITY_NAME_BYTES
_SMALLEST_REJECTION_BYTES = 16_384


class Topic(NamedTuple):
    name: str
    partitions: int
    message_bytes: int
    policy: frozenset[str] | None  # None if the broker does not say

    @property
    def value_bytes(self) -> int:
        """The most that one message's value may hold."""
        return self.message_bytes - _ENVELOPE_BYTES


Topics = Mapping[str, Topic]


def tracked_topic(config: Config) -> str:
    """The topic whose keys are the entities, and whose partitions the workers share."""
    kafka = config.require_kafka()
    return kafka.rekeyed_topic if config.rekeyed else kafka.input


def names(config: Config) -> list[str]:
    kafka = config.require_kafka()
    own = [tracked_topic(config), kafka.output, kafka.rejected_topic, kafka.changelog, kafka.descriptor_topic]
    return list(dict.fromkeys([*kafka.inputs, *own] + [kafka.alerts_topic] * bool(config.alerts)))


async def describe(admin: Any, wanted: Sequence[str], create: bool = False) -> dict[str, Topic]:
    """Those of the topics that exist."""
    counts = {}
    for entry in await hooks.describe_topics(admin, wanted, create):
        if errors.for_code(entry["error_code"]) is errors.TopicAuthorizationFailedError:
            raise ConfigError(
                f"This user may not use the topic {entry['topic']}. Grant the access that docs/operations.md lists."
            )
        if entry["partitions"]:
            counts[entry["topic"]] = len(entry["partitions"])
    settings = await _settings(admin, list(counts)) if counts else {}
    topics = {}
    for name, count in counts.items():
        own = settings.get(name, {})
        policy = frozenset(own["cleanup.policy"].replace(" ", "").split(",")) if "cleanup.policy" in own else None
        topics[name] = Topic(name, count, int(own.get("max.message.bytes", _KAFKA_MESSAGE_BYTES)), policy)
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


async def create_missing(admin: Any, wanted: Mapping[str, int], compacted: Sequence[str] = ()) -> dict[str, Topic]:
    """`wanted` gives the partitions for each. Replication is the broker's default."""
    found, by_metadata = await describe(admin, list(wanted)), not await hooks.has_controller(admin)
    if not by_metadata and (missing := [name for name in wanted if name not in found]):
        settings = {name: _COMPACTED if name in compacted else {"cleanup.policy": "delete"} for name in missing}
        response = await admin.create_topics([NewTopic(name, wanted[name], -1, {}, settings[name]) for name in missing])
        _check_creation(response.topic_errors)
    for _ in range(100):
        if len(found) == len(wanted):
            return found
        await asyncio.sleep(0.05)
        found = await describe(admin, list(wanted), create=by_metadata)
    raise TimeoutError


def _check_creation(results: list[tuple[Any, ...]]) -> None:
    for name, code, *detail in results:
        if code and (error := errors.for_code(code)) is not errors.TopicAlreadyExistsError:
            if error.retriable:
                raise error()
            raise ConfigError(
                f"Kafka will not create the topic {name}: {error.__name__} {listed(filter(None, detail))}. Create "
                "it yourself; docs/operations.md gives its settings."
            )


async def prepare(admin: Any, config: Config) -> dict[str, Topic]:
    kafka, tracked = config.require_kafka(), tracked_topic(config)
    count = (await create_missing(admin, dict.fromkeys([*kafka.inputs, tracked], kafka.partitions)))[tracked].partitions
    wanted = dict.fromkeys(names(config), count) | {kafka.descriptor_topic: 1}
    return await create_missing(admin, wanted, compacted=[kafka.changelog, kafka.descriptor_topic])


async def widen(admin: Any, topic: str, partitions: int) -> None:
    await admin.create_partitions({topic: NewPartitions(partitions)})
    while (await describe(admin, [topic]))[topic].partitions < partitions:
        await asyncio.sleep(0.1)


def check_policies(topics: Topics, kafka: Kafka) -> None:
    for name, topic in topics.items():
        if topic.policy is None or name in kafka.inputs:
            continue
        if name in (kafka.changelog, kafka.descriptor_topic):
            if topic.policy != {"compact"}:
                raise ConfigError(
                    f"The topic {name} has cleanup.policy={','.join(sorted(topic.policy))}, so Kafka would delete "
                    "stored state. Set it to compact."
                )
        elif "compact" in topic.policy:
            raise ConfigError(
                f"The topic {name} is compacted, so Kafka would keep only each entity's last record. Set its "
                "cleanup.policy to delete."
            )


def check_sizes(topics: Topics, kafka: Kafka, processor: Processor) -> None:
    compiled = processor.compiled
    largest = listed(compiled.template.steady.tree.largest)
    clique = f"The largest clique holds {largest}. Use fewer states, lower `time.reorder`"
    for name, size, what, remedy in [
        (kafka.changelog, compiled.row_bytes, "One entity's state", clique),
        (
            kafka.descriptor_topic,
            len(compiled.descriptor.encode()) + 1024,
            "The model's descriptor",
            "Use fewer variables",
        ),
        (kafka.output, processor.encoder.longest, "A posterior record", "Publish fewer variables"),
        (kafka.alerts_topic, processor.alert_encoder.longest, "An alert", "Use another topic"),
        (kafka.rejected_topic, _SMALLEST_REJECTION_BYTES, "A rejection", "Use another topic"),
    ]:
        if name in topics and size > topics[name].value_bytes:
            raise ConfigError(
                f"{what} can take {size:,} bytes, and the topic {name} takes messages of at most "
                f"{topics[name].message_bytes:,}. {remedy}, or raise that topic's max.message.bytes."
            )


async def check_unchanged(admin: Any, topics: dict[str, Topic], config: Config) -> None:
    """aiokafka would retry a deleted topic for ever, and never notice a new partition's entities changing places."""
    kafka, tracked = config.require_kafka(), tracked_topic(config)
    now = await describe(admin, list(topics))
    if len(now) < len(topics):
        # A broker that has just started may not know of every topic yet.
        await asyncio.sleep(3)
        now = await describe(admin, list(topics))
    if gone := [name for name in topics if name not in now]:
        raise BrokerError(f"The topic {gone[0]} has been deleted. Start the worker again to create it, empty.")
    if (count := now[tracked].partitions) != topics[tracked].partitions:
        raise BrokerError(
            f"The topic {tracked} now has {count} partitions, so entities have moved. Start the worker again "
            "to see the choices."
        )
    check_policies(now, kafka)
    topics.update({name: now[name] for name in kafka.inputs})
