"""Merges the sources of a worker's shares, and moves their records.

Nothing reaches a share's transactions until a commit takes it. Then the moved records and the positions after them go
in together, with every share that they concern. So a mover can be dropped at any moment, and another begun.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from aiokafka import TopicPartition

from streamdbn.arrays import Ints
from streamdbn.durations import SECOND
from streamdbn.ingest.rejections import Rejection
from streamdbn.ingest.routing import Router
from streamdbn.limits import MIB
from streamdbn.worker.changelog import believed
from streamdbn.worker.context import Context
from streamdbn.worker.kafka.fetching import Fetcher
from streamdbn.worker.kafka.spans import Span, records_in
from streamdbn.worker.rekeying.merging import Merged, Merger
from streamdbn.worker.rekeying.moves import Moves
from streamdbn.worker.rekeying.share import Share, share_of
from streamdbn.worker.rekeying.sources import Sources
from streamdbn.worker.rekeying.waiting import Waiting
from streamdbn.worker.rekeying.watermarks import Peers, Standing
from streamdbn.worker.transactions import Transactions

# The group does not subscribe to the inputs, so Kafka lets its offsets in a quiet one expire.
_REMINDER_SECONDS = 600
_SWEEP_SECONDS = 10
_FULL_BYTES = 16 * MIB


class Mover:
    """Owns the input that has been fetched and not committed, for one set of shares and of sources.

    A source's position is that of its first message that has not been moved.
    """

    def __init__(
        self,
        context: Context,
        router: Router,
        fetcher: Fetcher,
        shares: Mapping[int, Share],
        inputs: list[TopicPartition],
    ) -> None:
        """`inputs` are all the input's partitions."""
        self.shares = dict(shares)
        self.inputs = inputs
        self._context = context
        self._now = context.clock.monotonic
        self._fetcher = fetcher
        kafka = context.cluster.settings
        count = context.manifest.shares
        sources = [source for source in inputs if share_of(source, count) in shares]
        self._sources = Sources(context, router, fetcher, sources)
        self._homes = np.array([share_of(source, count) for source in sources], np.int64)
        self._owners = [shares[home] for home in self._homes.tolist()]
        self._busy = {share_of(source, count) for source in inputs}
        timing = context.processor.compiled.timing
        # The operator takes this much disorder in its stride, so live records need not wait for a quiet partition.
        self._slack = (timing.recent - 1) // 2 * timing.slice if timing.clock else 0
        leap = (timing.recent + 1) * timing.slice if timing.clock else math.inf
        self._merger = Merger(len(sources), self._slack, kafka.idle_wait / SECOND, leap, self._now())
        self._merger.floors[:] = [self._owners[k].held.get(source, -math.inf) for k, source in enumerate(sources)]
        self._moves = Moves(context.topics[kafka.rekeyed_topic], sources, self._merger.floors)
        self._reports = TopicPartition(kafka.watermarks_topic, 0)
        self._peers = Peers(shares, count, self._slack, dict(shares[0].transactions.positions) if 0 in shares else None)
        self._standing = Standing(lowest_held=self._moves.lowest_held)
        self._waiting = Waiting()
        self._rejected: dict[int, list[Rejection]] = defaultdict(list)  # by source, for the next transaction
        self._rejected_bytes = 0
        self._positions = np.zeros(len(sources), np.int64)
        self._given_positions = self._positions.copy()  # as the shares have them
        self._given_floors = self._merger.floors.copy()
        self._report_due = False
        self._listening = self._peers.alone
        self._began = False
        self._stopped = False
        self._reminded_at = -math.inf
        self._swept_at = self._now()

    def stop(self) -> None:
        self._stopped = True
        self._sources.stop()
        self._fetcher.stop_fetching(self._reports)

    @property
    def has_room(self) -> bool:
        """In the next transaction."""
        moved = np.bincount(self._homes, self._positions - self._given_positions)
        full = self._moves.outbox.bytes + self._rejected_bytes > _FULL_BYTES
        return not full and moved.max(initial=0) < self._context.allowance.records

    @property
    def can_begin(self) -> bool:
        return not self._began and self._peers.all_heard

    async def tend(self) -> None:
        """Call first, and then often: for what must ask Kafka, and what comes of time passing. It may raise."""
        cluster = self._context.cluster
        reports = self._fetcher.partitions.get(self._reports)
        if not self._listening or (reports and reports.out_of_range):
            # From before this mover asks for any.
            (held,) = await cluster.bounds(self._reports)
            self._fetcher.fetch_from(self._reports, held.stop)
            self._listening = True
        if self.can_begin:
            await self._begin()
        if self._began:
            for number in self._sources.out_of_range():
                (held,) = await cluster.bounds(self._sources.partitions[number])
                position = await self._reconciled(number, self._sources.fetched.item(number), held)
                self._sources.fetch_from(number, position)
            self._show_lag()
            self._remind_group()
            self._sweep()
        self._step()

    async def accept(self, spans: dict[TopicPartition, Span]) -> None:
        """Of the sources and of the reports. Moves what can be moved."""
        if reports := spans.pop(self._reports, None):
            self._peers.hear(record.value for records in records_in(reports) for record in records)
        numbers = self._sources.numbers if self._began else {}
        own = {numbers[source]: span for source, span in spans.items() if source in numbers}
        own = {number: span for number, span in own.items() if self._sources.follows(number, span)}
        if arrivals := await self._sources.route(own):
            self._waiting.add(arrivals)
            for arrival in arrivals:
                self._merger.hear(arrival.sources, self._now())
        self._sources.pass_over(own)
        if self._listening and not self._stopped:
            self._step()

    def hand_over(self) -> list[Transactions]:
        """Gives the shares all that has been moved. Those that it returns must be committed together, at once."""
        changed = self._changed()
        if not (changed or self._report_due or self._moves.outbox.bytes):
            return []
        if any(share.transactions.ended for share in self.shares.values()):
            return []
        for number in changed:
            self._hand_over_source(number)
        if self._report_due:
            report = self._peers.report(self._standing)
            self._moves.outbox.add(self._context.topics[self._reports.topic], 0, [None], [report])
        carrier = self._carrier(changed)
        carrier.outbox.absorb(self._moves.outbox)
        self._given_positions = self._positions.copy()
        self._given_floors = self._merger.floors.copy()
        self._rejected_bytes = 0
        self._report_due = False
        return [carrier, *(self._owners[number].transactions for number in changed)]

    async def _begin(self) -> None:
        sources = self._sources.partitions
        bounds = enumerate(await self._context.cluster.bounds(*sources))
        positions = [await self._reconciled(number, self._stored_position(number), held) for number, held in bounds]
        for number, position in enumerate(positions):
            self._sources.fetch_from(number, position)
        for share in self.shares.values():
            share.held = {source: rank for source, rank in share.held.items() if source in self._sources.numbers}
        self._positions = self._sources.fetched.copy()
        self._given_positions = self._positions.copy()
        self._merger.hear(np.arange(len(sources)), self._now())
        self._began = True

    def _stored_position(self, number: int) -> int | None:
        """Until its own share has one, it is partition 0's, which nobody has changed since that one's claim."""
        source = self._sources.partitions[number]
        if (own := self._owners[number].transactions.positions.get(source)) is not None:
            return own
        assert self._peers.positions is not None
        if (former := self._peers.positions.get(source)) is None:
            return None
        return max(former, self._context.manifest.starts.get(source, 0))

    async def _reconciled(self, number: int, position: int | None, held: range) -> int:
        source = self._sources.partitions[number]
        held = await believed(self._context.cluster, source, position, held)
        return self._owners[number].transactions.reconcile(source, position, held)

    def _show_lag(self) -> None:
        for source, owner, end in zip(self._sources.partitions, self._owners, self._sources.ends(), strict=True):
            lag = (end or 0) - owner.transactions.committed.get(source, 0)
            self._context.metrics.unrouted.labels(*source).set(max(lag, 0))

    def _remind_group(self) -> None:
        """At the start too, since the former owner may have ended before it gave the group its last positions."""
        if self._now() >= self._reminded_at + _REMINDER_SECONDS:
            self._reminded_at = self._now()
            self._ask_to_commit(list(range(len(self._owners))), urgent=False)

    def _sweep(self) -> None:
        """Releases records that nobody else will: those of a topic that has left the config, or a lost changelog."""
        if self._now() >= self._swept_at + _SWEEP_SECONDS:
            self._swept_at = self._now()
            level = min(self._standing.watermark, self._peers.combined(self._busy).watermark)
            overdue = [number for number, share in self.shares.items() if share.lowest_waiting <= level]
            self._moves.add_releases(np.array(overdue, np.int64), level)

    def _step(self) -> None:
        now = self._now()
        others = self._peers.combined(self._busy)
        if self._began:
            self._merger.caught_up[:] = self._sources.caught_up(now)
            self._move(others, now)
            self._sources.pause(self._merger.full)
        self._report_due |= self._peers.is_due(self._standing, others, now)
        if changed := self._changed():
            self._ask_to_commit(changed[:1], self._sources.exhausted or not self.has_room or self._moves.holds_enough)
        elif self._report_due or self._moves.outbox.bytes:
            self._carrier(changed).hasten()

    def _move(self, others: Standing, now: float) -> None:
        while True:
            most = self._context.allowance.records if self.has_room else 0
            merged = self._move_some(others, now, most)
            if not most or len(merged.chosen) < most:
                break
        self._moves.release(min(merged.watermark, others.watermark))
        self._standing = self._standing_after(merged, others)

    def _move_some(self, others: Standing, now: float, most: int) -> Merged:
        waiting = self._waiting
        # What no other mover can come before is released at once, so the one that is furthest behind always goes on.
        ceiling = others.watermark if self._moves.holds_enough else math.inf
        elsewhere = max(others.wanted, self._moves.highest_held)
        merged = self._merger.take(waiting.sources, waiting.times, now, most, ceiling, elsewhere)
        if len(merged.chosen):
            taken = waiting.take(merged.chosen)
            self._moves.add(taken, merged.ranks[taken.places], min(others.watermark, others.lowest_held))
            for number, rejection in taken.rejected:
                self._rejected[number].append(rejection)
                self._rejected_bytes += len(rejection.original)
        self._positions = self._sources.fetched.copy()
        np.minimum.at(self._positions, waiting.sources, waiting.offsets)
        return merged

    def _standing_after(self, merged: Merged, others: Standing) -> Standing:
        held = self._moves.highest_held
        newest = max(merged.highest, held)
        wanted = newest if newest > others.watermark and (merged.waiting or held > -math.inf) else -math.inf
        if newest == -math.inf:
            newest = self._standing.newest
        watermark = merged.watermark
        if watermark == math.inf and not self._peers.alone:
            # It stays finite, so that the others stop if this worker does while its sources wake.
            watermark = max(newest, others.newest) + self._slack
        return Standing(watermark, newest, wanted, self._moves.lowest_held)

    def _ask_to_commit(self, numbers: list[int], urgent: bool) -> None:
        """With those sources where they are."""
        for number in numbers:
            source = self._sources.partitions[number]
            self._owners[number].transactions.advance(source, self._given_positions.item(number), urgent)

    def _changed(self) -> list[int]:
        """The sources that the next transaction concerns."""
        changed: Ints = (self._positions != self._given_positions) | (self._merger.floors != self._given_floors)
        return list(changed.nonzero()[0].tolist())

    def _carrier(self, changed: list[int]) -> Transactions:
        """That which takes the moved records."""
        return (self._owners[changed[0]] if changed else next(iter(self.shares.values()))).transactions

    def _hand_over_source(self, number: int) -> None:
        source = self._sources.partitions[number]
        share = self._owners[number]
        if rejected := self._rejected.pop(number, None):
            share.transactions.reject(rejected, (source._asdict() | {"offset": each.position} for each in rejected))
        share.transactions.advance(source, self._positions.item(number), urgent=False)
        if (floor := self._merger.floors.item(number)) > -math.inf:
            share.held[source] = floor
        else:
            share.held.pop(source, None)
