"""The arguments and options that several commands share."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from streamdbn.errors import ConfigError, StreamDBNError, shown
from streamdbn.formats import Format

Side = Literal["left", "right"]

Brokers = Annotated[str | None, Option(envvar="STREAMDBN_BROKERS", help="In place of kafka.brokers.")]
ConfigPath = Annotated[Path, Argument(metavar="CONFIG", help="The config file.", show_default=False)]
Evidence = Annotated[
    list[str],
    Argument(
        help="Files, folders or zips of CSV, JSON, Parquet or Excel, or - for standard input.", show_default=False
    ),
]
Output = Annotated[Path | None, Option("--output", "-o", help="A file, in place of standard output.")]
Sort = Annotated[bool, Option("--sort", help="Sort by time even a pipe, or JSON with only a few late records.")]
Source = Annotated[Format | None, Option("--from", help="The files' format, if their names do not say.")]


def refuse_windows() -> None:
    if sys.platform == "win32":
        raise StreamDBNError("The commands that use Kafka do not run on Windows. Use WSL, or the container image.")


def read_pairs(texts: list[str] | None, option: str, example: str, free_side: Side) -> list[tuple[str, str]]:
    """Each is LEFT=RIGHT. The `free_side` is a name or a label of the user's own, which may itself hold =."""
    pairs = []
    for text in texts or ():
        left, equals, right = text.rpartition("=") if free_side == "left" else text.partition("=")
        if not (equals and right.strip()):
            raise ConfigError(f"{option} is {shown(text)}. Write two things with = between them, such as {example}.")
        pairs.append((left.strip(), right.strip()))
    return pairs
