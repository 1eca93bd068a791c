"""Entities' names in a table, where a spreadsheet or a data frame may have taken them for numbers."""

import re
from typing import Any

from streamdbn.errors import EvidenceError, shown

_WHOLE_FLOAT = re.compile(r"(\d+)\.0")
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d\d")


def entities_in(cells: list[Any], file: str, float32: bool = False) -> list[Any]:
    """7.0 is the entity 7, as pandas writes it in a column that has gaps. A NUL at the end is padding."""
    text = "\n".join(filter(None, cells)) + "\n"
    if ".0\n" not in text and "+" not in text and "\0" not in text:
        return cells
    exact_below = 2**24 if float32 else 2**53
    return [cell and _entity_in(cell.rstrip("\0"), file, exact_below) for cell in cells]


def _entity_in(cell: str, file: str, exact_below: int) -> str:
    whole = _WHOLE_FLOAT.fullmatch(cell)
    if _ROUNDED.fullmatch(cell) or (whole and float(cell) >= exact_below):
        raise EvidenceError(
            f"{file} has the entity {shown(cell)}. A spreadsheet or a column of floats has rounded it, so several "
            "machines may now share one name. Export the column again, as text."
        )
    return whole[1] if whole else cell
