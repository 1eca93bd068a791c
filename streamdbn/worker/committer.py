"""Commits for all of a worker's partitions, in one transaction at a time.

A transaction holds each partition's posteriors, rejections, changed rows and input positions, and so all of them or
none: add the partitions; send and await every batch; check that nobody else has written to those changelogs; now and
then, the group's offsets; commit. If one fails, every partition's state is dropped, since the producer may be fenced.

The producer has the transactional id of one of the worker's own partitions. So if the worker dies, whoever claims that
partition ends its open transaction, and no reader waits for it to time out.
"""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

from aiokafka import TopicPartition

from streamdbn.worker.contents import take_contents
from streamdbn.worker.context import Context
from streamdbn.worker.kafka.cluster import KAFKA_ERRORS
from streamdbn.worker.kafka.producer import COMMIT_SECONDS, Producer
from streamdbn.worker.shard import Shard
from streamdbn.worker.transactions import Transactions

# Once caught up, a worker fetches and commits once a cycle. A record waits for half of one, on average.
_USUAL_CYCLE_SECONDS = 0.04
# The brokers write a marker to each partition of a transaction, so with very many a cycle is longer.
_CYCLE_SECONDS_A_PARTITION = 0.0008
_LEAST_REST = 0.5  # of a cycle, between two commits. With none, they would fill the event loop
_LONGEST_CYCLE_SECONDS = 0.5
# The group's offsets cost two round trips, which records should seldom wait for.
_IDLE_OFFSET_SECONDS = 1.0
_BUSY_OFFSET_SECONDS = 5.0

OpenProducer = Callable[[int], contextlib.AbstractAsyncContextManager[Producer]]  # with that partition's id


async def commit(context: Context, producer: Producer, shards: Sequence[Shard], with_offsets: bool) -> None:
    """One transaction."""
    now = context.clock.monotonic
    began = now()
    members = [shard.transactions for shard in shards]
    outbox, parts = take_contents(context, shards, with_offsets)
    offsets: dict[TopicPartition, int] = {}
    for part in parts:
        offsets |= part.offsets
    most_records = max((part.records for part in parts), default=0)
    try:
        await producer.commit(outbox, offsets, [member.tail for member in members])
    except BaseException:  # the deadline comes as a cancellation
        context.allowance.note_failure(most_records, now() - began)
        raise
    context.allowance.note_commit(most_records, now() - began + producer.throttled_seconds())
    for member, part in zip(members, parts, strict=True):
        member.note_commit(part)
    context.metrics.committed(min((part.oldest_input for part in parts if part.oldest_input), default=0))


