"""Posteriors to CSV and Parquet, with one column for each number."""

import contextlib
import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl

from streamdbn import limits
from streamdbn.errors import StreamDBNError
from streamdbn.publish.posteriors import Number, Posteriors, PosteriorSchema
from streamdbn.publish.slice_times import iso_starts

_PART_BYTES = 8 * limits.MIB
_PART_TABLES = 1000  # a pipe may bring one row at a time, and a table of one row is mostly overhead

Write = Callable[[Posteriors], object]

# What a spreadsheet would run as a formula, or rewrite as a number or date. A plain whole number survives.
_NOT_TEXT = r"^(?:[\s=+\-@'\u{ff1d}\u{ff0b}\u{ff0d}\u{ff20}]|[\d.][\d.,:/eE+%\- ]*$)"
_WHOLE_NUMBER = r"^(?:0|[1-9]\d{0,10})$"


def _table(posteriors: Posteriors) -> pl.DataFrame:
    schema = posteriors.schema
    times = pl.Series("time", posteriors.times)
    columns = [
        pl.Series("entity", posteriors.entities, pl.String),
        pl.Series("slice", posteriors.slices),
        times.cast(pl.Datetime("us", "UTC")) if schema.time.slice else times,
        *(_column(posteriors, number) for number in schema.numbers),
    ]
    if schema.smooths:
        smoothed = [pl.Series("smoothed_slice", posteriors.smoothed_slices)]
        smoothed += [_column(posteriors, number, "smoothed ") for number in schema.smoothed]
        absent = pl.Series(~posteriors.has_smoothed)
        columns += [column.set(absent, None) for column in smoothed]
    columns.append(pl.Series("restarted", posteriors.restarted))
    if schema.may_approximate:
        columns.append(pl.Series("approximate", posteriors.approximate))
    columns.append(pl.repeat(schema.model, len(posteriors), dtype=pl.String, eager=True).alias("model"))
    return pl.DataFrame(columns)


def _column(posteriors: Posteriors, number: Number, prefix: str = "") -> pl.Series:
    section, *keys = number.path
    name = ".".join(number.path)
    if section == "posterior":
        name = ("=" if number.of_state else ".").join(keys)
    values = posteriors.values(number)
    if number.flag:
        return pl.Series(prefix + name, values != 0)
    column = pl.Series(prefix + name, values)
    # numpy finds that there are none far more quickly than polars replaces none.
    if number.nullable and (nulls := np.flatnonzero(values == math.inf)).size:
        column.scatter(nulls, None)
    return column.cast(pl.Int64) if number.whole else column


def _as_text(cells: pl.Expr) -> pl.Expr:
    at_risk = cells.str.contains(_NOT_TEXT) & ~cells.str.contains(_WHOLE_NUMBER)
    return pl.when(at_risk).then(cells.str.replace("^", "'")).otherwise(cells)


@contextlib.contextmanager
def writing_csv(file: BinaryIO, schema: PosteriorSchema) -> Iterator[Write]:
    header = pl.DataFrame({"name": _table(schema.empty()).columns})
    file.write(header.select(_as_text(pl.col("name"))).transpose().write_csv(include_header=False).encode())

    def write(posteriors: Posteriors) -> None:
        table = _table(posteriors).with_columns(_as_text(pl.col("entity", "model")))
        if schema.time.slice:
            starts, places = iso_starts(schema.time, posteriors.slices)
            table = table.with_columns(pl.Series("time", starts).gather(places))
        file.write(table.write_csv(include_header=False).encode())

    yield write


@contextlib.contextmanager
def writing_parquet(file: BinaryIO, schema: PosteriorSchema) -> Iterator[Write]:
    """polars cannot add to a Parquet file, so the rows wait in temporary ones."""
    with tempfile.TemporaryDirectory() as directory:
        parts: list[Path] = []
        waiting = [_table(schema.empty())]
        waiting_bytes = 0

        def save_part() -> None:
            nonlocal waiting_bytes
            parts.append(Path(directory, f"{len(parts)}.parquet"))
            pl.concat(waiting).write_parquet(parts[-1], compression="lz4")
            waiting.clear()
            waiting_bytes = 0

        def write(posteriors: Posteriors) -> None:
            nonlocal waiting_bytes
            if waiting_bytes > _PART_BYTES or len(waiting) > _PART_TABLES:
                save_part()
            waiting.append(_table(posteriors))
            waiting_bytes += int(waiting[-1].estimated_size())

        try:
            yield write
            save_part()
            pl.scan_parquet(parts, glob=False).sink_parquet(file)
        except pl.exceptions.PolarsError as error:
            raise StreamDBNError(f"Cannot write the Parquet file: {error}. Check the free space.") from None
