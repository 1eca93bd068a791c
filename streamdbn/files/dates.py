"""Settles whether a history's dates begin with the day or the month."""

import re
from typing import Any, Literal

from streamdbn.errors import EvidenceError, shown
from streamdbn.ingest.spelled_times import standard_time

Order = Literal["day_first", "month_first"]

_EITHER_ORDER = re.compile(r"\n *(?:[A-Za-z]{3,9},? )?(\d\d?)[./-] ?(\d\d?)[./-] ?\d{4}\b.*")


class Dates:
    """Owns the order of day and month: the one given, or else the one that a date proves, such as 31/01/2026.

    A date that could be either is an error, unless it is `patient`. It then guesses, and its owner must `conclude`.
    """

    def __init__(self, order: Order | None, patient: bool = False) -> None:
        self.order = order
        self.guessed: EvidenceError | None = None
        self._patient = patient
        self._given = order is not None
        self._proofs: dict[Order, str] = {}

    def standard(self, values: list[Any], file: str) -> list[Any]:
        """Such dates become ISO 8601. One that cannot be read stays as it is, to be rejected with its record."""
        try:
            text = "\n" + "\n".join(values)
        except TypeError:
            text = "".join(f"\n{value}" for value in values if isinstance(value, str))
        if not _EITHER_ORDER.search(text):
            return values
        if not self._given:
            self._prove(text, file)
        order = self.order or "day_first"
        return [(isinstance(value, str) and standard_time(value, order)) or value for value in values]

    def conclude(self) -> None:
        if self.guessed and not self.order:
            raise self.guessed

    def _prove(self, text: str, file: str) -> None:
        doubtful = None
        for found in _EITHER_ORDER.finditer(text):
            first = int(found[1])
            second = int(found[2])
            if min(first, second) <= 12 < max(first, second):
                self._proofs.setdefault("day_first" if first > second else "month_first", found[0].strip())
            elif first != second and max(first, second) <= 12:
                doubtful = doubtful or found[0].strip()
        if len(self._proofs) > 1:
            raise _unclear(file, *self._proofs.values())
        self.order = next(iter(self._proofs), None)
        if doubtful and not self.order:
            self.guessed = self.guessed or _unclear(file, doubtful)
            if not self._patient:
                raise self.guessed


def _unclear(file: str, *dates: str) -> EvidenceError:
    return EvidenceError(
        f"{file} has {' and '.join(map(shown, dates))}, so it is not clear whether the day or the month comes first. "
        "Set `file.dates` to `day_first` or `month_first`."
    )
