"""The messages of a transaction that has not begun yet, already packed into Kafka's batches."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from aiokafka import AIOKafkaProducer

from streamdbn.worker import hooks
from streamdbn.worker.topics import Topic

_MOST_BATCH_BYTES = 1_000_000


class Outbox:
    def __init__(self, transactional: bool = True) -> None:
        self._transactional = transactional
        self._batches: dict[tuple[str, int], list[Any]] = {}
        self.bytes = 0

    def add(
        self, topic: Topic, partition: int, keys: Sequence[bytes | None], values: Sequence[bytes | None], size: int
    ) -> None:
        """`size` is at least the bytes of the keys and values together."""
        if not keys:
            return
        room, needed = min(topic.message_bytes, _MOST_BATCH_BYTES), size + hooks.RECORD_OVERHEAD * len(keys)
        if needed + hooks.BATCH_OVERHEAD > room and len(keys) > 1:
            step = max(1, len(keys) * room * 9 // (10 * needed))
            for start in range(0, len(keys), step):
                self.add_all(topic, partition, keys[start : start + step], values[start : start + step])
            return
        batches = self._batches.setdefault((topic.name, partition % topic.partitions), [])
        if not batches or batches[-1].size() + needed > room:
            batches.append(hooks.new_batch(self._transactional))
        hooks.append_all(batches[-1], keys, values, time.time_ns() // 1_000_000)
        self.bytes += needed

    def add_all(
        self, topic: Topic, partition: int, keys: Sequence[bytes | None], values: Sequence[bytes | None]
    ) -> None:
        self.add(
            topic, partition, keys, values, sum(map(len, filter(None, keys))) + sum(map(len, filter(None, values)))
        )

    async def send(self, producer: AIOKafkaProducer) -> None:
        """Awaits every send, since a commit does not look at their results."""

        async def send_in_order(topic: str, partition: int, batches: list[Any]) -> None:
            batches.reverse()
            while batches:
                await (await producer.send_batch(batches.pop(), topic, partition=partition))

        sends = [asyncio.create_task(send_in_order(*place, batches)) for place, batches in self._batches.items()]
        try:
            await asyncio.gather(*sends)
        finally:
            for send in sends:
                send.cancel()
