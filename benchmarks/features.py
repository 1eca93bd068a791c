"""Each feature through `replay` and `Operator.process`, for a small fleet and for one ten times as large.

python -m benchmarks.features
"""

import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import yaml

import streamdbn
from benchmarks import workloads
from benchmarks.commands import timed
from benchmarks.pages import table
from streamdbn.config import build_config
from streamdbn.simulation import Simulation

_FLEETS = (100, 1000)  # machines
_SLICES = 200
_BATCH = 1000  # records in each call of `process`
_OUTAGE = range(50, 110)  # the slices that are uploaded late
_UPLOADED_AT = 150
_RENEWED_EVERY = 40  # slices


def _in_order(by_slice):
    return by_slice


def _with_upload(by_slice):
    """Every machine is cut off for an hour, and later sends that hour at once."""
    live = [records for number, records in enumerate(by_slice[:_UPLOADED_AT]) if number not in _OUTAGE]
    return [*live, *(by_slice[number] for number in _OUTAGE), *by_slice[_UPLOADED_AT:]]


def _with_renewals(by_slice):
    def renewed(number, records):
        due = range(number % _RENEWED_EVERY, len(records), _RENEWED_EVERY)
        return [record[:-1] + b',"reset":"motor"}' if k in due else record for k, record in enumerate(records)]

    return [renewed(number, records) for number, records in enumerate(by_slice)]


class Feature(NamedTuple):
    label: str
    config: dict
    arrange: Callable = _in_order  # takes and gives a list of each slice's records


def _features(directory):
    model = yaml.safe_load(workloads.model_path("fleet").read_text())
    plain = {"model": str(workloads.model_path("fleet")), "time": {"slice": "1m"}}
    sensors = [name for name, variable in model["variables"].items() if "student_t" in variable]
    own = {"limits": [1.8, 0.83, 0.8, 0.4], "bias": 0.7, "spread": 0.3, "stuck": 10}
    normal = {"together": [0.56, 0.21], "sensors": dict.fromkeys(sensors, own)}
    unusual = {"unusual": {"when": "surprise", "raise": 1.5, "clear": 1.05}}
    vibration = yaml.safe_load((workloads.ROOT / "config/vibration.yaml").read_text())
    vibration["model"] = str(workloads.ROOT / "config" / vibration["model"])
    with_parts = directory / "with_parts.json"
    with_parts.write_text(json.dumps(model | {"components": {"motor": ["motor"]}}))
    late = {"time": {"slice": "1m", "reorder": _SLICES}, "file": {"sort": False}}
    return [
        Feature("fleet.yaml", plain),
        Feature("With expected readings", plain | {"publish": {"expected": True}}),
        Feature(
            "With each machine's own normal, and an alert", plain | {"surprise": {"normal": normal}, "alerts": unusual}
        ),
        Feature("With a component, renewed every 40 slices", plain | {"model": str(with_parts)}, _with_renewals),
        Feature("With 30% of the records uploaded late", plain | late, _with_upload),
        Feature("vibration.yaml: continuous state", {key: vibration[key] for key in ("model", "time")}),
        Feature("With its three forecasts and its alert", vibration),
    ]


def _records(feature, machines, seed):
    simulation = Simulation(build_config(feature.config), machines, _SLICES, seed, 0.0)
    records = [record for chunk in simulation.chunks() for record in chunk.values]
    by_slice = [records[start : start + machines] for start in range(0, len(records), machines)]
    return [record for records in feature.arrange(by_slice) for record in records]


def _process(config, records):
    """Seconds, until the posteriors are JSON."""
    operator = streamdbn.Operator(config)
    began = time.perf_counter()
    for start in range(0, len(records), _BATCH):
        output = operator.process(records[start : start + _BATCH])
        assert output.lines is not None and not output.rejected
    assert operator.flush().lines is not None
    return time.perf_counter() - began


def _row(feature, directory, seed):
    config = directory / "feature.json"
    config.write_text(json.dumps(feature.config))
    history = directory / "feature.jsonl"
    _process(config, _records(feature, _FLEETS[0], seed))  # which may compile
    replays = []
    costs = []
    for machines in _FLEETS:
        records = _records(feature, machines, seed)
        history.write_bytes(b"\n".join(records))
        replays.append(f"{timed('replay', config, history):.1f} s")
        costs.append(f"{_process(config, records) / len(records) * 1e6:.1f} µs")
    return [feature.label, ", ".join(replays), ", ".join(costs)]


def measure(directory, seed):
    small, large = (f"{machines * _SLICES:,}" for machines in _FLEETS)
    headings = [f"{small} records, then {large}", "`replay`", f"`Operator.process`, a record, {_BATCH:,} at a time"]
    return table(headings, [_row(feature, directory, seed) for feature in _features(directory)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(measure(Path(folder), seed=0))
