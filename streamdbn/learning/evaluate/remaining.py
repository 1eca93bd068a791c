"""How many slices each machine still had to live when its history stopped."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.config.learning import Learn
from streamdbn.documents import read_bytes
from streamdbn.errors import EvidenceError, listed, shown
from streamdbn.learning.history.endings import ended
from streamdbn.learning.history.histories import Ending, Histories

Remaining = Mapping[Any, Any] | Sequence[Any] | str | PathLike[str]
Lives = dict[str, float] | list[float]  # by entity, or in their order

_FORMS = "Give one whole number of slices to a line, in the order of the entities, or each after its entity's name."
_NOT_NUMBERS = ("nan", "na", "inf", "null", "none")


def read_remaining(given: Remaining) -> Lives:
    if isinstance(given, str | PathLike):
        return _read_file(Path(given))
    if isinstance(given, Mapping):
        return {
            str(entity): _slices(value, f"The remaining life of {shown(entity)}") for entity, value in given.items()
        }
    if not isinstance(given, Iterable):
        raise EvidenceError(f"Found {shown(given)} for the remaining lives. Pass a path, a sequence or a mapping.")
    return [_slices(value, f"Remaining life {k}") for k, value in enumerate(given, 1)]


def lives_left(learn: Learn, histories: Histories, remaining: Lives | None) -> Floats:
    """Each history's slices from its last to its failure, or NaN."""
    lives = np.where(ended(learn, histories), 0, np.nan)
    if remaining is None:
        return lives
    last_histories = {entity: history for history, entity in enumerate(histories.entities)}
    given = _by_entity(remaining, list(last_histories))
    for entity, history in last_histories.items():
        if entity in given:
            lives[history] = given[entity]
        elif histories.endings[history] != Ending.RESET:
            lives[history] = np.nan
    return lives


def _by_entity(remaining: Lives, entities: list[str]) -> dict[str, float]:
    """`entities` are in the order of their first records."""
    if isinstance(remaining, list):
        if len(remaining) != len(entities):
            raise EvidenceError(
                f"There are {len(remaining):,} remaining lives, but the history has {len(entities):,} entities. "
                f"{_FORMS}"
            )
        return dict(zip(entities, remaining, strict=True))
    if unknown := sorted(remaining.keys() - set(entities)):
        raise EvidenceError(
            f"There is a remaining life for {listed(map(shown, unknown), 5)}, which the history lacks. Its entities "
            f"are {listed(map(shown, entities), 5)}. Spell them alike, or remove those lives."
        )
    return remaining


class _Row(NamedTuple):
    line: int
    entity: str  # empty if the file names none
    value: str

    @property
    def is_header(self) -> bool:
        return bool(re.match(r"[^\W\d]", self.value)) and self.value.lower() not in _NOT_NUMBERS


def _read_file(path: Path) -> Lives:
    data = read_bytes(path, EvidenceError)
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise EvidenceError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    rows = list(_rows(text, path))
    if rows and rows[0].is_header:
        del rows[0]
    if not rows:
        raise EvidenceError(f"{path} holds no remaining lives. {_FORMS}")
    lives = [_slices(row.value, f"{path}, line {row.line}: the remaining life") for row in rows]
    names = [row.entity for row in rows]
    if not any(names):
        return lives
    if not all(names):
        raise EvidenceError(f"{path} names only some entities. {_FORMS}")
    commonest, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise EvidenceError(f"{path} gives {shown(commonest)} more than one remaining life. Keep one of them.")
    return dict(zip(names, lives, strict=True))


def _rows(text: str, path: Path) -> Iterator[_Row]:
    lines = [line.strip(" ") for line in text.splitlines()]
    first_line = text.lstrip().partition("\n")[0]
    separator = next((mark for mark in "\t;," if mark in first_line), " ")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = list(filter(None, map(str.strip, row)))
            if len(cells) > 2:
                raise csv.Error(f"it has {len(cells)} cells")
            if cells:
                yield _Row(reader.line_num, entity="".join(cells[:-1]), value=cells[-1])
    except csv.Error as error:
        raise EvidenceError(f"{path}, line {reader.line_num}: {error}. {_FORMS}") from None


def _slices(value: object, place: str) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = np.nan
    if not (0 <= number <= limits.STEP and number.is_integer()):
        raise EvidenceError(f"{place} is {shown(value)}. {_FORMS}")
    return number
