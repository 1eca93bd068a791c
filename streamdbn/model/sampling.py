"""Ancestral sampling of a fleet, one slice at a time."""

from collections import deque
from collections.abc import Mapping

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike

from streamdbn.arrays import Floats
from streamdbn.model.distributions import Distribution
from streamdbn.model.network import Model

_MODE_CHANGE = 0.05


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

    def step(self, regimes: Mapping[str, ArrayLike] | None = None) -> dict[str, Floats]:
        """A regime that is not given changes at random, about once in 20 slices."""
        values: dict[str, Floats] = {}
        self._slices.appendleft(values)
        for name in self._orders[self._age]:
            variable = self._model.variables[name]
            if distribution := variable.distribution_at(self._age):
                values[name] = self._draw(distribution)
                if self._age and variable.feature and variable.feature.change:
                    values[name] = values[name] + self._slices[1][name]
            elif regimes and name in regimes:
                values[name] = np.full(self._entities, regimes[name], float)
            elif variable.regime:
                before = self._slices[1][name] if self._age else float(variable.regime.default)
                changes = self._random.random(self._entities) < _MODE_CHANGE
                values[name] = np.where(
                    changes, self._random.integers(len(variable.states), size=self._entities), before
                )
            else:
                values[name] = self._slices[1][name]
        self._age = min(self._age + 1, self._model.steady_age)
        return values

    def _draw(self, distribution: Distribution) -> Floats:
        cells = tuple(self._slices[axis.lag][axis.name].astype(np.intp) for axis in distribution.axes)
        return distribution.draw(cells, self._entities, self._random)


def sample(model: Model, entities: int, slices: int, seed: int = 0) -> dict[str, Floats]:
    """Every variable's values as [entities, slices], in the form that `Engine.filter` takes."""
    sampler = Sampler(model, entities, seed)
    values = {name: np.empty((entities, slices)) for name, v in model.variables.items() if v.source == name}
    for t in range(slices):
        drawn = sampler.step()
        for name, array in values.items():
            array[:, t] = drawn[name]
    return values
