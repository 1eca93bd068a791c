"""`time.repeats`, case by case. test_contract.py has it in disorderly streams."""

import pytest

from streamdbn import limits
from tests.support import models, unrolled

START = 1_700_000_040
ALARM = {"states": ["off", "on"], "parents": ["health"], "table": [[0.9, 0.1], [0.5, 0.5], [0, 1]]}
SPEC = models.pump(alarm=ALARM)


def operator(repeats, state=None, length="1m"):
    return models.operator(SPEC, state, {"slice": length, "repeats": repeats})


def at(second, **fields):
    return {"entity": "p", "time": START + second, **fields}


def soft(**likelihoods):
    return {"likelihood": likelihoods}


def assert_follows(record, *evidence):
    expected = {
        "posterior": unrolled.posterior(SPEC, evidence, ["health"]),
        "log_likelihood": unrolled.slice_log_likelihood(SPEC, evidence),
    }
    unrolled.assert_close(record, expected)


RECORDS = [at(30, temperature=70, alarm="on"), at(10, temperature=61, alarm="off"), at(20, temperature=70)]
MERGED = {
    "last": {"temperature": 70, "alarm": "on"},
    "mean_by_time": {"temperature": 67, "alarm": "on"},
    "mean": {"temperature": 67, "alarm": "on"},
    "each": {"temperature": [61, 70, 70], "alarm": ["off", "on"]},
}


@pytest.mark.parametrize("repeats", MERGED)
def test_a_slices_readings_are_merged_and_a_record_sent_twice_changes_nothing(repeats):
    running = operator(repeats)
    assert_follows(running.process(RECORDS).posteriors[-1], MERGED[repeats])
    rows = running.tracker.take_changes()
    again = running.process(RECORDS)
    assert rows and not (again.posteriors or again.rejections or running.tracker.take_changes())


@pytest.mark.parametrize(
    ("before", "now", "merged"),
    [
        ("each", "last", MERGED["last"]),
        ("each", "mean", MERGED["mean"]),
        ("mean", "each", MERGED["each"] | {"alarm": "on"}),
        ("mean_by_time", "last", MERGED["last"]),
        ("each", "mean_by_time", MERGED["mean"]),
        ("last", "each", MERGED["last"]),
    ],
)
def test_after_a_change_of_setting_open_slices_are_merged_anew_from_what_was_kept(before, now, merged):
    first = operator(before)
    first.process(RECORDS)
    (record,) = operator(now, first.save()).process(at(60, temperature=66)).posteriors
    assert_follows(record, merged, {"temperature": 66})


@pytest.mark.parametrize(("repeats", "left"), [("mean_by_time", 65), ("mean", 65), ("each", [60, 70])])
def test_a_reset_drops_readings_by_their_time(repeats, left):
    output = operator(repeats).process([*RECORDS, at(20, reset=True, temperature=60)])
    assert_follows(output.posteriors[-1], {"temperature": left} | {"alarm": "on"})


def test_likelihoods_of_any_size_multiply():
    readings = {
        "health": [soft(ok=1e-300, worn=3e-300, failed=0), soft(ok=2e300, worn=1e300, failed=1)],
        "alarm": [soft(off=1e-300, on=2e-300), soft(off=0, on=7)],
    }
    output = operator("each").process(at(k, **{name: own[k] for name, own in readings.items()}) for k in range(2))
    assert_follows(output.posteriors[-1], readings)


def test_two_states_of_a_hidden_variable_in_one_slice_are_impossible_and_change_nothing():
    running = operator("each")
    running.process(at(0, health="ok", temperature=60))
    assert [each["reason"] for each in running.process(at(1, health="worn", temperature=99)).rejections] == [
        "impossible"
    ]
    assert_follows(running.process(at(2, temperature=62)).posteriors[0], {"health": "ok", "temperature": [60, 62]})


def test_a_full_log_is_exact_and_fits_its_row_and_refuses_only_new_readings():
    running, readings = operator("each", length="1h"), [60.0 + k % 11 for k in range(limits.READINGS_PER_SLICE)]
    output = running.process(at(k, temperature=value) for k, value in enumerate(readings))
    assert_follows(output.posteriors[-1], {"temperature": readings})
    running = operator("each", running.save(), "1h")
    assert len(running.store.rows["p"]) < running.tracker.compiled.row_bytes
    output = running.process([at(5, temperature=65), at(2000, temperature=65), at(3600, temperature=65)])
    (rejection,) = output.rejections
    assert (rejection["reason"], len(output.posteriors)) == ("too_large", 1)
    assert "past the limit of 1,024 readings. Use a shorter `time.slice`" in rejection["message"]


def test_queries_see_every_reading():
    running = operator("each")
    running.process([at(-60, vibration=2), *RECORDS])
    evidence = [{"vibration": 2}, MERGED["each"] | {"vibration": 3}]
    found = running.tree("p").posterior("health", given={"vibration": 3})
    unrolled.assert_close(found, unrolled.posterior(SPEC, evidence, ["health"])["health"])
