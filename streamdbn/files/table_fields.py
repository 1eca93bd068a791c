"""A table's columns to the fields of standard records, as the config's `input` section describes."""

import contextlib
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.config import Config, Source
from streamdbn.errors import EvidenceError, listed, shown, suggest
from streamdbn.files.dates import Dates
from streamdbn.files.headers import Names, narrow_sources, table_sources
from streamdbn.files.numbers import MISSING, Numbers
from streamdbn.files.suffixes import plain_name
from streamdbn.ingest.conversions import Convert, converter
from streamdbn.ingest.mapper import REASON_FOR
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.parsing import Fields, Loose
from streamdbn.ingest.paths import opened
from streamdbn.ingest.rejections import Faults
from streamdbn.ingest.unpacked import Unpacked
from streamdbn.ingest.values import FLAGS, BadValueError, read_flag, read_number
from streamdbn.model import Variable

log = logging.getLogger("streamdbn")


class Rows(NamedTuple):
    """A batch of a table's rows."""

    messages: Messages
    faults: Faults
    text: Callable[[int], Sequence[str]]  # the cells of a column
    numbers: Callable[[int], Floats | None] = lambda column: None  # the same, if they are plainly numbers


class _Reading(NamedTuple):
    """How one variable is read."""

    column: int  # of the evidence
    variable: Variable
    source: Source
    conversions: list[Convert]
    numeric: bool  # whether its cells are spelled as numbers


