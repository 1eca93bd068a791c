"""What a model says of each state of the variables that beliefs are over, as a few numbers for each.

A *trait* is how one other variable, the *child*, depends on such a variable. Hidden variables between the two are
summed out, since their states may be renumbered freely. The child's other parents are its *context*, and are kept
apart, since two states may differ only jointly with them.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from string import ascii_letters
from typing import NamedTuple

import networkx as nx
import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.model import Density, Model, Node, Role, Table

WIDEST = 128  # numbers for each state in a trait. A power of two, so that a trait can be folded further.
_MOST_AXES = 30
_RAREST = 1e-9


class Aspect(IntEnum):
    MEAN = 0  # of a continuous sensor
    SCALE = 1  # of a continuous sensor
    READING = 2  # the probabilities of a discrete sensor
    EFFECT = 3  # the probabilities of another variable that beliefs are over
    TRANSITION = 4  # the probabilities of the variable's own next state
    WEIGHT = 5  # a continuous child's weights on its continuous parents
    UNITS = 6  # of a continuous variable that beliefs are over: see `units.py`


class TraitKey(NamedTuple):
    variable: str
    aspect: Aspect
    child: str
    age: int | None  # of the child's distribution, if that holds only in a first slice
    context: tuple[str, ...]


class Trait(NamedTuple):
    """The distance between two states' `values`, over their `units`, is about that in standard deviations."""

    values: Floats  # [states, columns]
    units: Floats  # [states]


Traits = dict[TraitKey, Trait]


class _Expectation(NamedTuple):
    """Numbers about a child: one axis for each parent, then one of the child's own."""

    parents: tuple[Node, ...]
    numbers: Floats


def folded(values: Floats, width: int) -> Floats:
    """At most `width` columns. The columns have arbitrary signs, so adding them up roughly keeps distances."""
    states, columns = values.shape
    if columns <= width:
        return values
    padded = np.pad(values, [(0, 0), (0, -columns % width)])
    sums: Floats = padded.reshape(states, -1, width).sum(axis=1)
    return sums


