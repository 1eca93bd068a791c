"""An outline and its learned laws, as the mapping that a model file holds."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.model.formats.conversion import Entry, law_entry
from streamdbn.model.network import Density, Law, Table, Variable
from streamdbn.model.outline import Outline, Place
from streamdbn.model.schema import LawEntry

_DIGITS = 7
_MOST_LISTED_STATES = 8


def completed(
    outline: Outline, learned: Mapping[Place, Law], ranges: Mapping[str, tuple[float, float]]
) -> dict[str, Any]:
    """Whatever was not learned is as the user wrote it."""
    variables = {name: _variable(outline, name, learned) for name in outline.model.variables}
    for name, bounds in ranges.items():
        variables[name]["valid"] = list(bounds)
    return {"name": outline.model.name, "variables": variables}


def _variable(outline: Outline, name: str, learned: Mapping[Place, Law]) -> Entry:
    given, variable = outline.file.variables[name], outline.model.variables[name]
    entry = given.model_dump(
        exclude_unset=True, by_alias=True, exclude={"initial", "left_to_right", *LawEntry.model_fields}
    )
    if "valid" in entry:
        entry["valid"] = [bound if math.isfinite(bound) else None for bound in variable.valid]
    implied = [None] * (len(variable.laws) - 1 - len(given.initial))
    sources = [*given.initial, *implied, given]
    laws = [
        _as_given(source)
        if source and (name, age) not in learned
        else _law(variable, learned.get((name, age), law), law)
        for age, (law, source) in enumerate(zip(variable.laws, sources, strict=False))
    ]
    if len(laws) > 1:
        entry["initial"] = laws[:-1] if len(laws) > 2 else laws[0]
    return ({"states": entry["states"]} if variable.discrete else {}) | (laws[-1] if laws else {}) | entry


def _as_given(source: LawEntry) -> Entry:
    entry = source.model_dump(exclude_unset=True, exclude_none=True, include=set(LawEntry.model_fields) - {"learn"})
    return {key: value if key == "parents" else _typed(value) for key, value in entry.items()}


def _typed(nested: Any) -> Any:
    """YAML's numbers are read as text."""
    if isinstance(nested, Mapping):
        return {key: value if key == "absent" else _typed(value) for key, value in nested.items()}
    if isinstance(nested, list | tuple | np.ndarray) and getattr(nested, "ndim", True):
        return list(map(_typed, nested))
    with contextlib.suppress(ValueError):
        return int(str(nested))
    return float(nested)


def _law(variable: Variable, law: Law, before: Law) -> Entry:
    if isinstance(law, Table):
        sparse = len(variable.states) > _MOST_LISTED_STATES and (law.probabilities == 0).mean() > 0.5
        return law_entry(law.parents, table=_rows(law.probabilities, variable.states if sparse else None))
    assert isinstance(before, Density)
    decimals = _DIGITS - 1 - math.floor(math.log10(law.scale.min()))
    mean = law.mean if law.mean is before.mean else np.vectorize(lambda x: round(float(x), decimals))(law.mean)
    scale = _shared(law.scale if law.scale is before.scale else _rounded(law.scale))
    if law.df is None:
        return law_entry(law.parents, gaussian={"mean": mean.tolist(), "sd": scale})
    df = _shared(law.df if law.df is before.df else _rounded(law.df))
    return law_entry(law.parents, student_t={"mean": mean.tolist(), "scale": scale, "df": df})


def _rows(table: Floats, keys: tuple[str, ...] | None) -> object:
    if table.ndim > 1:
        return [_rows(part, keys) for part in table]
    if keys is None:
        return _rounded(table).tolist()
    return dict(zip([keys[k] for k in np.flatnonzero(table)], _rounded(table[table > 0]).tolist(), strict=True))


def _rounded(numbers: Floats) -> Floats:
    return np.array([float(f"{number:.{_DIGITS}g}") for number in numbers.flat]).reshape(numbers.shape)


def _shared(numbers: Floats) -> object:
    return float(numbers.flat[0]) if np.ptp(numbers) == 0 else numbers.tolist()
