"""A table's columns to the fields of standard records, as the config's `input` section describes."""

import logging
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.config import Config, Source
from streamdbn.config.mapping import Quality
from streamdbn.errors import shown, suggest
from streamdbn.files.bindings import Bindings
from streamdbn.files.cells import Cells
from streamdbn.files.entities import entities_in
from streamdbn.files.findings import Findings
from streamdbn.files.headers import Names
from streamdbn.files.numbers import MISSING
from streamdbn.files.readings import Reading
from streamdbn.files.rows import Rows
from streamdbn.files.timestamps import Timestamps
from streamdbn.ingest.clock_formats import added
from streamdbn.ingest.conversions import converter, quality_judge
from streamdbn.ingest.mapper import REASON_FOR
from streamdbn.ingest.parsing import Fields
from streamdbn.ingest.resets import Reset, read_reset
from streamdbn.ingest.unpacked import Unpacked
from streamdbn.ingest.values import FLAGS, read_flag

log = logging.getLogger("streamdbn")

_CLOCK_ALONE = re.compile(r"\d\d?:\d\d")


class Table:
    """Reads the batches of rows that share one header."""

    def __init__(self, config: Config, bindings: Bindings, findings: Findings, timestamps: Timestamps) -> None:
        self._bindings = bindings
        self._components = config.model.components
        self._file = bindings.header.file
        self._numbers = bindings.header.numbers
        self._findings = findings
        self._timestamps = timestamps
        self._quality = config.input.quality if config.input else None
        self._sensors = list(dict.fromkeys(map(_sensor_of, bindings.readings)))
        self._sensor_names = Names(self._sensors)

    def unpack(self, rows: Rows, surveying: bool = False) -> Unpacked | None:
        """None if no row concerns the model. A survey reads each variable only until it has had one reading."""
        sensors = None
        if self._bindings.narrow:
            rows, sensors = self._of_used_sensors(rows)
            if not rows.height:
                return None
        entities = self._converted(rows, "entity")
        float32 = self._bindings.column(self._bindings.sources["entity"]) in rows.header.float32s
        entities = Cells(entities_in(entities.values, self._file, float32), entities.codes)
        times = self._times(rows, lambda row: (entities[row], sensors and sensors[row]))
        resets, deletes = (self._flags(rows, flag) for flag in FLAGS)
        readings = self._bindings.readings
        if surveying:
            readings = [each for each in readings if each.variable.name not in self._findings.usable]
        variables = self._variables(rows, readings, sensors)
        self._findings.counts["unknown_fields"] += len(self._bindings.ignored) * rows.height
        fields = Fields(entities, times, resets, deletes, variables, tabular=True)
        return Unpacked.flat(rows.messages, rows.rejections, fields)

    def _cells(self, rows: Rows, source: Source) -> Cells:
        if source.constant is not None:
            return Cells.constant(source.constant, rows.height)
        columns = [self._bindings.cells(rows, field) for field in source.field]
        if len(columns) == 1:
            return columns[0]
        return Cells.zipped(columns).map(lambda cells: " ".join(map(str.strip, cells)) if all(cells) else "")

    def _converted(self, rows: Rows, name: str, source: Source | None = None) -> Cells:
        source = source or self._bindings.sources[name]
        cells = self._cells(rows, source).map(str.strip)
        if (convert := converter(source, name)) is None:
            return cells
        return _or_rejected(rows, name, cells, lambda cell: convert(cell) if cell else None)

    def _flags(self, rows: Rows, flag: str) -> Sequence[Reset]:
        if flag not in self._bindings.sources:
            return [False] * rows.height
        read = partial(read_reset, components=self._components) if flag == "reset" else partial(read_flag, flag)
        return list(_or_rejected(rows, flag, self._converted(rows, flag), lambda cell: read(_as_flag(cell))))

    def _times(self, rows: Rows, series: Callable[[int], Any]) -> Ints:
        source = self._bindings.sources["time"]
        if (place := self._bindings.plain_column(source)) is not None:
            instants = rows.instants(place)
            if instants is not None and self._timestamps.are_usable(instants):
                return instants
        if self._bindings.dated_time and any(map(_CLOCK_ALONE.match, self._cells(rows, source).values[:3])):
            source = self._bindings.dated_time
        cells = self._converted(rows, "time", source)
        if plus := source.plus:
            elapsed = self._cells(rows, plus).map(str.strip)
            self._numbers.settle([elapsed.values])
            elapsed = self._converted(rows, "time", plus).map(self._elapsed)
            bases = Cells(self._timestamps.standard(cells.values, self._file), cells.codes)
            pairs = Cells.zipped([bases, elapsed])
            cells = _or_rejected(rows, "time", pairs, lambda pair: _later(pair[0], pair[1], source))
        return self._timestamps.read(cells, self._file, series, rows.rejections)

    def _elapsed(self, cell: object) -> object:
        return self._numbers.plain(cell) if isinstance(cell, str) else cell

    def _of_used_sensors(self, rows: Rows) -> tuple[Rows, Cells]:
        """The narrow rows that concern the model, and the sensor of each. The others are counted, not rejected."""
        names = self._converted(rows, "name", self._bindings.narrow[0])
        sensors = names.map(self._sensor_named)
        unused = [code for code, sensor in enumerate(sensors.values) if names.values[code] and sensor is None]
        if not unused:
            return rows, sensors
        used = ~np.isin(sensors.codes, unused)
        for flag in FLAGS.keys() & self._bindings.sources:
            used |= np.array(self._flags(rows, flag), bool)
        self._findings.counts["unknown_fields"] += int(np.count_nonzero(~used))
        return rows.select(np.flatnonzero(used)), sensors.select(np.flatnonzero(used))

    def _sensor_named(self, name: object) -> str | None:
        if not name:
            return None
        if len(places := self._sensor_names.places(str(name))) == 1:
            return self._sensors[places[0]]
        if self._findings.is_new(str(name)):
            log.warning("Ignoring the rows of the sensor %s. %s", shown(name), suggest(str(name), self._sensors))
        return None

    def _variables(self, rows: Rows, readings: list[Reading], sensors: Cells | None) -> dict[int, Any]:
        """By evidence column."""
        if not readings:
            return {}
        variables: dict[int, Any] = {}
        believed = ~self._bad_quality(rows, self._quality)
        believed[list(rows.rejections)] = False
        texts = {}
        for reading in readings:
            own = believed & ~self._bad_quality(rows, reading.source.quality)
            if sensors is not None:
                own &= np.array([sensor == _sensor_of(reading) for sensor in sensors.values])[sensors.codes]
            source = self._bindings.narrow[1] if sensors is not None and reading.source.field else reading.source
            place = self._bindings.column(source) if reading.plain else None
            if place is not None and (numbers := rows.numbers(place)) is not None:
                variables[reading.column] = np.where(own, numbers, np.nan)
                continue
            texts[reading], unmatched = reading.matched(_blank_unless(own, self._cells(rows, source)), self._file)
            self._note_unreadable(rows, reading, unmatched)
        self._numbers.settle(cells.values for reading, cells in texts.items() if reading.numeric)
        for reading, cells in texts.items():
            values, unreadable = reading.read(cells, self._numbers)
            variables[reading.column] = list(values) if isinstance(values, Cells) else values
            self._note_unreadable(rows, reading, unreadable)
        for reading in readings:
            if reading.variable.name not in self._findings.usable and _has_reading(variables[reading.column]):
                self._findings.usable.add(reading.variable.name)
        return variables

    def _bad_quality(self, rows: Rows, quality: Quality | None) -> NDArray[np.bool_]:
        if quality is None:
            return np.zeros(rows.height, bool)
        is_bad = quality_judge(quality)
        judged, _ = self._cells(rows, quality).map(str.strip).read(lambda cell: bool(cell) and is_bad(cell))
        # A quality that cannot be read does not vouch for its reading.
        bad: NDArray[np.bool_] = np.array([value is not False for value in judged.values])[judged.codes]
        self._findings.counts["bad_quality"] += int(np.count_nonzero(bad))
        return bad

    def _note_unreadable(self, rows: Rows, reading: Reading, causes: dict[int, str]) -> None:
        for row, cause in causes.items():
            self._findings.note_unreadable(reading.variable.name, cause, self._file, rows.messages.positions[row])


