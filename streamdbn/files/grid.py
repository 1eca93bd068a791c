"""The columns of plain delimited lines, with no Python object for a cell until it is asked for."""

import csv
from typing import NamedTuple

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Bytes, Ints
from streamdbn.files.cells import Cells
from streamdbn.native.jit import entry, inline

_NEWLINE, _SPACE, _QUOTE = b'\n "'
_FNV_PRIME = 0x100000001B3


@entry
def _find_cells(text: Bytes, separator: int, longest_cell: int, longest_row: int, bounds: Ints) -> bool:
    width = len(bounds)
    at = 0
    for row in range(bounds.shape[1]):
        row_start = at
        filled = False
        for column in range(width):
            while text[at] == _SPACE:
                at += 1
            quoted = text[at] == _QUOTE
            if quoted:
                at += 1
            start = at
            closing = _QUOTE if quoted else separator
            while text[at] != closing and text[at] != _NEWLINE:
                at += 1
            if at - start > longest_cell or (quoted and text[at] != _QUOTE):
                return False
            bounds[column, row, 0] = start
            bounds[column, row, 1] = at
            filled = filled or at > start
            if quoted:
                at += 1
            if column < width - 1:
                if text[at] != separator:
                    return False
                at += 1
        while text[at] == separator:
            at += 1
        if text[at] != _NEWLINE or not filled or at - row_start > longest_row:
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
        at += end - start
        if start == end:
            for k in range(len(blank)):
                out[at + k] = blank[k]
            at += len(blank)
        out[at] = _NEWLINE
        at += 1
    return at - 1


@inline
def _same_text(text: Bytes, bounds: Ints, row: int, other: int) -> bool:
    length = bounds[row, 1] - bounds[row, 0]
    if length != bounds[other, 1] - bounds[other, 0]:
        return False
    differences = 0
    for k in range(length):
        differences |= text[bounds[row, 0] + k] ^ text[bounds[other, 0] + k]
    return differences == 0


@entry
def _number_cells(text: Bytes, bounds: Ints, slots: Ints, codes: Ints, first_rows: Ints) -> int:
    """Gives equal cells one code, and counts the codes. `slots` is an empty hash table, a power of two long."""
    count = 0
    mask = len(slots) - 1
    for row in range(len(bounds)):
        if row and _same_text(text, bounds, row, row - 1):
            codes[row] = codes[row - 1]
            continue
        digest = 0
        for at in range(bounds[row, 0], bounds[row, 1]):
            digest = (digest ^ text[at]) * _FNV_PRIME
        slot = (digest ^ (digest >> 29)) & mask
        while slots[slot] >= 0 and not _same_text(text, bounds, row, first_rows[slots[slot]]):
            slot = (slot + 1) & mask
        if slots[slot] < 0:
            slots[slot] = count
            first_rows[count] = row
            count += 1
        codes[row] = slots[slot]
    return count


class Grid(NamedTuple):
    """Where each cell is in a block of text."""

    text: Bytes
    bounds: Ints  # [columns, rows, (start, end)]

    @classmethod
    def of(cls, text: bytes, lines: int, separator: str, width: int) -> "Grid | None":
        """None unless each line is a row of `width` cells, not all empty, with quotes only round whole cells."""
        if not separator.isascii() or not 0 < lines * width <= len(text):
            return None
        grid = cls(np.frombuffer(text, np.uint8), np.empty((width, lines, 2), np.int64))
        plain = _find_cells(grid.text, ord(separator), csv.field_size_limit(), limits.RECORD_BYTES, grid.bounds)
        return grid if plain else None

    def lines(self, column: int, blank: bytes = b"") -> bytes:
        """The column with a cell on each line, and `blank` for an empty one."""
        return self._joined(self.bounds[column], blank)

    def cells(self, column: int) -> Cells:
        bounds = self.bounds[column]
        slots = np.full(2 << len(bounds).bit_length(), -1, np.int64)
        codes = np.empty(len(bounds), np.int64)
        first_rows = np.empty(len(bounds), np.int64)
        count = _number_cells(self.text, bounds, slots, codes, first_rows)
        return Cells(self._joined(bounds[first_rows[:count]], b"").decode().split("\n"), codes)

    def _joined(self, bounds: Ints, blank: bytes) -> bytes:
        out = np.empty(len(self.text) + len(blank) * len(bounds), np.uint8)
        return out[: _join_cells(self.text, bounds, np.frombuffer(blank, np.uint8), out)].tobytes()
