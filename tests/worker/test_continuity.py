"""What happens to an app's topics and producers behind its back, on Apache Kafka."""

import json
import signal
import time

import pytest
from confluent_kafka import IsolationLevel

from tests.support.broker import Broker, wait_for
from tests.support.deployment import PATIENCE, Deployment, command

FLEET = [f"p{k}" for k in range(12)]
REKEYED = {"input": {"entity": "asset"}, "kafka": {"idle_wait": "200ms"}}


def readings(minutes):
    return [
        (name.encode(), json.dumps({"entity": name, "asset": name, "time": 1_700_000_040 + 60 * t, "temperature": 60}))
        for t in minutes
        for name in FLEET
    ]


def wait_for_posteriors(app, count):
    wait_for(lambda: len(app.posteriors()) >= count, PATIENCE, app.logs)


def used(app, **sections):
    """A worker that has published two slices of the fleet."""
    app.configure(**sections)
    app.send(readings(range(2)))
    worker = app.start().wait_until_ready()
    wait_for_posteriors(app, 2 * len(FLEET))
    return worker


def make_again(app, topic, **settings):
    app.broker.delete(topic)
    app.broker.create(topic, app.partitions, **settings)


def forget_topic_ids(app):
    """Leaves the manifests as release 0.1.0 wrote them."""
    topic = f"{app.app}-descriptor"
    stored = json.loads({each.key(): each.value() for each in app.committed(topic)}[b"\xffmanifest"])
    manifest = json.dumps({key: stored[key] for key in ("descriptor", "input", "partitions", "generation")})
    app.broker.send(topic, [(b"\xffmanifest", manifest)])
    copies = [{"key": b"\xffmanifest", "value": manifest, "partition": k} for k in range(app.partitions)]
    app.broker.send(app.changelog, copies)


@pytest.mark.parametrize("sections", [{}, REKEYED], ids=["keyed", "re-keyed"])
def test_an_input_that_was_made_again_is_refused_and_then_read_whole(app, sections):
    used(app, **sections).stop()
    make_again(app, app.input)
    app.send(readings(range(10, 15)))
    assert f"{app.input} was recreated" in app.refusal(status=1)
    assert f"{app.input} was recreated" in app.check(status=1)
    app.start("--afresh")
    wait_for_posteriors(app, 7 * len(FLEET))


def test_a_rekeying_topic_that_was_made_again_is_refused(app):
    used(app, **REKEYED).stop()
    make_again(app, f"{app.app}-rekeyed")
    assert f"The topic {app.app}-rekeyed was recreated" in app.refusal(status=1)


def test_an_input_that_is_shorter_than_the_position_is_refused_without_topic_ids(app):
    used(app).stop()
    forget_topic_ids(app)
    make_again(app, app.input)
    assert "but this app has read it up to" in app.check(status=1)
    assert "but this app has read it up to" in app.refusal(status=1)


@pytest.mark.parametrize("sections", [{}, REKEYED], ids=["keyed", "re-keyed"])
def test_a_running_worker_publishes_nothing_from_an_input_that_was_made_again(app, sections):
    worker = used(app, **sections | {"kafka": {"session_timeout": "60s", "idle_wait": "200ms"}})
    worker.send_signal(signal.SIGSTOP)
    make_again(app, app.input)
    app.send(readings(range(10, 15)))
    worker.send_signal(signal.SIGCONT)
    assert worker.wait(60) == 1
    assert f"The topic {app.input} has been deleted and made again" in worker.log
    assert len(app.posteriors()) == 2 * len(FLEET)


@pytest.mark.parametrize("loss", ["deleted", "made again", "made again with no topic ids", "with the descriptor"])
def test_a_lost_changelog_is_refused_and_a_fresh_start_repeats_nothing(app, loss):
    used(app).stop()
    if loss == "made again with no topic ids":
        forget_topic_ids(app)
    if loss == "with the descriptor":
        app.broker.delete(f"{app.app}-descriptor")
    app.broker.delete(app.changelog)
    if loss.startswith("made again"):
        app.broker.create(app.changelog, app.partitions, cleanup_policy="compact")
    assert "The stored state has been lost" in app.refusal()
    assert "The stored state has been lost" in app.check(status=2)
    app.send(readings([2]))
    app.start("--afresh").wait_until_ready()
    app.wait_until_done()
    assert len(app.posteriors()) == 3 * len(FLEET)
    assert "can be kept" in app.check(status=0)


