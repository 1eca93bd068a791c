"""Puts a history's records in order of time. SQLite keeps them, and sorts them, in temporary files."""

import contextlib
import sqlite3
from collections.abc import Iterator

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
SELECT json_extract(CAST(record AS TEXT), '$.entity') AS entity, time
FROM records, json_each(CAST(record AS TEXT)) AS field
GROUP BY entity, time, field.key HAVING min(field.value) != max(field.value) LIMIT 1
"""


class Sorter:
    """Owns the records that have been read, as standard flat records, each beside its original."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.count = 0
        self._database = database
        database.execute("CREATE TABLE records (time INTEGER, position INTEGER, record BLOB, original BLOB)")

    def add(self, originals: Messages, routed: Routed) -> None:
        alone = (np.bincount(routed.indices)[routed.indices] == 1).tolist()
        texts = map(originals.values.__getitem__, routed.indices.tolist())
        kept = [
            text if only or len(text) <= SHARED_ORIGINAL_BYTES else record
            for text, record, only in zip(texts, routed.values, alone, strict=True)
        ]
        rows = zip(
            routed.times.tolist(), originals.positions[routed.indices].tolist(), routed.values, kept, strict=True
        )
        self._database.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", rows)
        self.count += len(kept)

    def repeated_step(self) -> tuple[str, int] | None:
        """An entity, and a time at which it has two different readings of one variable."""
        found: tuple[str, int] | None = self._database.execute(_REPEATED_STEP).fetchone()
        return found

    def batches(self, newest_first: bool) -> Iterator[Unpacked]:
        """Records of one time stay in the file's order, or in its reverse if the whole file is."""
        cursor = self._database.execute(
            "SELECT position, record, original FROM records ORDER BY time, rowid * ?", [-1 if newest_first else 1]
        )
        while rows := cursor.fetchmany(_ROWS_IN_BATCH):
            places, records, originals = zip(*rows, strict=True)
            positions = np.array(places)
            yield Unpacked(
                Messages(originals, positions), Messages(records, positions), np.arange(len(rows)), Rejections()
            )


@contextlib.contextmanager
def sorting() -> Iterator[Sorter]:
    try:
        with contextlib.closing(sqlite3.connect("")) as database:
            yield Sorter(database)
    except sqlite3.OperationalError as error:
        raise EvidenceError(f"Cannot sort the records: {error}. Point TMPDIR at a disk with more room.") from None
