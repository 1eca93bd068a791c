"""`replay` at ten times the records, the entities or the sensors."""

import json

from benchmarks import workloads
from benchmarks.commands import run_command
from benchmarks.pages import table
from tests.support import models


def _replay(directory, model, entities, slices, seed):
    config, evidence = directory / "growth.json", directory / "growth.jsonl"
    config.write_text(json.dumps({"model": str(model), "time": {"slice": "1m"}}))
    run_command("simulate", config, "--entities", entities, "--slices", slices, "--seed", seed, "-o", evidence)
    return run_command("replay", config, evidence)


def _with_sensors(directory, count):
    path = directory / f"sensors{count}.json"
    path.write_text(json.dumps(models.many_sensors(count)))
    return path


def measure(directory, seed):
    fleet = workloads.model_path("fleet")
    _replay(directory, fleet, 10, 10, seed)
    pairs = {
        "500,000 records, then 5,000,000, of 1,000 entities": [(fleet, 1000, slices) for slices in (500, 5000)],
        "50,000 entities, then 500,000, of 10 slices": [(fleet, entities, 10) for entities in (50_000, 500_000)],
        "100 sensors, then 1,000, in 50,000 records": [(_with_sensors(directory, n), 1000, 50) for n in (100, 1000)],
    }
    rows = []
    for label, pair in pairs.items():
        small, large = (_replay(directory, *job, seed) for job in pair)
        memory = f"{small.peak_bytes / 1e6:,.0f} MB, {large.peak_bytes / 1e6:,.0f} MB"
        rows.append([label, f"{small.seconds:.1f} s, {large.seconds:.1f} s", memory])
        print(rows[-1], flush=True)
    return table(["`replay`", "Time", "Peak memory"], rows)
