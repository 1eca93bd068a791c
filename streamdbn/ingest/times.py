"""A record's `time` to microseconds since the epoch, or with `slice: step` to a step."""

import contextlib
import math
import operator
import re
from bisect import bisect_right
from collections.abc import Sequence
from datetime import UTC, datetime
from fractions import Fraction
from itertools import repeat
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdbn import limits
from streamdbn.arrays import Ints
from streamdbn.config import Time
from streamdbn.durations import EPOCH, MICROSECOND, SECOND, format_duration, format_time
from streamdbn.errors import shown
from streamdbn.ingest.spelled_times import standard_time

UNREADABLE = np.iinfo(np.int64).min
# Other clocks' counts land in the 1970s if they are taken for Unix times, so a number must be later than this.
FIRST_AS_NUMBER = (datetime(1980, 1, 1, tzinfo=UTC) - EPOCH) // MICROSECOND
_EARLIEST = (datetime(1600, 1, 1, tzinfo=UTC) - EPOCH) // MICROSECOND
_FAR_FUTURE = 2**62
_MANY = 16  # times, that are quicker to read as an array
_EXACT_IN_FLOATS = 2**53
# Seconds, milliseconds, microseconds and nanoseconds, and the sizes of a Unix time at which each gives way to the next
_UNITS = (Fraction(SECOND), Fraction(1000), Fraction(1), Fraction(1, 1000))
_UNIT_CHANGES = (1e11, 1e14, 1e17)
_decode_numbers = msgspec.json.Decoder(list[int | float]).decode
_NUMBER = re.compile(r"[+-]?\d{1,30}(\.\d*)?([eE][+-]?\d+)?")
_ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+\d\d")  # as a spreadsheet shows a long number
_NAMED_ZONE = re.compile(r"(.*\d) ([A-Za-z]{2,5})")
_FORMS = "Send ISO 8601, such as 2026-01-01T10:00:12Z, or a Unix time."

_COMPACT_FORMATS = ("%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%y%m%d%H%M", "%y%m%d%H%M%S", "%Y%m%d%H%M%S%f")
_COUNT_OF = "Set `input.time` to {{constant: '{}', plus: {{field: FIELD, unit: {}}}}}, which gives its start and scale."
_FILETIMES = (1.2e17, 1.6e17)
_DOTNET_TICKS = (6.25e17, 6.5e17)
_OTHER_CLOCKS = {
    (2.5e4, 7e4): "It may be a spreadsheet's serial date. " + _COUNT_OF.format("1899-12-30", "d"),
    (2.4e9, 6e9): "It may be LabVIEW's seconds since 1904. " + _COUNT_OF.format("1904-01-01T00:00Z", "s"),
    _FILETIMES: "It may be a Windows FILETIME. " + _COUNT_OF.format("1601-01-01T00:00Z", "100ns"),
    _DOTNET_TICKS: "It may be .NET's ticks. " + _COUNT_OF.format("0001-01-01T00:00Z", "100ns"),
}


class RepeatedTimeError(ValueError):
    """A local time that the clocks showed twice."""

    def __init__(self, message: str, first: int, second: int) -> None:
        super().__init__(message)
        self.instants = (first, second)


