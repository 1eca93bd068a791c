"""The records that a program gives to `Operator.process`, as messages."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np

from streamdbn.errors import shown
from streamdbn.ingest.messages import Messages

Record = Mapping[str, Any] | bytes | str


def as_messages(records: Iterable[Record] | Record, first_line: int) -> Messages:
    values = list(map(_as_json, [records] if isinstance(records, Mapping | bytes | str) else records))
    return Messages(values, first_line + np.arange(len(values)))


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
