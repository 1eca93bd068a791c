"""Settles what each variable is for, from its keys and the arcs."""

from collections.abc import Mapping, Sequence

import networkx as nx

from streamdbn.model.distributions import Distribution
from streamdbn.model.network import Role
from streamdbn.model.schema import VariableEntry


class Roles:
    def __init__(self, entries: Mapping[str, VariableEntry], distributions: Mapping[str, Sequence[Distribution]]):
        self._entries = entries
        self._arcs: nx.DiGraph[str] = nx.DiGraph()
        self._arcs.add_nodes_from(entries)
        self._has_inputs = set()
        self._remembered: set[str] = set()  # those that are a parent at a lag
        for name, by_age in distributions.items():
            for distribution in by_age:
                self._arcs.add_edges_from((parent.name, name) for parent in distribution.parents)
                self._remembered.update(node.name for node in distribution.inputs if node.lag)
                if distribution.inputs:
                    self._has_inputs.add(name)
        childless = [name for name in self._has_inputs if not self._arcs[name]]
        layers = nx.bfs_layers(self._arcs.reverse(copy=False), childless)
        self._above_childless = {name for layer in layers for name in layer}

    def role(self, name: str) -> Role:
        entry = self._entries[name]
        has_children = bool(self._arcs[name])
        if entry.regime:
            return Role.REGIME
        if entry.covariate:
            return Role.COVARIATE
        if not entry.states:
            return Role.LINKED if has_children or entry.static or name in self._has_inputs else Role.SENSOR
        if has_children:
            return Role.HIDDEN
        return Role.ATTRIBUTE if entry.static else Role.SENSOR

    def latent(self, name: str) -> bool:
        """Unless the file says: a static number, or one that carries over and shows in a variable with no children."""
        entry = self._entries[name]
        if self.role(name) is not Role.LINKED:
            return False
        if entry.hidden is not None:
            return entry.hidden
        if entry.model_fields_set & {"valid", "missing", "feature"}:
            return False
        return entry.static or (name in self._remembered and name in self._above_childless)
