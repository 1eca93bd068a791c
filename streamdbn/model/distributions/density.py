"""What the families of a continuous variable share: a mean, weights and a scale for each state of the axes."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.model.distributions.base import DIGITS, Cells, Distribution, rounded, to_places
from streamdbn.model.distributions.packing import MOMENTS_FLOATS, moments_of
from streamdbn.model.distributions.parameters import Parameter, compact, is_shared
from streamdbn.model.distributions.priors import DensityPrior
from streamdbn.model.distributions.weights import read_weights, written_weights
from streamdbn.model.formats.conversion import Entry, distribution_entry
from streamdbn.model.nodes import Node
from streamdbn.model.parents import Parents, Term
from streamdbn.model.schema import DistributionEntry
from streamdbn.model.unknowns import Part, Unknown

# The prior on a scale is worth this many readings: enough for a state that has none, too few to widen a narrow one.
_SCALE_READINGS = 0.01


@dataclass(frozen=True, eq=False)
class Density(Distribution):
    """A reading is `mean`, plus each input times its weight, plus `scale` times the family's noise."""

    mean: Floats
    scale: Floats
    weights: Floats = field(default_factory=lambda: np.zeros(0), kw_only=True)  # [*axes, inputs]
    terms: tuple[Term, ...] = field(default=(), kw_only=True)  # the inputs, as the model file groups them

    KEY: ClassVar[str]  # in a model file
    PARAMETERS: ClassVar[Mapping[str, Parameter]]  # by the name of the field
    REACH: ClassVar[float]  # in scales: the farthest reading whose likelihood is still exact

    @abstractmethod
    def _noise(self, cells: Cells, count: int, random: np.random.Generator) -> Floats: ...

    @abstractmethod
    def _precision(self, moments: Mapping[str, Floats]) -> Floats:
        """The sum of the readings' precisions."""

    @classmethod
    def read(cls, entry: DistributionEntry, parents: Parents, place: str) -> tuple[Self, Unknown]:
        given = dict(getattr(entry, cls.KEY) or {})
        shape = [len(axis.states) for axis in parents.axes]
        absent = set()
        shared = set()
        arrays = {}
        for name, parameter in cls.PARAMETERS.items():
            nested = given.get(parameter.key)
            if is_shared(nested) and (name == "scale" or (name == "mean" and parents.inputs)):
                shared.add(name)
            if nested is None or name in shared:
                absent.add(name)
                numbers = np.array(parameter.stand_in, float)
            else:
                numbers = parameter.read(nested, parents.axes, f"{place}.{cls.KEY}.{parameter.key}")
            arrays[name] = np.broadcast_to(numbers, shape)
        weights = read_weights(given.get("weights") or {}, parents, f"{place}.{cls.KEY}.weights")
        left_out: frozenset[Part] = frozenset(absent) | weights.absent
        everything: frozenset[Part] = frozenset(cls.PARAMETERS) | frozenset(parents.inputs)
        learned = everything if entry.learn else left_out
        density = cls(parents.discrete, **arrays, weights=weights.numbers, terms=parents.terms)
        return density, Unknown(learned, left_out, shared=frozenset(shared) | weights.shared)

    @cached_property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(node for term in self.terms for node in term.inputs)

    @property
    def numbers(self) -> tuple[Floats, ...]:
        return (*(getattr(self, name) for name in self.PARAMETERS), self.weights)

    def written(self, given: Self, states: tuple[str, ...]) -> Entry:
        keys: dict[str, Any] = {}
        for name, parameter in self.PARAMETERS.items():
            numbers = getattr(self, name)
            if numbers is not getattr(given, name):
                numbers = self._rounded_mean() if name == "mean" else rounded(numbers)
            keys[parameter.key] = numbers.tolist() if name == "mean" and not self.inputs else compact(numbers)
        if self.inputs:
            # Only `fit` knows how large the inputs are, so it has rounded these.
            keys["weights"] = written_weights(self.weights, self.terms)
        return distribution_entry([*self.axes, *(term.written for term in self.terms)], **{self.KEY: keys})

    def _rounded_mean(self) -> Floats:
        """To the last place of the smallest scale, since a mean may be far larger than its scale."""
        decimals = DIGITS - 1 - math.floor(math.log10(self.scale.min()))
        return to_places(self.mean, decimals)

    def draw(self, cells: Cells, count: int, random: np.random.Generator) -> Floats:
        readings: Floats = self.mean[cells] + self.scale[cells] * self._noise(cells, count, random)
        return readings

    def likelihood_range(self) -> tuple[float, float]:
        """The lowest and highest reading that is within reach of some state."""
        if self.inputs:
            return -limits.PARAMETER, limits.PARAMETER
        reach = self.scale * self.REACH
        return (self.mean - reach).min(), (self.mean + reach).max()

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (*self.mean.shape, MOMENTS_FLOATS)

    def first_guess(self, prior: DensityPrior) -> Self:
        mean = self.mean
        scale = self.scale
        if "mean" in prior.unknown.absent:
            mean = np.full(mean.shape, prior.sensor.centre)
        if "scale" in prior.unknown.absent:
            scale = np.full(mean.shape, prior.sensor.spread)
        if prior.learns("scale"):
            scale = np.maximum(scale, prior.sensor.least_scale)
        return replace(self, mean=mean, scale=scale)

    def maximised(self, statistics: Floats, prior: DensityPrior) -> Self:
        """Updates the means, and then the scales given those."""
        moments = moments_of(statistics)
        mean = self._best_mean(moments, prior) if prior.learns("mean") else self.mean
        scale = self._best_scale(moments, prior, mean - self.mean) if prior.learns("scale") else self.scale
        return replace(self, mean=mean, scale=scale)

    def _best_mean(self, moments: Mapping[str, Floats], prior: DensityPrior) -> Floats:
        pull = prior.sensor.reach**-2
        weight = self._precision(moments) / self.scale**2 + pull
        slope = moments["first"] / self.scale**2 + pull * (prior.sensor.centre - self.mean)
        shift = prior.bends.shift(self.mean, weight, slope) if prior.bends else slope / weight
        return np.asarray(self.mean + shift)

    def _best_scale(self, moments: Mapping[str, Floats], prior: DensityPrior, shift: Floats) -> Floats:
        """The moments were taken about the old mean, which has since moved by `shift`."""
        squares = moments["second"] - 2 * shift * moments["first"] + shift**2 * self._precision(moments)
        squares = np.maximum(squares, 0) + _SCALE_READINGS * prior.sensor.spread**2
        readings = moments["readings"] + _SCALE_READINGS
        if "scale" in prior.unknown.shared:
            variance = np.full(readings.shape, squares.sum() / readings.sum())
        else:
            variance = squares / readings
        return np.asarray(np.maximum(np.sqrt(variance), prior.sensor.least_scale))

    def log_prior(self, prior: DensityPrior) -> float:
        sensor = prior.sensor
        found = 0.0
        if prior.learns("mean"):
            found -= (((self.mean - sensor.centre) / sensor.reach) ** 2).sum() / 2
            if prior.bends:
                found += prior.bends.log_prior(self.mean)
        if prior.learns("scale"):
            ratio = self.scale / sensor.spread
            found -= _SCALE_READINGS * (np.log(ratio) + ratio**-2 / 2).sum()
        return float(found)
