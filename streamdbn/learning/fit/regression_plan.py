"""Lays out, for compiled code, where each linked variable's inputs lie among the smoother's results."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.compiler import Template
from streamdbn.compiler.gaussian_blocks import GaussianBlock
from streamdbn.compiler.junction_tree import Scope, cells
from streamdbn.compiler.queries import joint_of
from streamdbn.learning.fit.em_network import Distributions
from streamdbn.learning.fit.regression_sums import HEADER, JOINT, LEAF, REGRESSAND, Regressions
from streamdbn.model import Density, Node, StudentT
from streamdbn.model.outline import Place


class RegressionPlan:
    """Owns all of `Regressions` that stays the same from one iteration to the next."""

    def __init__(self, template: Template, centres: Mapping[Place, Floats], sums_at: Mapping[Place, int]) -> None:
        """`centres` has those of the inputs of each linked variable's distribution that is learned."""
        self._template = template
        self._centres = centres
        self._sums_at = sums_at
        self._joints: list[tuple[int, ...]] = []
        self._spans = [0]
        self._regressands: list[tuple[int, ...]] = []
        self._indices: list[int] = []
        self._numbers_at = {}
        size = 0
        for place, own in centres.items():
            self._numbers_at[place] = size
            size += len(own) + self._stand_in(place).mean.size * (HEADER + len(own))

    def _stand_in(self, place: Place) -> Density:
        name, index = place
        return self._template.model.variables[name].densities[index]

    def _learned(self, block: GaussianBlock, age: int) -> Iterator[Place]:
        for name in block.names:
            variable = self._template.model.variables[name]
            place = (name, min(age, len(variable.distributions) - 1))
            if variable.distribution_at(age) and place in self._centres:
                yield place

    def _blocks(self, age: int) -> list[GaussianBlock]:
        return [block for block in self._template.blocks if any(self._learned(block, age))]

    def queries(self, age: int) -> list[Scope]:
        return [query for block in self._blocks(age) for query in (block.scope(age), joint_of(block)) if query]

    def add_age(self, age: int, results: Mapping[Scope, int], value_cell: Callable[[str], int]) -> None:
        """In order of age. `results` has the address of each of its queries, and of the empty one."""
        for block in self._blocks(age):
            scope = block.scope(age)
            nodes = block.joint_nodes(age)
            first = len(self._regressands)
            for place in self._learned(block, age):
                self._add_regressand(place, scope, {node: k for k, node in enumerate(nodes)}, value_cell)
            components = cells(scope, self._template.sizes)
            joint = results[scope], results[joint_of(block)], components, len(nodes), first, len(self._regressands)
            self._joints.append(joint)
        self._spans.append(len(self._joints))

    def _add_regressand(
        self, place: Place, scope: Scope, nodes: Mapping[Node, int], value_cell: Callable[[str], int]
    ) -> None:
        name, _ = place
        density = self._stand_in(place)
        states = np.indices([self._template.sizes[node] for node in scope])
        own_cells = np.zeros(states.shape[1:], int)
        regimes = []
        for position, axis in enumerate(density.axes):
            stride = math.prod(density.mean.shape[position + 1 :])
            if axis in scope:
                own_cells += stride * states[scope.index(axis)]
            else:
                regimes += [value_cell(axis.name), stride]
        regressand = (
            value_cell(name),
            len(density.inputs),
            self._listed([*(nodes[node] for node in density.inputs), nodes.get(Node(name), LEAF)]),
            self._listed(own_cells.ravel().tolist()),
            self._listed(regimes),
            len(regimes) // 2,
            self._numbers_at[place],
            self._sums_at[place],
        )
        self._regressands.append(regressand)

    def _listed(self, indices: list[int]) -> int:
        start = len(self._indices)
        self._indices += indices
        return start

    def bound(self, distributions: Distributions) -> Regressions | None:
        """None if no linked variable is learned, so that nothing is compiled for them."""
        if not self._centres:
            return None
        numbers = []
        for place, centres in self._centres.items():
            density = distributions[place]
            assert isinstance(density, Density)
            df = density.df if isinstance(density, StudentT) else np.full(density.mean.shape, np.inf)
            header = np.stack([density.mean, density.scale, df], axis=-1)
            numbers += [centres, np.concatenate([header, density.weights], axis=-1).ravel()]
        joints = np.array(self._joints, JOINT)
        most = int(joints["nodes"].max()) + 2
        return Regressions(
            joints,
            np.array(self._spans),
            np.array(self._regressands, REGRESSAND),
            np.array(self._indices),
            np.concatenate(numbers),
            means=np.zeros(most),
            variances=np.zeros(most),
            covariance=np.zeros((most, most)),
            uncertain=np.zeros(most, np.int64),
            centred=np.zeros(most),
            with_residual=np.zeros(most),
        )
