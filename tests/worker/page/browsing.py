"""What the tests of the page share: devices, records, and the parts of the page."""

import json
import re
from datetime import datetime, timedelta
from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import expect

START = 1_700_000_040
DESK = {"viewport": {"width": 1440, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
ZONE = "Asia/Kolkata"
_AHEAD_OF_UTC = timedelta(hours=5, minutes=30)


def readings(name, minutes, temperature):
    return [(name.encode(), json.dumps({"time": START + 60 * t, "temperature": temperature})) for t in minutes]


def lagged_sensors(names):
    """A model with no discrete variable. Each sensor is expected halfway between 100 and its last reading."""
    variables = {
        name: {
            "parents": [f"{name}@t-1"],
            "gaussian": {"mean": 50, "weights": {f"{name}@t-1": 0.5}, "sd": 1},
            "initial": {"gaussian": {"mean": 100, "sd": 1}},
        }
        for name in names
    }
    return {"name": "plant", "variables": variables}


def local(time):
    """A record's time as the browser's own clock has it."""
    return f"{datetime.fromisoformat(time) + _AHEAD_OF_UTC:%Y-%m-%d %H:%M}"


def address(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))


def chart(page, title):
    return page.locator("figure", has=page.get_by_role("img", name=f"{title} over time", exact=True))


def legend(page, title):
    return chart(page, title).locator(".legend > span")


def count_readings(page, sensor):
    expect(chart(page, sensor)).to_be_visible()
    return sum(path.get_attribute("d").count("M") for path in chart(page, sensor).locator(".read").all())


def expect_names(page, names):
    expect(page.locator("#rows a")).to_have_text([re.compile(f"^{re.escape(name)}$") for name in names])
