"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamdbn.formats import Format

ConfigPath = Annotated[Path, Argument(metavar="CONFIG", help="The config file.", show_default=False)]
Evidence = Annotated[str, Argument(help="CSV, JSON Lines or Parquet, or - for standard input.", show_default=False)]
Output = Annotated[Path | None, Option("--output", "-o", help="A file, in place of standard output.")]
Sort = Annotated[bool, Option("--sort", help="Put the records in order of time first.")]
Source = Annotated[Format | None, Option("--from", help="The file's format, if its name does not say.")]
