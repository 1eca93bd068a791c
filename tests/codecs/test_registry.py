"""Framing, logins, and the ways in which a registry fails."""

import asyncio
import base64
import json
import logging
import ssl
import subprocess
import sys
import uuid

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

import streamdbn
from streamdbn.config import build_config
from streamdbn.errors import ConfigError, RegistryError
from streamdbn.ingest.routing import Router
from streamdbn.publish.avro_posteriors import AvroEncoder
from streamdbn.worker import registry_retry
from streamdbn.worker.registry_retry import RegistryRetry
from tests.support.framed_input import (
    FLAT,
    NOW,
    P7,
    PUMP,
    T,
    assert_rejected_alone,
    batch,
    config_for,
    decode,
    posteriors,
    route,
)
from tests.support.registry import FORBIDDEN, Registry, framed, record_of
from tests.support.token_endpoint import CLIENT, SECRET, TokenEndpoint

GOOD = framed(1, FLAT, P7)
UNKNOWN = framed(99, FLAT, P7)
READ_ONLY = (422, {"error_code": 42205, "message": "Subject is in read-only mode"})
JSON_SCHEMA = {"title": "Reading", "type": "object", "properties": {"temperature": {"type": "number"}}}


def serialized(kind, registry, schema, datum, field=MessageField.VALUE, headers=None):
    """By Confluent's serializer. Given a list of headers, it adds the frame to that."""
    settings = None if headers is None else {"schema.id.serializer": header_schema_id_serializer}
    client = SchemaRegistryClient({"url": registry.url})
    serializer = kind(schema_registry_client=client, schema_str=json.dumps(schema), conf=settings)
    return serializer(datum, SerializationContext("in", field, headers))


@pytest.mark.mostly_slow
@pytest.mark.parametrize("in_headers", [False, True], ids=["id in front", "GUID in headers"])
@pytest.mark.parametrize("mapping", [None, {"entity": {"field": "$key", "match": "(.+)"}}], ids=["key", "path to key"])
@pytest.mark.parametrize(
    ("kind", "key_schema", "value_schema"),
    [
        (AvroSerializer, "string", record_of(zero="int", time="long", temperature="double")),
        (JSONSerializer, {"title": "Name", "type": "string"}, JSON_SCHEMA),
    ],
    ids=["Avro", "JSON Schema"],
)
def test_keys_and_values_of_confluents_serializers_are_read(
    registry, kind, key_schema, value_schema, mapping, in_headers
):
    headers = [("trace", b"\xff")] if in_headers else None
    key = serialized(kind, registry, key_schema, "p7", MessageField.KEY, headers)
    value = serialized(kind, registry, value_schema, {"zero": 0, "time": T, "temperature": 79.3}, headers=headers)
    other = framed(1, FLAT, P7 | {"entity": "p8"})
    routed = route(config_for(registry, mapping), [value, other], [key, b"p8"], [headers or [], []])
    assert routed.keys == [b"p7", b"p8"]
    assert posteriors(*routed.values) == posteriors(P7, P7 | {"entity": "p8"})


def test_a_guid_in_front_is_read_away_from_kafka_too(registry):
    message = b"\1" + uuid.UUID(registry.schemas[1]["guid"]).bytes + GOOD[5:]
    assert streamdbn.Operator(config_for(registry)).process(message, NOW).lines == posteriors(P7)


def test_a_json_schema_is_not_enforced_and_its_references_are_not_followed(registry):
    schema = {"required": ["absent"], "$ref": f"{registry.url}/elsewhere"}
    registry.hold(2, schema, schemaType="JSON", references=[{"name": "a", "subject": "a", "version": 1}])
    routed = route(config_for(registry), [b"\0\0\0\0\2" + json.dumps(P7).encode()])
    assert posteriors(*routed.values) == posteriors(P7)
    assert [path for path, _ in registry.requests] == ["/schemas/ids/2"]


