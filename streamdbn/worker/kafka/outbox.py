"""The messages of a transaction that have not been sent yet, already packed into Kafka's batches."""

from functools import cache
from itertools import pairwise

import numpy as np
from aiokafka import TopicPartition

from streamdbn.arrays import Ints
from streamdbn.config.kafka import Compression
from streamdbn.tracking.stored.columns import Column
from streamdbn.worker.kafka.batches import Batch
from streamdbn.worker.kafka.framing import Table, Values, column_of, frame, measure
from streamdbn.worker.kafka.topics import Topic

_MOST_BATCH_BYTES = 1_000_000
_NOTHING = Column.of([])

_place = cache(TopicPartition)


def warm_up() -> None:
    """Loads or compiles the machine code now, so that the first commit does not wait for it."""
    Outbox().add(Topic("trial", 1, _MOST_BATCH_BYTES, None), 0, [b""], [b""])


class Outbox:
    """Owns each partition's batches, in order."""

    def __init__(self, compression: Compression = "none") -> None:
        self.compression = compression
        self.batches: dict[TopicPartition, list[Batch]] = {}
        self.bytes = 0

    @property
    def partitions(self) -> list[TopicPartition]:
        return list(self.batches)

    def add(
        self,
        topic: Topic,
        partition: int | Ints,
        keys: Values,
        values: Values,
        header: tuple[str, Values] | None = None,
    ) -> None:
        """`partition` is that of all the messages, or of each. It is quickest if each partition's are together.

        `header` is a name, and its value in each message.
        """
        key_column = column_of(keys)
        count = len(key_column.lengths)
        if not count:
            return
        headers = (Column.of([header[0].encode()]), column_of(header[1])) if header else (_NOTHING, _NOTHING)
        table = Table(key_column, column_of(values), *headers)
        before = np.empty(count + 1, np.int64)  # the most bytes that the messages before each can take
        measure(table, before)
        batches, runs = self._fill(topic, _stretches(partition, count), before)
        out = np.empty(before[count], np.uint8)
        ends = np.zeros(len(runs) + 1, np.int64)
        frame(table, np.array(runs), out, ends)
        framed = out.data
        for batch, (start, end) in zip(batches, pairwise(ends.tolist()), strict=True):
            batch.records.append(framed[start:end])
        self.bytes += len(out)

    def _fill(
        self, topic: Topic, stretches: list[tuple[int, int]], before: Ints
    ) -> tuple[list[Batch], list[tuple[int, int]]]:
        """Shares the messages out among batches. Gives each run's batch, and its end and first offset."""
        room = min(topic.message_bytes, _MOST_BATCH_BYTES)
        chosen = []
        runs = []
        start = 0
        used = 0
        for partition, last in stretches:
            batches = self.batches.setdefault(_place(topic.name, partition % topic.partitions), [])
            while start < last:
                if not batches or batches[-1].most_bytes + before.item(start + 1) - used > room:
                    batches.append(Batch())
                batch = batches[-1]
                reach = used + room - batch.most_bytes
                end = last
                if before.item(last) > reach:
                    end = max(start + 1, int(before.searchsorted(reach, "right")) - 1)
                chosen.append(batch)
                runs.append((end, batch.count))
                batch.count += end - start
                batch.most_bytes += before.item(end) - used
                start = end
                used = before.item(end)
        return chosen, runs

    def absorb(self, other: "Outbox") -> None:
        """Takes over its messages, which go after these."""
        for place, batches in other.batches.items():
            self.batches.setdefault(place, []).extend(batches)
        self.bytes += other.bytes
        other.batches = {}
        other.bytes = 0


def _stretches(partition: int | Ints, count: int) -> list[tuple[int, int]]:
    """For each run of messages to one partition: that partition, and where the run ends."""
    if not isinstance(partition, np.ndarray):
        return [(partition, count)]
    (lasts,) = (partition[1:] != partition[:-1]).nonzero()
    return [*zip(partition[lasts].tolist(), (lasts + 1).tolist(), strict=True), (partition.item(-1), count)]
