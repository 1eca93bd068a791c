"""What a changelog partition holds: each entity's row, the input positions, the manifest and the stream's clock."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from aiokafka import TopicPartition

from streamdbn.tracking.stored.store import RESERVED
from streamdbn.worker.kafka.cluster import Cluster
from streamdbn.worker.kafka.spans import read_records

POSITIONS = RESERVED + b"positions"
MANIFEST = RESERVED + b"manifest"


class Contents(NamedTuple):
    entries: dict[bytes, bytes]  # the operator's
    positions: dict[TopicPartition, int]
    manifest: bytes | None


def encode_positions(positions: Mapping[TopicPartition, int]) -> bytes:
    return msgspec.json.encode([(*source, offset) for source, offset in positions.items()])


async def read_changelog(cluster: Cluster, partition: TopicPartition, offsets: range) -> Contents:
    entries: dict[bytes, bytes] = {}
    async for records in read_records(cluster, partition, offsets):
        entries.update({record.key: record.value for record in records})
    for deleted in [key for key, value in entries.items() if value is None]:
        del entries[deleted]
    places = msgspec.json.decode(entries.pop(POSITIONS, b"[]"), type=list[tuple[str, int, int]])
    positions = {TopicPartition(topic, number): offset for topic, number, offset in places}
    manifest = entries.pop(MANIFEST, None)
    return Contents(entries, positions, manifest)
