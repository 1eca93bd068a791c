"""Nested lists and mappings from a model file to checked arrays. A fault is named by the parent states of its row."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats
from streamdbn.documents import as_name
from streamdbn.errors import ModelError, listed, shown, suggest

_ROW_TOLERANCE = 1e-3


class Axis(NamedTuple):
    label: str
    states: tuple[str, ...]


def _where(axes: Sequence[Axis], position: int) -> str:
    """Names the cell at a flat position."""
    if not axes:
        return ""
    indices = np.unravel_index(position, [len(axis.states) for axis in axes])
    return " for " + ", ".join(f"{axis.label}={axis.states[i]}" for axis, i in zip(axes, indices, strict=True))


def _number(value: object) -> float:
    try:
        return np.nan if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return np.nan


def by_key(given: Mapping[Any, object], keys: Sequence[str], place: str, meaning: str) -> list[Any]:
    """The value of each of `keys`, or None. Any other key is an error, and so is an empty value."""
    values = dict.fromkeys(keys)
    for key, value in given.items():
        if (name := as_name(key)) not in values:
            raise ModelError(f"{place}: {shown(key)} is not {meaning}. {suggest(str(name), keys)}")
        if value is None:
            raise ModelError(f"{place}: {name} has no value. Write one.")
        values[name] = value
    return list(values.values())


def _in_order(given: Mapping[Any, object], axis: Axis, place: str, omitted: float | None) -> list[object]:
    entries = by_key(given, axis.states, place, f"a state of {axis.label}")
    for state, entry in zip(axis.states, entries, strict=True):
        if entry is None and omitted is None:
            raise ModelError(f"{place}: there is no entry for {axis.label}={state}. Add one.")
    return [omitted if entry is None else entry for entry in entries]


def read_array(nested: object, axes: Sequence[Axis], place: str, omitted: float | None = None) -> Floats:
    """Each level is a list, or a mapping keyed by state. `omitted` fills in for states that the last level leaves out.

    Checks one level at a time, so that YAML aliases cannot expand beyond the expected size.
    """
    level = [nested.tolist() if isinstance(nested, np.ndarray) else nested]
    for depth, axis in enumerate(axes):
        deeper: list[object] = []
        for position, entry in enumerate(level):
            if isinstance(entry, Mapping):
                here = place + _where(axes[:depth], position)
                entry = _in_order(entry, axis, here, omitted if depth == len(axes) - 1 else None)
            if not isinstance(entry, list | tuple) or len(entry) != len(axis.states):
                shape = " x ".join(str(len(each.states)) for each in axes)
                raise ModelError(
                    f"{place}: wrong shape: found {shown(entry)}{_where(axes[:depth], position)}, where "
                    f"{len(axis.states)} entries belong, one for each state of {axis.label}. "
                    f"Give it the shape {shape} ({listed(each.label for each in axes)}), outermost first."
                )
            deeper += entry
        level = deeper
    numbers = np.array([_number(entry) for entry in level])
    if not np.isfinite(numbers).all():
        position = int(np.isfinite(numbers).argmin())
        raise ModelError(f"{place}: found {shown(level[position])}{_where(axes, position)}. Write one finite number.")
    return numbers.reshape([len(axis.states) for axis in axes])


def require(holds: NDArray[np.bool_], numbers: Floats, axes: Sequence[Axis], place: str, remedy: str) -> None:
    if not holds.all():
        position = int(holds.argmin())
        raise ModelError(f"{place}: found {numbers.flat[position]:g}{_where(axes, position)}. {remedy}")


def read_probabilities(nested: object, axes: Sequence[Axis], place: str) -> Floats:
    """A table whose last axis is the variable's own, with each row rescaled to sum to 1."""
    table = read_array(nested, axes, place, omitted=0)
    require((table >= 0) & (table <= 1 + _ROW_TOLERANCE), table, axes, place, "Write a probability from 0 to 1.")
    sums = table.sum(axis=-1, keepdims=True)
    near_one = np.abs(sums - 1) <= _ROW_TOLERANCE + 1e-12
    if not near_one.all():
        position = int(near_one.argmin())
        raise ModelError(
            f"{place}: the row{_where(axes[:-1], position)} sums to {sums.flat[position]:.6g}, not 1. "
            f"Make its probabilities sum to 1, within {_ROW_TOLERANCE:g}."
        )
    rescaled: Floats = table / sums
    return rescaled
