"""The M-step. The priors are fixed before the first iteration, and no update can lower the posterior."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special

from streamdbn.arrays import Floats
from streamdbn.config.learning import Learn
from streamdbn.learning.fit.em_network import Laws, Network
from streamdbn.learning.fit.sensors import Summary
from streamdbn.model import Density, Law, Table
from streamdbn.model.outline import Place, Unknown

# Past 30 a Student-t is Gaussian to the eye, and would lose its guard against wild readings.
DF_RANGE = (1.0, 30.0)
_FIRST_DF = 8.0
# The prior on a scale is worth this many readings: enough for a state that has none, too few to widen a narrow one.
_SCALE_READINGS = 0.01
_BEND = np.array([1.0, -2.0, 1.0])


class TableRule:
    """Each row gets `prior` imagined slices, spread over the states that it allows."""

    def __init__(self, stand_in: Table, prior: float) -> None:
        self.start, self._allowed = stand_in, stand_in.probabilities > 0
        self._imagined = prior * self._allowed / self._allowed.sum(axis=-1, keepdims=True)

    def update(self, law: Law, sums: Floats) -> Table:
        counts = (sums + self._imagined) * self._allowed
        return Table(law.parents, counts / counts.sum(axis=-1, keepdims=True))

    def log_prior(self, law: Law) -> float:
        assert isinstance(law, Table)
        return float(special.xlogy(self._imagined, law.probabilities).sum())


class Bends(NamedTuple):
    """A prior that keeps means from bending sharply along a left-to-right parent."""

    axis: int
    precision: float


class DensityRule:
    """Updates the means, the scales and the degrees of freedom in turn, each given the others."""

    def __init__(self, stand_in: Density, unknown: Unknown, sensor: Summary, bends: Bends | None) -> None:
        self._sensor, self._bends, self._shared = sensor, bends, unknown.shared_scale
        # A constant tells no state from another, and fitting it would only shrink its scale for ever.
        self._learned = frozenset() if sensor.constant else unknown.learned
        first = {"mean": sensor.centre, "scale": sensor.spread, "df": _FIRST_DF}
        given = {"mean": stand_in.mean, "scale": stand_in.scale, "df": stand_in.df}
        parts = given | {key: np.full(stand_in.mean.shape, first[key]) for key in unknown.absent}
        mean, scale, df = parts.values()
        assert mean is not None and scale is not None
        if "scale" in self._learned:
            scale = np.maximum(scale, sensor.least_scale)
        if df is not None and "df" in self._learned:
            df = np.full(mean.shape, np.clip(df.mean(), *DF_RANGE))
        self.start = Density(stand_in.parents, mean, scale, df)

    def update(self, law: Law, sums: Floats) -> Density:
        assert isinstance(law, Density)
        total, scaled, first, second, tails = np.moveaxis(sums, -1, 0)
        mean, scale, df, scaled = law.mean, law.scale, law.df, total if law.df is None else scaled
        if "mean" in self._learned:
            mean = np.asarray(law.mean + self._shift(law, scaled, first))
        if "scale" in self._learned:
            shift = mean - law.mean
            scale = self._scale(total, np.maximum(second - 2 * shift * first + shift**2 * scaled, 0))
        if df is not None and "df" in self._learned and total.sum() > 0:
            df = np.full(df.shape, _best_df(df.flat[0], tails.sum() / total.sum()))
        return Density(law.parents, mean, scale, df)

    def _shift(self, law: Density, scaled: Floats, first: Floats) -> Floats:
        pull = self._sensor.reach**-2
        weight, slope = scaled / law.scale**2 + pull, first / law.scale**2 + pull * (self._sensor.centre - law.mean)
        return _smoothed_shift(law.mean, weight, slope, self._bends) if self._bends else slope / weight

    def _scale(self, total: Floats, squares: Floats) -> Floats:
        total, squares = total + _SCALE_READINGS, squares + _SCALE_READINGS * self._sensor.spread**2
        variance = np.full(total.shape, squares.sum() / total.sum()) if self._shared else squares / total
        return np.asarray(np.maximum(np.sqrt(variance), self._sensor.least_scale))

    def log_prior(self, law: Law) -> float:
        assert isinstance(law, Density)
        sensor, found = self._sensor, 0.0
        if "mean" in self._learned:
            found -= (((law.mean - sensor.centre) / sensor.reach) ** 2).sum() / 2
            if self._bends:
                found -= self._bends.precision * (np.diff(law.mean, 2, axis=self._bends.axis) ** 2).sum() / 2
        if "scale" in self._learned:
            ratio = law.scale / sensor.spread
            found -= _SCALE_READINGS * (np.log(ratio) + ratio**-2 / 2).sum()
        return float(found)


def _smoothed_shift(mean: Floats, weight: Floats, slope: Floats, bends: Bends) -> Floats:
    """Solves (weight + precision D'D) shift = slope - precision D'D mean, where D takes second differences."""
    mean, weight, slope = (np.moveaxis(each, bends.axis, -1) for each in (mean, weight, slope))
    states = mean.shape[-1]
    bands, bent, pushed = np.zeros((3, *mean.shape)), bends.precision * np.diff(mean, 2), slope.copy()
    for i in range(3):
        pushed[..., i : states - 2 + i] -= _BEND[i] * bent
        for j in range(i, 3):
            bands[j - i, ..., i : states - 2 + i] += bends.precision * _BEND[i] * _BEND[j]
    # The ridge only damps the step. It keeps the system definite where no reading holds a chain in place.
    bands[0] += weight + 1e-12 * bends.precision
    shift = linalg.solveh_banded(bands.reshape(3, -1), pushed.ravel(), lower=True)
    return np.moveaxis(shift.reshape(mean.shape), -1, bends.axis)


def _best_df(before: float, tails: float) -> float:
    constant = 1 + tails + special.digamma((before + 1) / 2) - math.log((before + 1) / 2)

    def slope(df: float) -> float:
        return float(math.log(df / 2) - special.digamma(df / 2) + constant)

    low, high = DF_RANGE
    return high if slope(high) >= 0 else low if slope(low) <= 0 else float(optimize.brentq(slope, low, high))


class Maximisation:
    def __init__(self, network: Network, sensors: dict[str, Summary], learn: Learn) -> None:
        self._rules: dict[Place, TableRule | DensityRule] = {}
        for place, law in network.stand_ins.items():
            if isinstance(law, Table):
                self._rules[place] = TableRule(law, learn.prior)
                continue
            sensor = sensors[place[0]]
            along = [k for k, p in enumerate(law.parents) if p.name in network.chains and law.mean.shape[k] > 2]
            bends = Bends(along[0], learn.smoothing / sensor.spread**2) if along and learn.smoothing else None
            self._rules[place] = DensityRule(law, network.unknowns[place], sensor, bends)
        self.start: Laws = {place: rule.start for place, rule in self._rules.items()}

    def __call__(self, laws: Laws, sums: dict[Place, Floats]) -> Laws:
        return {place: rule.update(laws[place], sums[place]) for place, rule in self._rules.items()}

    def log_prior(self, laws: Laws) -> float:
        return sum(rule.log_prior(laws[place]) for place, rule in self._rules.items())
