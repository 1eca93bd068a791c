"""Finds the separator and the header among the first lines of a delimited file."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from streamdbn.codecs.json_codec import LINE_PROTOCOL, LINE_PROTOCOL_REMEDY
from streamdbn.config.files import File
from streamdbn.errors import EvidenceError, shown
from streamdbn.files.headers import loosely
from streamdbn.files.splitting import split

log = logging.getLogger("streamdbn")

HEADER_WITHIN_LINES = 100
_SEPARATORS = ",;\t| "
_SEPARATORS_RAREST_FIRST = "\t;|, "  # within cells
_VALUE = re.compile(r"[-+]?\.?\d[\d.,:/ TZeE+-]*")


class NoHeaderError(EvidenceError):
    pass


class Layout(NamedTuple):
    separator: str
    names: list[str]
    first_row: int  # the index of the line after the header

    def matches(self, wanted: frozenset[str]) -> int:
        return len(wanted.intersection(map(loosely, self.names)))


def find_layout(lines: list[str], file: str, settings: File, wanted: frozenset[str] | None) -> Layout:
    """`wanted` holds the loose names of the columns that a config looks for. With none, the rows' shape decides."""
    if settings.columns:
        return _given(lines, settings)
    layout = _by_shape(lines, settings) if wanted is None else naming_most(lines, settings, wanted)
    if wanted is not None and not layout.matches(wanted):
        if any(map(LINE_PROTOCOL.match, lines)):
            raise EvidenceError(f"{file} is not a table. {LINE_PROTOCOL_REMEDY}")
        if lines[0].lstrip().startswith(("{", "[")):
            raise NoHeaderError(f"{file} looks like JSON, not a table. Give its format with --from jsonl.")
        raise NoHeaderError(
            f"{file} has no header with a column that the config names. It begins {shown(lines[0], 200)}. Name its "
            "columns in `input.time` and `input.variables`, or, if it has no header, list them in `file.columns`. For "
            "an unusual separator, set `file.separator`."
        )
    if layout.first_row > 1 + "".join(layout.names).count("\n"):
        log.info("Skipping what comes before the header, from %s on.", shown(lines[0]))
    return layout


def naming_most(lines: list[str], settings: File, wanted: frozenset[str]) -> Layout:
    """The first of the rows that name the most of those columns, unless an earlier header has rows of its own."""
    layouts = list(_candidates(lines, settings.separator or _SEPARATORS))
    best = max(layouts, key=lambda each: (each.matches(wanted), -each.first_row))
    earlier = [
        header
        for header, row in pairwise(layouts)
        if header.first_row < row.first_row < best.first_row and header.matches(wanted) > 1 and has_value(row.names)
    ]
    return min(earlier, key=lambda each: (each.first_row, -each.matches(wanted)), default=best)


def has_value(cells: Iterable[str]) -> bool:
    """Whether any is a number or a time."""
    return any(_VALUE.fullmatch(cell.strip()) for cell in cells)


def _candidates(lines: list[str], separators: str) -> Iterator[Layout]:
    """Each row, under each separator, as if it were the header."""
    for separator in separators:
        rows, starts = split(lines, separator)
        for end, row in zip(starts[1:], rows, strict=True):
            cells = row or []
            while cells and not cells[-1].strip():
                cells.pop()
            yield Layout(separator, cells, end)


def _given(lines: list[str], settings: File) -> Layout:
    layouts = list(_candidates(lines, settings.separator or _SEPARATORS))
    width = len(settings.columns) + settings.row_names
    fitting = Counter(each.separator for each in layouts if len(each.names) == width)
    widest = max(layouts, key=lambda each: (fitting[each.separator], len(each.names)))
    return Layout(widest.separator, settings.columns, 0)


def _by_shape(lines: list[str], settings: File) -> Layout:
    """The separator gives the most rows one width. The header is the first row to fill it, unless that is of values."""
    shapes: Counter[tuple[str, int]] = Counter()
    for separator in settings.separator or _SEPARATORS_RAREST_FIRST:
        shapes.update((separator, len(row)) for row in split(lines, separator).rows if row)
    # Spaces are within so many cells that they are the last resort.
    separator, width = max(
        shapes,
        key=lambda shape: (shape[1] > 1, shape[0] != " " and 2 * shapes[shape] > len(lines), shapes[shape]),
        default=(",", 1),
    )
    layouts = list(_candidates(lines, separator))
    first = next((each for each in layouts if 2 * sum(map(bool, each.names)) > width), layouts[0])
    if 2 * sum(bool(_VALUE.fullmatch(name)) for name in first.names) < len(first.names):
        # R leaves the column of row names out of its header.
        short = len(split(lines, separator).rows[layouts.index(first)]) == width - 1 and not settings.row_names
        return first._replace(names=["", *first.names]) if short else first
    widest = max(len(each.names) for each in layouts if len(each.names) <= width)
    return Layout(separator, [""] * widest, max([0, *(each.first_row for each in layouts[: layouts.index(first)])]))
