"""Kjaerulff's constrained node elimination, the baseline that Xiang's report argues against. Plain float64 numpy.

Every slice is expanded onto the last, moralised and triangulated with the older nodes first, and made into a new tree.
For models whose variables are all discrete, with no static ones and no lag above 1.
"""

import math
from itertools import combinations

import numpy as np


def _onto(factors, scope):
    labels = {node: k for k, node in enumerate({node for nodes, _ in factors for node in nodes})}
    operands = [part for nodes, table in factors for part in (table, [labels[node] for node in nodes])]
    return tuple(scope), np.einsum(*operands, [labels[node] for node in scope])


def _constrained_cliques(scopes):
    """Minimum fill, among the nodes of the oldest slice that is left. A node is (slice, name)."""
    graph = {node: set() for scope in scopes for node in scope}
    for scope in scopes:
        for node in scope:
            graph[node] |= set(scope) - {node}
    cliques = {}
    while graph:
        oldest = min(t for t, _ in graph)
        fill = {n: sum(b not in graph[a] for a, b in combinations(graph[n], 2)) for n in graph if n[0] == oldest}
        node = min(fill, key=lambda each: (fill[each], each))
        cliques[node] = linked = graph.pop(node)
        for other in linked:
            graph[other] = (graph[other] | linked) - {other, node}
    return cliques


class ConstrainedElimination:
    def __init__(self, model):
        self._variables, self._slice, self._factors = model.variables, 0, []
        self.state_space = 0

    def step(self, evidence):
        """Takes {variable: state's index} for the next slice, and returns every variable's posterior."""
        t, factors = self._slice, list(self._factors)
        for name, variable in self._variables.items():
            distribution = variable.distribution_at(t)
            factors.append(
                ((*((t - lag, parent) for parent, lag in distribution.axes), (t, name)), distribution.probabilities)
            )
        factors += [
            (((t, name),), np.eye(len(self._variables[name].states))[state]) for name, state in evidence.items()
        ]
        separators = _constrained_cliques([nodes for nodes, _ in factors])
        cliques = [{node} | linked for node, linked in separators.items()]
        maximal = [clique for clique in cliques if not any(clique < other for other in cliques)]
        self.state_space = sum(math.prod(len(self._variables[name].states) for _, name in clique) for clique in maximal)
        self._slice += 1
        return self._propagate(factors, separators, t)

    def _propagate(self, factors, separators, t):
        potentials, messages = {}, {}
        for node, separator in separators.items():
            if node[0] == t and all(done[0] < t for done in potentials):
                # Reduction: all that is left of the past is its message on the backward interface.
                self._factors = [(nodes, table / table.max()) for nodes, table in factors]
            potentials[node] = _onto([each for each in factors if node in each[0]], [node, *separator])
            messages[node] = _onto([potentials[node]], list(separator))
            factors = [each for each in factors if node not in each[0]] + [messages[node]] * bool(separator)
        posteriors = {}
        for node in reversed([node for node in separators if node[0] == t]):
            scope, sent = messages[node]
            if scope:
                parent = next(each for each in separators if each in scope)
                ratio = _onto([potentials[parent]], scope)[1] / np.where(sent == 0, 1, sent)
                potentials[node] = _onto([potentials[node], (scope, ratio)], potentials[node][0])
            marginal = _onto([potentials[node]], [node])[1]
            posteriors[node[1]] = marginal / marginal.sum()
        return posteriors
