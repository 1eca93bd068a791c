"""What a file's name says of its format and compression."""

import bz2
import contextlib
import gzip
import io
import lzma
import mmap
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path, PurePath
from typing import Any

from streamdbn.errors import EvidenceError
from streamdbn.formats import Format

INPUT_FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".dat"], Format.csv),
    **dict.fromkeys([".parquet", ".pq"], Format.parquet),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], Format.jsonl),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], Format.xlsx),
}


@contextlib.contextmanager
def on_disk(file: io.BufferedIOBase) -> Iterator[Path]:
    """A copy of a stream, for a library that must have a whole file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "copy"
        with path.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        yield path


@contextlib.contextmanager
def _unzstd(file: io.BufferedIOBase) -> Iterator[Any]:
    """cramjam has no reader to pull from, but it streams into a file."""
    import cramjam

    with on_disk(file) as path, path.open("rb") as copy:
        plain = path.with_name("plain")
        try:
            with mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ) as packed:
                cramjam.zstd.decompress_into(packed, cramjam.File(str(plain)))
        except (cramjam.DecompressionError, ValueError) as error:
            raise OSError(str(error)) from None
        with plain.open("rb") as reopened:
            yield reopened


DECOMPRESSORS: dict[str, Callable[[Any], AbstractContextManager[Any]]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _unzstd,
    ".zip": contextlib.nullcontext,  # its members are files of their own
}


def plain_name(path: PurePath) -> PurePath:
    """Without the ending of its compression."""
    return path.with_suffix("") if path.suffix.lower() in DECOMPRESSORS else path


def input_format(path: PurePath) -> Format | None:
    return INPUT_FORMATS.get(plain_name(path).suffix.lower())


def format_of(path: PurePath) -> Format:
    """Of a file that is to be written."""
    if input_format(path) == Format.xlsx:
        raise EvidenceError(f"{path} names a workbook, which cannot be written. Use CSV.")
    return input_format(path) or Format.jsonl
