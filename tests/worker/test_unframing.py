"""Columns from fetched bytes, against the records that aiokafka's own builders were given."""

import random
import struct

import pytest
from aiokafka import TopicPartition, errors
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from crc32c import crc32c

from streamdbn.worker.kafka.record_columns import RecordColumns
from streamdbn.worker.kafka.spans import columns_in, columns_of_each, read_span, records_in

PARTITION = TopicPartition("topic", 0)
START = 1_700_000_000_000
# The timestamp, key, value and headers of each.
RECORDS = [
    (START, b"a", b"x" * 300, []),
    (START + 5000, None, b"", [("name", b"value")]),
    (START - 70_000, b"", None, [("é", None), ("", b"")]),
    (START + 1, b"k" * 70, b"y" * 70_000, [("name", b"z" * 200)] * 3),
]
CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
BROKERS_TIME = 8


def batch(offset, codec="none", producer=-1, records=RECORDS):
    builder = DefaultRecordBatchBuilder(2, CODECS[codec], producer >= 0, producer, 0, 0, 1 << 20)
    for number, record in enumerate(records):
        builder.append(number, *record)
    return offset.to_bytes(8) + bytes(builder.build())[8:]


def changed(data, place, replacement):
    """With a right checksum."""
    data = bytearray(data)
    data[place : place + len(replacement)] = replacement
    data[17:21] = crc32c(data[21:]).to_bytes(4)
    return bytes(data)


def listed(records):
    contents = enumerate(zip(records.keys.tolist(), records.values.tolist(), strict=True))
    return [(records.timestamp_of(k), key, value, records.headers_of(k)) for k, (key, value) in contents]


def read(data, start=0, aborted=None):
    span = read_span(PARTITION, data, start, 100, aborted)
    return RecordColumns.joined(list(columns_in(span, start)))


@pytest.mark.parametrize("codecs", [("none", "none", "none"), ("gzip", "none", "snappy"), ("lz4", "zstd", "none")])
@pytest.mark.parametrize("cut", [0, 5, 40, 400])
def test_columns_have_the_records_from_the_start_on_and_nothing_of_a_batch_that_is_cut_short(codecs, cut):
    data = b"".join(batch(10 + 4 * k, codec) for k, codec in enumerate(codecs)) + batch(22)[:cut]
    records = read(data, start=11)
    assert records.offsets.tolist() == list(range(11, 22))
    assert listed(records) == (3 * RECORDS)[1:]
    span = read_span(PARTITION, data, 11, 30, None)
    objects = [(each.timestamp, each.key, each.value, each.headers) for part in records_in(span) for each in part]
    assert (span.end, objects) == (22, (3 * RECORDS)[1:])


def test_a_topic_that_stamps_its_records_gives_them_all_the_batchs_last_time():
    records = read(changed(batch(0), 22, bytes([BROKERS_TIME])))
    assert records.timestamps.tolist() == [START + 5000] * 4


def test_a_record_may_have_no_timestamp():
    assert listed(read(batch(0, records=[(-1, b"a", b"b", [])]))) == [(None, b"a", b"b", [])]


@pytest.mark.parametrize(("magic", "timestamp"), [(0, None), (1, START)])
def test_messages_from_before_kafka_0_11_are_read(magic, timestamp):
    builder = LegacyRecordBatchBuilder(magic, 0, 1 << 20)
    builder.append(0, START, b"a", b"1")
    builder.append(1, START, None, b"2")
    records = read(bytes(builder.build()) + batch(2))
    assert records.offsets.tolist() == list(range(6))
    assert listed(records) == [(timestamp, b"a", b"1", []), (timestamp, None, b"2", []), *RECORDS]


def test_an_aborted_transaction_is_left_out():
    records = read(batch(0, producer=7) + batch(4, producer=8), aborted=[(7, 0)])
    assert (records.offsets.tolist(), listed(records)) == ([4, 5, 6, 7], RECORDS)


def test_spans_that_are_read_together_each_get_their_own_records():
    fetches = [(batch(0) + batch(4, "lz4"), 3), (b"", 9), (batch(0), 0)]
    spans = [read_span(PARTITION, data, start, 100, None) for data, start in fetches]
    assert list(map(listed, columns_of_each(spans))) == [(2 * RECORDS)[3:], [], RECORDS]


@pytest.mark.parametrize("seed", range(10))
def test_selections_of_several_fetches_can_be_joined(seed):
    choose = random.Random(seed)
    fetches = [read(batch(0)), read(batch(4, "gzip"))]
    chosen = [choose.choices(range(4), k=choose.randrange(4)) for _ in range(6)]
    parts = [choose.choice(fetches).select(indices) for indices in chosen]
    expected = [RECORDS[index] for indices in chosen for index in indices]
    assert listed(RecordColumns.joined(parts)) == expected
    assert listed(RecordColumns.copied(parts)) == expected


def test_a_changed_byte_fails_the_checksum():
    with pytest.raises(errors.CorruptRecordException):
        read(batch(0).replace(b"xx", b"xz", 1))


@pytest.mark.parametrize(
    ("place", "damage"),
    [(57, struct.pack(">i", 5)), (57, struct.pack(">i", 2**31 - 1)), (61, b"\x01"), (66, b"\xfe\xff\x7f")],
    ids=["one record more", "billions more", "a negative length", "a key longer than its record"],
)
def test_records_that_do_not_fit_their_batch_are_refused_even_with_a_right_checksum(place, damage):
    with pytest.raises(errors.CorruptRecordException, match="offset 0 do not fit"):
        read(changed(batch(0), place, damage))


def test_headers_that_do_not_fit_their_record_are_refused():
    data = batch(0)
    records = read(changed(data, data.index(b"name") - 1, b"\x7e"))
    with pytest.raises(errors.CorruptRecordException, match="headers at offset 1 do not fit"):
        records.headers_of(0)
