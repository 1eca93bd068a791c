"""A table of rows, as Python sees it."""

from collections.abc import ItemsView, Iterator, Mapping, Sequence
from itertools import compress

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.native.pinning import Pinned
from streamdbn.tracking.stored import deltas
from streamdbn.tracking.stored.columns import Column
from streamdbn.tracking.stored.table import NO_ENTRY, Table, find_all, new_table, read_all, with_room_for_entry

_READ_AT_ONCE = 4096


class StoredRows(Mapping[str, bytes]):
    """Owns the packed row of each entity, and knows how each differs from what the changelog has.

    A look-up costs microseconds, so for many entities use the methods that take them all.
    """

    def __init__(self) -> None:
        self._pinned = Pinned(new_table())
        self._counts = self._table.counts[0]

    @classmethod
    def of(cls, rows: Mapping[str, bytes]) -> "StoredRows":
        stored = cls()
        if rows:
            stored.replay(Column.of_names(list(rows)), Column.of(list(rows.values())))
        return stored

    def __len__(self) -> int:
        return int(self._counts["rows"])

    def __contains__(self, entity: object) -> bool:
        return bool(self._find_one(entity)[0] != NO_ENTRY)

    def __getitem__(self, entity: str) -> bytes:
        (row,) = self.read(self._find_one(entity)).tolist()
        if not row:
            raise KeyError(entity)
        return bytes(row)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names(self.in_use()))

    def items(self) -> ItemsView[str, bytes]:
        return _Items(self)

    @property
    def row_bytes(self) -> int:
        return int(self._counts["row_bytes"])

    @property
    def capacity(self) -> int:
        """Every entry's number is less."""
        return len(self._table.entries)

    @property
    def changed(self) -> Ints:
        """The entries that have since the last commit, in order of their first change."""
        return self._table.changed[: self._counts["changed"]].astype(np.int64)

    @property
    def most_changes(self) -> tuple[int, int]:
        """The records that `write_changes` may write, and their bytes."""
        return int(self._counts["most_records"]), int(self._counts["most_bytes"])

    def in_use(self) -> Ints:
        """The entries that have a row."""
        return np.flatnonzero(self._table.entries["row_bytes"][: self._counts["last_used"] + 1])

    def living(self, entries: Ints) -> Ints:
        """Those of these that have a row."""
        return entries.compress(self._table.entries["row_bytes"][entries])

    def find(self, entities: Sequence[str]) -> Ints:
        """Their entries, with NO_ENTRY for each that has no row."""
        return self._find(Column.of_names(entities), adds=False)

    def add(self, entities: Sequence[str]) -> Ints:
        """Their entries, which may be new. Each must then be given a row."""
        return self._find(Column.of_names(entities), adds=True)

    def absent(self, entities: Sequence[str]) -> list[str]:
        return list(compress(entities, (self.find(entities) == NO_ENTRY).tolist()))

    def read(self, entries: Ints) -> Column:
        return self._read(entries, of_names=False)

    def names(self, entries: Ints) -> list[str]:
        return list(map(bytes.decode, self._read(entries, of_names=True).tolist()))

    def put(self, entries: Ints, rows: Column, gaps: Ints, first: int, end: int) -> None:
        """Those from `first` to `end`. An empty row removes its entity, whose entry must not be used again."""
        while (first := deltas.put_all(self._pinned, entries, rows, gaps, first, end)) < end:
            self._make_room(int(rows.lengths[first]))

    def clear(self) -> None:
        entries = self.in_use()
        self.put(entries, Column.of([b""] * len(entries)), np.zeros_like(entries), 0, len(entries))

    def write_changes(self, writer: deltas.ChangeWriter) -> int:
        """Returns the records that the writer then has."""
        return deltas.write_changes(self._pinned, writer)

    def replay(self, keys: Column, values: Column) -> Ints:
        """Takes a changelog's records in order, before any row is put. Returns those that are no part of a row."""
        records, others = deltas.sort_out(keys, values)
        done = 0
        while (done := deltas.replay(self._pinned, records, done)) < len(records.numbers):
            length = max(records.names.lengths[done], 0) + max(records.values.lengths[done], 0)
            self._make_room(int(length))
        return others

    def changelog_keys(self) -> Iterator[bytes]:
        entries = self.in_use()
        names = self._read(entries, of_names=True).tolist()
        for name, count in zip(names, self._table.entries["deltas"][entries].tolist(), strict=True):
            yield name
            yield from (deltas.delta_key(name, number) for number in range(1, count + 1))

    @property
    def _table(self) -> Table:
        return self._pinned.value

    def _make_room(self, length: int) -> None:
        self._pinned = Pinned(with_room_for_entry(self._table, length))

    def _find(self, names: Column, adds: bool) -> Ints:
        entries = np.empty(len(names.starts), np.int64)
        done = 0
        while (done := find_all(self._pinned, names, adds, entries, done)) < len(entries):
            self._make_room(int(names.lengths[done]))
        return entries

    def _find_one(self, entity: object) -> Ints:
        """A question may be about anything, even text that has no UTF-8."""
        if not isinstance(entity, str):
            return np.full(1, NO_ENTRY)
        return self._find(Column.of([entity.encode(errors="surrogatepass")]), adds=False)

    def _read(self, entries: Ints, of_names: bool) -> Column:
        lengths = self._table.entries["name_bytes" if of_names else "row_bytes"][entries].astype(np.int64)
        ends = lengths.cumsum()
        found = Column(np.empty(ends[-1] if len(ends) else 0, np.uint8), ends - lengths, lengths)
        read_all(self._pinned, entries, of_names, found)
        return found


class _Items(ItemsView[str, bytes]):
    _mapping: StoredRows

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        entries = self._mapping.in_use()
        for start in range(0, len(entries), _READ_AT_ONCE):
            part = entries[start : start + _READ_AT_ONCE]
            yield from zip(self._mapping.names(part), self._mapping.read(part).tolist(), strict=True)
