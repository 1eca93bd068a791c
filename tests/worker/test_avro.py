import io
import json
import uuid
from operator import itemgetter

import avro.io
import avro.schema
import pytest
from aiokafka import TopicPartition

from tests.support import models
from tests.support.broker import wait_for
from tests.support.deployment import PATIENCE
from tests.support.driver import START, Driver
from tests.support.framed_input import FLAT
from tests.support.registry import Registry, framed
from tests.support.unrolled import assert_close


@pytest.fixture
def registry():
    with Registry() as server:
        server.hold(1, FLAT)
        yield server


@pytest.mark.parametrize("rekeyed", [False, True])
def test_avro_in_and_out_and_a_registry_outage_rejects_nothing(app, registry, rekeyed):
    records = [{"entity": "p7", "time": 1_700_000_040 + 60 * t, "temperature": 60.0 + t} for t in range(5)]
    settings = {"registry": f"http://127.0.0.1:{registry.server_port}", "output": True}
    app.configure(kafka={"idle_wait": "200ms"}, avro=settings, **({"input": {"entity": "entity"}} if rekeyed else {}))
    worker = app.start().wait_until_ready()
    registry.failure = 503
    registry.hold(2, {"type": "string"})
    app.send((framed(2, {"type": "string"}, "p7"), framed(1, FLAT, record)) for record in records)
    wait_for(lambda: "HTTP 503" in worker.log and worker.partitions() is None, PATIENCE, app.logs)
    registry.failure = None
    wait_for(lambda: len(app.committed(app.output)) == 5, PATIENCE, app.logs)
    assert app.rejections() == []
    assert {message.key() for message in app.committed(app.output)} == {b"p7"}
    reader = avro.io.DatumReader(
        avro.schema.parse(registry.registered[f"/subjects/{app.output}-value/versions"]["schema"])
    )
    published = [
        reader.read(avro.io.BinaryDecoder(io.BytesIO(message.value()[5:]))) for message in app.committed(app.output)
    ]
    expected = models.operator(models.pump(), time={"slice": "1m"}).process(map(json.dumps, records)).posteriors
    for record, wanted in zip(published, expected, strict=True):
        assert_close(record["posterior"], wanted["posterior"])


def test_keys_and_values_whose_guids_are_in_headers_are_read(app, registry):
    registry.hold(2, "string")
    headers = [
        (name, b"\1" + uuid.UUID(registry.schemas[number]["guid"]).bytes)
        for name, number in [("__key_schema_id", 2), ("__value_schema_id", 1)]
    ]
    app.configure(registry={"url": registry.url})
    app.start().wait_until_ready()
    records = [{"entity": f"p{k % 4}", "time": 1_700_000_040 + 60 * k, "temperature": 60.0 + k} for k in range(12)]
    messages = [
        {"key": framed(2, "string", record["entity"])[5:], "value": framed(1, FLAT, record)[5:], "headers": headers}
        for record in records
    ]
    app.broker.send(app.input, messages)
    wait_for(lambda: len(app.committed(app.output)) + len(app.rejections()) == 12, PATIENCE, app.logs)
    expected = models.operator(models.pump(), time={"slice": "1m"}).process(map(json.dumps, records))
    assert sorted(message.value() for message in app.committed(app.output)) == sorted(expected.lines.splitlines())
    assert {message.key() for message in app.committed(app.output)} == {b"p0", b"p1", b"p2", b"p3"}


@pytest.mark.parametrize("new_schema_of", ["key", "value", "header"])
def test_trickles_are_one_batch_unless_one_needs_a_schema_which_a_commit_could_not_wait_for(registry, new_schema_of):
    app = Driver(partitions=4, registry={"url": registry.url})
    app.run()
    (worker,) = app.workers
    worker.context.pacer.size = 1000
    batches = []
    worker.context.processor.observer = lambda trackers, outcome: batches.append(len(trackers))
    registry.hold(2, FLAT | {"name": "Later"})
    registry.hold(3, "string")
    records = []

    def report(minute, odd_one_out=None):
        for partition in range(4):
            record = {"entity": f"p{partition}", "time": START + 60 * minute, "temperature": 60.0 + minute}
            records.append(record)
            odd = odd_one_out if partition == 3 else None
            key = framed(3, "string", record["entity"]) if odd == "key" else record["entity"].encode()
            value = framed(2 if odd == "value" else 1, FLAT, record)
            if odd == "header":
                guid = uuid.UUID(registry.schemas[2]["guid"]).bytes
                app.kafka.append(TopicPartition("in", 3), key, value[5:], [("__value_schema_id", b"\1" + guid)])
            else:
                app.send(key, value, partition)
        batches.clear()
        app.step()
        return list(batches)

    assert report(0) == [1, 1, 1, 1]
    assert report(1) == [4]
    assert report(2, odd_one_out=new_schema_of) == [1, 1, 1, 1]
    assert report(3, odd_one_out=new_schema_of) == [4]
    expected = models.operator(models.pump(), time={"slice": "1m"}).process(records).posteriors
    by_entity = itemgetter("entity", "slice")
    assert sorted(app.posteriors(), key=by_entity) == sorted(expected, key=by_entity)
