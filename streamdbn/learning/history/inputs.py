"""Files and data frames, taken through an Operator as `replay` takes them."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamdbn.config import Config
from streamdbn.errors import EvidenceError, shown
from streamdbn.files.events import Event
from streamdbn.files.parts import History, open_history
from streamdbn.files.playback import Playback, Progress
from streamdbn.files.side_tables import SideTable, Tables
from streamdbn.formats import Format
from streamdbn.operator.stream import Operator

log = logging.getLogger("streamdbn")


def no_progress(done: float) -> None:
    pass


class Joined(NamedTuple):
    """A history in any form, with tables that are on disk."""

    history: Any
    tables: Tables


@contextlib.contextmanager
def with_tables(history: Any, tables: Tables) -> Iterator[Any]:
    """Gives a history that `opened` reads with these tables, which may be data frames."""
    with contextlib.ExitStack() as stack:
        events = _on_disk(tables.events, "events.parquet", stack)
        attributes = _on_disk(tables.attributes, "attributes.parquet", stack)
        yield Joined(history, Tables(events, attributes)) if any(tables) else history


@contextlib.contextmanager
def opened(history: Any, config: Config) -> Iterator[tuple[History, Config]]:
    """`history` is a path, several, a data frame, or already open. Gives it with the config that reads it."""
    with contextlib.ExitStack() as stack:
        if isinstance(history, Joined):
            files, config = stack.enter_context(opened(history.history, config))
            files = files._replace(tables=history.tables)
        elif isinstance(history, History):
            files = history
        elif isinstance(history, str | PathLike) or _are_paths(history):
            files = stack.enter_context(open_history(history, rereadable=True))
        else:
            copy = _saved(history, "the data frame", stack)
            part = stack.enter_context(open_history(copy)).parts[0]
            files = History(copy.name, [replace(part, name=copy.name)], [])
            config = config.reading(Format.parquet)
        yield files, config


def _on_disk(table: SideTable | None, name: str, stack: contextlib.ExitStack) -> SideTable | None:
    if table is None or isinstance(table.source, str | PathLike):
        return table
    return replace(table, source=_saved(table.source, name, stack))


def _saved(frame: Any, name: str, stack: contextlib.ExitStack) -> Path:
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / name
    _as_polars(frame).write_parquet(copy, compression="uncompressed")
    return copy


def _are_paths(history: object) -> bool:
    return isinstance(history, list | tuple) and bool(history) and all(isinstance(x, str | PathLike) for x in history)


def _as_polars(frame: Any) -> Any:
    import polars as pl

    try:
        if hasattr(frame, "reset_index"):
            # polars' own conversion from pandas needs pyarrow.
            frame = frame.reset_index(drop=not any(frame.index.names) or set(frame.index.names) <= set(frame.columns))
            frame = {str(name): _from_pandas(cells) for name, cells in frame.items()}
        if isinstance(frame, Mapping):
            return pl.DataFrame(dict(frame), strict=False)
        if isinstance(frame, pl.DataFrame | pl.LazyFrame):
            return frame.lazy().collect()
    except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
        raise EvidenceError(f"Cannot read the data frame: {error}. Give it columns of one length.") from None
    raise EvidenceError(
        f"Found {shown(frame)} for the history. Pass a path or several, a polars or pandas data frame, or a "
        "mapping of columns."
    )


def _from_pandas(cells: Any) -> Any:
    plain = isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "fiub"
    return cells.to_numpy() if plain else cells.astype(object).where(cells.notna(), None).tolist()


def play(history: History, operator: Operator, progress: Progress) -> list[Event] | None:
    """Says at the end what was rejected, and raises if that was everything. Gives the events, if there is a table."""
    playback = Playback(operator, history)
    for _ in playback.run(progress):
        pass
    for line in playback.reasons():
        log.warning("Records left out: %s", line)
    for line in playback.notes(["unreadable_readings", "bad_quality"]):
        log.warning("%s", line)
    playback.conclude()
    return playback.events
