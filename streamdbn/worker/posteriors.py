"""Puts posterior records in a transaction's outbox."""

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.publish.output import Output
from streamdbn.tracking.stored.columns import Column
from streamdbn.worker.context import Context
from streamdbn.worker.kafka.framing import column_of
from streamdbn.worker.kafka.outbox import Outbox


def add_posteriors(context: Context, outbox: Outbox, partition: int | Ints, keys: Column, output: Output) -> None:
    """`partition` is that of all the posteriors, or of each. `keys` are those of the messages that gave this output."""
    if not output.parts:
        return
    topic = context.topics[context.cluster.settings.output]
    causes = np.concatenate(output.causes)
    # Usually each message has one posterior, and its key will do. With Avro input, keys may be Avro too.
    if context.processor.compiled.config.reads_avro or not np.array_equal(causes, np.arange(len(keys.lengths))):
        keys = Column.of_names(output.entities)
    pieces = map(context.avro.encode, output.parts) if context.avro else output.blocks
    start = 0
    for values in map(column_of, pieces):
        own = slice(start, start + len(values.lengths))
        partitions = partition[own] if isinstance(partition, np.ndarray) else partition
        outbox.add(topic, partitions, keys.select(own), values)
        start = own.stop
