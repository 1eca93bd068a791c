"""A continuous variable's future, as weights on the few present nodes that it depends on.

Let z be 1 and then those of the nodes that are continuous, and let a *cell* be a state of those that are discrete.
An *ending* is a state, in the slice looked at, of the changing discrete variables that switch any density on the way.
For each ending and cell, a *row* holds:

| Part | Given the cell, it is |
|---|---|
| chance | The probability of the ending |
| centre | The vector a for which the variable's mean, given z and the ending, is a'z |
| spread | The matrix V for which its variance is z'Vz. If nothing switches, only V's corner is kept: the rest is 0 |

Those moments are exact. The variable is Gaussian with them unless its path depends on switches before the ending.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import networkx as nx
import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.compiler.junction_tree import Scope, scope_of
from streamdbn.inference.transitions import transition
from streamdbn.model import Density, Model, Node, Table
from streamdbn.model.components import KEPT
from streamdbn.native.jit import entry, inline

CHANCE = 0  # in a row
CENTRE = 1

States = dict[Node, int]
Value = TypeVar("Value")


class Moves(NamedTuple):
    """Each way from a cell of one slice to a cell of the next, on which z becomes `matrix` z plus noise."""

    source: Ints
    target: Ints
    chance: Floats
    matrix: Floats  # [moves, z, z]
    noise: Floats  # [moves, z, z]: its covariance


class Projection:
    """The ancestors of one continuous variable, with no evidence to come. Regimes and covariates stay as they are."""

    def __init__(self, model: Model, name: str) -> None:
        self._model = Model(name, {each: model.variables[each] for each in model.ancestors(name)})
        variables = self._model.variables
        self.scheduled = [each for each, variable in variables.items() if variable.scheduled]
        self.steady = self._model.steady_age - 1  # the age from which every step is the same
        self._changing = [each for each, v in variables.items() if v.discrete and v.distribution_at(1)]
        axes = {axis for variable in variables.values() for density in variable.densities for axis in density.axes}
        self._switches = scope_of(axis for axis in axes if axis.name in self._changing)
        nodes = {Node(name), *self._switches}.union(*map(self.needed, range(self.steady + 1)))
        nodes |= {Node(node.name, lag) for node in nodes for lag in range(node.lag)}
        self.scope = scope_of(node for node in nodes if variables[node.name].discrete)
        self.numbers = scope_of(nodes.difference(self.scope))  # z, after its 1
        self.size = 1 + len(self.numbers)
        self.switching = bool(self._switches)
        self.own = self._place(Node(name))  # in z
        self.spread_size = self.size if self._switches else 1
        self.cells = math.prod(self._shape(self.scope))
        self.endings = math.prod(self._shape(self._switches))
        self.row_width = CENTRE + self.size + self.spread_size**2
        self.most_moves = self.cells * math.prod(len(variables[each].states) for each in self._changing)

    def needed(self, age: int) -> set[Node]:
        """The nodes, as seen from a slice of this age, on which its future depends."""
        variables = self._model.variables
        nodes = {Node(name) for name, variable in variables.items() if variable.distribution_at(1) is None}
        for ahead in range(1, self._model.steady_age + 1):
            for variable in variables.values():
                if distribution := variable.distribution_at(age + ahead):
                    nodes |= {Node(p.name, p.lag - ahead) for p in distribution.parents if p.lag >= ahead}
        return nodes

    def cell(self, states: States) -> int:
        """The nodes that are left out must make no difference."""
        return self._index(self.scope, states)

    def ahead(self, slices: int) -> list[Floats]:
        """For each age up to the steady one, the rows [1, endings, cells] for so many slices on."""
        tables = []
        for age in range(self.steady + 1):
            early = min(self.steady - age, slices)
            rows = self._steady_rows(slices - early, kept=2)[(slices - early) % 2][None]
            for before in reversed(range(age, age + early)):
                rows = self._one_earlier(before, rows)
            tables.append(rows)
        return tables

    def up_to(self, slices: int) -> list[Floats]:
        """For each age up to the steady one, the rows [slices + 1, endings, cells] for 0, 1, ... slices on."""
        rows = self._steady_rows(slices, kept=slices + 1)
        tables = [rows]
        for age in reversed(range(self.steady)):
            rows = np.concatenate([rows[:1], self._one_earlier(age, rows[:-1])])
            tables.insert(0, rows)
        return tables

    def steady_steps(self) -> list[tuple[Floats, Floats]]:
        """Unless it is `switching`: for each cell, the matrix and the noise of every step in the long run."""
        moves = self._moves(self.steady)
        settled = moves.source
        for _ in self.scope:
            settled = moves.target[settled]
        return list(zip(moves.matrix[settled], moves.noise[settled], strict=True))

    def _steady_rows(self, slices: int, kept: int) -> Floats:
        """Those for h slices on are at h modulo `kept`."""
        rows = np.zeros((kept, self.endings, self.cells, self.row_width))
        for cell, states in enumerate(self._all_states()):
            rows[0, self._index(self._switches, states), cell, CHANCE] = 1
        rows[0, :, :, CENTRE + self.own] = 1
        _carry_back(self._moves(self.steady), rows, rows, slices, 1, np.zeros((self.size + 1, self.size)))
        return rows

    def _one_earlier(self, age: int, later: Floats) -> Floats:
        rows = np.zeros_like(later)
        _carry_back(self._moves(age), later, rows, len(later), 0, np.zeros((self.size + 1, self.size)))
        return rows

    def _shape(self, scope: Scope) -> list[int]:
        return [len(self._model.variables[node.name].states) for node in scope]

    def _index(self, scope: Scope, states: States) -> int:
        index = 0
        for node, size in zip(scope, self._shape(scope), strict=True):
            index = index * size + states.get(node, 0)
        return index

    def _all_states(self) -> Iterator[States]:
        return (dict(zip(self.scope, states, strict=True)) for states in np.ndindex(*self._shape(self.scope)))

    def _place(self, node: Node) -> int:
        return 1 + self.numbers.index(node)

    def _seen_from_next(self, known: dict[Node, Value]) -> dict[Node, Value]:
        """What is static or an input keeps its value in the new slice too. No component is renewed."""
        variables = self._model.variables
        held = {
            node: value for node, value in known.items() if not (node.lag or variables[node.name].distribution_at(1))
        }
        held |= {node: KEPT for node in held if variables[node.name].renews}  # type: ignore[misc]
        return {Node(node.name, node.lag + 1): value for node, value in known.items()} | held

    def _moves(self, age: int) -> Moves:
        """From a slice of this age."""
        order = nx.lexicographical_topological_sort(self._model.slice_graph(age + 1))
        drawn = {Node(name): self._model.variables[name].distribution_at(age + 1) for name in order}
        tables = {node: each for node, each in drawn.items() if isinstance(each, Table)}
        densities = {node: each for node, each in drawn.items() if isinstance(each, Density)}
        moves = [
            (cell, self.cell(states), chance, *self._linear_step(densities, states))
            for cell, before in enumerate(self._all_states())
            for states, chance in _draws(tables, self._seen_from_next(before))
        ]
        return Moves(*map(np.array, zip(*moves, strict=True)))

    def _linear_step(self, densities: dict[Node, Density], states: States) -> tuple[Floats, Floats]:
        """The matrix that z is multiplied by, and the covariance of the noise that is added."""
        given = self._seen_from_next({node: self._place(node) for node in self.numbers})
        numbers = transition(self.numbers, densities, states, given, one=0)
        step = np.vstack([np.eye(1, numbers.shape[1]), numbers])
        return step[:, : self.size], step[:, self.size :] @ step[:, self.size :].T


def _draws(tables: dict[Node, Table], known: States) -> list[tuple[States, float]]:
    """Each possible outcome of these tables, with its chance."""
    outcomes = [(known, 1.0)]
    for node, table in tables.items():
        outcomes = [
            (states | {node: state}, chance * probability)
            for states, chance in outcomes
            for state, probability in enumerate(table.probabilities[tuple(states[axis] for axis in table.axes)])
            if probability
        ]
    return outcomes


@inline
def _centre_before(matrix: Floats, later: Floats, centre: Floats) -> None:
    for j in range(len(matrix)):
        centre[j] = 0.0
        for i in range(len(matrix)):
            centre[j] += later[CENTRE + i] * matrix[i, j]


@inline
def _add_spread(matrix: Floats, noise: Floats, later: Floats, share: float, row: Floats, scratch: Floats) -> None:
    """The law of total variance, for one move. The last row of `scratch` is its centre, less the cell's."""
    size = len(matrix)
    spread = CENTRE + size
    kept = size if len(row) > spread + 1 else 1
    apart = scratch[size]
    for i in range(size):
        for j in range(size):
            row[spread] += share * later[CENTRE + i] * later[CENTRE + j] * noise[i, j]
    for i in range(kept):
        for j in range(kept):
            row[spread] += share * later[spread + i * kept + j] * noise[i, j]
            scratch[i, j] = 0.0
            for k in range(kept):
                scratch[i, j] += later[spread + i * kept + k] * matrix[k, j]
    for i in range(kept):
        for j in range(kept):
            total = apart[i] * apart[j]
            for k in range(kept):
                total += matrix[k, i] * scratch[k, j]
            row[spread + i * kept + j] += share * total


