"""What needs no broker."""

import asyncio
import base64
import ssl
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
from aiokafka import TopicPartition
from yarl import URL

import streamdbn
from streamdbn.config import build_config
from streamdbn.config.notify import Receiver
from streamdbn.notify import endpoint
from streamdbn.notify.alertmanager import AlertmanagerReceiver
from streamdbn.notify.endpoint import Endpoint, Verdict
from streamdbn.notify.episodes import Episodes
from streamdbn.notify.events import Event
from streamdbn.notify.metrics import Metrics
from streamdbn.notify.service import notify
from streamdbn.notify.tasks import until_one_ends
from streamdbn.notify.webhook import WebhookReceiver
from tests.support.models import pump
from tests.support.notifying import event

URL_ONLY = {"url": "http://127.0.0.1:9093"}


def config_with(section):
    kafka = {"brokers": "127.0.0.1:9092", "app": "pump", "input": "in", "output": "out"}
    alerts = {"failing": {"when": "health=failed", "raise": 0.5}}
    model = streamdbn.build_model(pump())
    return build_config({"model": model, "time": {"slice": "1m"}, "kafka": kafka, "alerts": alerts, "notify": section})


def read(fields, published=0.0, partition=0, offset=0):
    return Event(fields, TopicPartition("alerts", partition), offset, published)


def post(url, **settings):
    """The answer, and the wait that follows it."""

    async def main():
        target = Endpoint(URL(url), Receiver(**settings), "notify.webhook", Path(), Metrics("webhook"))
        async with aiohttp.ClientSession() as session:
            return await target.post(session, {}), target.rest

    return asyncio.run(main())


@pytest.mark.parametrize(
    ("section", "message"),
    [
        (None, "no `notify` section"),
        ({}, "names no receiver"),
        ({"webhook": {}}, "either `url`, or `url_env`"),
        ({"webhook": {"url": "https://user:hunter2@example.com/"}}, "`username` and `password_env`"),
        ({"webhook": {"url": "example.com/hunter2"}}, "notify.webhook.url: this is not a URL"),
        ({"webhook": {"url": "http://example.com:99999/hunter2"}}, "not a URL"),
        ({"webhook": {"url_env": "https://example.com/hunter2"}}, "name of an environment variable"),
        ({"webhook": {"url_env": "SECRET"}}, "in SECRET, this is not a URL"),
        ({"webhook": URL_ONLY | {"token": "hunter2"}}, "Did you mean 'token_env'"),
        ({"webhook": URL_ONLY | {"token_env": "UNSET"}}, "notify.webhook.token_env: .* UNSET is not set"),
        ({"webhook": URL_ONLY | {"token_env": "TWO_LINES"}}, "TWO_LINES holds a line break"),
        ({"webhook": URL_ONLY | {"username": "u"}}, "go together"),
        ({"webhook": URL_ONLY | {"ca": "missing.pem"}}, "notify.webhook.ca: cannot load missing.pem"),
        ({"alertmanager": URL_ONLY | {"labels": {"my-team": "a"}}}, "does not allow the label 'my-team'"),
        ({"alertmanager": URL_ONLY | {"labels": {"entity": "a"}}}, "entity is set for you"),
        ({"alertmanager": URL_ONLY | {"labels": {"team": ""}}}, "from 1 to 1,024"),
        ({"alertmanager": URL_ONLY | {"labels_by_alert": {"faling": {}}}}, "Did you mean 'failing'"),
        ({"alertmanager": URL_ONLY | {"expire": "2m"}}, "at least 3 times `resend`"),
    ],
)
def test_a_bad_section_is_refused_before_any_connection_and_shows_no_secret(section, message, monkeypatch):
    monkeypatch.setattr("streamdbn.notify.service.until_one_ends", lambda *works: pytest.fail("It was accepted"))
    monkeypatch.setenv("SECRET", "hunter2")
    monkeypatch.setenv("TWO_LINES", "hunter2\r\nX-Other: 1")
    with pytest.raises(streamdbn.ConfigError, match=message) as refusal:
        asyncio.run(notify(config_with(section), asyncio.Event()))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_neither_followed_nor_taken_for_delivery(hook, new_hook, status):
    elsewhere = new_hook()
    hook.answer = lambda body: status
    hook.answer_headers = {"Location": elsewhere.url}
    answer, _ = post(hook.url)
    assert (answer.verdict, elsewhere.requests) == (Verdict.UNAVAILABLE, [])
    assert "redirect" in answer.reason


