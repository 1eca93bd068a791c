"""A worker's part in re-keying, on both sides of the re-keying topic."""

import asyncio
import contextlib

from aiokafka import TopicPartition

from streamdbn.ingest.routing import Router
from streamdbn.worker.context import Context
from streamdbn.worker.kafka import topics
from streamdbn.worker.kafka.cluster import KAFKA_ERRORS
from streamdbn.worker.kafka.fetching import Fetcher
from streamdbn.worker.kafka.spans import Span
from streamdbn.worker.rekeying.mover import Mover
from streamdbn.worker.shard import Shard
from streamdbn.worker.transactions import Transactions

_TENDING_SECONDS = 0.25


class Rekeyer:
    """Owns the worker's mover, which is begun anew whenever its shares or the input's partitions change."""

    def __init__(self, context: Context, router: Router, fetcher: Fetcher) -> None:
        self._context = context
        self._router = router
        self._fetcher = fetcher
        self._shards: dict[TopicPartition, Shard] = {}
        self._mover: Mover | None = None
        self._wake = asyncio.Event()

    def add(self, shard: Shard) -> None:
        """Call once its claim has been committed. It is served until its transactions end."""
        self._shards[shard.source] = shard
        self._wake.set()

    async def run(self) -> None:
        while True:
            self._wake.clear()
            try:
                await self.tend()
            except KAFKA_ERRORS as error:
                for shard in self._shards.values():
                    shard.transactions.fail(error, to_blame=True)
            except Exception:
                for shard in self._shards.values():
                    shard.transactions.end()  # a move may be half made
                raise
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), _TENDING_SECONDS)

    async def tend(self) -> None:
        self._shards = {source: shard for source, shard in self._shards.items() if not shard.transactions.ended}
        count = self._context.manifest.shares
        shares = {each.partition: shard.share for each, shard in self._shards.items() if shard.share}
        shares = {number: share for number, share in shares.items() if number < count}
        inputs = topics.partitions_of(self._context.topics, self._context.cluster.settings.inputs)
        if self._mover and (self._mover.shares != shares or self._mover.inputs != inputs):
            self._mover.stop()
            self._mover = None
            self._context.metrics.unrouted.clear()
        if shares:
            self._mover = self._mover or Mover(self._context, self._router, self._fetcher, shares, inputs)
            await self._mover.tend()

    async def accept(self, spans: dict[TopicPartition, Span]) -> None:
        """Takes the mover's out of a fetch, and sorts the rest. Each that is left must then be applied."""
        movers = {each: spans.pop(each) for each in list(spans) if each.topic != self._context.manifest.input}
        if movers and (mover := self._mover):
            await mover.accept(movers)
            if mover.can_begin:
                self._wake.set()
        for partition in list(spans):
            span = spans.pop(partition)
            shard = self._shards.get(partition)
            if not (shard and shard.share) or shard.transactions.ended or shard.unfinished:
                continue
            if span.start > shard.fetch_position:
                self._fetcher.fetch_from(partition, shard.fetch_position)
            else:
                spans[partition] = shard.share.sort(span)

    def hand_over(self) -> list[Transactions]:
        """Call as a commit begins. It must include those that are returned, and take from them with no wait."""
        if not self._mover:
            return []
        if not self._mover.has_room:
            self._wake.set()
        return self._mover.hand_over()
