from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import streamdbn
from tests.support import models, unrolled

NARROW = {"slice": "step", "reorder": 4}


def reading(time, **fields):
    return {"entity": "p", "time": time, **(fields or {"temperature": 61})}


def reasons(output):
    return [(each["source"]["line"], each["reason"]) for each in output.rejections]


def health(record):
    return list(record["posterior"]["health"].values())


def test_a_gap_of_a_billion_slices_is_exact_and_takes_few_propagations():
    rate = 1e-9
    spec = models.pump(
        health={"table": [[[1 - rate, rate, 0], [0, 1, 0], [0, 0, 1]]] * 2, "initial": {"table": [1, 0, 0]}}
    )
    operator = models.operator(spec)
    last = operator.process([reading(0), reading(10**9, duty="light")]).posteriors[-1]
    assert last["posterior"]["health"]["ok"] == pytest.approx(np.exp(1e9 * np.log1p(-rate)), abs=1e-11)
    assert operator.counts["propagations"] == 3


def test_a_state_survives_a_gap_in_which_it_underflows():
    last = models.operator(models.pump()).process([reading(0, health="ok"), reading(10**6, health="ok")]).posteriors[-1]
    assert last["log_likelihood"] == pytest.approx(np.log(0.7) + 1e6 * np.log(0.99), rel=1e-11)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("method", ["forward", "backward", "linkages"])
@pytest.mark.parametrize(
    "spec", [*(models.random_model(seed, {"default": "s0"}) for seed in range(5)), models.subsystems(3, True)]
)
def test_squaring_agrees_with_the_unrolled_network(spec, method):
    sensor, names = next(name for name in spec["variables"] if name.startswith("y")), models.discrete(spec)[:2]
    modes = [{"mode": "s1"}, {"mode": "s0"}] if "mode" in spec["variables"] else [{}, {}]
    found = {0: {sensor: 0.5, **modes[0]}, 45: {sensor: -1.0, **modes[1]}, 85: {sensor: 0.2}}
    operator = models.operator(spec, publish={"variables": names}, inference={"sectioning": method})
    last = operator.process(reading(t, **fields) for t, fields in found.items()).posteriors[-1]
    evidence = [modes[t >= 45] | found.get(t, {}) for t in range(86)]
    expected = {
        "posterior": unrolled.posterior(spec, evidence, names),
        "log_likelihood": unrolled.slice_log_likelihood(spec, evidence),
    }
    unrolled.assert_close(last, expected, 1e-10)
    # The backward interface may be too large to square.
    assert operator.counts["propagations"] < 10 or method == "backward"


def test_a_schedule_follows_local_time_across_a_gap_and_a_change_of_the_clocks():
    schedule = [{"state": "s1", "days": ["mon", "fri", "sat"], "from": "22:00", "to": "06:30"}]
    spec = models.with_numbers(
        {"shift": 2, "x": 2, "y": 0},
        {"x": ["shift", "x@t-1"], "y": ["x", "shift"]},
        regimes={"shift": {"default": "s0", "schedule": schedule}},
    )
    moves = np.array([[[0.999, 0.001], [0.002, 0.998]], [[0.99, 0.01], [0.0005, 0.9995]]])
    spec["variables"]["x"]["table"] = moves.tolist()
    start, step, count = datetime(2026, 3, 26, 12, tzinfo=UTC), timedelta(minutes=5), 1280
    operator = models.operator(spec, time={"slice": "5m", "zone": "Europe/Berlin"})
    first, last = operator.process([reading(start, y=0.3), reading(start + count * step, y=-0.4)]).posteriors

    def shift(moment):
        local = moment.astimezone(ZoneInfo("Europe/Berlin"))
        minute, day = local.hour * 60 + local.minute, local.weekday()
        return int((minute >= 22 * 60 and day in (0, 4, 5)) or (minute < 390 and day in (1, 5, 6)))

    belief = np.array(list(first["posterior"]["x"].values()))
    for k in range(1, count + 1):
        belief = belief @ moves[shift(start + k * step)]
    belief *= np.exp(unrolled.log_density(spec["variables"]["y"], -0.4))[:, shift(start + count * step)]
    assert shift(start + count * step) == 1
    np.testing.assert_allclose(list(last["posterior"]["x"].values()), belief / belief.sum(), atol=1e-10)


