"""Puts a file's records in order of time. SQLite keeps them, and sorts them, in temporary files."""

import contextlib
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from streamdbn.errors import EvidenceError
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.rejections import Faults, Rejection
from streamdbn.ingest.routing import Routed, Router
from streamdbn.ingest.unpacked import Unpacked
from streamdbn.operator.processor import Processor

# A longer message is not copied beside each of its records. The record then stands for it in a rejection.
SHARED_ORIGINAL_BYTES = 4096
_ROWS_IN_BATCH = 2048


class Sorter:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self.count = database, 0
        database.execute("CREATE TABLE records (time INTEGER, line INTEGER, record BLOB, original BLOB)")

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

    def batches(self) -> Iterator[Unpacked]:
        """Records of one time stay in the file's order."""
        cursor = self._database.execute("SELECT line, record, original FROM records ORDER BY time, rowid")
        while rows := cursor.fetchmany(_ROWS_IN_BATCH):
            lines, records, originals = zip(*rows, strict=True)
            positions = np.array(lines)
            yield Unpacked(Messages(originals, positions), Messages(records, positions), np.arange(len(rows)), Faults())


@contextlib.contextmanager
def sorting() -> Iterator[Sorter]:
    try:
        with contextlib.closing(sqlite3.connect("")) as database:
            yield Sorter(database)
    except sqlite3.OperationalError as error:
        raise EvidenceError(f"Cannot sort the records: {error}. Point TMPDIR at a disk with more room.") from None


def in_time_order(
    batches: Iterable[tuple[Messages | Unpacked, float]],
    processor: Processor,
    reject: Callable[[list[Rejection]], None],
    advance: Callable[[float], None],
) -> Iterator[tuple[Messages | Unpacked, float]]:
    """Reading the file is the first half of the work. What is rejected then is counted as the processor's."""
    router, taken = Router(processor.compiled.config), 0
    with sorting() as sorter:
        for batch, done in batches:
            routed = router.route(batch, time.time_ns() // 1000)
            sorter.add(batch.originals if isinstance(batch, Unpacked) else batch, routed)
            reject(routed.rejected)
            advance(done / 2)
        processor.reasons.update(router.reasons)
        processor.counts.update(records=router.reasons.total(), unknown_fields=router.counts["unknown_fields"])
        for unpacked in sorter.batches():
            taken += len(unpacked.origins)
            yield unpacked, (1 + taken / sorter.count) / 2