BAD_MESSAGES = {
    "empty": (b"", "it is empty"),
    "plain JSON": (json.dumps(P7).encode(), "zero byte"),
    "half a frame": (b"\0\0\0", "zero byte"),
    "an unknown id": (UNKNOWN, "does not have its schema (id 99)"),
    "an id of 2^31": (framed(2**31, FLAT, P7), "no schema can have such an id"),
    "an unknown GUID": (b"\1" + b"\7" * 20, "does not have its schema (id 07070707-"),
    "bad JSON": (b"\0\0\0\0\2{", "it is not JSON"),
    "deep JSON": (b"\0\0\0\0\2" + b"[" * 400_000 + b"]" * 400_000, "nesting"),
    "another format": (b"\0\0\0\0\3", "'XML', not Avro, Protobuf or JSON Schema"),
    "a reference that is gone": (b"\0\0\0\0\4", "version 1 of 'gone'"),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("login", [{}, {"username": "me"}], ids=["anonymous", "logged in"])
@pytest.mark.parametrize("case", BAD_MESSAGES)
def test_a_bad_message_is_rejected_alone(registry, case, login):
    registry.hold(2, JSON_SCHEMA, schemaType="JSON")
    registry.hold(3, {}, schemaType="XML")
    registry.hold(4, "Gone", references=[{"name": "Gone", "subject": "gone", "version": 1}])
    message, words = BAD_MESSAGES[case]
    assert_rejected_alone(registry, message, GOOD, words, **login)


def test_a_registry_that_has_no_guids_does_not_hold_up_a_message_that_seems_to_have_one(registry):
    registry.has_guids = False
    assert_rejected_alone(registry, b"\1" * 30, GOOD, "does not have its schema")


@pytest.mark.parametrize("message", [GOOD, b"\1" * 30], ids=["id", "GUID"])
def test_a_wrong_url_rejects_nothing(registry, message):
    with pytest.raises(RegistryError, match=r"HTTP 404. Check `registry.url`"):
        route(config_for(registry, url=f"{registry.url}/wrong"), [message])


def test_a_soft_deleted_reference_is_read(registry):
    registry.hold(2, FLAT, "old")
    registry.hold(3, "Reading", references=[{"name": "Reading", "subject": "old", "version": 1}])
    registry.soft_deleted.add("old")
    assert posteriors(*route(config_for(registry), [framed(3, FLAT, P7)]).values) == posteriors(P7)


def test_a_chain_of_references_has_a_limit(registry):
    for number in range(2, 70):
        references = [{"name": f"T{number + 1}", "subject": f"s{number + 1}", "version": 1}]
        registry.hold(number, "int", f"s{number}", references=references)
    assert_rejected_alone(registry, b"\0\0\0\0\2", GOOD, "over 64 in a chain")


@pytest.mark.parametrize("subject", ["in-value", "in-key"])
def test_a_schema_that_is_hidden_from_the_login_rejects_nothing(registry, subject):
    registry.hold(2, "string", "in-key")
    registry.unreadable.add(subject)
    router = Router(config_for(registry, username="me"))
    messages = batch([GOOD], [framed(2, "string", "p7")])
    with pytest.raises(RegistryError, match=f"read the subject {subject}. Grant it Read"):
        router.route(messages, NOW * 10**6)
    registry.unreadable.clear()
    assert posteriors(*router.route(messages, NOW * 10**6).values) == posteriors(P7)


def test_a_login_that_sees_no_subject_rejects_nothing(registry):
    registry.unreadable.add("in-value")
    operator = streamdbn.Operator(PUMP | {"registry": {"url": registry.url, "username": "me"}})
    with pytest.raises(RegistryError, match="shows this login no subject"):
        operator.process(GOOD, NOW)


@pytest.mark.parametrize("refusal", [FORBIDDEN, READ_ONLY], ids=["forbidden", "read-only"])
def test_a_login_that_may_not_register_is_told_so_unless_the_schema_is_there(registry, refusal):
    config = config_for(registry, output=True)
    (part,) = streamdbn.Operator(config).process(P7, NOW).parts
    registry.refusal_to_register = refusal
    with pytest.raises(ConfigError, match=r"subject out-value.*Grant it Write"):
        AvroEncoder(config)
    registry.refusal_to_register = None
    by_writer = AvroEncoder(config).encode(part)
    registry.refusal_to_register = refusal
    assert AvroEncoder(config).encode(part) == by_writer != []


@pytest.mark.mostly_slow
@pytest.mark.parametrize("status", [401, 403, 404, 500, 503])
def test_a_failing_registry_rejects_nothing_and_the_batch_can_be_tried_again(registry, status, caplog):
    caplog.set_level(logging.INFO)
    registry.hold(2, FLAT)
    records = [P7, P7 | {"time": T + 60}, P7 | {"time": T + 120}]
    first, *rest = (framed(number, FLAT, record) for number, record in zip([1, 1, 2], records, strict=True))
    operator = streamdbn.Operator(config_for(registry, username="me"))
    before = operator.process(first, NOW)
    registry.failure = status
    with pytest.raises(RegistryError, match=f"HTTP {status}") as failure:
        operator.process(rest, NOW)
    registry.failure = None
    assert before.lines + operator.process(rest, NOW).lines == posteriors(*records)
    secret = base64.b64encode(b"me:hunter2").decode()
    assert set(registry.logins) == {f"Basic {secret}"}
    assert not any(text in caplog.text + str(failure.value) for text in (secret, "hunter2"))


def test_a_registry_that_is_down_rejects_nothing():
    with Registry() as closed:
        config = config_for(closed)
    with pytest.raises(RegistryError, match="no usable answer"):
        route(config, [GOOD])


def test_a_private_authority_is_trusted_only_when_it_is_named(tmp_path):
    """This one has no key usage, for which Python 3.13's strict mode would refuse it."""
    commands = [
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=authority -keyout ca.key -out ca.pem",
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=registry -keyout own.key -out own.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ]
    for command in commands:
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "own.pem", tmp_path / "own.key")
    server = Registry()
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.url = server.url.replace("http", "https")
    server.hold(1, FLAT)
    with server:
        assert decode(server, GOOD, ca=tmp_path / "ca.pem") == P7
        with pytest.raises(RegistryError, match="no usable answer"):
            decode(server, GOOD)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


