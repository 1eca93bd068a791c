"""The files of which a history is made: those that are named, and those within folders and zips."""

import contextlib
import io
import logging
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import unquote

from streamdbn.errors import EvidenceError, listed, shown
from streamdbn.files.side_tables import NO_TABLES, Tables
from streamdbn.files.suffixes import DECOMPRESSORS, input_format, on_disk, plain_name

log = logging.getLogger("streamdbn")

Location = str | PathLike[str]

_LINES_IN_PART = 2**32  # a record's position is its part's index times this, plus its line
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_NOT_DATA = re.compile(r"[._~]|readme|licen[cs]e", re.IGNORECASE)


class Stream(NamedTuple):
    plain: io.BufferedIOBase  # decompressed
    share: Callable[[], float]  # of the part that has been read


@dataclass(frozen=True)
class Part:
    """One file of a history."""

    name: str  # as messages show it
    path: PurePath  # within the folder or zip that was named
    open_raw: Callable[[], AbstractContextManager[Any]]
    size: int | None  # None for a pipe, which can be read only once
    file: Path | None = None  # if it is a file of its own

    @property
    def stem(self) -> str:
        """The value of `$file`: its path with no ending."""
        return os.fsencode(plain_name(self.path).with_suffix("").as_posix()).decode(errors="replace")

    @property
    def partition(self) -> dict[str, str]:
        """The columns that Spark and Hive keep in folders' names, as in entity=p7."""
        pairs = [folder.split("=", 1) for folder in self.path.parent.parts if "=" in folder]
        return {unquote(name): "" if value == _NULL_PARTITION else unquote(value) for name, value in pairs}

    @contextlib.contextmanager
    def open(self) -> Iterator[Stream]:
        decompress = DECOMPRESSORS.get(self.path.suffix.lower(), contextlib.nullcontext)
        with _reading(self.name), self.open_raw() as raw, decompress(raw) as plain:
            yield Stream(plain, lambda: raw.tell() / self.size if self.size else 0.0)


class History(NamedTuple):
    """Evidence that lies in one or more files."""

    name: str
    parts: list[Part]
    files: list[Path]  # on disk, which no output may replace
    tables: Tables = NO_TABLES

    @property
    def live(self) -> bool:
        """Whether it comes through a pipe."""
        return any(part.size is None for part in self.parts)

    def source(self, position: int) -> dict[str, Any]:
        """A record's place, as its rejection gives it."""
        index, line = divmod(position, _LINES_IN_PART)
        if index == len(self.parts) and self.tables.events:
            return {"file": str(self.tables.events.source), "line": line}
        return {"file": self.parts[index].name, "line": line} if len(self.parts) > 1 else {"line": line}


def first_position(index: int) -> int:
    """What is added to the lines of a history's part, to give them positions in the whole."""
    return index * _LINES_IN_PART


@contextlib.contextmanager
def open_history(
    locations: Location | Sequence[Location], rereadable: bool = False, tables: Tables = NO_TABLES
) -> Iterator[History]:
    """Each is a file, a folder or a zip, or - for standard input. With `rereadable`, a pipe is copied to disk."""
    names = [os.fspath(each) for each in ([locations] if isinstance(locations, str | PathLike) else locations)]
    found = [part for name in dict.fromkeys(names) for part in _parts_at(name)]
    with contextlib.ExitStack() as stack:
        whole = [_copied(part, stack) if rereadable and part.size is None else part for part in found]
        parts = [member for part in whole for member in _unzipped(part, stack)]
        name = listed(("standard input" if name == "-" else name for name in names), 3)
        yield History(name, parts, [*(part.file for part in found if part.file), *tables.files], tables)


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise EvidenceError(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    except (OSError, EOFError, NotImplementedError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise EvidenceError(
            f"Cannot read {name}: {error}. Check that it is whole, and that its name ends as its format does."
        ) from None


def _parts_at(name: str) -> list[Part]:
    if name == "-":
        return [_standard_input()]
    path = Path(name)
    with _reading(name):
        if not path.is_dir():
            return [_file(path, PurePath(*(folder for folder in path.parent.parts if "=" in folder), path.name))]
        if (path / "_delta_log").exists():
            raise EvidenceError(
                f"{name} is a Delta table, whose files also hold rows that were replaced or deleted. Export it as "
                "plain Parquet."
            )
        within = [Path(folder, file) for folder, _, files in os.walk(path, onerror=_raise) for file in files]
        return [_file(path / each, each) for each in _data_files((file.relative_to(path) for file in within), name)]


def _raise(error: OSError) -> None:
    raise error


def _file(path: Path, within: PurePath) -> Part:
    size = path.stat().st_size
    name = os.fsencode(path).decode(errors="replace")
    return Part(name, within, partial(path.open, "rb"), size if path.is_file() else None, path)


def _standard_input() -> Part:
    """If it was redirected from a file, it can be read again."""
    file = sys.stdin.buffer
    if not file.seekable():
        return Part("stdin", PurePath("stdin"), partial(contextlib.nullcontext, file), None)
    start = file.tell()

    def rewound() -> AbstractContextManager[Any]:
        file.seek(start)
        return contextlib.nullcontext(file)

    return Part("stdin", PurePath("stdin"), rewound, file.seek(0, os.SEEK_END))


def _copied(pipe: Part, stack: contextlib.ExitStack) -> Part:
    with _reading(pipe.name), pipe.open_raw() as raw:
        return replace(_file(stack.enter_context(on_disk(raw)), pipe.path), name=pipe.name)


def _unzipped(part: Part, archives: contextlib.ExitStack) -> list[Part]:
    if part.path.suffix.lower() != ".zip":
        return [part]
    with _reading(part.name):
        archive = archives.enter_context(zipfile.ZipFile(archives.enter_context(part.open_raw())))
    members = {PurePath(each.filename): each for each in archive.infolist() if not each.is_dir()}
    if any(member.flag_bits & 1 for member in members.values()):
        raise EvidenceError(f"{part.name} has a password. Unpack it, and name the folder.")
    paths = _data_files(members, part.name)
    if nested := [path for path in paths if path.suffix.lower() == ".zip"]:
        raise EvidenceError(f"{part.name} holds another zip, {nested[0]}. Unpack it, and name the folder.")
    # history.csv.zip says what its one file is, whatever that is called.
    named_outside = len(paths) == 1 and input_format(part.path) is not None
    return [
        Part(
            f"{part.name}/{path.as_posix()}",
            plain_name(part.path) if named_outside else part.path.parent / path,
            partial(archive.open, members[path]),
            members[path].file_size,
        )
        for path in paths
    ]


def _data_files(paths: Iterable[PurePath], name: str) -> list[PurePath]:
    """Those of a known format, if there are any. Day 2 comes before day 10."""
    visible = [path for path in paths if not any(_NOT_DATA.match(step) and "=" not in step for step in path.parts)]
    if not visible:
        raise EvidenceError(f"{name} holds no files, but for any that are hidden or begin with _. Check the path.")
    known = [path for path in visible if input_format(path) or path.suffix.lower() == ".zip"] or visible
    if others := sorted(set(visible) - set(known)):
        log.warning(
            "Ignoring these files in %s, whose endings are not known: %s.", name, listed(map(_shown, others), 5)
        )
    return sorted(known, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix()))


def _shown(path: PurePath) -> str:
    return shown(path.as_posix())
