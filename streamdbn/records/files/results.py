"""Posterior records as a table, with one column for each number."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from streamdbn import limits
from streamdbn.config import Config
from streamdbn.errors import StreamDBNError

_PART_BYTES = 8 * limits.MIB

Write = Callable[[bytes], object]

# What a spreadsheet would run as a formula, or rewrite as a number or date. A plain whole number survives.
_NOT_TEXT = r"^(?:[\s=+\-@'\u{ff1d}\u{ff0b}\u{ff0d}\u{ff20}]|[\d.][\d.,:/eE+%\- ]*$)"
_WHOLE_NUMBER = r"^(?:0|[1-9]\d{0,10})$"


class _Shape:
    def __init__(self, config: Config) -> None:
        states = {name: config.model.variables[name].states for name in config.published}
        posterior = pl.Struct({name: pl.Struct(dict.fromkeys(each, pl.Float64)) for name, each in states.items()})
        self.clock = config.time.slice is not None
        self.schema: dict[str, Any] = {
            "entity": pl.String,
            "slice": pl.Int64,
            "time": pl.String if self.clock else pl.Int64,
        }
        self.columns = [
            *map(pl.col, self.schema),
            *_probabilities(pl.col("posterior"), states, ""),
            pl.col("log_likelihood"),
        ]
        self.schema |= {"posterior": posterior, "log_likelihood": pl.Float64, "model": pl.String}
        for path in config.numbers[config.numbers.index(("log_likelihood",)) + 1 :]:
            self._add_number(path, pl.Int64 if config.is_whole(path) else pl.Float64)
        if config.smooth:
            self.schema["smoothed"] = pl.Struct({"slice": pl.Int64, "posterior": posterior})
            smoothed = pl.col("smoothed").struct
            self.columns.append(smoothed["slice"].alias("smoothed_slice"))
            self.columns += _probabilities(smoothed["posterior"], states, "smoothed ")
        flags = ["restarted", "approximate"] if config.inference.approximate else ["restarted"]
        self.schema |= dict.fromkeys(flags, pl.Boolean)
        self.schema = {name: _nested(kind) for name, kind in self.schema.items()}
        self.columns += [*(pl.col(flag).fill_null(False) for flag in flags), pl.col("model")]

    def _add_number(self, path: tuple[str, ...], kind: Any) -> None:
        members, column = self.schema, pl.col(path[0])
        for key, inner in pairwise(path):
            members = members.setdefault(key, {})
            column = column.struct[list(members | {inner: None}).index(inner)]
        members[path[-1]] = kind
        self.columns.append(column.alias(".".join(path)))

    def table(self, lines: bytes) -> pl.DataFrame:
        records = pl.read_ndjson(lines, schema=self.schema) if lines else pl.DataFrame(schema=self.schema)
        return records.select(self.columns)


def _nested(kind: Any) -> Any:
    return pl.Struct({name: _nested(each) for name, each in kind.items()}) if isinstance(kind, dict) else kind


def _probabilities(posterior: pl.Expr, states: dict[str, tuple[str, ...]], prefix: str) -> list[pl.Expr]:
    # By position, because polars takes a name such as * for a pattern.
    return [
        posterior.struct[k].struct[j].alias(f"{prefix}{name}={state}")
        for k, name in enumerate(states)
        for j, state in enumerate(states[name])
    ]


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
