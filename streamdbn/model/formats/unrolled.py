"""Folds a network with one node for each variable and slice back into a dynamic one. Names say which slice is which."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.errors import ModelError, listed
from streamdbn.model.formats.conversion import Conversion, Entry, distribution_entry, temporal_entry
from streamdbn.model.nodes import Node

# X[0]; T0.X; X0 and Xt; X0 or X_0; X10 or X_10; X_12_45. Of two that explain as many nodes, the earlier is used.
_SPELLINGS = (
    r"(?P<variable>.+)\[(?P<slice>\d{1,9})\]",
    r"T(?P<slice>\d{1,9})\.(?P<variable>.+)",
    r"(?P<variable>.+?)_?(?P<slice>[0t])",
    r"(?P<variable>.+?)(?P<slice>(_\d{1,9}){2})",
    r"(?P<variable>.+?)_?(?P<slice>\d)",
    r"(?P<variable>.+?)_?(?P<slice>\d{1,9})",
)
_EXAMPLES = "X0 and Xt, X_0 and X_1, X[0] and X[1], or T0.X and T1.X"


class FlatNode(NamedTuple):
    states: list[str]
    parents: list[str]
    table: Floats  # the first parent outermost


class _Naming(NamedTuple):
    slices: list[str]  # their labels, in order
    nodes: dict[str, dict[str, str]]  # by variable, then by label

    def explained(self) -> tuple[int, int]:
        """How many nodes belong to variables that are in every slice, and how many such variables there are."""
        whole = sum(len(own) == len(self.slices) > 1 for own in self.nodes.values())
        return whole * len(self.slices), whole


def _naming(spelling: str, names: Iterable[str]) -> _Naming:
    nodes: dict[str, dict[str, str]] = defaultdict(dict)
    for match in filter(None, (re.fullmatch(spelling, name) for name in names)):
        nodes[match["variable"]][match["slice"]] = match.string
    labels = {label for own in nodes.values() for label in own}
    return _Naming(sorted(labels, key=lambda label: (label == "t", [*map(int, re.findall(r"\d+", label))])), nodes)


def _find_slices(names: Iterable[str]) -> dict[str, list[str]]:
    """Each temporal variable's nodes, in the order of time."""
    naming = max((_naming(spelling, names) for spelling in _SPELLINGS), key=_Naming.explained)
    if not any(naming.explained()):
        raise ModelError(
            f"the names of the nodes ({listed(names, 6)}) do not show two or more slices. Name them as {_EXAMPLES}."
        )
    if partial := [n for own in naming.nodes.values() if len(own) < len(naming.slices) for n in own.values()]:
        raise ModelError(
            f"{listed(sorted(partial))}: not in each of the slices {listed(naming.slices)}. Check the spelling, add "
            "the missing nodes, or give a static node a name that does not look like a slice's."
        )
    return {variable: [own[label] for label in naming.slices] for variable, own in naming.nodes.items()}


def fold(name: str, nodes: Mapping[str, FlatNode]) -> Conversion:
    temporal = _find_slices(nodes)
    places = {node: (variable, age) for variable, own in temporal.items() for age, node in enumerate(own)}
    static = [node for node in nodes if node not in places]
    if clashes := [node for node in static if node in temporal]:
        raise ModelError(f"{clashes[0]} has no slice in its name, unlike {temporal[clashes[0]][0]}. Rename one.")
    variables = {
        node: {"states": nodes[node].states, "static": True, **_distribution(node, nodes[node], places)}
        for node in static
    }
    notes = [f"Took these nodes as static, since their names show no slice: {listed(static)}."] if static else []
    for variable, own in temporal.items():
        distributions = [_distribution(node, nodes[node], places) for node in own]
        variables[variable] = temporal_entry(_common_states(own, nodes), distributions)
        if (
            len(distributions) > 2
            and distributions[-1] != distributions[-2]
            and distributions[-1].get("parents") == distributions[-2].get("parents")
        ):
            notes.append(f"The tables of {own[-2]} and {own[-1]} differ. The second holds for every later slice.")
    return Conversion({"name": name, "variables": variables}, notes)


def _common_states(own: list[str], nodes: Mapping[str, FlatNode]) -> list[str]:
    states = nodes[own[0]].states
    if others := [node for node in own if nodes[node].states != states]:
        raise ModelError(
            f"{own[0]} has the states [{listed(states)}], but {others[0]} has [{listed(nodes[others[0]].states)}]. "
            "Give a variable the same states, in the same order, in every slice."
        )
    return states


def _distribution(name: str, node: FlatNode, places: Mapping[str, tuple[str, int]]) -> Entry:
    """Parents are sorted, so that slices that list them in different orders still compare equal."""
    age = places[name][1] if name in places else -1
    parents = [Node(places[each][0], age - places[each][1]) if each in places else Node(each) for each in node.parents]
    for text, parent in zip(node.parents, parents, strict=True):
        if parent.lag < 0:
            raise ModelError(
                f"the arc from {text} to {name} leads to an earlier slice or a static node, which cannot be "
                "represented. Remove it."
            )
    order = sorted(range(len(parents)), key=parents.__getitem__)
    return distribution_entry(sorted(parents), table=np.transpose(node.table, [*order, len(order)]).tolist())
