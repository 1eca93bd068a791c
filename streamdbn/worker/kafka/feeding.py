"""Sends evidence to the input topic, as a fleet would."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from streamdbn.config import Config
from streamdbn.errors import BrokerError
from streamdbn.worker.kafka import topics
from streamdbn.worker.kafka.cluster import KAFKA_ERRORS, Cluster, in_words
from streamdbn.worker.kafka.outbox import Outbox
from streamdbn.worker.kafka.partitioners import Partitioner, partitions_of

Send = Callable[[Sequence[bytes], Sequence[bytes]], Awaitable[None]]


@contextlib.asynccontextmanager
async def feeder(config: Config) -> AsyncIterator[Send]:
    """Yields a function that sends keys and values. It creates the topic, and partitions keys as Java's client does."""
    cluster = Cluster(config)
    kafka = cluster.settings
    await cluster.require_up()
    try:
        async with cluster.admin() as admin:
            found = await topics.create_missing(
                admin, {kafka.input: kafka.partitions}, kafka.replication, settings=kafka
            )
        topic = topics.within_requests(found, kafka)[kafka.input]

        async def send(keys: Sequence[bytes], values: Sequence[bytes]) -> None:
            partitions = partitions_of(keys, Partitioner.MURMUR2, topic.partitions)
            order = partitions.argsort(kind="stable").tolist()
            outbox = Outbox()
            outbox.add(topic, partitions[order], [keys[k] for k in order], [values[k] for k in order])
            await asyncio.wait_for(sender.send(outbox), 60)

        async with cluster.sender() as sender:
            yield send
    except KAFKA_ERRORS as error:
        raise BrokerError(
            f"Cannot send to {kafka.input}: {in_words(error)}. Check the broker and this user's access."
        ) from None
