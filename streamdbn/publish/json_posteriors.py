"""Posteriors to JSON Lines. All of a model's records have one shape, so they are written into a template."""

import io
import math
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdbn import limits
from streamdbn.arrays import Bytes, Floats, Ints, Records
from streamdbn.native.jit import entry, inline
from streamdbn.native.lanes import Pointer, get_word, pointer, put_word
from streamdbn.native.pinning import Pinned, unpinned
from streamdbn.publish.digits import LONGEST, write_float, write_integer
from streamdbn.publish.posteriors import Number, Posteriors, PosteriorSchema
from streamdbn.publish.slice_times import iso_starts
from streamdbn.tracking.state import NEVER

_PADDING = bytes(8)  # pieces are copied 8 bytes at a time
_NEWLINE = ord("\n")
_BLOCK_BYTES = 256 * 1024
_NUMBER = np.dtype([("column", np.int64), ("whole", np.bool_), ("flag", np.bool_)], align=True)
_encode = msgspec.json.Encoder()


class Fixed(IntEnum):
    """The pieces of text that start every template. The text before each number follows them."""

    ENTITY = 0
    SLICE = 1
    TIME = 2
    NUMBERS_END = 3
    SMOOTHED = 4
    SMOOTHED_END = 5
    RESTARTED = 6
    APPROXIMATE = 7
    END = 8
    NULL = 9
    FALSE = 10
    TRUE = 11


_FIRST_KEY = len(Fixed)


class Block(NamedTuple):
    """Whole JSON lines."""

    text: bytearray  # compiled code would be compiled a second time for read-only bytes
    lengths: Ints  # of the first record, its newline, the second record, and so on

    def records(self) -> list[bytes]:
        """Twice as quick as searching for the newlines."""
        return list(map(io.BytesIO(self.text).read, self.lengths.tolist()))[::2]


class Pieces(NamedTuple):
    text: Bytes
    ends: Ints  # piece k runs from ends[k] to ends[k + 1]


class Template(NamedTuple):
    pieces: Pieces
    numbers: Records  # the schema's numbers, and then its smoothed ones
    first_smoothed: int
    longest: int  # the most bytes that writing one record may touch


class Rows(NamedTuple):
    """`Posteriors`, with the text already quoted."""

    names: Pieces
    name_indices: Ints
    slices: Ints
    times: Pieces
    time_indices: Ints  # empty with `step`
    results: Floats
    smoothed_slices: Ints
    restarted: NDArray[np.bool_]
    approximate: NDArray[np.bool_]


class Encoder:
    """Writes one schema's records as JSON. It owns their template, and never changes, so any thread may use it."""

    def __init__(self, schema: PosteriorSchema) -> None:
        self._schema = schema
        self._template = _template(schema)
        self.longest = self._template.longest

    @cached_property
    def _pinned(self) -> Pinned[Template]:
        """Not at once, since some commands never write a record."""
        return Pinned(self._template)

    def write(self, posteriors: Posteriors) -> list[Block]:
        rows = _rows(posteriors)
        out = np.empty(_BLOCK_BYTES + self.longest, np.uint8)
        lengths = np.empty(2 * len(posteriors), np.int64)
        blocks = []
        start = 0
        while start < len(posteriors):
            end, size = _write_lines(self._pinned, rows, start, out, lengths)
            blocks.append(Block(bytearray(out.data[:size]), lengths[2 * start : 2 * end]))
            start = end
        return blocks

    def warm_up(self) -> None:
        """Loads or compiles the machine code now, so that the first real record does not wait for it."""
        _write_lines(self._pinned, _rows(self._schema.empty()), 0, np.empty(0, np.uint8), np.empty(0, np.int64))


def _template(schema: PosteriorSchema) -> Template:
    keys, closing = _keys(schema.numbers)
    smoothed_keys, smoothed_closing = _keys(schema.smoothed)
    if schema.numbers[0].path[0] != "posterior":
        # No variable is published, but readers may still count on the member.
        smoothed_closing = b',"posterior":{}'
        keys[0] = smoothed_closing + keys[0]
    fixed = {
        Fixed.ENTITY: b'{"entity":',
        Fixed.SLICE: b',"slice":',
        Fixed.TIME: b',"time":',
        Fixed.NUMBERS_END: closing,
        Fixed.SMOOTHED: b',"smoothed":{"slice":',
        Fixed.SMOOTHED_END: smoothed_closing + b"}",
        Fixed.RESTARTED: b',"restarted":true',
        Fixed.APPROXIMATE: b',"approximate":true',
        Fixed.END: b',"model":' + _encode.encode(schema.model) + b"}\n",
        Fixed.NULL: b"null",
        Fixed.FALSE: b"false",
        Fixed.TRUE: b"true",
    }
    texts = [*(fixed[piece] for piece in Fixed), *keys, *smoothed_keys]
    numbers = np.array(
        [(number.column, number.whole, number.flag) for number in schema.numbers + schema.smoothed], _NUMBER
    )
    # A name's control characters take six bytes each in JSON.
    longest = sum(map(len, texts)) + LONGEST * (len(numbers) + 4) + 6 * limits.ENTITY_NAME_BYTES
    pieces = Pieces(np.frombuffer(b"".join([*texts, _PADDING]), np.uint8), np.cumsum([0, *map(len, texts)]))
    return Template(pieces, numbers, len(schema.numbers), longest)


