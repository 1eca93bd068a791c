"""Gaussian blocks under wild readings, true steps, overflow and very long histories."""

import numpy as np
import pytest
from scipy import stats

import streamdbn
from streamdbn import limits
from streamdbn.errors import EvidenceError, ModelError

SLICES = 200
EVENT = 100


def gaussian(weights=None, sd=1.0, mean=0.0):
    weights = weights or {}
    return {"parents": list(weights), "gaussian": {"mean": mean, "sd": sd} | ({"weights": weights} if weights else {})}


def student_t(weights, df=4):
    return {"parents": list(weights), "student_t": {"mean": 0, "scale": 1, "df": df, "weights": weights}}


def engine_for(variables, names):
    return streamdbn.Engine(streamdbn.build_model({"name": "test", "variables": variables}), names)


def level(sd=0.02, first_sd=10.0, weight=1.0):
    return {"level": gaussian({"level@t-1": weight}, sd) | {"initial": gaussian(sd=first_sd)}}


def level_and_trend(level_sd=0.02, trend_sd=0.001, first_sd=10.0):
    return {
        "trend": gaussian({"trend@t-1": 1}, trend_sd) | {"initial": gaussian(sd=first_sd / 100)},
        "level": gaussian({"level@t-1": 1, "trend@t-1": 1}, level_sd) | {"initial": gaussian(sd=first_sd)},
    }


def noise(seed=0, entities=20, df=4):
    return np.random.default_rng(seed).standard_t(df, (entities, SLICES))


@pytest.mark.parametrize("state", [level, level_and_trend])
@pytest.mark.parametrize("wild", [30, -1e3, 1e9, 1e40])
def test_one_wild_reading_under_a_student_t_does_not_throw_the_level(state, wild):
    engine = engine_for(state() | {"y": student_t({"level": 1})}, ["level"])
    readings = noise()
    readings[:, EVENT] = np.nan
    without = engine.filter({"y": readings}).posterior["level"]
    readings[:, EVENT] = wild
    result = engine.filter({"y": readings})
    assert np.abs(result.posterior["level"] - without).max() < 0.02
    assert result.approximate


def test_a_wild_reading_after_a_gap_is_still_refused():
    engine = engine_for(level(sd=0.5) | {"y": student_t({"level": 1})}, ["level"])
    readings = noise()
    readings[:, 10:EVENT] = np.nan
    readings[:, EVENT] = 200
    found = engine.filter({"y": readings}).posterior["level"][..., 0]
    assert np.abs(found[:, EVENT] - found[:, EVENT - 1]).max() < 1


@pytest.mark.parametrize("state", [level, level_and_trend])
@pytest.mark.parametrize("step", [10, -50, 1e6])
@pytest.mark.parametrize("df", [2, 4, 30])
def test_a_true_step_is_not_locked_out(state, step, df):
    engine = engine_for(state() | {"y": student_t({"level": 1}, df)}, ["level"])
    readings = noise(df=df)
    readings[:, EVENT:] += step
    found = engine.filter({"y": readings}).posterior["level"][..., 0]
    assert np.abs(found[:, EVENT + 1]).max() < 3
    assert np.abs(found[:, EVENT + 25 :] - step).max() < 3


def test_one_failed_sensor_does_not_outvote_two_others():
    engine = engine_for(level() | {name: student_t({"level": 1}) for name in "abc"}, ["level"])
    readings = {name: noise(seed) for seed, name in enumerate("abc")}
    readings["a"][:, EVENT:] += 100
    assert np.abs(engine.filter(readings).posterior["level"][:, EVENT:, 0]).max() < 1


def test_a_step_leaves_a_static_offset_alone():
    variables = level(first_sd=0.1) | {"offset": gaussian(sd=5) | {"static": True}}
    engine = engine_for(variables | {"y": student_t({"level": 1, "offset": 1})}, ["level", "offset"])
    readings = noise() + 3
    readings[:, EVENT:] += 100
    found = engine.filter({"y": readings}).posterior
    assert np.abs(found["offset"][:, -1, 0] - 3).max() < 1
    assert np.abs(found["level"][:, -1, 0] - 100).max() < 1.5


def test_a_student_t_whose_parents_were_read_is_exact():
    variables = {"load": {"covariate": {"default": 0.5}}, "y": student_t({"load": 3}, df=2.5)}
    loads = np.array([[np.nan, 2, np.nan]])
    readings = np.array([[1.0, -40, 7]])
    result = engine_for(variables, ["load"]).filter({"load": loads, "y": readings})
    np.testing.assert_allclose(result.log_likelihood, stats.t.logpdf(readings - [1.5, 6, 6], 2.5), rtol=1e-12)
    assert result.posterior["load"][0].tolist() == [[0.5, 0], [2, 0], [2, 0]]
    assert not result.approximate


def test_batching_changes_no_bit_under_a_student_t():
    engine = engine_for(level_and_trend() | {name: student_t({"level": 1}) for name in "ab"}, ["level", "trend", "b"])
    random = np.random.default_rng(0)
    steps = np.where(random.random((20, SLICES)) < 0.02, 40, 0).cumsum(axis=1)
    readings = {name: np.where(random.random(steps.shape) < 0.3, np.nan, steps + noise(ord(name))) for name in "ab"}
    together = engine.smooth(readings)
    for entity in range(20):
        alone = engine.smooth({name: values[entity : entity + 1] for name, values in readings.items()})
        for name, posterior in alone.posterior.items():
            assert posterior.tobytes() == together.posterior[name][entity].tobytes()