@pytest.mark.parametrize("job", ["reading", "registering"])
def test_the_event_loop_runs_while_the_registry_is_asked(registry, job):
    config = config_for(registry, output=True)
    attempt = (lambda: route(config, [GOOD])) if job == "reading" else (lambda: AvroEncoder(config))
    retry = RegistryRetry()

    async def scenario():
        registry.awake.clear()
        call = asyncio.create_task(retry.call(attempt))
        await until(lambda: registry.requests)
        # Had the request blocked the loop, it would have timed out by now.
        assert (call.done(), retry.waiting) == (False, 0)
        registry.awake.set()
        await call

    asyncio.run(scenario())
    assert len(registry.requests) == 1


def test_the_worker_waits_out_an_outage_and_asks_about_all_of_a_batchs_ids_at_once(registry, monkeypatch, caplog):
    monkeypatch.setattr(registry_retry, "_RETRY_SECONDS", 0.01)
    router = Router(config_for(registry))
    messages = batch([GOOD, *(framed(number, FLAT, P7) for number in range(50, 70))])
    retry = RegistryRetry()
    attempts = []

    def attempt():
        attempts.append(retry.waiting)
        return router.route(messages, NOW * 10**6)

    async def scenario():
        registry.failure = 503
        call = asyncio.create_task(retry.call(attempt))
        await until(lambda: len(registry.requests) > 3)
        assert retry.waiting == 1
        registry.failure = None
        first = await call
        registry.hold(50, FLAT)
        return first, await retry.call(attempt)

    first, second = asyncio.run(scenario())
    assert (len(first.rejected), len(second.rejected), attempts) == (20, 19, [0] * 4)
    assert caplog.text.count("HTTP 503") == 1


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMDBN_CLIENT_SECRET", SECRET)
    with TokenEndpoint(tmp_path) as server:
        yield server


