"""`fit` for continuous parents and hidden numbers."""

import numpy as np
import pytest
from scipy import optimize, stats

import streamdbn
from tests.learning.helpers import as_guess, columns, fit, laws_of, never_falls, rows, without_numbers
from tests.support import gaussian_unrolled

pytestmark = pytest.mark.slow

NO_RIDGE = 1e-6
FIRST = {"gaussian": {"mean": 0, "sd": 1}}


def gaussian(parents=(), mean=0, sd=1, **keys):
    """`parents` maps each parent to its weight, or to None if it is discrete."""
    weights = {name: weight for name, weight in dict(parents).items() if weight is not None}
    return {"parents": list(parents), "gaussian": {"mean": mean, "weights": weights, "sd": sd}, **keys}


def density(fitted, name, age=-1):
    return fitted.model.variables[name].densities[age]


def loaded():
    variables = {
        "mode": {"states": ["low", "high"], "regime": {"default": "low"}},
        "load": {"covariate": {"default": 5000}},
        "heat": gaussian({"mode": None, "load": [0.002, 0.004], "heat@t-1": 0.6}, [1e6, 1e6 + 3], 0.5),
    }
    variables["heat"]["initial"] = gaussian(mean=2.5e6)
    return {"variables": variables}


def test_a_regression_on_what_was_read_is_least_squares():
    history = columns(loaded(), 20, 200, 0)
    fitted = fit(without_numbers(loaded()), history, ridge=NO_RIDGE)
    heat = density(fitted, "heat")
    for cell, mode in enumerate(["low", "high"]):
        own = np.flatnonzero((np.array(history["mode"]) == mode) & (history["time"] > 0))
        design = np.c_[np.ones(len(own)), history["load"][own], history["heat"][own - 1] - 2.5e6]
        expected, (squares,), *_ = np.linalg.lstsq(design, history["heat"][own])
        np.testing.assert_allclose(heat.weights[cell], expected[1:], rtol=1e-4)
        predicted = heat.mean[cell] + np.c_[history["load"][own], history["heat"][own - 1]] @ heat.weights[cell]
        np.testing.assert_allclose(predicted, design @ expected, atol=1e-3, rtol=0)
        assert heat.scale[cell] == pytest.approx(np.sqrt(squares / (len(own) - 4)), rel=1e-4)


def test_given_weights_are_kept_and_shared_ones_are_one_number():
    spec = without_numbers(loaded())
    spec["variables"]["heat"]["gaussian"] = {"weights": {"heat@t-1": "shared"}}
    history = columns(loaded(), 20, 200, 0)
    weights = fit(spec, history).document["variables"]["heat"]["gaussian"]["weights"]
    assert weights["heat@t-1"] == pytest.approx(0.6, abs=0.02)
    assert weights["load"] == pytest.approx([0.002, 0.004], rel=0.05)
    spec["variables"]["heat"]["gaussian"] = {"weights": {"heat@t-1": 0.61234567891}}
    assert fit(spec, history).document["variables"]["heat"]["gaussian"]["weights"]["heat@t-1"] == 0.61234567891


def drifting():
    variables = {
        "kind": {"states": ["a", "b"], "static": True, "table": [0.4, 0.6]},
        "offset": gaussian({"kind": None}, [-1, 1], 0.7, static=True),
        "level": gaussian({"kind": None, "level@t-1": [0.9, 0.5]}, 0.1, 0.5, initial=gaussian({"offset": 0.3})),
        "x": gaussian({"level": 1, "offset": 1}, 0.5, 0.6),
        "y": gaussian({"x": -0.5, "level": 2}, 1, 0.4),
    }
    variables["x"]["hidden"] = False
    return {"variables": variables}


def expected_products(spec, sequences, name, age, inputs):
    """The sum of E[z z'], for z = (1, inputs, the variable), over the slices of this age, from the unrolled network."""
    total = 0
    steady = age == len(laws_of(spec["variables"][name])) - 1 and name != "offset"
    for sequence in sequences:
        mixture = gaussian_unrolled.unroll(spec, sequence)
        for t in range(age, len(sequence) if steady else age + 1):
            if name != "y" or name in sequence[t]:
                nodes = [(node.name, 0 if node.name == "offset" else t - node.lag) for node in inputs]
                mean, covariance = mixture.moments([*nodes, (name, t)])
                total = total + np.outer([1, *mean], [1, *mean]) + np.pad(covariance, (1, 0))
    return total


