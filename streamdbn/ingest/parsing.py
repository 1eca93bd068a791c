"""JSON messages, or the records that a mapping made, to flat structs with one attribute for each variable.

msgspec decodes a record of the usual types straight into its struct. Any other record is parsed loosely, and then
either fitted into the same struct or rejected.
"""

import logging
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress, repeat, starmap
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pydantic_core
from msgspec.structs import astuple

from streamdbn import limits
from streamdbn.arrays import Floats, Ints
from streamdbn.codecs import json_codec
from streamdbn.codecs.codec import UndecodableError
from streamdbn.errors import shown, suggest
from streamdbn.ingest.rejections import Rejections
from streamdbn.ingest.resets import read_reset
from streamdbn.ingest.values import BadValueError, read_flag, read_number, whole_if_exact
from streamdbn.model import Variable
from streamdbn.tape.evidence import Columns

log = logging.getLogger("streamdbn")

# Types of bounded depth, so that which records are too deep does not depend on which parser meets them.
_Scalar = str | float | bool | None
_Shallow = _Scalar | list[_Scalar] | dict[str, _Scalar | list[_Scalar] | dict[str, _Scalar]]
_SoftEvidence = dict[str, dict[str, int | float]]
_LONGEST_LEARNED_NAME = 200
_SHORTEST_ROUNDED = 1e11  # a spreadsheet rounds a number of twelve digits
# Few enough that their objects are made, read and freed within the CPU's cache.
_FIELDS_AT_ONCE, _FEWEST_AT_ONCE = 8192, 64
TOO_LARGE = f"The record is over the limit of {limits.RECORD_BYTES:,} bytes. Send one slice's readings in each."

Record = dict[str, Any]
# Infinity must stay apart from null, and bytes that are not text must not stop the batch.
encode_record = partial(pydantic_core.to_json, fallback=str, inf_nan_mode="constants", bytes_mode="base64")


class Fields(NamedTuple):
    """One value for each record, in each."""

    entities: Sequence[Any]
    times: Sequence[Any] | Ints  # an array if they have been read already
    resets: Sequence[Any]  # each a `Reset`, or None
    deletes: Sequence[Any]
    variables: dict[int, Sequence[Any]]  # by evidence column; a table's numbers come as arrays
    tabular: bool = False  # in a table, a reading that cannot be used is missing, and the rest of its row stands

    def part(self, start: int, end: int) -> "Fields":
        own = slice(start, end)
        variables = {column: values[own] for column, values in self.variables.items()}
        return Fields(self.entities[own], self.times[own], self.resets[own], self.deletes[own], variables, self.tabular)


def _field_type(variable: Variable) -> Any:
    if not variable.discrete:
        return float | None
    # True equals 1 in a dict of states, so a variable that has both kinds of name takes its booleans the slow way.
    numbered = {"0", "1"} & set(variable.states)
    return (
        str | int | _SoftEvidence | None
        if numbered or "true" not in variable.states
        else str | bool | _SoftEvidence | None
    )


def as_floats(values: Sequence[float | None]) -> Floats:
    """Packing is three times as quick, but only numpy takes a null for NaN."""
    try:
        return np.frombuffer(struct.pack(f"{len(values)}d", *values))
    except struct.error:
        return np.fromiter(values, float, len(values))


def _as_matrix(columns: list[Sequence[float | None]], count: int) -> Floats:
    try:
        return np.frombuffer(b"".join(starmap(struct.Struct(f"{count}d").pack, columns))).reshape(len(columns), count)
    except struct.error:
        return np.array(list(map(as_floats, columns)))


