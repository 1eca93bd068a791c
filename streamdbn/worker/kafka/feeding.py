"""Sends evidence to the input topic, as a fleet would."""

import asyncio
import contextlib
from collections import defaultdict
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
            outbox = Outbox(transactional=False)
            chosen = defaultdict(list)
            for index, partition in enumerate(partitions_of(keys, Partitioner.MURMUR2, topic.partitions).tolist()):
                chosen[partition].append(index)
            for partition, indices in chosen.items():
                outbox.add(topic, partition, [keys[k] for k in indices], [values[k] for k in indices])
            await asyncio.wait_for(outbox.send(producer, singly=bool(kafka.max_request_bytes)), 60)

        async with cluster.producer(enable_idempotence=True) as producer:
            yield send
    except KAFKA_ERRORS as error:
        raise BrokerError(
            f"Cannot send to {kafka.input}: {in_words(error)}. Check the broker and this user's access."
        ) from None
