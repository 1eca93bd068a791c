"""Accepted records, laid out slice by slice."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from streamdbn.arrays import Floats, Ints


@dataclass(frozen=True)
class Histories:
    """Histories end to end, with a row for each slice that advances the model, empty ones included.

    Under `repeats: each`, the column `x@k` holds the k-th earlier reading of x in the slice. A discrete reading is a
    state's index, or -1 - k for row k of its variable's `likelihoods`.
    """

    entities: list[str]  # of each history; an entity's are together, and in order
    starts: Ints  # [histories + 1]
    numbers: Ints  # [rows]: of the slices
    columns: dict[str, Floats]  # [rows]
    likelihoods: dict[str, Floats]
    endings: Ints  # [histories]: each an `Ending`

    @property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    @property
    def owners(self) -> Ints:
        """[rows]: each row's history"""
        return np.repeat(np.arange(len(self.entities)), self.lengths)

    @property
    def ages(self) -> Ints:
        return np.arange(self.starts[-1]) - self.starts[self.owners]

    def updated(self, columns: dict[str, Floats], likelihoods: dict[str, Floats] | None = None) -> "Histories":
        return dataclasses.replace(
            self, columns=self.columns | columns, likelihoods=self.likelihoods | (likelihoods or {})
        )

    def select(self, chosen: Ints) -> "Histories":
        """`chosen` is rising."""
        rows = np.isin(self.owners, chosen)
        columns = {name: values[rows] for name, values in self.columns.items()}
        starts = np.r_[0, self.lengths[chosen].cumsum()]
        entities = [self.entities[k] for k in chosen]
        return Histories(entities, starts, self.numbers[rows], columns, self.likelihoods, self.endings[chosen])


def variable_of(column: str) -> str:
    return column.partition("@")[0]


def as_likelihoods(codes: Floats, known: Floats) -> Floats:
    """[codes, states]"""
    states = known.shape[1]
    rows = np.concatenate([np.eye(states), np.ones((1, states)), known[::-1]])
    chosen: Floats = rows[np.nan_to_num(codes, nan=states).astype(int)]
    return chosen
