"""A history that no model has been written for yet: its slices, and what each column seems to be."""

from dataclasses import dataclass
from typing import Any

from streamdbn.learning.history.histories import Histories
from streamdbn.learning.select.choices import Kind


@dataclass(frozen=True)
class Column:
    name: str  # of its variable
    kind: Kind
    states: tuple[str, ...] = ()  # of a state; its readings are indices into these
    sentinels: tuple[float, ...] = ()  # already left out of its readings
    coded: bool = False  # its states are whole numbers


@dataclass(frozen=True)
class Telemetry:
    """Owns the readings that a model is chosen on, as the operator has sliced them."""

    histories: Histories
    columns: dict[str, Column]
    settings: dict[str, Any]  # the sections of a config that read the history: `time`, `file` and `input`
    slice_seconds: float | None  # None where time is a count of steps
    header: tuple[str, ...] = ()  # every column of the history, used or not; no hidden variable may take such a name

    def names(self, *kinds: Kind) -> list[str]:
        return [column.name for column in self.columns.values() if column.kind in kinds]

    def with_sentinels(self, model: dict[str, Any]) -> dict[str, Any]:
        """A model file's contents, with each column's sentinels as its variable's `missing`."""
        variables = dict(model["variables"])
        for name, column in self.columns.items():
            if column.sentinels and name in variables and "states" not in variables[name]:
                variables[name] = variables[name] | {"missing": list(column.sentinels)}
        return model | {"variables": variables}