def test_an_oauth_login_sends_one_token_and_confluent_clouds_headers(registry, endpoint):
    extensions = {"logicalCluster": "lsrc-1", "identityPoolId": "pool-2"}
    oauth = {"token_url": endpoint.url, "client_id": CLIENT, "extensions": extensions}
    registry.hold(2, FLAT)
    assert not route(config_for(registry, oauth=oauth), [GOOD, framed(2, FLAT, P7)]).rejected
    (token,) = endpoint.issued
    names = ("Authorization", "target-sr-cluster", "Confluent-Identity-Pool-Id")
    sent = [[headers[name] for name in names] for _, headers in registry.requests]
    assert sent == [[f"Bearer {token}", "lsrc-1", "pool-2"]] * 2


def test_an_expired_token_is_replaced(registry, endpoint):
    endpoint.lifetime = 0
    registry.hold(2, FLAT)
    route(config_for(registry, oauth={"token_url": endpoint.url, "client_id": CLIENT}), [GOOD, framed(2, FLAT, P7)])
    assert registry.logins == [f"Bearer {token}" for token in endpoint.issued]
    assert len(set(registry.logins)) == 2


@pytest.mark.parametrize("status", [401, 503])
def test_without_a_token_nothing_is_asked_or_rejected(registry, endpoint, status):
    endpoint.status = status
    with pytest.raises(RegistryError, match=f"without a token. registry.oauth: .* {status}"):
        route(config_for(registry, oauth={"token_url": endpoint.url, "client_id": CLIENT}), [GOOD])
    assert registry.requests == []


PROVIDER = {"provider": "secrets:token_hex"}
URL = "http://localhost:8081"


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"avro": {"registry": "http://me:hunter2@localhost"}}, "password_env"),
        ({"registry": {"url": "http://me:hunter2@localhost"}}, "password_env"),
        ({"registry": {"url": URL}, "avro": {"registry": URL}}, "Remove `avro`"),
        ({"registry": {"url": URL, "username": "me", "oauth": PROVIDER}}, "two logins"),
        ({"registry": {"url": "http://registry.invalid", "oauth": PROVIDER}}, "in the clear"),
        ({"registry": {"url": URL, "oauth": PROVIDER | {"extensions": {"identityPool": "a"}}}}, "identityPoolId"),
    ],
)
def test_mistakes_in_the_section_are_named(sections, words):
    with pytest.raises(ConfigError, match=words) as refusal:
        build_config(PUMP | sections)
    assert "hunter2" not in str(refusal.value)


def test_mistakes_in_the_setup_are_named(registry):
    with pytest.raises(ConfigError, match=r"`registry\.username` is set, but UNSET is not"):
        Router(config_for(registry, username="me", password_env="UNSET"))
    with pytest.raises(ConfigError, match=r"avro\.ca: cannot use absent\.pem"):
        Router(build_config(PUMP | {"avro": {"registry": registry.url, "ca": "absent.pem"}}))
    registry.failure = 409
    with pytest.raises(ConfigError, match="subject out-value, which holds another"):
        AvroEncoder(config_for(registry, output=True))


@pytest.mark.slow
@pytest.mark.parametrize("package", ["fastavro", "google.protobuf"])
def test_without_the_extra_the_error_says_what_to_install(package):
    program = f"import sys; sys.modules[{package!r}] = None; import streamdbn.codecs.registry_codec"
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install 'confluent-kafka[avro,protobuf]" in finished.stderr
