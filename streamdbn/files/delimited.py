"""Reads CSV and its kin: finds the header and the separator, then splits the rows."""

import contextlib
import csv
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, compress, islice, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.config import Config
from streamdbn.errors import EvidenceError, counted, shown
from streamdbn.files.grid import Grid
from streamdbn.files.headers import loosely, narrow_sources, needs_nesting, table_sources
from streamdbn.files.numbers import Numbers
from streamdbn.files.table_fields import Rows, Table
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.parsing import TOO_LARGE
from streamdbn.ingest.rejections import Fault, Faults
from streamdbn.ingest.unpacked import Unpacked

log = logging.getLogger("streamdbn")

HEADER_WITHIN_LINES = 100
LINES_IN_ROW = 100
_SEPARATORS = ",;\t| "
_reader = partial(csv.reader, skipinitialspace=True, strict=True)


class _Layout(NamedTuple):
    separator: str
    header: list[str]
    first_row: int  # its index among the file's lines that are not blank


def read_delimited(batches: Iterator[Messages], name: str, config: Config, counts: Counter[str]) -> Iterator[Unpacked]:
    if needs_nesting(config):
        raise EvidenceError(
            f"{name} is a table, but `input` describes nested messages (`each`, `readings`, `jmespath` or a $ path). "
            "Use a config whose `input` names the file's columns."
        )
    start = _joined(islice(batches, 2))
    if not start.values:
        return
    separator, header, first_row = _find_layout(_texts(start.values[:HEADER_WITHIN_LINES]), name, config)
    header = [""] * config.file.row_names + header
    numbers = Numbers(name, config.file.decimal, expects_points=separator in ", ")
    table, body = Table(config, name, header, counts, numbers), start.part(first_row, len(start.values))
    yield from map(table.unpack, filter(None, _split(chain([body], batches), separator, len(header), numbers)))


def _joined(batches: Iterable[Messages]) -> Messages:
    parts = [Messages([], np.zeros(0, np.int64)), *batches]
    return Messages([line for part in parts for line in part.values], np.concatenate([p.positions for p in parts]))


def _texts(lines: Sequence[bytes]) -> list[str]:
    # Only a line that was cut for its length can fail to decode.
    return b"\n".join(lines).decode(errors="replace").split("\n") if lines else []


def _candidates(lines: list[str], separators: str) -> Iterator[_Layout]:
    """Each row, under each separator, as if it were the header."""
    for separator in separators:
        starts, rows = _split_slowly(lines, separator, more=False)
        for end, row in zip(starts[1:], rows, strict=True):
            cells = row or []
            while cells and not cells[-1].strip():
                cells.pop()
            yield _Layout(separator, cells, end)


def _find_layout(lines: list[str], name: str, config: Config) -> _Layout:
    """The header is the first of the rows that name the most columns that the config looks for."""
    settings = config.file
    layouts = list(_candidates(lines, settings.separator or _SEPARATORS))
    if settings.columns:
        width = len(settings.columns) + settings.row_names
        fitting = Counter(each.separator for each in layouts if len(each.header) == width)
        widest = max(layouts, key=lambda each: (fitting[each.separator], len(each.header)))
        return _Layout(widest.separator, settings.columns, 0)
    sources = [*table_sources(config).values(), *narrow_sources(config)]
    wanted = {loosely(field) for source in sources for field in source.field}
    best = max(layouts, key=lambda each: (len(wanted.intersection(map(loosely, each.header))), -each.first_row))
    if wanted.isdisjoint(map(loosely, best.header)):
        raise EvidenceError(
            f"{name} has no header with a column that the config names. It begins {shown(lines[0], 200)}. Name its "
            "columns in `input.time` and `input.variables`, or, if it has no header, list them in `file.columns`. For "
            "an unusual separator, set `file.separator`."
        )
    if best.first_row > 1 + "".join(best.header).count("\n"):
        log.info("Skipping what comes before the header, from %s on.", shown(lines[0]))
    return best


def _split(batches: Iterable[Messages], separator: str, width: int, numbers: Numbers) -> Iterator[Rows | None]:
    held = _joined([])
    for batch in chain(batches, [None]):
        lines = held if batch is None else _joined([held, batch]) if held.values else batch
        held, small = _joined([]), max(map(len, lines.values), default=0) <= limits.RECORD_BYTES
        if small and (grid := Grid.of(lines.values, separator, width)):
            yield Rows(lines, Faults(), grid.cells, partial(_plain_numbers, grid, numbers))
            continue
        texts = _texts(lines.values)
        with contextlib.suppress(csv.Error):
            if len(cells := list(_reader(texts, delimiter=separator))) == len(texts):
                yield _as_columns(lines, cells, width)
                continue
        starts, rows = _split_slowly(texts, separator, more=batch is not None, width=width)
        values = [b"\n".join(lines.values[start:end]) for start, end in pairwise(starts)]
        held = lines.part(starts[-1], len(texts))
        yield _as_columns(Messages(values, lines.positions[starts[:-1]]), rows, width)


def _plain_numbers(grid: Grid, numbers: Numbers, column: int) -> Floats | None:
    return numbers.floats_in_lines(grid.lines(column, blank=b"null"))


def _split_slowly(
    texts: list[str], separator: str, more: bool, width: int = 0
) -> tuple[list[int], list[list[str] | None]]:
    """Gives where each row starts, and where the last one ends. A row whose quotes are wrong is None."""
    starts, rows = [0], list[list[str] | None]()
    while (start := starts[-1]) < len(texts) - more * LINES_IN_ROW:
        reader = _reader(
            (texts[k] + "\n" for k in range(start, min(len(texts), start + LINES_IN_ROW))), delimiter=separator
        )
        try:
            row, end = next(reader), start + reader.line_num
        except csv.Error:
            row, end = None, start + 1
        # Lines that are each as wide as the table are rows, caught between two stray quotes.
        if end > start + 1 and all(text.count(separator) + 1 == width for text in texts[start:end]):
            row, end = None, start + 1
        rows.append(row)
        starts.append(end)
    return starts, rows


def _as_columns(messages: Messages, cells: list[Any], width: int) -> Rows | None:
    """Rows of bare separators are left out, as blank lines are."""
    if None in cells or not all(map(any, cells)):
        filled = [row is None or any(row) for row in cells]
        messages = Messages(list(compress(messages.values, filled)), messages.positions[np.array(filled, bool)])
        cells = list(compress(cells, filled))
    if not cells:
        return None
    faults = Faults()
    if None in cells or set(map(len, cells)) != {width} or max(map(len, messages.values)) > limits.RECORD_BYTES:
        for record, (row, line) in enumerate(zip(cells, messages.values, strict=True)):
            if fault := _fault(row, line, width):
                faults.add(record, *fault)
                cells[record] = [""] * width
    return Rows(messages, faults, lambda column: list(map(itemgetter(column), cells)))


def _fault(row: list[str] | None, line: bytes, width: int) -> Fault | None:
    if len(line) > limits.RECORD_BYTES:
        return "too_large", TOO_LARGE
    if row is None:
        return "malformed", (
            f"The row has a stray quote, or a cell of over {csv.field_size_limit():,} characters. Put a cell that "
            "holds a quote within quotes, and double that quote."
        )
    if len(row) < width or any(map(str.strip, row[width:])):
        named = " If every row begins with a name that the header lacks, as R writes it, set `file.row_names: true`."
        return "malformed", (
            f"The row has {counted(len(row), 'cell')}, but the header has {width}. Give it one for each column, and "
            f"put quotes round any that holds the separator.{named * (len(row) == width + 1)}"
        )
    return None
