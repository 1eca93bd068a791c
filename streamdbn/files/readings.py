"""The cells of one variable to its readings."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.config import Source
from streamdbn.errors import EvidenceError, shown
from streamdbn.files.cells import Cells
from streamdbn.files.headers import Names
from streamdbn.files.numbers import MISSING, Numbers
from streamdbn.ingest.conversions import converter
from streamdbn.ingest.parsing import Loose
from streamdbn.ingest.paths import opened
from streamdbn.ingest.values import read_number, read_state, whole_if_exact
from streamdbn.model import Variable

_UNIT_PREFIXES = "pnµμumckKMGT"


class Reading:
    """How one variable is read. `sources` are the steps: a narrow row's value, if there is one, and then its own."""

    def __init__(self, column: int, variable: Variable, sources: Sequence[Source]) -> None:
        self.column = column  # of the evidence
        self.variable = variable
        self.source = sources[-1]
        self._states = Names(variable.states)
        self._labels = {label for source in sources for label in source.labels}
        # `match` cuts a number out of its cell before the file's decimal mark is applied to it.
        self._patterns = [re.compile(source.match) for source in sources if source.match]
        self._matches = list(filter(None, (converter(Source(match=each.match), variable.name) for each in sources)))
        unmatched = [source.model_copy(update={"match": None}) for source in sources]
        self._conversions = list(filter(None, (converter(each, variable.name, variable.states) for each in unmatched)))
        calculated = any(source.bins or (source.scale, source.offset) != (1, 0) for source in sources)
        self.numeric = (calculated or not variable.discrete) and all(source.decimal is None for source in sources)
        self.plain = not (self._matches or self._conversions or variable.discrete)  # its cells are its readings
        self._units: set[str] = set()

    def matched(self, cells: Cells, file: str) -> tuple[Cells, dict[int, str]]:
        """What `match` keeps of each cell. Also gives, by row, why it kept nothing."""
        if not self._matches:
            return cells, {}
        if self.numeric:
            self._check_units(cells.values, file)
        kept, unreadable = cells.read(self._match)
        return kept.map(lambda text: text or ""), unreadable

    def _match(self, cell: str) -> str:
        text = cell.strip()
        if text in MISSING:
            return ""
        for match in self._matches:
            text = match(text)
        return text

    def _check_units(self, cells: list[str], file: str) -> None:
        """Grafana writes 940 W and then 1.1 kW, of which `match` would keep 940 and 1.1."""
        for cell in cells:
            found = self._patterns[0].search(cell.strip())
            if not found or found[1] is None or (unit := found.string[found.end(1) :].strip()) in self._units:
                continue
            for other in self._units:
                if unit != other and _bare_units(unit) & _bare_units(other):
                    raise EvidenceError(
                        f"{file} gives {self.variable.name} in both {shown(other)} and {shown(unit)}, and `match` "
                        "would drop the unit. Export plain numbers, in one unit."
                    )
            if unit.isprintable() and len(unit) <= 8 and not any(map(str.isdigit, unit[:1])):
                self._units.add(unit)

    def read(self, cells: Cells, numbers: Numbers) -> tuple[Floats | Cells, dict[int, str]]:
        """Takes matched cells. One that cannot be read is missing. Also gives why, by row."""
        if self.plain and (floats := numbers.floats(cells.values)) is not None:
            return floats[cells.codes], {}
        values, unreadable = cells.read(lambda cell: self._value(cell.strip(), numbers))
        if self.variable.discrete:
            return values, unreadable
        return np.array(values.values, float)[values.codes], unreadable

    def _value(self, text: str, numbers: Numbers) -> Any:
        if text in MISSING and text not in self.variable.states and text not in self._labels:
            return None
        value: Any = numbers.plain(text) if self.numeric and text not in self._labels else text
        for convert in self._conversions:
            value = None if value is None else convert(value)
        return self._state(value) if self.variable.discrete else read_number(self.variable.name, value)

    def _state(self, value: Any) -> str | Loose | None:
        if isinstance(value, str):
            if len(places := self._states.places(value)) == 1:
                return self.variable.states[places[0]]
            with contextlib.suppress(ValueError):
                value = whole_if_exact(float(re.sub(r",(0{1,2})$", r".\1", value)))
            value = opened(value)
        state, likelihoods = read_state(self.variable, value)
        if likelihoods:
            return Loose(value)
        return None if np.isnan(state) else self.variable.states[int(state)]


def _bare_units(unit: str) -> set[str]:
    """What it may be a multiple of."""
    return {unit, unit[1:]} if unit and unit[0] in _UNIT_PREFIXES else {unit}
