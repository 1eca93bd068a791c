"""As much of Kafka as a partition's logic uses, in memory. It proves nothing about delivery: the real broker does."""

from collections import defaultdict
from typing import NamedTuple

from aiokafka import TopicPartition
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from streamdbn.worker.kafka.batches import Author
from streamdbn.worker.kafka.fetching import Fetcher
from streamdbn.worker.kafka.spans import Span
from streamdbn.worker.kafka.topics import Topic
from streamdbn.worker.kafka.unframing import batches_in, unframe

_MESSAGE_BYTES = 1_048_588
_FETCHED_RECORDS = 2500


class Record(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None
    timestamp: int
    headers: tuple


def as_batches(records):
    """Framed by aiokafka, as a fetch would bring them."""
    if not records:
        return []
    base = records[0].offset
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1 << 30)
    for record in records:
        builder.append(record.offset - base, record.timestamp, record.key, record.value, list(record.headers))
    return list(batches_in(TopicPartition("memory", 0), base.to_bytes(8) + builder.build()[8:]))


class MemoryKafka:
    """Stands in for `Cluster`."""

    def __init__(self, settings, clock):
        self.settings = settings
        self.topics = {}
        self.logs = defaultdict(list)
        self.group = {}
        self.starts = defaultdict(int)  # by partition: retention has deleted the records before this offset
        self.open_at = {}  # by partition: the offset at which somebody's transaction is open
        self._clock = clock

    def create(self, name, partitions):
        self.topics[name] = Topic(name, partitions, _MESSAGE_BYTES, None, id=name)

    def append(self, partition, key, value, headers=()):
        log = self.logs[partition]
        log.append(Record(len(log), key, value, round(1000 * self._clock.unix()), tuple(headers)))

    def end(self, partition):
        return len(self.logs[partition])

    def stable_end(self, partition):
        return self.open_at.get(partition, self.end(partition))

    def fetch(self, partition, position):
        """None if there is nothing to read."""
        assert position >= self.starts[partition]
        stable = self.stable_end(partition)
        end = min(stable, position + _FETCHED_RECORDS)
        if position >= end:
            return None
        return Span(position, end, as_batches(self.logs[partition][position:end]), exhaustive=end == stable)

    async def describe(self, wanted):
        return {name: self.topics[name] for name in wanted if name in self.topics}

    async def bounds(self, *partitions, committed=False):
        return [range(self.starts[each], self.stable_end(each) if committed else self.end(each)) for each in partitions]

    async def read(self, partition, offsets):
        for start in offsets[::_FETCHED_RECORDS]:
            yield self.logs[partition][start : min(start + _FETCHED_RECORDS, offsets.stop)]

    async def read_columns(self, partition, offsets):
        async for records in self.read(partition, offsets):
            yield unframe(as_batches(records))

    async def write(self, topic, entries):
        for key, value in entries.items():
            self.append(TopicPartition(topic, 0), key, value)


class MemoryProducer:
    """A `Producer` whose messages pass through the real framing."""

    def __init__(self, kafka):
        self._kafka = kafka

    def throttled_seconds(self):
        return 0.0

    async def commit(self, outbox, offsets, tails):
        for partition, batches in outbox.batches.items():
            for batch in batches:
                sealed = b"".join(batch.seal(Author(1, 0, transactional=True), 0))
                for record in MemoryRecords(sealed).next_batch():
                    self._kafka.append(partition, record.key, record.value, record.headers)
        self._kafka.group.update(offsets)


class MemoryFetcher(Fetcher):
    def __init__(self, kafka, clock):
        super().__init__()
        self._kafka = kafka
        self._clock = clock

    def fetch_once(self):
        spans = {}
        for partition, fetching in self.partitions.items():
            if fetching.most_bytes:
                fetching.end = self._kafka.end(partition)
                fetching.answered = self._clock.monotonic()
                if span := self._kafka.fetch(partition, fetching.position):
                    spans[partition] = span
                    fetching.position = span.end
        return spans