def _keys(numbers: Sequence[Number]) -> tuple[list[bytes], bytes]:
    """The text before each number, within an object that has a member already, and the text after the last."""
    texts = []
    inside: tuple[str, ...] = ()
    for path in (number.path for number in numbers):
        shared = max(k for k in range(len(path)) if inside[:k] == path[:k])
        opened = b":{".join(map(_encode.encode, path[shared:]))
        texts.append(b"}" * (len(inside) - shared) + b"," + opened + b":")
        inside = path[:-1]
    return texts, b"}" * len(inside)


def _rows(posteriors: Posteriors) -> Rows:
    times, time_indices = iso_starts(posteriors.schema.time, posteriors.slices)
    return Rows(
        _quoted(posteriors.names),
        posteriors.name_indices,
        posteriors.slices,
        _quoted(times),
        time_indices,
        posteriors.results,
        posteriors.smoothed_slices,
        posteriors.restarted,
        posteriors.approximate,
    )


def _quoted(texts: Sequence[str]) -> Pieces:
    """As JSON, each with a newline after it. One more comes first, to mark where the first piece starts."""
    quoted = np.frombuffer(b"".join([b"\n", _encode.encode_lines(texts), _PADDING]), np.uint8)
    (newlines,) = (quoted == _NEWLINE).nonzero()
    return Pieces(quoted, newlines + 1)


# Each function below writes into `text` from `at`, and returns where it ended.


@inline
def _write_piece(text: Pointer, at: int, pieces: Pieces, piece: int) -> int:
    ends = pointer(pieces.ends)
    start = ends[piece]
    length = ends[piece + 1] - start
    for k in range(0, length, 8):
        put_word(text, at + k, get_word(pointer(pieces.text), start + k))
    return int(at + length)


@inline
def _write_quoted(text: Pointer, at: int, quoted: Pieces, index: int) -> int:
    """Without its newline."""
    return _write_piece(text, at, quoted, index) - 1


@inline
def _write_numbers(text: Pointer, at: int, template: Template, first: int, end: int, results: Pointer) -> int:
    for k in range(first, end):
        number = template.numbers[k]
        value = results[number.column]
        at = _write_piece(text, at, template.pieces, _FIRST_KEY + k)
        if value == math.inf:
            at = _write_piece(text, at, template.pieces, Fixed.NULL.value)
        elif number.flag:
            at = _write_piece(text, at, template.pieces, Fixed.TRUE.value if value else Fixed.FALSE.value)
        elif number.whole:
            at = write_integer(text, at, int(value))
        else:
            at = write_float(text, at, value)
    return at


@inline
def _write_line(text: Pointer, at: int, template: Template, rows: Rows, row: int) -> int:
    pieces = template.pieces
    results = pointer(rows.results[row])
    at = _write_piece(text, at, pieces, Fixed.ENTITY.value)
    at = _write_quoted(text, at, rows.names, rows.name_indices[row])
    at = _write_piece(text, at, pieces, Fixed.SLICE.value)
    at = write_integer(text, at, rows.slices[row])
    at = _write_piece(text, at, pieces, Fixed.TIME.value)
    if len(rows.time_indices):
        at = _write_quoted(text, at, rows.times, rows.time_indices[row])
    else:
        at = write_integer(text, at, rows.slices[row])
    at = _write_numbers(text, at, template, 0, template.first_smoothed, results)
    at = _write_piece(text, at, pieces, Fixed.NUMBERS_END.value)
    if rows.smoothed_slices[row] != NEVER:
        at = _write_piece(text, at, pieces, Fixed.SMOOTHED.value)
        at = write_integer(text, at, rows.smoothed_slices[row])
        at = _write_numbers(text, at, template, template.first_smoothed, len(template.numbers), results)
        at = _write_piece(text, at, pieces, Fixed.SMOOTHED_END.value)
    if rows.restarted[row]:
        at = _write_piece(text, at, pieces, Fixed.RESTARTED.value)
    if rows.approximate[row]:
        at = _write_piece(text, at, pieces, Fixed.APPROXIMATE.value)
    return _write_piece(text, at, pieces, Fixed.END.value)


@entry
def _write_lines(pinned: Pinned[Template], rows: Rows, first: int, out: Bytes, lengths: Ints) -> tuple[int, int]:
    """Writes rows from `first` while `out` has room for one more. Returns the next row, and the bytes written."""
    template = unpinned(pinned)
    text = pointer(out)
    at = 0
    for row in range(first, len(rows.slices)):
        if at + template.longest > len(out):
            return row, at
        end = _write_line(text, at, template, rows, row)
        lengths[2 * row] = end - at - 1
        lengths[2 * row + 1] = 1
        at = end
    return len(rows.slices), at
