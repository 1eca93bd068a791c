"""The Student-t family, under which a wild reading counts for little."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.model.distributions.base import Cells
from streamdbn.model.distributions.density import Density
from streamdbn.model.distributions.packing import DensityFamily, moments_of, pack
from streamdbn.model.distributions.parameters import MEAN, SCALE, Parameter
from streamdbn.model.distributions.priors import DensityPrior

# Of learned degrees of freedom. Past 30 a Student-t is Gaussian to the eye, and would lose its guard against wild
# readings.
DF_RANGE = (1.0, 30.0)
_FIRST_DF = 8.0
_DF = Parameter("df", 1 / limits.DEGREES_OF_FREEDOM, limits.DEGREES_OF_FREEDOM, stand_in=4)

_log_gamma = np.vectorize(math.lgamma, otypes=[float])


@dataclass(frozen=True, eq=False)
class StudentT(Density):
    """`df` is the degrees of freedom. Where they are learned, all states share them."""

    df: Floats

    KEY = "student_t"
    PARAMETERS = {"mean": MEAN, "scale": SCALE, "df": _DF}
    REACH = limits.STUDENT_T_SCALES

    def _noise(self, cells: Cells, count: int, random: np.random.Generator) -> Floats:
        return random.standard_t(self.df[cells], count)

    def _precision(self, moments: Mapping[str, Floats]) -> Floats:
        return moments["precision"]

    @property
    def _tail_power(self) -> Floats:
        return (self.df + 1) / 2

    def _log2_peak(self) -> Floats:
        gammas = (_log_gamma(self._tail_power) - _log_gamma(self.df / 2)) / math.log(2)
        return np.asarray(gammas - np.log2(self.scale * np.sqrt(self.df * math.pi)))

    def packed(self) -> Floats:
        return pack(
            DensityFamily.STUDENT_T,
            self.mean,
            inverse_width=1 / (self.scale * np.sqrt(self.df)),
            log2_peak=self._log2_peak(),
            tail_power=self._tail_power,
            peak_precision=(self.df + 1) / self.df,
        )

    def entropy(self) -> Floats:
        from scipy.special import digamma

        below_peak = self._tail_power * (digamma(self._tail_power) - digamma(self.df / 2))
        return np.asarray(below_peak - self._log2_peak() * math.log(2))

    def first_guess(self, prior: DensityPrior) -> Self:
        df = self.df
        if "df" in prior.unknown.absent:
            df = np.full(df.shape, _FIRST_DF)
        if prior.learns("df"):
            df = np.full(df.shape, np.clip(df.mean(), *DF_RANGE))
        return replace(super().first_guess(prior), df=df)

    def maximised(self, statistics: Floats, prior: DensityPrior) -> Self:
        found = super().maximised(statistics, prior)
        moments = moments_of(statistics)
        readings = moments["readings"].sum()
        if not (prior.learns("df") and readings > 0):
            return found
        df = best_df(self.df.flat[0], moments["tails"].sum() / readings)
        return replace(found, df=np.full(self.df.shape, df))


def best_df(before: float, tails: float) -> float:
    from scipy.optimize import brentq
    from scipy.special import digamma

    constant = 1 + tails + digamma((before + 1) / 2) - math.log((before + 1) / 2)

    def slope(df: float) -> float:
        return float(math.log(df / 2) - digamma(df / 2) + constant)

    low, high = DF_RANGE
    if slope(high) >= 0:
        return high
    if slope(low) <= 0:
        return low
    return float(brentq(slope, low, high))
