"""Any file of evidence, as batches."""

import io
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from streamdbn.config import Config
from streamdbn.files.delimited import read_delimited
from streamdbn.files.lines import read_lines, read_text
from streamdbn.files.suffixes import decompressed, format_of
from streamdbn.formats import Format
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.unpacked import Unpacked


def read_evidence(
    file: io.BufferedReader, name: str, config: Config, counts: Counter[str]
) -> Iterator[tuple[Messages | Unpacked, float]]:
    """Batches, each with the share of the file that has been read. A table's rows come already unpacked."""
    form, encoding = config.file.format or format_of(Path(name)), config.file.encoding
    size = os.fstat(file.fileno()).st_size
    with decompressed(file, name) as plain:
        if form == Format.parquet:
            # Importing polars takes longer than replaying a small file.
            from streamdbn.files.parquet import read_parquet

            yield from read_parquet(plain, name, config, counts)
            return
        name = "stdin" if name == "-" else name
        lines = read_text(plain, name, encoding) if encoding or form == Format.csv else read_lines(plain, name)
        for batch in read_delimited(lines, name, config, counts) if form == Format.csv else lines:
            yield batch, file.tell() / size if size and file.seekable() else 0.0
