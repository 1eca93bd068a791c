"""The options of `fit` and `evaluate`."""

import typer

app = typer.Typer()
