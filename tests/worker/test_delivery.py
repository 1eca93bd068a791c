"""The worker on Apache Kafka, against `replay` of the same stream."""

import json
import signal
import time

import pytest
import yaml
from confluent_kafka import TopicPartition
from confluent_kafka.admin import ConfigResource

from tests.support import conformance
from tests.support.broker import wait_for
from tests.support.deployment import PATIENCE, stream
from tests.support.places import DATA


@pytest.mark.parametrize("case", ["clock", "conflicts", "underflow", "fleet", "random20"])
def test_conformance_through_kafka(app, case):
    folder = DATA / "conformance" / case
    app.configure(**yaml.safe_load((folder / "config.yaml").read_text()) | {"model": str(folder / "model.yaml")})
    lines = (folder / "records.jsonl").read_bytes().splitlines()
    messages = app.addressed((json.loads(line)["entity"].encode(), line) for line in lines)
    app.send((message["key"], message["value"]) for message in messages)
    app.start()
    app.wait_until_done()
    numbers = [[k for k, message in enumerate(messages, 1) if message["partition"] == p] for p in range(app.partitions)]
    rejections = [
        (numbers[each["source"]["partition"]][each["source"]["offset"]], each["reason"]) for each in app.rejections()
    ]
    conformance.check(folder, app.posteriors(), sorted(rejections))


def test_a_worker_killed_in_mid_stream_resumes_with_nothing_lost_or_repeated(app):
    messages = stream(1, 9000, 300)
    for start in range(0, 9000, 3000):
        worker = app.start().wait_until_ready(3)
        app.send(messages[start : start + 1500])
        wait_for(lambda: worker.metric("records_total") > 0, PATIENCE, app.logs)  # noqa: B023
        worker.kill()
        app.send(messages[start + 1500 : start + 3000])
    app.start()
    assert app.assert_same_as_replay() > 3000


def test_a_trickle_with_bursts_and_a_stop_gives_what_replay_gives(app):
    messages, producer = app.addressed(stream(3, 3000, 20)), app.broker.producer(linger_ms=0)
    worker = app.start().wait_until_ready(3)
    for k, message in enumerate(messages):
        producer.produce(app.input, **message)
        if k % 1000 < 200:
            producer.flush()
        if k == 2100:
            worker.stop()
    assert producer.flush(60) == 0
    app.start()
    assert app.assert_same_as_replay() > 1000


def test_topics_are_created_with_the_right_policies_and_messages_carry_the_time_of_sending(app):
    app.start().wait_until_ready(3)
    began = time.time()
    app.broker.send(app.input, [{"key": b"p", "value": b'{"temperature": 61}', "timestamp": 1_700_000_040_000}])
    app.wait_until_done()
    policies = {}
    for topic in (app.output, app.rejected, app.changelog):
        (found,) = app.broker.admin.describe_configs([ConfigResource("topic", topic)]).values()
        policies[topic] = (app.broker.partitions(topic), found.result()["cleanup.policy"].value)
    assert policies == {app.output: (3, "delete"), app.rejected: (3, "delete"), app.changelog: (3, "compact")}
    (message,) = app.committed(app.output)
    assert json.loads(message.value())["time"] == "2023-11-14T22:14:00Z"
    assert message.timestamp()[1] >= began * 1000 - 1


def test_bad_records_go_to_the_rejected_topic_and_take_nothing_with_them(app):
    app.partitions = 1
    app.broker.create(app.input, 1, max_message_bytes=5_000_000)
    good = b'{"time": 1700000040, "temperature": 61}'
    bad = [
        (None, good, "no_entity"),
        (b"\xff", good, "no_entity"),
        (b"k" * 2_000_000, good, "no_entity"),
        (b"p", good.replace(b"{", b'{"entity": "q", '), "no_entity"),
        (b"p", None, "malformed"),
        (b"p", b"\x00\xff" * 450_000, "malformed"),
        (b"p", b"[" * 500_000, "malformed"),
        (b"p", b"\x01" * 3_000_000, "too_large"),
        (b"p", good.replace(b"61", b"1e999"), "bad_value"),
        (b"p", good.replace(b"17", b"97"), "bad_time"),
    ]
    app.send([(b"first", good), *((key, value) for key, value, _ in bad), (b"last", good)], message_max_bytes=5_000_000)
    worker = app.start()
    app.wait_until_done()
    assert [record["entity"] for record in app.posteriors()] == ["first", "last"]
    rejections = app.rejections()
    assert [(each["reason"], each["source"]["offset"]) for each in rejections] == [
        (case[2], k) for k, case in enumerate(bad, 1)
    ]
    assert "input.entity" in rejections[0]["message"]
    assert worker.metric('rejections_total{reason="malformed"}') == 3


def test_aborted_and_compressed_input(app):
    messages = stream(2, 1200, 40)
    app.send([])
    for number, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        producer = app.broker.producer(transactional_id=f"{app.app}-source", compression_type=codec)
        producer.init_transactions(60)
        for part, end in [
            (messages[-200:], producer.abort_transaction),
            (messages[300 * number :][:300], producer.commit_transaction),
        ]:
            producer.begin_transaction()
            for message in app.addressed(part):
                producer.produce(app.input, **message)
            producer.flush(60)
            end(60)
    app.start()
    app.assert_same_as_replay()
    assert len(app.committed(app.input)) == 1200


