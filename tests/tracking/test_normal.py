"""Each machine's own normal, under a config that is written by hand."""

import numpy as np
import pytest

from streamdbn import ConfigError, Operator, build_model, load_config

LIMITS = [1.8, 0.8, 0.8, 0.4]
HEAT = {"gaussian": {"mean": 50, "sd": 2}}


def config(variables=None, by=None, **heat):
    normal = {"together": [2, 1], "sensors": {"heat": {"limits": LIMITS, **heat}}} | ({"by": by} if by else {})
    return {
        "model": build_model({"variables": variables or {"heat": HEAT}}),
        "time": {"slice": "step", "reorder": 8},
        "publish": {"expected": True},
        "surprise": {"normal": normal},
        "alerts": {"unusual": {"when": "surprise", "raise": 1.5, "clear": 1}},
    }


def records(readings, entity="p", start=0, **others):
    return [
        {"entity": entity, "time": start + t, "heat": None if np.isnan(value) else float(value)}
        | {name: values[t] for name, values in others.items()}
        for t, value in enumerate(readings)
    ]


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def changes(output):
    return [(event["state"], event["slice"]) for event in output.alerts]


def test_the_expected_reading_is_the_posterior_mean_under_the_fleets_prior():
    readings = 53 + 2 * noise(60)
    output = Operator(config(bias=0.5)).process(records(readings))
    counts = np.arange(1, 61)
    # A prior of half a standard deviation is worth four readings.
    conjugate = (4 * 50 + readings.cumsum()) / (4 + counts)
    assert not output.alerts
    assert [record["expected"]["heat"]["mean"] for record in output.posteriors] == pytest.approx(conjugate)


def test_a_machine_whose_level_strays_more_than_the_fleets_learns_that_too():
    readings = 50 + np.sin(np.arange(3000) / 20) * np.minimum(np.arange(3000) / 100, 3) + noise(3000)
    assert Operator(config(spread=0.5)).process(records(readings)).alerts
    assert not Operator(config(spread=0.5, wanders=True)).process(records(readings)).alerts


def test_a_machine_that_is_noisier_than_the_fleet_learns_its_own_spread():
    output = Operator(config(spread=1)).process(records(50 + 10 * noise(2000)))
    assert not output.alerts
    assert output.posteriors[-1]["expected"]["heat"]["sd"] == pytest.approx(10, rel=0.06)


def test_where_machines_do_not_differ_one_that_is_wrong_from_the_start_is_unusual():
    [(state, when)] = changes(Operator(config()).process(records(58 + 2 * noise(500))))
    assert state == "firing" and when < 10


def test_a_fault_is_not_learned_while_it_fires_and_the_alert_clears_with_it():
    readings = 70 + 2 * noise(6000)
    readings[100:5000] += 8
    output = Operator(config(bias=20, spread=0.5)).process(records(readings))
    (_, raised), (_, cleared) = changes(output)
    assert 100 <= raised < 110 and 5000 <= cleared < 5200


@pytest.mark.parametrize("feature", [{}, {"feature": {"baseline": 20, "trim": True}}])
def test_a_reset_accepts_a_real_change(feature):
    heat = {"gaussian": {"mean": 0 if feature else 50, "sd": 2}} | feature
    operator = Operator(config({"heat": heat}))
    before = operator.process(records(np.r_[np.full(100, 50), np.full(100, 70)] + 2 * noise(200)))
    assert changes(before) == [("firing", 100)]
    after = operator.process([{"entity": "p", "time": 200, "reset": True}, *records(70 + 2 * noise(900, 1), start=200)])
    assert changes(after) == [("resolved", 200)]
    assert after.posteriors[-1]["expected"]["heat"]["mean"] == pytest.approx(70, abs=0.3)
    assert changes(operator.process(records([100], start=1100))) == [("firing", 1100)]


def test_a_drifting_level_is_followed_but_a_step_is_taken_up_no_faster_than_in_health():
    drifting = 50 + 0.01 * np.arange(3000) + 2 * noise(3000)
    settings = config(drift=0.02, fastest_drift=0.006)
    assert not Operator(settings).process(records(drifting)).alerts
    assert Operator(config()).process(records(drifting)).alerts
    stepped = 50 + 2 * noise(3000) + 20 * (np.arange(3000) >= 500)
    (_, raised), (_, cleared), *_ = changes(Operator(settings).process(records(stepped)))
    # Ten standard deviations, at 0.006 of one a slice.
    assert raised == 500 and 1300 < cleared - raised < 2200