def _signs(count: int) -> Floats:
    """Stored traits depend on these, so they come from a fixed hash and not from a library's generator."""
    mixed = np.arange(count, dtype=np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed ^= mixed >> np.uint64(31)
        mixed *= np.uint64(multiplier)
    return np.where(mixed >> np.uint64(63), -1.0, 1.0)


def _trait(values: Floats, units: Floats) -> Trait:
    """`values` is [states, contexts, numbers]. Each context counts equally."""
    states, contexts, numbers = values.shape
    signed = values.reshape(states, -1) * _signs(contexts * numbers)
    return Trait(folded(signed, WIDEST) / math.sqrt(contexts), units)


def _density_traits(moments: Floats, centre: float) -> Iterator[tuple[Aspect, Trait]]:
    """`moments` is [states, contexts, (mean, mean square, squared scale, weights...)], the first two about `centre`."""
    mean, mean_square, squared_scale, weights = np.split(moments, [1, 2, 3], axis=-1)
    log_scale = np.log(squared_scale + np.maximum(mean_square - mean**2, 0)) / 2
    units = np.exp(log_scale.mean(axis=(1, 2)))
    yield Aspect.MEAN, _trait(mean + centre, units)
    yield Aspect.SCALE, _trait(math.sqrt(2) * log_scale, np.ones(len(moments)))
    if weights.size:
        yield Aspect.WEIGHT, _trait(weights, units)


def _table_units(probabilities: Floats) -> Floats:
    """Distances are for each unlikely outcome, not each slice, so that rare events tell states apart too."""
    unlikely = (1 - probabilities.max(axis=-1)).mean(axis=1)
    units: Floats = np.sqrt(np.maximum(unlikely, _RAREST)) / 2
    return units


def _table_trait(probabilities: Floats) -> Trait:
    return _trait(np.sqrt(probabilities), _table_units(probabilities))


def _transition_trait(probabilities: Floats) -> Trait:
    """Neither signed nor folded: its columns are the variable's own states, and move with them."""
    overall = probabilities.mean(axis=1, keepdims=True)
    return Trait(np.sqrt(overall[:, 0]), _table_units(overall))


class TraitFinder:
    """Works out the traits of the `believed` variables from a model."""

    def __init__(self, model: Model, believed: Collection[str]) -> None:
        self._model = model
        self._believed = believed
        self._depths = [
            {name: depth for depth, name in enumerate(nx.lexicographical_topological_sort(model.slice_graph(age)))}
            for age in range(model.steady_age + 1)
        ]

    def traits(self) -> Traits:
        found: Traits = {}
        for name, child in self._model.variables.items():
            if name in self._believed or child.role is not Role.HIDDEN:
                for age in range(len(child.distributions)):
                    found.update(self._traits_from(name, age))
        return found

    def _traits_from(self, child: str, age: int) -> Iterator[tuple[TraitKey, Trait]]:
        distributions = self._model.variables[child].distributions
        distribution = distributions[age]
        steady = age == len(distributions) - 1
        centre = 0.0
        if isinstance(distribution, Table):
            numbers = distribution.probabilities
        else:
            assert isinstance(distribution, Density)
            centre = float(np.median(distribution.mean))
            mean = distribution.mean - centre
            numbers = np.stack(np.broadcast_arrays(mean, mean**2, distribution.scale**2), axis=-1)
            if distribution.inputs:
                spreads = [self._spread(node.name) for node in distribution.inputs]
                numbers = np.concatenate([numbers, distribution.weights * spreads], axis=-1)
        expectation = _Expectation(distribution.axes, numbers)
        expectation = self._without_intermediates(expectation, self._model.steady_age if steady else age)
        for variable, context, given in self._by_variable(expectation):
            if not isinstance(distribution, Table):
                traits = list(_density_traits(given, centre))
            elif variable != child:
                traits = [(Aspect.EFFECT if child in self._believed else Aspect.READING, _table_trait(given))]
            elif steady and not context and len(given) <= WIDEST:
                traits = [(Aspect.TRANSITION, _transition_trait(given))]
            else:
                traits = []
            for aspect, trait in traits:
                yield TraitKey(variable, aspect, child, None if steady else age, context), trait

    def _spread(self, name: str) -> float:
        """Roughly how much a continuous parent varies."""
        variable = self._model.variables[name]
        scales = [float(np.median(density.scale)) for density in variable.densities]
        return max(scales, default=abs(variable.covariate or 1.0))

    def _by_variable(self, expectation: _Expectation) -> Iterator[tuple[str, tuple[str, ...], Floats]]:
        """Each believed parent, its context, and [its states, contexts, numbers].

        Each also comes with the context averaged out, which can still be compared once the child has other parents.
        """
        # All lags of a variable take the same state, so that renumbering its states only reorders rows.
        names = sorted({parent.name for parent in expectation.parents})
        axes = _subscripts([parent.name for parent in expectation.parents], names)
        numbers = np.einsum(f"{axes}...->{_subscripts(names, names)}...", expectation.numbers)
        for axis, name in enumerate(names):
            if name not in self._believed:
                continue
            given = np.moveaxis(numbers, axis, 0).reshape(numbers.shape[axis], -1, numbers.shape[-1])
            yield name, (), given.mean(axis=1, keepdims=True)
            if context := tuple(other for other in names if other != name):
                yield name, context, given

    def _without_intermediates(self, expectation: _Expectation, age: int) -> _Expectation:
        """Variable elimination, children first."""
        while True:
            tables = {
                parent: table
                for parent in expectation.parents
                if parent.lag == 0 and parent.name not in self._believed
                if isinstance(table := self._model.variables[parent.name].distribution_at(age), Table)
            }
            if not tables:
                return expectation
            deepest = max(tables, key=lambda node: self._depths[age][node.name])
            expectation = self._summed_out(expectation, deepest, tables[deepest])

    def _summed_out(self, expectation: _Expectation, node: Node, table: Table) -> _Expectation:
        kept = [parent for parent in expectation.parents if parent != node]
        cells = expectation.numbers.size // table.probabilities.shape[-1]
        probabilities = table.probabilities
        table_parents = []
        for parent in table.axes:
            states = len(self._model.variables[parent.name].states)
            if parent in kept:
                table_parents.append(parent)
            elif cells * states <= limits.TABLE_CELLS and len(kept) < _MOST_AXES:
                table_parents.append(parent)
                kept.append(parent)
                cells *= states
            else:
                probabilities = probabilities.mean(axis=len(table_parents))
        nodes = [*kept, node]
        child_axes = _subscripts(expectation.parents, nodes)
        table_axes = _subscripts([*table_parents, node], nodes)
        formula = f"{child_axes}...,{table_axes}->{_subscripts(kept, nodes)}..."
        return _Expectation(tuple(kept), np.einsum(formula, expectation.numbers, probabilities))


def _subscripts(axes: Sequence[object], known: Sequence[object]) -> str:
    return "".join(ascii_letters[known.index(axis)] for axis in axes)
