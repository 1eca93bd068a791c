"""Posterior records as a table, with one column for each number."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from streamdbn import limits
from streamdbn.config import Config
from streamdbn.config.forecasts import NumberPath
from streamdbn.errors import StreamDBNError

_PART_BYTES = 8 * limits.MIB

Write = Callable[[bytes], object]

# What a spreadsheet would run as a formula, or rewrite as a number or date. A plain whole number survives.
_NOT_TEXT = r"^(?:[\s=+\-@'\u{ff1d}\u{ff0b}\u{ff0d}\u{ff20}]|[\d.][\d.,:/eE+%\- ]*$)"
_WHOLE_NUMBER = r"^(?:0|[1-9]\d{0,10})$"


class _Shape:
    def __init__(self, config: Config) -> None:
        self.clock, self.columns = config.time.slice is not None, list[pl.Expr]()
        members: dict[str, Any] = {}
        posteriors = {path: f"{path[1]}={path[2]}" for path in config.numbers if path[0] == "posterior"}
        fields: list[tuple[NumberPath, str, Any]] = [
            (("entity",), "entity", pl.String),
            (("slice",), "slice", pl.Int64),
            (("time",), "time", pl.String if self.clock else pl.Int64),
        ]
        for path in config.numbers:
            fields.append(
                (path, posteriors.get(path, ".".join(path)), pl.Int64 if config.is_whole(path) else pl.Float64)
            )
        if config.smooth:
            fields.append((("smoothed", "slice"), "smoothed_slice", pl.Int64))
            fields += [(("smoothed", *path), f"smoothed {name}", pl.Float64) for path, name in posteriors.items()]
        flags = ["restarted", "approximate"] if config.inference.approximate else ["restarted"]
        fields += [*(((flag,), flag, pl.Boolean) for flag in flags), (("model",), "model", pl.String)]
        for path, _, kind in fields:
            reduce(lambda inner, key: inner.setdefault(key, {}), path[:-1], members)[path[-1]] = kind
        for path, name, kind in fields:
            column = _member(members, path).alias(name)
            self.columns.append(column.fill_null(False) if kind == pl.Boolean else column)
        self.schema = {name: _nested(kind) for name, kind in members.items()}

    def table(self, lines: bytes) -> pl.DataFrame:
        records = pl.read_ndjson(lines, schema=self.schema) if lines else pl.DataFrame(schema=self.schema)
        return records.select(self.columns)


def _nested(kind: Any) -> Any:
    return pl.Struct({name: _nested(each) for name, each in kind.items()}) if isinstance(kind, dict) else kind


def _member(members: dict[str, Any], path: NumberPath) -> pl.Expr:
    """By position, because polars takes a name such as * for a pattern."""
    column = pl.col(path[0])
    for key, inner in pairwise(path):
        members = members[key]
        numbered = column.struct.rename_fields(list(map(str, range(len(members)))))
        column = numbered.struct.field(str(list(members).index(inner)))
    return column


def _as_text(cells: pl.Expr) -> pl.Expr:
    at_risk = cells.str.contains(_NOT_TEXT) & ~cells.str.contains(_WHOLE_NUMBER)
    return pl.when(at_risk).then(cells.str.replace("^", "'")).otherwise(cells)


@contextlib.contextmanager
def writing_csv(file: BinaryIO, config: Config) -> Iterator[Write]:
    """Yields a function that takes posterior records as JSON Lines."""
    shape = _Shape(config)
    header = pl.DataFrame({"name": [column.meta.output_name() for column in shape.columns]})
    file.write(header.select(_as_text(pl.col("name"))).transpose().write_csv(include_header=False).encode())

    def write(lines: bytes) -> None:
        table = shape.table(lines)
        file.write(table.with_columns(_as_text(pl.col("entity", "model"))).write_csv(include_header=False).encode())

    yield write


@contextlib.contextmanager
def writing_parquet(file: BinaryIO, config: Config) -> Iterator[Write]:
    """polars cannot add to a Parquet file, so the rows wait in temporary ones."""
    shape = _Shape(config)
    with tempfile.TemporaryDirectory() as directory:
        parts: list[Path] = []
        waiting = bytearray()

        def save_part() -> None:
            parts.append(Path(directory, f"{len(parts)}.parquet"))
            table = shape.table(bytes(waiting))
            if shape.clock:
                table = table.with_columns(pl.col("time").str.to_datetime("%Y-%m-%dT%H:%M:%S%.fZ", time_zone="UTC"))
            table.write_parquet(parts[-1], compression="lz4")
            waiting.clear()

        def write(lines: bytes) -> None:
            waiting.extend(lines)
            if len(waiting) > _PART_BYTES:
                save_part()

        try:
            yield write
            save_part()
            pl.scan_parquet(parts, glob=False).sink_parquet(file)
        except pl.exceptions.PolarsError as error:
            raise StreamDBNError(f"Cannot write the Parquet file: {error}. Check the free space.") from None
