"""The page in headless Chromium, against what the workers committed to Kafka."""

import json
import math
import os
import pty
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support import models
from tests.support.broker import ROOT, wait_for
from tests.support.deployment import DECISIONS, PATIENCE, Deployment, stream
from tests.support.gaussian_networks import drifting
from tests.worker.page.browsing import (
    PHONE,
    START,
    address,
    chart,
    count_readings,
    expect_names,
    lagged_sensors,
    legend,
    local,
    readings,
)

# Each name, and how it is shown.
AWKWARD = {
    name: name
    for name in ['<img src=x onerror="alert(1)">', "'\"`${x}", "..", ".", "a/../b?c=d&e#f", "100% + %2F", " שלום  1 "]
} | {"w" * 1024: "w" * 1024, "\x00\n\u202egnp": "\\u{0}\\u{a}\\u{202e}gnp"}
NAMES = [*AWKWARD, *(f"p{k:02}" for k in range(30))]
ALERT = "<i>failing</i>"
STATE = "<u>worn</u>"
SLICES = 8


@pytest.fixture(scope="module")
def fleet(chromium, broker, tmp_path_factory):
    spec = models.pump(health={"states": ["ok", STATE, "failed"]})
    sections = {
        "forecasts": DECISIONS["forecasts"] | {"life": {"variable": "health", "until": "failed", "cap": "6h"}},
        "alerts": {ALERT: {"when": "soon", "raise": 0.35, "clear": 0.25}},
    }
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


def firing_names(app):
    states = {event["entity"]: event["state"] for event in app.events()}
    return {name for name, state in states.items() if state == "firing"}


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
    firing = {AWKWARD.get(name, name) for name in firing_names(fleet)}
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
        expect(legend(page, "health")).to_have_text(
            [f"{state} {probability:.1%}" for state, probability in health.items()]
        )
    expect(page.locator(".status .title")).to_have_text(ALERT)
    assert page.locator("main img, main u, main i:not(:empty)").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 1440


def test_a_firing_entity_shows_since_when_what_raised_it_and_what_clears_it(fleet, visit):
    page = visit(fleet.workers[1].port, entity=NAMES[0])
    (event,) = [event for event in fleet.events() if event["entity"] == NAMES[0]]
    status = page.locator(".status")
    expect(status).to_contain_text(f"since {local(event['time'])}")
    expect(status).to_contain_text(f"Raised at {event['value']:.1%}")
    expect(status).to_contain_text("Clears at 25.0% or below")
    (driver,) = event["drivers"]
    factor = float(f"{math.exp(driver['effect']):.3g}")
    odds = f"odds \u00d7 {factor:,g}"
    expect(page.locator(".driver")).to_have_text(f"temperature read 70, expected 60 when health is ok {odds}")
    expect(page.locator(".event")).to_contain_text(f"at {event['value']:.1%}, led by temperature")
    visit(fleet.workers[1].port, entity="nobody")
    expect(page.locator("#entity")).to_contain_text("'nobody' has no posterior")


def test_readings_are_charted_against_what_was_expected_though_the_config_publishes_neither(fleet, visit):
    page = visit(fleet.workers[0].port, entity=NAMES[0])
    health = list(fleet.newest[NAMES[0]]["posterior"]["health"].values())
    mean = np.dot(health, [60, 68, 85])
    sd = math.sqrt(np.dot(health, np.square([4, 5, 9]) + np.square([60, 68, 85])) - mean**2)
    expect(legend(page, "temperature")).to_have_text(
        ["read 70", f"expected {mean:.0f} ± {2 * sd:.0f}", "mean when health is ok 60"]
    )
    assert count_readings(page, "temperature") == SLICES
    expect(chart(page, "vibration")).to_have_count(0)


def test_the_mouse_and_the_arrow_keys_read_an_earlier_slice_on_every_chart(fleet, visit):
    page = visit(fleet.workers[1].port, entity=NAMES[0])
    own = [record for record in fleet.posteriors() if record["entity"] == NAMES[0]]

    def expect_slice(record):
        expect(chart(page, "health").locator("time")).to_have_text(local(record["time"]))
        expect(legend(page, ALERT)).to_have_text(f"{record['forecast']['soon']:.1%}")

    picture = chart(page, ALERT).locator("svg")
    picture.hover(position={"x": 0.15 * picture.bounding_box()["width"], "y": 30})
    expect_slice(own[0])
    page.hover("h1")
    expect_slice(own[-1])
    for key, record in [("ArrowLeft", own[-2]), ("Home", own[0]), ("ArrowRight", own[1]), ("Escape", own[-1])]:
        picture.press(key)
        expect_slice(record)


