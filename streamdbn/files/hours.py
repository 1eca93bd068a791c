"""Reads many spelled times for the price of a few: those of one hour differ only in their minutes and seconds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamdbn.arrays import Bytes, Ints
from streamdbn.durations import SECOND
from streamdbn.files.cells import Cells
from streamdbn.ingest.times import UNREADABLE

Read = Callable[[list[Any]], Ints]  # UNREADABLE for a time that it cannot read

_NEWLINE, _COLON, _POINT, _COMMA, _ZERO = b"\n:.,0"
_FRACTION_DIGITS = 9
_LONGEST_CLOCK = len(":00:00.") + _FRACTION_DIGITS


class _Split(NamedTuple):
    hours: Cells  # each time, with zeros for its minutes and seconds
    elapsed: Ints  # what those were, in microseconds


def read_by_hour(values: list[Any], read: Read) -> Ints:
    """Gives what `read` would, in any spelling and any zone.

    Only the earliest and the latest time of each hour are read. If those are as far apart as their minutes and seconds
    say, no clock was changed between them, and the others follow. Otherwise each time of that hour is read.
    """
    split = _split(values)
    if split is None or 2 * len(split.hours.values) >= len(values):
        return read(values)
    codes = split.hours.codes
    order = np.lexsort((split.elapsed, codes))
    counts = np.bincount(codes)
    ends = np.column_stack([order[counts.cumsum() - counts], order[counts.cumsum() - 1]])  # [hours, 2]
    end_times = read([values[place] for place in ends.ravel().tolist()]).reshape(ends.shape)
    starts = end_times - split.elapsed[ends]
    regular = (end_times != UNREADABLE).all(axis=1) & (starts[:, 0] == starts[:, 1])
    times: Ints = starts[codes, 0] + split.elapsed
    if len(others := np.flatnonzero(~regular[codes])):
        times[others] = read([values[place] for place in others.tolist()])
    return times


def _split(values: list[Any]) -> _Split | None:
    """None unless all are lines of text, and some have a clock. The minutes follow a line's first colon."""
    try:
        joined = "\n".join(values).encode() + b"\n"
    except (TypeError, UnicodeEncodeError):
        return None
    if _COLON not in joined or joined.count(_NEWLINE) != len(values):
        return None
    text = np.frombuffer(joined + bytes(_LONGEST_CLOCK), np.uint8).copy()
    line_ends = np.flatnonzero(text == _NEWLINE)
    colons = np.append(np.flatnonzero(text == _COLON), len(joined))
    first_colons = colons[np.searchsorted(colons, np.r_[0, line_ends[:-1]])]
    clocks = _Clocks(text, np.minimum(first_colons, line_ends))
    for unit in (60 * SECOND, SECOND):
        clocks.pass_mark(_COLON)
        clocks.take_digit(10 * unit, highest=5)
        clocks.take_digit(unit)
    clocks.pass_mark(_POINT, _COMMA)
    for place in range(1, _FRACTION_DIGITS + 1):
        clocks.take_digit(SECOND // 10**place)
    return _Split(Cells.of(text[: len(joined) - 1].tobytes().split(b"\n")), clocks.elapsed)


class _Clocks:
    """Owns a place in each line, and walks them all at once. A line drops out at a letter that does not belong."""

    def __init__(self, text: Bytes, places: Ints) -> None:
        self.elapsed = np.zeros(len(places), np.int64)
        self._text = text
        self._places = places
        self._going = np.ones(len(places), bool)

    def pass_mark(self, *marks: int) -> None:
        self._going &= np.isin(self._text[self._places], marks)
        self._places += 1

    def take_digit(self, worth: int, highest: int = 9) -> None:
        """Leaves a zero in its place."""
        digits = self._text[self._places].astype(np.int64) - _ZERO
        self._going &= (digits >= 0) & (digits <= highest)
        self.elapsed += worth * digits * self._going
        self._text[self._places[self._going]] = _ZERO
        self._places += 1
