"""One claimed partition's entities. They are right only for as long as its transactions succeed."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from aiokafka import AIOKafkaProducer, TopicPartition

from streamdbn.durations import SECOND
from streamdbn.operator.tracker import Tracker
from streamdbn.records.processor import Output
from streamdbn.records.rejections import Rejection
from streamdbn.worker.changelog import CLOCK, MANIFEST, read_changelog
from streamdbn.worker.context import Context
from streamdbn.worker.expiry import Expiry
from streamdbn.worker.hooks import Span
from streamdbn.worker.manifest import decode_manifest
from streamdbn.worker.pacing import Pacer
from streamdbn.worker.rekeying import origin_of
from streamdbn.worker.spans import as_messages, records_in
from streamdbn.worker.transactions import Transactions

_LONGEST_TICK_SECONDS = 2
_MOST_HELD = 256


class Shard:
    def __init__(
        self,
        context: Context,
        source: TopicPartition,
        transactions: Transactions,
        rows: dict[str, bytes],
        clock: bytes | None,
    ) -> None:
        self.source, self.transactions, self.tracker = source, transactions, Tracker(context.processor.core, live=True)
        self.tracker.restore(rows, clock)
        self._caught_up, self._ticked_at = False, time.monotonic()
        self._held, self._held_until = list[Any](), 0  # records that wait for the next commit, and their end
        self._context, self._kafka, timing = context, context.cluster.settings, context.processor.core.config.time
        self._pacer = Pacer(context.processor.core)
        self._expiry = Expiry(self.tracker, timing.expire_slices) if timing.expire else None

    @classmethod
    async def recover(cls, context: Context, source: TopicPartition, producer: AIOKafkaProducer) -> "Shard":
        """`producer` has started, which fenced the former owner and ended its transaction: the changelog is final."""
        changelog = TopicPartition(context.cluster.settings.changelog, source.partition)
        stored, held = await context.cluster.bounds(changelog, source)
        rows, positions, manifest, clock = await read_changelog(context.cluster, changelog, stored)
        before = decode_manifest(manifest) if manifest else context.manifest
        transactions = Transactions(
            context, source.partition, producer, positions if before.input == source.topic else {}
        )
        if not context.manifest.keeps_rows_of(before):
            transactions.add(changelog.topic, [entity.encode() for entity in rows], [None] * len(rows))
            rows, clock = {}, None
        if manifest != context.manifest.encode():
            transactions.add(changelog.topic, [MANIFEST], [context.manifest.encode()])
        shard = cls(context, source, transactions, rows, clock)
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
        return few and span.caught_up and not self._context.processor.core.config.reads_avro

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
        if caught_up and (commands := self.tracker.timers.wait(round(elapsed * SECOND), time.time_ns() // 1000)):
            self._add_output(self._context.processor.obey(self.tracker, commands))
            self.transactions.advance(self.source, self.position, urgent=True)

    def _apply_unless_ended(self, records: list[Any]) -> None:
        if self.transactions.ended:
            return
        messages = as_messages(records)
        output = self._context.processor.process(self.tracker, messages, time.time_ns() // 1000)
        self._add_output(output, records, messages.keys or [])
        self.transactions.advance(self.source, records[-1].offset + 1, False, records[0].timestamp)

    async def commit_forever(self) -> None:
        await self.transactions.commit_forever(self._add_changed_rows)

    def _add_output(self, output: Output, records: Sequence[Any] = (), keys: Sequence[Any] = ()) -> None:
        self._add_posteriors(keys, output)
        self._add_rejections(records, output)
        if events := output.events:
            entities = [event.entity.encode() for event in events]
            self.transactions.add(self._kafka.alerts_topic, entities, list(map(msgspec.json.encode, events)))

    def _add_posteriors(self, keys: Sequence[Any], output: Output) -> None:
        topic, start = self._context.topics[self._kafka.output], 0
        causes = np.concatenate(output.causes) if output.causes else np.zeros(0, np.int64)
        # Usually each message has one posterior, and its key will do. With Avro input, keys may be Avro too.
        if self._context.processor.core.config.reads_avro or not np.array_equal(causes, np.arange(len(keys))):
            keys = list(map(str.encode, output.entities))
        for block in output.blocks:
            count, avro = len(block.lengths) // 2, self._context.avro
            own, start = keys[start : start + count], start + count
            self.transactions.outbox.add(
                topic, self.source.partition, own, avro.encode(block.records()) if avro else block
            )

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
        changes = self.tracker.take_changes()
        if self._expiry and (commands := self._expiry.sweep(changes)):
            self._add_output(self._context.processor.obey(self.tracker, commands))
            changes |= (deleted := self.tracker.take_changes())
            self._context.metrics.expired.inc(len(deleted))
        self.transactions.add(self._kafka.changelog, list(map(str.encode, changes)), list(changes.values()))
        if clock := self.tracker.timers.save():
            self.transactions.add(self._kafka.changelog, [CLOCK], [clock])