class Table:
    def __init__(self, config: Config, file: str, header: list[str], counts: Counter[str], numbers: Numbers) -> None:
        self._file, self._header, self._names, self._counts = file, header, Names(header), counts
        self._numbers, self._dates = numbers, Dates(file, config.file.dates)
        self._clock = config.time.slice is not None
        self._sources, self._narrow = table_sources(config), narrow_sources(config)
        self._places: dict[str, int] = {}  # of the columns that are used
        self._find_frame(config)
        self._readings = self._find_readings(config)
        self._sensors = list(dict.fromkeys(" ".join(reading.source.field) for reading in self._readings))
        self._sensor_names, self._strangers = Names(self._sensors), set[str]()
        used = set(self._places.values())
        self._ignored = [name.strip() for place, name in enumerate(header) if name.strip() and place not in used]
        if self._ignored:
            log.warning(
                "Ignoring the columns %s. To use one, name it in `input.variables`.", listed(map(shown, self._ignored))
            )

    def _find(self, source: Source) -> bool:
        places = {field: self._names.column(field, self._file) for field in source.field}
        self._places |= {field: place for field, place in places.items() if place is not None}
        return None not in places.values()

    def _lacks(self, source: Source, option: str) -> str:
        field = next(field for field in source.field if field not in self._places)
        return f"{self._file} has no column {shown(field)} for `{option}`. {suggest(field, filter(None, self._header))}"

    def _find_frame(self, config: Config) -> None:
        if (not config.input or config.input.keyed) and not self._find(self._sources["entity"]):
            entity = "stdin" if self._file == "-" else plain_name(Path(self._file)).stem
            self._sources["entity"] = Source(constant=os.fsencode(entity).decode(errors="replace"))
            log.warning(
                "There is no `entity` column, so every row belongs to one entity, %s. If a column tells machines "
                "apart, name it in `input.entity`.",
                shown(entity),
            )
        for flag in FLAGS:
            if not getattr(config.input, flag, None) and not self._find(self._sources[flag]):
                self._sources[flag] = Source(constant="")
        needed = {name: self._sources[name] for name in ("entity", "time", *FLAGS)}
        for name, source in (needed | dict(zip(["narrow.name", "narrow.value"], self._narrow, strict=False))).items():
            if not self._find(source):
                raise EvidenceError(self._lacks(source, f"input.{name}"))

    def _find_readings(self, config: Config) -> list[_Reading]:
        readings = []
        for column, (name, variable) in enumerate(config.model.variables.items()):
            if (source := self._sources.get(name)) and (self._narrow or self._find(source)):
                readings.append(_reading(column, variable, [*self._narrow[1:], source]))
            elif source and config.input and name in config.input.variables:
                log.warning("%s", self._lacks(source, f"input.variables.{name}"))
        if not readings:
            raise EvidenceError(
                f"No column of {self._file} is a variable of the model. It has {listed(map(shown, self._header))}. "
                f"Say which is which in `input.variables`, such as {{{config.model.sensors[0]}: COLUMN}}, or set "
                "`input.narrow` if each row names its sensor."
            )
        return readings

    def unpack(self, rows: Rows) -> Unpacked:
        plain = {} if self._narrow else self._plain_numbers(rows)
        written = [reading for reading in self._readings if reading.column not in plain]
        columns = self._spread(rows) if self._narrow else [self._cells(rows, each.source) for each in written]
        self._numbers.settle(cells for reading, cells in zip(written, columns, strict=True) if reading.numeric)
        variables: dict[int, Any] = plain | {
            reading.column: self._values(reading, cells, rows.faults)
            for reading, cells in zip(written, columns, strict=True)
        }
        self._counts["unknown_fields"] += len(self._ignored) * len(rows.messages.values)
        resets, deletes = (self._flags(rows, flag) for flag in FLAGS)
        fields = Fields(self._converted(rows, "entity"), self._times(rows), resets, deletes, variables)
        return Unpacked.flat(rows.messages, rows.faults, fields)

    def _flags(self, rows: Rows, flag: str) -> Sequence[Any]:
        if self._sources[flag].constant == "":
            return [False] * len(rows.messages.values)
        return _each(self._converted(rows, flag), lambda cell: read_flag(flag, _as_flag(cell)), rows.faults)

    def _plain_numbers(self, rows: Rows) -> dict[int, Floats]:
        direct = [r for r in self._readings if not (r.conversions or r.variable.discrete) and len(r.source.field) == 1]
        found = {reading.column: rows.numbers(self._places[reading.source.field[0]]) for reading in direct}
        return {column: numbers for column, numbers in found.items() if numbers is not None}

    def _cells(self, rows: Rows, source: Source) -> Sequence[str]:
        if source.constant is not None:
            return [source.constant] * len(rows.messages.values)
        columns = [rows.text(self._places[field]) for field in source.field]
        if len(columns) == 1:
            return columns[0]
        return [" ".join(map(str.strip, cells)) if all(cells) else "" for cells in zip(*columns, strict=True)]

    def _converted(self, rows: Rows, name: str, source: Source | None = None) -> Sequence[Any]:
        source = source or self._sources[name]
        cells, convert = list(map(str.strip, self._cells(rows, source))), converter(source, name)
        if convert is None:
            return cells
        return _each(
            cells, lambda cell: convert(cell) if cell else None, rows.faults, REASON_FOR.get(name, "bad_value")
        )

    def _times(self, rows: Rows) -> Sequence[Any]:
        times = self._converted(rows, "time")
        return self._dates.standard(times) if self._clock and not converter(self._sources["time"], "") else times

    def _spread(self, rows: Rows) -> list[Sequence[str]]:
        """Narrow rows as one column for each variable."""
        sensors = self._converted(rows, "name", self._narrow[0])
        known = {sensor: self._sensor_named(str(sensor)) for sensor in dict.fromkeys(sensors)}
        records: dict[str | None, list[int]] = defaultdict(list)
        for record, sensor in enumerate(sensors):
            records[known[sensor]].append(record)
        self._counts["unknown_fields"] += len(records[None])
        values = self._cells(rows, self._narrow[1])
        columns: list[Sequence[str]] = []
        for reading in self._readings:
            cells = [reading.source.constant or ""] * len(values)
            for record in records[" ".join(reading.source.field)]:
                cells[record] = values[record]
            columns.append(cells)
        return columns

    def _sensor_named(self, name: str) -> str | None:
        if len(places := self._sensor_names.places(name)) == 1:
            return self._sensors[places[0]]
        if name not in self._strangers and len(self._strangers) < limits.UNKNOWN_FIELDS:
            self._strangers.add(name)
            log.warning("Ignoring the rows of the sensor %s. %s", shown(name), suggest(name, self._sensors))
        return None

    def _values(self, reading: _Reading, cells: Sequence[str], faults: Faults) -> Sequence[Any] | Floats:
        if (
            not (reading.conversions or reading.variable.discrete)
            and (floats := self._numbers.floats(cells)) is not None
        ):
            return floats
        return _each(cells, partial(self._value, reading, Names(reading.variable.states)), faults)

    def _value(self, reading: _Reading, states: Names, cell: str) -> Any:
        variable, text = reading.variable, cell.strip()
        if text in MISSING and text not in variable.states and text not in reading.source.labels:
            return None
        value: Any = self._numbers.plain(text) if reading.numeric and text not in reading.source.labels else text
        for convert in reading.conversions:
            value = None if value is None else convert(value)
        if not variable.discrete:
            return read_number(variable.name, value)
        if not isinstance(value, str):
            return Loose(value)
        if len(places := states.places(value)) == 1:
            return variable.states[places[0]]
        with contextlib.suppress(ValueError):
            value = float(re.sub(r",(0{1,2})$", r".\1", value))
        return Loose(int(value) if type(value) is float and value.is_integer() else opened(value))


def _reading(column: int, variable: Variable, sources: list[Source]) -> _Reading:
    conversions = [convert for source in sources if (convert := converter(source, variable.name, variable.states))]
    calculated = any(source.bins or (source.scale, source.offset) != (1, 0) for source in sources)
    numeric = (calculated or not variable.discrete) and all(source.decimal is None for source in sources)
    return _Reading(column, variable, sources[-1], conversions, numeric)


def _as_flag(cell: object) -> str:
    """R writes NA for none, and pandas writes 1.0 in a column that has gaps."""
    text = str(cell or "")
    return "" if text in MISSING else re.sub(r"[.,]0+$", "", text.lower())


def _each(cells: Sequence[Any], read: Convert, faults: Faults, reason: str = "bad_value") -> list[Any]:
    """Reads each distinct cell once. One that cannot be read is None, and its records are at fault."""
    values, problems = dict.fromkeys(cells), {}
    for cell in values:
        try:
            values[cell] = read(cell)
        except BadValueError as error:
            problems[cell] = str(error)
    for record, cell in enumerate(cells if problems else []):
        if cell in problems:
            faults.add(record, reason, problems[cell])
    return list(map(values.__getitem__, cells))
