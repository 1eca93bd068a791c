"""One of Kafka's batches, of records that have been framed already."""

import struct
import time
from functools import partial
from typing import NamedTuple

from aiokafka import codec
from aiokafka.record.default_records import DefaultRecordBase
from crc32c import crc32c

from streamdbn.config.kafka import Compression
from streamdbn.worker.kafka.wire import Pieces

# The header's two halves. The checksum ends the first, and covers the second and the records.
_FRONT = struct.Struct(">qiibI")
_CHECKED = struct.Struct(">hiqqqhii")
_MAGIC = 2
BATCH_OVERHEAD = _FRONT.size + _CHECKED.size
_CODECS = {
    "gzip": (DefaultRecordBase.CODEC_GZIP, partial(codec.gzip_encode, compresslevel=1)),
    "lz4": (DefaultRecordBase.CODEC_LZ4, partial(codec.lz4_encode, level=0)),
    "zstd": (DefaultRecordBase.CODEC_ZSTD, partial(codec.zstd_encode, level=1)),
}


class Author(NamedTuple):
    """The producer, as Kafka knows it."""

    id: int
    epoch: int
    transactional: bool


class Batch:
    """Owns framed records. aiokafka's builder wants an object for each, and has a slow checksum."""

    __slots__ = ("count", "most_bytes", "records")

    def __init__(self) -> None:
        self.records: Pieces = []
        self.count = 0
        self.most_bytes = BATCH_OVERHEAD

    def seal(self, author: Author, sequence: int, compression: Compression = "none") -> Pieces:
        """As it is sent. One that would not shrink is not compressed, so none outgrows its topic's limit."""
        records = self.records
        size = sum(map(len, records))
        attributes = DefaultRecordBase.TRANSACTIONAL_MASK if author.transactional else 0
        if compression != "none":
            flag, encode = _CODECS[compression]
            packed = encode(b"".join(records))
            if len(packed) < size:
                attributes |= flag
                records = [packed]
                size = len(packed)
        now = time.time_ns() // 1_000_000
        checked = _CHECKED.pack(attributes, self.count - 1, now, now, author.id, author.epoch, sequence, self.count)
        checksum = crc32c(checked)
        for piece in records:
            checksum = crc32c(piece, checksum)
        length = BATCH_OVERHEAD + size - DefaultRecordBase.AFTER_LEN_OFFSET
        front = _FRONT.pack(0, length, DefaultRecordBase.NO_PARTITION_LEADER_EPOCH, _MAGIC, checksum)
        return [front, checked, *records]