@pytest.mark.parametrize(("asked", "seconds"), [("120", 120), ("9" * 400, 300), ("soon", 0)])
def test_retry_after_is_obeyed_within_reason(hook, asked, seconds):
    hook.answer = lambda body: 429
    hook.answer_headers = {"Retry-After": asked}
    answer, rest = post(hook.url)
    assert answer.retry_after == seconds
    assert rest >= seconds / 2


def test_a_receiver_that_hangs_is_given_up_on(hook):
    released = threading.Event()
    hook.answer = lambda body: released.wait() and 200
    answer, _ = post(hook.url, timeout="100ms")
    released.set()
    assert answer.verdict is Verdict.UNAVAILABLE


def test_a_password_goes_only_to_a_server_that_the_authority_vouches_for(new_hook, tmp_path, monkeypatch):
    certificate, key = tmp_path / "ca.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    hook = new_hook(tls=tls)
    monkeypatch.setenv("PASSWORD", "pä:ss")
    assert "TLS failed" in post(hook.url, username="u", password_env="PASSWORD")[0].reason
    assert post(hook.url, username="u", password_env="PASSWORD", ca=certificate)[0].verdict is Verdict.ACCEPTED
    (request,) = hook.requests
    assert base64.b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode() == "u:pä:ss"


@pytest.mark.parametrize(("others_succeed", "kept"), [(True, [b"poison"]), (False, [])])
def test_an_event_is_set_aside_for_crashing_the_receiver_only_while_others_succeed(
    hook, monkeypatch, others_succeed, kept
):
    monkeypatch.setattr(endpoint, "_LONGEST_BACKOFF_SECONDS", 0.002)
    hook.answer = lambda body: 200 if others_succeed and body["entity"] != "poison" else 500
    config = config_with({"webhook": {"url": hook.url}})
    waiting = [read(event("poison"))] + [read(event("p1", k), offset=k) for k in range(1, 2000)]
    written = []

    async def fetch():
        await asyncio.sleep(0.01)
        return [waiting.pop(0) for _ in range(len(waiting))]

    async def commit(positions, writes):
        written.extend(write.key for write in writes)

    async def long_enough():
        while not written and sum(request.body["entity"] == "poison" for request in hook.requests) < 60:
            await asyncio.sleep(0.01)

    feed = SimpleNamespace(name="kept", positions={}, fetch=fetch, commit=commit)
    asyncio.run(until_one_ends(WebhookReceiver(config.notify.webhook, config, None).serve(feed), long_enough()))
    assert written == kept


def test_a_first_start_sends_nothing_until_it_has_been_committed(hook):
    config = config_with({"alertmanager": {"url": hook.url}})
    feed = SimpleNamespace(is_new=True, has_backlog=True, positions={})

    async def stored():
        return {}

    async def fetch():
        feed.has_backlog = False
        return [read(event("p7"))]

    async def commit(positions, writes):
        await asyncio.sleep(0.3)
        raise TimeoutError

    vars(feed).update(stored=stored, fetch=fetch, commit=commit)
    with pytest.raises(TimeoutError):
        asyncio.run(AlertmanagerReceiver(config.notify.alertmanager, config, None).serve(feed))
    assert hook.requests == []


def episode_after(*events):
    episodes = Episodes({}, lambda event: {})
    (key,) = {episodes.apply(each) for each in events}
    return episodes.by_key[key]


@pytest.mark.parametrize(
    ("lasted", "shown", "over_from"), [(100, 0.1, 100), (100, 5000, 5100), (4000, 5000, 5360), (0, 5000, 5000)]
)
def test_a_late_alert_is_shown_for_as_long_as_it_fired_up_to_six_minutes(lasted, shown, over_from):
    episode = episode_after(read(event("p7")), read(event("p7", 2), lasted))
    assert not episode.is_over(10_000)
    episode.shown = shown
    assert (episode.is_over(over_from - 10), episode.is_over(over_from)) == (False, True)


def test_a_brief_episode_does_not_replace_a_long_one_that_nobody_has_seen():
    episode = episode_after(*(read(event("p7", k + 1), at) for k, at in enumerate([10, 500, 600, 601])))
    assert (episode.started, episode.ended) == (10, 601)


def test_an_entity_that_has_moved_goes_by_its_latest_event():
    assert episode_after(read(event("p7", 3), 30, partition=5), read(event("p7", 2), 20)).ended is None
    assert episode_after(read(event("p7", 2), 20, partition=5), read(event("p7", 1), 10)).ended == 20
