"""TLS and SASL against a real broker. Its plain listener serves the test's own clients."""

import asyncio
import subprocess
from unittest.mock import AsyncMock, Mock

import pytest

import streamdbn
from streamdbn.cli.running import overridden
from streamdbn.config import build_config
from streamdbn.errors import ConfigError
from streamdbn.worker.kafka.cluster import Cluster
from tests.support import models
from tests.support.broker import Broker
from tests.support.deployment import Deployment, command, stream

PASSWORD = "correct-horse-battery"


@pytest.fixture(scope="module")
def guarded(java, tmp_path_factory):
    directory = tmp_path_factory.mktemp("guarded")
    key, certificate = directory / "key.pem", directory / "certificate.pem"
    request = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (directory / "both.pem").write_text(key.read_text() + certificate.read_text())
    module = "org.apache.kafka.common.security.{} required{};"
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "both.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificate,
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.login.plain.sasl.jaas.config": module.format(
            "plain.PlainLoginModule", f' user_fleet="{PASSWORD}"'
        ),
        **{
            f"listener.name.login.scram-sha-{bits}.sasl.jaas.config": module.format("scram.ScramLoginModule", "")
            for bits in (256, 512)
        },
    }
    users = [
        part for bits in (256, 512) for part in ("--add-scram", f"SCRAM-SHA-{bits}=[name=fleet,password={PASSWORD}]")
    ]
    with Broker(directory, {"LOGIN": "SASL_SSL", "MUTUAL": "SSL"}, settings, users) as broker:
        yield broker


def login(broker, mechanism="SCRAM-SHA-512"):
    tls = {"ca": str(broker.directory / "certificate.pem")}
    return {"brokers": broker.addresses["LOGIN"], "tls": tls, "sasl": {"mechanism": mechanism, "username": "fleet"}}


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "client certificate"])
def test_every_client_logs_in_and_no_secret_is_logged(guarded, tmp_path, mechanism, monkeypatch):
    files = {
        name: str(guarded.directory / f"{file}.pem")
        for name, file in [("ca", "certificate"), ("certificate", "certificate"), ("key", "key")]
    }
    kafka = (
        {"brokers": guarded.addresses["MUTUAL"], "tls": files}
        if mechanism == "client certificate"
        else login(guarded, mechanism)
    )
    monkeypatch.setenv("STREAMDBN_PASSWORD", PASSWORD)
    with Deployment(guarded, tmp_path, kafka=kafka) as app:
        assert command("simulate", app.config, "--kafka", "--entities", 3, "--slices", 2).returncode == 0
        app.send(stream(1, 60, 6))
        worker = app.start("--verbose")
        app.assert_same_as_replay()
        checked = command("check", app.config)
        assert checked.returncode == 0
        assert PASSWORD not in worker.log + checked.stdout + checked.stderr


@pytest.mark.parametrize(
    ("change", "password", "message"),
    [
        ({}, "not-the-password", "refused the login"),
        ({"sasl": {"mechanism": "PLAIN", "username": "fleet"}}, "not-the-password", "refused the login"),
        ({}, "", "STREAMDBN_PASSWORD is not set"),
        ({"tls": True}, PASSWORD, "certificate verify failed"),
        ({"tls": {"ca": "absent.pem"}}, PASSWORD, "cannot load"),
    ],
)
def test_the_real_cause_of_a_failed_login_is_reported(guarded, tmp_path, change, password, message):
    with Deployment(guarded, tmp_path, kafka=login(guarded) | change) as app:
        log = app.refusal(environment={"STREAMDBN_PASSWORD": password})
        assert message in log
        assert not password or password not in log


def config_with(mechanism="PLAIN", **kafka):
    sasl = {"mechanism": mechanism, "username": "fleet"}
    names = {"app": "app", "input": "in", "output": "out", "sasl": sasl}
    return build_config(
        {"model": streamdbn.build_model(models.pump()), "time": {"slice": "1m"}, "kafka": names | kafka}
    )


# Making a Cluster opens no connection.
@pytest.mark.parametrize(
    "config",
    [
        config_with(brokers="kafka.invalid:9092"),
        config_with(brokers="kafka.invalid:9092", tls=None),
        config_with(brokers="localhost:9092,kafka.invalid:9092"),
        overridden(config_with(brokers="localhost:9092"), "kafka.invalid:9092"),
    ],
    ids=["no tls", "an empty tls", "one of several", "--brokers"],
)
def test_a_password_is_not_sent_off_loopback_in_the_clear(config, monkeypatch):
    monkeypatch.setenv("STREAMDBN_PASSWORD", PASSWORD)
    with pytest.raises(ConfigError, match=r"to kafka\.invalid in the clear.*tls: false"):
        Cluster(config)


@pytest.mark.parametrize(
    ("kafka", "protocol"),
    [
        ({"brokers": "localhost:9092,127.0.0.1:9092,[::1]:9092"}, "SASL_PLAINTEXT"),
        ({"tls": False}, "SASL_PLAINTEXT"),
        ({"mechanism": "SCRAM-SHA-512"}, "SASL_PLAINTEXT"),
        ({"tls": True}, "SASL_SSL"),
    ],
)
def test_loopback_scram_tls_and_a_plain_choice_are_allowed(kafka, protocol, monkeypatch):
    monkeypatch.setenv("STREAMDBN_PASSWORD", PASSWORD)
    config = overridden(config_with(**{"brokers": "kafka.invalid:9092"} | kafka), brokers=None)
    assert Cluster(config).options()["security_protocol"] == protocol


def test_a_broker_on_loopback_cannot_send_the_password_on_to_another_host(monkeypatch):
    connection = Mock(send=AsyncMock(return_value=Mock(brokers=[(1, "kafka.invalid", 9092, None)])))
    monkeypatch.setattr("streamdbn.worker.kafka.cluster.create_conn", AsyncMock(return_value=connection))
    monkeypatch.setenv("STREAMDBN_PASSWORD", PASSWORD)
    with pytest.raises(ConfigError, match=r"to kafka\.invalid in the clear"):
        asyncio.run(Cluster(config_with(brokers="localhost:9092")).require_up())


def test_a_token_is_not_sent_off_loopback_in_the_clear():
    sasl = {"mechanism": "OAUTHBEARER", "oauth": {"provider": "secrets:token_hex"}}
    with pytest.raises(ConfigError, match=r"send the token to kafka\.invalid in the clear"):
        Cluster(config_with(brokers="kafka.invalid:9092", sasl=sasl))