def test_a_clock_that_boots_in_2000_does_not_age_the_machine():
    operator = models.operator(models.pump(), time={"slice": "1m"})
    first, second = operator.process([reading("2000-01-01T00:00:00Z"), reading("2026-01-01T00:00:00Z")]).posteriors
    assert second["restarted"] is True
    assert "restarted" not in first
    assert health(second) == health(first)


def test_a_model_too_large_to_square_gets_a_bound_on_gaps():
    spec = models.ladder(10)
    assert models.operator(spec).process([reading(0, y0=1), reading(10**12, y0=1)]).posteriors[-1]["restarted"]
    with pytest.raises(streamdbn.ConfigError, match=r"max_gap.*Use at most \d+"):
        models.operator(spec, time={"slice": "step", "max_gap": 10**12})


def test_the_late_message_names_a_reorder_that_is_enough():
    records = [reading(t) for t in (*range(1, 12), 3)]
    (late,) = models.operator(models.pump(), time=NARROW).process(records).rejections
    assert "`time.reorder: 9` would have been enough" in late["message"]
    assert not models.operator(models.pump(), time={"slice": "step", "reorder": 9}).process(records).rejections
    assert models.operator(models.pump(), time={"slice": "step", "reorder": 8}).process(records).rejections


def test_one_wrong_future_time_makes_nothing_late():
    assert not models.operator(models.pump()).process(reading(t) for t in [0, 9000, *range(1, 60)]).rejections


def test_wrong_future_times_do_not_add_up_to_freeze_an_entity():
    times = [t for burst in range(8) for t in [9000 + burst, *range(20 * burst, 20 * burst + 20)]]
    output = models.operator(models.pump(), time=NARROW).process(reading(t) for t in times)
    assert reasons(output) == [(21 * burst + 1, "bad_time") for burst in range(2, 8)]
    assert "slice 9002 is withdrawn" in output.rejections[0]["message"]
    assert output.rejections[0]["original"] == '{"entity":"p","time":9002,"temperature":61.0}'
    undisturbed = models.operator(models.pump()).process(reading(t) for t in range(160)).posteriors
    assert [record for record in output.posteriors if record["slice"] < 9000] == undisturbed


def test_an_impossible_record_names_the_conflict_and_changes_nothing():
    operator = models.operator(models.pump())
    operator.process([reading(1, health="worn"), reading(2), reading(3), reading(4)])
    before = operator.save()
    (rejection,) = operator.process(reading(5, health="ok")).rejections
    assert rejection["reason"] == "impossible"
    assert all(
        part in rejection["message"] for part in ["health=ok in slice 5", "health=worn in slice 1", '"reset": true']
    )
    assert operator.process(reading(1)).lines == models.operator(models.pump(), before).process(reading(1)).lines


def test_a_cycle_counter_can_start_again():
    output = models.operator(models.pump()).process(
        [*(reading(t) for t in range(50, 60)), reading(0, reset=True), reading(1)]
    )
    assert not output.rejections
    assert health(output.posteriors[-1]) == health(output.posteriors[0])


def test_overwritten_readings_are_counted_but_repeats_are_not():
    operator = models.operator(models.pump(), time={"slice": "1m", "repeats": "last"})
    at = 1_700_000_040
    output = operator.process(
        [reading(at + 10), reading(at + 10), reading(at + 5, temperature=90), reading(at + 20, temperature=70)]
    )
    assert len(output.posteriors) == operator.counts["overwritten"] == 2


@pytest.mark.parametrize(
    ("time", "kept"),
    [
        ({"slice": "1m"}, 256),
        ({"slice": "1s"}, 256),
        ({"slice": "10ms", "reorder": "1s"}, 100),
        ({"slice": "1m", "reorder": "330s"}, 6),
    ],
)
def test_reorder_defaults_and_durations(time, kept):
    step = {"1m": 60_000, "1s": 1000, "10ms": 10}[time["slice"]]
    times = [1_700_000_040_000 + step * k for k in (*range(400), 400 - kept, 399 - kept)]
    assert reasons(models.operator(models.pump(), time=time).process(map(reading, times))) == [(402, "late")]


def test_offset_moves_the_slice_boundaries():
    operator = models.operator(models.pump(), time={"slice": "1d", "offset": "6h"})
    output = operator.process([reading("2026-01-02T05:59:59.9999999Z"), reading("2026-01-02T06:00:00Z")])
    assert [record["time"] for record in output.posteriors] == ["2026-01-01T06:00:00Z", "2026-01-02T06:00:00Z"]
