"""Posteriors to Avro, in Confluent's framing: a zero byte, the schema's id in four bytes, and the datum."""

import io
import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from streamdbn.codecs import questions
from streamdbn.codecs.registry import Registry
from streamdbn.config import Config
from streamdbn.publish.posteriors import Number, Posteriors

import fastavro  # isort: skip (after the registry, which explains its absence)

_EXPECTED = {
    "type": "record",
    "name": "Expected",
    "fields": [
        {"name": "mean", "type": "double"},
        {"name": "sd", "type": "double"},
        {"name": "read", "type": ["null", "double"]},
        {"name": "stuck", "type": ["null", "boolean"], "default": None},
    ],
}


class AvroEncoder:
    """Registers the posteriors' schema when it is made, so that `encode` never waits for the registry."""

    def __init__(self, config: Config) -> None:
        schema = avro_schema(clock=config.time.slice is not None, expected=bool(config.expected))
        subject = f"{config.require_kafka().output}-value"
        schema_id = questions.ask({subject: lambda: Registry(config).register(subject, schema)})[subject]
        self._frame = b"\0" + schema_id.to_bytes(4)
        self._schema = fastavro.parse_schema(schema)

    def encode(self, posteriors: Posteriors) -> list[bytes]:
        """A message for each row."""
        schema = posteriors.schema
        columns = {
            "entity": posteriors.entities,
            "slice": posteriors.slices.tolist(),
            "time": posteriors.times.tolist(),
            **_nested(posteriors, schema.numbers),
            "smoothed": _smoothed(posteriors),
            "restarted": posteriors.restarted.tolist(),
            "approximate": posteriors.approximate.tolist(),
        }
        common = {"posterior": {}, "model": schema.model}
        return [self._message(common | record) for record in _records(columns)]

    def _message(self, record: dict[str, Any]) -> bytes:
        out = io.BytesIO()
        out.write(self._frame)
        fastavro.schemaless_writer(out, self._schema, record)
        return out.getvalue()


def _records(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _nested(posteriors: Posteriors, numbers: Sequence[Number], depth: int = 0) -> dict[str, list[Any]]:
    """A column for each key at this depth of the numbers' paths. It holds dicts if the paths go on."""
    columns = {}
    for key, group in groupby(numbers, lambda number: number.path[depth]):
        below = list(group)
        if len(below[0].path) == depth + 1:
            columns[key] = _values(posteriors, below[0])
        else:
            columns[key] = _records(_nested(posteriors, below, depth + 1))
    return columns


def _values(posteriors: Posteriors, number: Number) -> list[Any]:
    values: list[Any] = posteriors.values(number).tolist()
    if number.flag:
        return list(map(bool, values))
    return [None if value == math.inf else value for value in values] if number.nullable else values


def _smoothed(posteriors: Posteriors) -> list[Any]:
    if not posteriors.schema.smooths:
        return [None] * len(posteriors)
    records = _records({"slice": posteriors.smoothed_slices.tolist()} | _nested(posteriors, posteriors.schema.smoothed))
    return [
        {"posterior": {}} | record if present else None
        for record, present in zip(records, posteriors.has_smoothed.tolist(), strict=True)
    ]


def avro_schema(clock: bool, expected: bool = False) -> dict[str, Any]:
    """Variables and states are maps' keys, so any name will do, and a new model needs no new schema."""
    posterior = {"name": "posterior", "type": {"type": "map", "values": {"type": "map", "values": "double"}}}
    smoothed = {"type": "record", "name": "Smoothed", "fields": [{"name": "slice", "type": "long"}, posterior]}
    forecast = ["double", {"type": "map", "values": ["null", "double"]}]
    scores = [{"name": "overall", "type": "double"}, {"name": "sensors", "type": {"type": "map", "values": "double"}}]
    surprise = {"type": "record", "name": "Surprise", "fields": scores}
    fields = [
        {"name": "entity", "type": "string"},
        {"name": "slice", "type": "long"},
        {"name": "time", "type": {"type": "long", "logicalType": "timestamp-micros"} if clock else "long"},
        posterior,
        {"name": "log_likelihood", "type": "double"},
        {"name": "forecast", "type": {"type": "map", "values": forecast}, "default": {}},
        {"name": "surprise", "type": ["null", surprise], "default": None},
        {"name": "smoothed", "type": ["null", smoothed], "default": None},
        {"name": "restarted", "type": "boolean", "default": False},
        {"name": "approximate", "type": "boolean", "default": False},
        {"name": "model", "type": "string"},
    ]
    if expected:
        fields.append({"name": "expected", "type": {"type": "map", "values": _EXPECTED}, "default": {}})
    return {"type": "record", "name": "Posterior", "namespace": "streamdbn", "fields": fields}
