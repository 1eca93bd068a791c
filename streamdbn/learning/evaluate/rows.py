"""Small tools for the rows of histories that lie end to end."""

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.learning.history.histories import Ending, Flags, Histories


class Spans:
    """Cuts the rows into stretches that know nothing of each other: histories, or the lives of one component."""

    def __init__(self, starts: Ints) -> None:
        """`starts` has the first row of each, and then the number of rows."""
        self.firsts = starts[:-1]
        self.lasts = starts[1:] - 1
        self.rows = np.arange(starts[-1])
        self.owners = np.repeat(np.arange(len(self.firsts)), np.diff(starts))
        self.ages = self.rows - self.firsts[self.owners]
        self.left = (self.lasts[self.owners] - self.rows).astype(float)  # slices to the end of each row's own

    def rising(self, flags: Flags) -> Flags:
        """The first row of each run of flags."""
        return np.where(self.ages == 0, flags, flags & ~np.roll(flags, 1))

    def falling(self, flags: Flags) -> Flags:
        """The last row of each run of flags."""
        return np.where(self.left == 0, flags, flags & ~np.roll(flags, -1))

    def lately(self, flags: Flags, slices: int) -> Flags:
        """Whether a flag was set in so many slices before each."""
        counts = np.r_[0, flags.cumsum()]
        found: Flags = counts[self.rows] > counts[self.rows - np.minimum(self.ages, slices)]
        return found

    def until(self, flags: Flags) -> Floats:
        """The slices from each row to the next flag. It is infinite if there is none in the row's own span."""
        slices = first_from(flags, self.rows) - self.rows
        return np.where(slices <= self.left, slices, np.inf)


def first_from(flags: Flags, rows: Ints) -> Ints:
    """The first flagged row at or after each of `rows`, or the number of rows if there is none."""
    flagged = np.r_[np.flatnonzero(flags), len(flags)]
    found: Ints = flagged[np.searchsorted(flagged, rows)]
    return found


def entity_numbers(histories: Histories) -> Ints:
    """[histories]: the entities, numbered as they come."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(histories.entities))}
    return np.array([numbers[name] for name in histories.entities], np.int64)


def matching_rows(wanted: Histories, among: Histories) -> Ints:
    """For each row of `wanted`, the row of `among` that has the same slice, or -1.

    Two models may reject different records, and so lay one file out differently.
    """
    lives: dict[tuple[str, int], int] = {}
    both = (wanted, among)
    owners = np.concatenate([_life_numbers(each, lives)[each.owners] for each in both])
    distinct, slices = np.unique(np.concatenate([each.numbers for each in both]), return_inverse=True)
    wanted_keys, keys = np.split(owners * len(distinct) + slices, [len(wanted.numbers)])
    order = np.argsort(keys, kind="stable")
    rows = order[np.searchsorted(keys, wanted_keys, sorter=order).clip(max=len(keys) - 1)]
    return np.where(keys[rows] == wanted_keys, rows, -1)


def _life_numbers(histories: Histories, known: dict[tuple[str, int], int]) -> Ints:
    """[histories]. A step counter may start again after a reset, so a slice's number is unique only within a life."""
    resets = dict.fromkeys(histories.entities, 0)
    numbers = []
    for entity, ending in zip(histories.entities, histories.endings.tolist(), strict=True):
        numbers.append(known.setdefault((entity, resets[entity]), len(known)))
        resets[entity] += ending != Ending.GAP
    return np.array(numbers, np.int64)
