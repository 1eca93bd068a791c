"""What a file's name says of its format and compression."""

import bz2
import contextlib
import gzip
import io
import lzma
import mmap
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from streamdbn.errors import EvidenceError
from streamdbn.formats import Format

_FORMATS = dict.fromkeys([".csv", ".tsv", ".txt", ".dat"], Format.csv) | dict.fromkeys(
    [".parquet", ".pq"], Format.parquet
)


@contextlib.contextmanager
def _unzip(file: io.BufferedIOBase) -> Iterator[Any]:
    with zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
            raise zipfile.BadZipFile("it must hold exactly one file, with no password")
        with archive.open(names[0]) as member:
            yield member


@contextlib.contextmanager
def _unzstd(file: io.BufferedIOBase) -> Iterator[Any]:
    """cramjam has no reader to pull from, but it streams into a file."""
    import cramjam

    with tempfile.NamedTemporaryFile() as plain:
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as packed:
                cramjam.zstd.decompress_into(packed, cramjam.File(plain.name))
        except (cramjam.DecompressionError, ValueError) as error:
            raise OSError(str(error)) from None
        with open(plain.name, "rb") as reopened:
            yield reopened


DECOMPRESSORS: dict[str, Callable[[Any], AbstractContextManager[Any]]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _unzstd,
    ".zip": _unzip,
}


def plain_name(path: Path) -> Path:
    return Path(path.stem) if path.suffix.lower() in DECOMPRESSORS else Path(path.name)


def format_of(path: Path) -> Format:
    if (suffix := plain_name(path).suffix.lower()) in (".xlsx", ".xls", ".ods"):
        raise EvidenceError(f"{path} names a workbook, which is neither read nor written. Use CSV.")
    return _FORMATS.get(suffix, Format.jsonl)


@contextlib.contextmanager
def decompressed(file: io.BufferedIOBase, name: str) -> Iterator[io.BufferedIOBase]:
    try:
        with DECOMPRESSORS.get(Path(name).suffix.lower(), contextlib.nullcontext)(file) as plain:
            yield plain
    except (OSError, EOFError, NotImplementedError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise EvidenceError(
            f"Cannot read {name}: {error}. Check that it is whole, and that its name ends as its format does."
        ) from None
