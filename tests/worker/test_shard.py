"""A partition's logic and re-keying, on the driver."""

import asyncio
import json

import faust
import pytest

import streamdbn
from streamdbn.tracking.stored.store import EntityStore
from streamdbn.worker.kafka.table import add_table
from tests.support.deployment import DECISIONS, stream
from tests.support.driver import START, Driver

QUIET = {"time": {"slice": "1s"}, "alerts": {"quiet": {"when": "silent", "after": "10s"}}}
REKEYED = {"input": {"entity": "asset"}}
FLEET = [f"p{k}" for k in range(12)]


def by_entity(records):
    return sorted(records, key=lambda record: record["entity"])


def report(app, seconds, fleet=FLEET):
    """Each machine sends a reading every second."""
    for _ in range(seconds):
        for entity in fleet:
            app.send(entity, {"asset": entity, "time": app.now, "temperature": 60})
        app.advance(1)


def firing(app):
    return sorted(event["entity"] for event in app.events() if event["state"] == "firing")


@pytest.mark.slow
@pytest.mark.parametrize("step", [40, 400])
def test_shards_that_crash_publish_what_one_operator_does(step):
    messages = stream(1, 1200, 20)
    app = Driver(partitions=3, workers=2, **DECISIONS)
    app.now += 86_400
    for start in range(0, len(messages), step):
        for key, value in messages[start : start + step]:
            app.send(key, value)
        app.run()
        if start % 400 < step:
            app.crash()
    operator = streamdbn.Operator(app.config)
    expected = operator.process([value for _, value in messages])
    assert by_entity(app.posteriors()) == by_entity(expected.posteriors) != []
    assert by_entity(app.events()) == by_entity(expected.alerts) != []
    assert len(app.rejections()) == len(expected.rejected) > 0


def test_the_faust_table_has_the_changelogs_row_for_each_key():
    app = Driver(partitions=3)
    report(app, 2)
    app.send("p3", {"time": app.now, "delete": True})
    app.run()
    stored = {record.key: record.value for record in app.records("app-trees-changelog")}
    rows = EntityStore.of({key: value for key, value in stored.items() if value}).rows
    assert set(rows) == set(FLEET) - {"p3"}

    async def look():
        table = add_table(faust.App("app", loop=asyncio.get_running_loop()))
        assert isinstance(table.data, faust.stores.base.Store)
        for source, shard in app.workers[0].shards.items():
            table.data.partitions[source.partition] = shard.operator.store
        assert dict(table.items()) == {entity: table[entity] for entity in table} == rows
        assert len(table) == len(rows)
        assert "p3" not in table
        with pytest.raises(TypeError, match="only in a partition's transactions"):
            table.data["p3"] = b"row"

    asyncio.run(look())


@pytest.mark.slow
@pytest.mark.parametrize("sections", [{}, REKEYED], ids=["keyed", "re-keyed"])
def test_time_behind_an_open_transaction_is_nobodys_silence(sections):
    app = Driver(partitions=2, workers=2, **QUIET, **sections)
    report(app, 5)
    app.open_transaction(0)
    app.open_transaction(1)
    report(app, 40)
    assert firing(app) == []
    app.end_transactions()
    report(app, 3)
    assert firing(app) == []
    assert len(app.posteriors()) == 48 * len(FLEET)
    app.advance(20)
    assert firing(app) == sorted(FLEET)


def test_silence_is_timed_again_after_the_groups_offsets_in_a_quiet_input_expire():
    app = Driver(time={"slice": "1s"}, alerts={"quiet": {"when": "silent", "after": "1m"}}, **REKEYED)
    report(app, 5)
    app.advance(10)
    app.kafka.group.clear()
    app.now += 600
    app.advance(70)
    assert firing(app) == sorted(FLEET)


def test_silence_is_still_timed_when_some_transaction_is_always_open():
    app = Driver(**QUIET)
    report(app, 5)
    for _ in range(20):
        app.end_transactions()
        app.open_transaction()
        app.advance(1)
    assert firing(app) == sorted(FLEET)


def test_records_behind_an_open_transaction_are_not_made_late_by_rekeying():
    app = Driver(partitions=2, **REKEYED)
    app.open_transaction(1)
    for minute in range(100):
        app.send(None, {"asset": "p7", "time": START - 6000 + 60 * minute, "temperature": 60}, minute % 2)
    app.advance(30)
    app.end_transactions()
    app.advance(6)
    assert len(app.posteriors()) == 100


HINDRANCES = {
    "only rejected messages": lambda second: b"{",
    "a clock that says 2000": lambda second: {"asset": "old", "time": 946_684_800 + second, "temperature": 60},
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("hindrance", HINDRANCES)
@pytest.mark.parametrize("count", [600, 12_000])
def test_a_source_that_has_caught_up_holds_a_backlog_for_idle_wait_at_most(hindrance, count):
    app = Driver(partitions=2, kafka={"idle_wait": "5s"}, **REKEYED)
    for k in range(count):
        app.send(None, {"asset": f"p{k % 100}", "time": START - 86_400 + 60 * (k // 100), "temperature": 60}, 0)
    for second in range(5):
        app.send(None, HINDRANCES[hindrance](second), 1)
        app.advance(1)
    assert sum(record["entity"] != "old" for record in app.posteriors()) == count


def test_a_device_in_the_future_is_held_for_idle_wait_at_most():
    app = Driver(partitions=2, **REKEYED)
    for _ in range(6):
        app.send(None, {"asset": "right", "time": app.now - 7200, "temperature": 60}, 0)
        app.send(None, {"asset": "ahead", "time": app.now, "temperature": 60}, 1)
        app.advance(1)
    assert any(json.loads(record.value)["entity"] == "ahead" for record in app.records("app-rekeyed"))


@pytest.mark.parametrize(
    "fault", [{"temperature": "hot"}, {"time": "never"}, {"time": START + 10**9}, {"temperature": None}]
)
def test_a_machine_whose_every_record_is_rejected_before_rekeying_fires_silent(fault):
    app = Driver(partitions=2, **QUIET, **REKEYED)
    for _ in range(20):
        for _ in range(2):
            app.send(None, {"asset": "broken", "time": app.now, "temperature": 60} | fault)
        report(app, 1)
    assert firing(app) == ["broken"]
    assert len(app.rejections()) == 40
    assert [record.key for record in app.records("app-rekeyed") if not record.value] == [b"broken"] * 20
    assert len(app.posteriors()) == 20 * len(FLEET)


def test_no_notice_of_a_rejection_is_sent_without_an_alert_of_silence():
    app = Driver(**REKEYED)
    app.send(None, {"asset": "broken", "time": app.now, "temperature": "hot"})
    app.advance(6)
    assert len(app.rejections()) == 1
    assert app.records("app-rekeyed") == []


def test_the_trickles_of_many_partitions_are_one_batch_though_together_they_exceed_a_partitions_allowance():
    app = Driver(partitions=8)
    app.run()
    (worker,) = app.workers
    worker.context.pacer.size = 1000
    batches = []
    worker.context.processor.observer = lambda trackers, outcome: batches.append((len(trackers), len(outcome.rows)))
    for number in range(600):
        app.send(f"p{number}", {"time": START, "temperature": 61})
    app.step()
    assert batches == [(8, 600)]
    assert len(app.posteriors()) == 600
