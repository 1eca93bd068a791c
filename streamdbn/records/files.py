"""Reads a JSON Lines file in batches, in bounded memory."""

import codecs
import io
from collections.abc import Iterator

import numpy as np

from streamdbn import limits
from streamdbn.errors import EvidenceError
from streamdbn.records.messages import Messages

_BLOCK_BYTES = 512 * 1024


def read_lines(file: io.BufferedIOBase, name: str) -> Iterator[Messages]:
    """Takes what is there, so records on a pipe are not held back. Blank lines are not records, but they are counted."""
    first_line, partial = 1, b""
    while (block := file.read1(_BLOCK_BYTES)) or partial:
        *lines, partial = (partial + (block or b"\n")).split(b"\n")
        # Enough of an overlong line is kept for it to be rejected as too large.
        partial = partial[: limits.RECORD_BYTES + 2]
        if first_line == 1 and lines:
            lines[0] = _without_mark(lines[0], name)
        numbers, first_line = np.arange(first_line, first_line + len(lines)), first_line + len(lines)
        if not all(map(bytes.strip, lines)):
            filled = [k for k, line in enumerate(lines) if line.strip()]
            lines, numbers = [lines[k] for k in filled], numbers[filled]
        if lines:
            yield Messages(
                [line[: limits.RECORD_BYTES + 1] for line in lines] if len(lines[0]) > limits.RECORD_BYTES else lines,
                numbers,
            )


def _without_mark(line: bytes, name: str) -> bytes:
    if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise EvidenceError(f"{name} is in UTF-16. Save it as UTF-8.")
    return line.removeprefix(codecs.BOM_UTF8)
