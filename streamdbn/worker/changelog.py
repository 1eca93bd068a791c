"""What a changelog partition holds: each entity's row, the input positions, the manifest and the stream's clock."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from aiokafka import TopicPartition

from streamdbn.worker.cluster import Cluster
from streamdbn.worker.spans import read_records

# An entity's name is UTF-8, in which this byte never occurs.
POSITIONS, MANIFEST, CLOCK = _OWN_KEYS = b"\xffpositions", b"\xffmanifest", b"\xffclock"


class Contents(NamedTuple):
    rows: dict[str, bytes]
    positions: dict[TopicPartition, int]
    manifest: bytes | None
    clock: bytes | None


def encode_positions(positions: Mapping[TopicPartition, int]) -> bytes:
    return msgspec.json.encode([(*source, offset) for source, offset in positions.items()])


async def read_changelog(cluster: Cluster, partition: TopicPartition, offsets: range) -> Contents:
    rows: dict[str, bytes] = {}
    async for records in read_records(cluster, partition, offsets):
        rows.update({record.key.decode("utf-8", "surrogateescape"): record.value for record in records})
    positions, manifest, clock = (rows.pop(key.decode("utf-8", "surrogateescape"), None) for key in _OWN_KEYS)
    for deleted in [entity for entity, row in rows.items() if row is None]:
        del rows[deleted]
    places = msgspec.json.decode(positions or b"[]", type=list[tuple[str, int, int]])
    return Contents(rows, {TopicPartition(topic, number): offset for topic, number, offset in places}, manifest, clock)
