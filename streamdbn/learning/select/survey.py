"""Reads a history that has no config yet, and says what each of its columns is."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.config.files import File
from streamdbn.documents import merged, validate
from streamdbn.durations import SECOND
from streamdbn.errors import ConfigError, EvidenceError, listed, shown
from streamdbn.files.headers import loosely
from streamdbn.files.numbers import MISSING
from streamdbn.files.parts import History
from streamdbn.files.playback import Progress, share_of
from streamdbn.learning.fit.fitting import read_without_sentinels
from streamdbn.learning.history.histories import Histories
from streamdbn.learning.select.choices import Choices, Kind
from streamdbn.learning.select.frame import Frame, column_named, find_frame
from streamdbn.learning.select.kinds import MOST_STATES, is_label, kind_of
from streamdbn.learning.select.names import unused_name
from streamdbn.learning.select.pace import find_pace
from streamdbn.learning.select.sample import Sample, check_width
from streamdbn.learning.select.telemetry import Column, Telemetry
from streamdbn.learning.settings import Settings

READING_SECTIONS = ("time", "file", "input")
_KINDS_IN_WORDS = {
    Kind.CONTINUOUS: "Continuous sensors",
    Kind.COARSE: "Coarse sensors, whose readings may repeat",
    Kind.COUNTER: "Counters, which are judged by how fast they rise",
    Kind.STATE: "States",
    Kind.CONDITION: "May be operating conditions",
    Kind.CONSTANT: "Left out, as they never change or only count the rows",
}


class Survey(NamedTuple):
    telemetry: Telemetry
    fields: dict[str, str]  # each variable's column
    labels: list[str]
    silence: str | None
    decisions: list[str]


def survey(history: History, choices: Choices, keeps_gaps: bool, progress: Progress) -> Survey:
    """Unless it `keeps_gaps`, the telemetry has no rows for empty slices."""
    sample = Sample(history, validate(File, choices.settings.get("file", {}), ConfigError))
    progress(0.1)
    labels = [column_named(name, sample.columns, "--labels") for name in choices.labels]
    told = {*labels, *(name for name in choices.ignore if name in sample.columns)}
    frame = find_frame(sample, choices, told, len(history.parts))
    columns = _Columns(sample, frame, choices, labels)
    settings = _reading_settings(sample, frame, columns.sources(), choices)

    structure = {"variables": columns.stand_ins()}
    reading = Settings({**settings, "model": structure})
    outline = reading.outline()
    slice_is_given = bool(choices.slice) or "slice" in choices.settings.get("time", {})
    pace = find_pace(history, reading.config(outline.model), slice_is_given)
    settings["time"] = merged(pace.time, choices.settings.get("time", {}))
    progress(0.2)

    time = settings["time"] | ({} if keeps_gaps else {"gaps": "pause"})
    reading = Settings({**settings, "time": time, "model": structure})
    outline, histories, _ = read_without_sentinels(reading, outline, history, share_of(progress, 0.2, 1))
    sentinels = {name: variable.missing for name, variable in outline.model.variables.items()}
    described, histories = columns.describe(histories, sentinels)
    length = reading.config(outline.model).time.slice
    telemetry = Telemetry(histories, described, settings, length and length / SECOND, tuple(sample.columns))
    decisions = [*frame.decisions, *pace.decisions, *columns.decisions(described)]
    return Survey(telemetry, columns.fields, columns.labels, pace.silence, decisions)


def _reading_settings(sample: Sample, frame: Frame, sources: dict[str, Any], choices: Choices) -> dict[str, Any]:
    """With a slice that says only whether the time counts steps, unless one is given."""
    settings: dict[str, Any] = {"time": {"slice": choices.slice or ("step" if frame.counts_steps else "1s")}}
    if sample.headless:
        settings["file"] = {"columns": list(sample.columns)}
    if sample.row_names:
        settings["file"] = {"row_names": True}
    if frame.input or sources:
        settings["input"] = frame.input | ({"variables": sources} if sources else {})
    return merged(settings, {key: choices.settings[key] for key in READING_SECTIONS if key in choices.settings})


class _Columns:
    """Owns the choice of the columns that are read, and the name of the variable that each becomes."""

    def __init__(self, sample: Sample, frame: Frame, choices: Choices, labels: list[str]) -> None:
        self._sample = sample
        self._narrow = frame.narrow
        free = [name for name in sample.columns if name not in frame.taken and loosely(name) not in ("reset", "delete")]
        offered = sample.words(frame.narrow[0]) if frame.narrow else free
        check_width(len(offered), "sensors")
        known = [*offered, *sample.columns]
        self._kinds = {column_named(name, offered, "--kind"): kind for name, kind in choices.kinds.items()}
        self._missing = {column_named(name, offered, "--missing"): own for name, own in choices.missing.items()}
        self.labels = labels + [name for name in offered if is_label(name) and name not in {*labels, *self._kinds}]
        ignored = {column_named(name, known, "--ignore") for name in choices.ignore}
        offered = [name for name in offered if name not in ignored and name not in self.labels]
        self._spellings = {field: _usual_spellings(self._words_in(field)) for field in offered}
        self._states = {field: sorted(set(own.values())) for field, own in self._spellings.items()}
        self._unusable = [field for field in offered if not self._is_usable(field)]
        self.fields: dict[str, str] = {}
        for field in offered:
            if field not in self._unusable:
                self.fields[unused_name(field, self.fields)] = field
        if all(self._states[field] for field in self.fields.values()):
            raise EvidenceError(
                f"The history has no column of numbers to watch, among {listed(map(shown, sample.columns), 12)}. Give "
                "it a column for each sensor, with no units in the cells."
            )

    def _words_in(self, field: str) -> Counter[str]:
        """Nothing for a column of numbers. Numbers that are codes are found later, when all have been read."""
        sample = self._sample
        if self._narrow is None:
            return Counter() if sample.is_numeric(field) else Counter([*sample.words(field), *sample.columns[field]])
        sensors, values = (sample.columns[name] for name in self._narrow)
        if field not in sensors.values:
            return Counter()
        own = values.select(sensors.rows_with([sensors.values.index(field)]))
        return Counter() if sample.are_numbers(own) else Counter(own)

    def _is_usable(self, field: str) -> bool:
        # A path that begins with $ means a part of a message.
        if field.startswith("$") or not (self._narrow or self._sample.words(field)):
            return False
        return len(self._states[field]) <= MOST_STATES

    def sources(self) -> dict[str, Any]:
        """The entries of `input.variables`, for the variables that need one."""
        sources: dict[str, Any] = {}
        for name, field in self.fields.items():
            if labels := {word: state for word, state in self._spellings[field].items() if word != state}:
                sources[name] = {"field": field, "labels": labels}
            elif name != field:
                sources[name] = field
        return sources

    def stand_ins(self) -> dict[str, Any]:
        """Variables with no numbers, which serve only to read the history."""
        variables: dict[str, Any] = {}
        for name, field in self.fields.items():
            states = self._states[field]
            variables[name] = {"states": states} if states else {"student_t": {}}
            if field in self._missing:
                variables[name]["missing"] = list(self._missing[field])
        return variables

    def describe(
        self, histories: Histories, sentinels: Mapping[str, tuple[float, ...]]
    ) -> tuple[dict[str, Column], Histories]:
        """Also turns the readings of codes into the indices of their states."""
        columns = {}
        coded = {}
        owners = histories.owners
        for name, field in self.fields.items():
            if name not in histories.columns:
                self._unusable.append(field)
                continue
            readings = histories.columns[name]
            states = self._states[field]
            found = Kind.STATE if len(states) > 1 else kind_of(field, readings, owners)
            column = Column(name, self._kinds.get(field, found), tuple(states), sentinels[name])
            if states and column.kind not in (Kind.STATE, Kind.CONSTANT):
                raise EvidenceError(f"--kind: {shown(field)} holds words, such as {shown(states[0])}. Make it a state.")
            if column.kind == Kind.STATE and not states:
                codes = _codes(field, readings)
                column = replace(column, states=tuple(f"{code:.0f}" for code in codes), coded=True)
                coded[name] = np.where(np.isnan(readings), np.nan, np.searchsorted(codes, readings))
            columns[name] = column
        return columns, histories.updated(coded)

    def decisions(self, columns: dict[str, Column]) -> Iterator[str]:
        for kind, words in _KINDS_IN_WORDS.items():
            if names := [self.fields[name] for name, column in columns.items() if column.kind == kind]:
                yield f"{words}: {listed(names, 12)} (--kind)."
        if self.labels:
            yield f"Left out as labels: {listed(self.labels, 12)} (--labels, --kind)."
        if self._unusable:
            yield f"Left out, as they hold neither numbers nor a few states: {listed(self._unusable, 12)}."
        found = [f"{value:.10g} of {name}" for name, column in columns.items() for value in column.sentinels]
        if found:
            yield f"These values mean that there is no reading: {listed(found, 12)} (--missing)."


def _usual_spellings(words: Counter[str]) -> dict[str, str]:
    """Words that differ only in case or spacing are one state, which is spelled as it most often is."""
    usual: dict[str, str] = {}
    filled = [word for word, _ in words.most_common() if word not in MISSING]
    return {word: usual.setdefault(loosely(word), word) for word in filled}


def _codes(field: str, readings: Floats) -> Floats:
    codes = np.unique(readings[~np.isnan(readings)])
    if len(codes) > MOST_STATES or (codes % 1).any():
        raise EvidenceError(
            f"--kind: {shown(field)} has {len(codes):,} different numbers, but a state has at most {MOST_STATES}, all "
            "whole. Make it a condition."
        )
    return codes
