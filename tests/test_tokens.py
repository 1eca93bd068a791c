import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from streamdbn.config.oauth import OAuth
from streamdbn.documents import validate
from streamdbn.errors import ConfigError
from streamdbn.tokens import TokenSource, TokenUnavailableError
from tests.support.token_endpoint import CLIENT, SECRET, TokenEndpoint

START = 1_700_000_000


@pytest.fixture
def clock():
    return SimpleNamespace(now=START)


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMDBN_CLIENT_SECRET", SECRET)
    with TokenEndpoint(tmp_path, lifetime=100) as served:
        yield served


def source(clock, **settings):
    return TokenSource(validate(OAuth, settings, ConfigError), Path(), "oauth", lambda: clock.now)


def test_a_token_is_reused_and_then_renewed_before_it_expires(endpoint, clock):
    tokens = source(clock, token_url=endpoint.url, client_id=CLIENT, scope="a b")
    first = tokens.token()
    clock.now = START + 70
    assert tokens.token() == first
    clock.now = START + 80
    assert [first, tokens.token()] == endpoint.issued
    assert endpoint.forms == [{"grant_type": "client_credentials", "scope": "a b"}] * 2


def test_the_last_token_outlasts_an_outage_until_it_expires(endpoint, clock):
    tokens = source(clock, token_url=endpoint.url, client_id=CLIENT)
    first = tokens.token()
    endpoint.status = 503
    clock.now = START + 90
    assert [tokens.token(), tokens.token()] == [first, first]
    assert len(endpoint.forms) == 2
    clock.now = START + 101
    with pytest.raises(TokenUnavailableError, match="503"):
        tokens.token()
    endpoint.status = 200
    clock.now = START + 110
    assert tokens.token() == endpoint.issued[1]


def test_a_wrong_secret_is_named_and_not_shown(endpoint, clock, monkeypatch):
    monkeypatch.setenv("STREAMDBN_CLIENT_SECRET", "mistaken")
    with pytest.raises(ConfigError, match=r"401.*invalid_client.*STREAMDBN_CLIENT_SECRET") as refusal:
        source(clock, token_url=endpoint.url, client_id=CLIENT).token()
    assert "mistaken" not in str(refusal.value)


def test_a_redirect_is_not_followed(endpoint, clock):
    endpoint.status = 302
    with pytest.raises(ConfigError, match="status 302"):
        source(clock, token_url=endpoint.url, client_id=CLIENT).token()


@pytest.mark.parametrize(("expiry", "lasts"), [(None, 40), (START + 400, 290), ((START + 400) * 1000, 290)])
def test_a_provider_gives_a_token_with_or_without_its_expiry(expiry, lasts, clock, monkeypatch):
    made = iter(["one", "two"])
    module = SimpleNamespace(token=lambda: (next(made), expiry) if expiry else next(made))
    monkeypatch.setitem(sys.modules, "signer", module)
    tokens = source(clock, provider="signer:token")
    assert tokens.token() == "one"
    clock.now += lasts
    assert tokens.token() == "one"
    clock.now += 15
    assert tokens.token() == "two"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "no source of tokens"),
        ({"token_url": "http://login.invalid/token", "client_id": "a"}, "in the clear"),
        ({"token_url": "https://a:b@login.invalid/token", "client_id": "a"}, "not a plain URL"),
        ({"token_url": "https://login.invalid/token", "client_id": "a", "client_secret_env": "UNSET"}, "UNSET is not"),
        ({"provider": "no_such_module:token"}, "cannot be loaded"),
        ({"provider": "math:sqrt"}, "no arguments"),
        ({"provider": "time:time"}, "not a bearer token"),
        ({"provider": "a:b", "scope": "c"}, "`scope` has no effect"),
        ({"provider": "a:b", "extensions": {"pool": "x\x01y"}}, "cannot be sent"),
    ],
)
def test_a_bad_section_is_refused(settings, message, clock):
    with pytest.raises(ConfigError, match=message):
        source(clock, **settings).token()
