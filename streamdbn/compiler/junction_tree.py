"""Junction trees. Clique 0 is the root, and a clique's parent comes before it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import networkx as nx

from streamdbn.compiler.triangulation import elimination_order
from streamdbn.model import Node

Scope = tuple[Node, ...]
Sizes = Mapping[Node, int]


def scope_of(nodes: Iterable[Node]) -> Scope:
    """Nodes in their one canonical order, which depends on neither the model file's order nor on hashing."""
    return tuple(sorted(set(nodes)))


def cells(scope: Iterable[Node], sizes: Sizes) -> int:
    return math.prod(sizes[node] for node in scope)


@dataclass(frozen=True, eq=False)
class JunctionTree:
    cliques: tuple[Scope, ...]
    parents: tuple[int, ...]  # -1 for the root
    sizes: Sizes

    @cached_property
    def state_space(self) -> int:
        return sum(cells(clique, self.sizes) for clique in self.cliques)

    @cached_property
    def largest(self) -> Scope:
        return max(self.cliques, key=lambda clique: cells(clique, self.sizes))

    @cached_property
    def neighbours(self) -> list[list[int]]:
        linked: list[list[int]] = [[] for _ in self.cliques]
        for child, parent in enumerate(self.parents[1:], 1):
            linked[child].append(parent)
            linked[parent].append(child)
        return linked

    @cached_property
    def _holders(self) -> dict[Node, list[int]]:
        holders = defaultdict(list)
        for index, clique in enumerate(self.cliques):
            for node in clique:
                holders[node].append(index)
        return holders

    def separator(self, first: int, second: int) -> Scope:
        return tuple(node for node in self.cliques[first] if node in self.cliques[second])

    def host(self, scope: Iterable[Node]) -> int:
        """The clique nearest the root that holds `scope`. If none holds it all, one that holds a part."""
        return max((self._holders[node][0] for node in scope), default=0)

    def path(self, start: int, end: int) -> list[int]:
        outward = [start]
        inward = [end]
        while outward[-1] != inward[-1]:
            deeper = outward if outward[-1] > inward[-1] else inward
            deeper.append(self.parents[deeper[-1]])
        return outward + inward[-2::-1]


def build_tree(complete: Iterable[Scope], sizes: Sizes, root: Scope = (), effort: int = 0) -> JunctionTree:
    """A tree in which each of the scopes in `complete` lies within a clique, and `root` within the first."""
    scopes = [*complete, root]
    nodes = scope_of(node for scope in scopes for node in scope)
    number = {node: index for index, node in enumerate(nodes)}
    neighbours: list[set[int]] = [set() for _ in nodes]
    for scope in scopes:
        vertices = {number[node] for node in scope}
        for vertex in vertices:
            neighbours[vertex] |= vertices - {vertex}
    order = elimination_order(neighbours, [sizes[node] for node in nodes], effort)
    cliques, tree = _clique_tree(neighbours, order)
    top = next(index for index, clique in enumerate(cliques) if {number[node] for node in root} <= clique)
    children = _children(cliques, tree, top)
    visited = [top]
    parents = [-1]
    for position, index in enumerate(visited):
        visited.extend(children[index])
        parents += [position] * len(children[index])
    return JunctionTree(tuple(scope_of(nodes[v] for v in cliques[index]) for index in visited), tuple(parents), sizes)


def _clique_tree(neighbours: list[set[int]], order: Sequence[int]) -> tuple[list[set[int]], "nx.Graph[int]"]:
    rank = {vertex: position for position, vertex in enumerate(order)}
    later = [{other for other in linked if rank[other] > rank[vertex]} for vertex, linked in enumerate(neighbours)]
    successor = {}
    for vertex in order:
        if later[vertex]:
            successor[vertex] = min(later[vertex], key=rank.__getitem__)
            later[successor[vertex]] |= later[vertex] - {successor[vertex]}
    cliques: list[set[int]] = [set()]
    tree: nx.Graph[int] = nx.empty_graph(1)
    home: dict[int, int] = {}
    for vertex in reversed(order):
        home[vertex] = home[successor[vertex]] if vertex in successor else 0
        if cliques[home[vertex]] != later[vertex]:
            tree.add_edge(home[vertex], len(cliques))
            home[vertex] = len(cliques)
            cliques.append(set(later[vertex]))
        cliques[home[vertex]].add(vertex)
    return cliques, tree


def _children(cliques: list[set[int]], tree: "nx.Graph[int]", top: int) -> dict[int, list[int]]:
    """Hangs each clique as near the root as it can go.

    Cliques with the same separator form a binary tree. As a star, the messages out to n of them would cost n squared.
    """
    first_holder = dict.fromkeys(cliques[top], (0, top))
    siblings: dict[frozenset[int], list[int]] = {}
    children: dict[int, list[int]] = defaultdict(list)
    for position, (parent, child) in enumerate(nx.bfs_edges(tree, top), 1):
        separator = frozenset(cliques[parent] & cliques[child])
        _, host = max((first_holder[vertex] for vertex in separator), default=(0, top))
        group = siblings.setdefault(separator, [host])
        children[group[(len(group) - 1) // 2]].append(child)
        group.append(child)
        first_holder |= dict.fromkeys(cliques[child] - separator, (position, child))
    return children
