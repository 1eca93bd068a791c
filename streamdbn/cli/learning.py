"""The options of `fit` and `evaluate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from streamdbn.cli import table_options as given
from streamdbn.cli.options import ConfigPath, Evidence, Output, Sort, Source

app = typer.Typer()


@app.command()
def fit(
    config: ConfigPath,
    files: Evidence,
    output: Output = None,
    seed: Annotated[int | None, Option(min=0, help="In place of learn.seed.")] = None,
    afresh: Annotated[bool, Option("--afresh", help="Start from scratch, not from the running model.")] = False,
    events: given.Events = None,
    events_column: given.EventsColumn = None,
    events_label: given.EventsLabel = None,
    attributes: given.Attributes = None,
    attributes_column: given.AttributesColumn = None,
    sort: Sort = False,
    source: Source = None,
) -> None:
    """Learn a model's numbers from a history, or retrain a fitted one, and write the complete model."""
    from streamdbn.cli.history import fit_file
    from streamdbn.learning.settings import Settings

    settings = Settings(config, source, sort)
    if seed is not None:
        settings.learn = settings.learn.model_copy(update={"seed": seed})
    if afresh or seed is not None:
        settings.learn = settings.learn.model_copy(update={"afresh": True})
    tables = given.tables(events, events_column, events_label, attributes, attributes_column)
    fit_file(settings, files, tables, output)


@app.command()
def evaluate(
    config: ConfigPath,
    files: Evidence,
    model: Annotated[Path | None, Option(help="In place of the config's model.")] = None,
    labels: Annotated[
        str | None, Option(metavar="COLUMN", help="Score alerts against this column: 0 is healthy. Or status=broken.")
    ] = None,
    remaining: Annotated[Path | None, Option(help="The slices that each entity had left to live.")] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Score only from this time on, or only the last 30d, say.")
    ] = None,
    against: Annotated[
        Path | None, Option(metavar="MODEL", help="Compare with this model, or config, on the same slices.")
    ] = None,
    folds: Annotated[
        int | None, Option(help="Cross-validate in so many folds: of entities, or of time if those are too few.")
    ] = None,
    false_alarms: Annotated[str | None, Option(help="Suggest levels for this budget, such as 1/1000 or 1/30d.")] = None,
    lead: Annotated[
        str | None, Option(metavar="DURATION", help="The warning that an event needs. The default is 3d.")
    ] = None,
    early: Annotated[
        str | None, Option(metavar="DURATION", help="How long before its horizon a firing is still true.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    html: Annotated[Path | None, Option(help="Also write a report with plots to this file.")] = None,
    events: given.Events = None,
    events_column: given.EventsColumn = None,
    events_label: given.EventsLabel = None,
    attributes: given.Attributes = None,
    attributes_column: given.AttributesColumn = None,
    sort: Sort = False,
    source: Source = None,
) -> None:
    """Run the operator over a history whose truth is known, and score its posteriors, forecasts and alerts."""
    from streamdbn.cli.history import evaluate_file
    from streamdbn.learning.evaluate.options import Options
    from streamdbn.learning.settings import Settings

    options = Options(
        model=model,
        remaining=remaining,
        false_alarms=false_alarms,
        early=early,
        folds=folds,
        labels=labels,
        since=since,
        against=against,
        lead=lead,
    )
    tables = given.tables(events, events_column, events_label, attributes, attributes_column)
    evaluate_file(Settings(config, source, sort), files, tables, options, as_json, html)
