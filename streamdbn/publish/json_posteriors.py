"""Posteriors to JSON Lines. All of a model's records have one shape, so they are written into a template."""

import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamdbn import limits
from streamdbn.arrays import Bytes, Floats, Ints, Records
from streamdbn.config.forecasts import NumberPath
from streamdbn.durations import SECOND
from streamdbn.native.jit import entry, inline
from streamdbn.native.lanes import Pointer, get_word, pointer, put_word
from streamdbn.publish.digits import LONGEST, write_float, write_integer
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.state import NEVER
from streamdbn.tracking.timing import Timing

# The template's pieces. One follows for each number, to go before it, and then those for the smoothed ones.
_ENTITY, _SLICE, _TIME, _CLOSING, _SMOOTHED, _SMOOTHED_END, _RESTARTED, _END, _NULL, _NUMBERS = range(10)
_PADDING = bytes(8)  # pieces are copied 8 bytes at a time
_NEWLINE = ord("\n")
_CHUNK_BYTES = 256 * 1024
_UNITS: list[tuple[Any, int]] = [("s", SECOND), ("ms", 1000), ("us", 1)]
_encode = msgspec.json.Encoder()


class Block(NamedTuple):
    """Whole JSON lines."""

    text: bytes
    lengths: Ints  # of the first record, its newline, the second record, and so on

    def records(self) -> list[bytes]:
        """Twice as quick as searching for the newlines."""
        return list(map(io.BytesIO(self.text).read, self.lengths.tolist()))[::2]


class Pieces(NamedTuple):
    text: Bytes
    ends: Ints  # piece k runs from ends[k] to ends[k + 1]


def _pieces(texts: Sequence[bytes]) -> Pieces:
    return Pieces(np.frombuffer(b"".join([*texts, _PADDING]), np.uint8), np.cumsum([0, *map(len, texts)]))


def _quoted(texts: Sequence[str]) -> Pieces:
    """As JSON, each with a newline after it."""
    quoted = np.frombuffer(_encode.encode_lines(texts) + _PADDING, np.uint8)
    return Pieces(quoted, np.concatenate([[0], np.flatnonzero(quoted == _NEWLINE) + 1]))


@inline
def _copy(source: Bytes, start: int, end: int, text: Pointer, at: int) -> int:
    for k in range(0, end - start, 8):
        put_word(text, at + k, get_word(pointer(source), start + k))
    return at + end - start


@inline
def _piece(pieces: Pieces, piece: int, text: Pointer, at: int) -> int:
    ends = pointer(pieces.ends)
    return _copy(pieces.text, ends[piece], ends[piece + 1], text, at)


@inline
def _line(lines: Pieces, line: int, text: Pointer, at: int) -> int:
    return _piece(lines, line, text, at) - 1


@inline
def _numbers(template: Pieces, first: int, values: Floats, whole: Bytes, text: Pointer, at: int) -> int:
    for k in range(len(values)):
        at = _piece(template, first + k, text, at)
        if values[k] == math.inf:
            at = _piece(template, _NULL, text, at)
        else:
            at = write_integer(text, at, int(values[k])) if whole[k] else write_float(text, at, values[k])
    return at


@entry
def _write(
    template: Pieces,
    whole: Bytes,
    names: Pieces,
    times: Pieces,
    time_of: Ints,
    posts: Records,
    results: Floats,
    out: Bytes,
    room: int,
    lengths: Ints,
) -> tuple[int, int]:
    """Writes lines while `room` bytes are left for one more. Returns how many lines and bytes."""
    text, at, smoothed = pointer(out), 0, len(template.ends) - 1 - _NUMBERS - len(whole)
    for k in range(len(posts)):
        if at + room > len(out):
            return k, at
        post, result, start = posts[k], results[k], at
        at = _line(names, post.record, text, _piece(template, _ENTITY, text, at))
        at = _piece(template, _TIME, text, write_integer(text, _piece(template, _SLICE, text, at), post.number))
        at = _line(times, time_of[k], text, at) if len(time_of) else write_integer(text, at, post.number)
        at = _piece(template, _CLOSING, text, _numbers(template, _NUMBERS, result[: len(whole)], whole, text, at))
        if post.smoothed != NEVER:
            at = write_integer(text, _piece(template, _SMOOTHED, text, at), post.smoothed)
            at = _numbers(template, _NUMBERS + len(whole), result[len(result) - smoothed :], whole, text, at)
            at = _piece(template, _SMOOTHED_END, text, at)
        at = _piece(template, _END, text, _piece(template, _RESTARTED, text, at) if post.restarted else at)
        lengths[2 * k], lengths[2 * k + 1] = at - start - 1, 1
    return len(posts), at


