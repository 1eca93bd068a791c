"""Files and data frames, taken through a Processor as `replay` takes them."""

import contextlib
import dataclasses
import io
import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from os import PathLike, fspath
from typing import Any, NamedTuple, cast

import numpy as np

from streamdbn.config import Config
from streamdbn.errors import EvidenceError, shown
from streamdbn.formats import Format
from streamdbn.operator.tracker import Tracker
from streamdbn.records.files.reading import read_evidence
from streamdbn.records.files.sorting import in_time_order
from streamdbn.records.processor import Processor
from streamdbn.records.rejections import Rejection

log = logging.getLogger("streamdbn")

Progress = Callable[[float], None]  # takes the share of the work that is done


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
            settings = config.file.model_copy(update={"format": Format.parquet})
            yield Source(cast(io.BufferedReader, copy), "the data frame"), dataclasses.replace(config, file=settings)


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


def play(source: Source, processor: Processor, tracker: Tracker, progress: Progress) -> None:
    """Says at the end what was rejected, and raises if that was everything."""
    examples: dict[str, Rejection] = {}
    config = processor.core.config

    def note(rejections: list[Rejection]) -> None:
        for rejection in rejections:
            examples.setdefault(rejection.reason, rejection)

    batches = read_evidence(source.file, source.name, config, processor.counts)
    for batch, done in in_time_order(batches, processor, note, progress) if config.file.sort else batches:
        note(processor.process(tracker, batch, time.time_ns() // 1000).rejected)
        progress(done)
    for reason, count in processor.reasons.most_common():
        first = examples[reason]
        log.warning(
            "%s records are left out as %s, first at line %d: %s", f"{count:,}", reason, first.position, first.message
        )
    if processor.reasons["late"] and not config.file.sort:
        log.warning("If %s is not in order of time, use --sort or `file.sort`.", source.name)
    processor.warn_of_overwriting()
    if not processor.counts["accepted"]:
        why = "Every record was rejected. Mend the cause above." if examples else "It holds no records."
        raise EvidenceError(f"Nothing was accepted from {source.name}. {why}")