def _sensor_of(reading: Reading) -> str:
    return " ".join(reading.source.field)


def _later(base: object, elapsed: object, source: Source) -> object:
    """A row with no offset is at its base, unless that is one constant for the whole table."""
    assert source.plus
    return None if source.constant is not None and not elapsed else added(base, elapsed, source.plus.unit)


def _as_flag(cell: object) -> str:
    """R writes NA for none, and pandas writes 1.0 in a column that has gaps."""
    text = str(cell or "")
    return "" if text in MISSING else re.sub(r"[.,]0+$", "", text)


def _or_rejected(rows: Rows, name: str, cells: Cells, convert: Callable[[Any], Any]) -> Cells:
    converted, unreadable = cells.read(convert)
    for row, message in unreadable.items():
        rows.rejections.add(row, REASON_FOR.get(name, "bad_value"), message)
    return converted


def _blank_unless(kept: NDArray[np.bool_], cells: Cells) -> Cells:
    if kept.all():
        return cells
    return Cells([*cells.values, ""], np.where(kept, cells.codes, len(cells.values))).select(np.arange(len(kept)))


def _has_reading(values: Floats | list[Any]) -> bool:
    return bool(np.isfinite(values).any()) if isinstance(values, np.ndarray) else values.count(None) < len(values)
