"""Files and data frames, taken through an Operator as `replay` takes them."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from streamdbn.config import Config
from streamdbn.errors import EvidenceError, shown
from streamdbn.files.parts import History, open_history
from streamdbn.files.playback import Playback, Progress
from streamdbn.formats import Format
from streamdbn.operator.stream import Operator

log = logging.getLogger("streamdbn")


def no_progress(done: float) -> None:
    pass


@contextlib.contextmanager
def opened(history: Any, config: Config) -> Iterator[tuple[History, Config]]:
    """`history` is a path, several, a data frame, or already open. Gives it with the config that reads it."""
    if isinstance(history, History):
        yield history, config
    elif isinstance(history, str | PathLike) or _are_paths(history):
        with open_history(history, rereadable=True) as files:
            yield files, config
    else:
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder) / "the data frame"
            _as_polars(history).write_parquet(copy, compression="uncompressed")
            with open_history(copy) as files:
                part = replace(files.parts[0], name=copy.name)
                yield History(copy.name, [part], []), config.reading(Format.parquet)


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


def play(history: History, operator: Operator, progress: Progress) -> None:
    """Says at the end what was rejected, and raises if that was everything."""
    playback = Playback(operator, history)
    for _ in playback.run(progress):
        pass
    for line in playback.reasons():
        log.warning("Records left out: %s", line)
    for line in playback.notes(["unreadable_readings", "bad_quality"]):
        log.warning("%s", line)
    playback.conclude()