def test_each_mode_has_a_normal_of_its_own():
    variables = {
        "mode": {"states": ["off", "on"], "regime": {"default": "on"}},
        "heat": {"parents": ["mode"], "gaussian": {"mean": [20, 50], "sd": 2}},
    }
    running = np.arange(1000) % 100 < 60
    readings = np.where(running, 70, 20) + 2 * noise(1000)
    given = records(readings, mode=["on" if each else "off" for each in running])
    assert not Operator(config(variables, by="mode", bias=10)).process(given).alerts
    assert Operator(config(variables, bias=10)).process(given).alerts


def test_a_large_bias_raises_no_alert_when_a_parent_is_missing():
    heat = {"parents": ["heat@t-1"], "gaussian": {"mean": 10, "weights": {"heat@t-1": 0.8}, "sd": 1}}
    heat["initial"] = {"gaussian": {"mean": 50, "sd": 20}}
    readings = noise(3000)
    for t in range(1, 3000):
        readings[t] += 0.8 * readings[t - 1]
    kept = np.random.default_rng(1).random(3000) > 0.2
    kept[:20] = True
    given = [each for each, sent in zip(records(80 + readings), kept, strict=True) if sent]
    assert not Operator(config({"heat": heat}, bias=10)).process(given).alerts


def test_a_normal_that_no_machine_of_the_fleet_has_is_unusual():
    readings = 90 + 2 * noise(300)
    assert not Operator(config(bias=10)).process(records(readings)).alerts
    assert [state for state, _ in changes(Operator(config(bias=10, most_bias=8)).process(records(readings)))] == [
        "firing"
    ]
    centred = {"heat": {"feature": {"baseline": 20}, "gaussian": {"mean": 0, "sd": 2}}}
    assert changes(Operator(config(centred, baseline_within=[40, 60])).process(records(readings))) == [("firing", 4)]


def test_equal_readings_are_stuck_unless_they_are_zero():
    settings = config({"heat": {"gaussian": {"mean": 0, "sd": 2}}}, stuck=10)
    [event] = Operator(settings).process(records(np.r_[2 * noise(50), np.full(30, 0.5)])).alerts
    assert event["slice"] == 59 and event["drivers"][0]["stuck"]
    assert not Operator(settings).process(records(np.r_[2 * noise(50), np.zeros(30)])).alerts


def test_a_counter_may_skip_slices_and_start_again():
    settings = config({"heat": {"feature": {"change": True}, "gaussian": {"mean": 10, "sd": 1}}})
    counts = np.cumsum(10 + noise(400))
    counts[300:] -= counts[299]
    given = records(counts)
    operator = Operator(settings)
    assert not operator.process(given[:100] + given[150:]).alerts
    assert changes(operator.process(records([counts[-1] + 30], start=400))) == [("firing", 400)]


@pytest.mark.parametrize("seed", range(3))
def test_batches_restarts_and_late_records_change_no_slices_last_record(seed):
    rng = np.random.default_rng(seed)
    readings = 55 + 2 * noise(700, seed)
    readings[300:380] += 9
    given = records(readings)
    given[500]["reset"] = True
    settings = config(bias=3, spread=0.4, drift=0.01, fastest_drift=0.002)
    whole = Operator(settings).process(given).posteriors
    for t in rng.choice(np.arange(1, 480, 4), 40, replace=False):
        given[t], given[t + 2] = given[t + 2], given[t]
    last = {}
    state = None
    for batch in np.split(np.array(given), np.sort(rng.choice(700, 4))):
        operator = Operator(settings, state)
        last |= {record["slice"]: record for record in operator.process(list(batch)).posteriors}
        state = operator.save()
    assert [last[record["slice"]] for record in whole] == whole


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"by": "heat"}, "'heat' is not a regime"),
        ({"baseline_within": [1, 2]}, "not a plain `baseline`"),
        ({"baseline_within": [2, 1]}, "does not rise"),
        ({"stuck": 1}, "Use 2 or more"),
        ({"variables": {"heats": HEAT}}, "Did you mean 'heats'"),
    ],
)
def test_a_bad_setting_is_named(change, message):
    with pytest.raises(ConfigError, match=message):
        Operator(config(**change))


def test_expected_can_be_switched_on_in_a_yaml_file(tmp_path):
    (tmp_path / "model.yaml").write_text("variables: {heat: {gaussian: {mean: 0, sd: 1}}}")
    (tmp_path / "config.yaml").write_text("{model: model.yaml, time: {slice: 1m}, publish: {expected: true}}")
    assert load_config(tmp_path / "config.yaml").expected == ("heat",)
