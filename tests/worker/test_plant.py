"""The plant tutorial, from its three files to a retrained model under a live worker."""

import json
import shutil
import subprocess
import sys
from itertools import pairwise

import polars as pl
import yaml

from streamdbn.documents import merged
from tests.learning.test_tutorials import blocks
from tests.support.deployment import command
from tests.support.places import ROOT


def follow(script, directory):
    shell = f'set -e; streamdbn() {{ PYTHONPATH="{ROOT}" "{sys.executable}" -m streamdbn "$@"; }}\n{script}'
    result = subprocess.run(["sh", "-c", shell], cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def messages(directory, start, end):
    """Of those days: the readings, and the work orders."""
    during = pl.col("time").is_between(pl.lit(start), pl.lit(end))
    readings = pl.read_csv(directory / "telemetry.csv").filter(during).sort("time").to_dicts()
    events = pl.read_csv(directory / "events.csv").filter(during).sort("time")
    orders = events.select(asset="entity", closed="time", part="component").to_dicts()
    return [json.dumps(each).encode() for each in readings], [json.dumps(each).encode() for each in orders]


def standing(posteriors, since):
    return {(each["entity"], each["time"]): each["forecast"] for each in posteriors if each["time"] >= since}


def firing(events):
    last = {(event["alert"], event["entity"]): event["state"] for event in events if "failing" in event["alert"]}
    return {key for key, state in last.items() if state == "firing"}


def test_a_plant_goes_from_three_files_through_a_live_worker_to_retraining(app):
    directory = app.directory
    shutil.copytree(ROOT / "tests/data/plant", directory, dirs_exist_ok=True)
    making, _, retraining = blocks("plant.md", "sh")
    follow(making, directory)

    topics = [app.input, f"{app.app}.work-orders"]
    kafka = {"brokers": app.broker.address, "app": app.app, "input": topics, "output": app.output}
    app.config = directory / "plant/config.yaml"
    config = merged(yaml.safe_load(app.config.read_text()), yaml.safe_load(blocks("plant.md", "yaml")[0]))
    app.config.write_text(yaml.safe_dump(merged(config, {"kafka": kafka | {"session_timeout": "3s"}})))
    for topic in topics:
        app.broker.create(topic, app.partitions)

    def send(topic, values):
        app.broker.send(topic, [{"value": value, "partition": 0} for value in values])
        app.wait_until_rekeyed([topic])

    tables = ["--events", directory / "past-events.csv", "--attributes", directory / "attributes.csv"]
    result = command("backfill", app.config, directory / "past.csv", *tables)
    assert result.returncode == 0, result.stderr
    worker = app.start()
    resolved_by_orders = set()
    for start, end in pairwise(["2026-06-01", "2026-06-11", "2026-06-21", "2026-07-01"]):
        readings, orders = messages(directory, start, end)
        send(topics[0], readings)
        before_the_orders = firing(app.events())
        send(topics[1], orders)  # each up to ten days late
        resolved_by_orders |= before_the_orders - firing(app.events())
    assert resolved_by_orders

    defined = next(line for line in making.splitlines() if line.startswith("before()"))
    said = follow(f"{defined}\n{retraining}", directory)
    assert "refused" not in said
    assert "from the running model" in said
    assert "Against plant@" in said

    replayed = command("replay", app.config, directory / "past.csv", *tables, "--alerts", directory / "alerts.jsonl")
    expected = standing(map(json.loads, replayed.stdout.splitlines()), "2026-06")
    assert standing(app.posteriors(), "2026-06") == expected
    assert len(expected) > 4000
    still_firing = firing(map(json.loads, (directory / "alerts.jsonl").read_text().splitlines()))
    assert firing(app.events()) == still_firing
    assert still_firing

    worker.stop()
    shutil.copy(directory / "plant/new.yaml", directory / "plant/model.yaml")
    app.start()
    send(topics[0], messages(directory, "2026-07-01", "2026-07-02")[0])
    newest = {each["entity"]: each for each in app.posteriors()}
    assert len({each["model"] for each in app.posteriors()}) == 2
    for alert, entity in still_firing:
        assert newest[entity]["forecast"][alert.replace("failing", "fails_soon")] > 0.1
    assert {each["reason"] for each in app.rejections()} <= {"no_evidence"}
