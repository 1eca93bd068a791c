"""Accepted records, laid out slice by slice."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.errors import EvidenceError
from streamdbn.learning.history.recording import Ending, Recording
from streamdbn.model import Role, Variable
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.state import LAST, MEAN
from streamdbn.tracking.timing import Timing, scheduled_states
from streamdbn.tracking.window.reading_logs import repeat_rules

MOST_CELLS = 200_000_000  # slices times columns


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


def lay_out(compiled: CompiledModel, recording: Recording) -> tuple[Histories, Ints]:
    """Also gives each record's row, or -1 if it has no reading."""
    kept = np.flatnonzero(~np.isnan(recording.readings).all(axis=1))
    if not len(kept):
        raise EvidenceError("The history has resets, but no readings. Check its columns against the model's variables.")
    kept = kept[np.lexsort((recording.times[kept], recording.lives[kept]))]
    rows, firsts = _rows(
        compiled.timing, recording.lives[kept], recording.numbers[kept], len(compiled.columns.variables)
    )
    numbers = np.repeat(recording.numbers[kept] - rows, np.diff(rows, append=rows[-1] + 1)) + np.arange(rows[-1] + 1)
    entities = [recording.names[k] for k in recording.entities[kept[firsts]]]
    endings = _endings(recording, recording.lives[kept[firsts]])
    histories = Histories(
        entities, np.r_[rows[firsts], len(numbers)], numbers, {}, dict(recording.likelihoods), endings
    )
    for column, (variable, rule) in enumerate(
        zip(compiled.columns.variables, repeat_rules(compiled.config), strict=True)
    ):
        read = np.flatnonzero(~np.isnan(recording.readings[kept, column]))
        readings = _Readings(rows[read], recording.times[kept[read]], recording.readings[kept[read], column])
        if len(read):
            drawn = variable.role is Role.SENSOR
            histories.columns.update(_merged(histories, variable, rule, drawn, readings))
    histories.columns.update(_scheduled(compiled, numbers))
    places = np.full(len(recording.times), -1)
    places[kept] = rows
    return histories, places


def _endings(recording: Recording, lives: Ints) -> Ints:
    """`lives` has each history's. Only a gap splits a life."""
    life_goes_on = np.diff(lives, append=-1) == 0
    return np.where(life_goes_on, Ending.GAP, np.array(recording.endings)[lives])


def _rows(timing: Timing, lives: Ints, numbers: Ints, width: int) -> tuple[Ints, Ints]:
    """For records in order: the row of each, and those that begin a history."""
    gaps = np.diff(numbers, prepend=numbers[0])
    first = (np.diff(lives, prepend=-1) != 0) | (gaps > timing.max_gap)
    steps = np.where(first, 1, np.minimum(gaps, 1) if timing.pause else gaps)
    _check_size(steps.sum(dtype=float), width)
    return steps.cumsum() - 1, np.flatnonzero(first)


def _check_size(slices: float, width: int) -> None:
    if slices * width > MOST_CELLS:
        raise EvidenceError(
            f"With their gaps, the histories span {slices:,.0f} slices of {width:,} readings, past the limit of "
            f"{MOST_CELLS:,} in all. Use part of the history or a longer `time.slice`; shorten the gaps with "
            "`time.max_gap` or `time.gaps: pause`; or use `time.repeats: mean` in place of `each`."
        )


@dataclass(frozen=True)
class _Readings:
    """Of one variable, in order of row, time and arrival."""

    rows: Ints
    times: Ints
    values: Floats

    def distinct(self) -> "_Readings":
        """Without those that were sent twice."""
        _, first = np.unique(np.rec.fromarrays([self.rows, self.times, self.values]), return_index=True)
        first.sort()
        return _Readings(self.rows[first], self.times[first], self.values[first])

    def layers(self, size: int) -> Iterator[Floats]:
        """Each slice's last reading, then the one before, and so on."""
        depths = np.searchsorted(self.rows, self.rows, side="right") - 1 - np.arange(len(self.rows))
        for depth in range(depths.max() + 1):
            _check_size(size, depth + 1)
            layer = np.full(size, np.nan)
            layer[self.rows[depths == depth]] = self.values[depths == depth]
            yield layer


def _merged(histories: Histories, variable: Variable, rule: int, drawn: bool, readings: _Readings) -> dict[str, Floats]:
    """`drawn` says that each reading is a fresh draw, and not another look at one state."""
    name, size = variable.name, len(histories.numbers)
    if rule == LAST:
        return {name: next(readings.layers(size))}
    readings = readings.distinct()
    if rule == MEAN:
        with np.errstate(invalid="ignore"):
            return {name: np.bincount(readings.rows, readings.values, size) / np.bincount(readings.rows, None, size)}
    last, *earlier = readings.layers(size)
    if drawn or not earlier:
        return {name: last} | {f"{name}@{depth}": layer for depth, layer in enumerate(earlier, 1)}
    known, several = histories.likelihoods[name], ~np.isnan(earlier[0])
    product = np.prod([as_likelihoods(layer[several], known) for layer in [last, *earlier]], axis=0)
    last[several] = -1 - len(known) - np.arange(len(product))
    histories.likelihoods[name] = np.concatenate([known, product])
    return {name: last}


def as_likelihoods(codes: Floats, known: Floats) -> Floats:
    """[codes, states]"""
    states = known.shape[1]
    rows = np.concatenate([np.eye(states), np.ones((1, states)), known[::-1]])
    chosen: Floats = rows[np.nan_to_num(codes, nan=states).astype(int)]
    return chosen


def _scheduled(compiled: CompiledModel, numbers: Ints) -> dict[str, Floats]:
    names = [variable.name for variable in compiled.columns.variables if variable.scheduled]
    if not names:
        return {}
    distinct, places = np.unique(numbers, return_inverse=True)
    states = list(map(scheduled_states(compiled.config, compiled.columns), distinct.tolist()))
    return {name: np.array([each[name] for each in states])[places] for name in names}
