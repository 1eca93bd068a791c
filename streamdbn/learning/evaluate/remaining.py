"""How many slices each machine still had to live when its history stopped."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from streamdbn import limits
from streamdbn.documents import read_bytes
from streamdbn.errors import EvidenceError, listed, shown

Remaining = Mapping[Any, Any] | Sequence[Any] | str | PathLike[str]

_FORMS = "Give one whole number of slices to a line, in the order of the entities, or each after its entity's name."


def read_remaining(given: Remaining) -> dict[str, float] | list[float]:
    """By entity, or in their order."""
    if isinstance(given, str | PathLike):
        return _read_file(Path(given))
    if isinstance(given, Mapping):
        return {
            str(entity): _slices(value, f"The remaining life of {shown(entity)}") for entity, value in given.items()
        }
    if not isinstance(given, Iterable):
        raise EvidenceError(f"Found {shown(given)} for the remaining lives. Pass a path, a sequence or a mapping.")
    return [_slices(value, f"Remaining life {k}") for k, value in enumerate(given, 1)]


def by_entity(remaining: dict[str, float] | list[float], entities: list[str]) -> dict[str, float]:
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


def _read_file(path: Path) -> dict[str, float] | list[float]:
    data = read_bytes(path, EvidenceError)
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise EvidenceError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    rows = list(_rows(text, path))
    if rows and re.match(r"[^\W\d]", rows[0][2]) and rows[0][2].lower() not in ("nan", "na", "inf", "null", "none"):
        del rows[0]  # a header
    lives = [_slices(value, f"{path}, line {number}: the remaining life") for number, _, value in rows]
    names = [name for _, name, _ in rows]
    if not rows or (any(names) and not all(names)):
        raise EvidenceError(f"{path} {'names only some entities' if rows else 'holds no remaining lives'}. {_FORMS}")
    if any(names) and len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        raise EvidenceError(f"{path} gives {shown(twice)} more than one remaining life. Keep one of them.")
    return dict(zip(names, lives, strict=True)) if any(names) else lives


def _rows(text: str, path: Path) -> Iterator[tuple[int, str, str]]:
    """Each row's line, its name, which may be empty, and its value."""
    lines = [line.strip(" ") for line in text.splitlines()]
    separator = next((mark for mark in "\t;," if mark in text.lstrip().partition("\n")[0]), " ")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = list(filter(None, map(str.strip, row)))
            if len(cells) > 2:
                raise csv.Error(f"it has {len(cells)} cells")
            if cells:
                yield reader.line_num, "".join(cells[:-1]), cells[-1]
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
