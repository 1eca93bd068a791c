"""Whether re-keying keeps up with the input, as any worker can tell from the group's offsets.

While it does not, the re-keying topic is quiet though machines are not, so that time must not count as their silence.
"""

import asyncio
import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Mapping

from aiokafka import TopicPartition

from streamdbn.worker.clock import Clock, EndWatch
from streamdbn.worker.kafka.cluster import KAFKA_ERRORS, Cluster

_POLL_SECONDS = 0.5
_GRACE_SECONDS = 1.8  # re-keying reports its offsets every second
_STALE_SECONDS = 1.5


class Upstream:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._watches: dict[TopicPartition, EndWatch] = defaultdict(lambda: EndWatch(_GRACE_SECONDS))
        self._flowing_until = -math.inf

    @property
    def flowing(self) -> bool:
        return self._clock.monotonic() < self._flowing_until

    def observe(self, moved: Mapping[TopicPartition, int], ends: Mapping[TopicPartition, int]) -> None:
        now = self._clock.monotonic()
        verdicts = [self._watches[source].keeps_up(moved.get(source, 0), end, now) for source, end in ends.items()]
        self._flowing_until = now + _STALE_SECONDS if all(verdicts) else -math.inf

    async def watch(self, cluster: Cluster, sources: Callable[[], list[TopicPartition]]) -> None:
        while True:
            with contextlib.suppress(*KAFKA_ERRORS):
                async with cluster.admin() as admin, cluster.offset_reader() as client:
                    while True:
                        ends = await client.end_offsets(sources())
                        self.observe(await cluster.group_offsets(admin), ends)
                        await asyncio.sleep(_POLL_SECONDS)
            await asyncio.sleep(1)
