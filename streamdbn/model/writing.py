"""An outline and its learned distributions, as the mapping that a model file holds."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamdbn.model.distributions import Distribution
from streamdbn.model.formats.conversion import Entry
from streamdbn.model.outline import Outline, Place
from streamdbn.model.schema import DistributionEntry


def completed(
    outline: Outline, learned: Mapping[Place, Distribution], ranges: Mapping[str, tuple[float, float]]
) -> dict[str, Any]:
    """Whatever was not learned is as the user wrote it."""
    variables = {name: _variable(outline, name, learned) for name in outline.model.variables}
    for name, bounds in ranges.items():
        variables[name]["valid"] = list(bounds)
    groups = {"groups": outline.file.groups} if outline.file.groups else {}
    return {"name": outline.model.name, **groups, "variables": variables}


def _variable(outline: Outline, name: str, learned: Mapping[Place, Distribution]) -> Entry:
    given = outline.file.variables[name]
    variable = outline.model.variables[name]
    entry = given.model_dump(
        exclude_unset=True, by_alias=True, exclude={"initial", "left_to_right", *DistributionEntry.model_fields}
    )
    if "valid" in entry:
        entry["valid"] = [bound if math.isfinite(bound) else None for bound in variable.valid]
    implied = [None] * (len(variable.distributions) - 1 - len(given.initial))
    sources = [*given.initial, *implied, given]
    distributions = []
    for age, (stand_in, source) in enumerate(zip(variable.distributions, sources, strict=False)):
        if source and (name, age) not in learned:
            distributions.append(_as_given(source))
        else:
            distributions.append(learned.get((name, age), stand_in).written(stand_in, variable.states))
    if len(distributions) > 1:
        entry["initial"] = distributions[:-1] if len(distributions) > 2 else distributions[0]
    return (
        ({"states": entry["states"]} if variable.discrete else {})
        | (distributions[-1] if distributions else {})
        | entry
    )


def _as_given(source: DistributionEntry) -> Entry:
    entry = source.model_dump(
        exclude_unset=True, exclude_none=True, include=set(DistributionEntry.model_fields) - {"learn"}
    )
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
