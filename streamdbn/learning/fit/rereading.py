"""Lets a history be read more than once, even from a pipe."""

import contextlib
import logging
from collections.abc import Iterator
from os import PathLike
from typing import Any

from streamdbn.config import Config
from streamdbn.learning.history.inputs import opened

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
def saying_once() -> Iterator[None]:
    """Within it, a message that has been logged is not logged again."""
    only_once = _OnlyOnce()
    log.addFilter(only_once)
    try:
        yield
    finally:
        log.removeFilter(only_once)


@contextlib.contextmanager
def rereadable(history: Any, config: Config) -> Iterator[Any]:
    """Gives the history in a form that can be read any number of times."""
    with saying_once(), contextlib.ExitStack() as stack:
        if isinstance(history, str | PathLike):
            history, _ = stack.enter_context(opened(history, config))
        yield history
