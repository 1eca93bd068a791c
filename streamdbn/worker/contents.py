"""Takes what a transaction holds from its shards. Each step is one call for them all, since a call costs the most."""

from collections.abc import Sequence

import numpy as np

from streamdbn.tracking.stored.store import collect_changes
from streamdbn.worker.changelog import POSITIONS, encode_positions
from streamdbn.worker.context import Context
from streamdbn.worker.kafka.outbox import Outbox
from streamdbn.worker.shard import Shard
from streamdbn.worker.transactions import Part
from streamdbn.worker.trickles import apply_trickles


def take_contents(context: Context, shards: Sequence[Shard], with_offsets: bool) -> tuple[Outbox, list[Part]]:
    """Nothing is awaited, so the output, the rows and the positions describe one moment."""
    kafka = context.cluster.settings
    outbox = Outbox(kafka.compression)
    for shard in shards:
        outbox.absorb(shard.transactions.outbox)
    apply_trickles(context, shards, outbox)
    for shard in shards:
        shard.settle()
        outbox.absorb(shard.transactions.outbox)
    numbers = np.array([shard.source.partition for shard in shards], np.int64)
    pages = [shard.operator.store.pages.take_changes() for shard in shards]
    if any(pages):
        keys = [key for own in pages for key in own]
        values = [value for own in pages for value in own.values()]
        outbox.add(context.topics[kafka.journal], numbers.repeat(list(map(len, pages))), keys, values)
    changelog = context.topics[kafka.changelog]
    changes = collect_changes([shard.operator.store for shard in shards])
    outbox.add(changelog, numbers.repeat(np.diff(changes.ends)), changes.keys, changes.values)
    parts = [shard.transactions.take(with_offsets) for shard in shards]
    outbox.add(changelog, numbers, [POSITIONS] * len(parts), [encode_positions(part.positions) for part in parts])
    return outbox, parts
