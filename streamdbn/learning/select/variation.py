"""Measures how readings vary: from machine to machine, and slowly within one."""

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.learning.select.lagged import centred, group_means

FEWEST_MACHINES = 8  # that show how far any may differ
_QUARTERS = 4
_FEWEST_IN_QUARTER = 5
_SPANS = 10  # of a history, whose means are compared
_FEWEST_IN_SPAN = 20
_DRIFT_SHARE = 0.35  # of the variance, that lies between spans
_SLOW_DRIFT_SHARE = 0.03
_SLOW_DRIFT_RATIO = 6.0
_MOST_MACHINES = 100  # that are looked at for drift
_SD_PER_IQR = 1 / 1.349


def _parts(owners: Ints, count: int) -> Ints:
    """Cuts each owner's rows, which are together, into so many equal parts."""
    begins = np.diff(owners, prepend=-1) != 0
    firsts = np.flatnonzero(begins)
    places = np.cumsum(begins) - 1
    sizes = np.diff(firsts, append=len(owners))
    within = np.arange(len(owners)) - firsts[places]
    return np.asarray(places * count + within * count // sizes[places], np.int64)


def _by_quarter(values: Floats, owners: Ints) -> tuple[Floats, Ints]:
    kept = ~np.isnan(values)
    kept &= (np.bincount(owners[kept], minlength=owners.max(initial=0) + 1) >= _QUARTERS * _FEWEST_IN_QUARTER)[owners]
    return values[kept], _parts(owners[kept], _QUARTERS)


def _between(quarters: Floats) -> float:
    """The standard deviation among machines that their quarters' own scatter does not explain, if that is sure."""
    table = quarters.reshape(-1, _QUARTERS)
    machines = len(table)
    if machines < 2:
        return 0.0
    between = table.mean(axis=1).var(ddof=1)
    by_chance = table.var(axis=1, ddof=1).mean() / _QUARTERS
    # About the 99.9th percentile of the F ratio.
    sure = between > by_chance * (1 + 5 / np.sqrt(machines - 1) + 12 / (machines - 1))
    return float(np.sqrt(between - by_chance)) if sure else 0.0


def levels_differ_by(values: Floats, owners: Ints) -> float:
    values, quarters = _by_quarter(values, owners)
    return _between(group_means(values, quarters)) if len(values) else 0.0


def spreads_differ_by(values: Floats, owners: Ints) -> float:
    """In the logarithm of the standard deviation."""
    values, quarters = _by_quarter(values, owners)
    if not len(values):
        return 0.0
    variances = group_means(centred(values, quarters) ** 2, quarters)
    return _between(np.log(variances + 1e-2) / 2)


def wander_differs(values: Floats, owners: Ints, length: int) -> bool:
    """Whether machines differ in how much the means of so many values in a row vary, beside their single values."""
    kept = ~np.isnan(values)
    deviations = centred(values[kept], owners[kept])
    owners = owners[kept]
    standard = deviations / np.sqrt(group_means(deviations**2, owners) + 1e-12)[owners]
    whole = len(standard) - len(standard) % length
    means = standard[:whole].reshape(-1, length).mean(axis=1) * np.sqrt(length)
    return spreads_differ_by(means, owners[:whole:length]) > 0


def sd_within(values: Floats, owners: Ints) -> float:
    return float(np.nanstd(centred(values, owners)))


def drifts(values: Floats, owners: Ints) -> bool:
    """Whether most machines' level wanders so slowly that their history does not show how far it can go."""
    read = ~np.isnan(values)
    histories = np.split(values[read], np.flatnonzero(np.diff(owners[read])) + 1)
    long = [history for history in histories if len(history) >= _SPANS * _FEWEST_IN_SPAN][:_MOST_MACHINES]
    return sum(map(_wanders, long)) > len(long) / 2


def _robust_variance(values: Floats) -> float:
    """A fault in a span or two is no drift."""
    lower, upper = np.quantile(values, [0.25, 0.75])
    return float(((upper - lower) * _SD_PER_IQR) ** 2)


def _wanders(values: Floats) -> bool:
    fine = values[: len(values) - len(values) % _SPANS**2].reshape(_SPANS, _SPANS, -1).mean(axis=2)
    between = _robust_variance(fine.mean(axis=1))
    by_chance = np.median(fine.var(axis=1, ddof=1)) / _SPANS
    whole = np.clip(values, *np.quantile(values, [0.01, 0.99])).var()
    return bool(
        between > _DRIFT_SHARE * whole or between > max(_SLOW_DRIFT_SHARE * whole, _SLOW_DRIFT_RATIO * by_chance)
    )
