"""Reads a list of parents, in which a group's name stands for its members."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streamdbn import limits
from streamdbn.errors import ModelError, shown, suggest
from streamdbn.model.nodes import Node
from streamdbn.model.schema import ModelFile, VariableEntry
from streamdbn.model.tables import Axis


class Term(NamedTuple):
    """One continuous item of `parents`, and so one key of `weights`."""

    written: Node
    inputs: tuple[Node, ...]

    @property
    def is_group(self) -> bool:
        return self.inputs != (self.written,)


class Parents(NamedTuple):
    written: tuple[Node, ...]  # as the file lists them
    discrete: tuple[Node, ...]
    axes: tuple[Axis, ...]  # the states of each discrete parent
    terms: tuple[Term, ...]

    @property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(node for term in self.terms for node in term.inputs)


def with_members(file: ModelFile) -> ModelFile:
    """An entry under a group's name becomes the entry of each member that has none of its own."""
    entries: dict[str, VariableEntry] = {}
    for name, entry in file.variables.items():
        if name in file.groups:
            entries |= {member: entry for member in file.groups[name] if member not in file.variables}
        else:
            entries[name] = entry
        if len(entries) > limits.VARIABLES:
            raise ModelError(f"groups: the model has more than {limits.VARIABLES:,} variables. Use fewer members.")
    for group, members in file.groups.items():
        _check_members(members, entries, file.groups, f"groups.{group}")
    return file.model_copy(update={"variables": entries})


def _check_members(
    members: Sequence[str], entries: Mapping[str, VariableEntry], groups: Mapping[str, object], place: str
) -> None:
    for member, count in Counter(members).items():
        if member in groups:
            raise ModelError(f"{place}: {member} is the name of a group. List variables, or rename that group.")
        if member not in entries:
            raise ModelError(f"{place}: the model has no variable {shown(member)}. {suggest(member, entries)}")
        if entries[member].states:
            raise ModelError(f"{place}: {member} is discrete. List only continuous variables.")
        if count > 1:
            raise ModelError(f"{place}: {member} is listed twice. List each member once.")


def read_node(text: str, place: str) -> Node:
    name, at, when = (part.strip() for part in text.partition("@"))
    lag = re.fullmatch(r"t\s*-\s*(\d{1,9})", when)
    if at and not (lag and 1 <= int(lag[1]) <= limits.LAG):
        raise ModelError(f"{place}: cannot read {shown(text)}. Write {name}@t-k, with k from 1 to {limits.LAG}.")
    return Node(name, int(lag[1]) if lag else 0)


def read_parents(child: str, texts: Sequence[str], file: ModelFile, place: str) -> Parents:
    written = tuple(read_node(text, place) for text in texts)
    discrete = []
    terms = []
    for parent in written:
        nodes = _spelled_out(parent, child, file.groups)
        for node in nodes:
            _check_parent(node, file, place)
        if parent.name not in file.groups and file.variables[parent.name].states:
            discrete.append(parent)
        else:
            terms.append(Term(parent, nodes))
    axes = tuple(Axis(str(node), tuple(file.variables[node.name].states or ())) for node in discrete)
    parents = Parents(written, tuple(discrete), axes, tuple(terms))
    for nodes in (written, parents.inputs):
        if repeated := [node for node, count in Counter(nodes).items() if count > 1]:
            raise ModelError(f"{place}: {repeated[0]} is listed twice. List each parent once.")
    if len(discrete) > limits.PARENTS:
        raise ModelError(
            f"{place}: {len(discrete)} discrete parents are past the limit of {limits.PARENTS}. Use fewer."
        )
    if len(parents.inputs) > limits.INPUTS:
        raise ModelError(
            f"{place}: {len(parents.inputs):,} continuous parents are past the limit of {limits.INPUTS:,}. Use fewer "
            "lags, or smaller groups."
        )
    return parents


def _spelled_out(parent: Node, child: str, groups: Mapping[str, Sequence[str]]) -> tuple[Node, ...]:
    """Within one slice a member follows only those before it, which allows any correlation and makes no cycle."""
    members = groups.get(parent.name, [parent.name])
    if parent.name in groups and parent.lag == 0 and child in members:
        members = members[: members.index(child)]
    return tuple(Node(member, parent.lag) for member in members)


def _check_parent(node: Node, file: ModelFile, place: str) -> None:
    if node.name not in file.variables:
        known = [*file.variables, *file.groups]
        raise ModelError(f"{place}: unknown parent {shown(node.name)}. {suggest(node.name, known)}")
    if node.lag and file.variables[node.name].static:
        raise ModelError(f"{place}: {node.name} is static, so it has no earlier value. Write {node.name}, not {node}.")
