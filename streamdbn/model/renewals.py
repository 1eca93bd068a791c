"""Turns components into an ordinary network, so that a renewal is evidence like any other.

A component's regime is true in just the slices in which the part is replaced. Each of its variables gets that regime as
a parent, at as many lags as it has first slices. Those say how old the part is, and so which of the variable's own
distributions holds. A static variable becomes one that copies itself until then.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats, Ints
from streamdbn.errors import ModelError
from streamdbn.model.components import RENEWED, regime_of
from streamdbn.model.distributions import Density, Distribution, Table
from streamdbn.model.network import Model, Role, Variable
from streamdbn.model.nodes import Node
from streamdbn.model.parents import Term

_NO_NOISE = 1 / limits.PARAMETER  # the scale of a copy


class Switch(NamedTuple):
    """A distribution at one age of a history, as a choice among those for the ages that the part can have by then."""

    sources: tuple[Distribution, ...]  # by the part's age
    axes: tuple[Node, ...]
    choice: Ints  # [*axes]: the source that holds

    @property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(dict.fromkeys(node for source in reversed(self.sources) for node in source.inputs))

    def joined(self) -> Distribution:
        oldest = self.sources[-1]
        if isinstance(oldest, Table):
            return Table(self.axes, self._chosen([source.packed() for source in self.sources]))
        assert isinstance(oldest, Density)
        parameters = {key: self._chosen([getattr(each, key) for each in self.sources]) for key in oldest.PARAMETERS}
        weights = self._chosen(list(map(self._on_all_inputs, self.sources)))
        terms = tuple(Term(node, (node,)) for node in self.inputs)
        return type(oldest)(self.axes, **parameters, weights=weights, terms=terms)

    def summed(self, statistics: Floats, source: int) -> Floats:
        """[*axes, numbers] to [*the source's axes, numbers], over the cells in which that source holds."""
        own = self.sources[source].axes
        taken = np.where((self.choice == source)[..., None], statistics, 0)
        places = [self.axes.index(axis) for axis in own]
        in_front = np.moveaxis(taken, places, range(len(own)))
        total: Floats = in_front.sum(axis=tuple(range(len(own), len(self.axes))))
        return total

    def _on_all_inputs(self, source: Distribution) -> Floats:
        assert isinstance(source, Density)
        weights = np.zeros((*source.mean.shape, len(self.inputs)))
        for column, node in enumerate(source.inputs):
            weights[..., self.inputs.index(node)] = source.weights[..., column]
        return weights

    def _chosen(self, arrays: Sequence[Floats]) -> Floats:
        """Each array starts with the axes of its source."""
        states: dict[Node, Any] = dict(zip(self.axes, list(np.indices(self.choice.shape)), strict=True))
        chosen = np.zeros(self.choice.shape + arrays[0].shape[len(self.sources[0].axes) :])
        for age, (source, array) in enumerate(zip(self.sources, arrays, strict=True)):
            holds = self.choice == age
            chosen[holds] = array[tuple(states[axis][holds] for axis in source.axes)]
        return chosen


def with_renewals(model: Model) -> Model:
    """The network that is run. Nothing changes in a model that has no components, or that has been through here."""
    if model.as_written or not model.components:
        return model
    variables = {name: _renewable(v, model.variables) if v.component else v for name, v in model.variables.items()}
    return Model(model.name, variables, as_written=model)


def switches(variable: Variable, variables: Mapping[str, Variable]) -> list[Switch]:
    """For a component's variable, by the age of the history. The last holds from then on."""
    assert variable.component
    sources = (*variable.distributions, _copy(variable)) if variable.static else variable.distributions
    found = []
    for age in range(len(sources)):
        regimes = [Node(regime_of(variable.component), lag) for lag in range(age)]
        possible = sources[: age + 1]
        axes = tuple(dict.fromkeys([*regimes, *(axis for source in reversed(possible) for axis in source.axes)]))
        shape = [len(variables[axis.name].states) for axis in axes]
        _check_size(variable, shape)
        states = np.indices(shape, sparse=True)
        choice = np.full(shape, age)
        for lag in reversed(range(age)):
            choice = np.where(states[lag] == RENEWED, lag, choice)
        found.append(Switch(possible, axes, choice))
    return found


def _renewable(variable: Variable, variables: Mapping[str, Variable]) -> Variable:
    return dataclasses.replace(
        variable,
        distributions=tuple(switch.joined() for switch in switches(variable, variables)),
        static=False,
        static_in_part=variable.static,
        role=Role.HIDDEN if variable.role is Role.ATTRIBUTE else variable.role,
    )


def _copy(variable: Variable) -> Distribution:
    before = Node(variable.name, 1)
    first = variable.distributions[0]
    if not isinstance(first, Density):
        return Table((before,), np.eye(len(variable.states)))
    parameters = {key: np.array(float(parameter.stand_in)) for key, parameter in first.PARAMETERS.items()}
    parameters |= {"mean": np.array(0.0), "scale": np.array(_NO_NOISE)}
    return type(first)((), **parameters, weights=np.ones(1), terms=(Term(before, (before,)),))


def _check_size(variable: Variable, shape: list[int]) -> None:
    numbers = math.prod(shape) * max(len(variable.states), 1)
    if numbers > limits.TABLE_CELLS or len(shape) > limits.PARENTS:
        raise ModelError(
            f"components.{variable.component}: each first slice of {variable.name} adds a parent to its table, which "
            f"takes it past the limit of {limits.PARENTS} parents or {limits.TABLE_CELLS:,} numbers. Use fewer lags."
        )


def showing(model: Model, component: str) -> set[str]:
    """The variables whose readings say something of the part that was in place when they were made."""
    graph = nx.compose_all(map(model.slice_graph, range(model.steady_age + 1)))
    layers = nx.bfs_layers(graph, list(model.components[component]))
    return {model.variables[name].source for layer in layers for name in layer}
