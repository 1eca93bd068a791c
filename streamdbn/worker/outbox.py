"""The messages of a transaction that have not been sent yet, already packed into Kafka's batches."""

import asyncio
import time
from collections.abc import Sequence
from itertools import chain, starmap
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition

from streamdbn.records.messages import Headers
from streamdbn.worker import hooks
from streamdbn.worker.topics import Topic

_MOST_BATCH_BYTES = 1_000_000


class Outbox:
    def __init__(self, transactional: bool = True) -> None:
        self._transactional = transactional
        self._batches: dict[tuple[str, int], list[Any]] = {}
        self.bytes = 0

    def add(
        self,
        topic: Topic,
        partition: int,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        headers: Sequence[Headers] = (),
        *,
        size: int = 0,
    ) -> None:
        """`headers` has an entry for each message, or none. `size`, if known, is at least all their bytes."""
        if not keys:
            return
        size = size or sum(map(len, filter(None, chain(keys, values)))) + sum(
            len(name) + len(value or b"") + 8 for own in headers for name, value in own
        )
        room, needed = min(topic.message_bytes, _MOST_BATCH_BYTES), size + hooks.RECORD_OVERHEAD * len(keys)
        if needed + hooks.BATCH_OVERHEAD > room and len(keys) > 1:
            step = max(1, len(keys) * room * 9 // (10 * needed))
            for part in (slice(start, start + step) for start in range(0, len(keys), step)):
                self.add(topic, partition, keys[part], values[part], headers[part])
            return
        batches = self._batches.setdefault((topic.name, partition % topic.partitions), [])
        if not batches or batches[-1].size() + needed > room:
            batches.append(hooks.new_batch(self._transactional))
        hooks.append_all(batches[-1], keys, values, headers, time.time_ns() // 1_000_000)
        self.bytes += needed

    @property
    def partitions(self) -> list[TopicPartition]:
        return list(starmap(TopicPartition, self._batches))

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
