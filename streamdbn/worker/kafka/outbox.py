"""The messages of a transaction that have not been sent yet, already packed into Kafka's batches."""

import asyncio
from collections import deque
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import numpy as np
from aiokafka import AIOKafkaProducer, TopicPartition

from streamdbn.config.kafka import Compression
from streamdbn.publish.json_posteriors import Block
from streamdbn.worker.kafka.batches import Batch
from streamdbn.worker.kafka.framing import Column, Table, frame
from streamdbn.worker.kafka.topics import Topic

_MOST_BATCH_BYTES = 1_000_000
_NOTHING = Column.of([])


def warm_up() -> None:
    """Loads or compiles the machine code now, so that the first commit does not wait for it."""
    Outbox().add(Topic("trial", 1, _MOST_BATCH_BYTES, None), 0, [b""], [b""])


class Outbox:
    def __init__(self, transactional: bool = True, compression: Compression = "none") -> None:
        self._compression = compression
        self._transactional = transactional
        self._batches: dict[tuple[str, int], list[Any]] = {}
        self.bytes = 0

    def reserve(self, topic: Topic, partition: int) -> list[Any]:
        """Counts it among `partitions`, and gives its batches."""
        return self._batches.setdefault((topic.name, partition % topic.partitions), [])

    def add(
        self,
        topic: Topic,
        partition: int,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None] | Block,
        header: tuple[str, Sequence[bytes]] | None = None,
    ) -> None:
        """`header` is a name, and its value in each message."""
        if not keys:
            return
        headers = (Column.of([header[0].encode()]), Column.of(header[1])) if header else (_NOTHING, _NOTHING)
        table = Table(Column.of(keys), Column.of(values), *headers)
        room = min(topic.message_bytes, _MOST_BATCH_BYTES)
        batches = self.reserve(topic, partition)
        ends = table.most_bytes().cumsum()
        start = used = 0
        while start < len(keys):
            if not batches or batches[-1].size() + ends[start] - used > room:
                batches.append(Batch(self._transactional))
            batch = batches[-1]
            end = max(start + 1, int(ends.searchsorted(used + room - batch.size(), "right")))
            out = np.empty(ends[end - 1] - used, np.uint8)
            batch.extend(out[: frame(table, start, end, batch.record_count(), out)], end - start)
            start = end
            used = int(ends[end - 1])
        self.bytes += used

    @property
    def partitions(self) -> list[TopicPartition]:
        return list(starmap(TopicPartition, self._batches))

    def absorb(self, other: "Outbox") -> None:
        """Takes over its messages, which go after these."""
        for place, batches in other._batches.items():
            self._batches.setdefault(place, []).extend(batches)
        self.bytes += other.bytes
        other._batches = {}

    async def send(self, producer: AIOKafkaProducer, singly: bool = False) -> dict[tuple[str, int], range]:
        """Gives the offsets from each partition's first message to its last. `singly` sends one batch a request.

        It awaits every send, since a commit does not look at their results.
        """
        written: dict[tuple[str, int], range] = {}
        waiting = {place: deque(batches) for place, batches in self._batches.items() if batches}
        self._batches = {}
        while waiting:
            places = [next(iter(waiting))] if singly else list(waiting)
            batches = [waiting[place].popleft() for place in places]
            deliveries = []
            for (topic, partition), batch in zip(places, batches, strict=True):
                batch.compression = self._compression
                deliveries.append(await producer.send_batch(batch, topic, partition=partition))
            for place, batch, receipt in zip(places, batches, await asyncio.gather(*deliveries), strict=True):
                first = written[place].start if place in written else receipt.offset
                written[place] = range(first, receipt.offset + batch.record_count())
                if not waiting[place]:
                    del waiting[place]
        return written
