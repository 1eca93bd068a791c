"""The network that EM runs. It has the model's distribution, in a form that is cheaper to count in.

A feature is a plain sensor here, since its values are worked out once. An earlier reading in a slice has a twin of its
sensor. A left-to-right chain is split into its move, which is learned, and the arrival, which is certain: so counts are
kept for each move, and not for each pair of states.
"""

import copy
import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.inference.engine import Engine
from streamdbn.learning.fit.regression import Sums
from streamdbn.learning.fit.retraining import with_distributions
from streamdbn.learning.history.histories import Histories, variable_of
from streamdbn.model import Distribution, Model, Node, Regime, Role, Table, Variable
from streamdbn.model.distributions.packing import moments_of
from streamdbn.model.outline import Outline, Place
from streamdbn.model.unknowns import Chain, Unknown

MOVE = "@move"
_ENTITIES_AT_ONCE = 16

Distributions = dict[Place, Distribution]


class Network:
    """Owns the stand-ins of what is learned, and translates between this network and the user's model."""

    def __init__(self, outline: Outline, columns: Iterable[str]) -> None:
        self.outline = outline
        self.unknowns: dict[Place, Unknown] = {}
        self.chains = {name: unknown.chain for (name, _), unknown in outline.unknowns.items() if unknown.chain}
        self.twins = [column for column in columns if column != variable_of(column)]
        self._variables = {name: dataclasses.replace(v, feature=None) for name, v in outline.model.variables.items()}
        for place, unknown in outline.unknowns.items():
            self.unknowns[self._split(place[0], unknown.chain) if unknown.chain else place] = unknown
        self.stand_ins: Distributions = {
            (name, age): self._variables[name].distributions[age] for name, age in self.unknowns
        }
        self.linked = {place for place in self.unknowns if self._variables[place[0]].role is Role.LINKED}

    def statistics_shape(self, place: Place) -> tuple[int, ...]:
        stand_in = self.stand_ins[place]
        if place in self.linked:
            return (*stand_in.statistics_shape[:-1], Sums.width(len(stand_in.inputs)))
        return stand_in.statistics_shape

    def _split(self, name: str, chain: Chain) -> Place:
        variable = self._variables[name]
        move = name + MOVE
        *initial, distribution = variable.distributions
        parents = tuple(parent for parent in distribution.axes if not (chain.even and parent == Node(name, 1)))
        chances = chain.moves(distribution.packed())
        if chain.even:
            chances = np.moveaxis(chances, chain.axis, 0)[0]
        count = chain.jump + 1
        unused = Table((), np.full(count, 1 / count))
        moves = (*[unused] * len(initial), Table(parents, chances))
        arrival = Table((Node(name, 1), Node(move)), chain.arrivals(len(variable.states)))
        self._variables[move] = Variable(move, Role.HIDDEN, tuple(map(str, range(count))), moves)
        self._variables[name] = dataclasses.replace(variable, distributions=(*initial, arrival))
        return move, len(initial)

    def model(self, distributions: Mapping[Place, Distribution]) -> Model:
        variables = dict(with_distributions(Model("", self._variables), distributions).variables)
        twins = {twin: dataclasses.replace(variables[variable_of(twin)], name=twin) for twin in self.twins}
        return Model(self.outline.model.name, variables | twins)

    def running(self, model: Model, stand_ins: Distributions) -> "Network":
        """For the E-step alone: the same network, as `model` runs it, with these distributions to count for."""
        network = copy.copy(self)
        network._variables = {name: model.variables[name] for name in self._variables}
        network.stand_ins = stand_ins
        network.linked = {place for place in stand_ins if self._variables[place[0]].role is Role.LINKED}
        return network

    def in_own_terms(self, distributions: Distributions) -> Distributions:
        """The distributions of the user's model."""
        return {
            (variable_of(name), age): self._joined(variable_of(name), distribution)
            if name.endswith(MOVE)
            else distribution
            for (name, age), distribution in distributions.items()
        }

    def own_model(self, distributions: Distributions) -> Model:
        return with_distributions(self.outline.model, self.in_own_terms(distributions))

    def visits(self, place: Place, statistics: Floats) -> Floats:
        """[*axes]: the slices that a distribution's statistics rest on."""
        stand_in = self.stand_ins[place]
        if isinstance(stand_in, Table):
            return np.asarray(statistics.sum(axis=-1))
        if place in self.linked:
            return Sums.of(statistics, len(stand_in.inputs)).slices.reshape(statistics.shape[:-1])
        return moments_of(statistics)["readings"]

    def _joined(self, name: str, moves: Distribution) -> Table:
        chain = self.chains[name]
        whole = self.outline.model.variables[name].distributions[-1]
        assert isinstance(moves, Table) and isinstance(whole, Table)
        chances = np.expand_dims(moves.probabilities, chain.axis) if chain.even else moves.probabilities
        shape = (*whole.probabilities.shape[:-1], chain.jump + 1)
        return Table(whole.axes, chain.table(np.broadcast_to(chances, shape)))


def with_features(model: Model, histories: Histories) -> Histories:
    """Each feature's values in place of readings, from the code that the stream runs."""
    featured = [v for v in model.variables.values() if v.feature and v.source in histories.columns]
    if not featured:
        return histories
    sources = {variable.source for variable in featured}
    plain = {name: v for name, v in model.variables.items() if not v.scheduled}
    scheduled = {name: dataclasses.replace(v, regime=Regime(0)) for name, v in model.variables.items() if v.scheduled}
    engine = Engine(Model(model.name, plain | scheduled))
    lengths = histories.lengths
    values = {variable.name: np.empty(len(histories.numbers)) for variable in featured}
    for group in np.array_split(np.argsort(lengths), -(-len(lengths) // _ENTITIES_AT_ONCE)):
        ages = np.arange(lengths[group].max())
        rows = histories.starts[group, None] + ages
        real = ages < lengths[group, None]
        found = engine.features({name: padded(histories.columns[name], rows, real) for name in sources})
        for name, column in values.items():
            column[rows[real]] = found[name][real]
    return histories.updated(values)


def padded(column: Floats, rows: Ints, real: NDArray[np.bool_]) -> Floats:
    return np.where(real, column.take(rows, mode="clip"), np.nan)
