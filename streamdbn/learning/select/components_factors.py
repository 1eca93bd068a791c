"""Attributes and operating conditions as a few states each, and tests of whether they matter."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.files.attributes import AttributeTable
from streamdbn.files.numbers import MISSING
from streamdbn.learning.history.histories import Histories
from streamdbn.learning.select.components_signs import means_by
from streamdbn.learning.select.names import unused_name
from streamdbn.model.loading import RECORD_FIELDS

_MOST_STATES = 6
_BANDS = ("low", "high")
_PACE_BY_CHANCE = 0.005  # the most that chance alone may give such a difference, for it to count
_LEVEL_BY_CHANCE = 0.001
_LEAST_LEVEL_SHARE = 0.2  # of the variance between machines


@dataclass(frozen=True, eq=False)
class Factor:
    """A discrete variable that an attribute or a condition sets."""

    name: str
    states: tuple[str, ...]
    source: str  # the attribute or the condition
    edge: float | None = None  # between the two bands of a number
    static: bool = True

    @property
    def comment(self) -> str:
        bands = "" if self.edge is None else f"It is high from a {self.source} of {self.edge:g} up. "
        if self.static:
            return f"An attribute of the machine. {bands}Until a record reports it, the fleet's shares stand in."
        return bands.strip()

    def entry(self, histories: Histories) -> dict[str, Any]:
        if not self.static:
            return {"states": list(self.states), "regime": {"default": self.states[0]}}
        known = self.by_history(histories)
        counts = 1 + np.bincount(known[~np.isnan(known)].astype(int), minlength=len(self.states))
        return {"states": list(self.states), "static": True, "table": (counts / counts.sum()).tolist(), "fitted": True}

    def by_history(self, histories: Histories) -> Floats:
        return histories.columns[self.name].take(histories.starts[:-1])


def attribute_factors(
    table: AttributeTable, histories: Histories, taken: Collection[str]
) -> Iterator[tuple[Factor, Floats]]:
    """Each with its state in every row. A number becomes two bands, and words are used if there are only a few."""
    named: set[str] = set()
    for column, cells in table.columns().items():
        name = re.sub(r"\W+", "_", column).strip("_")
        by_entity = {entity: cell for entity, cell in zip(table.entities, cells, strict=True) if cell not in MISSING}
        own = [by_entity.get(entity, "") for entity in histories.entities]
        words = sorted(set(own) - {""})
        if not name or name in taken or name in RECORD_FIELDS or len(words) < 2:
            continue
        name = unused_name(name, named)
        named.add(name)
        numbers = table.as_numbers(own)
        share_of_numbers = np.count_nonzero(~np.isnan(numbers)) / sum(map(bool, own))
        # A few cells such as #DIV/0! are missing numbers, unless the column may as well hold a few codes.
        if share_of_numbers == 1 or (share_of_numbers > 0.5 and len(words) > _MOST_STATES):
            edge = _middle_edge(numbers)
            yield Factor(name, _BANDS, column, edge), _banded(numbers, edge)[histories.owners]
        elif len(words) <= _MOST_STATES:
            states = np.array([words.index(cell) if cell else np.nan for cell in own])
            yield Factor(name, tuple(words), column), states[histories.owners]


def condition_factor(name: str, condition: str, histories: Histories) -> tuple[Factor, Floats]:
    readings = histories.columns[condition]
    edge = _middle_edge(readings)
    return Factor(name, _BANDS, condition, edge, static=False), _banded(readings, edge)


def _middle_edge(numbers: Floats) -> float:
    """The lowest value of the upper half, which leaves some in the lower one."""
    known = numbers[~np.isnan(numbers)]
    values = np.unique(known)
    return float(values[min(max(int(np.searchsorted(values, np.median(known))), 1), len(values) - 1)])


def _banded(numbers: Floats, edge: float) -> Floats:
    return np.where(np.isnan(numbers), np.nan, numbers >= edge)


def likeliest_cause(candidates: Sequence[tuple[Factor, Floats]], surprises: list[Floats], owners: Ints) -> list[Factor]:
    """The factor, if any, in some of whose states a part wore more than a model without it expected.

    Each of `surprises` is [rows], and averages 0. A machine's rows are not independent, so this score test takes the
    variance of whole machines' sums.
    """
    from scipy.stats import chi2

    chances: dict[Factor, float] = {}
    for factor, states in candidates:
        known = ~np.isnan(states)
        marks = np.equal.outer(states, np.arange(1, len(factor.states))) * 1.0
        for surprise in surprises:
            centred = (marks - marks[known].mean(axis=0)) * known[:, None]
            sums = np.column_stack([np.bincount(owners, surprise * column) for column in centred.T])
            total = sums.sum(axis=0)
            statistic = total @ np.linalg.pinv(sums.T @ sums) @ total
            chances[factor] = min(chances.get(factor, 1), chi2.sf(statistic, len(total)))
    return [factor for factor in sorted(chances, key=chances.__getitem__)[:1] if chances[factor] < _PACE_BY_CHANCE]


def level_factor(attributes: Sequence[Factor], offsets: Floats, histories: Histories) -> Factor | None:
    """The attribute, if any, that explains most of how machines' offsets differ: an analysis of variance."""
    from scipy.stats import f

    best = None
    most = _LEAST_LEVEL_SHARE
    for factor in attributes:
        states = factor.by_history(histories)
        known = ~np.isnan(states + offsets)
        groups = states[known].astype(int)
        count = len(factor.states)
        spare = len(groups) - count
        if spare < count or not offsets[known].var():
            continue
        left = np.var(offsets[known] - means_by(groups, offsets[known], count)[groups]) / offsets[known].var()
        ratio = (1 - left) / (count - 1) * spare / max(left, 1e-12)
        if 1 - left > most and f.sf(ratio, count - 1, spare) < _LEVEL_BY_CHANCE:
            best = factor
            most = 1 - left
    return best
