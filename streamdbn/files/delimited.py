"""Reads CSV and its kin, following any header that comes further down, as in files that were joined end to end."""

import re
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from streamdbn.config.files import File
from streamdbn.errors import EvidenceError, shown
from streamdbn.files.cells import Cells
from streamdbn.files.headers import Wanted, loosely
from streamdbn.files.layout import HEADER_WITHIN_LINES, Layout, find_layout, has_value, naming_most
from streamdbn.files.lines import Lines
from streamdbn.files.numbers import Numbers
from streamdbn.files.rows import Header, Originals, Rows
from streamdbn.files.splitting import any_rows, as_texts, plain_rows
from streamdbn.ingest.messages import Messages

_WITHIN_TIME = re.compile(r"\d:\d\d|\d{4}")


def read_delimited(blocks: Iterator[Lines], file: str, settings: File, wanted: Wanted | None) -> Iterator[Rows]:
    start = Lines(b"".join(lines.text for lines in islice(blocks, 2)), 1).filled()
    if not start.values:
        return
    layout = find_layout(as_texts(start.values[:HEADER_WITHIN_LINES]), file, settings, wanted and wanted.names)
    reader = _Reader(file, settings, layout, wanted)
    yield from reader.read(start.part(layout.first_row, len(start.values)), more=True)
    for lines in blocks:
        yield from reader.read_block(lines)
    yield from reader.read(start.part(0, 0), more=False)


class _Reader:
    """Owns the header that is in force, and the lines of a row that has not ended yet."""

    def __init__(self, file: str, settings: File, layout: Layout, wanted: Wanted | None) -> None:
        self._file = file
        self._settings = settings
        self._wanted = wanted or Wanted(frozenset(map(loosely, filter(None, layout.names))), "time")
        self._held = Messages([], np.zeros(0, np.int64))
        self._adopt(layout)

    def _adopt(self, layout: Layout) -> None:
        self._layout = layout
        names = ["", *layout.names] if self._settings.row_names else layout.names
        numbers = Numbers(self._file, self._settings.decimal, expects_points=layout.separator in ", ")
        self._header = Header(self._file, names, numbers)
        loose = list(map(loosely, names))
        self._time_column = loose.index(self._wanted.time) if self._wanted.time in loose else None

    def read_block(self, lines: Lines) -> Iterator[Rows]:
        if not self._held.values:
            originals = Originals(lambda index: lines.each[index], range(lines.count))
            messages = Messages(originals, lines.first + np.arange(lines.count))
            rows = plain_rows(lines.text, messages, self._layout.separator, self._header)
            if rows and not any(self._headers_among(rows)):
                yield rows
                return
        yield from self.read(lines.filled(), more=True)

    def read(self, lines: Messages, more: bool) -> Iterator[Rows]:
        lines = Messages([*self._held.values, *lines.values], np.concatenate([self._held.positions, lines.positions]))
        while lines.values:
            rows, self._held = any_rows(lines, self._layout.separator, self._header, more)
            kept = np.ones(rows.height, bool)
            changed = None
            for row, layout in self._headers_among(rows):
                kept[row] = False
                if layout[:2] != self._layout[:2]:
                    kept[row:] = False
                    changed = layout
                    break
            if kept.any():
                yield rows if kept.all() else rows.select(np.flatnonzero(kept))
            if changed is None:
                return
            self._adopt(changed)
            after = int(np.searchsorted(lines.positions, rows.messages.positions[row])) + changed.first_row
            lines = lines.part(after, len(lines.values))
            self._held = lines.part(0, 0)

    def _headers_among(self, rows: Rows) -> Iterator[tuple[int, Layout]]:
        """Only the rows that have no time are looked at. Most times begin with a digit, which sorts before a colon."""
        times = self._times(rows)
        if min(times.values, default="0") >= "0" and max(times.values, default="0") < ":":
            return
        odd = [k for k, cell in enumerate(times.values) if not "0" <= cell < ":" and not _WITHIN_TIME.search(cell)]
        enough = min(2, max(1, self._layout.matches(self._wanted.names)))
        timeless = times.rows_with(odd).tolist()
        not_data = {-1, *timeless, rows.height}
        for row in timeless:
            text = rows.messages.values[row].decode(errors="replace").removeprefix("\ufeff")
            layout = self._as_header(text, enough)
            if layout is None:
                if times[row] and not_data.isdisjoint([row - 1, row + 1]) and self._has_only_names(rows, row):
                    raise self._other_header(
                        rows, row, "whose names the config does not know. Give both the same names"
                    )
            elif not self._settings.columns:
                yield row, layout
            elif list(map(loosely, layout.names)) == list(map(loosely, self._layout.names)):
                yield row, self._layout
            elif rows.messages.positions[row] > HEADER_WITHIN_LINES or row > 0:
                raise self._other_header(rows, row, "which differs from `file.columns`. Remove that setting")

    def _times(self, rows: Rows) -> Cells:
        """If no column has the time's name, the first that looks like a time serves, or else the first of numbers."""
        if self._time_column is None and rows.height:
            columns = [place for place, name in enumerate(self._header.names) if not has_value([name])]
            timelike = (place for place in columns if _WITHIN_TIME.search(rows.cells(place)[0]))
            self._time_column = next(
                (place for place in chain(timelike, columns) if has_value([rows.cells(place)[0]])), None
            )
        return rows.cells(self._time_column or 0)

    def _as_header(self, text: str, enough: int) -> Layout | None:
        """None unless the row has so many of the names that are wanted."""
        loose = loosely(text)
        if sum(name in loose for name in self._wanted.names) < enough:
            return None
        layout = naming_most(text.split("\n"), self._settings, self._wanted.names)
        return layout if layout.matches(self._wanted.names) >= enough else None

    def _has_only_names(self, rows: Rows, row: int) -> bool:
        cells = [rows.cells(column)[row] for column in range(len(self._header.names))]
        return all(cells) and len(set(cells)) == len(cells) and not has_value(cells)

    def _other_header(self, rows: Rows, row: int, trouble: str) -> EvidenceError:
        text = rows.messages.values[row].decode(errors="replace")
        return EvidenceError(
            f"{self._file} has another header at line {rows.messages.positions[row]}, {shown(text, 200)}, {trouble}, "
            "or split the file there."
        )