def test_recovery_passes_over_aborted_rows_and_ends_an_open_transaction(app):
    messages = stream(3, 900, 30)
    app.send(messages[:450])
    first = app.start()
    app.wait_until_done()
    first.stop()
    for partition in range(3):
        producer = app.broker.producer(transactional_id=f"{app.app}-{partition}")
        producer.init_transactions(60)
        for abort in (True, False):
            producer.begin_transaction()
            for key in (b"e1", b"e2", b"\xffpositions"):
                producer.produce(app.changelog, b"0", key, partition)
            producer.produce(app.output, b"never committed", b"e1", partition)
            producer.flush(60)
            abort and producer.abort_transaction(60)
    app.send(messages[450:])
    app.start()
    app.assert_same_as_replay()


def test_recovery_from_a_compacted_changelog(app):
    cleaning = {"segment_ms": 100, "min_cleanable_dirty_ratio": 0, "delete_retention_ms": 0}
    app.broker.create(app.changelog, 3, cleanup_policy="compact", **cleaning)
    messages, worker = stream(4, 1500, 10), app.start().wait_until_ready()
    for start in range(0, 1000, 25):
        app.send(messages[start : start + 25])
        time.sleep(0.1)
    app.wait_until_done()
    wait_for(
        lambda: len(app.committed(app.changelog)) < sum(app.broker.offsets(app.changelog)) / 4, PATIENCE, "compaction"
    )
    worker.kill()
    app.send(messages[1000:])
    app.start()
    app.assert_same_as_replay()


def test_input_deleted_before_it_was_read_is_reported_with_its_count(app):
    app.partitions = 1
    app.configure()
    records = [(b"p", b'{"time": %d, "temperature": 61}' % (1_700_000_040 + 60 * t)) for t in range(30)]
    app.send(records[:10])
    first = app.start()
    app.wait_until_done()
    first.stop()
    app.send(records[10:])
    for deletion in app.broker.admin.delete_records([TopicPartition(app.input, 0, 23)]).values():
        deletion.result(30)
    second = app.start()
    app.wait_until_done()
    assert "ERROR INPUT LOST: Kafka deleted 13 records" in second.log
    assert second.metric("lost_records_total") == 13
    assert len(app.posteriors()) == 17


def test_sigterm_commits_and_leaves_the_group_at_once(app):
    app.configure(kafka={"session_timeout": "300s"})
    worker = app.start().wait_until_ready()
    app.send(stream(5, 600, 20))
    wait_for(lambda: worker.metric("records_total") == sum(app.broker.offsets(app.input)), PATIENCE, app.logs)
    worker.stop()
    assert app.broker.committed(app.app, app.input) == app.broker.offsets(app.input)
    assert app.broker.admin.describe_consumer_groups([app.app])[app.app].result(30).members == []
    app.assert_same_as_replay()


def test_a_paused_worker_is_fenced_and_a_kept_partition_is_not_read_again(app):
    messages, sleeper = stream(6, 1500, 50), app.start().wait_until_ready(3)
    app.send(messages[:500])
    app.wait_until_done()
    other = app.start()
    wait_for(lambda: other.partitions() and sleeper.partitions(), PATIENCE, app.logs)
    assert sleeper.metric("recovery_seconds_count") == 3
    sleeper.send_signal(signal.SIGSTOP)
    app.send(messages[500:1000])
    other.wait_until_ready(3)
    app.wait_until_done()
    written = len(app.posteriors())
    sleeper.send_signal(signal.SIGCONT)
    wait_for(
        lambda: other.partitions() and sleeper.partitions() and sleeper.metric("recovery_seconds_count") > 3,
        PATIENCE,
        app.logs,
    )
    assert len(app.posteriors()) == written
    app.send(messages[1000:])
    app.assert_same_as_replay()


@pytest.mark.parametrize("topic", ["input", "output", "changelog"])
def test_a_deleted_topic_ends_the_worker(app, topic):
    worker, name = app.start().wait_until_ready(), getattr(app, topic)
    app.broker.admin.delete_topics([name])[name].result(30)
    assert worker.wait(PATIENCE) == 1
    assert f"The topic {name} has been deleted" in worker.log


def test_idle_entities_expire_but_one_wrong_time_expires_nobody(app):
    def reading(entity, minute):
        return entity.encode(), b'{"time": %d, "temperature": 61}' % (1_700_000_040 + 60 * minute)

    app.partitions = 1
    app.configure(time={"slice": "1m", "expire": "1h"})
    worker, live = app.start().wait_until_ready(), [f"live{k}" for k in range(5)]
    app.send(
        [reading(entity, 0) for entity in ["idle", "behind", *live]]
        + [reading("wrong", 500_000 + k) for k in range(40)]
    )
    app.wait_until_done()
    assert worker.metric("entities") == 8
    app.send([reading("behind", 1), *(reading(entity, minute) for minute in range(30, 91, 30) for entity in live)])
    app.wait_until_done()
    worker.stop()
    worker = app.start().wait_until_ready()
    assert worker.metric("entities") == 7
    assert [worker.http(f"/entities/{entity}")[0] for entity in ("idle", "behind", "live0")] == [404, 200, 200]


@pytest.mark.parametrize("codec", ["lz4", "zstd", "gzip"])
def test_compressed_output_and_state_are_read_back_whole(app, codec):
    app.configure(kafka={"compression": codec})
    messages = stream(7, 1200, 40)
    app.send(messages[:600])
    first = app.start()
    app.wait_until_done()
    first.stop()
    app.send(messages[600:])
    app.start()
    app.assert_same_as_replay()
    stored = sum(path.stat().st_size for path in (app.broker.directory / "data").glob(f"{app.output}-*/*.log"))
    assert stored < sum(len(message.value()) for message in app.committed(app.output)) / 2
