"""Durations as people write them, and clock times, in whole microseconds."""

import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from streamdbn.errors import shown

SECOND = 1_000_000
DAY = 86_400 * SECOND
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

_UNITS = {"w": 7 * DAY, "d": DAY, "h": 3600 * SECOND, "m": 60 * SECOND, "s": SECOND, "ms": 1000, "us": 1}
_PART = r"(\d{1,18}(?:\.\d{1,18})?) ?(ms|us|[wdhms]) ?"
_LONGEST = 500 * 365 * DAY


def parse_duration(value: object) -> int:
    text = str(value).strip()
    if text == "0":
        return 0
    if not re.fullmatch(f"-?(?:{_PART})+", text):
        raise ValueError(
            f"{shown(value)} is not a duration. Write a number and a unit, such as 500ms, 10s, 1m, 2h or 7d."
        )
    total = sum(Fraction(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    if total != int(total) or total > _LONGEST:
        raise ValueError(f"{shown(value)} is out of range. Write a whole number of microseconds, up to 500 years.")
    return -int(total) if text.startswith("-") else int(total)


def format_duration(microseconds: int) -> str:
    unit = next(unit for unit, length in _UNITS.items() if unit != "w" and microseconds % length == 0)
    return f"{microseconds // _UNITS[unit]}{unit}" if microseconds else "0s"


def format_time(microseconds: int) -> str:
    return (EPOCH + microseconds * MICROSECOND).isoformat().replace("+00:00", "Z")
