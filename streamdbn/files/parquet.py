"""Reads Parquet. A row's number stands for its line."""

import contextlib
import io
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from streamdbn.arrays import Floats
from streamdbn.config import Config
from streamdbn.errors import EvidenceError
from streamdbn.files.headers import narrow_sources, needs_nesting, table_sources
from streamdbn.files.numbers import Numbers
from streamdbn.files.suffixes import DECOMPRESSORS
from streamdbn.files.table_fields import Rows, Table
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.parsing import encode_record
from streamdbn.ingest.rejections import Faults
from streamdbn.ingest.unpacked import Unpacked

_CELLS_IN_BATCH = 1 << 18


class _Originals(Sequence[bytes]):
    """Rows as JSON, written only when one is asked for."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame

    def __len__(self) -> int:
        return self._frame.height

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Originals(self._frame[index])
        return encode_record(self._frame.row(index, named=True))


def read_parquet(
    file: io.BufferedIOBase, name: str, config: Config, counts: Counter[str]
) -> Iterator[tuple[Messages | Unpacked, float]]:
    """Batches, each with the share of the file that has been read. Nested rows come as JSON messages."""
    try:
        with _path_of(file, name) as path:
            scan = pl.scan_parquet(path, glob=False)
            schema, total, done = scan.collect_schema(), scan.select(pl.len()).collect().item(), 0
            table = (
                None if _nested(schema, config) else Table(config, name, schema.names(), counts, Numbers(name, "point"))
            )
            for frame in filter(len, scan.collect_batches(chunk_size=_CELLS_IN_BATCH // (len(schema) + 16) + 1)):
                numbers, done = np.arange(frame.height) + done + 1, done + frame.height
                if table is None:
                    yield Messages(list(map(encode_record, frame.iter_rows(named=True))), numbers), done / total
                    continue
                messages = Messages(_Originals(frame), numbers)
                yield (
                    table.unpack(Rows(messages, Faults(), partial(_text, frame), partial(_numbers, frame))),
                    done / total,
                )
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise EvidenceError(f"Cannot read {name} as Parquet: {cause}. Check the file, or set `file.format`.") from None


@contextlib.contextmanager
def _path_of(file: io.BufferedIOBase, name: str) -> Iterator[Path]:
    """Parquet's index is at its end, so a pipe or a compressed file is copied to disk first."""
    if name != "-" and Path(name).is_file() and Path(name).suffix.lower() not in DECOMPRESSORS:
        yield Path(name).absolute()
        return
    with tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        yield Path(copy.name)


def _nested(schema: pl.Schema, config: Config) -> bool:
    paths = [path for source in [*table_sources(config).values(), *narrow_sources(config)] for path in source.field]
    columns = {path if path in schema else path.partition(".")[0] for path in paths}
    return needs_nesting(config) or any(schema[column].is_nested() for column in columns & set(schema))


def _text(frame: pl.DataFrame, column: int) -> list[str]:
    cells = frame.to_series(column)
    cells = cells.dt.to_string("iso:strict") if cells.dtype == pl.Datetime else cells.cast(pl.String)
    return cells.fill_null("").to_list()


def _numbers(frame: pl.DataFrame, column: int) -> Floats | None:
    cells = frame.to_series(column)
    return cells.cast(pl.Float64).to_numpy() if cells.dtype.is_numeric() else None
