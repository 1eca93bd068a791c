"""Lets a history be read more than once, even from a pipe."""

import contextlib
import io
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from os import PathLike
from typing import Any, cast

from streamdbn.config import Config
from streamdbn.learning.history.inputs import Source, opened

log = logging.getLogger("streamdbn")


class _OnlyOnce(logging.Filter):
    """Each reading would report the same rejected records."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        new = record.getMessage() not in self._said
        self._said.add(record.getMessage())
        return new


@contextlib.contextmanager
def rereadable(history: Any, config: Config) -> Iterator[Callable[[], Any]]:
    """Gives a function that returns the history, ready to be read from its start."""
    with contextlib.ExitStack() as stack:
        only_once = _OnlyOnce()
        log.addFilter(only_once)
        stack.callback(log.removeFilter, only_once)
        if not isinstance(history, Source | str | PathLike):
            yield lambda: history
            return
        source, _ = stack.enter_context(opened(history, config))
        if not source.file.seekable():
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source.file, copy)
            copy.seek(0)
            source = Source(cast(io.BufferedReader, copy), source.name)
        start = source.file.tell()

        def rewound() -> Source:
            source.file.seek(start)
            return source

        yield rewound
