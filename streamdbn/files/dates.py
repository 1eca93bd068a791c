"""Dates as spreadsheets and loggers spell them, to ISO 8601."""

import contextlib
import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

from streamdbn.errors import EvidenceError, shown

_STANDARD = re.compile(r"(?:(?:\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.Z+-]*+)?+|-?[\d]++(?:\.\d++)?+)\n)*+")
_PARTS = re.compile(
    r"(?P<date>.{6,40}?)(?:(?:,? +|T)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r" ?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?",
    re.IGNORECASE,
)
_EITHER_ORDER = re.compile(r"^ *(\d\d?)[./-] ?(\d\d?)[./-] ?\d{4}\b.*", re.MULTILINE)
_NUMERIC = {"day_first": "%d %m %Y", "month_first": "%m %d %Y"}
_UNAMBIGUOUS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


class Dates:
    """Day and month are in the given `order`, or else in the one that the first rows prove."""

    def __init__(self, file: str, order: str | None) -> None:
        self._file, self._order = file, order

    def standard(self, cells: Sequence[str]) -> Sequence[str | None]:
        """A cell that cannot be read stays as it is, to be rejected with its record."""
        distinct = dict.fromkeys(cells)
        if _STANDARD.fullmatch(text := "\n".join(distinct) + "\n"):
            return cells
        self._order = self._order or self._prove_order(text)
        times = {cell: _iso_time(cell.strip(), self._order or "day_first") or None for cell in distinct}
        return list(map(times.__getitem__, cells))

    def _prove_order(self, text: str) -> str | None:
        dates = [(int(found[1]), int(found[2]), found[0]) for found in _EITHER_ORDER.finditer(text)]
        proofs = {"day_first" if a > b else "month_first": cell for a, b, cell in dates if min(a, b) <= 12 < max(a, b)}
        if len(proofs) == 1:
            return next(iter(proofs))
        if doubtful := [*proofs.values()] or [cell for a, b, cell in dates if a != b and max(a, b) <= 12][:1]:
            raise EvidenceError(
                f"{self._file} has {' and '.join(map(shown, doubtful))}, so it is not clear whether the day or the "
                "month comes first. Set `file.dates` to `day_first` or `month_first`."
            )
        return None


def _iso_time(cell: str, order: str) -> str:
    parts = _PARTS.fullmatch(cell.replace("\u202f", " ").replace("\u00a0", " "))
    if not parts or not (date := _iso_date(parts["date"], order)):
        return cell
    hour, zone = int(parts["hour"] or 0), parts["zone"] or ""
    if parts["half"]:
        if not 1 <= hour <= 12:
            return cell
        hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
    return f"{date}T{hour:02}{parts['rest'] or ':00'}{'Z' if zone.isalpha() else zone}"


@lru_cache(1024)
def _iso_date(text: str, order: str) -> str | None:
    for pattern in (_NUMERIC[order], *_UNAMBIGUOUS):
        with contextlib.suppress(ValueError):
            return datetime.strptime(re.sub(r"[ ,./-]+", " ", text).strip(), pattern).date().isoformat()
    return None
