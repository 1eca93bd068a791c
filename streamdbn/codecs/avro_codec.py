"""Avro in Confluent's framing: a zero byte, the schema's id in four bytes, and the datum."""

import io
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from streamdbn.codecs.codec import UndecodableError
from streamdbn.codecs.registry import Registry, UnusableSchemaError
from streamdbn.config import Config

import fastavro  # isort: skip (after the registry, which explains its absence)

FRAME_BYTES = 5
_SCHEMAS_KEPT = 1024


class AvroCodec:
    """Owns the schemas that messages have named so far."""

    def __init__(self, config: Config) -> None:
        self._registry = Registry(config)
        self._schemas: dict[bytes, tuple[int, Any, bool]] = {}  # by frame
        self._unknown: dict[int, str] = {}

    def start_batch(self) -> None:
        """An unknown id is asked about once in each batch, since it may have been registered meanwhile."""
        self._unknown.clear()

    def recognises(self, data: bytes) -> bool:
        return data.startswith(b"\0")

    def decode(self, data: bytes) -> Any:
        try:
            return self._read(data)
        except ValueError as error:
            raise UndecodableError(
                f"The message is not usable Avro: {error}. Check the producer and `avro.registry`."
            ) from None

    def _read(self, data: bytes) -> Any:
        body = io.BytesIO(data)
        frame = body.read(FRAME_BYTES)
        number, schema, logical = self._schemas.get(frame) or self._look_up(frame)
        try:
            value = fastavro.schemaless_reader(body, schema)
        except Exception:
            # fastavro has no error of its own for damaged data.
            raise ValueError(f"it does not fit its schema, {number}") from None
        if body.read(1):
            raise ValueError(f"it is longer than its schema, {number}, allows")
        return _as_json(value) if logical else value

    def _look_up(self, frame: bytes) -> tuple[int, Any, bool]:
        """The schema's id, the schema, and whether it may have logical types."""
        if len(frame) < FRAME_BYTES or frame[0]:
            raise ValueError("it does not begin with a zero byte and a schema's id" if frame else "it is empty")
        if (number := int.from_bytes(frame)) not in self._unknown:
            if len(self._schemas) >= _SCHEMAS_KEPT:
                self._schemas.clear()
            try:
                schema = self._registry.schema(number)
                return self._schemas.setdefault(frame, (number, schema, "logicalType" in repr(schema)))
            except UnusableSchemaError as error:
                self._unknown[number] = f"{error} (id {number})"
        raise ValueError(self._unknown[number])


def _as_json(value: Any) -> Any:
    """Logical types as the mapping would meet them in JSON."""
    if type(value) is dict:
        return {name: _as_json(each) for name, each in value.items()}
    if type(value) is list:
        return [_as_json(each) for each in value]
    if isinstance(value, date | time):
        return value.isoformat()
    return float(value) if isinstance(value, Decimal) else str(value) if isinstance(value, UUID) else value
