"""A rebuild gives the state that the new model would have had, and publishes only the alerts that differ."""

import json
from collections import defaultdict

import pytest

import streamdbn
from tests.support import models
from tests.support.broker import wait_for
from tests.support.deployment import DECISIONS, PATIENCE, stream
from tests.support.driver import START, Driver

# Its states mean something else, and it is quicker to think a pump worn.
OTHER = models.pump(
    health={"states": ["fine", "worn", "failed"]},
    temperature={"gaussian": {"mean": [55, 62, 75], "sd": [4, 5, 9]}},
)
MODES = {"keyed": {}, "re-keyed": {"input": {"entity": "asset"}}}


def by_entity(records):
    return sorted(records, key=lambda record: record["entity"])


def firing(events):
    """Also checks that each alert fires and resolves in turn, under ids that are never used twice."""
    assert len({event["id"] for event in events}) == len(events)
    states = defaultdict(lambda: "resolved")
    for event in events:
        assert states[event["alert"], event["entity"]] != event["state"], event
        states[event["alert"], event["entity"]] = event["state"]
    return {key for key, state in states.items() if state == "firing"}


def without_counts(events):
    return by_entity([event | {"id": event["id"].rpartition(":")[0]} for event in events])


def added(after, before):
    seen = {event["id"] for event in before}
    return [event for event in after if event["id"] not in seen]


def send(app, messages):
    for key, value in messages:
        app.send(key, value.replace(b'"entity"', b'"asset"') if app.config.rekeyed else value)


def published_since(app, ends):
    return [
        json.loads(record.value)
        for partition, log in sorted(app.kafka.logs.items())
        if partition.topic == "out"
        for record in log[ends.get(partition, 0) :]
    ]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("crashes", [False, True])
def test_a_rebuilt_app_goes_on_as_if_it_had_always_run_the_new_model(mode, crashes, monkeypatch):
    monkeypatch.setattr("tests.support.memory_kafka._FETCHED_RECORDS", 70)
    messages = stream(1, 1500, 30)
    past, waiting = messages[:1100], messages[1100:]
    app = Driver(partitions=3, workers=2, **DECISIONS, **MODES[mode])
    app.now += 86_400
    send(app, past)
    app.advance(6)
    ends = {partition: len(log) for partition, log in app.kafka.logs.items()}
    before, rejections, offsets = app.events(), app.rejections(), dict(app.kafka.group)

    app.rebuild(OTHER)
    for _ in range(3 if crashes else 0):
        app.step()
        assert all(shard.left_to_rebuild for worker in app.workers for shard in worker.shards.values())
        assert (app.events(), app.kafka.group) == (before, offsets)
        app.crash()
    app.run()

    oracle = models.operator(OTHER, time={"slice": "1m"}, **DECISIONS)
    events = oracle.process([value for _, value in past]).alerts
    assert (published_since(app, ends), app.rejections()) == ([], rejections)
    assert firing(app.events()) == firing(events)
    assert firing(before) & firing(events)
    assert len(added(app.events(), before)) == len(firing(before) ^ firing(events)) > 0

    rebuilt = app.events()
    app.crash()
    send(app, waiting)
    app.advance(6)
    expected = oracle.process([value for _, value in waiting])
    assert by_entity(published_since(app, ends)) == by_entity(expected.posteriors) != []
    assert without_counts(added(app.events(), rebuilt)) == without_counts(expected.alerts) != []
    assert firing(app.events()) == firing(events + expected.alerts)
    stored = {(each, record.key): record.value for each, log in app.kafka.logs.items() for record in log}
    assert not [key for (_, key), value in stored.items() if value and key and key.startswith(b"\xffrebuild")]


