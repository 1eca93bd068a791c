"""The options that name a plant's events and attributes tables, which several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from streamdbn.errors import ConfigError, shown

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
    columns = dict(_pair(text, "--events-column", "time=Closed") for text in events_column or ())
    labels = dict(_pair(text, "--events-label", "CM=failure") for text in events_label or ())
    attribute_columns = dict(_pair(text, "--attributes-column", "entity=Tag") for text in attributes_column or ())
    return Tables(
        SideTable(events, columns, labels) if events else None,
        SideTable(attributes, attribute_columns) if attributes else None,
    )


def _pair(text: str, option: str, example: str) -> tuple[str, str]:
    left, equals, right = text.partition("=")
    if not (equals and right.strip()):
        raise ConfigError(f"{option} is {shown(text)}. Write two names with = between them, such as {example}.")
    return left.strip(), right.strip()
