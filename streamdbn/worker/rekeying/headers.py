"""The header of each message in the re-keying topic. Its name says what the message is."""

import struct
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np
from aiokafka import TopicPartition

from streamdbn.arrays import Floats, Ints, Records
from streamdbn.tracking.stored.columns import Column

FREE = "from"  # a record that is applied where it stands
HELD = "held"  # a record that waits for a release
RELEASE = "release"  # no record: those held before it, up to its rank, are applied here, in order of rank
_FREE_IN_JSON = "streamdbn.source"  # as earlier releases wrote it

_ORIGIN = [("topic", "<u4"), ("partition", "<i4"), ("offset", "<i8")]  # a topic goes by the CRC-32 of its name
_FREE = np.dtype(_ORIGIN)
_HELD = np.dtype([*_ORIGIN, ("rank", "<f8")])
_LEVEL = struct.Struct("<d")


def topic_number(topic: str) -> int:
    return zlib.crc32(topic.encode())


class Headers:
    """Writes the headers of records from these sources."""

    def __init__(self, sources: Sequence[TopicPartition]) -> None:
        self._topics = np.array([topic_number(source.topic) for source in sources], np.uint32)
        self._partitions = np.array([source.partition for source in sources], np.int32)

    def free(self, sources: Ints, offsets: Ints) -> tuple[str, Column]:
        return FREE, _as_column(self._origins(sources, offsets, _FREE))

    def held(self, sources: Ints, offsets: Ints, ranks: Floats) -> tuple[str, Column]:
        values = self._origins(sources, offsets, _HELD)
        values["rank"] = ranks
        return HELD, _as_column(values)

    def _origins(self, sources: Ints, offsets: Ints, kind: np.dtype[Any]) -> Records:
        values = np.empty(len(offsets), kind)
        values["topic"] = self._topics[sources]
        values["partition"] = self._partitions[sources]
        values["offset"] = offsets
        return values


def _as_column(values: Records) -> Column:
    text = values.view(np.uint8)
    return Column(text, np.arange(0, len(text), values.itemsize), np.full(len(values), values.itemsize))


def encode_level(level: float) -> bytes:
    return _LEVEL.pack(level)


def decode_level(value: bytes) -> float:
    return float(_LEVEL.unpack(value)[0])


def decode_ranks(values: Iterable[bytes]) -> Floats:
    return np.frombuffer(b"".join(values), _HELD)["rank"]


def origin_of(headers: Iterable[tuple[str, Any]], topics: Iterable[str]) -> dict[str, Any] | None:
    """The place of the message that a record with these headers was made from, if that is in one of these topics."""
    for name, value in headers:
        if name == _FREE_IN_JSON:
            return msgspec.json.decode(value, type=dict)
        if name in (FREE, HELD):
            number, partition, offset = np.frombuffer(value, _FREE, count=1).item()
            for topic in topics:
                if topic_number(topic) == number:
                    return {"topic": topic, "partition": partition, "offset": offset}
    return None