def test_a_lost_descriptor_is_taken_from_the_changelog(app):
    used(app).stop()
    app.broker.delete(f"{app.app}-descriptor")
    app.configure(time={"slice": "5m"})
    assert "`time.slice` was 1m and is now 5m" in app.check(status=2)
    app.configure()
    app.send(readings([2]))
    app.start()
    assert app.assert_same_as_replay() == 3 * len(FLEET)


@pytest.mark.parametrize("step", ["die after begin_transaction", "die before commit_transaction"])
def test_a_crash_in_the_first_commit_is_not_taken_for_loss(app, step):
    app.send(readings(range(2)))
    worker = app.start(module="tests.support.sabotage")
    worker.trigger.write_text(step)
    assert worker.wait(PATIENCE) == -signal.SIGKILL
    app.start()
    assert app.assert_same_as_replay() == 2 * len(FLEET)


def test_the_apps_topics_have_the_inputs_replication(java, tmp_path):
    with (
        Broker(tmp_path / "first") as broker,
        Broker(tmp_path / "second", beside=broker),
        Deployment(broker, tmp_path, **REKEYED) as app,
    ):
        broker.create(app.input, 3, replication=2)
        broker.create(app.changelog, 3, replication=1, cleanup_policy="compact")
        assert f"{app.changelog} has 1 replica and the input has 2" in app.check(status=2)
        assert f"{app.changelog} has 1 replica and the input has 2" in app.refusal()
        app.configure(input=REKEYED["input"], kafka={"replication": 1})
        app.check(status=0)
        app.configure(**REKEYED)
        broker.delete(app.changelog)
        app.start().wait_until_ready()
        own = [topic for name, topic in broker.topics().items() if name.startswith(app.app)]
        assert len(own) == 8
        assert {len(partition.replicas) for topic in own for partition in topic.partitions.values()} == {2}


@pytest.mark.parametrize("sections", [{}, REKEYED], ids=["keyed", "re-keyed"])
def test_somebodys_open_transaction_shows_as_lag_and_not_as_silence(app, sections):
    def report():
        app.send((name.encode(), json.dumps({"asset": name, "time": time.time(), "temperature": 60})) for name in FLEET)

    app.partitions = 1
    app.configure(time={"slice": "1s"}, alerts={"quiet": {"when": "silent", "after": "6s"}}, **sections)
    worker = app.start().wait_until_ready()
    other = app.broker.producer(transactional_id=f"{app.app}-other")
    other.init_transactions(60)
    report()
    other.begin_transaction()
    other.produce(app.input, b"{}", b"other")
    other.flush(60)
    for _ in range(10):
        report()
        time.sleep(1)
    assert app.events() == []
    assert worker.metric("rekey_lag_records" if sections else "lag_records") > 10 * len(FLEET)
    other.abort_transaction(60)
    wait_for(lambda: len(app.events()) == len(FLEET), PATIENCE, app.logs)


def published_and_replayed(app, messages):
    replayed = command("replay", app.config, "-", input="\n".join(value for _, value in messages))
    return {message.value().decode() for message in app.committed(app.output)}, set(replayed.stdout.splitlines())


@pytest.mark.parametrize("backlog", [False, True], ids=["two running workers", "a backlog"])
def test_a_change_of_partitioner_publishes_nothing_wrong_and_loses_nothing_silently(app, backlog):
    app.broker.create(app.input, 3)
    before, after = readings(range(3)), readings(range(3, 6))
    app.broker.send(app.input, before, partitioner="murmur2_random")
    if not backlog:
        workers = [app.start(), app.start()]
        wait_for(lambda: all(worker.partitions() for worker in workers), PATIENCE, app.logs)
        app.wait_until_done()
    app.broker.send(app.input, after, partitioner="fnv1a_random")
    if backlog:
        app.start()
    app.wait_until_done(isolation_level=IsolationLevel.READ_UNCOMMITTED)
    published, right = published_and_replayed(app, before + after)
    assert published < right
    assert [each["reason"] for each in app.rejections()] == ["misplaced"] * len(right - published)
    assert len(published) >= len(before)


def test_partitions_added_under_a_running_worker_end_it_with_nothing_wrong_published(app):
    worker = used(app)
    app.broker.widen(app.input, 5)
    app.partitions = 5
    app.send(readings(range(2, 4)))
    assert worker.wait(60) == 1
    assert "now has 5 partitions" in worker.log
    published, right = published_and_replayed(app, readings(range(4)))
    assert published <= right
    assert app.rejections() == []
