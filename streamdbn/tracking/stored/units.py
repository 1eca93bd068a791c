"""What a stored number means: the units of a hidden continuous variable, as its children show them.

A refit may flip such a variable, stretch it, move its zero or mix it with another, and describe the readings as well as
before. Stored means and variances would then be wrong. A variable that is read needs no check: it means its reading.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.model import Model
from streamdbn.tracking.stored.traits import Aspect, Trait, TraitKey

# The columns of such a trait. Each is taken over all states of the discrete parents.
_WEIGHT = 0  # the mean of the child's weight on the variable
_SIZE = 1  # the root mean square of that weight
_CHILD_MEAN = 2
_FIRST_MEAN = 3  # of the variable itself, in a first slice

_MOST_STRETCH = 1 / 3  # of the larger of the old and new weights. So a weight may grow by half.
_MOST_SHIFT = 1.0  # of its zero, in standard deviations of one slice's readings


def unit_traits(model: Model) -> Iterator[tuple[TraitKey, Trait]]:
    carried = {node.name for block in model.blocks for node in block.carried}
    hidden = {name for name in carried if model.variables[name].latent}
    for block in model.blocks:
        if hidden.isdisjoint(block.variables):
            continue
        for child in block.variables:
            density = model.variables[child].densities[-1]
            if model.variables[child].latent and child not in carried:
                continue
            units = np.array([np.exp(np.log(density.scale).mean())])
            for name, weights in _effects(model, child, carried).items():
                if name in hidden and name != child:
                    first_mean = model.variables[name].densities[0].mean.mean()
                    values = [weights.mean(), np.sqrt((weights**2).mean()), density.mean.mean(), first_mean]
                    yield TraitKey(name, Aspect.UNITS, child, None, ()), Trait(np.array([values]), units)


def _effects(model: Model, child: str, carried: set[str]) -> dict[str, Floats]:
    """Each input's weights, summed over its lags. One that is hidden and not stored gives way to its own inputs."""
    density = model.variables[child].densities[-1]
    effects: dict[str, Floats] = defaultdict(lambda: np.zeros(density.mean.shape))
    for column, node in enumerate(density.inputs):
        effects[node.name] = effects[node.name] + density.weights[..., column]
    passing = {name for name, variable in model.variables.items() if variable.latent} - carried
    while between := sorted(passing & effects.keys()):
        weights = effects.pop(between[0])
        earlier = model.variables[between[0]].densities[-1]
        for column, node in enumerate(earlier.inputs):
            effects[node.name] = effects[node.name] + weights * earlier.weights[..., column].mean()
    return effects


def units_changed(old: Sequence[Trait], new: Sequence[Trait]) -> bool:
    """Of one variable, from its traits for the same children."""
    before = np.concatenate([trait.values for trait in old])
    after = np.concatenate([trait.values for trait in new])
    units = np.concatenate([trait.units for trait in old])
    gains = units / np.concatenate([trait.units for trait in new])
    return _stretched(before, after, units, gains) or _shifted(before, after, units)


def _stretched(before: Floats, after: Floats, units: Floats, gains: Floats) -> bool:
    """A child whose own units changed has a new weight and a new scale in proportion, which is no stretch."""
    old = before[:, [_WEIGHT, _SIZE]] / units[:, None]
    new = after[:, [_WEIGHT, _SIZE]] / units[:, None]
    converted = new * gains[:, None]
    nearer = ((converted - old) ** 2).sum(axis=1) < ((new - old) ** 2).sum(axis=1)
    new[nearer] = converted[nearer]
    return bool(np.linalg.norm(new - old) > _MOST_STRETCH * max(np.linalg.norm(old), np.linalg.norm(new)))


def _shifted(before: Floats, after: Floats, units: Floats) -> bool:
    """Whether its own mean moved one way and its children's means made up for it. Either alone is a plain change."""
    weights = before[:, _WEIGHT] / units
    precision = weights @ weights
    if not precision:
        return False
    by_children = weights @ ((before[:, _CHILD_MEAN] - after[:, _CHILD_MEAN]) / units) / precision
    by_itself = after[0, _FIRST_MEAN] - before[0, _FIRST_MEAN]
    shift = min(abs(by_children), abs(by_itself))
    return bool(by_children * by_itself > 0 and shift * np.sqrt(precision) > _MOST_SHIFT)
