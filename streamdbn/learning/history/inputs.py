"""Files and data frames, taken through an Operator as `replay` takes them."""

import contextlib
import io
import logging
import tempfile
from collections.abc import Iterator, Mapping
from os import PathLike, fspath
from typing import Any, NamedTuple, cast

import numpy as np

from streamdbn.config import Config
from streamdbn.errors import EvidenceError, shown
from streamdbn.files.playback import Playback, Progress
from streamdbn.formats import Format
from streamdbn.operator.stream import Operator

log = logging.getLogger("streamdbn")


class Source(NamedTuple):
    file: io.BufferedReader
    name: str


def no_progress(done: float) -> None:
    pass


def share_of(progress: Progress, start: float, end: float) -> Progress:
    """For a part of the work."""
    return lambda done: progress(start + (end - start) * done)


@contextlib.contextmanager
def opened(history: Any, config: Config) -> Iterator[tuple[Source, Config]]:
    """`history` is a Source, a path or a data frame. Gives it with the config that reads it."""
    if isinstance(history, Source):
        yield history, config
    elif isinstance(history, str | PathLike):
        try:
            file = open(history, "rb")  # noqa: SIM115
        except OSError as error:
            raise EvidenceError(f"Cannot read {history}: {error.strerror}. Check the path.") from None
        with file:
            yield Source(file, fspath(history)), config
    else:
        with tempfile.TemporaryFile() as copy:
            _as_polars(history).write_parquet(copy, compression="uncompressed")
            copy.seek(0)
            yield Source(cast(io.BufferedReader, copy), "the data frame"), config.reading(Format.parquet)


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
        f"Found {shown(frame)} for the history. Pass a path, a polars or pandas data frame, or a mapping of columns."
    )


def _from_pandas(cells: Any) -> Any:
    plain = isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "fiub"
    return cells.to_numpy() if plain else cells.astype(object).where(cells.notna(), None).tolist()


def play(source: Source, operator: Operator, progress: Progress) -> None:
    """Says at the end what was rejected, and raises if that was everything."""
    playback = Playback(operator, source.name)
    for _ in playback.run(source.file, progress):
        pass
    for line in playback.reasons():
        log.warning("Records left out: %s", line)
    playback.conclude()
