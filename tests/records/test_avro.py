import base64
import json
import logging
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import streamdbn
from streamdbn.config import build_config
from streamdbn.errors import RegistryError
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.routing import Router
from streamdbn.publish.avro_posteriors import AvroEncoder
from tests.support.places import DATA
from tests.support.registry import Registry, framed, record_of

MODEL = Path(__file__).parents[2] / "config" / "pump.model.yaml"
KAFKA = {"brokers": "localhost:9092", "app": "pump", "input": "in", "output": "out"}
T = 1767261600
NOW = T + 3600
P7 = {"entity": "p7", "time": T, "temperature": 79.3}


FLAT = record_of(entity="string", time="long", temperature="double")


class PumpRegistry(Registry):
    def config(self, mapping=None, publish=None, **settings):
        sections = {"model": MODEL, "time": {"slice": "1m"}, "input": mapping, "kafka": KAFKA, "publish": publish or {}}
        return build_config(sections | {"avro": {"registry": f"http://127.0.0.1:{self.server_port}", **settings}})


@pytest.fixture
def registry():
    with PumpRegistry() as server:
        server.hold(1, FLAT)
        yield server


def flat_output(*records, **sections):
    return streamdbn.Operator({"model": MODEL, "time": {"slice": "1m"}, **sections}).process(records, NOW)


def route(config, values, keys):
    return Router(config).route(Messages(values, np.arange(len(values)), keys), NOW * 10**6)


def test_a_real_message_gives_the_posterior_of_its_flat_record(registry):
    saved = json.loads((DATA / "payloads" / "09_avro_confluent.json").read_text())
    registry.hold(saved["schema_id"], saved["schema"])
    config = registry.config({"entity": "asset", "time": "ts", "variables": {"temperature": "temp"}})
    value = bytes.fromhex(saved["value_hex"])
    assert streamdbn.Operator(config).process(value, NOW).lines == flat_output(P7).lines != b""
    assert flat_output(*route(config, [value], [None]).values).lines == flat_output(P7).lines


def test_decimals_references_and_avro_keys_are_read(registry):
    inner = record_of("Inner", temperature={"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2})
    registry.answers["/subjects/inner/versions/1"] = {
        "subject": "inner",
        "version": 1,
        "id": 5,
        "schema": json.dumps(inner),
    }
    registry.hold(
        2, record_of(time="long", at="Inner"), references=[{"name": "Inner", "subject": "inner", "version": 1}]
    )
    registry.hold(3, "string")
    registry.hold(4, key := record_of(id="string"))
    value = framed(2, record_of(time="long", at=inner), {"time": T, "at": {"temperature": Decimal("79.30")}})
    for mapping, name in [({}, framed(3, "string", "p7")), ({"entity": "$key.id"}, framed(4, key, {"id": "p7"}))]:
        routed = route(registry.config({"readings": "at", **mapping}), [value], [name])
        assert (routed.keys, flat_output(*routed.values).lines) == ([b"p7"], flat_output(P7).lines)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (b"", "it is empty"),
        (json.dumps(P7).encode(), "zero byte"),
        (framed(1, FLAT, P7)[:-1], "does not fit its schema"),
        (framed(1, FLAT, P7) + b"x", "longer than its schema"),
        (framed(99, FLAT, P7), "does not have its schema (id 99)"),
        (b"\0\0\0\0\6", "not Avro"),
        (b"\0\0\0\0\7" + b"\2" * 500_000, "refers to itself"),
        (b"\0\0\0\0\x08" + b"\xfe" * 7 + b"\1", "items hold nothing"),
    ],
    ids=range(8),
)
def test_a_bad_message_is_rejected_alone(registry, value, words):
    registry.hold(6, {"type": "object"}, schemaType="JSON")
    registry.hold(7, record_of("Chain", next=["null", "Chain"]))
    registry.hold(8, {"type": "array", "items": "null"})
    routed = route(registry.config(), [value, framed(1, FLAT, P7)], [b"p7"] * 2)
    (rejection,) = routed.rejected
    assert (rejection.reason, rejection.original, routed.indices.tolist()) == ("malformed", value, [1])
    assert words in rejection.message


@pytest.mark.parametrize("status", [401, 404, 500, 503])
def test_a_failing_registry_rejects_nothing_and_the_batch_can_be_tried_again(registry, status, monkeypatch, caplog):
    monkeypatch.setenv("STREAMDBN_REGISTRY_PASSWORD", "hunter2")
    caplog.set_level(logging.INFO)
    registry.hold(2, FLAT)
    records = [P7, P7 | {"time": T + 60}, P7 | {"time": T + 120}]
    first, *batch = (framed(number, FLAT, record) for number, record in zip([1, 1, 2], records, strict=True))
    operator = streamdbn.Operator(registry.config(username="me"))
    before, registry.failure = operator.process(first, NOW), status
    with pytest.raises(RegistryError, match=f"HTTP {status}") as failure:
        operator.process(batch, NOW)
    registry.failure = None
    assert before.lines + operator.process(batch, NOW).lines == flat_output(*records).lines
    secret = base64.b64encode(b"me:hunter2").decode()
    assert set(registry.logins) == {f"Basic {secret}"}
    assert not any(text in caplog.text + str(failure.value) for text in (secret, "hunter2"))


def test_a_registry_that_is_down_rejects_nothing():
    with PumpRegistry() as closed:
        config = closed.config()
    with pytest.raises(RegistryError, match="no usable answer"):
        route(config, [framed(1, FLAT, P7)], [b"p7"])


def test_mistakes_in_the_setup_are_named(registry):
    with pytest.raises(streamdbn.ConfigError, match="STREAMDBN_REGISTRY_PASSWORD is not"):
        Router(registry.config(username="me"))
    with pytest.raises(streamdbn.ConfigError, match="password_env") as refusal:
        build_config({"model": MODEL, "time": {"slice": "1m"}, "avro": {"registry": "http://me:hunter2@localhost"}})
    assert "hunter2" not in str(refusal.value)
    registry.failure = 409
    with pytest.raises(streamdbn.ConfigError, match="subject out-value"):
        AvroEncoder(registry.config(output=True))


def test_without_the_extra_the_error_says_what_to_install():
    program = "import sys; sys.modules['fastavro'] = None; import streamdbn.codecs.avro_codec"
    assert (
        "pip install 'confluent-kafka[avro]'"
        in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )
