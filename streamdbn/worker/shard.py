"""One claimed partition's entities. They are right only for as long as its transactions succeed."""

import asyncio
import logging
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from aiokafka import TopicPartition

from streamdbn.errors import counted
from streamdbn.ingest.rejections import Rejection
from streamdbn.operator.stream import Operator
from streamdbn.publish.output import Output
from streamdbn.tracking.stored.page_store import JournalNotReadyError
from streamdbn.tracking.stored.store import Changes, EntityStore
from streamdbn.worker.changelog import MANIFEST, believed, read_changelog, read_journal, require_within
from streamdbn.worker.clock import EndWatch
from streamdbn.worker.context import Context
from streamdbn.worker.kafka.producer import Tail
from streamdbn.worker.kafka.record_columns import NO_RECORDS, RecordColumns
from streamdbn.worker.kafka.spans import Span, columns_in
from streamdbn.worker.manifest import decode_manifest
from streamdbn.worker.posteriors import add_posteriors
from streamdbn.worker.rebuild import Goal, Rebuild, watermark_in
from streamdbn.worker.rekeying.headers import origin_of
from streamdbn.worker.rekeying.share import Bookmark, Share, Stored
from streamdbn.worker.transactions import Transactions

log = logging.getLogger("streamdbn")

_LONGEST_TICK_SECONDS = 2
_PROGRESS_SECONDS = 10
_GRACE_SECONDS = 1.5  # reaches back to the tick before


class _Rest(NamedTuple):
    """What is still to be applied of a span."""

    span: Span
    parts: Iterator[RecordColumns]


