"""Runs a history through the operator with its labels withheld, and lays out what was published beside them."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from streamdbn.arrays import Floats, Ints, Records
from streamdbn.config import Config
from streamdbn.files.playback import Progress
from streamdbn.learning.evaluate.labels import CARRIER, LabelColumn
from streamdbn.learning.evaluate.rows import matching_rows
from streamdbn.learning.history.histories import Flags, Histories, carried_forward
from streamdbn.learning.history.inputs import opened, play
from streamdbn.learning.history.layout import lay_out
from streamdbn.learning.history.recording import Recorder, Recording
from streamdbn.operator.stream import Operator
from streamdbn.tracking.commands import NO_RECORD
from streamdbn.tracking.outcomes import Outcome
from streamdbn.tracking.signals.judging import Cause
from streamdbn.tracking.state import Batch, Kind
from streamdbn.tracking.together import apply_together
from streamdbn.tracking.tracker import Tracker


@dataclasses.dataclass(frozen=True)
class Backtest:
    """Owns what the operator said of each slice, beside the truth that it was not told."""

    histories: Histories  # with the withheld variables as its columns
    values: Floats  # [rows, the config's numbers]: the last that was published for each slice, or NaN
    firing: Flags  # [rows, the config's alerts]: after each slice
    readings: Ints  # [rows]: how many the model was given
    faults: Floats | None = None  # [rows]: from the column of labels, 1 or 0, or NaN if it does not say

    @property
    def published(self) -> Flags:
        return np.asarray(~np.isnan(self.values).all(axis=1))

    def answering(self, other: "Backtest") -> "Backtest":
        """This one's answers, in the rows of another backtest of the same history."""
        rows = matching_rows(other.histories, self.histories)
        found = rows >= 0
        return dataclasses.replace(
            other,
            values=np.where(found[:, None], self.values[rows], np.nan),
            firing=found[:, None] & self.firing[rows],
            readings=np.where(found, self.readings[rows], 0),
        )

    def take_answers(self, other: "Backtest", rows: Flags) -> None:
        """In these rows, of another backtest that has the same ones."""
        self.values[rows] = other.values[rows]
        self.firing[rows] = other.firing[rows]
        self.readings[rows] = other.readings[rows]


class _Examiner:
    """Keeps the truth from the operator, slices it beside it, and notes what the operator publishes.

    The config must publish every record, and have no alert of silence.
    """

    def __init__(self, operator: Operator, withheld: Collection[str]) -> None:
        compiled = operator.processor.compiled
        self._time = compiled.config.time
        self._withheld = [compiled.columns.number[name] for name in withheld]
        self._label_column = compiled.columns.number.get(CARRIER)
        self._width = len(compiled.config.numbers)
        self._slicer = Tracker(compiled)
        self._slicer.infers = False
        self.recorder = Recorder(self._slicer)
        self._records = 0
        self.posteriors: list[Ints] = []  # (entity, record, slice)
        self.results: list[Floats] = []
        self.changes: list[Ints] = []  # (entity, record, slice, alert, whether it fires)
        self.labels: list[Ints] = []  # (entity, record, slice, whether it marks a fault)
        operator.processor.screen = self._withhold
        operator.processor.observer = self._observe

    def _withhold(self, entities: Sequence[str], batch: Batch) -> Batch:
        owners = np.zeros(len(entities), np.int64)
        for outcome in apply_together([self._slicer], owners, entities, batch, Counter(), now=0):
            if self._label_column is not None:
                self._note_labels(outcome, batch.times, batch.evidence[:, self._label_column])
            self.recorder.observe([self._slicer], outcome)
        evidence = batch.evidence.copy()
        evidence[:, self._withheld] = np.nan
        if self._label_column is not None:
            evidence[:, self._label_column] = np.nan
        return batch._replace(evidence=evidence)

    def _note_labels(self, outcome: Outcome, times: Ints, labels: Floats) -> None:
        """Record by record, since a slice is faulty if any of its records is, and the slicer keeps only one value."""
        records = np.flatnonzero((outcome.origins != NO_RECORD) & ~np.isnan(labels[outcome.origins]))
        origins = outcome.origins[records]
        entities = self.recorder.ids(list(outcome.entities))[records]
        slices = (times[origins] - self._time.offset) // (self._time.slice or 1)
        self.labels.append(np.column_stack([entities, self.recorder.records + records, slices, labels[origins] != 0]))

    def _observe(self, trackers: Sequence[Tracker], outcome: Outcome) -> None:
        entities = self.recorder.ids(list(outcome.entities))

        def places(found: Records) -> list[Ints]:
            return [entities[found["record"]], self._records + found["record"], found["number"]]

        # What ends a whole life resolves every alert, and the next life starts with none on anyway.
        ends_life = np.isin(outcome.kinds, [Kind.RESET, Kind.DELETE])[outcome.alert_events["record"]]
        causes = outcome.alert_events["cause"]
        events = outcome.alert_events[(causes == Cause.LEVEL) | ((causes == Cause.RESET) & ~ends_life)]
        self.posteriors.append(np.column_stack(places(outcome.posteriors)))
        self.results.append(outcome.results[:, : self._width].copy())
        self.changes.append(np.column_stack([*places(events), events["alert"], events["changes"] % 2]))
        self._records += len(outcome.entities)


