"""Re-keying by several workers, on the driver."""

import json
import random

import pytest
from aiokafka import TopicPartition

import streamdbn
from streamdbn.durations import SECOND
from streamdbn.worker.changelog import POSITIONS, encode_positions
from streamdbn.worker.rekeying import headers, moves
from tests.support import memory_kafka, models
from tests.support.driver import START, Driver

REKEYED = {"input": {"entity": "asset"}}
PAST = START - 30 * 86_400
RENAMED = models.pump(health={"states": ["fine", "worn", "failed"]})


def by_entity(records):
    return sorted(records, key=lambda record: record["entity"])


def history(minutes, entities=5, first=0):
    return [
        {"asset": f"p{k}", "time": PAST + 60 * minute + k, "temperature": 60 + (minute + k) % 7}
        for minute in range(first, first + minutes)
        for k in range(entities)
    ]


def scatter(app, records, choose, weights=(20, 8, 3, 1)):
    for record in records:
        app.send(None, record, choose.choices(range(len(weights)), weights)[0])


def expected(app, records):
    return by_entity(streamdbn.Operator(app.config).process(records).posteriors)


def kinds(app):
    return [record.headers[0][0] for record in app.records("app-rekeyed")]


def assert_settled(app):
    """Nothing is left waiting, and nothing more is written."""
    for topic in ("in", "app-rekeyed"):
        for number in range(app.kafka.topics[topic].partitions):
            assert app.kafka.group[topic, number] == app.kafka.end(TopicPartition(topic, number))
    app.advance(12)
    written = len(app.records("app-watermarks")), len(kinds(app))
    app.advance(12)
    assert (len(app.records("app-watermarks")), len(kinds(app))) == written


@pytest.fixture
def small_fetches(monkeypatch):
    monkeypatch.setattr(memory_kafka, "_FETCHED_RECORDS", 90)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("room", [10**9, 40_000])
@pytest.mark.parametrize("seed", range(6))
def test_a_backlog_is_applied_once_and_in_order_through_crashes_and_rebalances(seed, room, small_fetches, monkeypatch):
    monkeypatch.setattr(moves, "_MOST_HELD_BYTES", room)
    choose = random.Random(seed)
    app = Driver(partitions=4, workers=3, **REKEYED)
    records = history(600)
    scatter(app, records, choose)
    app.step()
    for _ in range(200):
        app.step(choose.choices(range(3), [6, 3, 1])[0])
        if choose.random() < 0.06:
            app.reassign(choose.randrange(4), choose.randrange(3))
        if choose.random() < 0.02:
            app.crash()
            app.step()
    app.advance(12)
    assert headers.HELD in kinds(app)
    assert app.rejections() == []
    assert by_entity(app.posteriors()) == expected(app, records)
    assert_settled(app)


def test_a_mover_holds_only_so_much_while_another_is_paused(small_fetches, monkeypatch):
    monkeypatch.setattr(moves, "_MOST_HELD_BYTES", 100_000)
    app = Driver(partitions=2, workers=2, **REKEYED)
    records = history(600)
    scatter(app, records, random.Random(0), [1, 1])
    for _ in range(5):
        app.step()
    before = kinds(app).count(headers.HELD)
    for _ in range(40):
        app.now += 1
        app.step(0)
    assert 0 < kinds(app).count(headers.HELD) - before < 400
    app.advance(12)
    assert by_entity(app.posteriors()) == expected(app, records)


def test_an_idle_source_whose_worker_stops_is_awaited():
    app = Driver(partitions=2, workers=2, **REKEYED)
    app.advance(8)
    records = history(200, entities=1)
    scatter(app, records, random.Random(0), [1, 1])
    for _ in range(30):
        app.now += 1
        app.step(0)
    app.advance(12)
    assert by_entity(app.posteriors()) == expected(app, records)


