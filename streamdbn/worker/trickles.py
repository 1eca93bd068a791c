"""A *trickle* is the few records that a partition has in one fetch, once it has caught up.

A batch of one record costs about as much as a batch of a hundred. So trickles are held until the next commit, and then
those of all the partitions are one batch.
"""

import time
from collections.abc import Mapping, Sequence

import numpy as np
from aiokafka import TopicPartition

from streamdbn.operator.stream import microseconds
from streamdbn.worker.context import Context
from streamdbn.worker.kafka.outbox import Outbox
from streamdbn.worker.kafka.record_columns import RecordColumns
from streamdbn.worker.kafka.spans import Span, columns_of_each
from streamdbn.worker.posteriors import add_posteriors
from streamdbn.worker.shard import Shard


async def hold_trickles(
    context: Context, shards: Mapping[TopicPartition, Shard], spans: dict[TopicPartition, Span]
) -> None:
    """Takes out of `spans` those that can be held. A commit cannot wait for a slow batch or the schema registry."""
    room = context.pacer.size - sum(len(shard.held) for shard in shards.values())
    chosen = {}
    for partition, span in spans.items():
        shard = shards.get(partition)
        if shard and span.exhaustive and span.end - span.start <= room and shard.can_hold(span):
            room -= span.end - span.start
            chosen[shard] = span
    if not chosen:
        return
    trickles = dict(zip(chosen, columns_of_each(list(chosen.values())), strict=True))
    if context.processor.compiled.config.reads_avro:
        messages = RecordColumns.joined(list(trickles.values())).as_messages()
        if not context.processor.intake.has_schemas_for(messages):
            return
    if context.placement:
        keys = RecordColumns.joined(list(trickles.values())).keys
        numbers = np.repeat([shard.source.partition for shard in trickles], list(map(len, trickles.values())))
        if not context.placement.expects(numbers, keys):
            for shard, records in list(trickles.items()):
                if not await shard.screen(records):
                    del trickles[shard]
    for shard, records in trickles.items():
        shard.hold(records, spans.pop(shard.source).end)


def apply_trickles(context: Context, shards: Sequence[Shard], outbox: Outbox) -> None:
    """Their posteriors go in `outbox`, and anything else in each shard's own."""
    if holding := [shard for shard in shards if shard.held]:
        began = time.monotonic()
        sizes = [len(shard.held) for shard in holding]
        records = RecordColumns.joined([shard.held for shard in holding])
        messages = records.as_messages()
        trackers = [shard.operator.tracker for shard in holding]
        output = context.processor.process_together(trackers, sizes, messages, microseconds(context.clock.unix()))
        if output.parts:
            numbers = np.array([shard.source.partition for shard in holding])
            add_posteriors(context, outbox, numbers[np.concatenate(output.owners)], records.keys, output)
        for owner, notices in output.notices_by_owner().items():
            holding[owner].add_notices(notices, holding[owner].held)
        context.pacer.note(sum(sizes), time.monotonic() - began)
    for shard in shards:
        shard.release_held()
