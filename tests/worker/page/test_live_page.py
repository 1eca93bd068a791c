"""The page in headless Chromium while two workers take records, stop and start again."""

import json
import re
import signal

import pytest
from playwright.sync_api import expect

from tests.support.broker import wait_for
from tests.support.deployment import DECISIONS, PATIENCE, Deployment
from tests.worker.page.browsing import (
    DESK,
    PHONE,
    START,
    address,
    chart,
    count_readings,
    expect_names,
    legend,
    local,
    readings,
)

NAMES = [f"pump-{k:03}" for k in range(200)]
ALERTS = {"failing": {"when": "soon", "raise": 0.6, "clear": 0.3}, "silent": {"when": "silent", "after": "20m"}}
HEALTHY = 58
FAILED = 95


class LiveFleet(Deployment):
    minute = 0

    def start_two(self):
        self.pair = [self.start(), self.start()]
        wait_for(lambda: all(worker.partitions() for worker in self.pair), PATIENCE, self.logs)

    @property
    def port(self):
        return self.pair[0].port

    def advance(self, temperatures, minutes=1):
        """Each of these pumps reports its temperature, for so many minutes."""
        span = range(self.minute, self.minute + minutes)
        self.minute += minutes
        self.send(each for t in span for name, value in temperatures.items() for each in readings(name, [t], value))
        self.wait_until_done()

    def reset(self, names):
        self.send((name.encode(), json.dumps({"time": START + 60 * self.minute, "reset": True})) for name in names)
        self.minute += 1
        self.wait_until_done()

    def rank_as(self, order):
        """Makes that the order of risk."""
        self.reset(NAMES)
        self.advance({name: 70 - place / 20 for place, name in enumerate(order)})

    def events_of(self, name):
        return [event for event in self.events() if event["entity"] == name]

    def newest(self, name):
        return [record for record in self.posteriors() if record["entity"] == name][-1]


@pytest.fixture(scope="module")
def running(chromium, broker, tmp_path_factory):
    sections = DECISIONS | {"alerts": ALERTS, "kafka": {"session_timeout": "30s"}}
    with LiveFleet(broker, tmp_path_factory.mktemp("live"), **sections) as app:
        app.start_two()
        yield app


@pytest.fixture
def fleet(running):
    running.rank_as(NAMES)
    return running


def shown_names(page):
    return page.locator("#rows a").all_text_contents()


def test_paging_shows_every_pump_once_while_the_order_keeps_changing(fleet, visit):
    page = visit(fleet.port)
    expect_names(page, NAMES[:25])
    seen = shown_names(page)
    for start in range(25, 200, 25):
        page.click("#next")
        expect(page.locator("#range")).to_have_text(f"{start + 1}\u2013{start + 25} of 200")
        seen += shown_names(page)
        fleet.rank_as(NAMES[-start:] + NAMES[:-start])
    assert seen == NAMES
    expect(page.locator("#rows .number").first).to_have_text(f"{fleet.newest(NAMES[175])['forecast']['soon']:.1%}")
    page.get_by_role("button", name="Rank again").click()
    expect_names(page, NAMES[25:50])


def test_the_order_is_held_under_the_keyboards_focus_and_not_after_a_click(fleet, visit):
    page = visit(fleet.port)
    expect_names(page, NAMES[:25])
    page.focus("#search")
    for _ in range(3):
        page.keyboard.press("Tab")
    fleet.rank_as(NAMES[::-1])
    expect(page.locator("#rows .number").nth(2)).to_have_text(f"{fleet.newest(NAMES[2])['forecast']['soon']:.1%}")
    expect_names(page, NAMES[:25])
    page.keyboard.press("Enter")
    expect(page.locator("#entity h2")).to_have_text(NAMES[2])
    expect(page.locator("#rows a").nth(2)).to_be_focused()
    page.locator("#rows a").nth(5).click()
    expect_names(page, NAMES[::-1][:25])
    expect(page.locator("#entity h2")).to_have_text(NAMES[5])


def test_a_list_that_shrinks_under_its_last_page_shows_the_new_last_one(fleet, visit):
    fleet.advance(dict.fromkeys(NAMES[:80], FAILED), minutes=3)
    page = visit(fleet.port, firing="failing", start=75)
    expect(page.locator("#range")).to_have_text("76\u201380 of 80")
    last = shown_names(page)
    fleet.reset(last[:2])
    expect(page.locator("#rows .alerts")).to_have_text(["resolved"] * 2 + ["failing"] * 3)
    fleet.reset(last[2:] + sorted(set(NAMES[:80]) - set(last))[:3])
    expect(page.locator("#range")).to_have_text("51\u201372 of 72")
    expect(page.get_by_role("button", name="72 firing")).to_be_visible()
    assert address(page)["start"] == "50"


