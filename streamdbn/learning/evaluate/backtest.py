"""Runs a history through the operator with its labels withheld, and lays out what was published beside them."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.config import Config
from streamdbn.files.playback import Progress
from streamdbn.learning.history.histories import Histories, lay_out
from streamdbn.learning.history.inputs import opened, play
from streamdbn.learning.history.recording import Recorder, Recording
from streamdbn.operator.stream import Operator
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.signals.judging import LEVEL
from streamdbn.tracking.tracker import Outcome


class Backtest(NamedTuple):
    histories: Histories  # with the labels as its columns
    values: Floats  # [rows, the config's numbers]: the last that was published for each slice, or NaN
    firing: NDArray[np.bool_]  # [rows, the config's alerts]: after each slice

    def select(self, chosen: Ints) -> "Backtest":
        rows = np.isin(self.histories.owners, chosen)
        return Backtest(self.histories.select(chosen), self.values[rows], self.firing[rows])


def joined(parts: Sequence[Backtest]) -> Backtest:
    each = [part.histories for part in parts]
    histories = Histories(
        [entity for part in each for entity in part.entities],
        np.r_[0, np.concatenate([part.lengths for part in each]).cumsum()],
        np.concatenate([part.numbers for part in each]),
        {name: np.concatenate([part.columns[name] for part in each]) for name in each[0].columns},
        {},
        np.concatenate([part.endings for part in each]),
    )
    values = np.concatenate([part.values for part in parts])
    firing = np.concatenate([part.firing for part in parts])
    return Backtest(histories, values, firing)


class _Watcher(Recorder):
    def __init__(self, compiled: CompiledModel, withheld: Collection[str]) -> None:
        super().__init__(compiled, withheld)
        self.results = [np.zeros((0, len(compiled.config.numbers)))]
        self.changes = [np.zeros((0, 4), np.int64)]  # (record, slice, alert, whether it fires)

    def note(self, outcome: Outcome, records: Ints) -> None:
        super().note(outcome, records)
        self.results.append(outcome.results[:, : self.results[0].shape[1]].copy())
        found = outcome.notices[outcome.notices["cause"] == LEVEL]
        self.changes.append(np.c_[records[found["record"]], found["number"], found["alert"], found["changes"] % 2])


def run_backtest(config: Config, history: Any, labels: Collection[str], progress: Progress) -> Backtest:
    with opened(history, config) as (source, reading):
        operator = Operator(reading)
        operator.tracker = watcher = _Watcher(operator.processor.compiled, labels)
        play(source, operator, progress)
    recording = watcher.recording()
    histories, places = lay_out(watcher.compiled, recording)
    rows, finder = len(histories.numbers), _Finder(recording, places)
    values, posted = np.full((rows, len(config.numbers)), np.nan), finder.rows(*recording.posts.T)
    values[posted[posted >= 0]] = np.concatenate(watcher.results)[posted >= 0]
    firing = np.zeros((rows, len(config.alerts)), bool)
    records, numbers, alerts, fires = np.concatenate(watcher.changes).T
    changed = finder.rows(records, numbers)
    for alert in range(len(config.alerts)):
        own, marks = (alerts == alert) & (changed >= 0), np.full(rows, np.nan)
        marks[finder.first_rows] = 0
        marks[changed[own]] = fires[own]
        firing[:, alert] = carried_forward(marks, finder.first_rows)
    # Soft evidence is no label.
    found = {name: np.where(codes >= 0, codes, np.nan) for name, codes in histories.columns.items() if name in labels}
    return Backtest(dataclasses.replace(histories, columns=found, likelihoods={}), values, firing)


class _Finder:
    """The row of a slice, in the life to which a record belongs."""

    def __init__(self, recording: Recording, places: Ints) -> None:
        kept, self._lives, self._numbers = places >= 0, recording.lives, np.unique(recording.numbers)
        self._keys, first = np.unique(self._key(np.flatnonzero(kept), recording.numbers[kept]), return_index=True)
        self._rows = places[kept][first]
        self.first_rows = self._rows[np.unique(self._keys // len(self._numbers), return_index=True)[1]]

    def _key(self, records: Ints, numbers: Ints) -> Ints:
        return self._lives[records] * len(self._numbers) + np.searchsorted(self._numbers, numbers)

    def rows(self, records: Ints, numbers: Ints) -> Ints:
        """-1 for a slice that was withdrawn, or taken into the next life."""
        keys = self._key(records, numbers)
        places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[places] == keys, self._rows[places], -1)


def carried_forward(values: Floats, starts: Ints) -> Floats:
    """Each NaN takes the value before it, but not across one of `starts`."""
    sources = np.where(np.isnan(values), 0, np.arange(len(values)))
    sources[starts] = starts
    return values.take(np.maximum.accumulate(sources))