def test_a_life_has_its_unit_everywhere(fleet, visit):
    page = visit(fleet.workers[0].port, by="life.mean")
    shortest = min(record["forecast"]["life"]["mean"] for record in fleet.newest.values())
    assert 10 < shortest < 120
    expect(page.locator("#rows .number").first).to_have_text(f"{shortest:.0f} min")
    expect(legend(page, "life").first).to_have_text(f"mean {shortest:.0f} min")
    expect(chart(page, "life")).to_contain_text("until health is failed, at most 6 h")
    expect(chart(page, "life").locator("text").first).to_have_text(re.compile(r"^0 (h|min)$"))


def test_a_search_says_how_many_firing_entities_it_hides(fleet, visit):
    firing = firing_names(fleet)
    page = visit(fleet.workers[0].port, search="p0")
    hidden = sum("p0" not in name for name in firing)
    expect(page.locator("#hidden")).to_contain_text(f"The search hides {hidden} entities on which an alert is firing")
    page.get_by_role("button", name="Clear the search").click()
    expect(page.locator("#search")).to_have_value("")
    expect(page.locator("#range")).to_have_text(f"1\u201325 of {len(NAMES)}")
    expect(page.locator("#hidden")).to_be_hidden()


def test_the_address_has_names_and_the_entity_that_is_shown(fleet, visit):
    page = visit(fleet.workers[0].port)
    riskiest = max(fleet.newest, key=lambda name: fleet.newest[name]["forecast"]["soon"])
    expect(page.locator("#entity h2")).to_have_text(riskiest)
    assert address(page) == {"entity": riskiest}
    page.select_option("#by", label="health=ok")
    page.get_by_role("button", name=ALERT).click()
    assert address(page) == {"entity": riskiest, "by": "health=ok", "firing": ALERT}


def test_an_address_from_another_config_says_what_it_cannot_show(fleet, visit):
    page = visit(fleet.workers[0].port, by="1", firing="0")
    expect(page.locator("#problems li")).to_contain_text(["no '1' to rank by", "no alert called '0'"])
    expect(page.locator("#by")).to_have_value(ALERT)
    expect(page.locator("#range")).to_have_text(f"1\u201325 of {len(NAMES)}")


def test_back_restores_each_control_even_while_it_has_the_focus(fleet, visit):
    page = visit(fleet.workers[0].port)
    expect(page.locator("#rows tr")).to_have_count(25)
    page.select_option("#by", label="health=ok")
    page.click("#reverse")
    page.fill("#search", "p")
    expect(page).to_have_url(re.compile("search=p$"))
    page.fill("#search", "p1")
    expect(page.locator("#rows tr")).to_have_count(10)
    page.go_back()
    expect(page.locator("#search")).to_be_focused()
    expect(page.locator("#search")).to_have_value("")
    expect(page.locator("#reverse")).to_have_text("Lowest first")
    page.go_back()
    expect(page.locator("#reverse")).to_have_text("Highest first")
    page.focus("#by")
    page.go_back()
    expect(page.locator("#by")).to_have_value(ALERT)


def test_a_page_past_the_end_becomes_the_last_one(fleet, visit):
    page = visit(fleet.workers[0].port, start=500)
    expect(page.locator("#range")).to_have_text(f"26\u2013{len(NAMES)} of {len(NAMES)}")
    assert address(page)["start"] == "25"


def test_on_a_phone_names_are_whole_and_an_entity_takes_the_place_of_the_list(fleet, visit):
    page = visit(fleet.workers[0].port, PHONE)
    expect(page.locator("#rows tr")).to_have_count(25)
    is_cut = "(name) => name.scrollWidth > name.clientWidth || name.scrollHeight > name.clientHeight"
    cut = [name.text_content() for name in page.locator("#rows a").all() if name.evaluate(is_cut)]
    assert cut == ["w" * 1024]
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert address(page) == {}
    row = page.locator("#rows tr", has_text="p14")
    row.tap()
    expect(page.locator("#entity h2")).to_have_text("p14")
    expect(page.locator(".status")).to_be_in_viewport()
    expect(page.locator("#fleet")).to_be_hidden()
    page.tap("#back")
    expect(row).to_be_in_viewport()


