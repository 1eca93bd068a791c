"""A table with one row for each machine: its make, its age, its site."""

import contextlib
import logging
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.config import Config, Input
from streamdbn.errors import EvidenceError, counted, listed, shown
from streamdbn.files.cells import Cells
from streamdbn.files.headers import table_sources
from streamdbn.files.readings import Reading
from streamdbn.files.side_tables import SideTable
from streamdbn.files.small_tables import SmallTable
from streamdbn.ingest.values import BadValueError, read_number

log = logging.getLogger("streamdbn")

_MOST_NAMED = 10


class AttributeTable:
    """Owns each machine's row. Its columns are read as a record's fields of those names would be."""

    def __init__(self, table: SideTable, mapping: Input | None) -> None:
        self._table = SmallTable(table, "--attributes-column", ["entity"], mapping)
        self._renamed = {self._table.find(name): name for name in table.columns}
        self.name = self._table.name
        self._numbers = self._table.numbers
        self.entities = self._table.entities()
        self._refuse_conflicts()

    def columns(self) -> dict[str, list[str]]:
        """Each attribute's cells, in the order of `entities`."""
        others = [column for column in self._table.columns if column != self._table.find("entity")]
        return {self._renamed.get(column, column): self._table.cells_of(column) for column in others}

    def as_numbers(self, cells: list[str]) -> Floats:
        """NaN for a cell that is not a finite number."""
        self._numbers.settle([cells])
        numbers = np.full(len(cells), np.nan)
        for row, cell in enumerate(cells):
            with contextlib.suppress(BadValueError):
                numbers[row] = read_number("", self._numbers.plain(cell))
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def fields(self, config: Config) -> dict[str, dict[str, Any]]:
        """For each entity, the variables that its row sets. A cell that cannot be read is missing."""
        fields: dict[str, dict[str, Any]] = {entity: {} for entity in self.entities}
        for name, source in table_sources(config).items():
            if name not in config.model.variables or len(source.field) != 1:
                continue
            if (column := self._table.find(source.field[0])) is None:
                continue
            values = self._read(Reading(0, config.model.variables[name], [source]), self._table.cells_of(column))
            for entity, value in zip(self.entities, values, strict=True):
                if isinstance(value, str) or (isinstance(value, float) and math.isfinite(value)):
                    fields[entity][name] = value
        attributes = [name for name, v in config.model.variables.items() if v.static and v.discrete]
        if attributes and not any(fields.values()):
            log.warning(
                "%s sets no variable. If a column of it holds %s, say which with --attributes-column NAME=COLUMN.",
                self.name,
                listed(attributes, _MOST_NAMED),
            )
        return fields

    def name_mismatches(self, reporting: Collection[str]) -> None:
        """`reporting` are the entities of the telemetry."""
        own = dict.fromkeys(self.entities)
        if own and reporting and own.keys().isdisjoint(reporting):
            raise EvidenceError(
                f"No row of {self.name} is for a machine of the telemetry, which has "
                f"{listed(map(shown, reporting), 3)}. Name the machines alike in both, or choose another column with "
                "--attributes-column entity=COLUMN."
            )
        if strangers := [entity for entity in own if entity not in reporting]:
            names = listed(map(shown, strangers), _MOST_NAMED)
            log.warning(
                "Left out of %s: %s for an unknown machine: %s.", self.name, counted(len(strangers), "row"), names
            )
        if lacking := [entity for entity in reporting if entity not in own]:
            names = listed(map(shown, lacking), _MOST_NAMED)
            log.warning("%s has no row for %s: %s.", self.name, counted(len(lacking), "machine"), names)

    def _read(self, reading: Reading, texts: list[str]) -> list[Any]:
        cells, unmatched = reading.matched(Cells.of(texts), self.name)
        if reading.numeric:
            self._numbers.settle([cells.values])
        values, unreadable = reading.read(cells, self._numbers)
        if causes := unmatched | unreadable:
            row = min(causes)
            log.warning(
                "In %s, %s as missing, first at line %s: %s",
                self.name,
                counted(len(causes), "cell counts", "cells count"),
                self._table.lines[row],
                causes[row],
            )
        return list(values) if isinstance(values, Cells) else list(map(float, values))

    def _refuse_conflicts(self) -> None:
        columns = list(self.columns().values())
        first_rows: dict[str, int] = {}
        for row, entity in enumerate(self.entities):
            first = first_rows.setdefault(entity, row)
            if entity and any(cells[row] != cells[first] for cells in columns):
                lines = self._table.lines
                raise EvidenceError(
                    f"Lines {lines[first]} and {lines[row]} of {self.name} give {shown(entity)} different attributes. "
                    "Keep one row for each machine."
                )