class Parser:
    def __init__(self, columns: Columns, counts: Counter[str]) -> None:
        self._counts = counts
        self._columns = {v.name: (f"v{k}", v) for k, v in enumerate(columns.variables) if v.reported}
        self._numbers = [columns.number[name] for name in self._columns]
        self._components = tuple(columns.renewals)
        self._unknown: dict[str, str] = {}  # the attribute for each unknown field that has been seen
        self._build()

    def _build(self) -> None:
        reset: Any = Literal[self._components] | bool if self._components else bool
        fields: list[tuple[str, Any, Any]] = [
            ("entity", str | int | None, None),
            ("time", str | int | float | None, None),
            ("reset", reset | None, None),
            ("delete", bool | None, None),
            *(
                (name, _field_type(variable), None if variable.discrete else np.nan)
                for name, variable in self._columns.values()
            ),
            *((name, _Shallow | msgspec.UnsetType, msgspec.UNSET) for name in self._unknown.values()),
        ]
        self._numeric = [default is np.nan for _, _, default in fields]
        self._other = [not numeric for numeric in self._numeric]
        names = {name: field for field, (name, _) in self._columns.items()} | {a: f for f, a in self._unknown.items()}
        self._struct = msgspec.defstruct("Record", fields, rename=names, gc=False, forbid_unknown_fields=True)
        self._decode = msgspec.json.Decoder(self._struct).decode
        self._learned = len(self._unknown)

    def parse(self, messages: Sequence[Any], rejections: Rejections) -> Fields:
        """Each message is JSON or a Record."""
        if self._learned < len(self._unknown):
            self._build()
        if max(map(len, messages)) > limits.RECORD_BYTES:
            messages = [self._unless_too_large(record, message, rejections) for record, message in enumerate(messages)]
        count = len(messages)
        numbers = np.empty((sum(self._numeric), count))
        lists: list[list[Any]] = [[] for _ in range(len(self._numeric) - len(numbers))]
        step = max(_FIELDS_AT_ONCE // len(self._numeric), _FEWEST_AT_ONCE)
        for start in range(0, count, step):
            rows = self._rows(messages[start : start + step], start, rejections)
            fields = list(zip(*rows, strict=True))
            numbers[:, start : start + len(rows)] = _as_matrix(list(compress(fields, self._numeric)), len(rows))
            for column, values in zip(lists, compress(fields, self._other), strict=True):
                column += values
        by_kind: dict[bool, Iterator[Any]] = {True: iter(numbers), False: iter(lists)}
        entities, times, resets, deletes, *rest = map(next, map(by_kind.__getitem__, self._numeric))
        for unknown in rest[len(self._numbers) :]:
            self._counts["unknown_fields"] += count - unknown.count(msgspec.UNSET)
        return Fields(entities, times, resets, deletes, dict(zip(self._numbers, rest, strict=False)))

    def _rows(self, messages: Sequence[Any], first: int, rejections: Rejections) -> list[tuple[Any, ...]]:
        rows: list[tuple[Any, ...]] = []
        structs = self._structs(messages)
        while len(rows) < len(messages):
            try:
                rows.extend(map(astuple, structs))
            except (msgspec.DecodeError, UnicodeDecodeError):
                record = first + len(rows)
                message = messages[len(rows)]
                if type(message) is dict:
                    message = self._unless_too_large(record, encode_record(message), rejections)
                rows.append(astuple(self._loosely(record, message, rejections)))
        return rows

    def _structs(self, messages: Sequence[Any]) -> Iterator[Any]:
        """Goes on to the next message after raising for one."""
        types = set(map(type, messages))
        if dict not in types:
            return map(self._decode, messages)
        if len(types) == 1:
            return map(msgspec.convert, messages, repeat(self._struct))
        return map(self._struct_of, messages)

    def _struct_of(self, message: Record | bytes) -> Any:
        return msgspec.convert(message, self._struct) if isinstance(message, dict) else self._decode(message)

    def _unless_too_large(self, record: int, message: bytes, rejections: Rejections) -> bytes:
        if len(message) <= limits.RECORD_BYTES:
            return message
        rejections.add(record, "too_large", TOO_LARGE)
        return b"{}"

    def _loosely(self, record: int, message: bytes, rejections: Rejections) -> Any:
        try:
            fields = json_codec.parse(message)
        except UndecodableError as error:
            rejections.add(record, "malformed", str(error))
            return self._struct()
        if isinstance(fields, dict):
            return self._fit(record, fields, rejections)
        rejections.add(
            record, "malformed", f"The record is not a JSON object: it is {shown(fields)}. Send one flat object."
        )
        return self._struct()

    def _fit(self, record: int, fields: dict[str, Any], rejections: Rejections) -> Any:
        fitted: Any = self._struct()
        entity = fields.pop("entity", None)
        if isinstance(entity, float) and entity < _SHORTEST_ROUNDED:
            entity = whole_if_exact(entity)
        time = fields.pop("time", None)
        if entity is None or type(entity) in (str, int):
            fitted.entity = entity
        else:
            rejections.add(
                record, "no_entity", f"`entity` is {shown(entity)}. Name the entity with a string or a whole number."
            )
        if time is None or type(time) in (str, int, float):
            fitted.time = time
        else:
            rejections.add(record, "bad_time", f"`time` is {shown(time)}. Send a string or a number.")
        reset = fields.pop("reset", None)
        delete = fields.pop("delete", None)
        try:
            fitted.reset = read_reset(reset, self._components)
            fitted.delete = read_flag("delete", delete)
        except BadValueError as error:
            rejections.add(record, "bad_value", str(error))
        for field, value in fields.items():
            if field not in self._columns:
                self._note_unknown(field)
                continue
            name, variable = self._columns[field]
            try:
                setattr(fitted, name, Loose(value) if variable.discrete else read_number(field, value))
            except BadValueError as error:
                rejections.add(record, "bad_value", str(error))
        return fitted

    def _note_unknown(self, field: str) -> None:
        self._counts["unknown_fields"] += 1
        if field in self._unknown or len(self._unknown) >= limits.UNKNOWN_FIELDS:
            return
        if len(field) <= _LONGEST_LEARNED_NAME and field.isprintable() and not set(field) & set('"\\'):
            self._unknown[field] = f"u{len(self._unknown)}"
            hint = suggest(field, self._columns)
            log.warning(
                "Ignoring the field %s, which is not a variable that records can set.%s",
                shown(field),
                f" {hint}" * hint.endswith("?"),
            )


class Loose:
    """A discrete variable's value, loosely parsed. It is in no dict of states, so it is read on its own."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value