@pytest.mark.slow
@pytest.mark.parametrize("second", ["nothing", "rebuild", "afresh"])
def test_input_that_waits_behind_a_rebuild_is_published_once_whatever_interrupts_it(second, monkeypatch):
    monkeypatch.setattr("tests.support.memory_kafka._FETCHED_RECORDS", 70)
    app = Driver(**DECISIONS)
    readings = [{"time": START - 60 * (300 - t), "temperature": 64} for t in range(300)]
    for reading in readings[:250]:
        app.send("p", reading)
    app.run()
    for reading in readings[250:]:
        app.send("p", reading)
    app.rebuild(OTHER)
    app.step()
    if second == "rebuild":
        app.rebuild(OTHER)
    elif second == "afresh":
        app.crash(afresh=True)
    app.run()
    used = readings[250:] if second == "afresh" else readings
    expected = streamdbn.Operator(app.config).process([reading | {"entity": "p"} for reading in used])
    assert len(app.posteriors()) == 300
    assert app.posteriors()[250:] == expected.posteriors[-50:]
    assert firing(app.events()) == firing(expected.alerts)


def test_silence_that_only_the_passing_of_time_showed_is_not_resolved_by_a_rebuild():
    app = Driver(time={"slice": "1s"}, alerts={"quiet": {"when": "silent", "after": "10s"}})
    for _ in range(4):
        for entity in "abc":
            app.send(entity, {"time": app.now, "temperature": 60})
        app.advance(1)
    app.advance(15)
    before = app.events()
    assert len(firing(before)) == 3
    app.rebuild(OTHER)
    app.advance(15)
    assert app.events() == before


HELD_BACK = {
    "a slice": ({"when": "slice"}, range(5)),
    "an upload": ({}, [*range(10), *range(70, 140), *range(10, 40)]),
}


@pytest.mark.parametrize("case", HELD_BACK)
@pytest.mark.parametrize("timed_out", [False, True])
def test_what_a_timer_holds_back_is_published_once_across_a_rebuild(case, timed_out):
    publish, minutes = HELD_BACK[case]

    def slices(rebuilt):
        app = Driver(publish=publish)
        for minute in minutes:
            app.send("p", {"time": START - 60 * (200 - minute), "temperature": 61})
        app.advance(70 if timed_out else 0)
        so_far = len(app.posteriors())
        if rebuilt:
            app.rebuild(OTHER)
        app.advance(70)
        assert (len(app.posteriors()) == so_far) == timed_out
        return [each["slice"] for each in app.posteriors()]

    assert slices(rebuilt=True) == slices(rebuilt=False)


def test_a_refused_model_is_rebuilt_by_two_workers_though_one_is_killed_part_way(app):
    messages = stream(2, 9000, 60)
    past, later = messages[:8000], messages[8000:]
    app.configure(**DECISIONS)
    app.send(past)
    first = app.start()
    app.wait_until_done()
    first.stop()
    old, before = app.posteriors(), app.events()

    app.configure(OTHER, **DECISIONS)
    assert "streamdbn run --rebuild" in app.refusal()
    victim = app.start("--rebuild", module="tests.support.sabotage")
    victim.trigger.write_text("die after commit_transaction")
    assert victim.wait(PATIENCE) == -9
    app.start("--rebuild")
    app.start()
    wait_for(
        lambda: len({k for k in range(3) if f"Partition {k} has been rebuilt" in app.logs()}) == 3, PATIENCE, app.logs
    )
    app.send(later)
    app.wait_until_done()

    oracle = models.operator(OTHER, time={"slice": "1m"}, **DECISIONS)
    events = oracle.process([value for _, value in past]).alerts
    expected = oracle.process([value for _, value in later])
    found = app.posteriors()
    assert [each for each in found if each["model"] == old[0]["model"]] == old
    assert by_entity([each for each in found if each["model"] != old[0]["model"]]) == by_entity(expected.posteriors)
    assert firing(app.events()) == firing(events + expected.alerts)
    assert len(app.events()) == len(before) + len(firing(before) ^ firing(events)) + len(expected.alerts)
