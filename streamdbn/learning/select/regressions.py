"""Fits one sensor to its parents, and gives each slice's error under weights that never saw it.

The weights are fitted within machines, so that their differences in level do not pass for dynamics.
"""

from dataclasses import dataclass

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.learning.select.lagged import FOLDS, Lagged, centred, group_means, group_weights
from streamdbn.learning.select.parents import solved
from streamdbn.model import Node

_MOST_ROWS = 100_000  # that weights are fitted on
_LEAST_RELATIVE_SD = 1e-4  # of the sensor's own


@dataclass(frozen=True)
class Regression:
    parents: list[Node]
    weights: Floats  # [modes, parents]
    means: Floats  # [modes, modes in the slice before]
    sds: Floats  # the same
    first_means: Floats  # [modes]: with no parents, for a history's first slices
    first_sds: Floats
    errors: Floats  # [rows], held out; NaN where the sensor or a parent was not read

    def persistence(self, name: str) -> float:
        """The sum of the weights on the sensor's own past, in the mode where that is greatest."""
        return float(self.weights[:, [node.name == name for node in self.parents]].sum(axis=1).max())


def regress(lagged: Lagged, name: str, parents_by_mode: list[list[Node]]) -> Regression:
    parents = list(dict.fromkeys(node for own in parents_by_mode for node in own))
    values = lagged.values[name]
    known = values[~np.isnan(values)]
    least_sd = _least_sd(known)
    shape = (lagged.mode_count, lagged.mode_count)
    fit = Regression(
        parents,
        weights=np.zeros((lagged.mode_count, len(parents))),
        means=np.full(shape, known.mean()),
        sds=np.full(shape, max(known.std(), least_sd)),
        first_means=np.full(lagged.mode_count, known.mean()),
        first_sds=np.full(lagged.mode_count, max(known.std(), least_sd)),
        errors=np.full(len(values), np.nan),
    )
    for mode, own in enumerate(parents_by_mode):
        rows = np.flatnonzero((lagged.modes == mode) & ~np.isnan(values))
        if len(rows) < 2 * FOLDS:
            continue
        fit.first_means[mode] = values[rows].mean()
        fit.first_sds[mode] = max(values[rows].std(), least_sd)
        table = np.array([lagged.at(node, rows) for node in [*own, Node(name)]])
        complete = ~np.isnan(table).any(axis=0)
        staying = complete & (lagged.earlier_modes[rows] == mode)
        if staying.sum() < 2 * FOLDS:
            fit.means[mode] = fit.first_means[mode]
            fit.sds[mode] = fit.first_sds[mode]
            continue
        weights = _fit_staying(lagged, fit, mode, rows[staying], table.compress(staying, axis=1), least_sd)
        fit.weights[mode, [parents.index(node) for node in own]] = weights
        switching = complete & ~staying
        _fit_switching(lagged, fit, mode, rows[switching], table[-1, switching] - weights @ table[:-1, switching])
    return fit


def _least_sd(values: Floats) -> float:
    """Rounding alone gives an error of 0.29 of the last digit."""
    steps = np.diff(np.unique(values[:100_000]))
    resolution = steps.min() if len(steps) else 0.0
    return float(max(0.29 * resolution, _LEAST_RELATIVE_SD * values.std(), 1e-9 * np.abs(values).max(), 1e-20))


def _fit_staying(lagged: Lagged, fit: Regression, mode: int, rows: Ints, table: Floats, least_sd: float) -> Floats:
    """For slices in the same mode as the one before. The table's last row is the sensor."""
    count = len(table) - 1
    sample = np.searchsorted(rows, lagged.sample(rows, _MOST_ROWS))
    sampled = table[:, sample]
    groups = lagged.groups(rows[sample])
    folds = lagged.folds[rows[sample]]
    within = np.array([centred(values, groups) for values in sampled])
    row_weights = group_weights(within[-1], groups)
    within *= np.sqrt(row_weights)
    sums = np.array([(own := within[:, folds == fold]) @ own.T for fold in range(FOLDS)])
    whole = sums.sum(axis=0)

    def mean_error(weights: Floats, known: Floats) -> float:
        return float(np.average(sampled[-1] - weights @ sampled[:-1], weights=known if known.any() else None))

    by_fold = np.array([solved(whole, count, own) for own in sums])
    means = np.array([mean_error(by_fold[fold], row_weights * (folds != fold)) for fold in range(FOLDS)])
    every_fold = lagged.folds[rows]
    errors = table[-1] - means[every_fold]
    for parent in range(count):
        errors -= by_fold[every_fold, parent] * table[parent]
    fit.errors[rows] = errors
    weights = solved(whole, count)
    fit.means[mode, mode] = mean_error(weights, row_weights)
    # That of a typical machine, which the few noisiest would otherwise set.
    variances = group_means(centred(errors[sample], groups) ** 2, groups)[groups]
    fit.sds[mode, mode] = np.exp(np.log(np.maximum(variances, least_sd**2)).mean() / 2)
    return weights


def _fit_switching(lagged: Lagged, fit: Regression, mode: int, rows: Ints, left: Floats) -> None:
    """The first slice in a mode has the mode's weights, and a mean and a spread of its own."""
    for earlier in range(lagged.mode_count):
        if earlier == mode:
            continue
        own = lagged.earlier_modes[rows] == earlier
        count = int(own.sum())
        mean = left[own].mean() if count else fit.means[mode, mode]
        # With few such slices, the sensor may do anything that it has ever done.
        unseen = fit.sds[mode, earlier] ** 2 * 4 / (count + 1) ** 2
        variance = np.sum((left[own] - mean) ** 2) / max(count - 1, 1) + unseen
        fit.means[mode, earlier] = mean
        fit.sds[mode, earlier] = max(np.sqrt(variance), fit.sds[mode, mode])
        fit.errors[rows[own]] = left[own] - mean
