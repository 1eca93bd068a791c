"""Reads a table of events or attributes whole, as text."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streamdbn import limits
from streamdbn.codecs import json_codec
from streamdbn.codecs.codec import UndecodableError
from streamdbn.config import Input
from streamdbn.config.files import File
from streamdbn.documents import as_name
from streamdbn.errors import EvidenceError, listed, shown
from streamdbn.files.entities import entities_in
from streamdbn.files.headers import Names, Wanted, loosely, with_numbers
from streamdbn.files.json_files import json_batches
from streamdbn.files.layout import NoHeaderError
from streamdbn.files.lines import EncodingError, read_utf8
from streamdbn.files.numbers import Numbers
from streamdbn.files.parts import Part, Stream, open_history
from streamdbn.files.reading import format_of_part, text_rows
from streamdbn.files.rows import Rows
from streamdbn.files.side_tables import SideTable
from streamdbn.formats import Format
from streamdbn.ingest.values import entity_name

MOST_CELLS = 50_000_000


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # by the name of the column


class SmallTable:
    """Owns a table's cells, and finds its columns: by an option, by our name, or by the telemetry's name."""

    def __init__(self, table: SideTable, option: str, usual: Sequence[str], mapping: Input | None) -> None:
        """`option` is the one that maps its columns, and `usual` are our names for those that it may have."""
        self._option = option
        self._given = table.columns
        self._telemetry = _columns_of_telemetry(mapping)
        names = [*usual, *self._given.values(), *self._telemetry.values()]
        first = "time" if "time" in usual else "entity"
        wanted = Wanted(frozenset(map(loosely, names)), loosely(self._given.get(first, first)))
        self._rows: list[Row] = []
        with open_history(table.source, rereadable=True) as history:
            self.name = history.name
            if not any(part.size for part in history.parts):
                raise EvidenceError(f"{self.name} is empty. Export it again; if it has no rows, keep its header.")
            self.numbers = Numbers(self.name, None)
            for part in history.parts:
                with part.open() as stream, self._with_own_remedies(part.name, usual):
                    self._read(part, stream, wanted)
        self.columns = list(dict.fromkeys(name for row in self._rows for name in row.cells))
        self.lines = [row.line for row in self._rows]

    @contextlib.contextmanager
    def _with_own_remedies(self, file: str, usual: Sequence[str]) -> Iterator[None]:
        """The readers would name keys of the config, which describe the telemetry alone."""
        try:
            yield
        except EncodingError:
            raise EvidenceError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
        except NoHeaderError:
            raise EvidenceError(
                f"{file} has no header with the column {' or '.join(usual)}. Add one, or give its own names with "
                f"{self._option} {usual[0]}=COLUMN. If it is JSON, end its name in .jsonl."
            ) from None

    def find(self, name: str) -> str | None:
        """The column that holds what we call `name`."""
        names = Names(self.columns)
        for candidate in [self._given[name]] if name in self._given else [name, self._telemetry.get(name, name)]:
            if (place := names.column(candidate, self.name)) is not None:
                return self.columns[place]
        if name in self._given and self._rows:
            raise self._lacks(name)
        return None

    def cells(self, name: str) -> list[str]:
        column = self.find(name)
        if column is None and self._rows:
            raise self._lacks(name)
        return self.cells_of(column or name)

    def cells_of(self, column: str) -> list[str]:
        return [row.cells.get(column, "") for row in self._rows]

    def entities(self) -> list[str]:
        return list(map(entity_name, entities_in(self.cells("entity"), self.name)))

    def _lacks(self, name: str) -> EvidenceError:
        return EvidenceError(
            f"{self.name} has no column {shown(self._given.get(name, name))}. It has "
            f"{listed(map(shown, self.columns))}. Say which is meant with {self._option} {name}=COLUMN."
        )

    def _read(self, part: Part, stream: Stream, wanted: Wanted) -> None:
        form = format_of_part(part, File())
        rows = _json_rows(part, stream) if form == Format.jsonl else self._table_rows(part, stream, form, wanted)
        for row in rows:
            if any(row.cells.values()):
                self._rows.append(row)
            if len(self._rows) * len(row.cells) > MOST_CELLS or len(row.cells) > limits.VARIABLES:
                raise EvidenceError(
                    f"{self.name} is past the limit of {MOST_CELLS:,} cells or {limits.VARIABLES:,} columns. Leave "
                    "out those that are not needed."
                )

    def _table_rows(self, part: Part, stream: Stream, form: Format, wanted: Wanted) -> Iterator[Row]:
        with contextlib.ExitStack() as stack:
            if form == Format.parquet:
                from streamdbn.files.parquet import open_parquet

                batches = stack.enter_context(open_parquet(part, stream.plain)).rows()
            else:
                batches = text_rows(part, stream, File(), wanted)
            for batch in batches:
                self.numbers = batch.header.numbers
                yield from _rows_of(batch, part.name)


def _rows_of(batch: Rows, file: str) -> Iterator[Row]:
    lines = batch.messages.positions.tolist()
    for row, grounds in batch.rejections.items():
        raise EvidenceError(f"Cannot read line {lines[row]} of {file}. {grounds.message}")
    names = with_numbers(batch.header.names)
    for name in names:
        Names(names).column(name, file)  # which refuses one that is there twice
    columns = [batch.cells(place).map(str.strip) for place in range(len(names))]
    for line, cells in zip(lines, zip(*columns, strict=True), strict=True):
        yield Row(line, dict(zip(names, cells, strict=True)))


def _json_rows(part: Part, stream: Stream) -> Iterator[Row]:
    for batch in json_batches(read_utf8(stream.plain, part.name), part.name, arrays_are_messages=False):
        messages = batch()
        for line, message in zip(messages.positions.tolist(), messages.values, strict=True):
            fields = None
            with contextlib.suppress(UndecodableError):
                fields = json_codec.parse(message)
            if not isinstance(fields, dict):
                raise EvidenceError(
                    f"Line {line} of {part.name} is not a JSON object. If the file is a table, end its name in .csv."
                )
            yield Row(line, {name: "" if cell is None else str(as_name(cell)).strip() for name, cell in fields.items()})


def _columns_of_telemetry(mapping: Input | None) -> dict[str, str]:
    sources = {"entity": mapping.entity, "time": mapping.time} if mapping else {}
    return {name: source.field[0] for name, source in sources.items() if source and len(source.field) == 1}
