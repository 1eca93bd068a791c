"""Avro in Confluent's framing: a zero byte, the schema's id in four bytes, and the datum."""

import io
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from streamdbn.codecs.registry import Registry, UnusableSchemaError
from streamdbn.config import Config
from streamdbn.durations import EPOCH, MICROSECOND

import fastavro  # isort: skip (after the registry, which explains its absence)

FRAME_BYTES = 5
_SCHEMAS_KEPT = 1024


class AvroDecoder:
    def __init__(self, config: Config) -> None:
        self._registry = Registry(config)
        self._schemas: dict[bytes, tuple[int, Any, bool]] = {}  # by frame
        self._unknown: dict[int, str] = {}

    def start_batch(self) -> None:
        """An unknown id is asked about once in each batch, since it may have been registered meanwhile."""
        self._unknown.clear()

    def decode(self, data: bytes) -> Any:
        """Raises ValueError if the message is at fault, and RegistryError if the registry is."""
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


class AvroEncoder:
    """Registers the posteriors' schema when it is made, so that `encode` never waits for the registry."""

    def __init__(self, config: Config) -> None:
        schema = posterior_schema(clock=config.time.slice is not None)
        number = Registry(config).register(f"{config.require_kafka().output}-value", schema)
        self._frame, self._schema = b"\0" + number.to_bytes(4), fastavro.parse_schema(schema)

    def encode(self, posteriors: Sequence[bytes]) -> list[bytes]:
        """From JSON posterior records."""
        return list(map(self._encode, posteriors))

    def _encode(self, posterior: bytes) -> bytes:
        record, out = msgspec.json.decode(posterior), io.BytesIO()
        if isinstance(record["time"], str):
            record["time"] = (datetime.fromisoformat(record["time"]) - EPOCH) // MICROSECOND
        fastavro.schemaless_writer(out, self._schema, record)
        return self._frame + out.getvalue()


def posterior_schema(clock: bool) -> dict[str, Any]:
    """Variables and states are maps' keys, so any name will do, and a new model needs no new schema."""
    posterior = {"name": "posterior", "type": {"type": "map", "values": {"type": "map", "values": "double"}}}
    smoothed = {"type": "record", "name": "Smoothed", "fields": [{"name": "slice", "type": "long"}, posterior]}
    forecast = ["double", {"type": "map", "values": ["null", "double"]}]
    scores = [{"name": "overall", "type": "double"}, {"name": "sensors", "type": {"type": "map", "values": "double"}}]
    fields = [
        {"name": "entity", "type": "string"},
        {"name": "slice", "type": "long"},
        {"name": "time", "type": {"type": "long", "logicalType": "timestamp-micros"} if clock else "long"},
        posterior,
        {"name": "log_likelihood", "type": "double"},
        {"name": "forecast", "type": {"type": "map", "values": forecast}, "default": {}},
        {
            "name": "surprise",
            "type": ["null", {"type": "record", "name": "Surprise", "fields": scores}],
            "default": None,
        },
        {"name": "smoothed", "type": ["null", smoothed], "default": None},
        {"name": "restarted", "type": "boolean", "default": False},
        {"name": "approximate", "type": "boolean", "default": False},
        {"name": "model", "type": "string"},
    ]
    return {"type": "record", "name": "Posterior", "namespace": "streamdbn", "fields": fields}
