"""The options of `init`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from streamdbn.cli import table_options
from streamdbn.cli.options import Evidence, Source
from streamdbn.learning.select.choices import Whose

app = typer.Typer()


def _repeatable(metavar: str, text: str, *names: str) -> object:
    return Option(*names, metavar=metavar, help=f"{text} Repeatable.")


@app.command()
def init(
    files: Evidence,
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Where to write.", show_default=False)],
    run_to_failure: Annotated[bool, Option("--run-to-failure", help="Each machine's history ends in failure.")] = False,
    horizon: Annotated[str | None, Option(help="How far ahead to forecast failures: slices, or such as 14d.")] = None,
    events: table_options.Events = None,
    events_column: table_options.EventsColumn = None,
    events_label: table_options.EventsLabel = None,
    attributes: table_options.Attributes = None,
    attributes_column: table_options.AttributesColumn = None,
    time: Annotated[list[str] | None, _repeatable("COLUMN", "The time. Several are joined.")] = None,
    entity: Annotated[str | None, Option(metavar="COLUMN", help="The machine's name, or $file.")] = None,
    machine: Annotated[str | None, Option(metavar="NAME", help="All rows are of this one machine.")] = None,
    slice: Annotated[str | None, Option(metavar="DURATION", help="A slice's length, such as 1m, or step.")] = None,
    ignore: Annotated[list[str] | None, _repeatable("COLUMN", "Leave this out.")] = None,
    labels: Annotated[list[str] | None, _repeatable("COLUMN", "Leave this out, as it marks faults.")] = None,
    kind: Annotated[
        list[str] | None, _repeatable("COLUMN=KIND", "continuous, coarse, constant, counter, state or condition.")
    ] = None,
    missing: Annotated[list[str] | None, _repeatable("COLUMN=VALUE", "A value that means no reading, or none.")] = None,
    mode: Annotated[str | None, Option(metavar="COLUMN", help="What tells the operating mode, or none.")] = None,
    lags: Annotated[int | None, Option(min=0, max=8, help="The most slices that the model looks back.")] = None,
    drift: Annotated[list[str] | None, _repeatable("COLUMN", "Only these levels drift, or none.")] = None,
    normal: Annotated[Whose | None, Option(help="Judge each machine by its own normal, or by the fleet's.")] = None,
    all_healthy: Annotated[bool, Option("--all-healthy", help="Learn even from what looks like a fault.")] = False,
    false_alarms: Annotated[str | None, Option(help="The most for each machine, such as 1/30d or 1/1000.")] = None,
    settings: Annotated[
        list[str] | None, _repeatable("KEY=VALUE", "Any key of the config, such as file.encoding=cp1252.", "--set")
    ] = None,
    force: Annotated[bool, Option("--force", help="Write into a folder that is not empty.")] = False,
    source: Source = None,
) -> None:
    """Choose and fit a model for a history, set its alerts, and write a config and a report."""
    from streamdbn.cli.init import initialise, read_kinds, read_missing, read_settings
    from streamdbn.learning.select.choices import Choices

    choices = Choices(
        time=time or (),
        entity=entity,
        machine=machine,
        slice=slice,
        ignore=ignore or (),
        labels=labels or (),
        kinds=read_kinds(kind or []),
        missing=read_missing(missing or []),
        lags=lags,
        mode=mode,
        normal=normal,
        drift=drift or None,
        all_healthy=all_healthy,
        false_alarms=false_alarms,
        run_to_failure=run_to_failure,
        horizon=horizon,
        settings=read_settings([*(settings or []), *([f"file.format={source}"] if source else [])]),
    )
    tables = table_options.tables(events, events_column, events_label, attributes, attributes_column)
    initialise(files, tables, choices, output, force)
