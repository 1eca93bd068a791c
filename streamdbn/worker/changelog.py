"""What a changelog partition holds: each entity's row, the input positions, the manifest and the stream's clock.

The journals' pages are in a topic of their own, so that records can flow before they have been read.
"""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from aiokafka import TopicPartition

from streamdbn.errors import BrokerError
from streamdbn.tracking.stored.page_store import PageStore
from streamdbn.tracking.stored.store import RESERVED, Replayed
from streamdbn.worker.kafka import unframing
from streamdbn.worker.kafka.cluster import Cluster

POSITIONS = RESERVED + b"positions"
MANIFEST = RESERVED + b"manifest"

_DOUBT_SECONDS = 5


class Contents(NamedTuple):
    entries: Replayed  # the operator's
    positions: dict[TopicPartition, int]
    manifest: bytes | None


def warm_up() -> None:
    """Loads or compiles the machine code now, so that the first recovery does not hold up the event loop."""
    unframing.warm_up()
    Replayed.of([(b"trial", None)])


def encode_positions(positions: Mapping[TopicPartition, int]) -> bytes:
    return msgspec.json.encode([(*source, offset) for source, offset in positions.items()])


def decode_positions(data: bytes) -> dict[TopicPartition, int]:
    places = msgspec.json.decode(data, type=list[tuple[str, int, int]])
    return {TopicPartition(topic, number): offset for topic, number, offset in places}


async def read_changelog(cluster: Cluster, partition: TopicPartition, offsets: range) -> Contents:
    entries = Replayed()
    async for records in cluster.read_columns(partition, offsets):
        # Compiled code lets go of the interpreter, so partitions that are claimed together use several cores.
        await asyncio.to_thread(entries.take, records.keys, records.values)
    positions = decode_positions(entries.reserved.pop(POSITIONS, b"[]"))
    manifest = entries.reserved.pop(MANIFEST, None)
    return Contents(entries, positions, manifest)


async def read_journal(cluster: Cluster, partition: TopicPartition, offsets: range, pages: PageStore) -> None:
    """Into pages that have begun restoring."""
    async for records in cluster.read_columns(partition, offsets):
        pages.restore(zip(records.keys.tolist(), records.values.tolist(), strict=True))
        await asyncio.sleep(0)  # live records come first
    pages.end_restoring()


async def read_positions(cluster: Cluster, partition: TopicPartition, offsets: range) -> dict[TopicPartition, int]:
    """Each transaction ends with the positions, so they are near the end unless much was aborted."""
    tail = 16
    while True:
        positions = (await read_changelog(cluster, partition, offsets[-tail:])).positions
        if positions or tail >= len(offsets):
            return positions
        tail *= 16


async def believed(cluster: Cluster, source: TopicPartition, position: int | None, held: range) -> range:
    """The offsets that the source holds. If `held` ends before the position, it is asked for again after a while.

    A broker that wakes from a freeze gives out an old end until it learns that it no longer leads.
    """
    if position is not None and position > held.stop:
        await asyncio.sleep(_DOUBT_SECONDS)
        (held,) = await cluster.bounds(source)
    return held


def require_within(source: TopicPartition, position: int, held: range) -> None:
    if position > held.stop:
        raise BrokerError(
            f"{source.topic}[{source.partition}] ends at offset {held.stop}, but this app has read it up to "
            f"{position}: the topic was recreated or cut short. Use a new `kafka.app` to read it from its start."
        )
