"""The M-step of a linked variable: a ridge regression on its continuous parents, for each state of its discrete ones.

Its *coefficients* are its centre when every input is at its own centre, and then its weights.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.model import Density, StudentT
from streamdbn.model.distributions.base import to_places
from streamdbn.model.distributions.priors import DensityPrior, Summary
from streamdbn.model.distributions.student_t import best_df
from streamdbn.model.unknowns import Unknown

_DIGITS = 5  # of a scale, that rounding a weight leaves right
_FIRST_MEMORY = 0.9  # the starting weight of a hidden variable on its own last value
_FIRST_WEIGHT = 0.1  # in scales: how large the random starting weights on hidden variables are


class Sums(NamedTuple):
    """One row for each state of the axes. Here w is that state's probability, and u is as in `packing.MOMENTS`."""

    slices: Floats  # w
    readings: Floats  # w, in the slices that have a reading
    tails: Floats  # w (ln u - u), in those
    products: Floats  # w u z z', where z is 1, each input less its centre, and the residual

    @staticmethod
    def width(inputs: int) -> int:
        return 3 + (inputs + 2) ** 2

    @classmethod
    def of(cls, statistics: Floats, inputs: int) -> "Sums":
        """Only the lower triangle of the products is gathered."""
        rows = statistics.reshape(-1, cls.width(inputs))
        lower = rows[:, 3:].reshape(-1, inputs + 2, inputs + 2)
        return cls(rows[:, 0], rows[:, 1], rows[:, 2], lower + np.tril(lower, -1).swapaxes(1, 2))


