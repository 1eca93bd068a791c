"""The streaming operator, for programs that bring their own transport."""

import json
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from os import PathLike
from typing import Any

import msgspec
import numpy as np

from streamdbn.config import Config, build_config, load_config
from streamdbn.durations import SECOND
from streamdbn.errors import EvidenceError, StateError, shown
from streamdbn.operator.core import Core
from streamdbn.operator.descriptor import decode_descriptor
from streamdbn.operator.tracker import Tracker
from streamdbn.records.messages import Messages
from streamdbn.records.processor import Output, Processor
from streamdbn.records.queries import ActiveTree, Inquirer

_MAGIC = b"streamdbn state\n"

Record = Mapping[str, Any] | bytes | str


class _Snapshot(msgspec.Struct, omit_defaults=True):
    descriptor: bytes
    records: int
    rows: dict[str, bytes]
    clock: bytes | None = None


class Operator:
    """Records in; posteriors, alerts and rejections out. `config` is a config's path or contents; `state` is from
    `save`.
    """

    def __init__(self, config: Config | Mapping[str, Any] | str | PathLike[str], state: bytes | None = None) -> None:
        if not isinstance(config, Config):
            config = build_config(config) if isinstance(config, Mapping) else load_config(config)
        snapshot = None if state is None else _read_snapshot(state)
        core = Core(config, decode_descriptor(snapshot.descriptor) if snapshot else None)
        self._tracker, self._records = Tracker(core), snapshot.records if snapshot else 0
        self._tracker.restore(*((snapshot.rows, snapshot.clock) if snapshot else ({}, None)))
        self._processor = Processor(core)
        self._inquirer = Inquirer(self._processor)

    @property
    def counts(self) -> dict[str, int]:
        """Records, readings and the like, since this object was made."""
        return dict(self._processor.counts)

    def process(self, records: Iterable[Record] | Record, now: float | None = None) -> Output:
        """Takes records in order, each a mapping or JSON text. `now`, a Unix time, stands in for the clock."""
        values = list(map(_as_json, [records] if isinstance(records, Mapping | bytes | str) else records))
        lines, self._records = np.arange(len(values)) + self._records + 1, self._records + len(values)
        return self._processor.process(self._tracker, Messages(values, lines), _microseconds(now))

    def wait(self, seconds: float, now: float | None = None) -> Output:
        """Says that so long has passed with no record waiting. Gives alerts of silence, and quiet entities' slices."""
        if not 0 <= seconds <= 1e10:
            raise EvidenceError(f"A wait cannot last {shown(seconds)} seconds. Pass the time since the last call.")
        return self._processor.obey(
            self._tracker, self._tracker.timers.wait(round(seconds * SECOND), _microseconds(now))
        )

    def flush(self) -> Output:
        """Publishes every slice that `publish.when: slice` is holding back."""
        return self._processor.obey(self._tracker, self._tracker.timers.flush())

    def tree(self, entity: str) -> ActiveTree:
        """The entity's newest slice, for on-demand queries."""
        if tree := self._inquirer.open(self._tracker, str(entity)):
            return tree
        raise EvidenceError(
            f"The entity {shown(entity)} has no open slice. Process a record with a reading for it first."
        )

    def save(self) -> bytes:
        self._tracker.take_changes()
        rows = dict(sorted(self._tracker.stored.items()))
        body = msgspec.msgpack.encode(
            _Snapshot(self._tracker.core.descriptor.encode(), self._records, rows, self._tracker.timers.save())
        )
        return _MAGIC + zlib.crc32(body).to_bytes(4) + body


def _microseconds(now: float | None) -> int:
    return round((time.time() if now is None else now) * SECOND)


def _read_snapshot(state: bytes) -> _Snapshot:
    body = memoryview(state)[len(_MAGIC) + 4 :]
    if state[: len(_MAGIC) + 4] != _MAGIC + zlib.crc32(body).to_bytes(4):
        raise StateError(
            "The state is cut short or damaged, or is not from `Operator.save`. Pass those bytes unchanged."
        )
    return msgspec.msgpack.decode(body, type=_Snapshot)


def _plain(value: object) -> object:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64):
        return value.item()
    return dict(value) if isinstance(value, Mapping) else str(value)


_dumps = json.JSONEncoder(default=_plain, separators=(",", ":")).encode


def _as_json(record: Record | Sequence[object]) -> bytes:
    """The standard library keeps infinity apart from null, so such a reading is rejected, not taken as missing."""
    if isinstance(record, bytes | bytearray | memoryview):
        return bytes(record)
    try:
        return record.encode(errors="surrogatepass") if isinstance(record, str) else _dumps(record).encode()
    except (TypeError, ValueError, RecursionError):
        return shown(record).encode()
