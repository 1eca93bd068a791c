"""A file's lines, in batches."""

import codecs
import io
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO, cast

import numpy as np

from streamdbn import limits
from streamdbn.errors import EvidenceError, shown
from streamdbn.ingest.messages import Messages

_BLOCK_BYTES = 512 * 1024


def read_lines(file: io.BufferedIOBase, name: str) -> Iterator[Messages]:
    """JSON Lines in UTF-8. Takes what is there, so records on a pipe are not held back."""
    first = file.read1(_BLOCK_BYTES)
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise EvidenceError(f"{name} is in UTF-16. Set `file.encoding: utf-16`, or save it as UTF-8.")
    return _batches(chain([first], iter(partial(file.read1, _BLOCK_BYTES), b"")))


def read_text(file: io.BufferedIOBase, name: str, encoding: str | None) -> Iterator[Messages]:
    """Lines with any ending, turned into UTF-8."""
    return _batches(_as_utf8(io.TextIOWrapper(cast(BinaryIO, file), encoding or "utf-8"), name))


def _as_utf8(text: io.TextIOWrapper, name: str) -> Iterator[bytes]:
    try:
        while block := text.read(_BLOCK_BYTES):
            yield block.encode()
    except UnicodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 10] if isinstance(error, UnicodeDecodeError) else b""
        raise EvidenceError(
            f"{name} is not {text.encoding} text, near {shown(near, 120)}. Set `file.encoding` to what it was saved "
            "in, such as cp1252 (Windows, in western Europe and America) or utf-16."
        ) from None
    finally:
        # Left attached, the wrapper would close the file when it is collected.
        if not text.closed:
            text.detach()


def _batches(blocks: Iterable[bytes]) -> Iterator[Messages]:
    """Blank lines are not records, but they are counted."""
    first_line, unfinished = 1, b""
    for block in chain(blocks, [b"\n"]):
        *lines, unfinished = (unfinished + block).split(b"\n")
        # Enough of an overlong line is kept for it to be rejected as too large.
        unfinished = unfinished[: limits.RECORD_BYTES + 4]
        if lines:
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8 * (first_line == 1))[: limits.RECORD_BYTES + 1]
        numbers, first_line = np.arange(first_line, first_line + len(lines)), first_line + len(lines)
        if not all(map(bytes.strip, lines)):
            filled = [k for k, line in enumerate(lines) if line.strip()]
            lines, numbers = [lines[k] for k in filled], numbers[filled]
        if lines:
            yield Messages(lines, numbers)
