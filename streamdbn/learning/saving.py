"""Writes a result so that an earlier file survives any failure."""

import contextlib
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from streamdbn.errors import StreamDBNError
from streamdbn.outputs import refuse_to_overwrite


@contextlib.contextmanager
def replacing(path: Path, inputs: Iterable[Path] = ()) -> Iterator[Callable[[str], None]]:
    """Yields a function that takes the whole text. A path that cannot be written is refused before the work is done."""
    refuse_to_overwrite(path, inputs)
    # A device or a pipe, such as /dev/stdout, cannot be replaced.
    direct, target = path.exists() and not path.is_file(), path.resolve()
    draft = path if direct else target.with_name(f".{secrets.token_hex(8)}.tmp")

    def write(text: str) -> None:
        with _reporting(path):
            file.write(text.encode(errors="replace"))
            file.flush()
            if not direct:
                os.fsync(file.fileno())
                draft.replace(target)

    with _reporting(path):
        file = draft.open("wb" if direct else "xb")
    try:
        yield write
    finally:
        with contextlib.suppress(OSError):
            file.close()
        if not direct:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StreamDBNError(f"Cannot write {path}: {error.strerror}. Check the path and the free space.") from None
