"""The keys `fitted` and `shared`, which stand beside a distribution's numbers so that `fit` can fit them again.

Each lists numbers by their keys in the file: `table`, `mean`, `sd`, `scale`, `df`, `weights`, or `weights.PARENT`.
"""

from collections.abc import Iterable

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.errors import ModelError, shown, suggest
from streamdbn.model.distributions import Density, Distribution, Table
from streamdbn.model.formats.conversion import Entry
from streamdbn.model.nodes import Node
from streamdbn.model.schema import DistributionEntry
from streamdbn.model.unknowns import Part, Unknown


def parts_by_key(distribution: Distribution) -> dict[str, frozenset[Part]]:
    """A key comes before any that names only some of its parts."""
    if not isinstance(distribution, Density):
        return {"table": frozenset({"table"})}
    keys: dict[str, Iterable[Part]] = {parameter.key: [name] for name, parameter in distribution.PARAMETERS.items()}
    keys["weights"] = distribution.inputs
    keys |= {f"weights.{term.written}": term.inputs for term in distribution.terms}
    keys |= {f"weights.{node}": [node] for node in distribution.inputs}
    return {key: frozenset(parts) for key, parts in keys.items()}


def all_parts(distribution: Distribution) -> frozenset[Part]:
    return frozenset().union(*parts_by_key(distribution).values())


def numbers_of(distribution: Distribution, part: Part) -> Floats:
    if isinstance(distribution, Table):
        return distribution.probabilities
    assert isinstance(distribution, Density)
    if isinstance(part, Node):
        return distribution.weights[..., distribution.inputs.index(part)]
    return np.asarray(getattr(distribution, part))


def with_marks(entry: DistributionEntry, distribution: Distribution, unknown: Unknown, place: str) -> Unknown:
    """`unknown`, with what the entry's marks add to it."""
    if not (entry.fitted or entry.shared):
        return unknown
    if isinstance(entry.fitted, bool):
        fitted = all_parts(distribution) if entry.fitted else frozenset()
    else:
        fitted = _named(entry.fitted, distribution, f"{place}.fitted")
    for key in entry.shared:
        _check_shared(key, distribution, f"{place}.shared")
    return unknown._replace(
        learned=unknown.learned | fitted,
        fitted=fitted - unknown.absent,
        shared=unknown.shared | _named(entry.shared, distribution, f"{place}.shared"),
    )


def _named(keys: list[str], distribution: Distribution, place: str) -> frozenset[Part]:
    known = parts_by_key(distribution)
    for key in keys:
        if key not in known:
            raise ModelError(f"{place}: this distribution has no {shown(key)}. {suggest(key, known)}")
    return frozenset().union(*(known[key] for key in keys))


def _check_shared(key: str, distribution: Distribution, place: str) -> None:
    for part in _named([key], distribution, place):
        if part == "table" or (part == "mean" and not distribution.inputs):
            raise ModelError(f"{place}: with one `{key}` for all states, its parents would have no effect. Remove it.")
        numbers = numbers_of(distribution, part)
        if not np.allclose(numbers, numbers.flat[0], rtol=1e-6, atol=0):
            raise ModelError(
                f"{place}: `{key}` differs between the parents' states. Write one number, or take it out of `shared`."
            )


def written_marks(distribution: Distribution, unknown: Unknown) -> Entry:
    """The marks of a distribution whose unknown numbers have just been learned."""
    everything = unknown.learned == all_parts(distribution)
    marks: Entry = {"fitted": True if everything else _keys(unknown.learned, distribution)}
    if unknown.shared:
        marks["shared"] = _keys(unknown.shared, distribution)
    return marks


def _keys(parts: frozenset[Part], distribution: Distribution) -> list[str]:
    keys = []
    for key, named in parts_by_key(distribution).items():
        if named and named <= parts:
            keys.append(key)
            parts -= named
    return keys