@pytest.mark.parametrize("weights", [(1, 1), (1, 0)], ids=["both busy", "one idle"])
def test_live_records_are_not_held_and_few_reports_are_written(weights):
    app = Driver(partitions=2, workers=2, **REKEYED)
    choose = random.Random(0)

    def live(seconds):
        for _ in range(seconds):
            scatter(app, [{"asset": f"p{k}", "time": app.now, "temperature": 60} for k in range(6)], choose, weights)
            app.advance(1)

    live(10)
    moved = len(kinds(app))
    reports = len(app.records("app-watermarks"))
    live(90)
    assert kinds(app)[moved:].count(headers.FREE) > 0
    assert len(kinds(app)) - moved == 90 * 6
    assert len(app.posteriors()) == 100 * 6
    assert len(app.records("app-watermarks")) - reports <= 8


def test_one_worker_holds_nothing_and_reports_nothing():
    app = Driver(partitions=4, **REKEYED)
    scatter(app, history(100), random.Random(0))
    app.advance(6)
    assert kinds(app) == [headers.FREE] * 500
    assert app.records("app-watermarks") == []


@pytest.mark.parametrize("workers", [1, 2])
def test_positions_and_records_that_an_earlier_release_stored_carry_over(workers):
    app = Driver(partitions=4, workers=workers, **REKEYED)
    scatter(app, history(20), random.Random(0))
    positions = {TopicPartition("in", k): app.kafka.end(TopicPartition("in", k)) for k in range(4)}
    app.kafka.append(TopicPartition("app-trees-changelog", 0), POSITIONS, encode_positions(positions))
    origin = {"topic": "in", "partition": 3, "offset": 1}
    for minute, health in enumerate(["worn", "ok"]):
        value = json.dumps({"entity": "old", "time": PAST + 60 * minute, "health": health}).encode()
        header = ("streamdbn.source", json.dumps(origin).encode())
        app.kafka.append(TopicPartition("app-rekeyed", 1), b"old", value, [header])
    for first in (20, 40):
        scatter(app, history(20, first=first), random.Random(first))
        app.advance(12)
        app.crash()
    new = [record for record in app.posteriors() if record["entity"] != "old"]
    assert by_entity(new) == expected(app, history(40, first=20))
    assert [(each["reason"], each["source"]) for each in app.rejections()] == [("impossible", origin)]


def stopped_in_a_backlog(records):
    app = Driver(partitions=4, workers=2, **REKEYED)
    scatter(app, records, random.Random(0))
    for _ in range(14):
        app.step()
    assert 0 < len(app.posteriors()) < kinds(app).count(headers.HELD)
    return app


def slices_of(posteriors):
    return sorted((record["entity"], record["slice"]) for record in posteriors)


def test_a_rebuild_in_the_middle_of_a_backlog_publishes_each_record_once(small_fetches):
    records = history(400)
    app = stopped_in_a_backlog(records)
    before = app.posteriors()
    app.rebuild(RENAMED)
    app.advance(12)
    published = {(record["entity"], record["time"]) for record in before}
    rest = [each for each in expected(app, records) if (each["entity"], each["time"]) not in published]
    assert by_entity([each for each in app.posteriors() if "fine" in each["posterior"]["health"]]) == rest
    assert len(app.posteriors()) == len(records)


@pytest.mark.parametrize("second", ["rebuild", "afresh"])
def test_held_records_are_published_once_whatever_interrupts_a_rebuild(second, small_fetches, monkeypatch):
    records = history(400)
    app = stopped_in_a_backlog(records)
    monkeypatch.setattr(memory_kafka, "_FETCHED_RECORDS", 10)
    app.rebuild(RENAMED)
    app.step()
    assert any(shard.left_to_rebuild for worker in app.workers for shard in worker.shards.values())
    monkeypatch.setattr(memory_kafka, "_FETCHED_RECORDS", 90)
    if second == "rebuild":
        app.rebuild(RENAMED)
    else:
        app.crash(afresh=True)
    app.advance(12)
    assert slices_of(app.posteriors()) == slices_of(expected(app, records))


