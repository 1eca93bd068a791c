"""The other ways in which users call the product."""

import json
import time

import polars
import yaml

import streamdbn
from benchmarks import features, workloads
from benchmarks.commands import timed
from benchmarks.pages import table
from benchmarks.timing import best_time
from tests.support import models


def _commands(config, directory, seed):
    small, large = directory / "small.jsonl", directory / "large.jsonl"
    timed("simulate", config, "--entities", 10, "--slices", 10, "--seed", seed, "-o", small)
    rows = [["`--help`", f"{min(timed('--help') for _ in range(3)):.2f} s"]]
    rows.append(["`replay`, 100 records", f"{min(timed('replay', config, small) for _ in range(3)):.2f} s"])
    seconds = timed("simulate", config, "--entities", 10_000, "--slices", 100, "--seed", seed, "-o", large)
    rows.append(["`simulate`, 1,000,000 records", f"{seconds:.1f} s"])
    frame = polars.read_ndjson(large)
    frame.write_csv(large.with_suffix(".csv"))
    frame.write_parquet(large.with_suffix(".parquet"))
    for suffix, name in [(".jsonl", "JSON Lines"), (".csv", "CSV"), (".parquet", "Parquet")]:
        seconds = min(timed("replay", config, large.with_suffix(suffix)) for _ in range(2))
        rows.append([f"`replay`, 1,000,000 records of {name}", f"{seconds:.1f} s"])
    wide = directory / "wide.json"
    wide.write_text(json.dumps(models.deep_slice(1000, seed)))
    rows.append(["`inspect`, another model with 1,000 variables in a slice", f"{timed('inspect', wide):.1f} s"])
    seconds, _ = best_time(streamdbn.Operator, {"model": wide, "time": {"slice": "step"}})
    return [*rows, ["Making an `Operator` for that", f"{seconds:.1f} s"]]


def _learning(config, directory, seed):
    evidence, truth, labelled = (directory / name for name in ("history.jsonl", "truth.jsonl", "labelled.parquet"))
    structure, learner = yaml.safe_load(workloads.model_path("fleet").read_text()), directory / "learner.json"
    structure["variables"] = {name: own | {"learn": True} for name, own in structure["variables"].items()}
    learn = {"iterations": 10, "tolerance": 0, "restarts": 1}
    learner.write_text(json.dumps({"model": structure, "time": {"slice": "1m"}, "learn": learn}))
    seconds = []
    for entities in (1000, 10_000):
        size = ("--entities", entities, "--slices", 100)
        timed("simulate", config, *size, "--seed", seed, "-o", evidence, "--truth", truth)
        labels = polars.read_ndjson(truth)["states"].struct.unnest()
        polars.read_ndjson(evidence).hstack(labels).write_parquet(labelled)
        seconds.append([timed("fit", learner, evidence), timed("evaluate", config, labelled)])
    return [
        [f"{label}, 100,000 records, then 1,000,000", f"{small:.1f} s, {large:.1f} s"]
        for label, small, large in zip(["`fit`, 10 iterations", "`evaluate`"], *seconds, strict=True)
    ]


def _library(config, directory, seed):
    model = streamdbn.load_config(config).model
    engine, readings = streamdbn.Engine(model), workloads.readings(model, 320, 500, seed)
    rows = [
        [
            f"`Engine.{method.__name__}`, 320 entities",
            f"{best_time(method, readings)[0] / 160_000 * 1e6:.2f} µs a slice",
        ]
        for method in (engine.smooth, engine.most_likely)
    ]
    with (directory / "large.jsonl").open("rb") as file:
        lines = [next(file) for _ in range(100_000)]
    seconds, _ = best_time(lambda: streamdbn.Operator(config).process(lines))
    rows.append(["`Operator.process`, 100,000 JSON records at once", f"{seconds / len(lines) * 1e6:.1f} µs a record"])
    operator, began = streamdbn.Operator(config), time.perf_counter()
    for line in lines[:5000]:
        operator.process(line)
    rows.append(
        ["`Operator.process`, one record at a time", f"{(time.perf_counter() - began) / 5000 * 1e6:.0f} µs a record"]
    )
    entity = json.loads(lines[0])["entity"]
    rows.append(
        [
            "An on-demand query on a fresh tree",
            f"{best_time(lambda: operator.tree(entity).posterior('motor'))[0] * 1e3:.1f} ms",
        ]
    )
    return rows


def measure(directory, seed):
    config = directory / "interfaces.json"
    config.write_text(json.dumps({"model": str(workloads.model_path("fleet")), "time": {"slice": "1m"}}))
    rows = [row for part in (_commands, _learning, _library) for row in part(config, directory, seed)]
    return table(["On fleet.yaml", "Time"], rows) + "\n\n" + features.measure(directory, seed)
