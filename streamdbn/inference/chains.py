"""A variable's future, as weights on the joint of the few present nodes that it depends on.

With no evidence to come, only the variable's ancestors matter. They form a Markov chain on `scope`, whatever the
sectioning. Weights are [cells of a scope, columns], and are carried backward through the chain.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import opt_einsum
from numpy.typing import NDArray

from streamdbn.arrays import Floats
from streamdbn.compiler.gaussian_blocks import shifted
from streamdbn.compiler.junction_tree import Scope, scope_of
from streamdbn.compiler.sectioning import interface_after
from streamdbn.model import Model, Node, Table, Variable

MOST_SQUARED = 1024  # cells

# Stretches of the future: the state of each of a chain's scheduled regimes, and for how many slices.
Schedule = Sequence[tuple[tuple[int, ...], int]]


class Run(NamedTuple):
    age: int  # of the slice before it
    regimes: tuple[int, ...]
    slices: int


def _continuing(variable: Variable) -> Variable:
    """A regime that records report stays as it is, and no component is renewed."""
    if variable.regime and variable.renews:
        kept = np.eye(len(variable.states))[variable.regime.default]
        return dataclasses.replace(variable, distributions=(Table((), kept),))
    if not variable.regime or variable.scheduled:
        return variable
    return dataclasses.replace(
        variable, distributions=(Table((Node(variable.name, 1),), np.eye(len(variable.states))),)
    )


class Chain:
    """Once it is in one of the `absorbing` states of its variable, it stays there."""

    def __init__(self, model: Model, name: str, absorbing: Sequence[int] = ()) -> None:
        self._name = name
        self._absorbing = list(absorbing)
        self._model = Model(name, {each: _continuing(model.variables[each]) for each in model.ancestors(name)})
        self.scheduled = [each for each, variable in self._model.variables.items() if variable.scheduled]
        self.steady = self._model.steady_age - 1  # the age from which every step is the same
        self._scopes = [
            scope_of([*interface_after(self._model, (), age), Node(name)]) for age in range(self.steady + 1)
        ]
        self._powers: dict[tuple[int, ...], list[Floats]] = {}

    def scope(self, age: int) -> Scope:
        return self._scopes[min(age, self.steady)]

    def cells(self, age: int) -> int:
        return math.prod(self._shape(self.scope(age)))

    def states(self, age: int) -> NDArray[np.intp]:
        """The variable's state in each cell."""
        scope = self.scope(age)
        return np.unravel_index(np.arange(self.cells(age)), self._shape(scope))[scope.index(Node(self._name))]

    def absorbed(self, age: int) -> NDArray[np.bool_]:
        return np.isin(self.states(age), self._absorbing)

    def runs(self, age: int, schedule: Schedule, slices: int) -> Iterator[Run]:
        """The next so many slices, in stretches whose steps are all alike."""
        for regimes, length in schedule:
            while length := min(length, slices):
                taken = 1 if age < self.steady else length
                yield Run(age, regimes, taken)
                age = age + taken
                length = length - taken
                slices = slices - taken

    def back(self, weights: Floats, run: Run) -> Floats:
        """From weights on the run's last slice, to their expectation from the slice before the run."""
        if not self._squares(run):
            for _ in range(run.slices):
                weights = self._step(weights, run)
            return weights
        for level in range(run.slices.bit_length()):
            weights = self.power(run.regimes, level) @ weights if run.slices >> level & 1 else weights
        return weights

    def trail(self, weights: Floats, run: Run) -> Floats:
        """One column of weights, carried back 0, 1, ... slices: as many columns as the run has slices."""
        if not self._squares(run):
            columns = [weights]
            while len(columns) < run.slices:
                columns.append(self._step(columns[-1], run))
            return np.hstack(columns)
        while (done := weights.shape[1]) < run.slices:
            weights = np.hstack([weights, self.back(weights[:, : run.slices - done], run._replace(slices=done))])
        return weights

    def power(self, regimes: tuple[int, ...], level: int) -> Floats:
        """The steady transition matrix to the power 2**level."""
        if regimes not in self._powers:
            self._powers[regimes] = [self._step(np.eye(self.cells(self.steady)), Run(self.steady, regimes, 1))]
        powers = self._powers[regimes]
        while len(powers) <= level:
            square = powers[-1] @ powers[-1]
            powers.append(square / square.sum(axis=1, keepdims=True))
        return powers[level]

    def _squares(self, run: Run) -> bool:
        return run.age >= self.steady and self.cells(self.steady) <= MOST_SQUARED

    def _shape(self, scope: Scope) -> list[int]:
        return [len(self._model.variables[node.name].states) for node in scope]

    def _step(self, weights: Floats, run: Run) -> Floats:
        column = Node("")
        after = self.scope(run.age + 1)
        before = shifted(self._model, self.scope(run.age), 1)
        operands: list[object] = [weights.reshape(*self._shape(after), -1), (*after, column)]
        for node, size in zip(before, self._shape(before), strict=True):
            operands += [np.ones(size), (node,)]
        for name, variable in self._model.variables.items():
            if variable.scheduled:
                operands += [np.eye(len(variable.states))[run.regimes[self.scheduled.index(name)]], (Node(name),)]
            elif isinstance(distribution := variable.distribution_at(run.age + 1), Table):
                operands += [distribution.probabilities, (*distribution.axes, Node(name))]
        moved: Floats = opt_einsum.contract(*operands, (*before, column), optimize="greedy")
        # Every absorbed cell has the same weights, so the first stands for them all.
        stayed = weights[self.absorbed(run.age + 1).argmax()]
        return np.where(self.absorbed(run.age)[:, None], stayed, moved.reshape(self.cells(run.age), -1))
