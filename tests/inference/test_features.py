"""Features, against plain numpy and the unrolled network. test_contract.py has them in disorderly streams."""

import numpy as np
import pytest

import streamdbn
from tests.support import models, unrolled
from tests.support.contract import feature_values, with_features
from tests.support.evidence import as_arrays, sampled


def drifting(**feature):
    drift = {"parents": ["health"], "gaussian": {"mean": [0, 3, 9], "sd": 2}}
    return models.pump(drift=drift | {"feature": {"of": "temperature", **feature}})


def records(evidence):
    return [{"entity": "p", "time": t, **found} for t, found in enumerate(evidence) if found]


@pytest.mark.parametrize(
    ("feature", "expected"),
    [
        ({"baseline": 2}, [np.nan, 0, 2, np.nan, 9, 1]),
        ({"change": True}, [np.nan, np.nan, 4, np.nan, 7, -8]),
        ({"average": 3}, [np.nan, 60, 62, np.nan, 65, 66]),
        ({"baseline": 2, "average": 2}, [np.nan, 0, 1, np.nan, 5.5, 5]),
    ],
)
def test_a_worked_example(feature, expected):
    engine = streamdbn.Engine(streamdbn.build_model(drifting(**feature)))
    np.testing.assert_array_equal(
        engine.features({"temperature": [[np.nan, 60, 64, np.nan, 71, 63]]})["drift"], [expected]
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_fleets_features_are_those_of_plain_numpy(seed):
    spec, random = models.with_features(models.random_model(seed), seed), np.random.default_rng(seed)
    readings = {
        name: np.where(random.random((19, 70)) < 0.3, np.nan, random.normal(size=(19, 70))) for name in ("y0", "y1")
    }
    found = streamdbn.Engine(streamdbn.build_model(spec)).features(readings)
    for name in ("y0", "z"):
        feature = spec["variables"][name]["feature"]
        expected = [feature_values(feature, row) for row in readings[feature.get("of", name)]]
        np.testing.assert_allclose(found[name], expected, atol=1e-14)


@pytest.mark.parametrize("seed", range(5))
def test_filtering_smoothing_and_decoding_weigh_the_features(seed):
    spec = models.with_features(models.random_model(seed), seed)
    evidence, engine = sampled(spec, 9, seed), streamdbn.Engine(streamdbn.build_model(spec), ["x0"])
    readings, weighed = as_arrays(spec, [evidence]), with_features(spec, evidence)
    filtered, smoothed = engine.filter(readings), engine.smooth(readings)
    for t in range(9):
        np.testing.assert_allclose(
            filtered.posterior["x0"][0, t], unrolled.joint(spec, weighed[: t + 1], ["x0"]), atol=1e-12
        )
        np.testing.assert_allclose(smoothed.posterior["x0"][0, t], unrolled.joint(spec, weighed, ["x0"], t), atol=1e-12)
    best = unrolled.eliminate(spec, unrolled.factors(spec, weighed), maximised={"x0", "kind", *engine.model.hidden})
    np.testing.assert_allclose(engine.most_likely(readings).log_probability, [best])


def test_a_memory_survives_a_leap_over_a_long_gap():
    spec, evidence = drifting(change=True), [{"temperature": 60}, *[{}] * 99, {"temperature": 64}]
    output = models.operator(spec).process(records(evidence))
    assert output.posteriors[-1]["log_likelihood"] == pytest.approx(
        unrolled.slice_log_likelihood(spec, [*evidence[:-1], {"temperature": 64, "drift": 4}]), abs=1e-10
    )


def test_what_if_evidence_goes_through_the_feature():
    spec = drifting(change=True)
    operator = models.operator(spec)
    operator.process(records([{"temperature": 60}, {"vibration": 2}]))
    expected = unrolled.posterior(
        spec, [{"temperature": 60}, {"vibration": 2, "temperature": 65, "drift": 5}], ["health"]
    )
    unrolled.assert_close(operator.tree("p").posterior("health", given={"temperature": 65}), expected["health"])


def test_a_large_counter_is_usable_and_a_wild_change_is_capped():
    spec = models.pump(temperature={"feature": {"change": True}})
    engine = streamdbn.Engine(streamdbn.build_model(spec))
    readings = {"temperature": [[1e12, 1e12 + 60, 1e99]]}
    np.testing.assert_array_equal(engine.features(readings)["temperature"], [[np.nan, 60, 85 + 9e8]])
    assert engine.filter(readings).posterior["health"][0, -1].tolist() == [0, 0, 1]


def test_a_variable_that_takes_anothers_readings_cannot_be_set():
    spec = drifting(average=2)
    (rejection,) = models.operator(spec).process(records([{"drift": 1}])).rejections
    assert rejection["reason"] == "no_evidence"
    with pytest.raises(streamdbn.EvidenceError, match="drift is computed from temperature"):
        streamdbn.Engine(streamdbn.build_model(spec)).filter({"drift": [[1]]})


def test_sampled_changes_have_the_models_density():
    model = streamdbn.build_model({"variables": {"n": {"feature": {"change": True}, "gaussian": {"mean": 5, "sd": 1}}}})
    assert np.diff(streamdbn.sample(model, 20, 100)["n"]).mean() == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize(
    ("before", "now", "difference"),
    [
        (drifting(average=2), drifting(average=3), "the `feature` of drift has changed"),
        (drifting(average=2), drifting(average=2, of="vibration"), "the `feature` of drift has changed"),
        (drifting(average=2), models.pump(), "no longer has drift"),
        (models.pump(), drifting(average=2), "the new feature drift"),
        (models.pump(), models.pump(vibration={"feature": {"change": True}}), "the `feature` of vibration has changed"),
    ],
)
def test_stored_state_is_refused_under_other_features(before, now, difference):
    with pytest.raises(streamdbn.StateError, match=difference):
        models.operator(now, models.operator(before).save())


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (drifting(), "computes nothing"),
        (drifting(baseline=5, change=True), "Keep one of them"),
        (drifting(average=1001), "average: found 1001.*1000"),
        (drifting(change=True, of="temprature"), "no variable 'temprature'. Did you mean 'temperature'"),
        (drifting(change=True, of="health"), "health is discrete"),
        (models.pump(vibration={"feature": {"of": "temperature", "change": True}}), "Move `missing` there"),
        (models.pump(health={"feature": {"change": True}}), "`feature` does not apply to a discrete variable"),
    ],
)
def test_a_feature_with_no_clear_meaning_is_refused(spec, message):
    with pytest.raises(streamdbn.ModelError, match=message):
        streamdbn.build_model(spec)


@pytest.mark.parametrize("trim", [False, True])
def test_scale_divides_by_the_spread_of_the_baseline(trim):
    sensor = {"gaussian": {"mean": 0, "sd": 1}, "feature": {"baseline": 8, "scale": True, "trim": trim}}
    engine = streamdbn.Engine(streamdbn.build_model({"name": "scaled", "variables": {"y": sensor}}))
    random = np.random.default_rng(0)
    readings = np.where(random.random((20, 30)) < 0.2, np.nan, random.normal(1e4, 3, (20, 30)))
    readings[0] = np.append(np.full(20, 5.0), np.arange(10))
    found = engine.features({"y": readings})["y"]
    assert np.array_equal(np.isnan(found), np.isnan(readings))
    for row, values in zip(readings, found, strict=True):
        given = row[~np.isnan(row)]
        for count, value in enumerate(values[~np.isnan(row)], 1):
            baseline = np.sort(given[: min(count, 8)])
            counted = baseline[1:-1] if trim else baseline
            centre = counted.mean() if len(counted) else baseline.mean()
            spread = counted.std(ddof=1) if len(counted) > 1 else 0
            assert value == pytest.approx((given[count - 1] - centre) / (spread or 1), rel=1e-8, abs=1e-8)
