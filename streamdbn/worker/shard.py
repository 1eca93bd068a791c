"""One claimed partition's entities. They are right only for as long as its transactions succeed."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from aiokafka import TopicPartition

from streamdbn.ingest.rejections import Rejection
from streamdbn.operator.stream import Operator
from streamdbn.publish.output import Output
from streamdbn.worker.changelog import MANIFEST, believed, read_changelog
from streamdbn.worker.clock import EndWatch
from streamdbn.worker.context import Context
from streamdbn.worker.kafka.patches import Span
from streamdbn.worker.kafka.producer import Producer
from streamdbn.worker.kafka.spans import as_messages, records_in
from streamdbn.worker.manifest import decode_manifest
from streamdbn.worker.pacing import Pacer
from streamdbn.worker.posteriors import add_posteriors
from streamdbn.worker.rekeying import origin_of
from streamdbn.worker.transactions import Transactions

_LONGEST_TICK_SECONDS = 2
_GRACE_SECONDS = 1.5  # reaches back to the tick before
_MOST_HELD = 256


class _Rest(NamedTuple):
    """What is still to be applied of a span."""

    span: Span
    parts: Iterator[list[Any]]


class Shard:
    """Owns a partition's operator and its place in the input. What comes of each record goes in a transaction."""

    def __init__(
        self, context: Context, source: TopicPartition, transactions: Transactions, operator: Operator
    ) -> None:
        self.source = source
        self.transactions = transactions
        self.operator = operator
        self._context = context
        self._kafka = context.cluster.settings
        self._pacer = Pacer(context.processor.compiled)
        self._end_watch = EndWatch(_GRACE_SECONDS)
        self._ticked_at = context.clock.monotonic()
        self._held: list[Any] = []  # records that wait for the next commit
        self._held_until = 0  # the offset after them
        self._rest: _Rest | None = None
        self._misplaced: dict[int, Rejection] = {}  # by offset, of the records that have not been applied yet

    @classmethod
    async def recover(cls, context: Context, source: TopicPartition, producer: Producer) -> "Shard":
        """`producer` has started, which fenced the former owner and ended its transaction: the changelog is final."""
        changelog = TopicPartition(context.cluster.settings.changelog, source.partition)
        stored, held = await context.cluster.bounds(changelog, source)
        entries, positions, manifest = await read_changelog(context.cluster, changelog, stored)
        producer.continue_at(stored.stop)
        before = decode_manifest(manifest) if manifest else context.manifest
        outdated = None if context.manifest.keeps_rows_of(before) else before.descriptor
        operator = Operator.of_partition(context.processor, entries, outdated)
        transactions = Transactions(context, source.partition, producer, context.manifest.carry_over(before, positions))
        if manifest != context.manifest.encode():
            transactions.add(changelog.topic, [MANIFEST], [context.manifest.encode()])
            # The rows may be from a release that did not note how keys are placed.
            if context.placement and not context.processor.compiled.config.reads_avro:
                await context.placement.learn(source.partition, list(map(str.encode, operator.store.rows)))
        shard = cls(context, source, transactions, operator)
        shard.reconcile(await believed(context.cluster, source, transactions.positions.get(source), held))
        return shard

    @property
    def position(self) -> int:
        return max(self.transactions.positions[self.source], self._held_until)

    def reconcile(self, held: range) -> None:
        self._apply_held()
        position = self.transactions.reconcile(self.source, self.transactions.positions.get(self.source), held)
        self.transactions.advance(self.source, position, urgent=True)

    @property
    def unfinished(self) -> bool:
        """Whether the last span has not been applied to its end. No other may be until it has."""
        return self._rest is not None

    async def apply(self, span: Span) -> None:
        """As much of it as the next transaction has room for. The span starts at or before the position."""
        if self._can_hold(span):
            trickle = list(chain.from_iterable(records_in(span, self.position)))
            await self._screen(trickle)
            self._held += trickle
            self._held_until = span.end
            self.transactions.expect(self._kafka.output)
            return
        self._apply_held()
        self._rest = _Rest(span, self._pacer.parts(records_in(span, self.position), self.transactions.allowance))
        await self.apply_rest()

    async def apply_rest(self) -> None:
        """Goes on with an unfinished span, until its end or until the transaction is full again."""
        assert self._rest
        span, parts = self._rest
        for records in parts:
            began = time.monotonic()
            await self._screen(records)
            await self._context.registry.call(partial(self._apply_unless_ended, records))
            await self._pacer.end_turn(len(records), time.monotonic() - began)
            if not self.transactions.has_room:
                return
        self._rest = None
        self.transactions.advance(self.source, max(self.position, span.end), urgent=span.exhaustive)

    async def _screen(self, records: list[Any]) -> None:
        if placement := self._context.placement:
            self._misplaced.update(await placement.screen(self.source.partition, self.operator.store, records))

    def _can_hold(self, span: Span) -> bool:
        """A trickle is applied once for each commit, since a batch of one costs as much as a batch of a hundred.

        A commit cannot wait for a slow batch, or for the schema registry.
        """
        most = min(_MOST_HELD, self._pacer.size, self.transactions.allowance.records)
        few = len(self._held) + span.end - self.position <= most
        return few and span.exhaustive and not self._context.processor.compiled.config.reads_avro

    def _apply_held(self) -> None:
        records, self._held = self._held, []
        if records:
            self._apply_unless_ended(records)
        if self._held_until > self.transactions.positions.get(self.source, 0):
            self.transactions.advance(self.source, self._held_until, urgent=True)

    def tick(self, end: int | None) -> None:
        """Call every second, with the input's high watermark if it is known.

        Time counts toward silence only while this worker is awake and has read all there is.
        """
        self._apply_held()
        now = self._context.clock.monotonic()
        elapsed = min(now - self._ticked_at, _LONGEST_TICK_SECONDS)
        self._ticked_at = now
        upstream = self._context.upstream
        if not self._end_watch.keeps_up(self.position, end, now) or (upstream and not upstream.flowing):
            return
        output = self.operator.wait(elapsed, self._context.clock.unix())
        if output.causes or output.events:
            self._add_output(output)
            self.transactions.advance(self.source, self.position, urgent=True)

    def _apply_unless_ended(self, records: list[Any]) -> None:
        if self.transactions.ended:
            return
        own = [record for record in records if record.offset not in self._misplaced] if self._misplaced else records
        if own:
            messages = as_messages(own)
            output = self.operator.apply(messages, self._context.clock.unix())
            self._add_output(output, own, messages.keys or [])
        if len(own) < len(records):
            self._reject_misplaced(records)
        self.transactions.advance(self.source, records[-1].offset + 1, urgent=False, input_time=records[0].timestamp)

    def _reject_misplaced(self, records: list[Any]) -> None:
        rejected = [self._misplaced.pop(record.offset) for record in records if record.offset in self._misplaced]
        self._context.processor.counts.update(records=len(rejected))
        self._context.processor.reasons.update(rejection.reason for rejection in rejected)
        self._add_rejections(records, Output(rejected=rejected))

    async def commit_forever(self) -> None:
        await self.transactions.commit_forever(self._add_changed_rows)

    async def commit(self) -> None:
        await self.transactions.commit(self._add_changed_rows)

    def _add_output(self, output: Output, records: Sequence[Any] = (), keys: Sequence[Any] = ()) -> None:
        add_posteriors(self._context, self.transactions.outbox, self.source.partition, keys, output)
        self._add_rejections(records, output)
        # An app whose alerts have all been removed still resolves them, unless their topic has gone too.
        if output.events and self._kafka.alerts_topic in self._context.topics:
            entities = [event.entity.encode() for event in output.events]
            self.transactions.add(self._kafka.alerts_topic, entities, list(map(msgspec.json.encode, output.events)))

    def _add_rejections(self, records: Sequence[Any], output: Output) -> None:
        if not output.rejected:
            return
        rekeyed = {record.offset: record for record in records} if self._context.router else {}
        here = self.source._asdict()

        def source_of(rejection: Rejection) -> dict[str, Any]:
            known = rejection.position in rekeyed and not rejection.withdrawn
            return (known and origin_of(rekeyed[rejection.position])) or here | {"offset": rejection.position}

        self.transactions.reject(output.rejected, map(source_of, output.rejected))

    def _add_changed_rows(self) -> None:
        self._apply_held()
        changes, output = self.operator.take_changes()
        self._add_output(output)
        self.transactions.add(self._kafka.changelog, list(changes), list(changes.values()))
