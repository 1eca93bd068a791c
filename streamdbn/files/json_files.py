"""Finds the messages in JSON: one on each line, or the items of an array, however that is laid out."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Ints
from streamdbn.codecs.json_codec import remedy
from streamdbn.errors import EvidenceError
from streamdbn.files.lines import in_lines
from streamdbn.ingest.messages import Messages

_INDENTED = re.compile(rb'\s*(?:\[\s*?\n\s*[\[{\]]|\{\s*?\n\s*")')
_ARRAY_OF_OBJECTS = re.compile(rb"\s*\[\s*\{")
_LINE_OF_ARRAY = re.compile(rb"\s*+[^\n]*\]\s*?\n\s*\S")
_BETWEEN_MESSAGES = re.compile(r"\s*")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_value_at = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode


def json_batches(blocks: Iterator[bytes], name: str, arrays_are_messages: bool) -> Iterator[Callable[[], Messages]]:
    """Each batch is a function, so that lines which are passed over are never split."""
    start = next(blocks)
    blocks = chain([start], blocks)
    if _is_json_lines(start, arrays_are_messages):
        yield from (lines.filled for lines in in_lines(blocks))
        return
    splitter = _Splitter(name, arrays_are_messages)
    for text in chain(codecs.iterdecode(blocks, "utf-8", "surrogateescape"), [None]):
        yield partial(Messages, *splitter.take(text))


def _is_json_lines(start: bytes, arrays_are_messages: bool) -> bool:
    """Judges a file by its first block."""
    if _INDENTED.match(start):
        return False
    if not _ARRAY_OF_OBJECTS.match(start):
        return True
    first_line = start.lstrip().partition(b"\n")[0].rstrip()
    return first_line.endswith(b"]") and (arrays_are_messages or bool(_LINE_OF_ARRAY.match(start)))


class _Splitter:
    """Owns the text that is not yet a whole message, so that an array of any length is read in bounded memory."""

    def __init__(self, name: str, arrays_are_messages: bool) -> None:
        self._name = name
        self._enters_arrays = not arrays_are_messages
        self._within_array = False
        self._rest = ""
        self._line = 1  # on which `_rest` begins

    def take(self, more: str | None) -> tuple[list[bytes], Ints]:
        """The messages that are now whole, and the line on which each begins. None is the end of the file."""
        text = self._rest + (more or "")
        values: list[bytes] = []
        lines: list[int] = []
        end = 0
        while True:
            start = self._next_start(text, end)
            self._line += text.count("\n", end, start)
            try:
                _, end = _value_at(text, start)
            except (ValueError, RecursionError) as error:
                self._rest = text[start:]
                unfinished = more is None and (self._rest or self._within_array)
                if unfinished or len(self._rest) > limits.RECORD_BYTES:
                    raise self._not_json(error) from None
                return values, np.array(lines, np.int64)
            values.append(text[start:end].encode(errors="surrogateescape"))
            lines.append(self._line)
            self._line += text.count("\n", start, end)

    def _next_start(self, text: str, at: int) -> int:
        """Passes over spaces, and the brackets and commas of an outermost array."""
        while True:
            gap = (_BETWEEN_ITEMS if self._within_array else _BETWEEN_MESSAGES).match(text, at)
            at = gap.end() if gap else at
            if not self._enters_arrays or not text.startswith("]" if self._within_array else "[", at):
                return at
            self._within_array = not self._within_array
            at += 1

    def _not_json(self, error: Exception) -> EvidenceError:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else "it is nested too deeply"
        return EvidenceError(
            f"Cannot read the message at line {self._line} of {self._name}: it is cut short, is over "
            f"{limits.RECORD_BYTES:,} bytes, or is not JSON ({cause}). {remedy(self._rest[:2000])}"
        )