class TimeReader:
    """Reads each time on its own, so that the result does not depend on the other records of a batch."""

    def __init__(self, settings: Time) -> None:
        self.clock = settings.slice is not None
        self._settings = settings
        self._zone = UTC if settings.zone == "UTC" else ZoneInfo(settings.zone)

    def column(self, values: Sequence[Any], now: int) -> Ints:
        """UNREADABLE where `why_unreadable` has something to say."""
        distinct = list(dict.fromkeys(values))
        times = dict(zip(distinct, self.read_all(distinct), strict=True))
        column = np.fromiter(map(times.__getitem__, values), np.int64, len(values))
        column[self.out_of_range(column, now)] = UNREADABLE
        return column

    def out_of_range(self, times: Ints, now: int) -> Any:
        if not self.clock:
            return times == UNREADABLE
        return (times < _EARLIEST) | (times > now + self._settings.max_future)

    def why_unreadable(self, value: object) -> str:
        try:
            time = self.read(value)
        except ValueError as error:
            return str(error)
        if time < _EARLIEST:
            return f"The time {shown(value)} is before {format_time(_EARLIEST)}. Check the device's clock."
        number = as_number(value)
        remedy = _other_clock(number) if number else None
        return (
            f"The time {shown(value)} is more than {format_duration(self._settings.max_future)} ahead of this "
            "machine's clock. " + (remedy or "Check the device's clock and `time.zone`, or raise `time.max_future`.")
        )

    def read_all(self, values: list[Any]) -> list[int]:
        """UNREADABLE where `read` would raise."""
        if len(values) >= _MANY and (times := self._read_numbers(values)) is not None:
            return times
        if self.clock:
            # ISO times that all have an offset need no Python code for each.
            with contextlib.suppress(TypeError, ValueError):
                elapsed = map(operator.sub, map(datetime.fromisoformat, values), repeat(EPOCH))
                return list(map(operator.floordiv, elapsed, repeat(MICROSECOND)))
        return list(map(self._read_or_mark, values))

    def _read_numbers(self, values: list[Any]) -> list[int] | None:
        """None unless all are plain numbers in one unit. If the least and the greatest can be read, so can the rest."""
        numbers = _plain_numbers(values)
        if numbers is None:
            return None
        least = numbers.min().item()
        greatest = numbers.max().item()
        if UNREADABLE in (self._read_or_mark(least), self._read_or_mark(greatest)):
            return None
        are_whole = numbers.dtype.kind == "i"
        if not self.clock:
            return numbers.tolist() if are_whole else None
        unit = _unit_of(least)
        if unit != _unit_of(greatest) or least < _DOTNET_TICKS[0] < greatest:
            return None
        if are_whole:
            times = numbers * unit.numerator // unit.denominator
        elif unit > 1 and greatest * unit < _EXACT_IN_FLOATS:
            times = np.rint(numbers * unit.numerator).astype(np.int64)
        else:
            return None
        return list(times.tolist())

    def _read_or_mark(self, value: object) -> int:
        try:
            return self.read(value)
        except ValueError:
            return UNREADABLE

    def read(self, value: object) -> int:
        """Raises ValueError, with the message of the record's rejection."""
        if value is None or value == "":
            raise ValueError(f"The record has no `time`. {_FORMS if self.clock else 'Send its step, a whole number.'}")
        number = as_number(value)
        if not self.clock:
            if number is not None and abs(number) <= limits.STEP and number == int(number):
                return int(number)
            raise ValueError(
                f"The time {shown(value)} is not a whole number within ±{limits.STEP:.0e}, as `slice: step` needs. "
                "For clock times, give `time.slice` a duration."
            )
        if isinstance(value, str) and "E+" in value and _ROUNDED.fullmatch(value.strip()):
            raise ValueError(
                f"The time {shown(value)} has been rounded by a spreadsheet. Export it again with all its digits."
            )
        return self._text_time(str(value)) if number is None else unix_time(number)

    def _text_time(self, text: str) -> int:
        moment, zone_name = _parse(text)
        if moment.tzinfo:
            return _since_epoch(moment)
        first = moment.replace(tzinfo=self._zone)
        second = first.replace(fold=1)
        if zone_name:
            return self._in_named_zone(text, zone_name, [first, second])
        if first.utcoffset() == second.utcoffset():
            return _since_epoch(first)
        message = (
            f"The time {shown(text)} is repeated or skipped when the clocks change in {self._settings.zone}. Send it "
            "with its offset from UTC. If the clock does not follow summer time, give `time.zone` an Etc/GMT zone."
        )
        if _since_epoch(first) < _since_epoch(second):
            raise RepeatedTimeError(message, _since_epoch(first), _since_epoch(second))
        raise ValueError(message)

    def _in_named_zone(self, text: str, name: str, moments: list[datetime]) -> int:
        """A name such as CST or IST belongs to several zones, so it must be one that `time.zone` goes by."""
        for moment in moments:
            if moment.tzname() == name.upper():
                return _since_epoch(moment)
        raise ValueError(
            f"The time {shown(text)} is in {name}, but `time.zone` is {self._settings.zone}, which was then in "
            f"{moments[0].tzname()}. Set `time.zone` to the place whose clocks say {name}, or send an offset from UTC."
        )


