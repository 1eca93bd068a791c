"""Parsed Protobuf messages to plain values.

A field that tracks presence is missing when it is unset. Any other is never written when it is zero, so it is zero when
it is absent: leaving it out, as Protobuf's own JSON does, would lose every reading of 0.
"""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from streamdbn.codecs.registry import NESTING

VALUES_IN_MESSAGE = 2_000_000  # an empty message takes two bytes, however many zeros it stands for
_DECIMAL_BYTES = 1_024
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Fields = dict[str, Any]
Convert = Callable[[Any], Any]


def _timestamp(fields: Fields) -> str:
    return (_EPOCH + timedelta(seconds=fields["seconds"], microseconds=fields["nanos"] // 1000)).isoformat()


def _time_of_day(fields: Fields) -> str:
    return time(fields["hours"], fields["minutes"], fields["seconds"], fields["nanos"] // 1000).isoformat()


def _decimal(fields: Fields) -> float:
    if len(fields["value"]) > _DECIMAL_BYTES:
        raise ValueError
    return float(Decimal(f"{int.from_bytes(fields['value'], signed=True)}e{-fields['scale']}"))


def _only_field(fields: Fields) -> Any:
    return next(iter(fields.values()), None)


_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_WELL_KNOWN: dict[str, Callable[[Fields], Any]] = {
    **{f"google.protobuf.{kind}Value": _only_field for kind in _WRAPPED},
    "google.protobuf.Struct": _only_field,
    "google.protobuf.Value": _only_field,
    "google.protobuf.ListValue": _only_field,
    "google.protobuf.Timestamp": _timestamp,
    "google.protobuf.Duration": lambda fields: fields["seconds"] + fields["nanos"] / 1e9,
    "google.type.Date": lambda fields: date(fields["year"], fields["month"], fields["day"]).isoformat(),
    "google.type.TimeOfDay": _time_of_day,
    "google.type.Decimal": _only_field,
    "confluent.type.Decimal": _decimal,
}


class _Field(NamedTuple):
    name: str
    convert: Convert | None  # None if the value is plain already


class _Plan(NamedTuple):
    """How to convert the messages of one type."""

    zeros: Fields  # of the fields that do not track presence
    fields: dict[FieldDescriptor, _Field]
    simplify: Callable[[Fields], Any] | None  # for a well-known type


class Converter:
    """Owns a plan for each message type that it has met, and the allowance of the message that it is converting."""

    def __init__(self) -> None:
        self._plans: dict[Descriptor, _Plan] = {}
        self._values_left = 0
        self._depth = 0

    def convert(self, message: Message) -> Any:
        self._values_left = VALUES_IN_MESSAGE
        self._depth = 0
        return self._message(message)

    def _message(self, message: Any) -> Any:
        kind = message.DESCRIPTOR
        zeros, fields, simplify = self._plans.get(kind) or self._plan(kind)
        self._values_left -= len(zeros) + 1
        self._depth += 1
        if self._values_left < 0 or self._depth > NESTING:
            raise ValueError(f"it has over {VALUES_IN_MESSAGE:,} values, or is over {NESTING} levels deep")
        values = zeros.copy()
        for descriptor, value in message.ListFields():
            if field := fields.get(descriptor):  # an extension is not among them
                values[field.name] = field.convert(value) if field.convert else value
        self._depth -= 1
        if simplify is None:
            return values
        try:
            return simplify(values)
        except (ValueError, ArithmeticError, LookupError, TypeError):
            # This is no time or number, so it rejects only a record that uses it.
            return f"invalid {kind.full_name}"

    def _plan(self, kind: Descriptor) -> _Plan:
        zeros = {field.name: self._zero(field) for field in kind.fields if not field.has_presence}
        fields = {field: _Field(field.name, self._field_converter(field)) for field in kind.fields}
        self._plans[kind] = _Plan(zeros, fields, _WELL_KNOWN.get(kind.full_name))
        return self._plans[kind]

    def _zero(self, field: FieldDescriptor) -> Any:
        zero = {} if _map_entry(field) else field.default_value
        convert = self._field_converter(field)
        return convert(zero) if convert else zero

    def _field_converter(self, field: FieldDescriptor) -> Convert | None:
        if entry := _map_entry(field):
            convert_value = self._item_converter(entry.fields_by_name["value"]) or (lambda value: value)
            # A map's order differs from one process to the next, and the order of records must not.
            return lambda entries: {_map_key(key): convert_value(entries[key]) for key in sorted(entries)}
        convert = self._item_converter(field)
        if not field.is_repeated:
            return convert
        return (lambda items: list(map(convert, items))) if convert else list

    def _item_converter(self, field: FieldDescriptor) -> Convert | None:
        if field.message_type:
            return self._message
        if field.enum_type:
            if field.enum_type.full_name == "google.protobuf.NullValue":
                return lambda _: None
            names = {value.number: value.name for value in reversed(field.enum_type.values)}
            return lambda number: names.get(number, number)
        return _shortest_decimal if field.type == FieldDescriptor.TYPE_FLOAT else None


def _map_entry(field: FieldDescriptor) -> Descriptor | None:
    kind: Descriptor | None = field.message_type
    return kind if kind and kind.GetOptions().map_entry else None


def _map_key(key: object) -> str:
    return str(key).lower() if isinstance(key, bool) else str(key)


def _shortest_decimal(single: float) -> float:
    """-999.9 and not -999.9000244, as in Protobuf's JSON, so that a model's `missing` codes match."""
    return float(str(np.float32(single)))
