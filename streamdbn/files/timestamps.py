"""A file's times. Unlike a topic's, they are read with the help of the rows round them."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.config import Time
from streamdbn.durations import DAY
from streamdbn.files.cells import Cells
from streamdbn.files.dates import Dates
from streamdbn.files.hours import read_by_hour
from streamdbn.ingest.rejections import Rejections
from streamdbn.ingest.times import UNREADABLE, RepeatedTimeError, TimeReader

Series = Callable[[int], Hashable]  # from a row to its entity, and its sensor if it has just one

_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?P<utc>Z|)", re.ASCII)
_AS_FORM = bytes.maketrans(b"123456789", b"000000000")


class _Progress(NamedTuple):
    """How far one series has come through a repeated hour."""

    direction: int  # 1, or -1 if the newest row comes first
    last: int  # the local time of its last row
    turns: int  # how often the clock has been put back


class Timestamps:
    """Owns what earlier rows have shown: the order of day and month, and which pass of a repeated hour this is."""

    def __init__(self, settings: Time, dates: Dates) -> None:
        self._reader = TimeReader(settings)
        self._zone = settings.zone
        self._dates = dates
        self._progress: dict[Hashable, _Progress] = {}
        self._last: int | None = None  # the last time that was read on its own

    def are_usable(self, instants: Ints) -> bool:
        return self._reader.clock and not self._reader.out_of_range(instants, _now()).any()

    def standard(self, values: list[Any], file: str) -> list[Any]:
        """Dates that begin with the day or the month become ISO 8601."""
        return self._dates.standard(values, file) if self._reader.clock else values

    def read(self, cells: Cells, file: str, series: Series, rejections: Rejections) -> Ints:
        """UNREADABLE for the rows that it adds to `rejections`."""
        values = cells.values
        distinct = self._of_one_form(values)
        if distinct is None:
            distinct = read_by_hour(values, partial(self._read_each, file=file))
        distinct[self._reader.out_of_range(distinct, _now())] = UNREADABLE
        times = distinct[cells.codes]
        readable = np.flatnonzero(times != UNREADABLE)
        if len(readable) < len(times):
            unread = np.flatnonzero(distinct == UNREADABLE).tolist()
            texts = dict(zip(unread, self.standard([values[code] for code in unread], file), strict=True))
            repeated = {code: instants for code, text in texts.items() if (instants := self._repeated(text))}
            rows = {row: repeated[cells.codes[row]] for row in cells.rows_with(list(repeated)).tolist()}
            self._place_in_repeated_hour(rows, series, times, readable)
            messages = {code: self._reader.why_unreadable(text) for code, text in texts.items()}
            for row in np.flatnonzero(times == UNREADABLE).tolist():
                rejections.add(row, "bad_time", messages[cells.codes[row]])
        if len(readable):
            self._last = int(times[readable[-1]])
        return times

    def _read_each(self, values: list[Any], file: str) -> Ints:
        return np.array(self._reader.read_all(self.standard(values, file)), np.int64)

    def _of_one_form(self, values: list[Any]) -> Ints | None:
        """numpy reads ISO times in UTC several times as fast as datetime does. None unless all are like the first."""
        first = _ISO.fullmatch(values[0]) if isinstance(values[0], str) and self._reader.clock else None
        if not first or not (first["utc"] or self._zone == "UTC"):
            return None
        try:
            text = ("\n".join(values) + "\n").encode()
            form = (values[0] + "\n").encode().translate(_AS_FORM)
            if text.translate(_AS_FORM) != form * len(values):
                return None
            characters = np.frombuffer(text, np.uint8).reshape(len(values), -1)
            texts = characters[:, : first.start("utc")].copy().view(f"S{first.start('utc')}")
            return texts.ravel().astype("datetime64[us]").view(np.int64)
        except (TypeError, ValueError):
            return None

    def _repeated(self, value: object) -> tuple[int, int] | None:
        try:
            self._reader.read(value)
        except RepeatedTimeError as error:
            return error.instants if error.instants[1] < _now() else None
        except ValueError:
            pass
        return None

    def _place_in_repeated_hour(
        self, repeated: dict[int, tuple[int, int]], series: Series, times: Ints, readable: Ints
    ) -> None:
        """Sets the times of those rows whose order shows which of their two instants they mean."""
        groups = defaultdict(list)
        for row, instants in repeated.items():
            groups[series(row), instants[0] // (7 * DAY)].append(row)
        for key, rows in groups.items():
            local = np.array([repeated[row][0] for row in rows])
            places = np.searchsorted(readable, rows)
            before = times[readable[places[0] - 1]] if places[0] else self._last
            after = times[readable[places[0]]] if places[0] < len(readable) else None
            forward = before < local[0] if before is not None else after is None or after > local[0]
            progress = self._progress.get(key)
            direction = progress.direction if progress else 1 if forward else -1
            turns = _turns(local, direction, progress)
            self._progress[key] = _Progress(direction, int(local[-1]), int(turns[-1]))
            # In a file that is in order, the hour is one run of rows, in which the clock is put back once.
            one_run = places[0] == places[-1] and (after is None or (after > local[0]) == (direction > 0))
            unfinished = after is None or progress is not None
            if one_run and (turns[-1] == 1 or (turns[-1] == 0 and unfinished)):
                passes = turns if direction > 0 else 1 - turns
                times[rows] = [repeated[row][which] for row, which in zip(rows, passes, strict=True)]


def _turns(local: Ints, direction: int, progress: _Progress | None) -> Ints:
    """For each row, how often the clock has been put back before it."""
    steps = direction * np.diff(local, prepend=progress.last if progress else local[0] - direction)
    # Hourly readings give one time twice. Among more frequent ones, that is a row that was written twice.
    hourly = len(local) == (1 if progress else 2) and steps[-1] == 0 and not (progress and progress.turns)
    return np.cumsum(steps <= 0 if hourly else steps < 0) + (progress.turns if progress else 0)


def _now() -> int:
    return time.time_ns() // 1000
