"""A column of times that is read at once gives what each would alone."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamdbn.config import Time
from streamdbn.files.hours import read_by_hour
from streamdbn.ingest.spelled_times import standard_time
from streamdbn.ingest.times import UNREADABLE, TimeReader

SECONDS = [1_735_689_600 + 7 * k for k in range(40)]
NUMBERS = {
    "seconds": SECONDS,
    "milliseconds": [1000 * each + 1 for each in SECONDS],
    "microseconds": [10**6 * each + 1 for each in SECONDS],
    "nanoseconds": [10**9 * each + 1999 for each in SECONDS],
    "fractions": [each + 0.1234567 for each in SECONDS],
    "whole and not": [*SECONDS, SECONDS[0] + 0.5],
    "nanoseconds as floats": [1e9 * each for each in SECONDS],
    "two units": [*SECONDS, 1000 * SECONDS[0]],
    "a clock that was not set": [*SECONDS, 12],
    "ticks among nanoseconds": [6 * 10**17, 63 * 10**16, *(10**9 * each for each in SECONDS)],
    "too large": [*SECONDS, 10**25],
    "rounded": [*SECONDS, "1.73569E+09"],
    "with a comma": [*SECONDS, "1735689600,5"],
    "not a number": [*SECONDS, float("nan"), True, ""],
    "steps": list(range(-5, 40)),
    "half a step": [*range(40), 1.5],
}


def alone(reader, value):
    try:
        return reader.read(value)
    except ValueError:
        return UNREADABLE


@pytest.mark.parametrize("case", NUMBERS)
@pytest.mark.parametrize("length", ["1s", "step"])
def test_numbers(case, length):
    reader = TimeReader(Time.model_validate({"slice": length}))
    for values in (NUMBERS[case], list(map(str, NUMBERS[case]))):
        assert reader.read_all(values) == [alone(reader, value) for value in values]


FORMATS = [
    "%d.%m.%Y %H:%M:%S",
    "%Y-%m-%d %H:%M:%S,%f",
    "%b %d, %Y %I:%M\u202f%p",
    "%Y-%m-%dT%H:%M:%S.%f789%z",
    "%F %T %Z",
]
CHANGES = {
    "Europe/Berlin": datetime(2025, 10, 26, 1, tzinfo=UTC),
    "America/New_York": datetime(2025, 3, 9, 7, tzinfo=UTC),
    "Australia/Lord_Howe": datetime(2025, 4, 5, 15, tzinfo=UTC),  # by half an hour
    "America/St_Johns": datetime(2005, 4, 3, 3, 31, tzinfo=UTC),  # at a minute past the hour
}
ODD = [
    "",
    "soon",
    "2025-01-01 10:61",
    "2025-01-01 10:00:60",
    "2025-01-01 24:00",
    "2025-01-01 24:10",
    "10:15",
    "2025-01-01",
]
ODD += [f"2025-01-01T10+05:{minutes}" for minutes in ("00", "15", "30")]


@pytest.mark.parametrize("zone", CHANGES)
@pytest.mark.parametrize("form", FORMATS)
def test_spelled_times_round_a_change_of_the_clocks(zone, form):
    reader = TimeReader(Time.model_validate({"slice": "1s", "zone": zone}))
    offsets = np.random.default_rng(0).uniform(-40_000, 40_000, 2000)
    moments = [(CHANGES[zone] + timedelta(seconds=each)).astimezone(ZoneInfo(zone)) for each in offsets]
    values = [moment.strftime(form) for moment in moments] + ODD
    asked = []

    def read(texts):
        asked.extend(texts)
        return np.array([alone(reader, standard_time(text, "day_first") or text) for text in texts])

    found = read_by_hour(values, read)
    assert len(asked) < len(values) / 4
    assert found.tolist() == read(values).tolist()
    assert np.mean(found != UNREADABLE) > 0.5
