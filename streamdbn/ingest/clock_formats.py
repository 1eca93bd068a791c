"""The mapping's ways to make a time: `format`, and a base `plus` an offset. Both give ISO 8601."""

import contextlib
import re
from datetime import datetime, timedelta
from decimal import Decimal

from streamdbn.config.mapping import TimeUnit
from streamdbn.durations import DAY, EPOCH, MICROSECOND, SECOND
from streamdbn.errors import shown
from streamdbn.ingest.spelled_times import zone_suffix
from streamdbn.ingest.times import as_number, parse_moment, unix_time
from streamdbn.ingest.values import BadValueError, whole_if_exact

_RUN = re.compile(r"(?:%[YymdjHIMS]){2,}")  # numbers with nothing between them
_CLOCK_RUN = re.compile(r"%H%M(?:%S)?")
_LITERAL_UTC = re.compile(r"(?<!%)(?:Z|UTC|GMT)$")
_ZONE_NAME = re.compile(r"[A-Za-z]{1,5}")
_END_OF_DAY = re.compile(r"(?<![\d:])24(?=[:.]?00(?:[:.]?00)?(?!\d))")
_MICROSECONDS_IN: dict[TimeUnit, Decimal | int] = {
    "d": DAY,
    "h": 3600 * SECOND,
    "m": 60 * SECOND,
    "s": SECOND,
    "ms": 1000,
    "us": 1,
    "100ns": Decimal("0.1"),
    "ns": Decimal("0.001"),
}


class ClockFormat:
    """strptime, but for what it misreads in silence: a zone's name, PM beside %H, and numbers with no padding."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._twelve_hours = pattern.replace("%H", "%I") if "%p" in pattern else None
        self._runs = _RUN.findall(pattern)
        self._zone = "Z" if _LITERAL_UTC.search(pattern) else None

    def read(self, value: object) -> str:
        text = self._padded(str(whole_if_exact(value)).strip())
        with contextlib.suppress(OverflowError):
            if time := self._read(text, later=timedelta()):
                return time
            if time := self._read(_END_OF_DAY.sub("00", text), later=timedelta(days=1)):
                return time
        padding = " Numbers that touch need their leading zeros." if self._runs else ""
        raise BadValueError(
            f"The time {shown(value)} does not fit {shown(self._pattern)}.{padding} Check `input.time.format`."
        )

    def _padded(self, text: str) -> str:
        """A clock that was kept as a number has lost its leading zeros: 130 is 01:30."""
        words = text.split()
        codes = self._pattern.split()
        if not self._runs or len(words) != len(codes):
            return text
        pairs = zip(words, codes, strict=True)
        return " ".join(word.zfill(len(code)) if _CLOCK_RUN.fullmatch(code) else word for word, code in pairs)

    def _read(self, text: str, later: timedelta) -> str | None:
        for pattern in filter(None, [self._twelve_hours, self._pattern]):
            for zone in _ZONE_NAME.findall(text) if "%Z" in pattern else [self._zone]:
                try:
                    moment = datetime.strptime(text, pattern.replace("%Z", zone or ""))
                except ValueError:
                    continue
                if all(moment.strftime(run) in text for run in _RUN.findall(pattern)):
                    return (moment + later).isoformat() + ("" if moment.tzinfo else zone_suffix(zone))
        return None


def added(base: object, elapsed: object, unit: TimeUnit) -> object:
    """A record with no offset is at the base. A base with no zone stays a reading of the local clock."""
    if base is None or elapsed is None or elapsed == "":
        return base
    try:
        microseconds = Decimal(str(elapsed)) * _MICROSECONDS_IN[unit]
        # A spreadsheet's fraction of a day falls a little short of its second as often as not.
        microseconds = round(microseconds, -3 if unit == "d" else 0)
        number = as_number(base)
        start = parse_moment(str(base)) if number is None else EPOCH + unix_time(number) * MICROSECOND
        return (start + int(microseconds) * MICROSECOND).isoformat()
    except ArithmeticError:
        raise BadValueError(
            f"{shown(elapsed)} is not a number of `{unit}` that can be added to the time {shown(base)}. Check "
            "`input.time.plus` and its `unit`."
        ) from None
    except ValueError as error:
        raise BadValueError(str(error)) from None
