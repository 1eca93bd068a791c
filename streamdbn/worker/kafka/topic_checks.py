"""What an app's topics must be like, at the start and from then on."""

import asyncio

from streamdbn.config import Config, Kafka
from streamdbn.errors import BrokerError, ConfigError, counted, listed
from streamdbn.operator.processor import Processor
from streamdbn.worker.kafka.cluster import Cluster
from streamdbn.worker.kafka.topics import Topic, Topics, replication_for, tracked_topic

_SMALLEST_REJECTION_BYTES = 16_384


def check_policies(topics: Topics, kafka: Kafka) -> None:
    for name, topic in topics.items():
        if topic.policy is None:
            continue
        if name in kafka.compacted_topics:
            if topic.policy != {"compact"}:
                raise ConfigError(
                    f"The topic {name} has cleanup.policy={','.join(sorted(topic.policy))}, so Kafka would delete "
                    "stored state. Set it to compact."
                )
        elif "compact" in topic.policy:
            raise ConfigError(
                f"The topic {name} is compacted, so Kafka would keep only each key's last record. Set its "
                "cleanup.policy to delete."
            )


def check_replication(topics: Topics, kafka: Kafka) -> None:
    """Only at the start, since a reassignment adds replicas for a while."""
    needed = replication_for(topics, kafka) or 1
    for name in (*kafka.compacted_topics, kafka.rekeyed_topic):
        if name in topics and (own := topics[name].replication) < needed:
            standard = "`kafka.replication` is" if kafka.replication else "the input has"
            raise ConfigError(
                f"The topic {name} has {counted(own, 'replica')} and {standard} {needed}, so the app's state could be "
                "lost with a broker that its input survives. Add replicas with kafka-reassign-partitions.sh, or accept "
                f"that with `kafka.replication: {own}`."
            )


def check_changelog_width(topics: Topics, kafka: Kafka, tracked: str, partitions: int) -> None:
    for name in kafka.state_topics:
        if name in topics and topics[name].partitions != partitions:
            raise ConfigError(
                f"{name} has {topics[name].partitions} partitions and {tracked} has {partitions}. They must match. "
                "Use a new `kafka.app`, which gets such a topic of its own."
            )


def check_sizes(topics: Topics, kafka: Kafka, processor: Processor) -> None:
    compiled = processor.compiled
    largest = listed(compiled.template.steady.tree.largest)
    limit = "that topic's max.message.bytes" + " and `kafka.max_request_bytes`" * bool(kafka.max_request_bytes)
    clique = f"The largest clique holds {largest}. Use fewer states, lower `time.reorder`"
    for name, size, what, remedy in [
        (kafka.changelog, compiled.row_bytes, "One entity's state", clique),
        (kafka.journal, compiled.row_bytes, "A page of one entity's journal", clique),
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
                f"{topics[name].message_bytes:,}. {remedy}, or raise {limit}."
            )


async def check_unchanged(cluster: Cluster, topics: dict[str, Topic], config: Config) -> None:
    """aiokafka would retry a deleted topic for ever, and notice neither a new one of that name nor added partitions.

    Brings the inputs in `topics` up to date, since with re-keying they may gain partitions.
    """
    kafka = config.require_kafka()
    tracked = tracked_topic(config)
    now = await cluster.describe(list(topics))
    if len(now) < len(topics):
        # A broker that has just started may not know of every topic yet.
        await asyncio.sleep(3)
        now = await cluster.describe(list(topics))
    for name, topic in topics.items():
        if name not in now or (topic.id and now[name].id not in (topic.id, None)):
            again = " and made again" if name in now else ""
            raise BrokerError(f"The topic {name} has been deleted{again}. Start the worker again to see the choices.")
    if (count := now[tracked].partitions) != topics[tracked].partitions:
        raise BrokerError(
            f"The topic {tracked} now has {count} partitions, so entities have moved. Start the worker again "
            "to see the choices."
        )
    check_policies(now, kafka)
    topics.update({name: now[name] for name in kafka.inputs})