def _since_epoch(moment: datetime) -> int:
    return (moment - EPOCH) // MICROSECOND


def _parse(text: str) -> tuple[datetime, str | None]:
    """Also gives the name of a zone, if that is all that the text says of one."""
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(text.strip().upper()), None
    standard = standard_time(text) or ""
    named = _NAMED_ZONE.fullmatch(standard)
    with contextlib.suppress(ValueError):
        return (datetime.fromisoformat(named[1]), named[2]) if named else (datetime.fromisoformat(standard), None)
    if re.match(r"\s*\d\d?:\d\d", text):
        raise ValueError(
            f"The time {shown(text)} has no date. Name both fields, as in `input.time: [Date, Time]`, or give a start "
            "and use `input.time.plus`."
        )
    raise ValueError(f"The time {shown(text)} cannot be read. {_FORMS} For another form, set `input.time.format`.")


def parse_moment(text: str) -> datetime:
    moment, zone_name = _parse(text)
    if zone_name:
        raise ValueError(f"The time {shown(text)} names a zone. Give its offset from UTC in place of {zone_name}.")
    return moment


def as_number(value: object) -> float | None:
    if isinstance(value, str) and (number := _NUMBER.fullmatch(value.strip())):
        return float(value) if number[1] or number[2] else int(value)
    return value if isinstance(value, int | float) else None


def _plain_numbers(values: list[Any]) -> NDArray[Any] | None:
    """Of numbers, or of texts that spell them as JSON would. One with an E may have been rounded by a spreadsheet."""
    if isinstance(values[0], str):
        if not _NUMBER.fullmatch(values[0]):
            return None
        try:
            text = ",".join(values)
            decoded = _decode_numbers(f"[{text}]")
        except (TypeError, ValueError):
            return None
        if "E" in text or len(decoded) != len(values):
            return None
        values = decoded
    if not set(map(type, values)) <= {int, float}:
        return None
    numbers = np.array(values)
    return numbers if numbers.dtype.kind in "if" else None


def _unit_of(number: float) -> Fraction:
    """Of a Unix time, in microseconds."""
    return _UNITS[bisect_right(_UNIT_CHANGES, number)]


def unix_time(value: float) -> int:
    """In seconds, milliseconds, microseconds or nanoseconds, as its size says."""
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"The time is {value}. {_FORMS}")
    # An integer and the equal float must give the same time, since they share one entry in a dict.
    value = int(value) if value == int(value) else value
    unit = _unit_of(value)
    scaled = max(value, 0) * unit.numerator
    time = round(scaled) if unit.numerator > 1 else min(int(scaled) // unit.denominator, _FAR_FUTURE)
    if time >= FIRST_AS_NUMBER and not _DOTNET_TICKS[0] <= value < _DOTNET_TICKS[1]:
        return time
    remedy = _other_clock(value) or "If it counts from a start of its own, give that and use `input.time.plus`."
    steps = " If it counts cycles or steps, use `slice: step`." if value < 1e8 else ""
    raise ValueError(f"As a Unix time, {shown(value)} would be in {format_time(time)[:4]}.{steps} {remedy}")


def _other_clock(value: float) -> str | None:
    """The remedy for a number that is probably a date with no marks in it, or a count from another start."""
    if 1e7 <= value < 1e18 and value == int(value):
        digits = str(int(value))
        for pattern in _COMPACT_FORMATS:
            with contextlib.suppress(ValueError):
                moment = datetime.strptime(digits, pattern)
                if 1990 <= moment.year <= datetime.now(UTC).year and moment.strftime(pattern).startswith(digits):
                    return f"It looks like a date. Set `input.time.format` to '{pattern}'."
    return next((remedy for (low, high), remedy in _OTHER_CLOCKS.items() if low <= value < high), None)
