"""A backfilled app goes on as if it had read the history, and publishes only the alerts that are firing."""

import json
import os
import zlib

import polars as pl
import pytest

from streamdbn.errors import ConfigError
from streamdbn.worker.backfill.input import Homes
from streamdbn.worker.kafka.partitioners import Partitioner
from tests.files import test_side_tables as plant
from tests.support import models
from tests.support.deployment import DECISIONS, command, stream
from tests.worker.test_rebuild import by_entity, firing

FLEET = [f"p{k}".encode() for k in range(40)]
BY_CRC = {key: zlib.crc32(key) % 5 for key in FLEET}


def test_an_entity_with_no_input_goes_where_the_others_partitioner_would_put_it():
    homes = Homes(5, {key: BY_CRC[key] for key in FLEET[:20]}, None)
    assert homes.of(FLEET).tolist() == list(BY_CRC.values())


def test_an_entity_with_input_stays_there_under_any_rule():
    own_rule = {key: number % 5 for number, key in enumerate(FLEET)}
    assert Homes(5, own_rule, None).of(FLEET).tolist() == list(own_rule.values())
    assert Homes(5, own_rule, Partitioner.CRC32).of([b"p1", b"new"]).tolist() == [1, zlib.crc32(b"new") % 5]
    with pytest.raises(ConfigError, match=r"'new'.*no usual partitioner"):
        Homes(5, own_rule, None).of([b"new"])


def test_a_partition_is_never_guessed():
    assert Homes(1, {}, None).of(FLEET).tolist() == [0] * len(FLEET)
    with pytest.raises(ConfigError, match="--partitioner java"):
        Homes(5, {}, None).of(FLEET)


def backfill(app, messages, *options, **keywords):
    history = app.directory / "history.jsonl"
    history.write_bytes(b"".join(value + b"\n" for _, value in messages))
    return command("backfill", app.config, history, "--sort", *options, **keywords)


def in_order(messages):
    return sorted(messages, key=lambda message: json.loads(message[1])["time"])


def assert_goes_on_from(app, past, later):
    oracle = models.operator(models.pump(), time={"slice": "1m"}, **DECISIONS)
    events = oracle.process([value for _, value in past]).alerts
    expected = oracle.process([value for _, value in later])
    assert by_entity(app.posteriors()) == by_entity(expected.posteriors) != []
    last = {(event["alert"], event["entity"]): event for event in events}
    wanted = [last[key] for key in firing(events)] + expected.alerts
    assert sorted(app.events(), key=lambda each: each["id"]) == sorted(wanted, key=lambda each: each["id"])
    assert firing(app.events()) == firing(events + expected.alerts)
    assert firing(events)
    assert len(app.rejections()) == len(expected.rejected)


def test_a_backfill_that_was_killed_keeps_workers_out_until_it_is_done_again(app):
    messages = in_order(stream(3, 5000, 40))
    past, later = messages[:4500], messages[4500:]
    app.configure(**DECISIONS)
    assert "--partitioner" in backfill(app, past).stderr

    trigger = app.directory / "trigger"
    trigger.write_text("die after commit_transaction")
    other_fleet = [(key, value.replace(b'"entity": "', b'"entity": "other')) for key, value in past]
    sabotage = {"module": "tests.support.sabotage", "env": os.environ | {"SABOTAGE": str(trigger)}}
    assert backfill(app, other_fleet, "--partitioner", "java", **sabotage).returncode == -9
    assert "run `streamdbn backfill` again" in app.refusal()

    app.send(past[-300:] + later[:100])  # the input overlaps the history, and shows its partitioner
    result = backfill(app, past)
    assert result.returncode == 0, result.stderr
    assert all(part in result.stderr for part in ["% done", "Stored the past of 40 entities", "the app will skip"])
    workers = [app.start(), app.start()]
    app.send(later[100:])
    app.wait_until_done()
    assert_goes_on_from(app, past, later)

    for worker in workers:
        worker.wait_until_ready()
    assert "workers running" in backfill(app, past).stderr
    for worker in workers:
        worker.stop()
    assert "has entities of its own" in backfill(app, past).stderr


def test_a_backfill_places_entities_as_re_keying_will(app):
    messages = in_order(stream(4, 2000, 20))
    past, later = messages[:1700], messages[1700:]
    app.configure(**DECISIONS, input={"entity": "asset"})
    renamed = [(None, value.replace(b'"entity"', b'"asset"')) for _, value in messages]
    assert "Nothing was accepted" in backfill(app, [(None, b'{"asset": "p", "time": "never"}')]).stderr
    result = backfill(app, renamed[:1700])
    assert result.returncode == 0, result.stderr
    app.send(renamed[1700:])
    app.start()
    app.wait_until_rekeyed()
    assert_goes_on_from(app, past, later)


def test_a_backfill_takes_a_plants_events_and_attributes(app):
    app.configure(plant.MODEL, time={"slice": "1d"})
    files = {"telemetry.csv": pl.DataFrame(plant.TELEMETRY).write_csv(), "events.csv": plant.EVENTS}
    for name, text in (files | {"attributes.csv": "entity,make,age\na,B,9\nb,A,2\n"}).items():
        (app.directory / name).write_text(text)
    tables = ["--events", app.directory / "events.csv", "--attributes", app.directory / "attributes.csv"]
    result = command("backfill", app.config, app.directory / "telemetry.csv", *tables, "--partitioner", "librdkafka")
    assert result.returncode == 0, result.stderr
    live = [{"entity": name, "time": "2026-01-20T00:00:00Z", "heat": 1} for name in "ab"]
    app.send((record["entity"].encode(), json.dumps(record).encode()) for record in live)
    app.start()
    app.wait_until_done()
    firsts = [plant.TELEMETRY[0] | {"make": "B", "age": 9}, plant.TELEMETRY[10] | {"make": "A", "age": 2}]
    expected = plant.streamed(plant.TELEMETRY + firsts + plant.RESETS + live)
    found = plant.standing(app.posteriors())
    assert len(found) == 2
    assert found == {key: expected[key] for key in found}