def test_a_vague_prior_and_a_sharp_sensor_lose_no_digits():
    variables = {"offset": gaussian(sd=1e12) | {"static": True}, "y": gaussian({"offset": 1}, sd=1e-3)}
    readings = 5 + 1e-3 * noise(entities=1)
    found = engine_for(variables, ["offset"]).filter({"y": readings}).posterior["offset"][0]
    counts = np.arange(1, SLICES + 1)
    np.testing.assert_allclose(found[:, 0], readings.cumsum() / counts, rtol=1e-12)
    np.testing.assert_allclose(found[:, 1], 1e-3 / np.sqrt(counts), rtol=1e-12)


@pytest.mark.parametrize("weight", [2, -10, 1e30])
def test_an_unstable_level_is_lost_and_then_found_again(weight):
    variables = level(sd=1, weight=weight) | {"offset": gaussian(mean=7) | {"static": True}}
    engine = engine_for(variables | {"y": gaussian({"level": 1, "offset": 1e-9})}, ["level", "offset", "y"])
    readings = np.full((1, 3000), np.nan)
    readings[0, 0] = 3
    readings[0, -30:] = 0
    for result in (engine.smooth({"y": readings}), engine.filter({"y": readings})):
        assert all(np.isfinite(each).all() for each in [*result.posterior.values(), result.log_likelihood])
        assert result.approximate
    assert result.posterior["level"][0, :-30, 1].max() < limits.CONTINUOUS_VALUE
    np.testing.assert_allclose(result.posterior["offset"][0, -31], [7, 1], rtol=1e-6)
    if abs(weight) <= 10:
        assert np.abs(result.posterior["level"][0, -1]).max() < 1.01


@pytest.mark.slow
def test_a_million_slices_keep_the_exact_steady_covariance():
    from scipy.linalg import solve_discrete_are

    variables = level_and_trend(level_sd=1e-4, trend_sd=1e-6, first_sd=1e9) | {"y": gaussian({"level": 1}, sd=1e-2)}
    random = np.random.default_rng(0)
    truth = (1e-6 * random.normal(size=1_000_000)).cumsum().cumsum()
    result = engine_for(variables, ["level", "trend"]).filter({"y": [truth + 1e-2 * random.normal(size=len(truth))]})
    before = solve_discrete_are(np.array([[1, 0], [1, 1]]), np.array([[1], [0]]), np.diag([1e-8, 1e-12]), [[1e-4]])
    after = before - np.outer(before[0], before[0]) / (before[0, 0] + 1e-4)
    for name, variance in zip(["level", "trend"], after.diagonal(), strict=True):
        np.testing.assert_allclose(result.posterior[name][0, 10_000:, 1], np.sqrt(variance), rtol=1e-7)
    assert np.abs(result.posterior["level"][0, :, 0] - truth).max() < 0.05
    assert np.isfinite(result.log_likelihood).all()
    assert not result.approximate


@pytest.mark.slow
def test_a_million_switching_slices_with_wild_and_missing_readings_stay_finite():
    health = {"states": ["ok", "worn"], "parents": ["health@t-1"], "table": [[0.99, 0.01], [0.01, 0.99]]}
    variables = level_and_trend() | {"health": health | {"initial": {"table": [1, 0]}}, "y": student_t({"level": 1})}
    variables["level"]["parents"].append("health")
    variables["level"]["gaussian"] |= {"mean": [0, 0.1], "sd": [0.02, 0.5]}
    random = np.random.default_rng(0)
    readings = np.where(random.random(1_000_000) < 0.3, np.nan, random.standard_cauchy(1_000_000))
    result = engine_for(variables, ["health", "level", "trend"]).filter({"y": [readings]})
    assert all(np.isfinite(each).all() for each in [*result.posterior.values(), result.log_likelihood])
    assert result.posterior["level"][..., 1].min() > 0
    assert np.median(np.abs(result.posterior["level"][0, -1000:, 0])) < 1


def test_a_static_number_cannot_be_read_as_two_values():
    variables = {"offset": gaussian() | {"static": True}, "y": gaussian({"offset": 1})}
    with pytest.raises(EvidenceError, match="slice 2: the evidence has probability zero"):
        engine_for(variables, ["offset"]).filter({"offset": [[1.0, 1.0, 2.0]]})


def test_a_reading_past_the_limit_is_refused():
    with pytest.raises(EvidenceError, match=r"y = 1e\+51 is past the limits .* `valid` or `missing`"):
        engine_for(level() | {"y": gaussian({"level": 1})}, ["level"]).filter({"y": [[1e51]]})


def test_too_many_gaussians_are_refused_with_the_place_and_the_remedy():
    kinds = {name: {"states": [f"s{k}" for k in range(200)], "static": True, "table": [0.005] * 200} for name in "abc"}
    sensors = {f"y_{name}": gaussian({"level": 1}, mean=[0] * 200) | {"parents": [name, "level"]} for name in kinds}
    with pytest.raises(ModelError, match=r"variables.level: .* past the limit .*\[a, b, c\].*fewer discrete parents"):
        engine_for(kinds | level() | sensors, ["level"])
