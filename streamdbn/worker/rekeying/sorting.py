"""Puts the held records of one partition of the re-keying topic in their order.

The order depends on the log alone, and a record's turn only on what comes after it. The nth record to have its turn is
given the offset of the log's nth record. So the partition's position still says just which records have been applied,
and sorting can begin again at any offset before which all have been.
"""

import math
from collections import deque
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamdbn.worker.kafka.spans import RecordList, Span, records_in
from streamdbn.worker.rekeying import headers

_RECORDS_IN_BATCH = 4096
_NO_HEADER = (headers.FREE, b"")


class _Record(msgspec.Struct, gc=False):
    offset: int
    key: bytes | None
    value: bytes | None
    timestamp: int
    headers: Any


class _Given(NamedTuple):
    """A sorted span that may not have been applied to its end."""

    end: int
    oldest: int  # none of its records has a lower offset in the log


class Sorter:
    """Owns the records that are held, and the offsets that have not been given to any record yet."""

    def __init__(self, start: int) -> None:
        self.fetched = start  # the offset after all that it has been shown
        self._held = np.zeros(0, object)  # in the log's order
        self._ranks = np.zeros(0)
        self._offsets: list[int] = []  # as many as there are held records
        self._given: deque[_Given] = deque()

    def sort(self, span: Span) -> Span:
        """The records whose turn has come. The span starts at or before `fetched`."""
        start = self._sorted_end()
        oldest = self._oldest_held()
        batches = []
        undisturbed = not self._offsets
        for records in records_in(span, self.fetched):
            own_headers = [record.headers for record in records]
            names = dict(chain.from_iterable(own_headers))
            if self._offsets or headers.HELD in names or headers.RELEASE in names:
                undisturbed = False
                due = self._renumbered(self._due(records, [own[0] if own else _NO_HEADER for own in own_headers]))
                batches += [RecordList(due[k : k + _RECORDS_IN_BATCH]) for k in range(0, len(due), _RECORDS_IN_BATCH)]
            else:
                batches.append(RecordList(records))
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

    def _sorted_end(self) -> int:
        return self._offsets[0] if self._offsets else self.fetched

    def _oldest_held(self) -> int:
        return int(self._held[0].offset) if len(self._held) else self.fetched

    def _due(self, records: list[Any], own_headers: list[tuple[str, bytes]]) -> list[Any]:
        due: list[Any] = []
        start = 0
        for name, group in groupby(own_headers, itemgetter(0)):
            values = [value for _, value in group]
            run = records[start : start + len(values)]
            start += len(values)
            if name == headers.RELEASE:
                for value in values:
                    due += self._release(headers.decode_level(value))
                continue
            self._offsets += [record.offset for record in run]
            if name == headers.HELD:
                self._held = np.concatenate([self._held, np.fromiter(run, object, len(run))])
                self._ranks = np.concatenate([self._ranks, headers.decode_ranks(values)])
            else:
                due += run
        return due

    def _release(self, level: float) -> list[Any]:
        going = self._ranks <= level
        released: list[Any] = self._held[going][self._ranks[going].argsort(kind="stable")].tolist()
        self._held = self._held[~going]
        self._ranks = self._ranks[~going]
        return released

    def _renumbered(self, records: list[Any]) -> list[Any]:
        fields = (map(attrgetter(name), records) for name in _Record.__struct_fields__[1:])
        renumbered = list(map(_Record, self._offsets, *fields))
        del self._offsets[: len(records)]
        return renumbered
