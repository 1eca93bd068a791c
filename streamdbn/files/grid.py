"""The columns of plain delimited lines, with no Python object for a cell until it is asked for."""

import csv
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Bytes, Ints
from streamdbn.native.jit import entry

_NEWLINE, _SPACE, _QUOTE = b'\n "'


@entry
def _find_cells(text: Bytes, separator: int, longest: int, bounds: Ints) -> bool:
    at, width = 0, len(bounds)
    for row in range(bounds.shape[1]):
        filled = False
        for column in range(width):
            while text[at] == _SPACE:
                at += 1
            quoted = int(text[at] == _QUOTE)
            start = at = at + quoted
            closing = _QUOTE if quoted else separator
            while text[at] != closing and text[at] != _NEWLINE:
                at += 1
            if at - start > longest or (quoted and text[at] != _QUOTE):
                return False
            bounds[column, row, 0], bounds[column, row, 1] = start, at
            filled, at = filled or at > start, at + quoted
            if column < width - 1 and text[at] != separator:
                return False
            at += column < width - 1
        while text[at] == separator:
            at += 1
        if text[at] != _NEWLINE or not filled:
            return False
        at += 1
    return True


@entry
def _join_cells(text: Bytes, bounds: Ints, blank: Bytes, out: Bytes) -> int:
    at = 0
    for row in range(len(bounds)):
        start, end = bounds[row, 0], bounds[row, 1]
        for k in range(end - start):
            out[at + k] = text[start + k]
        for k in range(len(blank) if start == end else 0):
            out[at + k] = blank[k]
        at += (end - start or len(blank)) + 1
        out[at - 1] = _NEWLINE
    return at - 1


class Grid(NamedTuple):
    text: Bytes
    bounds: Ints  # [columns, rows, (start, end)]

    @classmethod
    def of(cls, lines: Sequence[bytes], separator: str, width: int) -> "Grid | None":
        """None unless each line is a row of `width` cells, not all empty, with quotes only round whole cells."""
        text = np.frombuffer(b"\n".join([*lines, b""]), np.uint8)
        if not separator.isascii() or not 0 < len(lines) * width <= len(text):
            return None
        grid = cls(text, np.empty((width, len(lines), 2), np.int64))
        return grid if _find_cells(text, ord(separator), csv.field_size_limit(), grid.bounds) else None

    def lines(self, column: int, blank: bytes = b"") -> bytes:
        """The column with a cell on each line, and `blank` for an empty one."""
        out = np.empty(len(self.text) + len(blank) * self.bounds.shape[1], np.uint8)
        return out[: _join_cells(self.text, self.bounds[column], np.frombuffer(blank, np.uint8), out)].tobytes()

    def cells(self, column: int) -> list[str]:
        return self.lines(column).decode().split("\n")
