"""The prior on a density's numbers. It is fixed before EM's first iteration."""

from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.model.unknowns import Unknown

_SECOND_DIFFERENCE = np.array([1.0, -2.0, 1.0])


class Summary(NamedTuple):
    """What a sensor's values look like before any state is known."""

    centre: float
    spread: float
    reach: float  # of the farthest value from the centre
    least_scale: float
    constant: bool


class Bends(NamedTuple):
    """A prior that keeps means from bending sharply along a left-to-right parent."""

    axis: int
    precision: float

    def log_prior(self, mean: Floats) -> float:
        return float(-self.precision * (np.diff(mean, 2, axis=self.axis) ** 2).sum() / 2)

    def shift(self, mean: Floats, weight: Floats, slope: Floats) -> Floats:
        """Solves (weight + precision D'D) shift = slope - precision D'D mean, where D takes second differences."""
        from scipy.linalg import solveh_banded

        mean, weight, slope = (np.moveaxis(each, self.axis, -1) for each in (mean, weight, slope))
        states = mean.shape[-1]
        bands = np.zeros((3, *mean.shape))
        bent = self.precision * np.diff(mean, 2)
        pushed = slope.copy()
        for i in range(3):
            pushed[..., i : states - 2 + i] -= _SECOND_DIFFERENCE[i] * bent
            for j in range(i, 3):
                bands[j - i, ..., i : states - 2 + i] += self.precision * _SECOND_DIFFERENCE[i] * _SECOND_DIFFERENCE[j]
        # The ridge only damps the step. It keeps the system definite where no reading holds a chain in place.
        bands[0] += weight + 1e-12 * self.precision
        shift = solveh_banded(bands.reshape(3, -1), pushed.ravel(), lower=True)
        return np.moveaxis(shift.reshape(mean.shape), -1, self.axis)


class DensityPrior(NamedTuple):
    unknown: Unknown
    sensor: Summary
    bends: Bends | None

    def learns(self, parameter: str) -> bool:
        """A constant tells no state from another, and fitting it would only shrink its scale for ever."""
        return parameter in self.unknown.learned and not self.sensor.constant