def test_on_a_phone_a_shared_link_opens_on_its_entity(fleet, visit):
    page = visit(fleet.workers[0].port, PHONE, entity="p07")
    expect(page.locator("#entity h2")).to_be_in_viewport()
    expect(page.locator(".status")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_page_may_load_nothing_from_elsewhere(fleet, visit):
    policy = visit(fleet.workers[0].port).reload().headers["content-security-policy"]
    assert policy.startswith("default-src 'none';")
    assert {source for rule in policy.split(";") for source in rule.split()[1:]} == {"'none'", "'self'", "'script'"}


@pytest.mark.parametrize("query", ["?start=1000", "?count=-1", "?reverse=x", "?start=%C2%B2", "/entity"])
def test_a_bad_request_is_explained(fleet, query):
    status, text = fleet.workers[0].http(f"/fleet{query}")
    assert status == 400
    assert re.search(r"cannot be '.*Give a whole number|Add `\?name=`", json.loads(text)["error"])


@pytest.mark.parametrize("body", [b"", b"\xff", {"names": []}, [1], ["p01"] * 101])
def test_a_bad_list_of_entities_is_explained(fleet, body):
    status, text = fleet.workers[0].http("/fleet", body)
    assert status == 400
    assert re.search("Send a list of names|Ask for at most 100", json.loads(text)["error"])


def test_a_worker_that_cannot_be_reached_is_named(fleet, visit):
    own, other = fleet.workers
    other.send_signal(signal.SIGSTOP)
    try:
        page = visit(own.port)
        expect(page.locator("#problems")).to_contain_text(f"127.0.0.1:{other.port} cannot be reached")
        expect(page.locator("#tiles strong").first).to_have_text(f"{own.metric('entities'):.0f}+")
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
    expect(page.locator("#recency")).to_contain_text(f"Newest slice: {local(times[-1])}")
    expect(page.locator("#rows tr")).to_have_count(9)
    assert 4 < len(json.loads(worker.http("/fleet/entity?name=e0")[1])["slices"]) <= len(times)
    worker.stop()
    expect(page.locator("#problems")).to_contain_text("The worker does not answer")


def test_on_a_terminal_the_demo_shows_alerts_and_serves_its_page_until_interrupted(visit):
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "streamdbn", "demo", "--slices", "40", "--entities", "20"]
    demo = subprocess.Popen(arguments, stdout=theirs, stderr=theirs, cwd=ROOT)
    text = b""
    os.close(theirs)
    try:
        while b"Ctrl-C" not in text:
            text += os.read(ours, 65536)
        board = text.rpartition(b"Simulated pump fleet")[2].decode()
        page = visit(re.search(rb"page is at http://127.0.0.1:(\d+)/", text)[1].decode(), firing="failing")
        expect(page.locator("#rows a").first).to_be_visible()
        assert sorted(page.locator("#rows a").all_text_contents()) == re.findall(r"(pump-\d+).*failing \(", board)
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0
    finally:
        demo.kill()
        demo.wait()
        os.close(ours)


def test_continuous_variables_are_charted_with_their_expected_readings(broker, tmp_path, visit):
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
            json.dumps({"time": START + 60 * t, "load": 0, "reading": None if t == 3 else slope * t}),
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
        expect(legend(page, "level")).to_have_text([f"mean {level['mean']:.5g}", f"sd {level['sd']:.5g}"])
        expect(page.locator("figure .band")).to_have_count(4)
        assert count_readings(page, "reading") == 11
        expected = newest["expected"]["reading"]
        read, shown = legend(page, "reading").locator("b").all_text_contents()
        assert read == "-1.1"
        assert list(map(float, shown.split("±"))) == pytest.approx([expected["mean"], 2 * expected["sd"]], rel=0.05)
        status, text = worker.http("/entities/falling/query", {"variables": ["level"]})
        assert status == 200, text
        assert json.loads(text)["posterior"]["level"] == pytest.approx(level)


def test_a_model_of_many_sensors_and_no_states_leads_with_those_that_raised_its_alert(broker, tmp_path, visit):
    sensors = [f"s{k:02}" for k in range(20)]
    alerts = {"unusual": {"when": "surprise", "raise": 1.5, "clear": 1}, "silent": {"when": "silent", "after": "1h"}}

    def record(minute, fault):
        values = dict.fromkeys(sensors, 100 + minute % 2) | ({"s13": 140 + minute} if fault and minute >= 6 else {})
        return json.dumps({"time": START + 60 * minute, **values})

    with Deployment(broker, tmp_path, lagged_sensors(sensors), alerts=alerts) as app:
        worker = app.start().wait_until_ready()
        app.send((name, record(minute, name == b"odd")) for minute in range(12) for name in (b"even", b"odd"))
        app.wait_until_done()
        (event,) = app.events()
        page = visit(worker.port)
        expect_names(page, ["odd", "even"])
        expect(page.locator("#rows .detail").first).to_have_text("s13")
        read = 140 + event["slice"] - START // 60
        expect(page.locator(".driver")).to_contain_text([f"s13 read {read}, expected {50 + (read - 1) / 2:g} ± 2"])
        titles = page.locator("[data-key=Readings] figcaption b")
        expect(titles).to_have_count(8)
        expect(titles.first).to_have_text("s13")
        assert chart(page, "s13").locator(".far").get_attribute("d").count("M") == 6
        page.get_by_role("button", name="Show all 20 sensors").click()
        expect(titles).to_have_count(20)
