"""What every reader of another format gives back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

Entry = dict[str, Any]  # a variable or a distribution, with the keys of a model file


class Conversion(NamedTuple):
    document: object
    notes: Sequence[str] = ()  # what was left out or assumed


def distribution_entry(parents: Sequence[object], **distribution: object) -> Entry:
    return ({"parents": list(map(str, parents))} if parents else {}) | distribution


def temporal_entry(states: Sequence[str], distributions: Sequence[Entry]) -> Entry:
    """`distributions[i]` holds in slice i, and the last one from then on."""
    *initial, steady = distributions
    while initial and initial[-1] == steady:
        initial.pop()
    first = {"initial": initial if len(initial) > 1 else initial[0]} if initial else {}
    return {"states": list(states), **steady, **first}