def _keys(paths: Sequence[NumberPath]) -> tuple[list[bytes], bytes]:
    """The text before each number, within an object that has a member already, and the text after the last."""
    texts, inside = [], tuple[str, ...]()
    for path in paths:
        shared = max(k for k in range(len(path)) if inside[:k] == path[:k])
        opened = b":{".join(map(_encode.encode, path[shared:]))
        texts.append(b"}" * (len(inside) - shared) + b"," + opened + b":")
        inside = path[:-1]
    return texts, b"}" * len(inside)


def slice_starts(timing: Timing, numbers: Ints) -> tuple[list[str], Ints]:
    """With clock time: the start of each distinct slice, and each number's place among them."""
    first, last = int(numbers.min()), int(numbers.max())
    if last - first < len(numbers):
        distinct, places = np.arange(first, last + 1), numbers - first
    else:
        distinct, places = np.unique(numbers, return_inverse=True)
    unit = next(unit for unit, length in _UNITS if timing.slice % length == timing.offset % length == 0)
    starts = (distinct * timing.slice + timing.offset).astype("M8[us]")
    return np.datetime_as_string(starts, unit, "UTC").tolist(), places


class Encoder:
    def __init__(self, compiled: CompiledModel) -> None:
        self._timing, config, count = compiled.timing, compiled.config, compiled.result_columns.probabilities
        (keys, closing), (smoothed, smoothed_closing) = _keys(config.numbers), _keys(config.numbers[:count])
        if not count:
            keys[0] = (smoothed_closing := b',"posterior":{}') + keys[0]
        keys += smoothed if config.smooth else []
        approximate = b"" if compiled.template.sectioning.exact else b',"approximate":true'
        end = approximate + b',"model":' + _encode.encode(config.model.label) + b"}\n"
        texts = [b'{"entity":', b',"slice":', b',"time":', closing, b',"smoothed":{"slice":', smoothed_closing + b"}"]
        texts += [b',"restarted":true', end, b"null", *keys]
        self._template = _pieces(texts)
        self._whole = np.array(list(map(config.is_whole, config.numbers)), np.uint8)
        # A name's control characters take six bytes each in JSON.
        self.longest = sum(map(len, texts)) + LONGEST * (len(keys) + 4) + 6 * limits.ENTITY_NAME_BYTES
        self._out = np.zeros(_CHUNK_BYTES + self.longest, np.uint8)

    def encode(self, entities: Sequence[str], posts: Records, results: Floats) -> list[Block]:
        """`entities` are those of the batch's records."""
        blocks: list[Block] = []
        names, (times, time_of) = _quoted(entities), self._times(posts["number"])
        while True:
            lengths = np.empty(2 * len(posts), np.int64)
            lines, size = _write(
                self._template, self._whole, names, times, time_of, posts, results, self._out, self.longest, lengths
            )
            if not lines:
                return blocks
            blocks.append(Block(self._out[:size].tobytes(), lengths[: 2 * lines]))
            posts, results, time_of = posts[lines:], results[lines:], time_of[lines:]

    def _times(self, numbers: Ints) -> tuple[Pieces, Ints]:
        """The start of each distinct slice, and each post's place among them. With `step` there are none."""
        if not self._timing.clock or not len(numbers):
            return _quoted([]), np.zeros(0, np.int64)
        starts, places = slice_starts(self._timing, numbers)
        return _quoted(starts), places
