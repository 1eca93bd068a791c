"""Chooses the writer of `replay`'s posteriors."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from streamdbn.cli.streams import writing
from streamdbn.config import Config
from streamdbn.errors import StreamDBNError
from streamdbn.files.suffixes import DECOMPRESSORS, format_of
from streamdbn.formats import Format
from streamdbn.operator.processor import Output


@contextlib.contextmanager
def writing_posteriors(
    config: Config, path: Path | None, target: Format | None, inputs: list[Path], live: bool
) -> Iterator[Callable[[Output], None]]:
    form = target or format_of(path or Path())
    if path and path.suffix.lower() in DECOMPRESSORS:
        raise StreamDBNError(f"{path} would not be compressed. Pipe standard output to a compressor.")
    with writing(path, inputs, live) as file, contextlib.ExitStack() as stack:
        tabulate = None
        if form != Format.jsonl:
            from streamdbn.publish.posterior_tables import writing_csv, writing_parquet

            tabulate = stack.enter_context((writing_csv if form == Format.csv else writing_parquet)(file, config))

        def write(output: Output) -> None:
            blocks = output.blocks
            if tabulate is None:
                file.writelines(block.text for block in blocks)
            elif blocks:
                tabulate(b"".join(block.text for block in blocks))
            file.flush()

        yield write
