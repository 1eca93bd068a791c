"""Runs a history through the operator with its labels withheld, and lays out what was published beside them."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints, Records
from streamdbn.config import Config
from streamdbn.files.playback import Progress
from streamdbn.learning.history.histories import Histories
from streamdbn.learning.history.inputs import opened, play
from streamdbn.learning.history.layout import lay_out
from streamdbn.learning.history.recording import Recorder, Recording
from streamdbn.operator.stream import Operator
from streamdbn.tracking.outcomes import Outcome
from streamdbn.tracking.signals.judging import Cause
from streamdbn.tracking.state import Batch
from streamdbn.tracking.tracker import Tracker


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


class _Examiner:
    """Keeps the labels from the operator, slices them beside it, and notes what the operator publishes.

    The config must publish every record, and have no alert of silence.
    """

    def __init__(self, operator: Operator, labels: Collection[str]) -> None:
        compiled = operator.processor.compiled
        self._withheld = [compiled.columns.number[name] for name in labels]
        self._width = len(compiled.config.numbers)
        self._slicer = Tracker(compiled)
        self._slicer.infers = False
        self.recorder = Recorder(self._slicer)
        self._records = 0
        self.posteriors: list[Ints] = []  # (entity, record, slice)
        self.results: list[Floats] = []
        self.changes: list[Ints] = []  # (entity, record, slice, alert, whether it fires)
        operator.processor.screen = self._withhold
        operator.processor.observer = self._observe

    def _withhold(self, entities: Sequence[str], batch: Batch) -> Batch:
        for outcome in self._slicer.apply(entities, batch, Counter(), now=0):
            self.recorder.observe(self._slicer, outcome)
        evidence = batch.evidence.copy()
        evidence[:, self._withheld] = np.nan
        return batch._replace(evidence=evidence)

    def _observe(self, tracker: Tracker, outcome: Outcome) -> None:
        entities = self.recorder.ids(list(outcome.entities))

        def places(found: Records) -> list[Ints]:
            return [entities[found["record"]], self._records + found["record"], found["number"]]

        events = outcome.alert_events[outcome.alert_events["cause"] == Cause.LEVEL]
        self.posteriors.append(np.column_stack(places(outcome.posteriors)))
        self.results.append(outcome.results[:, : self._width].copy())
        self.changes.append(np.column_stack([*places(events), events["alert"], events["changes"] % 2]))
        self._records += len(outcome.entities)


def run_backtest(config: Config, history: Any, labels: Collection[str], progress: Progress) -> Backtest:
    with opened(history, config) as (source, reading):
        operator = Operator(reading)
        examiner = _Examiner(operator, labels)
        play(source, operator, progress)
    recording = examiner.recorder.finish()
    histories, rows = lay_out(operator.processor.compiled, recording)
    finder = _RowFinder(recording, rows)
    size = len(histories.numbers)

    published = finder.rows(*np.concatenate(examiner.posteriors).T)
    values = np.full((size, len(config.numbers)), np.nan)
    values[published[published >= 0]] = np.concatenate(examiner.results)[published >= 0]

    *places, alerts, fires = np.concatenate(examiner.changes).T
    changed = finder.rows(*places)
    firing = np.zeros((size, len(config.alerts)), bool)
    for alert in range(len(config.alerts)):
        own = (alerts == alert) & (changed >= 0)
        marks = np.full(size, np.nan)
        marks[finder.first_rows] = 0
        marks[changed[own]] = fires[own]
        firing[:, alert] = carried_forward(marks, finder.first_rows)

    # Soft evidence is no label.
    found = {name: np.where(codes >= 0, codes, np.nan) for name, codes in histories.columns.items() if name in labels}
    return Backtest(dataclasses.replace(histories, columns=found, likelihoods={}), values, firing)


class _RowFinder:
    """Finds the row of a slice, in the life that its entity was in after a record."""

    def __init__(self, recording: Recording, rows: Ints) -> None:
        self._lives = recording.lives
        self._numbers = np.unique(recording.numbers)
        self._keys = self._key(recording.slice_lives, recording.numbers)
        self._slice_numbers = recording.numbers
        self._rows = rows
        self.first_rows = rows[np.unique(recording.slice_lives, return_index=True)[1]]  # of each life

    def _key(self, lives: Ints, numbers: Ints) -> Ints:
        return lives * (len(self._numbers) + 1) + np.searchsorted(self._numbers, numbers)

    def rows(self, entities: Ints, records: Ints, numbers: Ints) -> Ints:
        """-1 for a slice that was withdrawn, or taken into the next life."""
        keys = self._key(self._lives.of(entities, records), numbers)
        places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        found = (self._keys[places] == keys) & (self._slice_numbers[places] == numbers)
        return np.where(found, self._rows[places], -1)


def carried_forward(values: Floats, starts: Ints) -> Floats:
    """Each NaN takes the value before it, but not across one of `starts`."""
    sources = np.where(np.isnan(values), 0, np.arange(len(values)))
    sources[starts] = starts
    return values.take(np.maximum.accumulate(sources))
