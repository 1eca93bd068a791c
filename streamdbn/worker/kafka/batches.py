"""A producer's batch of records that have been framed already."""

import time
from functools import partial
from typing import Any

from aiokafka import codec
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.default_records import DefaultRecordBase
from crc32c import crc32c

from streamdbn.config.kafka import Compression

_HEADER = DefaultRecordBase.HEADER_STRUCT
_MAGIC = 2
BATCH_OVERHEAD: int = _HEADER.size
_CODECS = {
    "gzip": (DefaultRecordBase.CODEC_GZIP, partial(codec.gzip_encode, compresslevel=1)),
    "lz4": (DefaultRecordBase.CODEC_LZ4, partial(codec.lz4_encode, level=0)),
    "zstd": (DefaultRecordBase.CODEC_ZSTD, partial(codec.zstd_encode, level=1)),
}


class Batch(BatchBuilder):  # type: ignore[misc]
    """Stands in for aiokafka's private builder, which wants an object for each record and has a slow checksum."""

    def __init__(self, transactional: bool) -> None:
        self.compression: Compression = "none"
        self._attributes = DefaultRecordBase.TRANSACTIONAL_MASK if transactional else 0
        self._parts: list[Any] = []
        self._relative_offset = 0
        self._size = BATCH_OVERHEAD
        self._closed = False
        self._producer: tuple[int, ...] = (-1, -1, 0)  # its id, its epoch and the first sequence number
        self._buffer = b""

    def extend(self, framed: Any, count: int) -> None:
        self._parts.append(framed)
        self._relative_offset += count
        self._size += len(framed)

    def size(self) -> int:
        return self._size

    def _set_producer_state(self, *state: int) -> None:
        self._producer = state

    def _build(self) -> bytes:
        if not self._buffer:
            if self.compression != "none":
                self._compress()
            self._buffer = b"".join([self._header(), *self._parts])
            self._parts = []
            self._closed = True
        return self._buffer

    def _compress(self) -> None:
        """A batch that would not shrink is left as it is, so none outgrows its topic's limit."""
        flag, encode = _CODECS[self.compression]
        packed = encode(b"".join(self._parts))
        if BATCH_OVERHEAD + len(packed) < self._size:
            self._attributes |= flag
            self._parts = [packed]
            self._size = BATCH_OVERHEAD + len(packed)

    def _header(self) -> bytes:
        count = self._relative_offset
        now = time.time_ns() // 1_000_000
        checked = (self._attributes, count - 1, now, now, *self._producer, count)
        checksum = crc32c(_HEADER.pack(0, 0, 0, 0, 0, *checked)[DefaultRecordBase.ATTRIBUTES_OFFSET :])
        for part in self._parts:
            checksum = crc32c(part, checksum)
        length = self._size - DefaultRecordBase.AFTER_LEN_OFFSET
        header: bytes = _HEADER.pack(0, length, DefaultRecordBase.NO_PARTITION_LEADER_EPOCH, _MAGIC, checksum, *checked)
        return header
