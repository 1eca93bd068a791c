"""The readings that regressions are chosen and fitted on, with the way to each slice's past."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.learning.history.histories import Histories
from streamdbn.model import Node

FOLDS = 5
_FEWEST_IN_GROUP = 50
_FEWEST_IN_SPAN = 200
_SPANS = 10


@dataclass(frozen=True)
class Lagged:
    """Owns the values that the model describes, a row for each slice with evidence."""

    histories: Histories
    values: dict[str, Floats]
    ages: Ints  # of each row, counting empty slices
    modes: Ints  # of each row
    mode_count: int

    def at(self, node: Node, rows: Ints) -> Floats:
        """NaN where it was not read."""
        values = self.values[node.name]
        if not node.lag:
            return values[rows]
        return np.where(self._run_lengths[rows] >= node.lag, values.take(rows - node.lag, mode="clip"), np.nan)

    @cached_property
    def _run_lengths(self) -> Ints:
        """How many slices before each row have rows too, with no gap."""
        rows = np.arange(len(self.ages))
        begins = (self.ages == 0) | (np.diff(self.ages, prepend=0) != 1)
        return rows - np.maximum.accumulate(np.where(begins, rows, 0))

    def sample(self, rows: Ints, size: int) -> Ints:
        """About so many of them, from few enough histories that each keeps rows for a mean of its own."""
        if len(rows) <= size:
            return rows
        # At random, since a stride could fall in step with a sensor that is read now and then.
        rng = np.random.default_rng(0)
        owners = self._owners[rows]
        counts = np.bincount(owners)
        order = rng.permutation(len(counts))
        needed = np.minimum(counts[order], 4 * _FEWEST_IN_GROUP).cumsum()
        rows = rows[np.isin(owners, order[: np.searchsorted(needed, size) + 1])]
        return np.sort(rng.choice(rows, min(size, len(rows)), replace=False))

    @cached_property
    def _owners(self) -> Ints:
        return self.histories.owners

    @cached_property
    def machines(self) -> Ints:
        """Of each row."""
        return np.unique(self.histories.entities, return_inverse=True)[1][self._owners]

    @cached_property
    def folds(self) -> Ints:
        """Of each row. Whole machines are held out if there are enough of like length, and otherwise spans of time."""
        sizes = np.bincount(self.machines)
        if len(sizes) >= FOLDS and sizes.max() <= sizes.sum() / 3:
            return self.machines % FOLDS
        return np.arange(len(self.ages)) * FOLDS // len(self.ages)

    @cached_property
    def earlier_modes(self) -> Ints:
        """That of the slice before each row. A mode is held across a gap."""
        return np.where(self.ages > 0, np.roll(self.modes, 1), self.modes)

    def groups(self, rows: Ints) -> Ints:
        """Each of these rows' history, as a number from 1 up; or 0, if it has too few of them for a mean of its own."""
        owners = self._owners[rows]
        large = np.bincount(owners) >= _FEWEST_IN_GROUP
        return np.where(large, np.cumsum(large), 0)[owners]

    def spans(self, rows: Ints) -> Ints:
        """The same, with each long history cut into up to ten spans of time."""
        groups = self.groups(rows)
        sizes = np.bincount(groups)
        places = np.arange(len(rows)) - np.searchsorted(self._owners[rows], self._owners[rows])
        counts = np.clip(sizes // _FEWEST_IN_SPAN, 1, _SPANS)
        return np.where(groups > 0, groups * _SPANS + places * counts[groups] // sizes[groups], 0)


def group_means(values: Floats, groups: Ints) -> Floats:
    """Of each group, leaving out NaN."""
    known = ~np.isnan(values)
    size = groups.max(initial=0) + 1
    return np.bincount(groups[known], values[known], size) / np.maximum(np.bincount(groups[known], None, size), 1)


def centred(values: Floats, groups: Ints) -> Floats:
    """Each less its group's mean. One of the group's values is taken off first, so that a constant leaves just 0."""
    known = ~np.isnan(values)
    origins = np.zeros(groups.max(initial=0) + 1)
    origins[groups[known]] = values[known]
    differences = values - origins[groups]
    return differences - group_means(differences, groups).take(groups)


def group_weights(differences: Floats, groups: Ints) -> Floats:
    """For each row. A noisy machine counts for no more than a quiet one, and one that never varies as a typical one."""
    variances = group_means(differences**2, groups)[groups]
    typical = np.median(variances[variances > 0]) if variances.any() else 1.0
    return np.where(variances > 0, typical / np.maximum(variances, typical / 100), 1.0)
