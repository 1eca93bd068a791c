"""Ancestral sampling of a fleet, one slice at a time."""

from collections import deque
from collections.abc import Mapping
from numbers import Integral

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.errors import ConfigError, shown
from streamdbn.model.distributions import Density, Distribution
from streamdbn.model.network import Model, Variable

_MODE_CHANGE = 0.05
_RENEWAL = 0.005


class Sampler:
    """Each `step` gives every variable's values [entities] in the next slice; a discrete value is its state's index.

    A `change` is drawn and added to the reading before. Any other feature is drawn and given as the reading itself.
    """

    def __init__(self, model: Model, entities: int, seed: int) -> None:
        self._model = model
        self._entities = entities
        self._random = np.random.default_rng(seed)
        self._orders = [list(nx.topological_sort(model.slice_graph(age))) for age in range(model.steady_age + 1)]
        self._slices: deque[dict[str, Floats]] = deque(maxlen=model.steady_age + 1)
        self._age = 0
        changes = [name for name, v in model.variables.items() if v.feature and v.feature.change]
        self._totals = {name: np.zeros(entities) for name in changes}

    def step(self, regimes: Mapping[str, ArrayLike] | None = None) -> dict[str, Floats]:
        """A covariate, or a regime that is not given, changes at random, about once in 20 slices.

        A component is renewed about once in 200.
        """
        values: dict[str, Floats] = {}
        self._slices.appendleft(values)
        for name in self._orders[self._age]:
            variable = self._model.variables[name]
            if distribution := variable.distribution_at(self._age):
                values[name] = self._draw(distribution)
            elif regimes and name in regimes:
                values[name] = np.full(self._entities, regimes[name], float)
            elif variable.static:
                values[name] = self._slices[1][name]
            else:
                values[name] = self._next_input(variable)
        self._age = min(self._age + 1, self._model.steady_age)
        self._totals = {name: values[name] + total for name, total in self._totals.items()}
        return values | self._totals

    def _next_input(self, variable: Variable) -> Floats:
        if variable.renews:
            return (self._random.random(self._entities) < _RENEWAL).astype(float)
        changes = self._random.random(self._entities) < _MODE_CHANGE
        if variable.regime:
            default = float(variable.regime.default)
            fresh = self._random.integers(len(variable.states), size=self._entities).astype(float)
        else:
            default = variable.covariate or 0.0
            reach = abs(default) / 2 or 1.0
            fresh = self._random.uniform(default - reach, default + reach, self._entities).clip(*variable.valid)
        return np.where(changes, fresh, self._slices[1][variable.name] if self._age else default)

    def _draw(self, distribution: Distribution) -> Floats:
        cells = tuple(self._slices[axis.lag][axis.name].astype(np.intp) for axis in distribution.axes)
        drawn = distribution.draw(cells, self._entities, self._random)
        if not (isinstance(distribution, Density) and distribution.inputs):
            return drawn
        inputs = np.stack([self._slices[node.lag][node.name] for node in distribution.inputs], axis=-1)
        drawn += (distribution.weights[cells] * inputs).sum(axis=-1)
        return drawn.clip(-limits.PARAMETER, limits.PARAMETER)  # an unstable model stays finite


def sample(model: Model, entities: int, slices: int, seed: int = 0) -> dict[str, Floats]:
    """Every variable's values as [entities, slices], in the form that `Engine.filter` takes."""
    for name, number in {"entities": entities, "slices": slices, "seed": seed}.items():
        if not isinstance(number, Integral) or number < 0:
            raise ConfigError(f"`{name}` is {shown(number)}. Give a whole number, 0 or more.")
    sampler = Sampler(model, entities, seed)
    values = {name: np.empty((entities, slices)) for name, v in model.variables.items() if v.source == name}
    for t in range(slices):
        drawn = sampler.step()
        for name, array in values.items():
            array[:, t] = drawn[name]
    return values
