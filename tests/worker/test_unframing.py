"""Columns from fetched bytes, against the records that aiokafka's own builder was given."""

import struct

import pytest
from aiokafka import TopicPartition, errors
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from crc32c import crc32c

from streamdbn.worker.kafka.spans import read_span, records_in
from streamdbn.worker.kafka.unframing import Fetched, columns_in

PARTITION = TopicPartition("topic", 0)
RECORDS = [(b"a", b"x" * 300), (None, b""), (b"", None), (b"k" * 70, b"y" * 20_000)]
GZIP = 1


def batch(offset, codec=0, producer=-1):
    builder = DefaultRecordBatchBuilder(2, codec, producer >= 0, producer, 0, 0, 1 << 20)
    for number, (key, value) in enumerate(RECORDS):
        builder.append(number, 1_700_000_000_000 + 5000 * number, key, value, [("name", b"value")] * number)
    return offset.to_bytes(8) + bytes(builder.build())[8:]


def pairs(span):
    return [pair for keys, values in columns_in(span) for pair in zip(keys.tolist(), values.tolist(), strict=True)]


@pytest.mark.parametrize("codecs", [(0, 0, 0), (GZIP, 0, GZIP), (0, GZIP, 0)], ids=str)
@pytest.mark.parametrize("cut", [0, 5, 40, 400])
def test_columns_have_the_records_from_the_start_on_and_nothing_of_a_batch_that_is_cut_short(codecs, cut):
    data = b"".join(batch(10 + 4 * k, codec) for k, codec in enumerate(codecs)) + batch(22)[:cut]
    span = read_span(PARTITION, Fetched(data), 11, 30, None)
    assert span.end == 22
    assert pairs(span) == (3 * RECORDS)[1:]
    again = records_in(read_span(PARTITION, Fetched(data), 11, 30, None), 11)
    assert [(each.key, each.value) for records in again for each in records] == (3 * RECORDS)[1:]


def test_an_aborted_transaction_is_left_out():
    data = batch(0, producer=7) + batch(4, producer=8)
    span = read_span(PARTITION, Fetched(data), 0, 8, aborted=[(7, 0)])
    assert ([each.base_offset for each in span.batches], pairs(span)) == ([4], RECORDS)


def test_a_changed_byte_fails_the_checksum():
    with pytest.raises(errors.CorruptRecordException):
        read_span(PARTITION, Fetched(batch(0).replace(b"xx", b"xz", 1)), 0, 4, None)


@pytest.mark.parametrize(("place", "damage"), [(57, struct.pack(">i", 5)), (61, b"\x01"), (66, b"\xfe\xff\x7f")])
def test_records_that_do_not_fit_their_batch_are_refused_even_with_a_right_checksum(place, damage):
    data = bytearray(batch(0))
    data[place : place + len(damage)] = damage
    data[17:21] = crc32c(data[21:]).to_bytes(4)
    with pytest.raises(errors.CorruptRecordException):
        pairs(read_span(PARTITION, Fetched(bytes(data)), 0, 4, None))
