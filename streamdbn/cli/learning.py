"""The options of `fit` and `evaluate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from streamdbn.cli.options import ConfigPath, Evidence, Output, Sort, Source

app = typer.Typer()


@app.command()
def fit(
    config: ConfigPath,
    files: Evidence,
    output: Output = None,
    seed: Annotated[int | None, Option(min=0, help="In place of learn.seed.")] = None,
    sort: Sort = False,
    source: Source = None,
) -> None:
    """Learn the numbers that a model lacks from a history, and write the complete model."""
    from streamdbn.cli.history import fit_file
    from streamdbn.learning.settings import Settings

    settings = Settings(config, source, sort)
    if seed is not None:
        settings.learn = settings.learn.model_copy(update={"seed": seed})
    fit_file(settings, files, output)


@app.command()
def evaluate(
    config: ConfigPath,
    files: Evidence,
    model: Annotated[Path | None, Option(help="In place of the config's model.")] = None,
    remaining: Annotated[Path | None, Option(help="The slices that each entity had left to live.")] = None,
    folds: Annotated[int | None, Option(help="Cross-validate: fit on the other entities, this many times.")] = None,
    false_alarms: Annotated[str | None, Option(help="Suggest levels for this budget, such as 1/1000 or 1/30d.")] = None,
    early: Annotated[int | None, Option(help="Slices before its horizon in which a firing is still true.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    html: Annotated[Path | None, Option(help="Also write a report with plots to this file.")] = None,
    sort: Sort = False,
    source: Source = None,
) -> None:
    """Run the operator over a history whose truth is known, and score its posteriors, forecasts and alerts."""
    from streamdbn.cli.history import evaluate_file
    from streamdbn.learning.evaluate.evaluation import Options
    from streamdbn.learning.settings import Settings

    options = Options(model, remaining, false_alarms, early, folds)
    evaluate_file(Settings(config, source, sort), files, options, as_json, html)