def run_backtest(
    config: Config, history: Any, withheld: Collection[str], labels: LabelColumn | None, progress: Progress
) -> Backtest:
    if labels:
        config = labels.added_to(config, withheld)
    with opened(history, config) as (source, reading):
        # No score uses an alert's drivers, and they can cost far more than the inference.
        alerts = {name: dataclasses.replace(alert, has_drivers=False) for name, alert in reading.alerts.items()}
        operator = Operator(dataclasses.replace(reading, alerts=alerts))
        examiner = _Examiner(operator, withheld)
        with labels.explaining() if labels else contextlib.nullcontext():
            events = play(source, operator, progress)
    recording = examiner.recorder.finish()
    histories, rows = lay_out(operator.processor.compiled, recording, events)
    finder = _RowFinder(recording, rows)
    size = len(histories.numbers)

    readings = np.zeros(size, np.int64)
    for name, column in histories.columns.items():
        if name not in withheld and name != CARRIER:
            readings += ~np.isnan(column)

    faults = None
    if labels:
        faults = _faults(examiner, finder, size)
        labels.check_found(faults, was_read=readings > 0)

    # Soft evidence is no label.
    known = {name: np.where(codes >= 0, codes, np.nan) for name, codes in histories.columns.items() if name in withheld}
    return Backtest(
        dataclasses.replace(histories, columns=known, likelihoods={}),
        _values(examiner, finder, size, len(config.numbers)),
        _firing(examiner, finder, size, len(config.alerts)),
        readings,
        faults,
    )


def _values(examiner: _Examiner, finder: "_RowFinder", size: int, width: int) -> Floats:
    values = np.full((size, width), np.nan)
    all_rows = finder.rows(*np.concatenate(examiner.posteriors).T)
    batch_ends = np.cumsum([len(results) for results in examiner.results])
    for rows, results in zip(np.split(all_rows, batch_ends[:-1]), examiner.results, strict=True):
        values[rows[rows >= 0]] = results[rows >= 0]
    return values


def _firing(examiner: _Examiner, finder: "_RowFinder", size: int, alert_count: int) -> Flags:
    *places, alerts, fires = np.concatenate(examiner.changes).T
    rows = finder.rows(*places)
    firing = np.zeros((size, alert_count), bool)
    for alert in range(alert_count):
        own = (alerts == alert) & (rows >= 0)
        marks = np.full(size, np.nan)
        marks[finder.first_rows] = 0
        marks[rows[own]] = fires[own]
        firing[:, alert] = carried_forward(marks, finder.first_rows)
    return firing


def _faults(examiner: _Examiner, finder: "_RowFinder", size: int) -> Floats:
    *places, faulty = np.concatenate(examiner.labels).T
    rows = finder.rows(*places)
    faults = np.full(size, np.nan)
    faults[rows[rows >= 0]] = 0
    faults[rows[(rows >= 0) & (faulty == 1)]] = 1
    return faults


class _RowFinder:
    """Finds the row of a slice, in the life that its entity was in after a record."""

    def __init__(self, recording: Recording, rows: Ints) -> None:
        self._lives = recording.lives
        self._numbers = np.sort(recording.numbers)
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
