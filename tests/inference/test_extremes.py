"""Long runs, wild readings and unlikely states, against a dense filter in long-double log space."""

import numpy as np
import pytest

import streamdbn
from tests.support import models, unrolled


def dense_filter(initial, transition, log_weights):
    with np.errstate(divide="ignore"):
        prior, moves = np.log(np.array(initial, np.longdouble)), np.log(np.array(transition, np.longdouble))
    beliefs, likelihoods = [], []
    for weights in log_weights:
        likelihoods.append(np.logaddexp.reduce(prior + weights))
        beliefs.append(prior + weights - likelihoods[-1])
        prior = np.logaddexp.reduce(beliefs[-1][:, None] + moves, axis=0)
    return np.array(beliefs), np.array(likelihoods, float)


def chain(initial, transition, **sensors):
    states = [f"s{k}" for k in range(len(initial))]
    hidden = {"states": states, "parents": ["x@t-1"], "table": transition, "initial": {"table": initial}}
    return {"variables": {"x": hidden} | {name: {"parents": ["x"], **law} for name, law in sensors.items()}}


def check(spec, readings):
    """Returns the reference's log posteriors."""
    entries, count = spec["variables"], len(next(iter(readings.values())))
    weights = [
        sum(unrolled.log_density(entries[k], v[t]).astype(np.longdouble) for k, v in readings.items())
        for t in range(count)
    ]
    beliefs, likelihoods = dense_filter(entries["x"]["initial"]["table"], entries["x"]["table"], weights)
    result = streamdbn.Engine(streamdbn.build_model(spec)).filter({name: [values] for name, values in readings.items()})
    np.testing.assert_allclose(result.posterior["x"][0], np.exp(beliefs).astype(float), rtol=1e-9, atol=1e-300)
    np.testing.assert_allclose(result.log_likelihood[0], likelihoods, rtol=1e-11, atol=1e-11)
    return beliefs


def test_a_million_slices_stay_right():
    # The static variable forgets nothing, so any drift would add up. Its exact log odds are a sum.
    sensor = {"parents": ["kind"], "gaussian": {"mean": [0, 0.002], "sd": [1, 1]}}
    spec = chain([0.5, 0.5], [[0.9, 0.1], [0.3, 0.7]], y={"gaussian": {"mean": [0, 2], "sd": [1, 1]}})
    spec["variables"] |= {"kind": {"states": ["a", "b"], "static": True, "table": [0.5, 0.5]}, "z": sensor}
    y, z = np.random.default_rng(0).normal(0.001, 1, (2, 1_000_000))
    result = streamdbn.Engine(streamdbn.build_model(spec)).filter({"y": y[None], "z": z[None]})
    odds = np.cumsum(0.002 * z.astype(np.longdouble) - np.longdouble(0.002) ** 2 / 2)
    np.testing.assert_allclose(result.posterior["kind"][0, :, 1], (1 / (1 + np.exp(-odds))).astype(float), atol=1e-10)
    weights = [unrolled.log_density(spec["variables"]["y"], value) for value in y[-300:]]
    beliefs, _ = dense_filter([0.5, 0.5], spec["variables"]["x"]["table"], weights)
    np.testing.assert_allclose(result.posterior["x"][0, -1], np.exp(beliefs[-1]).astype(float), atol=1e-12)
    assert np.isfinite(result.log_likelihood).all()


def test_a_reading_a_million_deviations_out_is_weighed_exactly():
    spec = chain([0.6, 0.4], [[0.9, 0.1], [0.2, 0.8]], y={"gaussian": {"mean": [0, 1], "sd": [1, 2]}})
    check(spec, {"y": [0.3, 2e6, 0.1, -1e6, 0.2]})


def test_a_wild_reading_does_not_blur_the_other_sensors():
    alike, telling = {"gaussian": {"mean": [0, 0], "sd": [1, 1]}}, {"gaussian": {"mean": [0, 1], "sd": [1, 1]}}
    engine = streamdbn.Engine(streamdbn.build_model(chain([0.6, 0.4], [[0.9, 0.1], [0.2, 0.8]], y=alike, z=telling)))
    wild, calm = (engine.filter({"y": [[value]], "z": [[0.37]]}).posterior["x"] for value in (1e6, 0))
    np.testing.assert_allclose(wild, calm, rtol=1e-13)