@pytest.mark.parametrize("device", [DESK, PHONE], ids=["mouse", "touch"])
def test_the_view_stays_live_while_a_chart_is_pointed_at(fleet, visit, device):
    name = NAMES[-1]
    first = fleet.newest(name)
    fleet.advance({name: HEALTHY}, minutes=2)
    page = visit(fleet.port, device, entity=name)
    picture = chart(page, "failing").locator("svg")
    point = picture.tap if device is PHONE else picture.hover
    point(position={"x": 0.15 * picture.bounding_box()["width"], "y": 30})
    expect(chart(page, "failing").locator("time")).to_have_text(local(first["time"]))
    fleet.advance({name: FAILED}, minutes=3)
    expect(page.locator(".status").first).to_contain_text(f"100.0% at {local(fleet.newest(name)['time'])}")
    expect(page.locator(".status .chip").first).to_have_text("firing")
    if device is PHONE:
        expect(legend(page, "failing")).to_have_text(f"{first['forecast']['soon']:.1%}")
        page.tap("#entity h2")
        expect(legend(page, "failing")).to_have_text("100.0%")


def test_a_reset_pump_shows_no_old_value(fleet, visit):
    name = NAMES[0]
    fleet.advance({name: FAILED}, minutes=3)
    page = visit(fleet.port, entity=name, search=name)
    expect(page.locator(".status").first).to_contain_text("100.0%")
    fleet.reset([name])
    expect(page.locator("#recency")).to_contain_text(
        f"No reading since its reset at {local(fleet.events_of(name)[-1]['time'])}"
    )
    expect(page.locator("#rows .value")).to_have_text("no reading")
    expect(page.locator("#entity .newest, #entity figure")).to_have_count(0)


def test_a_silent_pump_says_how_old_its_values_are(fleet, visit):
    name = NAMES[0]
    fleet.advance(dict.fromkeys(NAMES[1:], HEALTHY), minutes=25)
    last = local(fleet.newest(name)["time"])
    page = visit(fleet.port, firing="silent")
    expect_names(page, [name])
    expect(page.locator("#rows tr.old .time")).to_have_text(last)
    expect(page.locator("#recency")).to_have_text(re.compile(f"^Silent.* is from {last}"))
    expect(page.locator(".status").first).to_contain_text(f"since {local(fleet.events_of(name)[-1]['time'])}")
    expect(page.locator("#entity")).not_to_contain_text("now")


def test_after_a_restart_the_charts_and_since_are_the_same_and_no_count_was_a_false_zero(fleet, visit):
    name = NAMES[7]
    fleet.advance({name: HEALTHY}, minutes=6)
    fleet.advance({name: FAILED}, minutes=9)
    page = visit(fleet.port, PHONE, entity=name)
    expect(page.locator(".status").first).to_contain_text(f"since {local(fleet.events_of(name)[-1]['time'])}")
    assert count_readings(page, "temperature") == 16
    drawn = "() => [...document.querySelectorAll('#entity figure, .driver, .event')].map((each) => each.outerHTML)"
    before = page.evaluate(drawn)
    page.locator(".event").last.scroll_into_view_if_needed()
    for worker in fleet.pair:
        worker.stop()
    expect(page.locator("#problems li")).to_contain_text("The worker does not answer")
    expect(page.locator("#problems li")).to_be_in_viewport(ratio=1)
    expect(page.locator("header")).not_to_be_in_viewport()

    fleet.pair = [fleet.start(), fleet.start()]
    trusted = []

    def is_complete():
        status, text = fleet.pair[0].http("/fleet")
        if status == 200 and not (answer := json.loads(text))["problems"]:
            trusted.append((answer["entities"], answer["firing"][0]))
            return answer["workers"] == 2

    wait_for(is_complete, PATIENCE, fleet.logs)
    assert set(trusted) == {(200, 1)}
    for worker in fleet.pair:
        visit(worker.port, entity=name)
        page.wait_for_function("() => document.querySelector('.event') && !document.querySelector('#extent')")
        assert page.evaluate(drawn) == before
        expect(page.locator(".status").first).to_contain_text(f"since {local(fleet.events_of(name)[-1]['time'])}")


def test_while_entities_are_missing_no_count_is_zero(fleet, visit):
    page = visit(fleet.port)
    expect(page.locator("#tiles strong")).to_have_text(["200", "0", "0"])
    other = fleet.pair[1]
    other.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#tiles strong")).to_have_text([f"{fleet.pair[0].metric('entities'):.0f}+", "?", "?"])
    finally:
        other.send_signal(signal.SIGCONT)
    expect(page.locator("#tiles strong")).to_have_text(["200", "0", "0"])
