"""Accepted records, laid out slice by slice."""

import dataclasses
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.files.events import WHOLE

Flags = NDArray[np.bool_]
Marks = dict[str, Flags]  # [rows], by component


class Ending(IntEnum):
    """Why a history has no more slices."""

    RESET = 0
    DELETE = 1
    GAP = 2  # over `max_gap`, with no reset or delete before the next reading
    END_OF_DATA = 3


class PartLives(NamedTuple):
    """One that did not fail was cut short: by a replacement, an outage or the end of the data."""

    starts: Ints  # [lives + 1]: rows
    failed: Flags  # [lives]: in its last row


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
    renewals: Marks = field(default_factory=dict)  # the first row of each new part
    failures: Marks = field(default_factory=dict)  # the last row of each life that failed; empty with no events table

    @property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def owners(self) -> Ints:
        """[rows]: each row's history"""
        return np.repeat(np.arange(len(self.entities)), self.lengths)

    @property
    def ages(self) -> Ints:
        return np.arange(self.starts[-1]) - self.starts[self.owners]

    def was_read(self) -> Flags:
        """[rows]: whether any column has a reading"""
        found = np.zeros(len(self.numbers), bool)
        for values in self.columns.values():
            found |= ~np.isnan(values)
        return found

    def held(self, values: Floats, default: float) -> Floats:
        """As the engine holds an input: each history begins at the default, and a reading stands until the next."""
        return np.nan_to_num(carried_forward(values, self.starts[:-1]), nan=default)

    def lives(self, component: str) -> PartLives:
        """With no table of events, each reset of the component marks a failure."""
        renewed = self.renewals.get(component, np.zeros(len(self.numbers), bool))
        starts = np.union1d(self.starts, np.flatnonzero(renewed))
        if not self.failures:
            return PartLives(starts, ~np.isin(starts[1:], self.starts))
        failures = self.failures.get(component, np.zeros(len(self.numbers), bool))
        return PartLives(starts, failures[starts[1:] - 1])

    def by_life(self, component: str) -> "Histories":
        """The same rows, with a history for each life of the component."""
        starts, failed = self.lives(component)
        owners = self.owners[starts[:-1]]
        endings = np.where(np.isin(starts[1:], self.starts), self.endings[owners], Ending.RESET)
        failures = np.zeros(len(self.numbers), bool)
        failures[starts[1:] - 1] = failed
        entities = [self.entities[k] for k in owners]
        return Histories(entities, starts, self.numbers, self.columns, self.likelihoods, endings, {}, {WHOLE: failures})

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
        renewals = {component: marks[rows] for component, marks in self.renewals.items()}
        failures = {component: marks[rows] for component, marks in self.failures.items()}
        endings = self.endings[chosen]
        return Histories(entities, starts, self.numbers[rows], columns, self.likelihoods, endings, renewals, failures)


def carried_forward(values: Floats, starts: Ints) -> Floats:
    """Each NaN takes the value before it, but not across one of `starts`."""
    sources = np.where(np.isnan(values), 0, np.arange(len(values)))
    sources[starts] = starts
    return values.take(np.maximum.accumulate(sources))


def variable_of(column: str) -> str:
    return column.partition("@")[0]


def as_likelihoods(codes: Floats, known: Floats) -> Floats:
    """[codes, states]"""
    states = known.shape[1]
    rows = np.concatenate([np.eye(states), np.ones((1, states)), known[::-1]])
    chosen: Floats = rows[np.nan_to_num(codes, nan=states).astype(int)]
    return chosen