def test_300_sensors_on_one_variable():
    random = np.random.default_rng(1)
    laws = [{"mean": random.normal(0, 1, 3).tolist(), "sd": random.uniform(1e-3, 2e-3, 3).tolist()} for _ in range(300)]
    sensors = {
        f"y{k}": {"gaussian": law} if k % 2 else {"student_t": {"mean": law["mean"], "scale": law["sd"], "df": 4}}
        for k, law in enumerate(laws)
    }
    readings = {f"y{k}": np.array(law["mean"])[[0, 0, 2, 1]] + 1e-3 for k, law in enumerate(laws)}
    check(chain([0.3, 0.3, 0.4], np.full((3, 3), 1 / 3).tolist(), **sensors), readings)


def test_300_discrete_sensors_on_one_variable():
    spec = chain(
        [0.5, 0.5],
        [[1, 0], [0, 1]],
        **{f"d{k}": {"states": ["a", "b"], "table": [[1e-9, 1 - 1e-9], [1 - 1e-9, 1e-9]]} for k in range(300)},
    )
    engine = streamdbn.Engine(streamdbn.build_model(spec), list(spec["variables"]))
    result = engine.filter({f"d{k}": [[0, 1]] for k in range(300)})
    np.testing.assert_allclose(result.posterior["x"][0], [[0, 1], [0.5, 0.5]], atol=1e-12)


def test_tables_full_of_zeros():
    transition = np.eye(20) * 0.9 + np.eye(20, k=1) * 0.1
    transition[-1, -1] = 1
    spec = chain(
        np.eye(20)[0].tolist(), transition.tolist(), y={"gaussian": {"mean": list(range(20)), "sd": [0.3] * 20}}
    )
    beliefs = check(spec, {"y": [*np.linspace(0, 19, 60), *[0.0] * 2000]})
    assert beliefs[-1].argmax() == 0


def test_a_state_that_falls_to_1e_minus_2000_comes_back():
    spec = chain([0.99, 0.01], [[0.99, 0.01], [0, 1]], y={"gaussian": {"mean": [0, 10], "sd": [1, 1]}})
    beliefs = check(spec, {"y": [10.0] * 100 + [0.0] * 110})
    assert beliefs[:, 0].min() / np.log(10) < -2000
    assert np.exp(beliefs[-1, 0]) > 0.99


def test_tiny_table_entries_and_likelihoods_keep_their_size():
    check(
        chain(
            [1, 0, 0],
            [[1, 1e-320, 0], [0, 1, 1e-250], [0, 0, 1]],
            y={"gaussian": {"mean": [0, 0, 52], "sd": [1, 1, 1]}},
        ),
        {"y": [0, 0, 52, 52]},
    )
    engine = streamdbn.Engine(streamdbn.build_model(models.pump()))
    result = engine.filter({"duty": [[[5e-324, 1e308], [1e308, 5e-324]]]})
    np.testing.assert_allclose(result.posterior["duty"][0, 1], [0.7, 0.3], rtol=1e-12)


@pytest.mark.parametrize("df", [0.05, 1, 30, 1e5])
def test_student_t_at_any_degrees_of_freedom(df):
    spec = chain([0.5, 0.5], [[0.5, 0.5], [0.5, 0.5]], y={"student_t": {"mean": [0, 1], "scale": [1, 3], "df": df}})
    result = streamdbn.Engine(streamdbn.build_model(spec)).filter({"y": [[0, 1e-4, 2.5, 1e40]]})
    expected = [
        np.logaddexp.reduce(unrolled.log_density(spec["variables"]["y"], y)) - np.log(2) for y in (0, 1e-4, 2.5, 1e40)
    ]
    np.testing.assert_allclose(result.log_likelihood[0], expected, rtol=1e-10)