@pytest.mark.parametrize(("name", "age"), [("level", 0), ("x", 0), ("y", 0)])
def test_an_iteration_is_that_of_the_unrolled_network(name, age):
    history = columns(drifting(), 40, 5, 1, {"x": 0.7, "y": 0.7})
    history["y"][history["time"] % 4 == 0] = 0.5
    sequences = [
        [{key: history[key][row] for key in "xy" if not np.isnan(history[key][row])} for row in range(first, first + 5)]
        for first in range(0, 200, 5)
    ]
    found = density(fit(as_guess(drifting()), history, iterations=1, ridge=NO_RIDGE), name, age)
    products = expected_products(drifting(), sequences, name, age, found.inputs)
    expected = np.linalg.solve(products[:-1, :-1], products[:-1, -1])
    np.testing.assert_allclose([found.mean, *found.weights], expected, atol=2e-3)
    squares = products[-1, -1] - expected @ products[:-1, -1]
    assert found.scale == pytest.approx(np.sqrt(squares / (products[0, 0] - len(expected) - 1)), rel=1e-3)


def test_no_iteration_lowers_the_objective_of_an_exact_model():
    history = columns(drifting(), 60, 40, 2, {"x": 0.8, "y": 0.8})
    fitted = fit(without_numbers(drifting()), history, iterations=40)
    assert len(fitted.objectives) > 20
    assert never_falls(fitted.objectives)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e5])
def test_a_hidden_level_is_found_in_any_units_through_missing_readings(unit):
    level = gaussian({"level@t-1": 1}, 0, 0.2 * unit, initial=gaussian(mean=50 * unit, sd=3 * unit))
    truth = {"variables": {"level": level, "y": gaussian({"level": 1}, 0, unit)}}
    spec = without_numbers(truth)
    spec["variables"]["level"]["gaussian"] = {"mean": 0, "weights": {"level@t-1": 1}}
    spec["variables"]["y"]["gaussian"] = {"mean": 0, "weights": {"level": 1}}
    fitted = fit(spec, columns(truth, 48, 150, 0, {"y": 0.7}))
    assert density(fitted, "level").scale == pytest.approx(0.2 * unit, rel=0.1)
    assert density(fitted, "y").scale == pytest.approx(unit, rel=0.05)
    assert density(fitted, "level", 0).mean == pytest.approx(50 * unit, rel=0.03)


def log_likelihood(model, history, entities):
    readings = {name: history[name].reshape(entities, -1) for name in model.sensors}
    return streamdbn.Engine(model).filter(readings).log_likelihood.sum()


def test_a_hidden_factor_with_no_numbers_predicts_new_data_as_the_true_model_does():
    sensors = {f"s{k}": gaussian({"state": weight}, 10 * k, 0.5) for k, weight in enumerate([1, -2, 0.5])}
    truth = {"variables": {"state": gaussian({"state@t-1": 0.8}, 0, 0.6, initial=FIRST), **sensors}}
    shown = dict.fromkeys(sensors, 0.8)
    fitted = fit(without_numbers(truth), columns(truth, 32, 100, 0, shown))
    later = columns(truth, 32, 100, 1, shown)
    assert log_likelihood(fitted.model, later, 32) > log_likelihood(streamdbn.build_model(truth), later, 32) - 30
    assert density(fitted, "state").weights[0] == pytest.approx(0.8, abs=0.03)


def test_states_that_differ_in_their_weights_are_found():
    mode = {
        "states": 2,
        "parents": ["mode@t-1"],
        "table": [[0.98, 0.02], [0.02, 0.98]],
        "initial": {"table": [0.5] * 2},
    }
    y = gaussian({"mode": None, "y@t-1": [0.8, -0.5]}, [0, 4], 0.5, initial=FIRST)
    truth = {"variables": {"mode": mode, "y": y}}
    fitted = fit(without_numbers(truth), columns(truth, 16, 300, 0))
    assert sorted(density(fitted, "y").weights.ravel()) == pytest.approx([-0.5, 0.8], abs=0.05)
    assert never_falls(fitted.objectives)


