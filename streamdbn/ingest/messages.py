"""A batch of messages, as they came from a topic, a file or a caller."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from streamdbn.arrays import Ints
from streamdbn.codecs.json_codec import as_json
from streamdbn.ingest.rejections import Rejection

Headers = Sequence[tuple[str, bytes | None]]


class Messages(NamedTuple):
    values: Sequence[Any]  # bytes, or dicts: those that a program gave, or that a mapping made
    positions: Ints  # lines or offsets
    keys: Sequence[bytes | None] | None = None  # on Kafka
    timestamp: Callable[[int], int | None] | None = None  # on Kafka: of the message at an index, in milliseconds
    headers: Callable[[int], Headers] | None = None  # on Kafka: of the message at an index

    def part(self, start: int, end: int) -> "Messages":
        if end - start == len(self.values):
            return self
        timestamp = self.timestamp
        headers = self.headers
        return Messages(
            self.values[start:end],
            self.positions[start:end],
            self.keys and self.keys[start:end],
            timestamp and (lambda index: timestamp(start + index)),
            headers and (lambda index: headers(start + index)),
        )

    def rejection(self, index: int, reason: str, message: str) -> Rejection:
        key = self.keys[index] if self.keys else None
        return Rejection(reason, message, int(self.positions[index]), key, as_json(self.values[index]))
