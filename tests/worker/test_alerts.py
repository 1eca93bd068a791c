"""Alerts, deletion and thinning through Apache Kafka."""

import json
import time
from operator import itemgetter

from tests.support.broker import wait_for
from tests.support.deployment import DECISIONS, PATIENCE, Deployment, command, stream


def reading(entity, when, **fields):
    return entity.encode(), json.dumps({"entity": entity, "time": when, "temperature": 60, **fields}).encode()


def test_events_are_the_same_as_in_replay_across_kills_and_duplicates(broker, tmp_path):
    messages = [*stream(3, 3000, 100), reading("e7", 1_700_100_000, delete=True)]
    with Deployment(broker, tmp_path, **DECISIONS) as app:
        app.send(messages[:1500])
        worker = app.start()
        app.wait_until_done()
        app.send(messages[1400:2200])
        worker.kill()
        app.send(messages[2200:])
        app.start()
        app.assert_same_as_replay()
        assert len({event["id"] for event in app.events()}) == len(app.events()) > 100
        rows = {message.key(): message.value() for message in app.committed(app.changelog)}
        assert rows[b"e7"] is None and rows[b"e8"]


def test_a_backlog_reports_only_the_entity_that_stopped(broker, tmp_path):
    names = [f"e{k}" for k in range(30)]
    messages = [reading(e, 1_700_000_040 + 60 * t) for t in range(90) for e in names if e != "e3" or not 9 < t < 50]
    messages.insert(700, reading("e5", 1_750_000_000))
    with Deployment(broker, tmp_path, alerts={"quiet": {"when": "silent", "after": "10m"}}) as app:
        app.send(messages)
        app.start()
        app.wait_until_done()
        (app.directory / "input.jsonl").write_bytes(b"\n".join(value for _, value in messages))
        command("replay", app.config, app.directory / "input.jsonl", "--alerts", tmp_path / "alerts.jsonl")
        assert app.events() == list(map(json.loads, (tmp_path / "alerts.jsonl").read_text().splitlines()))
        assert list(map(itemgetter("entity", "state"), app.events())) == [("e3", "firing"), ("e3", "resolved")]


def test_an_outage_is_not_silence_but_a_quiet_entity_is_reported_and_published(broker, tmp_path):
    sections = {"alerts": {"quiet": {"when": "silent", "after": "8s"}}, "publish": {"when": "slice", "wait": "1s"}}
    with Deployment(broker, tmp_path, partitions=1, time={"slice": "1s"}, **sections) as app:
        app.send([reading(entity, time.time()) for entity in "abcdz"])
        worker = app.start()
        wait_for(lambda: broker.partitions(app.output) and len(app.posteriors()) == 5, PATIENCE, app.logs)
        worker.stop()
        time.sleep(9)
        app.start().wait_until_ready()

        def one_more_round():
            app.send([reading(entity, time.time()) for entity in "abcd"])
            return app.events()

        assert not app.events()
        wait_for(one_more_round, PATIENCE, app.logs)
        assert list(map(itemgetter("entity", "state"), app.events())) == [("z", "firing")]
        wait_for(lambda: len(app.events()) == 5, PATIENCE, app.logs)


def test_firing_alerts_are_resolved_when_the_config_no_longer_has_any(broker, tmp_path):
    with Deployment(broker, tmp_path, **DECISIONS | {"alerts": {"failing": {"when": "soon", "raise": 0.5}}}) as app:
        app.send([reading("p7", 1_700_000_040 + 60 * t, temperature=95) for t in range(5)])
        worker = app.start()
        app.wait_until_done()
        worker.stop()
        app.configure()
        app.start()
        wait_for(lambda: len(app.events()) == 2, PATIENCE, app.logs)
        assert [event["state"] for event in app.events()] == ["firing", "resolved"]