def test_a_student_t_regression_is_its_maximum_likelihood():
    random = np.random.default_rng(0)
    load = random.normal(size=3000)
    heat = 2 + 3 * load + 0.5 * random.standard_t(3, 3000)
    spec = {"variables": {"load": {"covariate": {"default": 0}}, "heat": {"parents": ["load"]}}}
    history = {"entity": np.arange(3000) // 100, "time": np.arange(3000) % 100, "load": load, "heat": heat}
    found = density(fit(spec, history, tolerance=1e-9, iterations=500), "heat")

    def cost(numbers):
        mean, weight, scale, df = numbers
        return -stats.t.logpdf(heat, df, mean + weight * load, scale).sum()

    best = optimize.minimize(cost, [2, 3, 0.5, 3], method="Nelder-Mead").x
    np.testing.assert_allclose([found.mean, found.weights[0], found.scale, found.df], best, rtol=0.02)


def group(count):
    members = [f"s{k}" for k in range(count)]
    return {"groups": {"rig": members}, "variables": {"rig": {"parents": ["rig", "rig@t-1"], "gaussian": {}}}}


def noise(count, slices, seed):
    readings = np.random.default_rng(seed).normal(size=(count, slices))
    return {"entity": np.zeros(slices, int), "time": np.arange(slices)} | {f"s{k}": readings[k] for k in range(count)}


def test_the_ridge_keeps_a_large_group_from_fitting_noise():
    loose, tight = (fit(group(12), noise(12, 60, 0), ridge=ridge).model for ridge in (NO_RIDGE, 300))
    later = noise(12, 500, 1)
    assert log_likelihood(tight, later, 1) > log_likelihood(loose, later, 1) + 300


def test_copied_and_constant_sensors_and_a_short_history_give_a_usable_model():
    history = noise(4, 200, 0)
    history |= {"s1": history["s0"] * 2, "s2": np.full(200, 7.0)}
    for kept in (slice(None), slice(4)):
        fitted = fit(group(4), rows(history, kept), ridge=NO_RIDGE)
        assert np.isfinite(log_likelihood(fitted.model, history, 1))
    assert density(fitted, "s3", 0).scale > 0.1, "one first slice says nothing of the first slice's scale"


def test_a_sensor_that_is_never_read_is_not_quietly_taken_for_hidden():
    history = noise(3, 50, 0)
    with pytest.raises(streamdbn.EvidenceError, match=r"no usable reading of s3.*hidden: true"):
        fit(group(4), history)


def test_runs_to_failure_teach_a_life_from_a_level():
    random = np.random.default_rng(0)
    lives = random.integers(40, 90, 48)
    entity, time = np.nonzero(np.arange(90) < lives[:, None])
    wear = time / (lives[entity] - 1)
    history = {"entity": entity, "time": time, "heat": 60 + 20 * wear + random.normal(0, 0.5, len(time))}
    variables = {
        "pace": {"static": True, "gaussian": {}},
        "wear": gaussian({"wear@t-1": 1, "pace": 1}, 0, 1e-3, initial=gaussian(sd=1e-3)),
        "heat": {"parents": ["wear"], "gaussian": {}},
    }
    config = {
        "model": {"variables": variables},
        "time": {"slice": "step"},
        "learn": {"ends_in": {"wear": 1}},
        "forecasts": {
            "life": {"variable": "wear", "until_above": 1, "cap": 30},
            "later": {"variable": "wear", "ahead": 5},
        },
        "alerts": {"failing": {"when": "life", "raise": 10}, "hot": {"when": "heat", "raise": 75}},
    }
    fitted = streamdbn.fit(config, history)
    assert density(fitted, "heat").weights[0] == pytest.approx(20, rel=0.03)
    report = streamdbn.evaluate(config, history, model=fitted.model, false_alarms="1/1000")
    assert report.scores["forecasts"]["life"]["rmse"] < 1.5
    assert report.scores["alerts"]["failing"]["recall"] == 1
    assert report.scores["unscored"] == ["later"]
    assert "hot" in str(report)
    with pytest.raises(streamdbn.ConfigError, match=r"wear is continuous\. Give the level"):
        streamdbn.fit(config | {"learn": {"ends_in": {"wear": "failed"}}}, history)
    variables["failure"] = {"parents": ["wear"], "gaussian": {}}
    with pytest.raises(streamdbn.ModelError, match=r"variables\.failure: .*mean cannot be learned"):
        streamdbn.fit(config | {"learn": {"ends_in": {"failure": 1}}}, history)
