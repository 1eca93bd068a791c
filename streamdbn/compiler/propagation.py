"""Thrifty propagation (Wu 2005) with Shafer-Shenoy messages, as terms to be run later.

A message is made only when a query needs it, and is kept until a factor behind it changes. One with no evidence behind
it is a constant: those are Wu's calibration without evidence. Nothing is divided by a separator, so evidence may cross
an edge any number of times.
"""

import copy
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from streamdbn.compiler.contraction import Contractor
from streamdbn.compiler.junction_tree import JunctionTree, Scope
from streamdbn.compiler.terms import Term
from streamdbn.model import Node

Edge = tuple[int, int]


class Message(NamedTuple):
    source: int
    target: int
    term: Term


class Propagation:
    def __init__(self, tree: JunctionTree, contractor: Contractor, factors: Iterable[Term]) -> None:
        self.tree = tree
        self.contractor = contractor
        self.passed: list[Message] = []  # the messages that depend on evidence, in the order of their making
        self._factors: list[tuple[Term, ...]] = [() for _ in tree.cliques]
        self._messages: dict[Edge, Term | None] = {}
        for factor in factors:
            self.enter(factor)

    def fork(self) -> "Propagation":
        """A copy that starts with every message made so far."""
        twin = copy.copy(self)
        twin.passed = []
        twin._factors = list(self._factors)
        twin._messages = dict(self._messages)
        return twin

    def enter(self, factor: Term) -> None:
        host = self.tree.host(factor.scope)
        self._factors[host] += (factor,)
        outward = [(host, other) for other in self.tree.neighbours[host]] if self._messages else []
        while outward:
            source, target = edge = outward.pop()
            if edge in self._messages:
                del self._messages[edge]
                outward += [(target, other) for other in self.tree.neighbours[target] if other != source]

    def joint(self, scope: Scope) -> Term:
        """The unnormalised table over `scope`. A node outside the host clique rides along the messages to it."""
        root = self.tree.host(scope)
        riders: dict[Edge, list[Node]] = defaultdict(list)
        for node in scope:
            if node not in self.tree.cliques[root]:
                path = self.tree.path(self.tree.host([node]), root)
                for edge in pairwise(path):
                    riders[edge].append(node)
        widened: dict[Edge, Term | None] = {}
        for edge in self._missing(root, riders):
            factors = self._gathered(*edge, widened)
            term = (
                self.contractor.contract(factors, [*self.tree.separator(*edge), *riders.get(edge, ())])
                if factors
                else None
            )
            (widened if edge in riders else self._messages)[edge] = term
            if term and not term.constant:
                self.passed.append(Message(*edge, term))
        return self.contractor.contract(self._gathered(root, -1, widened), scope)

    def _missing(self, root: int, riders: dict[Edge, list[Node]]) -> list[Edge]:
        """The edges toward `root` that need a message, farthest first."""
        edges = []
        frontier = [(other, root) for other in self.tree.neighbours[root]]
        while frontier:
            source, target = edge = frontier.pop()
            if edge not in self._messages or edge in riders:
                edges.append(edge)
                frontier += [(other, source) for other in self.tree.neighbours[source] if other != target]
        return edges[::-1]

    def _gathered(self, clique: int, excepted: int, widened: dict[Edge, Term | None]) -> list[Term]:
        edges = [(other, clique) for other in self.tree.neighbours[clique] if other != excepted]
        incoming = (widened[edge] if edge in widened else self._messages[edge] for edge in edges)
        return [*self._factors[clique], *filter(None, incoming)]
