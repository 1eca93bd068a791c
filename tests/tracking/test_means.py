"""The default for a fast sensor: the mean of its readings at distinct times."""

import numpy as np
import pytest

from tests.support import models, unrolled

START = 1_700_002_800  # on the hour
SPEC = models.pump()


def operator(state=None, length="1h", **time):
    return models.operator(SPEC, state, {"slice": length, **time})


def at(millisecond, **fields):
    return {"entity": "p", "time": START * 1000 + int(millisecond), **fields}


def assert_follows(record, *evidence):
    unrolled.assert_close(record["posterior"]["health"], unrolled.posterior(SPEC, evidence, ["health"])["health"])
    assert record["log_likelihood"] == pytest.approx(unrolled.slice_log_likelihood(SPEC, evidence), abs=1e-9)


def test_five_readings_in_six_outweigh_the_last():
    minute = [85, 85, 85, 85, 85, 60]
    records = [at(60_000 * t + 10_000 * k, temperature=value) for t in range(5) for k, value in enumerate(minute)]
    last = operator(length="1m").process(records).posteriors[-1]
    assert_follows(last, *[{"temperature": np.mean(minute)}] * 5)
    assert last["posterior"]["health"]["ok"] < 0.01


@pytest.mark.parametrize(("corrected", "mean"), [(0, 71), (10, 68), (20, 65)])
def test_a_later_reading_with_the_same_time_corrects_the_earlier(corrected, mean):
    records = [at(0, temperature=60), at(10, temperature=69), at(20, temperature=78), at(corrected, temperature=66)]
    assert_follows(operator().process(records).posteriors[-1], {"temperature": mean})


def test_a_corrected_wild_reading_leaves_no_trace():
    records = [at(0, temperature=60.1), at(1, temperature=1e8), at(2, temperature=62.3), at(1, temperature=61.2)]
    clean = operator().process([records[0], records[3], records[2]])
    assert operator().process(records).posteriors[-1] == clean.posteriors[-1]


def test_under_mean_two_values_of_one_time_both_count():
    records = [at(0, temperature=60), at(0, temperature=70), at(0, temperature=60)]
    assert_follows(operator(repeats="mean").process(records).posteriors[-1], {"temperature": 65})


ORDERS = {
    "in order": lambda times: times,
    "newest first": lambda times: times[::-1],
    "a stretch uploaded late": lambda times: np.r_[times[:5000], times[9000:], times[5000:9000]],
    "each a little late": lambda times: times.reshape(-1, 50)[:, ::-1].ravel(),
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("order", ORDERS)
def test_a_slice_takes_any_number_of_readings_in_bounded_state(order):
    random = np.random.default_rng(1)
    times = ORDERS[order](np.arange(20_000) * 100 + random.integers(0, 30, 20_000))
    temperatures, vibrations = random.normal(66, 3, len(times)), random.uniform(1, 3, len(times))
    running, sizes = operator(), []
    for part in np.split(np.arange(len(times)), 10):
        output = running.process(at(times[k], temperature=temperatures[k], vibration=vibrations[k]) for k in part)
        assert not output.rejections
        running.save()
        sizes.append(len(running.store.rows["p"]))
    assert_follows(output.posteriors[-1], {"temperature": temperatures.mean(), "vibration": vibrations.mean()})
    assert max(sizes) < 20_000


def test_restarts_change_no_byte_of_a_crowded_slice():
    random = np.random.default_rng(2)
    records = [at(100 * k + random.integers(300), temperature=random.normal(66, 3)) for k in range(4000)]
    expected, found, state = operator().process(records).lines, b"", None
    for start in range(0, 4000, 700):
        running = operator(state)
        found += running.process(records[start : start + 700]).lines
        state = running.save()
    assert found == expected


def test_a_crowded_slice_sent_again_keeps_its_mean():
    records = [at(100 * k, temperature=60 + k / 500) for k in range(3000)]
    running = operator()
    last = running.process(records).posteriors[-1]
    again = running.process(records)
    assert not again.posteriors
    assert {each["reason"] for each in again.rejections} == {"late"}
    assert "kept only as their mean" in again.rejections[0]["message"]
    assert running.tree("p").record == last


def test_one_reading_a_slice_is_stored_as_under_last():
    records = [at(60_000 * t, temperature=60 + t, vibration=1.5) for t in range(9)]
    rows = []
    for time in ({}, {"repeats": "last"}):
        running = operator(length="1m", **time)
        running.process(records)
        running.save()
        rows.append(running.store.rows)
    assert rows[0] == rows[1]
