"""A whole store in one checksummed piece, for `Operator.save`."""

import zlib
from typing import NamedTuple

import msgspec

from streamdbn.errors import StateError
from streamdbn.tracking.stored.descriptor import Descriptor, decode_descriptor
from streamdbn.tracking.stored.header import as_first_edition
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
    waiting: dict[str, int] = {}
    pages: dict[bytes, bytes] = {}


def write_snapshot(snapshot: Snapshot) -> bytes:
    store = snapshot.store
    contents = _Body(
        snapshot.descriptor.encode(),
        snapshot.records,
        rows={entity: as_first_edition(row) for entity, row in sorted(store.rows.items())},
        clock=store.clock,
        traces={key: as_first_edition(row) for key, row in sorted(store.traces.items())},
        waiting=dict(sorted(store.waiting.items())),
        pages=dict(sorted(store.pages.everything().items())),
    )
    body = msgspec.msgpack.encode(contents)
    return _header(body) + body


def read_snapshot(state: bytes) -> Snapshot:
    start = len(_MAGIC) + _CHECKSUM_BYTES
    if state[:start] != _header(memoryview(state)[start:]):
        raise StateError(
            "The state is cut short or damaged, or is not from `Operator.save`. Pass those bytes unchanged."
        )
    body = msgspec.msgpack.decode(memoryview(state)[start:], type=_Body)
    store = EntityStore(body.rows, body.clock, body.traces, body.waiting)
    store.pages.update(body.pages)
    return Snapshot(decode_descriptor(body.descriptor), body.records, store)


def _header(body: bytes | memoryview) -> bytes:
    return _MAGIC + zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)
