import io
import json

import avro.io
import avro.schema
import pytest

from tests.records.test_avro import FLAT, framed, registry  # noqa: F401 (a fixture)
from tests.support import models
from tests.support.broker import wait_for
from tests.support.deployment import PATIENCE
from tests.support.unrolled import assert_close


@pytest.mark.parametrize("rekeyed", [False, True])
def test_avro_in_and_out_and_a_registry_outage_rejects_nothing(app, registry, rekeyed):  # noqa: F811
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
