"""Kafka's batches and messages as bytes, against aiokafka's own readers and writers."""

import random
import struct

import numpy as np
import pytest
from aiokafka import TopicPartition, errors
from aiokafka.protocol import commit, fetch, group, metadata, offset, produce, transaction, types
from aiokafka.protocol.struct import Struct
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from streamdbn.worker.kafka import wire
from streamdbn.worker.kafka.batches import Author
from streamdbn.worker.kafka.outbox import Outbox
from streamdbn.worker.kafka.spans import read_span, records_in
from streamdbn.worker.kafka.topics import Topic

PARTITION = TopicPartition("topic", 0)
AUTHOR = Author(7, 3, transactional=True)


def sealed(outbox, partition=PARTITION, author=AUTHOR, compression="none"):
    return [b"".join(batch.seal(author, 100, compression)) for batch in outbox.batches[partition]]


def built(*additions, limit=1_000_000, **options):
    outbox = Outbox()
    for addition in additions:
        outbox.add(Topic("topic", 1, limit, None), 0, *addition)
    return sealed(outbox, **options)


def values_in(batches):
    return [record.value for data in batches for record in MemoryRecords(data).next_batch()]


def at_offset(first, batch):
    return struct.pack(">q", first) + batch[8:]


def test_a_batch_is_to_the_byte_what_aiokafka_builds():
    sizes = (1, 54, 55, 63, 64, 8180, 8191, 8192)
    values = [None, b"", *(bytes([size % 251]) * size for size in sizes), *[b"v"] * 9000]
    keys = values[::-1]
    origins = [b"%d" % k for k in range(len(values))]
    (ours,) = built((keys[:70], values[:70], ("origin", origins[:70])), (keys[70:], values[70:]))
    theirs = DefaultRecordBatchBuilder(2, 0, True, 7, 3, 100, 10**7)
    now = next(iter(MemoryRecords(ours).next_batch())).timestamp
    for k, (key, value) in enumerate(zip(keys, values, strict=True)):
        theirs.append(k, now, key, value, [("origin", origins[k])] * (k < 70))
    assert ours == bytes(theirs.build())


@pytest.mark.parametrize("compression", ["gzip", "lz4", "zstd"])
def test_a_compressed_batch_is_smaller_and_holds_the_same(compression):
    values = [b"reading %d" % (k % 7) * 20 for k in range(300)]
    (plain,) = built((values, values))
    (packed,) = built((values, values), compression=compression)
    assert len(packed) < len(plain) / 3
    assert values_in([packed]) == values


def test_batches_keep_their_order_and_stay_within_the_topics_limit():
    values = [b"%d" % k + b"x" * (k * 37 % 1500) for k in range(400)]
    sent = built(*(([b"key"] * 80, values[start : start + 80]) for start in range(0, 400, 80)), limit=4000)
    assert max(map(len, sent)) <= 4000
    assert values_in(sent) == values


def test_one_call_sends_each_message_to_its_own_partition_in_order():
    partitions = np.random.default_rng(1).integers(0, 5, 600)
    values = [b"%d" % k + b"x" * (k * 37 % 900) for k in range(600)]
    outbox = Outbox()
    outbox.add(Topic("topic", 3, 4000, None), partitions, values, values)
    for number in range(3):
        sent = sealed(outbox, TopicPartition("topic", number))
        assert max(map(len, sent)) <= 4000
        assert values_in(sent) == [value for value, own in zip(values, partitions, strict=True) if own % 3 == number]
        for data in sent:
            offsets = [record.offset for record in MemoryRecords(data).next_batch()]
            assert offsets == list(range(len(offsets)))


def test_a_marker_that_compaction_has_emptied_is_passed_over():
    # A transactional control batch at offset 0 with no record, then a batch of two records at offset 1.
    marker = struct.pack(">qiibIhiqqqhii", 0, 49, 0, 2, 0, 0x30, 0, 0, 0, 9, 0, -1, 0)
    (batch,) = built(([b"a", b"b"], [b"1", None]))
    span = read_span(PARTITION, marker + at_offset(1, batch), 2, 3, [(9, 0)])
    assert (span.end, span.exhaustive) == (3, True)
    found = [(record.offset, record.key, record.value) for records in records_in(span) for record in records]
    assert found == [(2, b"b", None)]


def test_a_batch_that_fails_its_checksum_is_named():
    (batch,) = built(([b"a"], [b"1"]))
    with pytest.raises(errors.CorruptRecordException, match=r"topic\[0\] fails its checksum at offset 5"):
        read_span(PARTITION, at_offset(5, batch)[:-2] + b"2\0", 5, 6, None)


def draw(kind, generator):
    if isinstance(kind, types.Schema):
        return tuple(draw(field, generator) for field in kind.fields)
    if isinstance(kind, types.Array):
        count = generator.randrange(-1, 4)
        return None if count < 0 else [draw(kind.array_of, generator) for _ in range(count)]
    if isinstance(kind, types.String):
        return generator.choice([None, "", "größe"])
    if kind in (types.Bytes, types.CompactBytes):
        return generator.choice([None, b"", b"\0\xff"])
    if kind is types.TaggedFields:
        return {}
    return generator.random() < 0.5 if kind is types.Boolean else generator.randrange(-128, 128)


@pytest.mark.parametrize("module", [commit, fetch, group, metadata, offset, produce, transaction])
def test_every_version_of_a_message_is_read_and_written_as_aiokafka_does(module):
    generator = random.Random(1)
    kinds = [each for each in vars(module).values() if isinstance(each, type) and issubclass(each, Struct)]
    assert len(kinds) > 5
    for schema in (kind.SCHEMA for kind in kinds for _ in range(5)):
        value = draw(schema, generator)
        pieces = []
        wire.writer(schema)(value, pieces)
        assert b"".join(pieces) == schema.encode(value)
        assert wire.reader(schema)(memoryview(b"?" + schema.encode(value)), 1) == (value, 1 + len(b"".join(pieces)))
