"""Cuts the unrolled network into a chain of subnets, one for each slice (Xiang, sections 6 and 7).

A subnet holds its own slice's tables, except those *advanced* into the subnet before. Advancing none is
forward-interface sectioning; advancing the heads of the temporal arcs is backward-interface sectioning. The interface
is whatever both sides touch. Any variable may be observed in its own slice, so an advanced variable is always in the
interface.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import networkx as nx

from streamdbn.compiler.dummies import Dummy
from streamdbn.compiler.gaussian_blocks import gaussian_blocks, shifted
from streamdbn.compiler.junction_tree import Scope, scope_of
from streamdbn.model import Model, Node, Role


@dataclass(frozen=True)
class Sectioning:
    """Everything that decides what a stored belief means, beside the model's structure."""

    method: str = "forward"
    advanced: tuple[str, ...] = ()
    dummies: tuple[Dummy, ...] = ()
    clusters: tuple[Scope, ...] = ()  # parts of the interface that are kept apart; none for a single linkage
    exact: bool = True


class Family(NamedTuple):
    """A variable's distribution at an age, placed in a subnet. A discrete variable is the last node of `scope`."""

    node: Node
    age: int
    scope: Scope


def _families_of(model: Model, names: Iterable[str], age: int, lag: int) -> list[Family]:
    families = []
    for name in sorted(names):
        variable = model.variables[name]
        if distribution := variable.distribution_at(age):
            scope = (*distribution.axes, Node(name)) if variable.discrete else distribution.axes
            families.append(Family(Node(name, lag), age, shifted(model, scope, lag)))
    return families


def subnet_families(model: Model, advanced: Iterable[str], age: int) -> list[Family]:
    own = set(model.variables) - set(advanced if age else ())
    return _families_of(model, own, age, 0) + _families_of(model, advanced, age + 1, -1)


def interface_after(model: Model, advanced: tuple[str, ...], age: int) -> Scope:
    """The nodes that the subnet of this age hands to the next."""
    nodes = {Node(name) for name, variable in model.variables.items() if variable.static and variable.discrete}
    nodes.update(node for block in gaussian_blocks(model) for node in block.given(age))
    for family in _families_of(model, advanced, age + 1, -1):
        nodes.update(node for node in family.scope if node.lag < 0)
    for ahead in range(1, model.steady_age + 1):
        names = set(model.variables) - set(advanced if ahead == 1 else ())
        for family in _families_of(model, names, age + ahead, -ahead):
            nodes.update(node for node in family.scope if node.lag >= 0)
    return scope_of(nodes)


def temporal_heads(model: Model) -> tuple[str, ...]:
    """The variables with a parent in an earlier slice. A sensor stays in its own, where a missing one costs nothing."""
    return tuple(
        name
        for name, variable in sorted(model.variables.items())
        if variable.role is Role.HIDDEN and any(axis.lag for axis in variable.distributions[-1].axes)
    )


def lightest_cut(model: Model) -> tuple[str, ...]:
    """The heads to advance for the interface with the fewest states: a minimum vertex cut, by log cardinality."""
    heads = temporal_heads(model)
    forced = set(shifted(model, interface_after(model, heads, model.steady_age), 1))
    graph: nx.DiGraph[object] = nx.DiGraph()
    graph.add_nodes_from(["past", "future"])
    for family in _families_of(model, heads, model.steady_age, 0):
        for node in family.scope:
            # Whole-number capacities keep the flow exact.
            weight = round(1e6 * math.log(len(model.variables[node.name].states)))
            if node.lag == 0 and not model.variables[node.name].static:
                graph.add_edge(family, node)
                graph.add_edge(node, "future", capacity=weight)
            elif node not in forced:
                graph.add_edge("past", node, capacity=weight)
                graph.add_edge(node, family)
    _, (past, _) = nx.minimum_cut(graph, "past", "future")
    return tuple(sorted(family.node.name for family in past if isinstance(family, Family)))
