"""A history as typed columns, with no model or mapping to say what they are."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streamdbn.codecs.codec import UndecodableError
from streamdbn.codecs.json_codec import JsonCodec
from streamdbn.config import Time
from streamdbn.config.files import File
from streamdbn.documents import as_name
from streamdbn.errors import EvidenceError
from streamdbn.files.cells import Cells
from streamdbn.files.dates import Dates
from streamdbn.files.entities import entities_in
from streamdbn.files.headers import loosely, with_numbers
from streamdbn.files.json_files import json_batches
from streamdbn.files.lines import read_text
from streamdbn.files.numbers import MISSING, Numbers
from streamdbn.files.parquet import as_cells, open_parquet
from streamdbn.files.parts import Location, Part, Stream, open_history
from streamdbn.files.reading import format_of_part, text_rows
from streamdbn.files.timestamps import Timestamps
from streamdbn.formats import Format
from streamdbn.ingest.rejections import Rejections
from streamdbn.ingest.times import UNREADABLE

_TIME_NAMES = ("time", "timestamp", "datetime", "ts", "date", "cycle", "step")
_ENTITY_NAME = re.compile(r"(?:entity|machine|asset|device|unit|equipment|engine)(?:id|name|number|no|nr)?")
_CLOCK_ALONE = r"^\d\d?:\d\d"
_SPELLED_TIME = r"\d:\d\d|\d{4}[-/.]\d\d?[-/.]\d|\d[-/. ]\w+[-/. ]\d{4}"


class TypedHistory(NamedTuple):
    frame: pl.DataFrame  # in the files' order. A column is of floats, booleans, times in UTC, or text
    time: list[str]  # the columns that give it, as `input.time` would name them. The last holds the whole time
    entity: str | None
    unreadable: dict[str, Counter[str]]  # by column: the cells that were taken as missing, and how often
    malformed: int  # rows that were left out


def read_columns(
    locations: Location | Sequence[Location], settings: File | None = None, zone: str = "UTC"
) -> TypedHistory:
    """Reads all of it into memory. `time` is empty, and `entity` None, where no column plainly is that."""
    reader = _Reader(settings or File())
    with open_history(locations) as history:
        frames = [frame for part in history.parts for frame in reader.frames(part)]
    if not any(map(len, frames)):
        raise EvidenceError(f"{history.name} holds no rows. Check the path, and the file's format.")
    frame = pl.concat(frames, how="diagonal_relaxed")
    time = _find_time(frame)
    entity = _find_entity(frame, time)
    typer = _Typer(history.name, settings or File(), reader.expects_points)
    columns = {column.name: column for column in frame}
    if entity:
        names = as_cells(frame[entity]).map(str.strip)
        columns[entity] = _series(entity, Cells(entities_in(names.values, history.name), names.codes))
    if time and (times := typer.times(frame.select(time), columns.get(entity or ""), zone)) is not None:
        columns[time[-1]] = times
    untyped = [column for column in columns.values() if column.name != entity]
    columns |= {column.name: column for column in typer.values(untyped)}
    return TypedHistory(pl.DataFrame(list(columns.values())), time, entity, typer.unreadable, reader.malformed)


class _Reader:
    """Gives files as frames: of text, but for Parquet's own types."""

    def __init__(self, settings: File) -> None:
        self.malformed = 0
        self.expects_points = True
        self._settings = settings

    def frames(self, part: Part) -> Iterator[pl.DataFrame]:
        with part.open() as stream:
            for frame in self._own_frames(part, stream):
                constants = {name: value for name, value in part.partition.items() if name not in frame.columns}
                yield frame.with_columns(pl.lit(value).alias(name) for name, value in constants.items())

    def _own_frames(self, part: Part, stream: Stream) -> Iterator[pl.DataFrame]:
        form = format_of_part(part, self._settings)
        if form == Format.parquet:
            with open_parquet(part, stream.plain) as file:
                yield file.whole()
        elif form == Format.jsonl:
            yield from self._json_frames(part, stream)
        else:
            for rows in text_rows(part, stream, self._settings, None):
                self.malformed += len(rows.rejections)
                self.expects_points &= rows.header.numbers.expects_points
                names = _distinct(with_numbers(rows.header.names))
                frame = pl.DataFrame([_series(name, rows.cells(place)) for place, name in enumerate(names)])
                yield frame.filter(~np.isin(np.arange(rows.height), list(rows.rejections)))

    def _json_frames(self, part: Part, stream: Stream) -> Iterator[pl.DataFrame]:
        blocks = read_text(stream.plain, part.name, self._settings.encoding)
        for batch in json_batches(blocks, part.name, arrays_are_messages=False):
            messages = batch()
            records = [record for record in map(_flat_object, messages.values) if record is not None]
            self.malformed += len(messages.values) - len(records)
            yield pl.DataFrame(records, schema=dict.fromkeys(chain.from_iterable(records), pl.String))


