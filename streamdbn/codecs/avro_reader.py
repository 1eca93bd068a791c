"""Avro data to plain values."""

import io
import json
from collections.abc import Callable
from datetime import date, time
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import fastavro
from fastavro.read import LOGICAL_READERS

from streamdbn.codecs.registry import NESTING, FetchedSchema, UnusableSchemaError
from streamdbn.errors import shown

FREE_VALUES = 256  # that take no bytes, such as fields of the type null, in one record
_LOGICAL_BYTES = 1_024  # fastavro takes quadratic time over a longer decimal
_OURS = "streamdbn"  # marks the logical types that this module reads, so other users of fastavro see no change


def avro_reader(schema: FetchedSchema) -> Callable[[bytes], Any]:
    named: dict[str, Any] = {}
    try:
        for text in schema.references.values():
            fastavro.parse_schema(_for_reading(json.loads(text)), named)
        root = _for_reading(json.loads(schema.text))
        # Only a record keeps the types that it refers to, and a topic of several events has a union of references.
        wrapped = not (isinstance(root, dict) and "fields" in root)
        if wrapped:
            root = {"type": "record", "name": f"{_OURS}_wrapper", "fields": [{"name": "datum", "type": root}]}
        parsed = fastavro.parse_schema(root, named)
    except Exception:
        raise UnusableSchemaError("its schema is not Avro") from None
    _Measurer(named).measure(parsed, NESTING)

    def read(body: bytes) -> Any:
        stream = io.BytesIO(body)
        try:
            value: Any = fastavro.schemaless_reader(stream, parsed)
        except Exception:
            # fastavro has no error of its own for damaged data.
            raise ValueError("it does not fit its schema") from None
        if stream.read(1):
            raise ValueError("it is longer than its schema allows")
        return value["datum"] if wrapped else value

    return read


def _for_reading(schema: Any) -> Any:
    """With our logical types, and no defaults: registries accept invalid ones, and a writer's are never used."""
    if isinstance(schema, list):
        return [_for_reading(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema.pop("default", None)
    if "logicalType" in schema:
        schema["logicalType"] = f"{schema['logicalType']}-{_OURS}"
    for key in schema.keys() & {"type", "fields", "items", "values"}:
        schema[key] = _for_reading(schema[key])
    return schema


def _plain_reader(read_logical: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a logical type as JSON would have it.

    An invalid value becomes text that is no time or number, so that it rejects only a record that uses it.
    """

    def read(data: Any, schema: dict[str, Any], _reader_schema: object) -> Any:
        if type(data) is bytes and len(data) > _LOGICAL_BYTES:
            return invalid(data, schema)
        try:
            value = read_logical(data, schema, None)
        except (ValueError, ArithmeticError, LookupError, TypeError):
            return data if isinstance(data, str) else invalid(data, schema)
        if isinstance(value, date | time):
            return value.isoformat()
        if isinstance(value, Decimal):
            return float(value)
        return str(value) if isinstance(value, UUID) else value

    def invalid(data: Any, schema: dict[str, Any]) -> str:
        return f"invalid {schema['logicalType'].removesuffix(f'-{_OURS}')} {shown(data)}"

    return read


LOGICAL_READERS.update({f"{name}-{_OURS}": _plain_reader(read) for name, read in LOGICAL_READERS.items()})


class _Measure(NamedTuple):
    depth: int
    free_values: int  # those that it yields, if it takes no bytes; otherwise 0


class _Measurer:
    """Refuses a schema that lets a short message overflow fastavro's stack, or yield values without end."""

    def __init__(self, named: dict[str, Any]) -> None:
        self._named = named
        self._measured: dict[str, _Measure] = {}

    def measure(self, schema: Any, levels_left: int) -> _Measure:
        if levels_left < 0 or (measure := self._measure(schema, levels_left)).depth > levels_left:
            raise UnusableSchemaError(f"its schema refers to itself, or is over {NESTING} levels deep")
        return measure

    def _measure(self, schema: Any, levels_left: int) -> _Measure:
        if isinstance(schema, str):
            if schema not in self._named:
                return _Measure(0, int(schema == "null"))
            if schema not in self._measured:
                self._measured[schema] = self.measure(self._named[schema], levels_left)
            return self._measured[schema]
        parts = [self.measure(part, levels_left - 1) for part in _parts(schema)]
        depth = max((part.depth + 1 for part in parts), default=0)
        if isinstance(schema, list):
            return _Measure(depth, 0)
        if "fields" in schema:
            free_values = sum(part.free_values for part in parts)
            if free_values > FREE_VALUES:
                raise UnusableSchemaError(f"its schema has a record with over {FREE_VALUES} values that hold nothing")
            return _Measure(depth, free_values + 1 if all(part.free_values for part in parts) else 0)
        if "items" in schema and parts[0].free_values:
            raise UnusableSchemaError("its schema has an array whose items hold nothing")
        return _Measure(depth, int(schema["type"] == "null" or schema.get("size") == 0))


def _parts(schema: list[Any] | dict[str, Any]) -> list[Any]:
    if isinstance(schema, list):
        return schema
    if "fields" in schema:
        return [field["type"] for field in schema["fields"]]
    return [schema[key] for key in ("items", "values") if key in schema]