class Regression:
    """Owns the prior on one distribution's numbers, and knows which coefficients are learned, and which are shared."""

    def __init__(
        self,
        name: str,
        stand_in: Density,
        unknown: Unknown,
        summaries: Mapping[str, Summary],
        ridge: float,
        hidden: Collection[str],
    ) -> None:
        self._name = name
        self._prior = DensityPrior(unknown, summaries[name], None)
        self._inputs = [summaries[node.name] for node in stand_in.inputs]
        own = summaries[name]
        parts = ["mean", *stand_in.inputs]
        learned = np.array([part in unknown.learned and not own.constant for part in parts])
        self._shared = learned & np.array([part in unknown.shared for part in parts])
        self._separate = learned & ~self._shared
        self.centres = np.array([each.centre for each in self._inputs])
        if not (self._separate[0] or (self._shared[0] and not self._separate.any())):
            # The mean could not take up what centring moves into it.
            self.centres[:] = 0
        # Drawing an earlier fit's weights on a hidden number to 0 would stretch its units at each refit.
        anchored = [name in hidden and "mean" in unknown.fitted]
        anchored += [node.name in hidden and node in unknown.fitted for node in stand_in.inputs]
        usual = np.r_[own.centre, np.zeros(len(self._inputs))]
        self._prior_means = np.where(anchored, self._coefficients(stand_in), usual)  # [cells, 1 + inputs]
        weights = [ridge * (each.spread / own.spread) ** 2 for each in self._inputs]
        self._precisions = np.array([own.reach**-2, *weights]) * learned
        # Coefficients can fit as many slices as there are of them. One more is needed to say anything of the scale.
        self._spent = 1 + int(self._separate.sum())

    def _coefficients(self, density: Density) -> Floats:
        """[cells, 1 + inputs]"""
        weights = density.weights.reshape(density.mean.size, -1)
        return np.column_stack([density.mean.ravel() + weights @ self.centres, weights])

    def _with_coefficients(self, density: Density, coefficients: Floats) -> Density:
        weights = coefficients[:, 1:]
        found = replace(density, weights=weights.reshape(density.weights.shape))
        if not self._prior.learns("mean"):
            return found
        return replace(found, mean=(coefficients[:, 0] - weights @ self.centres).reshape(density.mean.shape))

    def first_guess(self, stand_in: Density) -> Density:
        return stand_in.first_guess(self._prior)

    def jittered(self, density: Density, hidden: frozenset[str], random: np.random.Generator) -> Density:
        """With no weight on a hidden variable, nothing would ever be learned of it."""
        coefficients = self._coefficients(density)
        for column, (node, summary) in enumerate(zip(density.inputs, self._inputs, strict=True), 1):
            if node.name not in hidden or node not in self._prior.unknown.absent or self._prior.sensor.constant:
                continue
            if node == (self._name, 1):
                coefficients[:, column] = _FIRST_MEMORY
            else:
                scale = density.scale.mean() if self._shared[column] else density.scale.ravel()
                coefficients[:, column] += random.normal(0, _FIRST_WEIGHT) * scale / summary.spread
        return self._with_coefficients(density, coefficients)

    def maximised(self, density: Density, statistics: Floats) -> Density:
        """Updates the coefficients, and then the scales given those."""
        sums = Sums.of(statistics, len(self._inputs))
        before = self._coefficients(density)
        products = sums.products / density.scale.reshape(-1, 1, 1) ** 2
        # A shared coefficient has one prior, which the cells divide among them.
        precisions = np.where(self._shared, self._precisions / len(before), self._precisions)
        curvature = products[:, :-1, :-1] + np.diag(precisions)
        slope = products[:, :-1, -1] + precisions * (self._prior_means - before)
        shift = _solved(curvature, slope, self._separate, self._shared)
        found = self._with_coefficients(density, before + shift)
        if self._prior.learns("scale"):
            found = replace(found, scale=self._best_scale(sums, shift).reshape(density.scale.shape))
        if isinstance(found, StudentT) and self._prior.learns("df") and sums.readings.sum() > 0:
            df = best_df(found.df.flat[0], sums.tails.sum() / sums.readings.sum())
            found = replace(found, df=np.full(found.df.shape, df))
        return found

    def _best_scale(self, sums: Sums, shift: Floats) -> Floats:
        """The residuals were taken under the old coefficients, which have since moved by `shift`."""
        residual = np.column_stack([-shift, np.ones(len(shift))])
        squares = np.maximum(np.einsum("ci,cij,cj->c", residual, sums.products, residual), 0)
        slices = sums.slices
        spare = slices - self._spent
        if "scale" in self._prior.unknown.shared:
            squares = np.full(len(slices), squares.sum())
            spare = np.full(len(slices), spare.sum())
            slices = np.full(len(slices), slices.sum())
        own = self._prior.sensor
        unbiased = np.divide(squares, spare, out=np.full(len(spare), np.inf), where=spare > 0)
        plain = np.divide(squares, slices, out=np.zeros(len(slices)), where=slices > 0)
        variance = np.maximum(np.minimum(unbiased, own.spread**2), plain)
        return np.asarray(np.sqrt(variance).clip(own.least_scale, limits.PARAMETER))

    def rounded(self, density: Density) -> Density:
        """The larger an input is beside the scale, the more places its weight needs."""
        weights = density.weights.copy()
        for column in np.flatnonzero((self._separate | self._shared)[1:]):
            size = abs(self._inputs[column].centre) + self._inputs[column].spread
            decimals = _DIGITS + math.ceil(math.log10(size / density.scale.min()))
            weights[..., column] = to_places(weights[..., column], decimals)
        return replace(density, weights=weights)

    def log_prior(self, density: Density) -> float:
        """The prior on a scale rises to the variable's spread, and is flat from there. So a scale that rests on too
        few slices is that spread, and a narrow one is not widened, however narrow.
        """
        squares = self._precisions * (self._coefficients(density) - self._prior_means) ** 2
        found = -(squares[:, self._separate].sum() + squares[0, self._shared].sum()) / 2
        if self._prior.learns("scale"):
            found += self._spent * np.minimum(np.log(density.scale / self._prior.sensor.spread), 0).sum()
        return float(found)


def _solved(curvature: Floats, slope: Floats, separate: NDArray[np.bool_], shared: NDArray[np.bool_]) -> Floats:
    """[cells, coefficients]: the top of the cells' quadratics summed. Each cell's own part is eliminated first."""
    # Units of like size, and a trace of damping, keep the system definite where inputs are copies of each other.
    units = np.sqrt(curvature.diagonal(axis1=1, axis2=2).max(axis=0))
    units[units == 0] = 1
    curvature = curvature / np.outer(units, units)
    curvature *= 1 + 1e-13 * np.eye(len(units))
    slope = slope / units
    own = curvature[:, separate][:, :, separate]
    across = curvature[:, separate][:, :, shared]
    alone = np.linalg.solve(own, slope[:, separate, None])[..., 0]
    yielding = np.linalg.solve(own, across)
    common_curvature = curvature[:, shared][:, :, shared].sum(axis=0) - np.einsum("cos,cot->st", across, yielding)
    common_slope = slope[:, shared].sum(axis=0) - np.einsum("cos,co->s", across, alone)
    common = np.linalg.solve(common_curvature, common_slope)
    shift = np.zeros(slope.shape)
    shift[:, shared] = common
    shift[:, separate] = alone - yielding @ common
    return np.asarray(shift / units)
