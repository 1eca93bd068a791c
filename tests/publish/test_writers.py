"""Every writer against the JSON records, and against a filter worked by hand for the digits that JSON leaves out."""

import copy
import csv
import io
import json
import math
import pickle
from datetime import datetime

import avro.io
import avro.schema
import polars as pl
import pytest

import streamdbn
from streamdbn.cli.posterior_files import writing_posteriors
from streamdbn.config import build_config
from streamdbn.publish import posterior_tables
from streamdbn.publish.avro_posteriors import AvroEncoder
from streamdbn.publish.json_posteriors import Encoder
from tests.support.gaussian_networks import drifting
from tests.support.registry import Registry

T = 1767261600
KAFKA = {"brokers": "localhost:9092", "app": "pump", "input": "in", "output": "out"}
MODEL = {
    "name": "coin",
    "variables": {
        "health": {
            "states": ["ok", "failed"],
            "parents": ["health@t-1"],
            "table": [[0.9, 0.1], [0.0, 1.0]],
            "initial": {"table": [0.7, 0.3]},
        },
        "noise": {"states": ["low", "high"], "parents": ["health"], "table": [[0.8, 0.2], [0.3, 0.7]]},
    },
}
DRIFTING = drifting()["variables"]
DRIFTING["reading"]["parents"].append("health")
FORECASTS = {
    "*": {"variable": "health", "ahead": 3},
    "soon": {"variable": "health", "reaches": "failed", "within": 9},
    "life": {"variable": "health", "until": "failed"},
    "never": {"variable": "health", "until": "ok"},
}
CASES = {
    "plain": {},
    "steps": {"time": {"slice": "step"}},
    "fractions of a second": {"time": {"slice": "250ms", "offset": "1ms"}},
    "restarts": {"time": {"slice": "1m", "max_gap": 2}},
    "everything": {"publish": {"smooth": 1}, "forecasts": FORECASTS, "surprise": True},
    "an alert's columns before the smoothed ones": {
        "publish": {"smooth": 2},
        "alerts": {"bad": {"when": "health=failed", "raise": 0.5}},
    },
    "no variables": {"publish": {"variables": [], "smooth": 1}, "forecasts": FORECASTS},
    "continuous variables": {
        "model": streamdbn.build_model({"variables": MODEL["variables"] | DRIFTING}),
        "publish": {"variables": ["level", "health"], "smooth": 1, "expected": ["reading", "level"]},
        "surprise": {"stuck": 2, "sensors": ["noise", "reading"]},
        "forecasts": {
            "value": {"variable": "level", "ahead": 3},
            "over": {"variable": "level", "ahead": 3, "above": 1},
            "life": {"variable": "level", "until_above": 1, "cap": 9},
        },
    },
}


@pytest.fixture
def registry():
    with Registry() as server:
        yield server


def run(sections, registry=None):
    if registry:
        sections = sections | {"kafka": KAFKA, "avro": {"registry": f"http://127.0.0.1:{registry.server_port}"}}
    config = build_config({"model": streamdbn.build_model(MODEL), "time": {"slice": "1m"}} | sections)
    times = [T + 60 * k if config.time.slice else k for k in (0, 1, 2, 3, 9)]
    readings = {"noise": "high", "reading": 0.5}
    records = [{"entity": entity, "time": time, **readings} for time in times for entity in ("p1", 'p"ü')]
    output = streamdbn.Operator(config).process(records, T + 3600)
    assert len(output.entities) == len(records)
    return config, output


def as_table(config, outputs, path):
    with writing_posteriors(config, path, None, [], live=False) as write:
        for output in outputs:
            write(output)
    return pl.read_csv(path) if path.suffix == ".csv" else pl.read_parquet(path)


def as_avro(config, output, registry):
    encoder = AvroEncoder(config)
    reader = avro.io.DatumReader(avro.schema.parse(registry.registered["/subjects/out-value/versions"]["schema"]))
    messages = [message for part in output.parts for message in encoder.encode(part)]
    assert {message[:5] for message in messages} == {b"\0\0\0\1\x2c"}
    return [reader.read(avro.io.BinaryDecoder(io.BytesIO(message[5:]))) for message in messages]


def leaves(value, path=()):
    if not isinstance(value, dict):
        return {path: value}
    return {inner: leaf for key, each in value.items() for inner, leaf in leaves(each, (*path, key)).items()}


