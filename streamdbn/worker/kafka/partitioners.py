"""The partition that each of the usual Kafka clients chooses for a key."""

from enum import IntEnum

import numpy as np

from streamdbn.arrays import Bytes, Ints
from streamdbn.native.jit import entry, inline
from streamdbn.tracking.stored.columns import Column
from streamdbn.worker.kafka.framing import Values, column_of

_WORD = 0xFFFFFFFF
_SIGN = 0x80000000


class Partitioner(IntEnum):
    MURMUR2 = 0  # Java, aiokafka, franz-go, KafkaJS
    CRC32 = 1  # librdkafka, and so confluent-kafka
    FNV1A = 2  # Sarama
    FNV1A_MASKED = 3  # Sarama's reference partitioner, which drops the sign where its default negates


def partitions_of(keys: Values, partitioner: Partitioner, count: int) -> Ints:
    """-1 for a null or empty key, which may be sent anywhere."""
    column = column_of(keys)
    partitions = np.empty(len(column.lengths), np.int64)
    _place(column, int(partitioner), count, _CRC_TABLE, partitions)
    return partitions


def _crc_table() -> Ints:
    table = np.arange(256, dtype=np.int64)
    for _ in range(8):
        table = (table >> 1) ^ (0xEDB88320 * (table & 1))
    return table


_CRC_TABLE = _crc_table()


@entry
def _place(keys: Column, partitioner: int, count: int, crc_table: Ints, partitions: Ints) -> None:
    for index in range(len(partitions)):
        start = keys.starts[index]
        end = start + keys.lengths[index]
        if end <= start:
            partitions[index] = -1
            continue
        if partitioner == Partitioner.MURMUR2.value:
            number = _murmur2(keys.text, start, end) & ~_SIGN
        elif partitioner == Partitioner.CRC32.value:
            number = _crc32(keys.text, start, end, crc_table)
        elif partitioner == Partitioner.FNV1A.value:
            number = _fnv1a(keys.text, start, end)
            number = min(number, _WORD + 1 - number)  # the magnitude, as a signed word
        else:
            number = _fnv1a(keys.text, start, end) & ~_SIGN
        partitions[index] = number % count


@inline
def _little_endian(text: Bytes, start: int, end: int) -> int:
    number = 0
    for at in range(start, end):
        number |= int(text[at]) << 8 * (at - start)
    return number


@inline
def _murmur2(text: Bytes, start: int, end: int) -> int:
    multiplier = 0x5BD1E995
    state = 0x9747B28C ^ (end - start)
    tail = end - (end - start) % 4
    for at in range(start, tail, 4):
        word = _little_endian(text, at, at + 4) * multiplier & _WORD
        word = (word ^ word >> 24) * multiplier & _WORD
        state = (state * multiplier & _WORD) ^ word
    if tail < end:
        state = (state ^ _little_endian(text, tail, end)) * multiplier & _WORD
    state = (state ^ state >> 13) * multiplier & _WORD
    return state ^ state >> 15


@inline
def _crc32(text: Bytes, start: int, end: int, table: Ints) -> int:
    state = _WORD
    for at in range(start, end):
        state = table[(state ^ text[at]) & 0xFF] ^ state >> 8
    return state ^ _WORD


@inline
def _fnv1a(text: Bytes, start: int, end: int) -> int:
    state = 0x811C9DC5
    for at in range(start, end):
        state = (state ^ text[at]) * 0x01000193 & _WORD
    return state