@pytest.mark.parametrize("deleted_share", [0.2, 0.5, 0.8, 0.95])
def test_a_rebuild_after_retention_publishes_each_record_that_is_left_once(deleted_share, small_fetches, caplog):
    records = history(400)
    app = stopped_in_a_backlog(records)
    deleted = []
    for number in range(4):
        partition = TopicPartition("app-rekeyed", number)
        start = app.kafka.starts[partition] = int(deleted_share * app.kafka.group.get(partition, 0))
        deleted += [json.loads(record.value) for record in app.kafka.logs[partition][:start] if record.value]
    lost = {(each["entity"], each["time"] // (60 * SECOND)) for each in deleted} - set(slices_of(app.posteriors()))
    app.rebuild(RENAMED)
    app.advance(12)
    assert slices_of(app.posteriors()) == [each for each in slices_of(expected(app, records)) if each not in lost]
    assert ("INPUT LOST" in caplog.text) == bool(lost)


def test_a_rejection_after_the_move_names_its_message_though_it_was_held():
    app = Driver(partitions=2, workers=2, **REKEYED)
    app.send(None, {"asset": "p7", "time": PAST, "health": "worn"}, 0)
    app.send(None, {"asset": "p7", "time": PAST + 6000, "health": "ok"}, 1)
    app.advance(12)
    assert headers.HELD in kinds(app)
    assert [each["source"] for each in app.rejections()] == [{"topic": "in", "partition": 1, "offset": 0}]


def test_held_records_that_no_mover_knows_of_are_released():
    app = Driver(**REKEYED)
    name, column = headers.Headers([TopicPartition("gone", 0)]).held([0], [0], [1e6 * PAST])
    value = json.dumps({"time": PAST, "temperature": 60}).encode()
    app.kafka.append(TopicPartition("app-rekeyed", 0), b"p7", value, [(name, column.tolist()[0])])
    app.advance(3)
    assert app.posteriors() == []
    app.advance(12)
    assert len(app.posteriors()) == 1


def test_a_worker_reports_the_lag_of_its_own_sources_alone():
    def reported(worker):
        return len(app.workers[worker].context.metrics.unrouted.collect()[0].samples)

    app = Driver(partitions=2, workers=2, **REKEYED)
    app.advance(1)
    assert (reported(0), reported(1)) == (1, 1)
    app.reassign(0, worker=1)
    app.advance(1)
    assert (reported(0), reported(1)) == (0, 2)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("shift", [20 * 86_400, -3650 * 86_400])
@pytest.mark.parametrize("length", [1, 300])
def test_a_burst_of_wrong_times_in_one_movers_source_disturbs_nobody(shift, length, small_fetches):
    app = Driver(partitions=2, workers=2, **REKEYED)
    choose = random.Random(0)
    scatter(app, history(200), choose, [1, 1])
    for _ in range(length):
        app.send(None, {"asset": "wrong", "time": PAST + shift, "temperature": 60}, 0)
    scatter(app, history(400, first=200), choose, [1, 1])
    app.advance(12)
    right = [record for record in app.posteriors() if record["entity"] != "wrong"]
    assert by_entity(right) == expected(app, history(600))
    assert_settled(app)


def test_a_device_in_the_future_waits_for_another_mover_for_idle_wait_and_then_holds_nobody_up():
    app = Driver(partitions=2, workers=2, **REKEYED)
    for _ in range(8):
        app.send(None, {"asset": "right", "time": app.now - 7200, "temperature": 60}, 0)
        app.send(None, {"asset": "ahead", "time": app.now, "temperature": 60}, 1)
        app.advance(1)
    assert len(app.posteriors()) == 16


def test_steps_are_merged_by_their_kafka_timestamps():
    app = Driver(partitions=2, workers=2, time={"slice": "step"}, **REKEYED)
    records = [{"asset": "p7", "time": step, "temperature": 60 + step % 5} for step in range(300)]
    choose = random.Random(0)
    for record in records:
        app.now += 1
        scatter(app, [record], choose, [5, 1])
    app.advance(12)
    assert app.posteriors() == expected(app, records)
    assert_settled(app)


def test_an_input_partition_that_is_added_is_read_by_one_mover_from_its_start():
    app = Driver(partitions=2, workers=2, **REKEYED)
    scatter(app, history(50), random.Random(0), [1, 1])
    app.advance(12)
    app.kafka.create("in", 3)
    for worker in app.workers:
        worker.context.topics["in"] = app.kafka.topics["in"]
    scatter(app, history(50, first=50), random.Random(0), [1, 1, 1])
    app.advance(12)
    assert by_entity(app.posteriors()) == expected(app, history(100))
