"""A whole store in one checksummed piece, for `Operator.save`."""

import zlib
from typing import NamedTuple

import msgspec

from streamdbn.errors import StateError
from streamdbn.tracking.stored.descriptor import Descriptor, decode_descriptor
from streamdbn.tracking.stored.store import EntityStore

_MAGIC = b"streamdbn state\n"
_CHECKSUM_BYTES = 4


class Snapshot(NamedTuple):
    descriptor: Descriptor
    records: int  # given so far
    store: EntityStore


class _Body(msgspec.Struct, omit_defaults=True):
    descriptor: bytes
    records: int
    rows: dict[str, bytes]
    clock: bytes | None = None
    traces: dict[bytes, bytes] = {}


def write_snapshot(snapshot: Snapshot) -> bytes:
    store = snapshot.store
    rows = dict(sorted(store.rows.items()))
    traces = dict(sorted(store.traces.items()))
    body = msgspec.msgpack.encode(_Body(snapshot.descriptor.encode(), snapshot.records, rows, store.clock, traces))
    return _header(body) + body


def read_snapshot(state: bytes) -> Snapshot:
    start = len(_MAGIC) + _CHECKSUM_BYTES
    if state[:start] != _header(memoryview(state)[start:]):
        raise StateError(
            "The state is cut short or damaged, or is not from `Operator.save`. Pass those bytes unchanged."
        )
    body = msgspec.msgpack.decode(memoryview(state)[start:], type=_Body)
    return Snapshot(decode_descriptor(body.descriptor), body.records, EntityStore(body.rows, body.clock, body.traces))


def _header(body: bytes | memoryview) -> bytes:
    return _MAGIC + zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)
