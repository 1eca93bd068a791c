"""Puts a history's records in order of time. SQLite keeps them, and sorts them, in temporary files."""

import contextlib
import sqlite3
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from streamdbn.errors import EvidenceError
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.rejections import Rejections
from streamdbn.ingest.routing import Routed
from streamdbn.ingest.unpacked import Unpacked

# A longer message is not copied beside each of its records. The record then stands for it in a rejection.
SHARED_ORIGINAL_BYTES = 4096
_ROWS_IN_BATCH = 2048
_REPEATED_STEP = """
SELECT entity, time
FROM records, json_each(CAST(record AS TEXT)) AS field
GROUP BY entity, time, field.key HAVING min(field.value) != max(field.value) LIMIT 1
"""


class Sorted(NamedTuple):
    time: int
    entity: str
    position: int
    record: bytes
    original: bytes


class Sorter:
    """Owns the records that have been read, as standard flat records, each beside its original."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.count = 0
        self._database = database
        database.execute(
            "CREATE TABLE records (time INTEGER, entity TEXT, position INTEGER, record BLOB, original BLOB)"
        )

    def add(self, originals: Messages, routed: Routed) -> None:
        alone = (np.bincount(routed.indices)[routed.indices] == 1).tolist()
        texts = map(originals.values.__getitem__, routed.indices.tolist())
        kept = [
            text if only or len(text) <= SHARED_ORIGINAL_BYTES else record
            for text, record, only in zip(texts, routed.values, alone, strict=True)
        ]
        positions = originals.positions[routed.indices].tolist()
        rows = zip(routed.times.tolist(), map(bytes.decode, routed.keys), positions, routed.values, kept, strict=True)
        self._database.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?)", rows)
        self.count += len(kept)

    def repeated_step(self) -> tuple[str, int] | None:
        """An entity, and a time at which it has two different readings of one variable."""
        found: tuple[str, int] | None = self._database.execute(_REPEATED_STEP).fetchone()
        return found

    def spans(self) -> list[tuple[str, int, int, int]]:
        """Each entity, with its first and last time and the count of its times."""
        query = "SELECT entity, min(time), max(time), count(DISTINCT time) FROM records GROUP BY entity"
        return self._database.execute(query).fetchall()

    def records(self, newest_first: bool) -> Iterator[Sorted]:
        """Records of one time stay in the file's order, or in its reverse if the whole file is."""
        cursor = self._database.execute("SELECT * FROM records ORDER BY time, rowid * ?", [-1 if newest_first else 1])
        return map(Sorted._make, cursor)


def in_batches(records: Iterator[Sorted]) -> Iterator[Unpacked]:
    while rows := list(islice(records, _ROWS_IN_BATCH)):
        _, _, places, flat, originals = zip(*rows, strict=True)
        positions = np.array(places)
        yield Unpacked(Messages(originals, positions), Messages(flat, positions), np.arange(len(rows)), Rejections())


@contextlib.contextmanager
def sorting() -> Iterator[Sorter]:
    try:
        with contextlib.closing(sqlite3.connect("")) as database:
            yield Sorter(database)
    except sqlite3.OperationalError as error:
        raise EvidenceError(f"Cannot sort the records: {error}. Point TMPDIR at a disk with more room.") from None
