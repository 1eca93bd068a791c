import json
import random
import signal
import time

from confluent_kafka.admin import NewPartitions

from tests.support.broker import wait_for
from tests.support.deployment import PATIENCE, command, lines_by_entity

START = 1_700_000_040


def by_entity(records):
    return sorted(records, key=lambda record: record["entity"])


def test_a_days_backlog_on_two_topics_and_seven_partitions_has_no_late_record_even_across_crashes(app):
    choose, topics = random.Random(0), {f"{app.input}1": 4, f"{app.input}2": 3}
    sensors = dict(zip(topics, [("temperature", 61), ("vibration", 1.2)], strict=True))
    records = [
        (topic, {"asset": f"p{entity}", "time": START + 60 * minute + 2 * entity + k, name: value + choose.random()})
        for minute in range(1440)
        for entity in range(20)
        for k, (topic, (name, value)) in enumerate(sensors.items())
        if k == 0 or minute % 3 == 0
    ]
    for topic, count in topics.items():
        app.broker.create(topic, count)
        # Unkeyed, padded, and spread unevenly, so that equal fetches cover very different stretches of the day.
        own = [json.dumps(record).encode() + b" " * 300 for name, record in records if name == topic]
        app.broker.send(
            topic,
            [{"value": value, "partition": choose.choices(range(count), [30, 8, 2, 1][:count])[0]} for value in own],
        )
    app.configure(kafka={"input": list(topics), "idle_wait": "1s"}, input={"entity": "asset"})
    for step in ("die after send_batch", "die after commit_transaction"):
        worker = app.start(module="tests.support.sabotage").wait_until_ready()
        worker.trigger.write_text(step)
        wait_for(lambda: worker.poll() or worker.metric("records_total") == len(records), PATIENCE, app.logs)  # noqa: B023
        worker.kill()
    app.start(), app.start()
    app.wait_until_rekeyed(topics)
    assert app.rejections() == []
    replayed = command("replay", app.config, "-", input="\n".join(json.dumps(record) for _, record in records))
    assert by_entity(app.posteriors()) == by_entity(map(json.loads, replayed.stdout.splitlines()))
    assert len({(message.key(), message.partition()) for message in app.committed(app.output)}) == 20


def test_two_workers_share_a_backlog_and_keep_its_order_through_a_pause_a_kill_and_a_newcomer(app):
    choose = random.Random(0)
    lines = [
        json.dumps({"asset": f"p{entity}", "time": START + 60 * minute + entity, "temperature": 60 + choose.random()})
        for minute in range(4000)
        for entity in range(30)
    ]
    app.partitions = 4
    app.broker.create(app.input, 4)
    app.configure(kafka={"idle_wait": "1s"}, input={"entity": "asset"})
    first, second = app.start(), app.start()
    for worker in (first, second):
        worker.wait_until_ready(2)
    # One transaction, so that it all becomes readable at once.
    producer = app.broker.producer(transactional_id=f"{app.app}-feed", queue_buffering_max_messages=len(lines))
    producer.init_transactions(60)
    producer.begin_transaction()
    for line in lines:
        producer.produce(app.input, line + " " * 200, partition=choose.choices(range(4), [9, 5, 3, 1])[0])
    producer.flush(60)
    time.sleep(2)
    first.send_signal(signal.SIGSTOP)
    producer.commit_transaction(60)
    time.sleep(1)
    first.send_signal(signal.SIGCONT)
    wait_for(lambda: first.metric("posteriors_total"), PATIENCE, app.logs)
    second.kill()
    app.start()
    app.wait_until_rekeyed()
    assert app.rejections() == []
    assert "held" in {message.headers()[0][0] for message in app.committed(f"{app.app}-rekeyed")}
    replayed = command("replay", app.config, "-", input="\n".join(lines)).stdout.splitlines()
    published = [message.value().decode() for message in app.committed(app.output)]
    assert len(published) == len(lines)
    assert lines_by_entity(published) == lines_by_entity(replayed)


def test_headers_timestamps_rejections_and_new_partitions_survive_rekeying(app):
    def message(minute, value, partition=0):
        return {
            "value": value,
            "headers": {"device": "p7"},
            "timestamp": 1000 * (START + 60 * minute),
            "partition": partition,
        }

    app.broker.create(app.input, 2)
    app.configure(kafka={"idle_wait": "500ms"}, input={"entity": "$headers.device"})
    values = [b'{"health": "worn"}', b"{", b'{"health": "ok"}']
    app.broker.send(app.input, [message(minute, value) for minute, value in enumerate(values)])
    app.start()
    app.wait_until_rekeyed()
    assert [(record["entity"], record["time"]) for record in app.posteriors()] == [("p7", "2023-11-14T22:14:00Z")]
    sources = [{"topic": app.input, "partition": 0, "offset": offset} for offset in (1, 2)]
    assert sorted((each["reason"], *each["source"].values()) for each in app.rejections()) == [
        ("impossible", *sources[1].values()),
        ("malformed", *sources[0].values()),
    ]
    app.broker.admin.create_partitions([NewPartitions(app.input, 3)])[app.input].result(30)
    wait_for(lambda: app.broker.partitions(app.input) == 3, 30, "the new partition")
    app.broker.send(app.input, [message(9, b'{"temperature": 70}', partition=2)])
    app.wait_until_rekeyed()
    assert app.posteriors()[-1]["posterior"]["health"]["ok"] == 0


def test_a_new_owner_gives_the_group_the_positions_that_it_lacks(app):
    app.broker.create(app.input, 2)
    app.configure(kafka={"idle_wait": "500ms"}, input={"entity": "asset"})
    app.broker.send(app.input, [{"value": json.dumps({"asset": "p7", "time": START, "temperature": 60})}])
    worker = app.start()
    app.wait_until_rekeyed()
    worker.stop()
    app.broker.admin.delete_consumer_groups([app.app])[app.app].result(30)
    assert app.broker.committed(app.app, app.input) == [0, 0]
    app.start()
    app.wait_until_rekeyed()
    assert len(app.posteriors()) == 1
