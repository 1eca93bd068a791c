"""The options of `fit` and `evaluate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from streamdbn.formats import Format

app = typer.Typer()

ConfigPath = Annotated[Path, Argument(metavar="CONFIG", help="The config file.", show_default=False)]
History = Annotated[str, Argument(help="CSV, JSON Lines or Parquet, or - for standard input.", show_default=False)]
Sort = Annotated[bool, Option("--sort", help="Put the records in order of time first.")]
Source = Annotated[Format | None, Option("--from", help="The file's format, if its name does not say.")]


def _file_settings(sort: bool, source: Format | None) -> dict[str, object]:
    return {key: value for key, value in {"sort": sort, "format": source}.items() if value}


@app.command()
def fit(
    config: ConfigPath,
    file: History,
    output: Annotated[Path | None, Option("--output", "-o", help="A file, in place of standard output.")] = None,
    seed: Annotated[int | None, Option(min=0, help="In place of learn.seed.")] = None,
    sort: Sort = False,
    source: Source = None,
) -> None:
    """Learn the numbers that a model lacks from a history, and write the complete model."""
    from streamdbn.cli.fit import fit_file
    from streamdbn.learning.settings import Settings

    settings = Settings(config, _file_settings(sort, source))
    if seed is not None:
        settings.learn = settings.learn.model_copy(update={"seed": seed})
    fit_file(settings, file, output)
