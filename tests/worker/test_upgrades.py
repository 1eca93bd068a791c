"""What a worker checks at start, and what a change of model or config does to stored state."""

import json

import msgspec
import pytest
import yaml

import streamdbn
from tests.support import models, unrolled
from tests.support.broker import ROOT, wait_for
from tests.support.deployment import command

CURRENT = {"parents": ["duty"], "gaussian": {"mean": [10, 20], "sd": 4}}
HISTORY = [{"temperature": 62.0 + t} for t in range(8)]


def records(evidence, start=0):
    return [
        (b"p", json.dumps({"time": 1_700_000_040 + 60 * t, **found}).encode())
        for t, found in enumerate(evidence, start)
    ]


@pytest.fixture
def used(app):
    app.send(records(HISTORY))
    worker = app.start()
    app.wait_until_done()
    worker.stop()
    return app


def test_a_new_sensor_keeps_every_history_even_with_afresh_left_on(used):
    spec = models.pump(current=CURRENT)
    used.configure(spec)
    used.send(records([{"current": 18.0}], start=8))
    used.start("--afresh")
    used.wait_until_done()
    before, after = used.posteriors()[-2:]
    assert before["model"] != after["model"]
    unrolled.assert_close(after["posterior"], unrolled.posterior(spec, [*HISTORY, {"current": 18}], ["duty", "health"]))


def test_changes_that_spoil_the_state_are_refused_until_told_to_start_afresh(used):
    used.configure(time={"slice": "5m"})
    assert "`time.slice` was 1m and is now 5m" in used.refusal()
    assert command("check", used.config).returncode == 2
    used.configure(input={"entity": "asset"})
    assert "re-keying has been turned on, so a fresh start reads the input from its beginning" in used.refusal()
    used.configure()
    used.broker.widen(used.input, 5)
    assert "had 3 partitions and now has 5" in used.refusal()
    spec = models.pump(health={"states": ["fine", "worn", "failed"]})
    used.configure(spec)
    used.start("--afresh").wait_until_ready(5).stop()
    used.send(records([{"temperature": 61.0}], start=8))
    used.start()
    used.wait_until_done()
    *old, new = used.posteriors()
    assert len(old) == 8
    unrolled.assert_close(new["posterior"], unrolled.posterior(spec, [{"temperature": 61}], ["health"]))


def test_a_worker_does_not_read_rows_from_a_newer_model_than_its_own(app):
    old = app.start().wait_until_ready(3)
    app.configure(models.pump(current=CURRENT))
    new = app.start()
    wait_for(lambda: new.partitions() and new.metric("commits_total"), 240, app.logs)
    new.stop()
    assert old.wait(120) == 2
    assert "Another worker has stored state" in old.log


@pytest.mark.parametrize(
    ("topic", "settings", "message"),
    [
        ("changelog", {"partitions": 3}, "cleanup.policy=delete, so Kafka would delete stored state"),
        ("changelog", {"partitions": 2, "cleanup_policy": "compact"}, "has 2 partitions"),
        ("output", {"cleanup_policy": "compact"}, "is compacted"),
        ("input", {"cleanup_policy": "compact"}, "is compacted"),
        ("input", {"cleanup_policy": "compact,delete"}, "is compacted"),
    ],
)
def test_an_existing_topic_with_the_wrong_settings_is_refused(app, topic, settings, message):
    app.broker.create(getattr(app, topic), **settings)
    assert message in app.refusal()
    assert message in app.check(status=2)


def test_state_that_cannot_fit_in_a_message_is_refused_at_start(app):
    app.configure(models.ladder(17))
    log = app.refusal()
    assert "One entity's state can take 4,3" in log  # the checkpoint and its fallback
    assert "The largest clique holds x0" in log


def test_check_shows_how_input_would_be_read_and_writes_nothing(app):
    app.broker.create(app.input, 2)
    good = b'{"time": 1700000040, "temperature": 61, "humidity": 3}'
    app.broker.send(
        app.input, [{"key": b"p7", "value": value, "partition": k % 2} for k, value in enumerate([good, good, b"{"])]
    )
    before, result = set(app.broker.topics()), command("check", app.config)
    assert result.returncode == 0, result.stderr
    assert all(
        part in result.stdout
        for part in ['"health":{"ok":0.99', "2 would be accepted", "1 malformed", f"{app.output}: missing"]
    )
    assert all(part in result.stderr for part in ["'p7' in 0, 1", "'humidity'"])
    assert set(app.broker.topics()) == before


def test_a_damaged_row_ends_the_worker_and_its_record_is_not_skipped(used):
    used.broker.send(used.changelog, used.addressed([(b"p", b"\x01damaged")]))
    before = used.broker.committed(used.app, used.input)
    used.send(records([{"temperature": 61.0}], start=8))
    assert "The stored state of the entity 'p' is damaged" in used.refusal()
    assert used.broker.committed(used.app, used.input) == before
    assert len(used.posteriors()) == 8


def test_a_changelog_in_format_1_still_opens(app):
    sample = ROOT / "tests/tracking/format1"
    snapshot = msgspec.msgpack.decode((sample / "state.bin").read_bytes()[20:])
    manifest = b'{"descriptor":%s,"input":"%s","partitions":1,"generation":0}' % (
        snapshot["descriptor"],
        app.input.encode(),
    )
    stored = [(b"\xffmanifest", manifest), (b"\xffpositions", b'[["%s",0,10]]' % app.input.encode())]
    app.partitions = 1
    app.configure(**yaml.safe_load((sample / "config.yaml").read_text()) | {"model": str(sample / "model.yaml")})
    for topic, messages in [
        (f"{app.app}-descriptor", stored[:1]),
        (app.changelog, [*stored, *snapshot["rows"].items()]),
    ]:
        app.broker.create(topic, cleanup_policy="compact")
        app.broker.send(topic, messages)
    history, following = ((sample / f"{name}.jsonl").read_bytes().splitlines() for name in ("history", "following"))
    app.send((json.loads(line)["entity"].encode(), line) for line in history + following)
    app.start()
    app.wait_until_done()
    operator = streamdbn.Operator(sample / "config.yaml", (sample / "state.bin").read_bytes())
    for found, expected in zip(app.posteriors(), operator.process(following).posteriors, strict=True):
        unrolled.assert_close(found, expected)
