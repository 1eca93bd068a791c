"""Posteriors to JSON Lines. All of a model's records have one shape, so they are written into a template."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamdbn import limits
from streamdbn.durations import SECOND
from streamdbn.inference.jit import entry, inline
from streamdbn.inference.lanes import Pointer, get_word, pointer, put_word
from streamdbn.inference.tape import Ints
from streamdbn.model.network import Floats
from streamdbn.operator.core import Core
from streamdbn.operator.rows import Bytes
from streamdbn.operator.state import NEVER, Records
from streamdbn.operator.tracker import Outcome
from streamdbn.records.digits import LONGEST, write_float, write_integer

# The template's pieces. One follows for each probability, to go before it.
_ENTITY, _SLICE, _TIME, _POSTERIOR, _LIKELIHOOD, _SMOOTHED, _SMOOTHED_END, _RESTARTED, _END, _PROBABILITIES = range(10)
_PADDING = bytes(8)  # pieces are copied 8 bytes at a time
_NEWLINE = ord("\n")
_CHUNK_BYTES = 256 * 1024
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
def _probabilities(template: Pieces, values: Floats, text: Pointer, at: int) -> int:
    at = _piece(template, _POSTERIOR, text, at)
    for k in range(len(values)):
        at = write_float(text, _piece(template, _PROBABILITIES + k, text, at), values[k])
    return at


@entry
def _write(
    template: Pieces,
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
    text, at, count = pointer(out), 0, len(template.ends) - 1 - _PROBABILITIES
    for k in range(len(posts)):
        if at + room > len(out):
            return k, at
        post, result, start = posts[k], results[k], at
        at = _copy(
            names.text,
            names.ends[post.record],
            names.ends[post.record + 1] - 1,
            text,
            _piece(template, _ENTITY, text, at),
        )
        at = _piece(template, _TIME, text, write_integer(text, _piece(template, _SLICE, text, at), post.number))
        at = _piece(times, time_of[k], text, at) if len(time_of) else write_integer(text, at, post.number)
        at = write_float(
            text, _piece(template, _LIKELIHOOD, text, _probabilities(template, result[:count], text, at)), result[count]
        )
        if post.smoothed != NEVER:
            at = write_integer(text, _piece(template, _SMOOTHED, text, at), post.smoothed)
            at = _piece(
                template, _SMOOTHED_END, text, _probabilities(template, result[count + 1 : 2 * count + 1], text, at)
            )
        at = _piece(template, _END, text, _piece(template, _RESTARTED, text, at) if post.restarted else at)
        lengths[2 * k], lengths[2 * k + 1] = at - start - 1, 1
    return len(posts), at


class Encoder:
    def __init__(self, core: Core) -> None:
        self._timing = timing = core.timing
        self._unit = next(
            unit
            for unit, length in [("s", SECOND), ("ms", 1000), ("us", 1)]
            if timing.slice % length == timing.offset % length == 0
        )
        keys: list[bytes] = []
        for name in core.config.published:
            first, *rest = (_encode.encode(state) + b":" for state in core.config.model.variables[name].states)
            keys += [b"}," * bool(keys) + _encode.encode(name) + b":{" + first, *(b"," + key for key in rest)]
        closing = b"}}" if keys else b"}"
        approximate = b"" if core.template.sectioning.exact else b',"approximate":true'
        texts = [
            b'{"entity":',
            b',"slice":',
            b',"time":',
            b',"posterior":{',
            closing + b',"log_likelihood":',
            b',"smoothed":{"slice":',
        ]
        texts += [
            closing + b"}",
            b',"restarted":true',
            approximate + b',"model":' + _encode.encode(core.config.model.label) + b"}\n",
            *keys,
        ]
        self._template = _pieces(texts)
        # A name's control characters take six bytes each in JSON.
        self.longest = (sum(map(len, texts)) + LONGEST * (len(keys) + 4)) * (
            2 if timing.smooth else 1
        ) + 6 * limits.ENTITY_NAME_BYTES
        self._out = np.zeros(_CHUNK_BYTES + self.longest, np.uint8)

    def encode(self, entities: Sequence[str], outcome: Outcome) -> list[Block]:
        """`entities` are those of the batch's records."""
        posts, results = outcome.posts, outcome.results
        blocks: list[Block] = []
        quoted = np.frombuffer(_encode.encode_lines(entities) + _PADDING, np.uint8)
        names = Pieces(quoted, np.concatenate([[0], np.flatnonzero(quoted == _NEWLINE) + 1]))
        times, time_of = self._times(posts["number"])
        while True:
            lengths = np.empty(2 * len(posts), np.int64)
            lines, size = _write(
                self._template, names, times, time_of, posts, results, self._out, self.longest, lengths
            )
            if not lines:
                return blocks
            blocks.append(Block(self._out[:size].tobytes(), lengths[: 2 * lines]))
            posts, results, time_of = posts[lines:], results[lines:], time_of[lines:]

    def _times(self, numbers: Ints) -> tuple[Pieces, Ints]:
        """The start of each distinct slice, and each post's place among them. With `step` there are none."""
        if not self._timing.clock or not len(numbers):
            return _pieces([]), np.zeros(0, np.int64)
        first, last = int(numbers.min()), int(numbers.max())
        if last - first < len(numbers):
            distinct, places = np.arange(first, last + 1), numbers - first
        else:
            distinct, places = np.unique(numbers, return_inverse=True)
        starts = (
            (distinct * self._timing.slice + self._timing.offset)
            .astype("M8[us]")
            .astype(f"M8[{self._unit}]")
            .astype("S")
        )
        return _pieces([b'"%sZ"' % start for start in starts.tolist()]), places
