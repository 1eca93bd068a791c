"""Chooses the writer of `replay`'s posteriors."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from streamdbn.cli.streams import writing
from streamdbn.config import Config
from streamdbn.errors import StreamDBNError
from streamdbn.files.suffixes import DECOMPRESSORS, format_of
from streamdbn.formats import Format
from streamdbn.publish.output import Output
from streamdbn.publish.posteriors import Posteriors, PosteriorSchema


@contextlib.contextmanager
def writing_posteriors(
    config: Config, path: Path | None, target: Format | None, inputs: list[Path], live: bool
) -> Iterator[Callable[[Output], None]]:
    form = target or format_of(path or Path())
    if path and path.suffix.lower() in DECOMPRESSORS:
        raise StreamDBNError(f"{path} would not be compressed. Pipe standard output to a compressor.")
    with writing(path, inputs, live) as file:
        if form == Format.jsonl:
            yield partial(_write_lines, file)
            return
        # polars takes long to import, and JSON Lines does without it.
        from streamdbn.publish.posterior_tables import writing_csv, writing_parquet

        writing_table = writing_csv if form == Format.csv else writing_parquet
        with writing_table(file, PosteriorSchema(config)) as write_rows:
            yield partial(_write_table, file, write_rows)


def _write_lines(file: BinaryIO, output: Output) -> None:
    file.writelines(block.text for block in output.blocks)
    file.flush()


def _write_table(file: BinaryIO, write_rows: Callable[[Posteriors], object], output: Output) -> None:
    for part in output.parts:
        write_rows(part)
    file.flush()
