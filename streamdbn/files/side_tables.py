"""The tables that a plant keeps beside its telemetry, as a user names them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple


@dataclass(frozen=True)
class SideTable:
    """A table of events or of attributes, with the plant's own words for things."""

    source: Any  # a path; for `fit` and `evaluate`, also a data frame
    columns: Mapping[str, str] = field(default_factory=dict)  # from our name to its own, such as {"time": "Closed"}
    labels: Mapping[str, str] = field(default_factory=dict)  # from its label to ours, such as {"CM": "failure"}


class Tables(NamedTuple):
    events: SideTable | None = None
    attributes: SideTable | None = None

    @classmethod
    def of(cls, events: Any = None, attributes: Any = None) -> "Tables":
        """Each is a SideTable, or just its source."""
        given = [events, attributes]
        return cls(*(each if isinstance(each, SideTable | None) else SideTable(each) for each in given))

    @property
    def files(self) -> list[Path]:
        return [Path(table.source) for table in self if table and isinstance(table.source, str | PathLike)]


NO_TABLES = Tables()
