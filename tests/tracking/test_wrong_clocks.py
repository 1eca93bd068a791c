"""No burst of wrong times freezes an entity, and nothing else is taken for one."""

import json

import numpy as np
import pytest

from tests.support import models

START = 1_700_000_040
DAY = 1440


def reading(minute, **fields):
    return {"entity": "p", "time": START + 60 * minute, "temperature": 60 + minute % 7, **fields}


def operator(state=None, **sections):
    return models.operator(models.pump(), state, {"slice": "1m", "reorder": 4, **sections.pop("time", {})}, **sections)


def run(minutes, **sections):
    return operator(**sections).process(map(reading, minutes))


def late_minutes(output):
    originals = [json.loads(each["original"]) for each in output.rejections if each["reason"] == "late"]
    return [(each["time"] - START) // 60 for each in originals]


BURSTS = {
    "five, a day ahead": (range(DAY, DAY + 5), 10),
    "an hour ahead": (range(70, 80), 20),
    "hundreds": (range(DAY, DAY + 250), 10),
    "while real time passes": (range(DAY + 10, DAY + 210), 210),
    "for longer than the error": (range(130, 330), 210),
    "each a day further": (range(DAY, 30 * DAY, DAY), 10),
    "beyond max_gap": (range(400 * DAY, 400 * DAY + 9), 10),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    "sections", [{}, {"time": {"reorder": 1}}, {"publish": {"smooth": 3}, "surprise": True}], ids=str
)
@pytest.mark.parametrize("name", BURSTS)
def test_after_a_burst_the_entity_goes_on_from_its_good_history(name, sections):
    burst, resumed = BURSTS[name]
    good = range(resumed, resumed + 600)
    output = run([*range(10), *burst, *good], **sections)
    assert late_minutes(output) == list(good[:15])
    assert output.posteriors[-1] == run([*range(10), *good[15:]], **sections).posteriors[-1]


@pytest.mark.parametrize("burst", [5, 255])
def test_a_burst_that_leaves_a_place_open_costs_no_reading(burst):
    running = operator(time={"reorder": None})
    outputs = [running.process(map(reading, [*range(10), *range(DAY, DAY + burst), *range(10, 600)])), running.flush()]
    assert not any(output.rejections for output in outputs)
    last = {each["slice"]: each for output in outputs for each in output.posteriors}
    assert [last[START // 60 + minute] for minute in range(600)] == run(range(600)).posteriors


def test_a_burst_that_fills_the_journal_is_rewound():
    output = run([*range(10), *range(DAY, DAY + 260), *range(10, 400)], time={"reorder": None})
    assert late_minutes(output) == list(range(10, 25))
    assert output.posteriors[-1] == run([*range(10), *range(25, 400)]).posteriors[-1]


def test_the_withdrawn_slices_are_named():
    output = run([*range(10), *range(DAY, DAY + 7), *range(10, 40)])
    retired, *opened = (each for each in output.rejections if each["reason"] == "bad_time")
    assert "without 3 retired slices" in retired["message"]
    assert retired["source"] == {"line": 11}
    assert [json.loads(each["original"])["temperature"] for each in opened] == [
        60 + m % 7 for m in range(DAY + 3, DAY + 7)
    ]


def test_a_longer_burst_needs_a_longer_run_up_to_a_bound():
    output = run([*range(10), *range(10_000, 20_000), *range(10, 610)])
    assert late_minutes(output) == list(range(10, 265))


def test_an_entity_whose_first_times_were_wrong_begins_again():
    output = run([*range(DAY, DAY + 30), *range(100)])
    assert late_minutes(output) == list(range(30))
    assert output.posteriors[-1] == run(range(30, 100)).posteriors[-1]


def test_a_reset_dated_ahead_does_not_freeze_the_entity_and_still_happens():
    records = [*map(reading, range(10)), reading(DAY, reset=True), *map(reading, range(10, 100))]
    running = operator()
    output = running.process(records)
    assert late_minutes(output) == list(range(10, 25))
    assert output.posteriors[-1] == run(range(25, 100)).posteriors[-1]
    assert operator(running.save()).process(reading(DAY + 1)).posteriors == run([DAY + 1]).posteriors


HARMLESS = {
    "the whole history sent again": [*range(200), *range(200)],
    "a history with an outage sent again": [*range(50), *range(500, 600)] * 2,
    "the time since an outage sent again": [*range(50), *range(80, 300), *range(100, 300)],
    "a few stragglers from an outage": [*range(50), *range(500, 520), *range(60, 70), 520, *range(70, 80)],
    "a clock that falls back to 2000": [*range(200), *range(-12_000_000, -11_999_900)],
    "an old outage's upload": [*range(50), *range(200, 2200), *range(60, 120)],
}


@pytest.mark.parametrize("name", HARMLESS)
def test_late_records_of_other_kinds_withdraw_nothing(name):
    output = run(HARMLESS[name])
    assert {each["reason"] for each in output.rejections} == {"late"}
    assert output.posteriors[-1]["slice"] == START // 60 + max(HARMLESS[name])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_restarts_change_no_byte(seed):
    random = np.random.default_rng(seed)
    minutes = np.arange(400)
    for start in random.integers(0, 350, 3):
        minutes[start : start + random.integers(1, 40)] += random.integers(30, 5000)
    records = [reading(int(minute), reset=bool(random.random() < 0.01)) for minute in minutes]
    sections = {"surprise": True, "alerts": {"worn": {"when": "health=worn", "raise": 0.2}}}
    expected = operator(**sections).process(records)
    state, outputs = None, []
    for start in range(0, 400, 13):
        running = operator(state, **sections)
        outputs.append(running.process(records[start : start + 13]))
        state = running.save()
    assert b"".join(each.lines for each in outputs) == expected.lines
    assert [each for output in outputs for each in output.rejections] == expected.rejections
    assert any(each["reason"] == "bad_time" for each in expected.rejections)
