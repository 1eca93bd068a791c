"""Opening users' files, and showing progress."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from streamdbn.errors import StreamDBNError
from streamdbn.outputs import replacing


def writing(path: Path | None, taken: Iterable[Path] = (), live: bool = False) -> AbstractContextManager[BinaryIO]:
    """Standard output if there is no path."""
    return replacing(path, taken, live) if path else _standard_output()


@contextlib.contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    try:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        # Python would try the same write again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise StreamDBNError(f"Cannot write the output: {error.strerror}. Check the path and the free space.") from None


@contextlib.contextmanager
def progress(label: str, total: int | None, to_stdout: bool = True) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the amount done. A bar is shown only where it cannot mix with the output."""
    if not sys.stderr.isatty() or (to_stdout and sys.stdout.isatty()):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)
