"""Streams of other shapes than the headline's, through `Operator.process`, which is the worker's path less Kafka."""

import io
import json
import time

import fastavro
import msgspec
import numpy as np

import streamdbn
from benchmarks import workloads
from benchmarks.pages import table
from streamdbn.config import build_config
from streamdbn.records.simulation import Simulation
from tests.support import models
from tests.support.registry import Registry, record_of

_RECORDS, _BATCH = 200_000, 4096


def _simulated(model, entities, seed, count=_RECORDS, missing=0.0):
    config = build_config({"model": model, "time": {"slice": "1m"}})
    return [
        json.loads(value)
        for chunk in Simulation(config, entities, count // entities, seed, missing).chunks()
        for value in chunk.values
    ]


def _as_avro(schema, record):
    fastavro.schemaless_writer(out := io.BytesIO(), schema, record)
    return b"\0\0\0\0\1" + out.getvalue()


def _streams(seed):
    """Yields a label, a model, more config, and records."""
    fleet, random = streamdbn.load_model(workloads.model_path("fleet")), np.random.default_rng(seed)
    plain, lone = _simulated(fleet, 10_000, seed), _simulated(fleet, 1, seed, 40_000)
    tenth = random.random(len(plain)) < 0.1

    def frame(record):
        return {"entity": record["entity"], "time": record["time"]}

    yield "10,000 entities in turn", fleet, {}, plain
    yield (
        "Every time different",
        fleet,
        {},
        [r | {"time": f"{r['time'][:17]}{k % 59_000 / 1000:06.3f}Z"} for k, r in enumerate(plain[:-10_000])],
    )
    yield "One entity", fleet, {}, lone
    yield (
        "One hot key with half the records",
        fleet,
        {},
        [record for pair in zip(lone, plain, strict=False) for record in pair],
    )
    yield (
        "One sensor in each record",
        fleet,
        {},
        [frame(r) | {name: r[name]} for r in _simulated(fleet, 2500, seed, 25_000) for name in fleet.sensors],
    )
    yield "30% of readings missing", fleet, {}, _simulated(fleet, 10_000, seed, missing=0.3)
    yield "10% out of order", fleet, {}, [plain[k] for k in np.argsort(np.arange(len(plain)) + 25_000 * tenth)]
    yield "10% rejected", fleet, {}, [r | {"y0": "broken"} if bad else r for r, bad in zip(plain, tenth, strict=True)]
    yield "A hidden state observed", fleet, {}, [r | {"seal": f"s{k % 3}"} for k, r in enumerate(plain)]
    soft = {"likelihood": {"s0": 0.2, "s1": 0.7, "s2": 0.1}}
    yield "Soft evidence in each record", fleet, {}, [r | {"seal": soft} for r in plain]
    yield "Nested, with an `input` mapping", fleet, workloads.NESTED, list(map(workloads.as_nested, plain))
    schema = record_of(entity="string", time="string", **dict.fromkeys(fleet.sensors, "double"))
    with Registry() as registry:
        registry.hold(1, schema)
        avro = {"avro": {"registry": f"http://127.0.0.1:{registry.server_port}"}}
        yield "Avro", fleet, avro, [_as_avro(fastavro.parse_schema(schema), record) for record in plain]
    yield "One forecast and two alerts", fleet, workloads.DECIDING, plain
    life = {"variable": "motor", "until": "s2", "cap": 125}
    yield "A forecast of remaining life", fleet, {"forecasts": {"life": life}}, plain
    yield "Surprise", fleet, {"surprise": True}, plain
    yield "An alert of silence", fleet, {"alerts": {"quiet": {"when": "silent", "after": "5m"}}}, plain
    yield "`publish.smooth: 2`", fleet, {"publish": {"smooth": 2}}, plain
    wide = streamdbn.build_model(models.many_sensors(300))
    yield "300 sensors on one variable", wide, {}, _simulated(wide, 1000, seed, 10_000)


def measure(seed):
    rows = []
    for label, model, sections, records in _streams(seed):
        lines, best = [r if isinstance(r, bytes) else msgspec.json.encode(r) for r in records], np.inf
        for _ in range(2):
            operator, began = (
                streamdbn.Operator({"model": model, "time": {"slice": "1m"}, **sections}),
                time.perf_counter(),
            )
            for start in range(0, len(lines), _BATCH):
                operator.process(lines[start : start + _BATCH])
            best = min(best, time.perf_counter() - began)
            assert operator.counts["accepted"] > 0.85 * len(lines), label
        rows.append([label, f"{best / len(lines) * 1e6:.1f}"])
        print(rows[-1], flush=True)
    return table(["Stream", "µs a record"], rows)
