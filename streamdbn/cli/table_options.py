"""The options that name a plant's events and attributes tables, which several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from streamdbn.cli.options import read_pairs
from streamdbn.errors import ConfigError

if TYPE_CHECKING:
    from streamdbn.files.side_tables import Tables

Events = Annotated[Path | None, Option(help="A table of failures and replacements: entity, time, component, event.")]
EventsColumn = Annotated[
    list[str] | None, Option(metavar="NAME=COLUMN", help="Its own name for a column, as in time=Closed. Repeatable.")
]
EventsLabel = Annotated[
    list[str] | None,
    Option(metavar="LABEL=MEANING", help="What a label means: CM=failure, BRG=bearing or visit=ignore. Repeatable."),
]
Attributes = Annotated[Path | None, Option(help="A table with a row for each entity, and a column for each attribute.")]
AttributesColumn = Annotated[
    list[str] | None, Option(metavar="NAME=COLUMN", help="Its own name for a column, as in entity=Tag. Repeatable.")
]


def tables(
    events: Path | None,
    events_column: list[str] | None,
    events_label: list[str] | None,
    attributes: Path | None,
    attributes_column: list[str] | None,
) -> "Tables":
    from streamdbn.files.side_tables import SideTable, Tables

    if (events_column or events_label) and not events:
        raise ConfigError("--events-column and --events-label describe a table of events. Name it with --events.")
    if attributes_column and not attributes:
        raise ConfigError("--attributes-column describes a table of attributes. Name it with --attributes.")
    columns = read_pairs(events_column, "--events-column", "time=Closed", free_side="right")
    labels = read_pairs(events_label, "--events-label", "CM=failure", free_side="left")
    attribute_columns = read_pairs(attributes_column, "--attributes-column", "entity=Tag", free_side="right")
    return Tables(
        SideTable(events, dict(columns), dict(labels)) if events else None,
        SideTable(attributes, dict(attribute_columns)) if attributes else None,
    )


def as_arguments(given: "Tables") -> list[str]:
    """The options that name those tables again, for a command that is suggested."""
    arguments = []
    for option, table in [("--events", given.events), ("--attributes", given.attributes)]:
        if table is None:
            continue
        arguments += [option, str(table.source)]
        for suffix, pairs in [("column", table.columns), ("label", table.labels)]:
            for left, right in pairs.items():
                arguments += [f"{option}-{suffix}", f"{left}={right}"]
    return arguments
