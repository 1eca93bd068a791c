"""Reads Parquet. A row's number stands for its line."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import polars as pl

from streamdbn.arrays import Floats, Ints
from streamdbn.errors import EvidenceError
from streamdbn.files.cells import Cells
from streamdbn.files.numbers import Numbers
from streamdbn.files.parts import Part
from streamdbn.files.rows import Header, Originals, Rows
from streamdbn.files.suffixes import DECOMPRESSORS, on_disk
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.parsing import encode_record
from streamdbn.ingest.rejections import Rejections

# Without this polars panics at a zone such as +05:30. Only the instants are used, so a zone need not be known.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")

_CELLS_IN_BATCH = 1 << 18
# A column's entry in the footer, in Thrift's compact form: the type INT96, any length, the repetition, and the name.
_INT96_COLUMN = re.compile(rb"\x15\x06(?:\x15.)?[\x15\x25].\x18([\x01-\x7f])", re.DOTALL)


class ParquetFile:
    """One file's columns, with every time that names an instant in UTC."""

    def __init__(self, path: Path, name: str) -> None:
        scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        self._height: int = scan.select(pl.len()).collect().item()
        self._scan = scan.with_columns(_in_utc(scan.collect_schema(), path))
        self.schema = self._scan.collect_schema()
        durations = frozenset(place for place, kind in enumerate(self.schema.dtypes()) if kind == pl.Duration)
        float32s = frozenset(place for place, kind in enumerate(self.schema.dtypes()) if kind == pl.Float32)
        self._header = Header(name, self.schema.names(), Numbers(name, "point"), durations, float32s)
        self._done = 0

    def share(self) -> float:
        """Of the rows that have been read."""
        return self._done / (self._height or 1)

    def rows(self) -> Iterator[Rows]:
        for frame, numbers in self._frames():
            originals = Originals(partial(_as_json, frame), range(frame.height))
            yield Rows(
                self._header,
                Messages(originals, numbers),
                Rejections(),
                cache(partial(_cells, frame)),
                partial(_numbers, frame),
                partial(_instants, frame),
            )

    def messages(self) -> Iterator[Messages]:
        """Each row as JSON, for a mapping that reaches into nested columns."""
        for frame, numbers in self._frames():
            yield Messages(list(map(encode_record, frame.iter_rows(named=True))), numbers)

    def _frames(self) -> Iterator[tuple[pl.DataFrame, Ints]]:
        for frame in filter(len, self._scan.collect_batches(chunk_size=_CELLS_IN_BATCH // (len(self.schema) + 16) + 1)):
            numbers = np.arange(frame.height) + self._done + 1
            self._done += frame.height
            yield frame, numbers


@contextlib.contextmanager
def open_parquet(part: Part, plain: io.BufferedIOBase) -> Iterator[ParquetFile]:
    """Parquet's index is at its end, so a pipe or a compressed file is copied to disk first."""
    as_it_is = part.file if part.size and part.path.suffix.lower() not in DECOMPRESSORS else None
    try:
        with contextlib.nullcontext(as_it_is.absolute()) if as_it_is else on_disk(plain) as path:
            yield ParquetFile(path, part.name)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise EvidenceError(
            f"Cannot read {part.name} as Parquet: {cause}. Check the file, or set `file.format`."
        ) from None


def _in_utc(schema: pl.Schema, path: Path) -> Iterator[pl.Expr]:
    """Spark's INT96 is an instant, but polars reads it as a local time in nanoseconds."""
    for place, (name, kind) in enumerate(schema.items()):
        if isinstance(kind, pl.Datetime) and (kind.time_zone or (kind.time_unit == "ns" and name in _int96s(path))):
            yield pl.nth(place).to_physical().cast(pl.Datetime(kind.time_unit, "UTC"))


def _int96s(path: Path) -> set[str]:
    """polars does not give a column's physical type, so it is looked up in the footer."""
    with path.open("rb") as file:
        file.seek(-8, os.SEEK_END)
        length = int.from_bytes(file.read(4), "little")
        file.seek(-8 - length, os.SEEK_END)
        footer = file.read(length)
    names = (footer[found.end() : found.end() + found[1][0]] for found in _INT96_COLUMN.finditer(footer))
    return {name.decode(errors="replace") for name in names}


def _as_json(frame: pl.DataFrame, row: int) -> bytes:
    return encode_record(frame.row(row, named=True))


def _cells(frame: pl.DataFrame, column: int) -> Cells:
    """As the text that CSV would have."""
    cells = frame.to_series(column)
    if cells.dtype == pl.Datetime:
        cells = cells.dt.to_string("iso:strict")
    elif cells.dtype == pl.Duration:
        cells = cells.dt.total_microseconds() / 1e6
    elif cells.dtype.is_nested():
        cells = pl.Series([encode_record(cell).decode() for cell in cells.to_list()])
    texts = cells.cast(pl.String).fill_null("")
    distinct = texts.unique(maintain_order=True)
    return Cells(distinct.to_list(), texts.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int64))


def _numbers(frame: pl.DataFrame, column: int) -> Floats | None:
    cells = frame.to_series(column)
    return cells.cast(pl.Float64).to_numpy() if cells.dtype.is_numeric() else None


def _instants(frame: pl.DataFrame, column: int) -> Ints | None:
    cells = frame.to_series(column)
    if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone and not cells.has_nulls():
        return cells.dt.epoch("us").to_numpy(writable=True)
    return None
