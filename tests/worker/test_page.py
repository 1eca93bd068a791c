"""The page in headless Chromium, against what the workers committed to Kafka."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import models
from tests.support.broker import ROOT, wait_for
from tests.support.deployment import DECISIONS, PATIENCE, Deployment, stream
from tests.support.gaussian_networks import drifting

# Each name, and how it is shown.
AWKWARD = {
    name: name
    for name in ['<img src=x onerror="alert(1)">', "'\"`${x}", "..", ".", "a/../b?c=d&e#f", "100% + %2F", " שלום  1 "]
} | {"w" * 1024: "w" * 1024, "\x00\n\u202egnp": "\\u{0}\\u{a}\\u{202e}gnp"}
NAMES = [*AWKWARD, *(f"p{k:02}" for k in range(30))]
ALERT, STATE = "<i>failing</i>", "<u>worn</u>"
SLICES = 8
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=30_000)


def readings(name, minutes, temperature):
    return [(name.encode(), json.dumps({"time": 1_700_000_040 + 60 * t, "temperature": temperature})) for t in minutes]


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a worker's page. No script may fail, no policy be broken, and nothing be asked of another host."""
    page, faults, origins = browser.new_page(viewport={"width": 1440, "height": 900}), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
    page.on("request", lambda request: request.url.startswith(tuple(origins)) or faults.append(request.url))

    def go(port, **view):
        origins.append(f"http://127.0.0.1:{port}/")
        page.goto(f"{origins[-1]}#{urlencode(view)}")
        return page

    yield go
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def fleet(chromium, broker, tmp_path_factory):
    spec = models.pump(health={"states": ["ok", STATE, "failed"]})
    sections = DECISIONS | {"alerts": {ALERT: {"when": "soon", "raise": 0.35}}}
    with Deployment(
        broker, tmp_path_factory.mktemp("fleet"), spec, kafka={"session_timeout": "30s"}, **sections
    ) as app:
        workers = [app.start(), app.start()]
        wait_for(lambda: all(worker.partitions() for worker in workers), PATIENCE, app.logs)
        app.send(each for k, name in enumerate(NAMES) for each in readings(name, range(SLICES), 70 - k / 4))
        app.wait_until_done()
        app.newest = {record["entity"]: record for record in app.posteriors()}
        yield app


def ranked(records, value):
    return [AWKWARD.get(name, name) for name in sorted(records, key=lambda name: -value(records[name]))]


def expect_names(page, names):
    expect(page.locator("#rows a")).to_have_text([re.compile(f"^{re.escape(name)}$") for name in names])


def test_each_worker_shows_the_whole_fleet_by_risk_a_page_at_a_time(fleet, visit):
    order = ranked(fleet.newest, lambda record: record["forecast"]["soon"])
    highest = max(record["forecast"]["soon"] for record in fleet.newest.values())
    for worker in fleet.workers:
        assert 0 < worker.metric("entities") < len(NAMES)
        page = visit(worker.port)
        expect_names(page, order[:25])
        expect(page.locator("#rows .number").first).to_have_text(f"{highest:.1%}")
        expect(page.locator("#problems li")).to_have_count(0)
        page.click("#next")
        expect_names(page, order[25:])
        expect(page.locator("#next")).to_be_disabled()


def test_ranking_by_a_state_filtering_by_an_alert_and_searching(fleet, visit):
    page = visit(fleet.workers[0].port)
    page.select_option("#by", label="health=ok")
    order = ranked(fleet.newest, lambda record: record["posterior"]["health"]["ok"])
    expect_names(page, order[:25])
    page.click("#reverse")
    expect_names(page, order[::-1][:25])
    page.fill("#search", "P1")
    expect_names(page, [name for name in order[::-1] if name.startswith("p1")])
    page.fill("#search", "nobody")
    expect(page.locator("#range")).to_have_text("No entity matches.")
    states = {event["entity"]: event["state"] for event in fleet.events()}
    firing = {AWKWARD.get(name, name) for name, state in states.items() if state == "firing"}
    assert 0 < len(firing) < 25
    page = visit(fleet.workers[1].port)
    page.get_by_role("button", name=ALERT).click()
    expect(page.locator("#range")).to_have_text(f"1\u2013{len(firing)} of {len(firing)}")
    assert set(page.locator("#rows a").all_text_contents()) == firing


def test_every_name_is_text_and_opens_its_own_entity(fleet, visit):
    page = visit(fleet.workers[0].port)
    for name, shown in AWKWARD.items():
        page.locator("#rows a").filter(has_text=re.compile(f"^{re.escape(shown)}$")).click()
        expect(page.locator("#entity h2")).to_have_text(shown)
        health = fleet.newest[name]["posterior"]["health"]
        legend = page.locator("figure", has=page.get_by_role("img", name="health over time")).locator(".legend > span")
        expect(legend).to_have_text([f"{state} {probability:.1%}" for state, probability in health.items()])
    expect(page.locator(".standing b")).to_have_text(ALERT)
    assert page.locator("main img, main u, main i:not(:empty)").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 1440


def test_an_entity_has_its_history_drivers_and_alerts(fleet, visit):
    page = visit(fleet.workers[1].port, entity=NAMES[0])
    own = [record for record in fleet.posteriors() if record["entity"] == NAMES[0]]
    (event,) = [event for event in fleet.events() if event["entity"] == NAMES[0]]
    expect(page.locator(".standing")).to_contain_text(f"since {event['time'][:16].replace('T', ' ')}")
    expect(page.locator(".driver")).to_contain_text("temperature")
    expect(page.locator(".event")).to_contain_text(f"at {event['value']:.1%}, led by temperature")
    chart = page.locator("figure").first
    width = chart.locator("svg").bounding_box()["width"]
    for share, record in [(0.12, own[0]), (0.97, own[-1])]:
        chart.locator("svg").hover(position={"x": share * width, "y": 30})
        expect(chart.locator("figcaption")).to_contain_text(record["time"][:16].replace("T", " "))
        expect(chart.locator(".legend b")).to_have_text(f"{record['forecast']['soon']:.1%}")
    visit(fleet.workers[1].port, entity="nobody")
    expect(page.locator("#entity")).to_contain_text("'nobody' has no posterior")


