"""Times as people, spreadsheets and loggers spell them, to ISO 8601."""

import contextlib
import re
from datetime import date, datetime, timedelta
from functools import lru_cache

_PARTS = re.compile(
    r"(?P<date>.{6,40}?)(?:(?:,? +|T)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r" ?(?P<half>[AP]M\b)? ?(?:(?:UTC|GMT)?(?P<offset>[+-]\d\d(?::?\d\d)?)(?: [A-Z]{3,5})?|(?P<zone>[A-Z]{1,5}))?)?",
    re.IGNORECASE,
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", re.IGNORECASE)
_NUMERIC = {"day_first": ["%d %m %Y"], "month_first": ["%m %d %Y"], None: []}
_UNAMBIGUOUS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_UTC_NAMES = ("Z", "UT", "UTC", "GMT")


def standard_time(text: str, order: str | None = None) -> str | None:
    """None if the form is not known. `order` is that of the day and the month, for dates that begin with either.

    The name of a zone other than UTC is left at the end, after a space.
    """
    parts = _PARTS.fullmatch(text.replace("\u202f", " ").replace("\u00a0", " ").strip())
    if not parts or not (day := _date(parts["date"], order)):
        return None
    hour = int(parts["hour"] or 0)
    rest = parts["rest"] or ":00"
    if parts["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + (12 if parts["half"].upper() == "PM" else 0)
    if hour == 24 and not rest.strip(":.,0") and day < date.max:
        day += timedelta(days=1)
        hour = 0
    return f"{day}T{hour:02}{rest}{parts['offset'] or zone_suffix(parts['zone'])}"


def zone_suffix(name: str | None) -> str:
    if not name:
        return ""
    return "Z" if name.upper() in _UTC_NAMES else f" {name}"


@lru_cache(1024)
def _date(text: str, order: str | None) -> date | None:
    words = re.sub(r"[ ,./-]+", " ", _WEEKDAY.sub("", text)).strip()
    for pattern in (*_NUMERIC[order], *_UNAMBIGUOUS):
        with contextlib.suppress(ValueError):
            return datetime.strptime(words, pattern).date()
    return None
