"""What one reading of a history has counted and said, over all of its files."""

import logging
from collections import Counter

from streamdbn import limits
from streamdbn.errors import EvidenceError

log = logging.getLogger("streamdbn")

_NAMED_FOR_EACH_VARIABLE = 5


class Findings:
    """Owns the account of cells that could not be read, and sees that no warning is given twice."""

    def __init__(self, counts: Counter[str]) -> None:
        self.counts = counts
        self.usable: set[str] = set()  # the variables that have had a reading
        self._unreadable: dict[str, dict[str, str]] = {}  # by variable and cause: the file in which it was first met
        self._said: set[str] = set()

    def is_new(self, subject: str) -> bool:
        """Whether a warning about this is due. After very many, none is."""
        if subject in self._said or len(self._said) >= limits.UNKNOWN_FIELDS:
            return False
        self._said.add(subject)
        return True

    def warn_once(self, message: str) -> None:
        if self.is_new(message):
            log.warning("%s", message)

    def note_unreadable(self, variable: str, cause: str, file: str, line: int) -> None:
        self.counts["unreadable_readings"] += 1
        causes = self._unreadable.setdefault(variable, {})
        if cause not in causes and len(causes) < _NAMED_FOR_EACH_VARIABLE:
            causes[cause] = file
            log.warning("A reading counts as missing, first at line %s of %s: %s", line, file, cause)

    def conclude(self) -> None:
        """A bad cell is a missing reading, but a column of nothing else has been misunderstood."""
        for variable, causes in self._unreadable.items():
            if variable not in self.usable:
                cause, file = next(iter(causes.items()))
                raise EvidenceError(f"No cell for {variable} in {file} holds a reading. {cause}")
