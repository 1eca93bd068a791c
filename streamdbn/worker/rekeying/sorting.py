"""Puts the held records of one partition of the re-keying topic in their order.

The order depends on the log alone, and a record's turn only on what comes after it. The nth record to have its turn is
given the offset of the log's nth record. So the partition's position still says just which records have been applied,
and sorting can begin again at any offset before which all have been.

If retention deletes held records, that count is off. So the turn of the last record that was applied is kept too.
"""

import math
from collections import deque
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Ints, Records
from streamdbn.worker.kafka.record_columns import NO_RECORDS, RecordColumns
from streamdbn.worker.kafka.spans import Span, columns_in
from streamdbn.worker.rekeying import headers

_RECORDS_IN_BATCH = 4096
_HELD = headers.HELD.encode()
_RELEASE = headers.RELEASE.encode()


class Turn(NamedTuple):
    """Records go in the order of the first three fields, which stay the same when earlier records are deleted."""

    release: int  # the offset of the message that let it go. A free record has its own
    rank: float
    offset: int  # in the log
    given: int  # the offset that it was given


_TURN = np.dtype([("release", np.int64), ("rank", np.float64), ("offset", np.int64), ("given", np.int64)])


class _Given(NamedTuple):
    """A sorted span that may not have been applied to its end."""

    end: int
    oldest: int  # none of its records has a lower offset in the log


class Sorter:
    """Owns the records that are held, and the offsets that have not been given to any record yet."""

    def __init__(self, start: int, applied: Turn | None) -> None:
        """No record is given out whose turn is `applied`, or an earlier one."""
        self.fetched = start  # the offset after all that it has been shown
        self._held = NO_RECORDS  # in the log's order
        self._ranks = np.zeros(0)
        self._offsets = np.zeros(0, np.int64)  # as many as there are held records
        self._given: deque[_Given] = deque()
        self._applied = applied
        self._turns: deque[Records] = deque()  # of the records that were given out after `_applied`

    def sort(self, span: Span) -> Span:
        """The records whose turn has come. The span starts at or before `fetched`."""
        start = self._sorted_end()
        oldest = self._oldest_held()
        batches: list[RecordColumns] = []
        undisturbed = not self._held
        for records in columns_in(span, self.fetched):
            names = _first_header_names(records)
            may_be_applied = self._applied is not None and records.offsets[0] <= self._applied.release
            if self._held or may_be_applied or _HELD in names or _RELEASE in names:
                undisturbed = False
                due = self._due(records, names)
                batches += [due[k : k + _RECORDS_IN_BATCH] for k in range(0, len(due), _RECORDS_IN_BATCH)]
            else:
                batches.append(records)
        self.fetched = max(self.fetched, span.end)
        if batches and not undisturbed:
            self._given.append(_Given(self._sorted_end(), oldest))
        return Span(start, self._sorted_end(), batches, span.exhaustive)

    @property
    def lowest_rank(self) -> float:
        """Of the held records. With none it is NaN."""
        return float(self._ranks.min()) if len(self._ranks) else math.nan

    def restart_for(self, position: int) -> int:
        """The offset to sort again from, once the records before this position have been applied."""
        while self._given and self._given[0].end <= position:
            self._given.popleft()
        return min(position, self._given[0].oldest if self._given else self._oldest_held())

    def last_applied(self, position: int) -> Turn | None:
        """Once the records before this position have been. None if sorting again would begin after that turn."""
        while self._turns and self._turns[0]["given"][0] < position:
            turns = self._turns.popleft()
            count = turns["given"].searchsorted(position)
            self._applied = Turn(*turns.item(count - 1))
            if count < len(turns):
                self._turns.appendleft(turns[count:])
        if self._applied and self._applied.release >= self.restart_for(position):
            return self._applied
        return None

    def _sorted_end(self) -> int:
        return int(self._offsets[0]) if self._held else self.fetched

    def _oldest_held(self) -> int:
        return int(self._held.offsets[0]) if self._held else self.fetched

    def _due(self, records: RecordColumns, names: list[bytes | None]) -> RecordColumns:
        """Those whose turn comes among these records, with their new offsets. The rest are held."""
        pool = RecordColumns.joined([self._held, records])
        releases = pool.offsets.copy()
        ranks = np.concatenate([self._ranks, np.zeros(len(records))])
        held = np.arange(len(self._held))  # as places in the pool, like `due`
        due = [held[:0]]
        offsets = [self._offsets]
        start = 0
        for name, group in groupby(names):
            run = np.arange(start, start + len(list(group)))
            places = len(self._held) + run
            start += len(run)
            if name == _RELEASE:
                for offset, value in zip(records.offsets[run], _first_header_values(records, run), strict=True):
                    goes = ranks[held] <= headers.decode_level(value)
                    released = held[goes]
                    held = held[~goes]
                    releases[released] = offset
                    due.append(released[ranks[released].argsort(kind="stable")])
                continue
            offsets.append(records.offsets[run])
            if name == _HELD:
                held = np.concatenate([held, places])
                ranks[places] = headers.decode_ranks(_first_header_values(records, run))
            else:
                due.append(places)
        going = np.concatenate(due)
        given, self._offsets = np.split(np.concatenate(offsets), [len(going)])
        turns = np.rec.fromarrays([releases[going], ranks[going], pool.offsets[going], given], _TURN)
        is_new = _come_after(turns, self._applied)
        if is_new.any():
            self._turns.append(turns[is_new])
        self._ranks = ranks[held]
        # Copies, so that neither keeps the whole pool in memory.
        self._held = RecordColumns.copied([pool.select(held)])
        return RecordColumns.copied([pool.select(going[is_new])]).with_offsets(given[is_new])


def _come_after(turns: Records, other: Turn | None) -> NDArray[np.bool_]:
    if other is None:
        return np.ones(len(turns), bool)
    later: NDArray[np.bool_] = turns["offset"] > other.offset
    later = np.where(turns["rank"] == other.rank, later, turns["rank"] > other.rank)
    return np.where(turns["release"] == other.release, later, turns["release"] > other.release)


def _first_header_names(records: RecordColumns) -> list[bytes | None]:
    """None for a record that has no header."""
    names, _, bounds = records.headers
    (headed,) = np.diff(bounds).nonzero()
    if len(headed) == len(records):
        return names.select(bounds[:-1]).tolist()
    found = dict(zip(headed.tolist(), names.select(bounds[headed]).tolist(), strict=True))
    return list(map(found.get, range(len(records))))


def _first_header_values(records: RecordColumns, indices: Ints) -> list[bytes]:
    _, values, bounds = records.headers
    return values.select(bounds[indices]).tolist()
