"""Passing the interface through several linkages (Xiang, Definition 2 and section 8).

A belief is then one table for the first linkage and, for each other, a table conditional on the nodes that it shares
with its parent. That is exact only while the belief really factorises so, which `independent_clusters` alone ensures.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from networkx.utils import UnionFind

from streamdbn.compiler.junction_tree import JunctionTree, Scope, Sizes, build_tree, scope_of
from streamdbn.compiler.sectioning import interface_after
from streamdbn.errors import ConfigError, listed
from streamdbn.model import Model, Node


class Linkage(NamedTuple):
    nodes: Scope
    given: Scope


def linkage_tree(interface: Scope, clusters: Sequence[Scope], sizes: Sizes) -> tuple[Linkage, ...]:
    """Linkages that cover the interface, parents first. Clusters that form a loop are widened to form a tree."""
    if not clusters:
        return (Linkage(interface, ()),)
    present = set(interface)
    parts = [tuple(node for node in cluster if node in present) for cluster in clusters]
    tree = build_tree([*parts, *((node,) for node in interface)], sizes)
    return tuple(
        Linkage(clique, tree.separator(index, tree.parents[index]) if index else ())
        for index, clique in enumerate(tree.cliques)
    )


def all_interface_nodes(model: Model) -> Scope:
    return scope_of(node for age in range(model.steady_age) for node in interface_after(model, (), age))


def independent_clusters(model: Model) -> tuple[Scope, ...]:
    """The interface of each subsystem that meets the others through static variables alone, with those variables.

    Every table and every reading lies within one subsystem, so summing out the past never couples two of them.
    """
    static = {name for name, variable in model.variables.items() if variable.static and variable.discrete}
    shared = static.union(model.covariates)
    subsystems = UnionFind(model.variables)
    for name, variable in model.variables.items():
        subsystems.union(
            name,
            *({parent.name for distribution in variable.distributions for parent in distribution.parents} - shared),
        )
    clusters: dict[str, set[Node]] = defaultdict(set)
    for node in all_interface_nodes(model):
        clusters[subsystems[node.name]].add(node)
    for name, variable in model.variables.items():
        clusters[subsystems[name]].update(
            p for distribution in variable.distributions for p in distribution.parents if p.name in static
        )
    return tuple(sorted({scope_of(cluster) for cluster in clusters.values() if cluster}))


def clusters_by_definition(tree: JunctionTree, interface: Scope) -> tuple[Scope, ...]:
    """Definition 2: cliques that share a node outside the interface are united, and all such nodes removed."""
    inside = set(interface)
    united = UnionFind(range(len(tree.cliques)))
    for child, parent in enumerate(tree.parents[1:], 1):
        if not inside.issuperset(tree.separator(child, parent)):
            united.union(child, parent)
    groups = (scope_of(n for index in group for n in tree.cliques[index] if n in inside) for group in united.to_sets())
    return tuple(sorted(set(filter(None, groups))))


def clusters_by_name(model: Model, clusters: Sequence[Iterable[str]]) -> tuple[Scope, ...]:
    """The user's clusters. Each takes every lag of its variables that the interface holds."""
    lags = defaultdict(list)
    for node in all_interface_nodes(model):
        lags[node.name].append(node)
    names = [model.published(cluster, ConfigError) for cluster in clusters]
    if uncovered := sorted(set(lags).difference(*names)):
        raise ConfigError(
            f"inference.clusters: the next slice depends on {listed(uncovered)}, which no cluster holds. Add them "
            "to one."
        )
    return tuple(scope_of(node for name in cluster for node in lags.get(name, [Node(name)])) for cluster in names)
