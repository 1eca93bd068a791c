"""The HTTP token: when a worker needs one, what it guards, and where it must never go."""

import asyncio
import json
import logging
import secrets
from importlib.resources import files

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer, make_mocked_request
from playwright.sync_api import expect

from streamdbn.config import Http, build_config
from streamdbn.errors import ConfigError
from streamdbn.worker.web.access import Access
from streamdbn.worker.web.http import Server
from streamdbn.worker.web.peers import PEER_HEADER, Peers
from tests.support.broker import ROOT, wait_for
from tests.support.deployment import PATIENCE, Deployment, command
from tests.worker.page.browsing import readings
from tests.worker.page.conftest import browser, visit  # noqa: F401 (fixtures)

VARIABLE = "STREAMDBN_HTTP_TOKEN"
TOKEN = secrets.token_hex(16)
BEARER = {"Authorization": f"Bearer {TOKEN}"}
NAMES = [f"boiler-{k}" for k in range(12)]
GUARDED = ["/fleet", "/fleet/entity?name=boiler-3", "/entities/boiler-3", "/entities/nobody", "/static/", "/other"]


@pytest.fixture(autouse=True)
def no_token_of_the_developers(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)


def with_server(settings, ask):
    """Runs `ask(server, status)` against a worker's port alone. With no Kafka, an admitted request gets 503."""

    async def run():
        server = Server(settings)
        async with server.listening(), aiohttp.ClientSession(f"http://127.0.0.1:{server.address.port}") as session:

            async def status(path, headers=None):
                async with session.get(path, headers=headers) as response:
                    return response.status

            await ask(server, status)

    asyncio.run(run())


@pytest.mark.parametrize("value", [None, "", " \n"])
@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"host": "0.0.0.0"}, "host"),
        ({"host": "::"}, "host"),
        ({"host": ""}, "host"),
        ({"host": "localhost.example"}, "host"),
        ({"host": "0.0.0.0", "advertise": "localhost"}, "host"),
        ({"advertise": "fleet.example"}, "advertise"),
        ({"token_env": VARIABLE}, "token_env"),
    ],
    ids=str,
)
def test_a_port_that_others_could_reach_needs_a_token(monkeypatch, settings, key, value):
    if value is not None:
        monkeypatch.setenv(VARIABLE, value)
    with pytest.raises(ConfigError, match=f"^http.{key}: .* {VARIABLE} is not set. Set it"):
        Access(Http(**settings))


@pytest.mark.parametrize("settings", [{}, {"host": "::1"}, {"host": "localhost", "advertise": "127.0.0.1"}], ids=str)
def test_loopback_needs_none(settings):
    assert Access(Http(**settings)).admits("")


@pytest.mark.parametrize("token", ["hunter2", "hunter2 hunter2 hunter2", "hunter2é" * 3, "hunter2" * 200], ids=range(4))
def test_a_token_that_is_weak_or_cannot_be_sent_is_refused_and_not_shown(monkeypatch, token):
    monkeypatch.setenv(VARIABLE, token)
    with pytest.raises(ConfigError, match="16 to 1,024 ASCII") as refusal:
        Access(Http())
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("key", ["token", "token_env"])
def test_a_token_in_the_config_is_refused_and_not_shown(key):
    with pytest.raises(ConfigError, match="token_env") as refusal:
        build_config({"model": ROOT / "config/pump.model.yaml", "time": {"slice": "1m"}, "http": {key: "hunter2"}})
    assert "hunter2" not in str(refusal.value)


@pytest.mark.slow
def test_a_worker_off_loopback_with_no_token_ends_with_status_2(tmp_path):
    kafka = {"brokers": "127.0.0.1:1", "app": "pump", "input": "in", "output": "out"}
    sections = {"model": str(ROOT / "config/pump.model.yaml"), "time": {"slice": "1m"}, "kafka": kafka}
    (tmp_path / "config.json").write_text(json.dumps(sections | {"http": {"host": "0.0.0.0", "port": 0}}))
    ended = command("run", tmp_path / "config.json")
    assert ended.returncode == 2
    assert f"{VARIABLE} is not set" in ended.stderr
    assert "openssl rand" in ended.stderr


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_only_the_token_in_its_header_is_admitted(monkeypatch, host):
    monkeypatch.setenv("FLEET_TOKEN", TOKEN + "\n")
    wrong = ["", "Bearer", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}0", "Bearer é"]

    async def ask(server, status):
        for path in GUARDED:
            assert await status(path) == 401
        for value in wrong:
            assert await status("/fleet", {"Authorization": value}) == 401
        assert await status(f"/fleet?access_token={TOKEN}&token={TOKEN}") == 401
        assert await status("/fleet", {PEER_HEADER: server.member_url.rpartition("/")[2]}) == 401
        assert await status("/fleet", BEARER) == await status("/fleet", {"Authorization": f"bearer  {TOKEN}"}) == 503
        assert [await status(path) for path in ("/live", "/ready", "/metrics", "/")] == [200, 503, 200, 200]

    with_server(Http(host=host, port=0, advertise="127.0.0.1", token_env="FLEET_TOKEN"), ask)


