"""What `init` writes, on Apache Kafka."""

import json

import polars as pl
import yaml

from tests.support.telemetry import Plant, Pumps, changed


def test_each_machines_own_normal_outlives_a_killed_worker_to_the_byte(app, tmp_path):
    pumps = Pumps(differ=10, missing=0.05)
    Plant(tmp_path, pumps.fleet(8, 500))
    written = yaml.safe_load((tmp_path / "config.yaml").read_text())
    del written["kafka"], written["alerts"]["silent"]
    app.configure(**written | {"model": str(tmp_path / "model.yaml")})
    later = changed(pumps.fleet(6, 400, seed=1), "heat", 12, 100, 400).sort("time", maintain_order=True)
    later = later.with_columns(pl.col("time").dt.epoch("s"))
    messages = [(record["entity"].encode(), json.dumps(record).encode()) for record in later.iter_rows(named=True)]
    worker = app.start().wait_until_ready(3)
    app.send(messages[:1000])
    app.wait_until_done()
    app.send(messages[1000:1500])
    worker.kill()
    app.send(messages[1500:])
    app.start()
    assert app.assert_same_as_replay() == len(messages)
    assert [(event["entity"], event["state"]) for event in app.events()] == [("p0", "firing")]