@inline
def _step_back(moves: Moves, later: Floats, rows: Floats, scratch: Floats) -> None:
    """For one ending: from the rows of one slice's cells to those of the slice before."""
    size = scratch.shape[1]
    centre = scratch[size]
    for cell in range(len(rows)):
        for k in range(rows.shape[1]):
            rows[cell, k] = 0.0
    for move in range(len(moves.source)):
        rows[moves.source[move], CHANCE] += moves.chance[move] * later[moves.target[move], CHANCE]
    # A move's spread is about its cell's centre, so all the centres come first.
    for of_spread in (False, True):
        for move in range(len(moves.source)):
            row = rows[moves.source[move]]
            target = later[moves.target[move]]
            if not row[CHANCE]:
                continue
            share = moves.chance[move] * target[CHANCE] / row[CHANCE]
            _centre_before(moves.matrix[move], target, centre)
            for k in range(size):
                if of_spread:
                    centre[k] -= row[CENTRE + k]
                else:
                    row[CENTRE + k] += share * centre[k]
            if of_spread:
                _add_spread(moves.matrix[move], moves.noise[move], target, share, row, scratch)


@entry
def _carry_back(moves: Moves, later: Floats, rows: Floats, steps: int, stride: int, scratch: Floats) -> None:
    """Step k takes `later[k]` to `rows[k + stride]`. Both wrap round, and may be one array."""
    for step in range(steps):
        for ending in range(rows.shape[1]):
            _step_back(moves, later[step % len(later), ending], rows[(step + stride) % len(rows), ending], scratch)