class Committer:
    """Owns the worker's producer, and decides when to commit, and for which partitions."""

    def __init__(self, context: Context, open_producer: OpenProducer) -> None:
        self.cycle_seconds = _USUAL_CYCLE_SECONDS  # for how long input should be gathered, once caught up
        self.hand_over: Callable[[], list[Transactions]] = list  # adds to some members, which must then be committed
        self._context = context
        self._open_producer = open_producer
        self._now = context.clock.monotonic
        self._members: dict[Transactions, Shard] = {}
        self._in_flight: list[Transactions] = []
        self._flushes: list[asyncio.Future[None]] = []
        self._wake = asyncio.Event()
        self._paused = False
        self._gathering = False
        self._began_at = -math.inf
        self._reported_at = -math.inf

    @contextlib.contextmanager
    def serving(self, shard: Shard) -> Iterator[None]:
        """The partition's transactions end with this, if they have not failed before."""
        member = shard.transactions
        member.on_request = self._wake.set
        self._members[member] = shard
        self._wake.set()
        try:
            yield
        finally:
            member.end()
            del self._members[member]
            self._wake.set()

    @contextlib.contextmanager
    def gathering(self) -> Iterator[None]:
        """While one fetch is applied, so that all its partitions go in one transaction."""
        self._gathering = True
        try:
            yield
        finally:
            self._gathering = False
            self._wake.set()

    def pause(self) -> None:
        """For a rebalance, which may give the producer's id to another worker. Only a flush commits meanwhile."""
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self._wake.set()

    async def flush(self) -> None:
        """Returns once everything so far is committed, or has failed."""
        if self._living():
            self._flushes.append(asyncio.get_running_loop().create_future())
            self._wake.set()
            await self._flushes[-1]

    async def run(self) -> None:
        try:
            while True:
                lead = await self._choose_lead()
                async with contextlib.AsyncExitStack() as stack:
                    try:
                        producer = await stack.enter_async_context(self._open_producer(lead.partition))
                        await self._commit_while_leading(lead, producer)
                    except KAFKA_ERRORS as error:
                        for member in self._members:
                            member.fail(error, to_blame=member in (self._in_flight or [lead]))
        finally:
            for member in self._members:
                member.end()

    def _living(self) -> list[Transactions]:
        return [member for member in self._members if not member.ended]

    async def _choose_lead(self) -> Transactions:
        """The partition whose id the producer will have."""
        self._in_flight = []
        while self._paused or not self._living():
            self._answer(self._flushes)
            await self._sleep_until(math.inf)
        return self._living()[0]

    async def _commit_while_leading(self, lead: Transactions, producer: Producer) -> None:
        while not lead.ended:
            if (due := self._next_due()) > self._now():
                await self._sleep_until(due)
                continue
            flushes = list(self._flushes)
            await self._commit_those_due(producer, everything=bool(flushes))
            self._answer(flushes)
            # Before the next transaction and its deadline begin, since an open one holds up every reader.
            if throttled := producer.throttled_seconds():
                await asyncio.sleep(min(throttled, COMMIT_SECONDS))

    def _next_due(self) -> float:
        if self._flushes:
            return -math.inf
        if self._paused:
            return math.inf
        living = self._living()
        due = min(member.due_at(self._gathering) for member in living)
        if due == math.inf and any(member.unreported for member in living):
            due = min(self._began_at + _IDLE_OFFSET_SECONDS, self._reported_at + self._offset_seconds())
        return max(due, self._began_at + _LEAST_REST * self.cycle_seconds)

    async def _commit_those_due(self, producer: Producer, everything: bool) -> None:
        now = self._began_at = self._now()
        living = self._living()
        members = [member for member in living if member.due_at(self._gathering) <= now]
        if members:
            wanted = max(_USUAL_CYCLE_SECONDS, _CYCLE_SECONDS_A_PARTITION * len(members))
            self.cycle_seconds = min(wanted, _LONGEST_CYCLE_SECONDS)
        with_offsets = everything or not members or now >= self._reported_at + self._offset_seconds()
        if with_offsets:
            self._reported_at = now
            members = [member for member in living if member.unreported or member.due_at() < math.inf]
        if members:
            members = list(dict.fromkeys([*members, *self.hand_over()]))
            self._in_flight = members
            async with asyncio.timeout(COMMIT_SECONDS):
                await commit(self._context, producer, [self._members[member] for member in members], with_offsets)
            self._in_flight = []

    def _offset_seconds(self) -> float:
        """The other workers tell from the offsets of the re-keyed inputs whether time is passing in silence."""
        return _IDLE_OFFSET_SECONDS if self._context.upstream else _BUSY_OFFSET_SECONDS

    async def _sleep_until(self, moment: float) -> None:
        """Or until something changes."""
        self._wake.clear()
        if moment == math.inf:
            await self._wake.wait()
            return
        timer = asyncio.get_running_loop().call_later(max(moment - self._now(), 0.001), self._wake.set)
        try:
            await self._wake.wait()
        finally:
            timer.cancel()

    def _answer(self, flushes: list[asyncio.Future[None]]) -> None:
        for flush in list(flushes):
            self._flushes.remove(flush)
            if not flush.done():
                flush.set_result(None)
