"""Streams of other shapes than the headline's, through the worker and through `Operator.process`."""

import io
import json
import time
from typing import NamedTuple

import fastavro
import msgspec
import numpy as np

import streamdbn
from benchmarks import programs, throughput, workloads
from benchmarks.pages import table
from streamdbn.config import build_config
from streamdbn.simulation import Simulation
from tests.support import models
from tests.support.broker import wait_for
from tests.support.registry import Registry, record_of

_RECORDS, _BATCH = 1_000_000, 4096


class Shape(NamedTuple):
    label: str
    records: list[dict]
    sections: dict | None = None  # of the config
    encode: object = msgspec.json.encode
    partitions: int = programs.PARTITIONS


def _simulated(model, entities, seed, count=_RECORDS, missing=0.0):
    config = build_config({"model": model, "time": {"slice": "1m"}})
    chunks = Simulation(config, entities, count // entities, seed, missing).chunks()
    return [msgspec.json.decode(value) for chunk in chunks for value in chunk.values]


def _as_avro(schema, record):
    fastavro.schemaless_writer(out := io.BytesIO(), schema, record)
    return b"\0\0\0\0\1" + out.getvalue()


def _as_nested(record):
    return msgspec.json.encode(workloads.as_nested(record))


def _as_change(record):
    return msgspec.json.encode({"before": None, "after": {"id": 881, **record}, "op": "c", "ts_ms": 1767261600000})


def _shapes(directory, seed):
    fleet, random = streamdbn.load_model(workloads.model_path("fleet")), np.random.default_rng(seed)
    plain, lone = _simulated(fleet, 10_000, seed), _simulated(fleet, 1, seed, _RECORDS // 2)
    tenth, soft = random.random(len(plain)) < 0.1, {"likelihood": {"s0": 0.2, "s1": 0.7, "s2": 0.1}}
    yield Shape("10,000 entities in turn", plain)
    yield Shape("1 partition", plain, partitions=1)
    yield Shape("64 partitions", plain, partitions=64)
    spread = [r | {"time": f"{r['time'][:17]}{k % 59_000 / 1000:06.3f}Z"} for k, r in enumerate(plain[:-10_000])]
    yield Shape("Every time different", spread)
    yield Shape("One entity", lone)
    yield Shape("One hot key with half the records", [r for pair in zip(lone, plain, strict=False) for r in pair])
    wholes = _simulated(fleet, 2500, seed, _RECORDS // len(fleet.sensors))
    singles = [{name: r[name] for name in ("entity", "time", sensor)} for r in wholes for sensor in fleet.sensors]
    yield Shape("One sensor in each record", singles)
    yield Shape("30% of readings missing", _simulated(fleet, 10_000, seed, missing=0.3))
    yield Shape("10% out of order", [plain[k] for k in np.argsort(np.arange(len(plain)) + 25_000 * tenth)])
    yield Shape("10% rejected", [r | {"y0": "broken"} if bad else r for r, bad in zip(plain, tenth, strict=True)])
    yield Shape("A hidden state observed", [r | {"seal": f"s{k % 3}"} for k, r in enumerate(plain)])
    yield Shape("Soft evidence in each record", [r | {"seal": soft} for r in plain])
    yield Shape("Nested", plain, {"input": workloads.NESTED["input"] | {"entity": None}}, _as_nested)
    yield Shape("Nested, and re-keyed", plain, workloads.NESTED, _as_nested)
    yield Shape("Flat, and re-keyed", plain, {"input": {"entity": "entity"}})
    yield Shape("Debezium, re-keyed", plain, {"input": {"each": "after", "entity": "entity"}}, _as_change)
    written = record_of(entity="string", time="string", **dict.fromkeys(fleet.sensors, "double"))
    schema = fastavro.parse_schema(written)
    with Registry() as registry:
        registry.hold(1, written)
        avro = {"avro": {"registry": f"http://127.0.0.1:{registry.server_port}"}}
        yield Shape("Avro", plain, avro, lambda record: _as_avro(schema, record))
    life = {"variable": "motor", "until": "s2", "cap": 125}
    yield Shape("A forecast of remaining life", plain, {"forecasts": {"life": life}})
    yield Shape("Surprise", plain, {"surprise": True})
    yield Shape("An alert of silence", plain, {"alerts": {"quiet": {"when": "silent", "after": "5m"}}})
    yield Shape("`publish.smooth: 2`", plain, {"publish": {"smooth": 2}})
    (wide := directory / "wide.json").write_text(json.dumps(models.many_sensors(300)))
    records = _simulated(streamdbn.load_model(wide), 1000, seed, _RECORDS // 10)
    yield Shape("300 sensors on one variable", records, {"model": str(wide)})


def _through_operator(shape, values):
    """µs a record, and the posterior records. A caller has no keys to pass, so the entity is read from the message."""
    sections = workloads.NESTED if shape.encode is _as_nested else shape.sections or {}
    operator = streamdbn.Operator({"model": workloads.model_path("fleet"), "time": {"slice": "1m"}, **sections})
    blocks, began = [], time.perf_counter()
    for start in range(0, len(values), _BATCH):
        blocks += operator.process(values[start : start + _BATCH]).blocks
    seconds = time.perf_counter() - began
    assert operator.counts["accepted"] > 0.85 * len(values), shape.label
    return seconds / len(values) * 1e6, [record for block in blocks for record in block.records()]


def _through_worker(broker, directory, app, shape, values, expected):
    """CPU µs a record, from joining the group until the last posterior is written."""
    source = f"{app}.in"
    for topic in (source, f"{app}.out"):
        broker.create(topic, shape.partitions)
    keys = (record["entity"] for record in shape.records)
    broker.send(source, zip(keys, values, strict=True), queue_buffering_max_messages=len(values), linger_ms=50)
    with programs.running(programs.STREAMDBN, broker, directory, source, app, **shape.sections or {}) as process:
        wait_for(process.has_started, 200, process.log.read_text)
        before = process.cpu_seconds()
        seconds = throughput.drain(broker, process, app, len(expected))[-1, 1] - before
        wait_for(lambda: broker.committed(app, source) == broker.offsets(source), 60, "the last commit")
    assert sorted(message.value() for message in broker.stream(f"{app}.out")) == sorted(expected), shape.label
    broker.admin.delete_topics([f"{app}.out"])[f"{app}.out"].result()
    return seconds / len(values) * 1e6


def measure(broker, directory, seed):
    rows = []
    for shape in _shapes(directory, seed):
        values = list(map(shape.encode, shape.records))
        own, expected = _through_operator(shape, values)
        worker = _through_worker(broker, directory, f"shape-{len(rows)}", shape, values, expected)
        rows.append([shape.label, f"{worker:.1f}", f"{own:.1f}"])
        print(rows[-1], flush=True)
    return table(["µs a record", "The worker's CPU", "`Operator.process`"], rows)
