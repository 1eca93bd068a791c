"""What one slice does with a block of continuous variables, free of numbers.

The belief holds one Gaussian over the block's `carried` nodes for each state of `given`. A slice filters one
*component* for each state of `scope`, hands the tree their likelihoods as one factor, and merges the components by
their moments into one Gaussian for each state of the new `given` (GPB2). A regime of the slice is known, so it picks
parameters and makes no components. In a pooled block, `given` leaves out the states that change (GPB1).
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import networkx as nx

from streamdbn.compiler.junction_tree import Scope, scope_of
from streamdbn.model import Density, Model, Node, Role
from streamdbn.model.blocks import Block
from streamdbn.model.distributions import StudentT


def shifted(model: Model, nodes: Iterable[Node], by: int) -> Scope:
    """The same nodes, as seen from `by` slices later."""
    return tuple(node if model.variables[node.name].static else Node(node.name, node.lag + by) for node in nodes)


class Order(NamedTuple):
    """The variables that a slice draws, each after its parents."""

    inner: tuple[str, ...]  # those that are carried, or have a child in the slice
    leaves: tuple[str, ...]


class GaussianBlock:
    """Owns the order of a block's nodes, and the discrete scopes that tie it to the tree."""

    def __init__(self, model: Model, block: Block) -> None:
        self._model = model
        self._block = block
        self.steady_age = model.steady_age
        self.names = block.variables
        self.covariates = block.covariates
        self.pooled = any(model.variables[name].pooled for name in self.names)
        self.statics = tuple(name for name in self.names if model.variables[name].static)

    def densities(self, age: int) -> dict[str, Density]:
        """Of the variables that are drawn at this age."""
        found = {name: self._model.variables[name].distribution_at(age) for name in self.names}
        return {name: density for name, density in found.items() if isinstance(density, Density)}

    @cached_property
    def carried(self) -> Scope:
        """As seen from the slice that hands them on: the static ones, then the oldest first."""
        densities = [density for name in self.names for density in self._model.variables[name].densities]
        lagged = {node for density in densities for node in density.inputs if node.name in self.covariates}
        nodes = {Node(node.name, lag) for node in lagged for lag in range(node.lag)}.union(self._block.carried)
        changing = sorted((node for node in nodes if node.name not in self.statics), key=lambda n: (-n.lag, n.name))
        return (*(Node(name) for name in self.order(0).inner if name in self.statics), *changing)

    @cached_property
    def before(self) -> Scope:
        """The carried nodes, as seen from the slice that receives them."""
        return shifted(self._model, self.carried, 1)

    def order(self, age: int) -> Order:
        densities = self.densities(age)
        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_nodes_from(densities)
        for name, density in densities.items():
            graph.add_edges_from(
                (node.name, name) for node in density.inputs if not node.lag and node.name in densities
            )
        names = list(nx.lexicographical_topological_sort(graph))
        leaves = tuple(name for name in names if not graph.out_degree(name) and Node(name) not in self._block.carried)
        return Order(tuple(name for name in names if name not in leaves), leaves)

    def joint_nodes(self, age: int) -> Scope:
        """Every node of the slice but its leaves, with the carried ones first."""
        own = map(Node, self.order(age).inner + self.covariates)
        return tuple(dict.fromkeys([*self.carried, *own, *self.before]))

    def is_known(self, axis: Node) -> bool:
        return bool(self._model.variables[axis.name].regime) and not axis.lag

    def given(self, age: int) -> Scope:
        """The discrete nodes that index the Gaussians which a slice of this age hands on."""
        if age < 0 or not self._block.carried:
            return ()
        axes = [axis for axis in self._uncertain_axes if not (self.pooled and axis.name in self.switches)]
        return scope_of(Node(axis.name, lag) for axis in axes for lag in range(max(axis.lag, 1)) if lag <= age)

    @property
    def _uncertain_axes(self) -> list[Node]:
        return [axis for axis in self._block.axes if not self._model.variables[axis.name].regime]

    def given_before(self, age: int) -> Scope:
        return shifted(self._model, self.given(age - 1), 1)

    def axes(self, age: int) -> Scope:
        return scope_of(axis for each in self.densities(age).values() for axis in each.axes if not self.is_known(axis))

    def scope(self, age: int) -> Scope:
        return scope_of([*self.axes(age), *self.given_before(age), *self.given(age)])

    @cached_property
    def switches(self) -> tuple[str, ...]:
        """The uncertain discrete variables that can change, on which something that is carried may depend."""
        nodes = scope_of(Node(axis.name) for axis in self._uncertain_axes if self._block.carried)
        return tuple(node.name for node in nodes if not self._model.variables[node.name].static)

    @property
    def switching(self) -> bool:
        return bool(self.switches)

    @cached_property
    def heavy_tailed(self) -> tuple[str, ...]:
        """The Student-t variables that are inexact unless they are read and their parents are known."""
        parents = {node.name for name in self.names for node in self._uncertain_inputs(name)}
        return tuple(
            name
            for name in self.names
            if any(isinstance(density, StudentT) for density in self._model.variables[name].densities)
            and (name in parents or name in self.statics or self._uncertain_inputs(name))
        )

    @property
    def must_be_read(self) -> tuple[str, ...]:
        """The filter is exact for as long as every slice reads these."""
        needed = {node.name for name in self.heavy_tailed for node in self._uncertain_inputs(name)}
        needed.update(set(self.heavy_tailed).intersection(self.order(self.steady_age).inner + self.statics))
        if self.switching:
            needed.update(node.name for node in self._block.carried)
        return tuple(sorted(needed))

    def _uncertain_inputs(self, name: str) -> Scope:
        densities = self._model.variables[name].densities
        return scope_of(node for density in densities for node in density.inputs if node.name not in self.covariates)

    @cached_property
    def run_of(self) -> dict[str, int]:
        """The count of wild readings in a row that each Student-t keeps. Sensors of the same parents share one."""
        if all(node.name in self.statics for node in self._block.carried):
            return {}
        numbers: dict[Scope, int] = {}
        parents = {name: self._uncertain_inputs(name) for name in self.heavy_tailed if name not in self.statics}
        return {name: numbers.setdefault(nodes, len(numbers)) for name, nodes in parents.items() if nodes}

    @property
    def multiply_adds(self) -> int:
        """Roughly, for one component when nothing is known."""
        size = len(self.carried)
        return (size + len(self.names)) * (size + 1) ** 2

    @property
    def runs(self) -> int:
        return len(set(self.run_of.values()))


def gaussian_blocks(model: Model) -> tuple[GaussianBlock, ...]:
    return tuple(GaussianBlock(model, block) for block in model.blocks)


def lone_block(model: Model, name: str) -> GaussianBlock:
    """For a query on a covariate, or on a sensor that is in no block. It adds no factor to the tree."""
    variable = model.variables[name]
    if variable.role is Role.COVARIATE:
        return GaussianBlock(model, Block(variables=(), covariates=(name,), axes=(), carried=()))
    axes = scope_of(axis for density in variable.densities for axis in density.axes)
    return GaussianBlock(model, Block(variables=(name,), covariates=(), axes=axes, carried=()))
