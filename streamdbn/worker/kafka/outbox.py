"""The messages of a transaction that have not been sent yet, already packed into Kafka's batches."""

import asyncio
from collections.abc import Sequence
from itertools import starmap
from typing import Any

import numpy as np
from aiokafka import AIOKafkaProducer, TopicPartition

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
    def __init__(self, transactional: bool = True) -> None:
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

    async def send(self, producer: AIOKafkaProducer, singly: bool = False) -> dict[tuple[str, int], Any]:
        """Gives the receipt of each partition's first batch. `singly` puts each batch in a request of its own.

        It awaits every send, since a commit does not look at their results.
        """
        receipts: dict[tuple[str, int], Any] = {}

        async def send_in_order(places: list[tuple[str, int]]) -> None:
            for topic, partition in places:
                batches = self._batches[topic, partition]
                batches.reverse()
                while batches:
                    receipt = await (await producer.send_batch(batches.pop(), topic, partition=partition))
                    receipts.setdefault((topic, partition), receipt)

        queues = [list(self._batches)] if singly else [[place] for place in self._batches]
        sends = [asyncio.create_task(send_in_order(places)) for places in queues]
        try:
            await asyncio.gather(*sends)
        finally:
            for send in sends:
                send.cancel()
        return receipts
