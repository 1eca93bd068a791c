"""Delimited lines to rows: by a Grid where they are plain, and otherwise by the csv module."""

import contextlib
import csv
from collections.abc import Sequence
from functools import cache, partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from streamdbn import limits
from streamdbn.errors import counted
from streamdbn.files.cells import Cells
from streamdbn.files.grid import Grid
from streamdbn.files.rows import Header, Rows
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.parsing import TOO_LARGE
from streamdbn.ingest.rejections import Grounds, Rejections

LINES_IN_ROW = 100
_reader = partial(csv.reader, skipinitialspace=True, strict=True)


class Split(NamedTuple):
    rows: list[Any]  # the cells of each, or None if its quotes are wrong
    starts: Sequence[int]  # the index of each one's first line, and then of the first line that was not taken


def plain_rows(text: bytes, lines: Messages, separator: str, header: Header) -> Rows | None:
    """`text` is the lines, each with its ending. None unless every one is a plain row."""
    grid = Grid.of(text, len(lines.values), separator, len(header.names))
    if grid is None:
        return None
    return Rows(
        header,
        lines,
        Rejections(),
        cache(grid.cells),
        lambda column: header.numbers.floats_in_lines(grid.lines(column, blank=b"null")),
    )


def any_rows(lines: Messages, separator: str, header: Header, more: bool) -> tuple[Rows, Messages]:
    """Also gives the last lines, if they may begin a row that goes on in those that follow."""
    count = len(lines.values)
    if rows := plain_rows(b"\n".join([*lines.values, b""]), lines, separator, header):
        return rows, lines.part(count, count)
    cells, starts = split(as_texts(lines.values), separator, more, len(header.names))
    # Rows of bare separators are left out, as blank lines are.
    filled = [k for k, row in enumerate(cells) if row is None or any(row)]
    originals = [b"\n".join(lines.values[start:end]) for start, end in pairwise(starts)]
    messages = Messages([originals[k] for k in filled], lines.positions[np.array(starts)[filled]])
    return _in_columns(header, messages, [cells[k] for k in filled]), lines.part(starts[-1], count)


def as_texts(lines: Sequence[bytes]) -> list[str]:
    # Only a line that was cut for its length can fail to decode.
    return b"\n".join(lines).decode(errors="replace").split("\n") if lines else []


def split(texts: list[str], separator: str, more: bool = False, width: int = 0) -> Split:
    with contextlib.suppress(csv.Error):
        if len(whole := list(_reader(texts, delimiter=separator))) == len(texts):
            return Split(whole, range(len(texts) + 1))
    rows = []
    starts = [0]
    stop = len(texts) - LINES_IN_ROW if more else len(texts)
    while starts[-1] < stop:
        row, end = _row_at(texts, starts[-1], separator, width)
        rows.append(row)
        starts.append(end)
    return Split(rows, starts)


def _row_at(texts: list[str], start: int, separator: str, width: int) -> tuple[list[str] | None, int]:
    """A row with a stray quote is one line, so that it cannot swallow those after it."""
    reader = _reader(
        (texts[k] + "\n" for k in range(start, min(len(texts), start + LINES_IN_ROW))), delimiter=separator
    )
    try:
        row = next(reader)
    except csv.Error:
        return None, start + 1
    end = start + reader.line_num
    # Lines that are each as wide as the table are rows, caught between two stray quotes.
    if end > start + 1 and all(text.count(separator) + 1 == width for text in texts[start:end]):
        return None, start + 1
    return row, end


def _in_columns(header: Header, messages: Messages, cells: list[Any]) -> Rows:
    width = len(header.names)
    rejections = Rejections()
    longest = max(map(len, messages.values), default=0)
    if None in cells or set(map(len, cells)) != {width} or longest > limits.RECORD_BYTES:
        for record, (row, line) in enumerate(zip(cells, messages.values, strict=True)):
            if grounds := _grounds(row, line, width):
                rejections[record] = grounds
                cells[record] = [""] * width
    return Rows(header, messages, rejections, cache(lambda column: Cells.of(list(map(itemgetter(column), cells)))))


def _grounds(row: list[str] | None, line: bytes, width: int) -> Grounds | None:
    if len(line) > limits.RECORD_BYTES:
        return Grounds("too_large", TOO_LARGE)
    if row is None:
        return Grounds(
            "malformed",
            f"The row has a stray quote, or a cell of over {csv.field_size_limit():,} characters. Put a cell that "
            "holds a quote within quotes, and double that quote.",
        )
    if len(row) >= width and not any(map(str.strip, row[width:])):
        return None
    message = (
        f"The row has {counted(len(row), 'cell')}, but the header has {width}. Give it one for each column, and put "
        "quotes round any that holds the separator."
    )
    if len(row) == width + 1:
        message += " If every row begins with a name that the header lacks, as R writes it, set `file.row_names: true`."
    return Grounds("malformed", message)
