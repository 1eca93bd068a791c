"""An outline and its learned distributions, as the mapping that a model file holds, and as that file's text."""

import contextlib
import math
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import yaml

from streamdbn.documents import as_yaml
from streamdbn.errors import printable
from streamdbn.model.distributions import Distribution
from streamdbn.model.formats.conversion import Entry
from streamdbn.model.marks import written_marks
from streamdbn.model.outline import Outline, Place
from streamdbn.model.schema import ChainEntry, DistributionEntry

_COMMENT = "  # "
_WIDTH = 120


def completed(
    outline: Outline, learned: Mapping[Place, Distribution], ranges: Mapping[str, tuple[float, float]]
) -> dict[str, Any]:
    """Whatever was not learned is as the user wrote it. What was is marked, so that it can be learned again."""
    names = [name for name, variable in outline.model.variables.items() if not variable.renews]
    variables = {name: _variable(outline, name, learned) for name in names}
    for name, bounds in ranges.items():
        variables[name]["valid"] = list(bounds)
    sections = outline.file.model_dump(exclude_defaults=True, by_alias=True, exclude={"variables"})
    return {"name": outline.model.name, **sections, "variables": variables}


def model_text(document: Mapping[str, Any], heading: Iterable[str], comments: Mapping[str, str]) -> str:
    """As YAML, with each of `comments` above the variable that it is keyed by."""
    text = as_yaml(document, heading)
    if not comments:
        return text
    lines = text.splitlines(keepends=True)
    for name, line in reversed(_first_lines(text).items()):
        comment = printable(comments.get(name, ""))
        wrapped = textwrap.wrap(comment, _WIDTH - len(_COMMENT), break_on_hyphens=False, break_long_words=False)
        lines[line:line] = [f"{_COMMENT}{each}\n" for each in wrapped]
    return "".join(lines)


def comments_in(text: str) -> dict[str, str]:
    """The lines of comment just above each variable of a valid model file."""
    lines = [line.strip() for line in text.splitlines()]
    comments = {}
    for name, line in _first_lines(text).items():
        first = line
        while first and lines[first - 1].startswith("#"):
            first -= 1
        if first < line:
            comments[name] = " ".join(each.removeprefix("#").strip() for each in lines[first:line])
    return comments


def _first_lines(text: str) -> dict[str, int]:
    """Of each variable, in order."""
    root = yaml.compose(text, yaml.CSafeLoader)
    assert root
    sections = {key.value: value for key, value in root.value}
    entries = sections["variables"].value if "variables" in sections else []
    return {key.value: key.start_mark.line for key, _ in entries}


def _variable(outline: Outline, name: str, learned: Mapping[Place, Distribution]) -> Entry:
    given = outline.file.variables[name]
    variable = outline.model.variables[name]
    entry = given.model_dump(
        exclude_unset=True, by_alias=True, exclude={"initial", "left_to_right", *DistributionEntry.model_fields}
    )
    if given.left_to_right:
        entry["left_to_right"] = _chain(given.left_to_right)
    if "valid" in entry:
        entry["valid"] = [bound if math.isfinite(bound) else None for bound in variable.valid]
    implied = [None] * (len(variable.distributions) - 1 - len(given.initial))
    sources = [*given.initial, *implied, given]
    distributions = []
    for age, (stand_in, source) in enumerate(zip(variable.distributions, sources, strict=False)):
        if (name, age) in learned:
            marks = written_marks(stand_in, outline.unknowns[name, age])
            distributions.append(learned[name, age].written(stand_in, variable.states) | marks)
        elif source:
            distributions.append(_as_given(source))
        else:
            distributions.append(stand_in.written(stand_in, variable.states))
    if len(distributions) > 1:
        entry["initial"] = distributions[:-1] if len(distributions) > 2 else distributions[0]
    states = {"states": entry["states"]} if variable.discrete else {}
    steady = distributions[-1] if distributions else {}
    return states | steady | entry


def _chain(entry: ChainEntry) -> object:
    return entry.model_dump(exclude_defaults=True) or True


def _as_given(source: DistributionEntry) -> Entry:
    entry = source.model_dump(
        exclude_unset=True, exclude_none=True, include=set(DistributionEntry.model_fields) - {"learn", "fitted"}
    )
    return {key: value if key in ("parents", "shared") else _typed(value) for key, value in entry.items()}


def _typed(nested: Any) -> Any:
    """YAML's numbers are read as text."""
    if isinstance(nested, Mapping):
        return {key: value if key == "absent" else _typed(value) for key, value in nested.items()}
    if isinstance(nested, list | tuple | np.ndarray) and getattr(nested, "ndim", True):
        return list(map(_typed, nested))
    with contextlib.suppress(ValueError):
        return int(str(nested))
    return float(nested)
