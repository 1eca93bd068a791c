"""Writes a command's file so that its inputs, and an earlier file of that name, survive any failure."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from streamdbn.errors import StreamDBNError


@contextlib.contextmanager
def replacing(path: Path, taken: Iterable[Path] = (), live: bool = False) -> Iterator[BinaryIO]:
    """The file takes its name when the block ends well. With `live` it has it at once, for readers to follow."""
    try:
        target, device = path.resolve(), path.exists() and not path.is_file()
        if not device and any(_same(target, each) for each in taken):
            raise StreamDBNError(
                f"{path} is another of this command's files, and would be overwritten. Choose another path."
            )
        with path.open("wb") if device or live else _draft_of(target) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StreamDBNError(f"Cannot write {path}: {error.strerror}. Check the path and the free space.") from None


def _same(target: Path, other: Path) -> bool:
    return target.samefile(other) if target.exists() and other.exists() else target == other.resolve()


@contextlib.contextmanager
def _draft_of(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            # Without this, a power cut could leave the new name on an empty file.
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
        _sync_folder(target.parent)
    finally:
        draft.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    """Makes a rename last. Windows and some network file systems cannot, and the file is whole either way."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
