"""OAUTHBEARER against Kafka's own validator, which fetches its keys from the test's token endpoint."""

import pytest

from tests.support.broker import Broker, wait_for
from tests.support.deployment import PATIENCE, Deployment, stream
from tests.support.token_endpoint import AUDIENCE, CLIENT, ISSUER, SECRET, TokenEndpoint

OAUTH = "org.apache.kafka.common.security.oauthbearer"


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with TokenEndpoint(tmp_path_factory.mktemp("tokens"), lifetime=8) as served:
        yield served


@pytest.fixture(scope="module")
def validating(java, endpoint, tmp_path_factory):
    own = "listener.name.login.oauthbearer"
    settings = {
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        f"{own}.sasl.jaas.config": f"{OAUTH}.OAuthBearerLoginModule required;",
        f"{own}.sasl.server.callback.handler.class": f"{OAUTH}.OAuthBearerValidatorCallbackHandler",
        "sasl.oauthbearer.jwks.endpoint.url": endpoint.keys_url,
        "sasl.oauthbearer.expected.audience": AUDIENCE,
        "sasl.oauthbearer.expected.issuer": ISSUER,
        "sasl.oauthbearer.clock.skew.seconds": 1,
        # The broker then closes each connection when its token expires.
        f"{own}.connections.max.reauth.ms": 3_600_000,
    }
    jvm = ["-Xmx1g", f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={endpoint.keys_url}"]
    with Broker(tmp_path_factory.mktemp("validating"), {"LOGIN": "SASL_PLAINTEXT"}, settings, jvm=jvm) as broker:
        yield broker


@pytest.fixture
def deploy(validating, endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMDBN_CLIENT_SECRET", SECRET)

    def deployment(**oauth):
        credentials = {} if "provider" in oauth else {"token_url": endpoint.url, "client_id": CLIENT}
        sasl = {"mechanism": "OAUTHBEARER", "oauth": credentials | oauth}
        return Deployment(validating, tmp_path, kafka={"brokers": validating.addresses["LOGIN"], "sasl": sasl})

    return deployment


def test_a_worker_outlives_its_tokens_and_waits_for_their_endpoint(deploy, endpoint):
    messages = stream(1, 300, 6)
    with deploy(extensions={"logicalCluster": "lkc-1"}) as app:
        app.send(messages[:150])
        endpoint.status = 503
        worker = app.start("--verbose")
        wait_for(lambda: "for lack of a token" in worker.log, PATIENCE, app.logs)
        endpoint.status = 200
        app.wait_until_done()
        issued = len(endpoint.issued)
        wait_for(lambda: len(endpoint.issued) >= issued + 2, PATIENCE, app.logs)
        app.send(messages[150:])
        app.assert_same_as_replay()
        assert worker.poll() is None
        assert not any(secret in worker.log for secret in [SECRET, *endpoint.issued])


def test_a_provider_named_in_the_config_logs_in(deploy, endpoint, tmp_path, monkeypatch):
    with monkeypatch.context() as lasting:
        lasting.setattr(endpoint, "lifetime", 3600)
        (tmp_path / "signer.py").write_text(f"def token():\n    return {endpoint.issue()!r}\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with deploy(provider="signer:token") as app:
        assert "Connected" in app.check(0)


@pytest.mark.parametrize(
    ("oauth", "secret", "message"),
    [({}, "mistaken", "invalid_client"), ({"audience": "another"}, SECRET, "the token was refused")],
    ids=["by the endpoint", "by the broker"],
)
def test_a_refused_login_says_who_refused_it(deploy, oauth, secret, message):
    with deploy(**oauth) as app:
        assert message in app.refusal(environment={"STREAMDBN_CLIENT_SECRET": secret})
