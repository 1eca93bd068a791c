"""A record's `time` to microseconds since the epoch, or with `slice: step` to a step."""

import contextlib
import math
import operator
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import repeat
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Ints
from streamdbn.config import Time
from streamdbn.durations import EPOCH, MICROSECOND, format_duration, format_time
from streamdbn.errors import shown

UNREADABLE = np.iinfo(np.int64).min
_EARLIEST = (datetime(1600, 1, 1, tzinfo=UTC) - EPOCH) // MICROSECOND
_FAR_FUTURE = 2**62
_NUMBER = re.compile(r"[+-]?\d{1,30}(\.\d*)?([eE][+-]?\d+)?")
_ROUNDED = re.compile(r"\d(\.\d{1,5})?E\+\d\d")  # as a spreadsheet shows a long number
_COMPACT_DATE = re.compile(r"20\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d[0-5]\d")
_FORMS = "Send ISO 8601, such as 2026-01-01T10:00:12Z, or a Unix time."


class TimeReader:
    def __init__(self, settings: Time) -> None:
        self._settings, self.clock = settings, settings.slice is not None
        self._zone = UTC if settings.zone == "UTC" else ZoneInfo(settings.zone)

    def column(self, values: Sequence[Any], now: int) -> Ints:
        """UNREADABLE where `fault` has something to say."""
        distinct = list(dict.fromkeys(values))
        times = dict(zip(distinct, self._read_all(distinct), strict=True))
        column = np.fromiter(map(times.__getitem__, values), np.int64, len(values))
        if self.clock:
            column[(column < _EARLIEST) | (column > now + self._settings.max_future)] = UNREADABLE
        return column

    def fault(self, value: object) -> str:
        try:
            time = self._read(value)
        except ValueError as error:
            return str(error)
        if time < _EARLIEST:
            return f"The time {shown(value)} is before {format_time(_EARLIEST)}. Check the device's clock."
        return (
            f"The time {shown(value)} is more than {format_duration(self._settings.max_future)} ahead of this "
            "machine's clock. Check the device's clock and `time.zone`, or raise `time.max_future`."
        )

    def _read_all(self, values: list[Any]) -> list[int]:
        if self.clock:
            # ISO times that all have an offset need no Python code for each.
            with contextlib.suppress(TypeError, ValueError):
                elapsed = map(operator.sub, map(datetime.fromisoformat, values), repeat(EPOCH))
                return list(map(operator.floordiv, elapsed, repeat(MICROSECOND)))
        return list(map(self._read_or_mark, values))

    def _read_or_mark(self, value: object) -> int:
        try:
            return self._read(value)
        except ValueError:
            return UNREADABLE

    def _read(self, value: object) -> int:
        if isinstance(value, str) and (number := _NUMBER.fullmatch(value.strip())):
            if self.clock and number[2] and _ROUNDED.fullmatch(number[0]):
                raise ValueError(
                    f"The time {shown(value)} has been rounded by a spreadsheet. Export it again with all its digits."
                )
            value = float(value) if number[1] or number[2] else int(value)
        if value is None:
            raise ValueError(f"The record has no `time`. {_FORMS if self.clock else 'Send its step, a whole number.'}")
        if not self.clock:
            if isinstance(value, int | float) and abs(value) <= limits.STEP and value == int(value):
                return int(value)
            raise ValueError(
                f"The time {shown(value)} is not a whole number within ±{limits.STEP:.0e}, as `slice: step` needs. "
                "For clock times, give `time.slice` a duration."
            )
        return _unix_time(value) if isinstance(value, int | float) else self._iso_time(str(value))

    def _iso_time(self, text: str) -> int:
        try:
            moment = datetime.fromisoformat(text.strip().upper())
        except ValueError:
            raise ValueError(
                f"The time {shown(text)} cannot be read. {_FORMS} For another form, set `input.time.format`."
            ) from None
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=self._zone)
            if self._zone is not UTC and moment.utcoffset() != moment.replace(fold=1).utcoffset():
                raise ValueError(
                    f"The time {shown(text)} is repeated or skipped when the clocks change in {self._settings.zone}. "
                    "Send it with its offset from UTC."
                )
        return (moment - EPOCH) // MICROSECOND


def _unix_time(value: float) -> int:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"The time is {value}. {_FORMS}")
    if value < 1e8:
        raise ValueError(
            f"The time {shown(value)} is too small for a Unix time. If it counts cycles or steps, use `slice: step`. "
            "If it is a spreadsheet's serial date, format the column as a date."
        )
    # An integer and the equal float must give the same time, since they share one entry in a dict.
    value = int(value) if value == int(value) else value
    if 2e11 <= value < 2.1e11 and _COMPACT_DATE.fullmatch(str(value)):
        raise ValueError(
            f"The time {value} looks like a date, but as a Unix time it is in 1976. Set `input.time.format` to "
            "'%Y%m%d%H%M'."
        )
    if value < 1e14:
        return round(value * (1_000_000 if value < 1e11 else 1000))
    return min(int(value) // (1 if value < 1e17 else 1000), _FAR_FUTURE)
