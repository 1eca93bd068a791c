"""One claimed partition's entities. They are right only for as long as its transactions succeed."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import msgspec
from aiokafka import AIOKafkaProducer, TopicPartition

from streamdbn.ingest.rejections import Rejection
from streamdbn.operator.processor import Output
from streamdbn.operator.stream import Operator
from streamdbn.worker.changelog import MANIFEST, read_changelog
from streamdbn.worker.context import Context
from streamdbn.worker.kafka.hooks import Span
from streamdbn.worker.kafka.spans import as_messages, records_in
from streamdbn.worker.manifest import decode_manifest
from streamdbn.worker.pacing import Pacer
from streamdbn.worker.posteriors import add_posteriors
from streamdbn.worker.rekeying import origin_of
from streamdbn.worker.transactions import Transactions

_LONGEST_TICK_SECONDS = 2
_MOST_HELD = 256


class Shard:
    def __init__(
        self, context: Context, source: TopicPartition, transactions: Transactions, operator: Operator
    ) -> None:
        self.source = source
        self.transactions = transactions
        self.operator = operator
        self._caught_up, self._ticked_at = False, time.monotonic()
        self._held, self._held_until = list[Any](), 0  # records that wait for the next commit, and their end
        self._context = context
        self._kafka = context.cluster.settings
        self._pacer = Pacer(context.processor.compiled)

    @classmethod
    async def recover(cls, context: Context, source: TopicPartition, producer: AIOKafkaProducer) -> "Shard":
        """`producer` has started, which fenced the former owner and ended its transaction: the changelog is final."""
        changelog = TopicPartition(context.cluster.settings.changelog, source.partition)
        stored, held = await context.cluster.bounds(changelog, source)
        entries, positions, manifest = await read_changelog(context.cluster, changelog, stored)
        before = decode_manifest(manifest) if manifest else context.manifest
        transactions = Transactions(
            context, source.partition, producer, positions if before.input == source.topic else {}
        )
        outdated = None if context.manifest.keeps_rows_of(before) else before.descriptor
        if manifest != context.manifest.encode():
            transactions.add(changelog.topic, [MANIFEST], [context.manifest.encode()])
        shard = cls(context, source, transactions, Operator.of_partition(context.processor, entries, outdated))
        shard.reconcile(held)
        return shard

    @property
    def position(self) -> int:
        return max(self.transactions.positions[self.source], self._held_until)

    def reconcile(self, held: range) -> None:
        self._apply_held()
        position = self.transactions.reconcile(self.source, self.transactions.positions.get(self.source), held)
        self.transactions.advance(self.source, position, urgent=True)

    async def apply(self, span: Span) -> None:
        """The span starts at or before the position."""
        if self._can_hold(span):
            self._held += chain.from_iterable(records_in(span, self.position))
            self._held_until = span.end
            self.transactions.expect(self._kafka.output)
        else:
            self._apply_held()
            async for records in self._pacer.turns(records_in(span, self.position)):
                await self._context.registry.call(partial(self._apply_unless_ended, records))
                await self.transactions.wait_for_room()
            self.transactions.advance(self.source, max(self.position, span.end), span.caught_up)
        self._caught_up |= span.caught_up

    def _can_hold(self, span: Span) -> bool:
        """A trickle is applied once for each commit, since a batch of one costs as much as a batch of a hundred.

        A commit cannot wait for a slow batch, or for the schema registry.
        """
        few = len(self._held) + span.end - self.position <= min(_MOST_HELD, self._pacer.size)
        return few and span.caught_up and not self._context.processor.compiled.config.reads_avro

    def _apply_held(self) -> None:
        records, self._held = self._held, []
        if records:
            self._apply_unless_ended(records)
        if self._held_until > self.transactions.positions.get(self.source, 0):
            self.transactions.advance(self.source, self._held_until, urgent=True)

    def tick(self, idle: bool) -> None:
        """Call every second. Time counts toward silence only while this worker is awake and has read all there is."""
        self._apply_held()
        now, caught_up, self._caught_up = time.monotonic(), self._caught_up or idle, False
        elapsed, self._ticked_at = min(now - self._ticked_at, _LONGEST_TICK_SECONDS), now
        if not caught_up:
            return
        output = self.operator.wait(elapsed)
        if output.causes:
            self._add_output(output)
            self.transactions.advance(self.source, self.position, urgent=True)

    def _apply_unless_ended(self, records: list[Any]) -> None:
        if self.transactions.ended:
            return
        messages = as_messages(records)
        output = self.operator.apply(messages)
        self._add_output(output, records, messages.keys or [])
        self.transactions.advance(self.source, records[-1].offset + 1, False, records[0].timestamp)

    async def commit_forever(self) -> None:
        await self.transactions.commit_forever(self._add_changed_rows)

    def _add_output(self, output: Output, records: Sequence[Any] = (), keys: Sequence[Any] = ()) -> None:
        add_posteriors(self._context, self.transactions.outbox, self.source.partition, keys, output)
        self._add_rejections(records, output)
        if events := output.events:
            entities = [event.entity.encode() for event in events]
            self.transactions.add(self._kafka.alerts_topic, entities, list(map(msgspec.json.encode, events)))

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
