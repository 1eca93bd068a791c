"""A file's lines, in blocks."""

import codecs
import io
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import chain
from typing import BinaryIO, cast

import numpy as np

from streamdbn import limits
from streamdbn.errors import EvidenceError, shown
from streamdbn.ingest.messages import Messages

_BLOCK_BYTES = 512 * 1024


class EncodingError(EvidenceError):
    pass


class Lines:
    """Whole lines, each with its ending. They become Python objects only if somebody needs them so."""

    def __init__(self, text: bytes, first: int) -> None:
        self.text = text
        self.first = first  # the number of the first
        self.count = int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))

    @cached_property
    def each(self) -> list[bytes]:
        return self.text.split(b"\n")[:-1]

    def filled(self) -> Messages:
        """Blank lines are not records, but they are counted."""
        numbers = np.arange(self.first, self.first + self.count)
        if all(map(bytes.strip, self.each)):
            return Messages(self.each, numbers)
        kept = [k for k, line in enumerate(self.each) if line.strip()]
        return Messages([self.each[k] for k in kept], numbers[kept])


def read_utf8(file: io.BufferedIOBase, name: str) -> Iterator[bytes]:
    """Takes what is there, so records on a pipe are not held back."""
    first = file.read1(_BLOCK_BYTES)
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise EncodingError(f"{name} is in UTF-16. Set `file.encoding: utf-16`, or save it as UTF-8.")
    yield first.removeprefix(codecs.BOM_UTF8)
    yield from iter(partial(file.read1, _BLOCK_BYTES), b"")


def read_text(file: io.BufferedIOBase, name: str, encoding: str | None) -> Iterator[bytes]:
    """Text with any line ending, turned into UTF-8."""
    text = io.TextIOWrapper(cast(BinaryIO, file), encoding or "utf-8")
    try:
        yield text.read(_BLOCK_BYTES).removeprefix("\ufeff").encode()
        while block := text.read(_BLOCK_BYTES):
            yield block.encode()
    except UnicodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 10] if isinstance(error, UnicodeDecodeError) else b""
        raise EncodingError(
            f"{name} is not {text.encoding} text, near {shown(near, 120)}. Set `file.encoding` to what it was saved "
            "in, such as cp1252 (Windows, in western Europe and America) or utf-16."
        ) from None
    finally:
        # Left attached, the wrapper would close the file when it is collected.
        if not text.closed:
            text.detach()


def in_lines(blocks: Iterable[bytes]) -> Iterator[Lines]:
    first = 1
    unfinished = b""
    for block in chain(blocks, [None]):
        if block is None:
            block = b"\n" if unfinished else b""
        end = block.rfind(b"\n") + 1
        if not end:
            # Enough of an overlong line is kept for it to be rejected as too large.
            unfinished = (unfinished + block)[: limits.RECORD_BYTES + 1]
            continue
        lines = Lines(unfinished + block[:end], first)
        unfinished = block[end:]
        first += lines.count
        yield lines