def test_a_request_that_cannot_be_parsed_does_not_put_the_token_in_the_log(monkeypatch, caplog):
    monkeypatch.setenv(VARIABLE, TOKEN)
    caplog.set_level(logging.DEBUG)

    async def ask(server, status):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.address.port)
        # As curl sends it, if the token came from a file with Windows line endings.
        writer.write(f"GET /fleet HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\r\n\r\n".encode())
        assert b" 400 " in await reader.readline()
        writer.close()

    with_server(Http(port=0), ask)
    assert TOKEN not in caplog.text


def test_a_stranger_at_a_members_old_address_gets_nothing_that_opens_a_worker(monkeypatch):
    monkeypatch.setenv(VARIABLE, TOKEN)
    seen = []

    async def stranger(request):
        seen.append(request.headers)
        raise web.HTTPTemporaryRedirect("/elsewhere")

    async def ask(server, status):
        app = web.Application()
        app.router.add_get("/{any}", stranger)
        async with TestServer(app, host="127.0.0.1") as taken, aiohttp.ClientSession() as session:
            peers = Peers(session, "own", Access(Http()))
            peers.members = lambda: [str(taken.make_url("/gone")), server.member_url]
            answers = await peers.ask(make_mocked_request("GET", "/fleet", BEARER, payload=aiohttp.EMPTY_PAYLOAD))
        assert [answer.status for answer in answers.values()] == [307, 503]
        (headers,) = seen
        assert TOKEN not in str(headers)
        captured = {"Authorization": headers["Authorization"]}
        assert await status("/fleet", captured) == 401
        assert await status("/fleet", captured | {PEER_HEADER: "gone"}) == 421
        assert await status("/fleet", captured | {PEER_HEADER: server.member_url.rpartition("/")[2]}) == 401

    with_server(Http(port=0), ask)


def start_pair(app, tokens):
    app.send(each for name in NAMES for each in readings(name, range(3), 66.0))
    workers = [app.start("--verbose", environment={VARIABLE: token}) for token in tokens]
    wait_for(lambda: all(worker.partitions() for worker in workers), PATIENCE, app.logs)
    app.wait_until_done()
    return workers


@pytest.fixture(scope="module")
def pair(broker, tmp_path_factory):
    with Deployment(broker, tmp_path_factory.mktemp("pair"), kafka={"session_timeout": "30s"}) as app:
        yield start_pair(app, [TOKEN, TOKEN])


def test_with_the_token_each_worker_answers_for_the_whole_fleet(pair):
    for worker in pair:
        assert 0 < worker.metric("entities") < len(NAMES)
        for name in NAMES:
            assert json.loads(worker.http(f"/entities/{name}", **BEARER)[1])["entity"] == name
            assert worker.http(f"/entities/{name}/query", {"variables": ["duty"]}, **BEARER)[0] == 200
        assert worker.http("/entities/nobody", **BEARER)[0] == 404
    assert not any(TOKEN in worker.log for worker in pair)


def test_without_it_no_answer_names_an_entity(pair):
    static = [f"/static/{file.name}" for file in files("streamdbn.worker.web").joinpath("static").iterdir()]
    for worker in pair:
        assert len({worker.http(path) for path in GUARDED} | {worker.http("/entities/boiler-3/query", {})}) == 1
        for path in ["/", "/live", "/ready", "/metrics", *(path for path in static if "index" not in path)]:
            status, text = worker.http(path)
            assert (status, "boiler" in text, TOKEN in text) == (200, False, False), path


def test_the_page_asks_once_and_again_after_a_wrong_token(pair, visit):  # noqa: F811
    page = visit(pair[0].port, entity="boiler-3")
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    expect(page.locator("#token")).to_be_focused()
    expect(page.locator("#refusal")).to_be_hidden()
    for wrong in ("not-the-token-at-all", "жетон"):
        page.fill("#token", wrong)
        page.press("#token", "Enter")
        expect(page.locator("#token")).to_have_value("")
        expect(page.locator("#refusal")).to_contain_text("did not accept")
        expect(page.locator("#token")).to_be_focused()
        expect(page.locator("main")).to_be_hidden()
    page.fill("#token", f" {TOKEN} ")
    page.click("#unlock button")
    for _ in range(2):
        expect(page.locator("#rows tr")).to_have_count(len(NAMES))
        expect(page.locator("#entity h2")).to_have_text("boiler-3")
        expect(page.locator("#unlock")).to_be_hidden()
        page.reload()
    assert TOKEN not in " ".join([page.url, *addresses])


def test_a_worker_with_another_token_is_named(app):
    own, other = start_pair(app, [TOKEN, secrets.token_hex(16)])
    status, text = own.http("/entities/nobody", **BEARER)
    assert (status, "has another token" in text) == (503, True)
    problems = json.loads(own.http("/fleet", **BEARER)[1])["problems"]
    assert any(f"127.0.0.1:{other.port} has another token" in problem for problem in problems)
