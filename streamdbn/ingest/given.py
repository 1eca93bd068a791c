"""The records that a program gives to `Operator.process`, as messages."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np

from streamdbn import limits
from streamdbn.codecs.json_codec import USUAL_DEPTH, as_json
from streamdbn.ingest.messages import Messages

Record = Mapping[str, Any] | bytes | str

_RECORDS_AT_ONCE = 64
_JSON_TYPES = {dict, list, str, int, float, bool, type(None)}
_LARGEST_WHOLE = 10**24
_MOST_BYTES_IN_VALUE = 32  # of a number, or of the marks round a text or a container
_MOST_BYTES_IN_CHARACTER = 12


def as_messages(records: Iterable[Record] | Record, first_line: int) -> Messages:
    """A mapping is judged as its JSON would be. It is written as JSON only if that could make a difference."""
    given: list[Any] = [records] if isinstance(records, Mapping | bytes | str) else list(records)
    values: list[Any] = []
    for start in range(0, len(given), _RECORDS_AT_ONCE):
        group = given[start : start + _RECORDS_AT_ONCE]
        values += group if set(map(type, group)) == {dict} and _as_if_parsed(group) else map(as_json, group)
    return Messages(values, first_line + np.arange(len(values)))


def _as_if_parsed(records: list[dict[Any, Any]]) -> bool:
    """Whether these hold only what JSON gives back unchanged, and are surely within the limits on a message."""
    size = 0
    dicts = records
    lists: list[list[Any]] = []
    for _ in range(USUAL_DEPTH):
        values = [*chain.from_iterable(map(dict.values, dicts)), *chain.from_iterable(lists)]
        types = set(map(type, values))
        if not types <= _JSON_TYPES:
            return False
        if int in types and max(map(abs, _those_of(int, values))) > _LARGEST_WHOLE:
            return False
        try:
            text = "".join(chain(*dicts, _those_of(str, values))).encode()
        except (TypeError, UnicodeEncodeError):
            return False
        size += _MOST_BYTES_IN_VALUE * len(values) + _MOST_BYTES_IN_CHARACTER * len(text)
        if size > limits.RECORD_BYTES:
            return False
        if types.isdisjoint((dict, list)):
            return True
        dicts = _those_of(dict, values)
        lists = _those_of(list, values)
    return False


def _those_of(kind: type, values: list[Any]) -> list[Any]:
    return [value for value in values if type(value) is kind]