class Shard:
    """Owns a partition's operator and its place in the input. What comes of each record goes in a transaction."""

    def __init__(
        self, context: Context, source: TopicPartition, transactions: Transactions, operator: Operator
    ) -> None:
        self.source = source
        self.transactions = transactions
        self.operator = operator
        self.held = NO_RECORDS  # records that wait for the next commit
        self.share: Share | None = None  # if the input is re-keyed
        self._context = context
        self._kafka = context.cluster.settings
        self._pacer = context.pacer
        self._end_watch = EndWatch(_GRACE_SECONDS)
        self._ticked_at = context.clock.monotonic()
        self._held_until = 0  # the offset after them
        self._rest: _Rest | None = None
        self._misplaced: dict[int, Rejection] = {}  # by offset, of the records that have not been applied yet
        self._rebuild: Rebuild | None = None
        self._progress_due = 0.0
        self._unread_journal = range(0)  # offsets
        self._needs_journal = False  # the rest of the span cannot go on until that has been read
        self._journal_read = asyncio.Event()

    @classmethod
    async def recover(cls, context: Context, source: TopicPartition) -> "Shard":
        """Reads the changelog to its end. If anybody commits to it after that, this shard's next commit fails."""
        changelog = TopicPartition(context.cluster.settings.changelog, source.partition)
        journal = TopicPartition(context.cluster.settings.journal, source.partition)
        (stored,) = await context.cluster.bounds(changelog)
        entries, positions, manifest = await read_changelog(context.cluster, changelog, stored)
        # Only now: a former owner's last transaction may have been open, with its pages still to be written.
        paged, held = await context.cluster.bounds(journal, source)
        before = decode_manifest(manifest) if manifest else context.manifest
        outdated = None if context.manifest.keeps_rows_of(before) else before.descriptor
        rebuild = Rebuild.taken_from(entries)
        rekeying = Stored.taken_from(entries)
        former = EntityStore.of(entries) if outdated else None
        operator = Operator.of_partition(context.processor, entries, outdated)
        transactions = Transactions(
            context, Tail(changelog, stored.stop), context.manifest.carry_over(before, positions)
        )
        if manifest != context.manifest.encode():
            transactions.add(changelog.topic, [MANIFEST], [context.manifest.encode()])
            # The rows may be from a release that did not note how keys are placed.
            if context.placement and not context.processor.compiled.config.reads_avro:
                await context.placement.learn(source.partition, list(map(str.encode, operator.store.rows)))
        shard = cls(context, source, transactions, operator)
        shard._rebuild = rebuild
        if context.router:
            shard.share = Share(source, transactions, rekeying)
        # A fresh start has dropped every page.
        if paged and not outdated:
            shard._unread_journal = paged
            operator.store.pages.begin_restoring()
            if rebuild:
                await shard.read_journal()
        held = await believed(context.cluster, source, transactions.positions.get(source), held)
        if former is not None:
            shard._begin_anew(former, held)
        if shard._rebuild:
            goal = shard._rebuild.goal
            transactions.published[source] = goal.until
            if goal.bookmark.is_cut_off(held):
                # Sorted without those that are gone, records that have been published could come after the goal.
                shard._skip_to(goal)
        shard.reconcile(held)
        return shard

    def _begin_anew(self, former: EntityStore, held: range) -> None:
        """The stored rows have been dropped. A rebuild goes back to the start of the input, and a fresh start on."""
        positions = self.transactions.positions
        bookmark = self.share.first_bookmark if self.share else Bookmark()
        goal = Goal(positions.get(self.source, 0), watermark_in(former.clock), bookmark)
        if self._rebuild:
            # The rows were those of a rebuild that had not ended, so more has been published than they knew of.
            if self.source in positions:
                goal = goal.or_further(self._rebuild.goal)
                self._skip_to(goal)
            self._rebuild.aim_at(goal)
        if not self._context.manifest.rebuilds or self.source not in positions:
            return
        require_within(self.source, goal.until, held)
        unpublished = [*self.operator.tracker.was_holding, *former.waiting]
        self._rebuild = self._rebuild or Rebuild.towards(goal, unpublished)
        positions[self.source] = min(held.start, goal.until)
        if held.start:
            log.warning(
                "Partition %d is rebuilt from offset %d. Kafka has deleted the records before that, so histories "
                "begin there.",
                *(self.source.partition, held.start),
            )

    def _skip_to(self, goal: Goal) -> None:
        self.transactions.positions[self.source] = goal.until
        if self.share:
            self.share.first_bookmark = goal.bookmark

    async def read_journal(self) -> None:
        """Call once the shard is claimed. Records go on meanwhile, as far as the first that may need an old slice."""
        pages = self.operator.store.pages
        if not pages.restored:
            journal = TopicPartition(self._kafka.journal, self.source.partition)
            await read_journal(self._context.cluster, journal, self._unread_journal, pages)
        self._journal_read.set()

    async def wait_until_able(self) -> None:
        """To go on with an unfinished span."""
        if self._needs_journal:
            await self._journal_read.wait()
        await self.transactions.wait_for_room()

    @property
    def left_to_rebuild(self) -> int:
        """In offsets."""
        return max(self._rebuild.goal.until - self.position, 0) if self._rebuild else 0

    @property
    def position(self) -> int:
        return max(self.transactions.positions[self.source], self._held_until)

    @property
    def fetch_position(self) -> int:
        """With re-keying, records that have been fetched may be waiting for their turn."""
        return self.share.fetch_position if self.share else self.position

    def reconcile(self, held: range) -> None:
        self._apply_held()
        position = self.transactions.reconcile(self.source, self.transactions.positions.get(self.source), held)
        self.transactions.advance(self.source, position, urgent=True)
        if self.share:
            self.share.reconcile(held)

    @property
    def unfinished(self) -> bool:
        """Whether the last span has not been applied to its end. No other may be until it has."""
        return self._rest is not None

    async def apply(self, span: Span) -> None:
        """As much of it as the next transaction has room for. The span starts at or before the position."""
        self._apply_held()
        self._rest = _Rest(span, self._pacer.parts(columns_in(span, self.position), self.transactions.allowance))
        await self.apply_rest()

    async def apply_rest(self) -> None:
        """Goes on with an unfinished span, until its end or until the transaction is full again."""
        assert self._rest
        span, parts = self._rest
        for records in parts:
            began = time.monotonic()
            await self.screen(records)
            try:
                await self._context.registry.call(partial(self._apply_unless_ended, records))
            except JournalNotReadyError:
                self._needs_journal = True
                self._rest = _Rest(span, chain([records], parts))
                return
            await self._pacer.end_turn(len(records), time.monotonic() - began)
            if not self.transactions.has_room:
                return
        self._rest = None
        self.transactions.advance(self.source, max(self.position, span.end), urgent=span.exhaustive)

    async def screen(self, records: RecordColumns) -> bool:
        """Notes those that are misplaced. Says whether none is waiting to be rejected."""
        if placement := self._context.placement:
            self._misplaced.update(await placement.screen(self.source.partition, self.operator.store, records))
        return not self._misplaced

    def can_hold(self, span: Span) -> bool:
        """Whether its records need nothing but the operator. A commit cannot wait for the journal."""
        plain = not (self._rest or self._rebuild or self._misplaced or self.operator.tracker.pending)
        allowed = len(self.held) + span.end - span.start <= self.transactions.allowance.records
        return plain and allowed and span.start == self.position and self.operator.store.pages.restored

    def hold(self, records: RecordColumns, until: int) -> None:
        self.held = RecordColumns.joined([self.held, records])
        self._held_until = until
        self.transactions.hasten()

    def release_held(self) -> None:
        """Call once they have been applied."""
        if self._held_until:
            input_time = self.held.timestamp_of(0) if self.held else None
            self.transactions.advance(self.source, self._held_until, urgent=True, input_time=input_time)
            self.held = NO_RECORDS
            self._held_until = 0

    def _apply_held(self) -> None:
        if self.held:
            self._apply_unless_ended(self.held)
        self.release_held()

    def tick(self, end: int | None) -> None:
        """Call every second, with the input's high watermark if it is known.

        Time counts toward silence only while this worker is awake and has read all there is.
        """
        self._apply_held()
        now = self._context.clock.monotonic()
        elapsed = min(now - self._ticked_at, _LONGEST_TICK_SECONDS)
        self._ticked_at = now
        if self._rebuild:
            self._show_progress(now)
            return
        upstream = self._context.upstream
        if not self._end_watch.keeps_up(self.position, end, now) or (upstream and not upstream.flowing):
            return
        output = self.operator.wait(elapsed, self._context.clock.unix())
        if output.causes or output.events:
            self._add_output(output)
            self.transactions.advance(self.source, self.position, urgent=True)

    def _show_progress(self, now: float) -> None:
        if self.left_to_rebuild and now >= self._progress_due:
            self._progress_due = now + _PROGRESS_SECONDS
            left = counted(self.left_to_rebuild, "offset")
            log.info("Partition %d is being rebuilt: %s to go.", self.source.partition, left)

    def _apply_unless_ended(self, records: RecordColumns) -> None:
        if self.transactions.ended:
            return
        if self._rebuild:
            published = int(records.offsets.searchsorted(self._rebuild.goal.until))
            self._apply_again(records[:published])
            records = records[published:]
            if not records:
                return
            self._finish_rebuild()
        own, misplaced = self._take_misplaced(records)
        if own:
            self._add_output(self.operator.apply(own.as_messages(), self._context.clock.unix()), own)
        if misplaced:
            self._reject_misplaced(records, misplaced)
        end = records.offsets.item(-1) + 1
        self.transactions.advance(self.source, end, urgent=False, input_time=records.timestamp_of(0))

    def _apply_again(self, records: RecordColumns) -> None:
        """Records whose results have been published. Their rejections are not counted a second time."""
        if not records:
            return
        own, _ = self._take_misplaced(records)
        if own:
            processor = self._context.processor
            reasons = processor.reasons.copy()
            self._add_output(self.operator.apply(own.as_messages(), self._context.clock.unix()))
            processor.reasons = reasons
        self.transactions.advance(self.source, records.offsets.item(-1) + 1, urgent=False)

    def _take_misplaced(self, records: RecordColumns) -> tuple[RecordColumns, list[Rejection]]:
        """Gives the other records, and the rejections of those."""
        if not self._misplaced:
            return records, []
        offsets = records.offsets.tolist()
        own = records.select([index for index, offset in enumerate(offsets) if offset not in self._misplaced])
        return own, [self._misplaced.pop(offset) for offset in offsets if offset in self._misplaced]

    def _finish_rebuild(self) -> None:
        rebuild = self._rebuild
        assert rebuild
        self._bring_store_up_to_date()
        differing = rebuild.finish(self.operator, self._context.clock.unix())
        self._add_to_changelog(rebuild.take_changes())
        self._add_events([entity for entity, _ in differing], [event for _, event in differing])
        self._rebuild = None
        how = "has been rebuilt" if rebuild.goal.until else "starts from its backfilled past"
        log.info("Partition %d %s, with %s.", self.source.partition, how, counted(len(differing), "alert event"))

    def _reject_misplaced(self, records: RecordColumns, rejected: list[Rejection]) -> None:
        self._context.processor.counts.update(records=len(rejected))
        self._context.processor.reasons.update(rejection.reason for rejection in rejected)
        self._add_rejections(records, Output(rejected=rejected))

    def _add_output(self, output: Output, records: RecordColumns = NO_RECORDS) -> None:
        if self._rebuild:
            self._rebuild.withhold(output)
            return
        add_posteriors(self._context, self.transactions.outbox, self.source.partition, records.keys, output)
        self.add_notices(output, records)

    def add_notices(self, output: Output, records: RecordColumns) -> None:
        """The rejections and alert events that have come of these records."""
        self._add_rejections(records, output)
        entities = [event.entity.encode() for event in output.events]
        self._add_events(entities, list(map(msgspec.json.encode, output.events)))

    def _add_events(self, entities: list[bytes], events: list[bytes]) -> None:
        # An app whose alerts have all been removed still resolves them, unless their topic has gone too.
        if events and self._kafka.alerts_topic in self._context.topics:
            self.transactions.add(self._kafka.alerts_topic, entities, events)

    def _add_rejections(self, records: RecordColumns, output: Output) -> None:
        if not output.rejected:
            return
        rekeyed = records.offsets.tolist() if self._context.router else []
        indices = {offset: index for index, offset in enumerate(rekeyed)}
        here = self.source._asdict()
        inputs = [*self._kafka.inputs, *self._context.manifest.topic_ids]

        def source_of(rejection: Rejection) -> dict[str, Any]:
            known = rejection.position in indices and not rejection.withdrawn
            origin = origin_of(records.headers_of(indices[rejection.position]), inputs) if known else None
            return origin or here | {"offset": rejection.position}

        self.transactions.reject(output.rejected, map(source_of, output.rejected))

    def settle(self) -> None:
        """Call last before a commit takes the store's changes."""
        if self._rebuild and self.transactions.positions[self.source] >= self._rebuild.goal.until:
            self._finish_rebuild()
        self._bring_store_up_to_date()
        if self._rebuild:
            self._add_to_changelog(self._rebuild.take_changes())
        if self.share and (changes := self.share.take_changes()):
            self._add_to_changelog(changes)

    def _bring_store_up_to_date(self) -> None:
        if output := self.operator.settle():
            self._add_output(output)

    def _add_to_changelog(self, changes: Changes) -> None:
        self.transactions.add(self._kafka.changelog, list(changes), list(changes.values()))
