"""Puts posterior records in a transaction's outbox."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamdbn.publish.output import Output
from streamdbn.worker.context import Context
from streamdbn.worker.kafka.outbox import Outbox


def add_posteriors(context: Context, outbox: Outbox, partition: int, keys: Sequence[Any], output: Output) -> None:
    """`keys` are those of the messages that gave this output."""
    if not output.parts:
        return
    topic = context.topics[context.cluster.settings.output]
    causes = np.concatenate(output.causes)
    # Usually each message has one posterior, and its key will do. With Avro input, keys may be Avro too.
    if context.processor.compiled.config.reads_avro or not np.array_equal(causes, np.arange(len(keys))):
        keys = list(map(str.encode, output.entities))
    start = 0
    if context.avro:
        for part in output.parts:
            end = start + len(part)
            outbox.add(topic, partition, keys[start:end], context.avro.encode(part))
            start = end
    else:
        for block in output.blocks:
            end = start + len(block.lengths) // 2
            outbox.add(topic, partition, keys[start:end], block)
            start = end