def column_name(path):
    match path:
        case ("posterior", variable, "mean" | "sd" as moment):
            return f"{variable}.{moment}"
        case ("posterior", variable, state):
            return f"{variable}={state}"
        case ("smoothed", "slice"):
            return "smoothed_slice"
        case ("smoothed", *rest):
            return f"smoothed {column_name(rest)}"
    return ".".join(path)


def with_parsed_time(record):
    time = record["time"]
    return record | {"time": datetime.fromisoformat(time) if isinstance(time, str) else time}


def assert_same(found, wanted):
    for key, value in wanted.items():
        assert found[key] == (pytest.approx(value, rel=1e-11, abs=0) if isinstance(value, float) else value), key
    assert not any(found[key] for key in found.keys() - wanted.keys())


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("case", CASES)
def test_a_table_holds_what_the_json_records_hold(tmp_path, case, name):
    config, output = run(CASES[case])
    rows = as_table(config, [output], tmp_path / name).to_dicts()
    for row, record in zip(rows, output.posteriors, strict=True):
        wanted = record if name == "out.csv" else with_parsed_time(record)
        assert_same(row, {column_name(path): value for path, value in leaves(wanted).items()})


@pytest.mark.parametrize("case", CASES)
def test_avro_holds_what_the_json_records_hold(registry, case):
    config, output = run(CASES[case], registry)
    for found, record in zip(as_avro(config, output, registry), output.posteriors, strict=True):
        assert_same(leaves(found), leaves(with_parsed_time(record)))


def test_avro_and_tables_keep_the_digits_that_json_rounds_away(tmp_path, registry):
    config, output = run({}, registry)
    evidence = 0.7 * 0.2 + 0.3 * 0.7
    exact = pytest.approx(math.log(evidence), rel=1e-14, abs=0)
    assert output.posteriors[0]["log_likelihood"] != exact
    assert as_avro(config, output, registry)[0]["log_likelihood"] == exact
    for name in ("out.csv", "out.parquet"):
        assert as_table(config, [output], tmp_path / name)["log_likelihood"][0] == exact


def test_no_json_is_written_unless_it_is_asked_for(tmp_path, registry, monkeypatch):
    monkeypatch.delattr(Encoder, "write")
    config, output = run({}, registry)
    assert len(as_avro(config, output, registry)) == len(as_table(config, [output], tmp_path / "out.csv")) == 10


def test_an_output_is_unchanged_by_later_records_and_can_be_pickled():
    def outputs(read):
        operator = streamdbn.Operator({"model": streamdbn.build_model(MODEL), "time": {"slice": "step"}})
        return [read(operator.process({"entity": f"p{k % 2}", "time": k, "noise": "high"})) for k in range(4)]

    read_later = pickle.loads(pickle.dumps(outputs(lambda output: output)))
    assert [output.lines for output in read_later] == outputs(lambda output: output.lines)


def test_each_record_has_its_own_approximate_flag(tmp_path, registry):
    config, output = run({"inference": {"approximate": "linkages"}}, registry)
    flags = [k % 3 == 0 for k in range(10)]
    output.parts[0].approximate[:] = flags
    assert [json.loads(line).get("approximate", False) for line in output.lines.splitlines()] == flags
    assert [record["approximate"] for record in as_avro(config, output, registry)] == flags
    assert as_table(config, [output], tmp_path / "out.parquet")["approximate"].to_list() == flags


def test_a_table_with_no_rows_has_its_columns(tmp_path):
    config, output = run(CASES["everything"])
    full = as_table(config, [output], tmp_path / "full.parquet")
    assert as_table(config, [], tmp_path / "empty.parquet").schema == full.schema
    as_table(config, [], tmp_path / "empty.csv")
    assert list(csv.reader((tmp_path / "empty.csv").read_text().splitlines())) == [full.columns]


def test_parquet_in_many_parts_keeps_its_rows_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(posterior_tables, "_PART_BYTES", 1000)
    config, output = run({})
    outputs = [copy.deepcopy(output) for _ in range(12)]
    for number, each in enumerate(outputs):
        each.parts[0].slices[:] = number
    assert as_table(config, outputs, tmp_path / "out.parquet")["slice"].to_list() == [k // 10 for k in range(120)]
