"""What the families of a continuous variable share: a mean and a scale for each state of the axes."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.model.distributions.base import DIGITS, Cells, Distribution, rounded
from streamdbn.model.distributions.packing import MOMENTS_FLOATS, moments_of
from streamdbn.model.distributions.priors import DensityPrior
from streamdbn.model.formats.conversion import Entry, distribution_entry
from streamdbn.model.nodes import Node
from streamdbn.model.schema import SHARED, DistributionEntry
from streamdbn.model.tables import Axis, read_array, require
from streamdbn.model.unknowns import Unknown

# The prior on a scale is worth this many readings: enough for a state that has none, too few to widen a narrow one.
_SCALE_READINGS = 0.01


class Parameter(NamedTuple):
    """One of a family's arrays, as a model file has it."""

    key: str
    lowest: float
    highest: float
    stand_in: float  # until it is learned
    one_for_all: bool = True  # one number may stand for every state of the axes

    def read(self, nested: object, axes: Sequence[Axis], place: str) -> Floats:
        if self.one_for_all and np.isscalar(nested):
            axes = []
        numbers = read_array(nested, axes, place)
        allowed = (self.lowest <= numbers) & (numbers <= self.highest)
        require(allowed, numbers, axes, place, f"Write a number from {self.lowest:g} to {self.highest:g}.")
        return numbers


MEAN = Parameter("mean", -limits.PARAMETER, limits.PARAMETER, stand_in=0, one_for_all=False)
# The stand-in is so wide that every reading has a likelihood under it.
SCALE = Parameter("scale", 1 / limits.PARAMETER, limits.PARAMETER, stand_in=limits.PARAMETER)


@dataclass(frozen=True, eq=False)
class Density(Distribution):
    """A reading is `mean` plus `scale` times the family's noise."""

    mean: Floats
    scale: Floats

    KEY: ClassVar[str]  # in a model file
    PARAMETERS: ClassVar[Mapping[str, Parameter]]  # by the name of the field
    REACH: ClassVar[float]  # in scales: the farthest reading whose likelihood is still exact

    @abstractmethod
    def _noise(self, cells: Cells, count: int, random: np.random.Generator) -> Floats: ...

    @abstractmethod
    def _precision(self, moments: Mapping[str, Floats]) -> Floats:
        """The sum of the readings' precisions."""

    @classmethod
    def read(
        cls, entry: DistributionEntry, parents: tuple[Node, ...], axes: Sequence[Axis], place: str
    ) -> tuple[Self, Unknown]:
        given = dict(getattr(entry, cls.KEY) or {})
        scale = given.get(cls.PARAMETERS["scale"].key)
        shared_scale = isinstance(scale, str) and scale == SHARED
        shape = [len(axis.states) for axis in axes]
        absent = set()
        arrays = {}
        for name, parameter in cls.PARAMETERS.items():
            nested = given.get(parameter.key)
            if nested is None or (name == "scale" and shared_scale):
                absent.add(name)
                numbers = np.array(parameter.stand_in, float)
            else:
                numbers = parameter.read(nested, axes, f"{place}.{cls.KEY}.{parameter.key}")
            arrays[name] = np.broadcast_to(numbers, shape)
        learned = frozenset(cls.PARAMETERS if entry.learn else absent)
        return cls(parents, **arrays), Unknown(learned, frozenset(absent), shared_scale=shared_scale)

    @property
    def numbers(self) -> tuple[Floats, ...]:
        return tuple(getattr(self, name) for name in self.PARAMETERS)

    def written(self, given: Self, states: tuple[str, ...]) -> Entry:
        keys: dict[str, Any] = {}
        for name, parameter in self.PARAMETERS.items():
            numbers = getattr(self, name)
            if numbers is not getattr(given, name):
                numbers = self._rounded_mean() if name == "mean" else rounded(numbers)
            alike = parameter.one_for_all and np.ptp(numbers) == 0
            keys[parameter.key] = float(numbers.flat[0]) if alike else numbers.tolist()
        return distribution_entry(self.parents, **{self.KEY: keys})

    def _rounded_mean(self) -> Floats:
        """To the last place of the smallest scale, since a mean may be far larger than its scale."""
        decimals = DIGITS - 1 - math.floor(math.log10(self.scale.min()))
        return np.asarray(np.vectorize(lambda mean: round(float(mean), decimals))(self.mean))

    def draw(self, cells: Cells, count: int, random: np.random.Generator) -> Floats:
        readings: Floats = self.mean[cells] + self.scale[cells] * self._noise(cells, count, random)
        return readings

    def likelihood_range(self) -> tuple[float, float]:
        """The lowest and highest reading that is within reach of some state."""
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
        if prior.unknown.shared_scale:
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