class _Typer:
    """Owns the history's decimal mark, and the account of cells that do not fit their column."""

    def __init__(self, name: str, settings: File, expects_points: bool) -> None:
        self.unreadable: dict[str, Counter[str]] = {}
        self._name = name
        self._numbers = Numbers(name, settings.decimal, expects_points)
        self._dates = Dates(settings.dates)

    def times(self, columns: pl.DataFrame, entities: pl.Series | None, zone: str) -> pl.Series | None:
        """None if they are not clock times, as a count of cycles is not."""
        name = columns.columns[-1]
        cells = Cells.zipped([as_cells(column) for column in columns]).map(lambda parts: " ".join(parts).strip())
        timestamps = Timestamps(Time.model_validate({"slice": "1s", "zone": zone}), self._dates)
        times = timestamps.read(
            cells, self._name, lambda row: None if entities is None else entities[row], Rejections()
        )
        unread = times == UNREADABLE
        if unread.mean() > 0.5:
            return None
        self._note(name, cells.select(np.flatnonzero(unread)))
        return pl.Series(name, times).set(pl.Series(unread), None).cast(pl.Datetime("us", "UTC"))

    def values(self, columns: list[pl.Series]) -> Iterator[pl.Series]:
        texts = [column for column in columns if column.dtype == pl.String]
        self._numbers.settle(column.drop_nulls().unique().to_list() for column in texts)
        yield from map(self._typed, texts)
        yield from (column.cast(pl.Float64).fill_nan(None) for column in columns if column.dtype.is_numeric())

    def _typed(self, column: pl.Series) -> pl.Series:
        """Numbers, if any cell holds one and most of those that differ do: a historian has few words for a fault."""
        cells = as_cells(column).map(str.strip).map(lambda cell: "" if cell in MISSING else cell)
        words = set(cells.values) - {""}
        if words and {word.lower() for word in words} <= {"true", "false"}:
            return _series(column.name, cells).str.to_lowercase() == "true"
        floats = self._numbers.floats(cells.values)
        if floats is None:
            floats = np.array(list(map(self._number, cells.values)))
        others = [code for code in np.flatnonzero(~np.isfinite(floats)).tolist() if cells.values[code]]
        if len(others) > len(words) / 2:
            return _series(column.name, cells)
        self._note(column.name, cells.select(cells.rows_with(others)))
        return pl.Series(column.name, np.where(np.isfinite(floats), floats, np.nan)[cells.codes], nan_to_null=True)

    def _number(self, cell: str) -> float:
        with contextlib.suppress(ValueError):
            return float(self._numbers.plain(cell))
        return np.nan

    def _note(self, name: str, cells: Cells) -> None:
        if len(cells):
            self.unreadable[name] = Counter(cells)


def _series(name: str, cells: Cells) -> pl.Series:
    return pl.Series(name, [cell or None for cell in cells.values], pl.String).gather(cells.codes)


def _distinct(names: list[str]) -> list[str]:
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} (column{place + 1})" for place, name in enumerate(names)]


def _flat_object(message: bytes) -> dict[str, str | None] | None:
    """Nested fields go by their paths, and every value is text. None if the message is not an object."""
    with contextlib.suppress(UndecodableError):
        if isinstance(value := JsonCodec().decode(message), dict):
            return dict(_fields(value, ""))
    return None


def _fields(value: dict[str, Any], prefix: str) -> Iterator[tuple[str, str | None]]:
    for name, inner in value.items():
        if isinstance(inner, dict):
            yield from _fields(inner, f"{prefix}{name}.")
        else:
            yield prefix + name, None if inner is None else str(as_name(inner))


def _mostly_matches(column: pl.Series, pattern: str) -> bool:
    sample = column.drop_nulls().head(100)
    return column.dtype == pl.String and 2 * sample.str.contains(pattern).sum() > len(sample)


def _find_time(frame: pl.DataFrame) -> list[str]:
    by_name = {loosely(name): name for name in reversed(frame.columns)}
    named = [by_name[name] for name in _TIME_NAMES if name in by_name]
    spelled = [
        each.name for each in frame if each.dtype in (pl.Datetime, pl.Date) or _mostly_matches(each, _SPELLED_TIME)
    ]
    dates = [name for name in [*named, *spelled] if not _mostly_matches(frame[name], _CLOCK_ALONE)]
    clocks = [name for name in spelled if name not in dates]
    if dates and clocks and not _mostly_matches(frame[dates[0]], r"\d:\d\d"):
        return [dates[0], clocks[0]]
    return dates[:1]


def _find_entity(frame: pl.DataFrame, time: list[str]) -> str | None:
    """By its name, or else the first column of text that tells apart the rows which share a time."""
    others = [name for name in frame.columns if name not in time]
    for name in sorted(others, key=lambda name: loosely(name) != "entity"):
        if _ENTITY_NAME.fullmatch(loosely(name)) and not _is_unit_of_measure(frame[name]):
            return name
    if not time or frame.select(time).n_unique() > 0.75 * frame.height:
        return None
    for name in others:
        column = frame[name]
        text = column.dtype == pl.String and not _mostly_matches(column, r"^[-+]?\d*[.,]\d+$")
        if (
            text
            and 2 * column.n_unique() <= frame.height
            and frame.select(name, *time).n_unique() > 0.95 * frame.height
        ):
            return name
    return None


def _is_unit_of_measure(column: pl.Series) -> bool:
    return loosely(column.name) == "unit" and column.dtype == pl.String and not _mostly_matches(column, r"\d")