def test_the_page_may_load_nothing_from_elsewhere(fleet, visit):
    policy = visit(fleet.workers[0].port).reload().headers["content-security-policy"]
    assert policy.startswith("default-src 'none';")
    assert {source for rule in policy.split(";") for source in rule.split()[1:]} == {"'none'", "'self'", "'script'"}


@pytest.mark.parametrize("query", ["?by=99", "?start=1000", "?count=-1", "?firing=x", "?by=%C2%B2", "/entity"])
def test_a_bad_request_is_explained(fleet, query):
    status, text = fleet.workers[0].http(f"/fleet{query}")
    assert status == 400
    assert re.search(r"cannot be '.*Give a whole number|Add `\?name=`", json.loads(text)["error"])


def test_a_worker_that_cannot_be_reached_is_named(fleet, visit):
    own, other = fleet.workers
    other.send_signal(signal.SIGSTOP)
    try:
        page = visit(own.port)
        expect(page.locator("#problems")).to_contain_text(f"127.0.0.1:{other.port} cannot be reached")
        expect(page.locator("#tiles strong").first).to_have_text(f"{own.metric('entities'):.0f}")
    finally:
        other.send_signal(signal.SIGCONT)
    expect(page.locator("#tiles strong").first).to_have_text(str(len(NAMES)))
    expect(page.locator("#problems li")).to_have_count(0)


def test_with_no_alerts_the_page_finds_stored_entities_follows_them_and_changes_no_output(app, visit):
    app.configure(publish={"variables": ["health"]})
    messages = stream(3, 900, 10)
    app.send(messages[:450])
    worker = app.start()
    app.wait_until_done()
    page = visit(worker.port, entity="e0")
    expect(page.locator("#headings")).to_contain_text("health=failed")
    expect(page.locator("#rows tr")).to_have_count(len({key for key, _ in messages[:450]}))
    app.send([*messages[450:], (b"e1", b'{"entity": "e1", "time": 1700100000, "delete": true}')])
    app.assert_same_as_replay()
    times = sorted({record["time"] for record in app.posteriors() if record["entity"] == "e0"})
    expect(page.locator("#entity")).to_contain_text(f"Newest slice: {times[-1][:16].replace('T', ' ')}")
    expect(page.locator("#rows tr")).to_have_count(9)
    assert 4 < len(json.loads(worker.http("/fleet/entity?name=e0")[1])["slices"]) < len(times)
    worker.stop()
    expect(page.locator("#problems")).to_contain_text("The worker does not answer")


def test_on_a_terminal_the_demo_shows_alerts_and_serves_its_page_until_interrupted(visit):
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "streamdbn", "demo", "--slices", "40", "--entities", "20"]
    demo, text = subprocess.Popen(arguments, stdout=theirs, stderr=theirs, cwd=ROOT), b""
    os.close(theirs)
    try:
        while b"Ctrl-C" not in text:
            text += os.read(ours, 65536)
        board = text.rpartition(b"Simulated pump fleet")[2].decode()
        page = visit(re.search(rb"page is at http://127.0.0.1:(\d+)/", text)[1].decode(), firing=0)
        expect(page.locator("#rows a").first).to_be_visible()
        assert sorted(page.locator("#rows a").all_text_contents()) == re.findall(r"(pump-\d+).*failing \(", board)
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0
    finally:
        demo.kill()
        demo.wait()
        os.close(ours)


def test_continuous_variables_are_charted_and_a_driver_shows_what_was_expected(broker, tmp_path, visit):
    sections = {
        "publish": {"variables": ["level"], "expected": True},
        "forecasts": {
            "soon": {"variable": "level", "ahead": 5},
            "life": {"variable": "level", "until_above": 9, "cap": 99},
        },
        "alerts": {"low": {"when": "level", "raise": 0.1, "clear": 0.2}},
    }
    records = [
        (
            name.encode(),
            json.dumps({"time": 1_700_000_040 + 60 * t, "load": 0, "reading": None if t == 3 else slope * t}),
        )
        for name, slope in [("rising", 0.2), ("falling", -0.1)]
        for t in range(12)
    ]
    with Deployment(broker, tmp_path, drifting(), **sections) as app:
        worker = app.start().wait_until_ready()
        app.send(records)
        app.wait_until_done()
        newest = {record["entity"]: record for record in app.posteriors()}["falling"]
        page = visit(worker.port)
        expect_names(page, ["falling", "rising"])
        page.locator("#rows a").first.click()
        level = newest["posterior"]["level"]
        legend = page.locator("figure", has=page.get_by_role("img", name="level over time")).locator(".legend > span")
        expect(legend).to_have_text([f"mean {level['mean']:.5g}", f"sd {level['sd']:.5g}"])
        expect(page.locator("figure .band")).to_have_count(4)
        assert page.get_by_role("img", name="reading over time").locator("path").get_attribute("d").count("M") == 11
        expect(page.locator(".standing")).to_contain_text(
            f"read -1.1, expected {newest['expected']['reading']['mean']:.5g}"
        )
        status, text = worker.http("/entities/falling/query", {"variables": ["level"]})
        assert status == 200, text
        assert json.loads(text)["posterior"]["level"] == pytest.approx(level)
