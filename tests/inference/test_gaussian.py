"""Continuous parents, against the unrolled joint Gaussian and a plain GPB2."""

import numpy as np
import pytest

import streamdbn
from tests.support import gaussian_gpb2, gaussian_unrolled
from tests.support.evidence import as_arrays
from tests.support.gaussian_networks import EXACT_KINDS, KINDS, random_evidence, random_network, uncertain

METHODS = ["forward", "backward", "cut", "dummies", "linkages"]
SEEDS = range(12)


def engine_for(spec, **options):
    return streamdbn.Engine(streamdbn.build_model(spec), uncertain(spec), **options)


def assert_matches(result, expected):
    """`expected` has an oracle's posteriors for each slice."""
    for name, found in result.posterior.items():
        wanted = [list(each[name].values()) for each in expected]
        np.testing.assert_allclose(found[0], wanted, rtol=1e-9, atol=1e-10, err_msg=name)


def assert_filters_as(result, expected):
    assert_matches(result, [each["posterior"] for each in expected])
    np.testing.assert_allclose(result.log_likelihood[0], [each["log_likelihood"] for each in expected], atol=1e-9)


@pytest.mark.parametrize("kind", EXACT_KINDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_filter_and_smoother_equal_the_unrolled_joint_gaussian(kind, seed):
    spec = random_network(seed, kind)
    evidence = random_evidence(spec, 6, seed)
    readings = as_arrays(spec, [evidence])
    engine = engine_for(spec, sectioning=METHODS[seed % len(METHODS)])
    filtered = engine.filter(readings)
    smoothed = engine.smooth(readings)
    assert_filters_as(filtered, gaussian_unrolled.filtered(spec, evidence, uncertain(spec)))
    assert_matches(smoothed, gaussian_unrolled.smoothed(spec, evidence, uncertain(spec)))
    assert not filtered.approximate and not smoothed.approximate


@pytest.mark.parametrize("seed", SEEDS)
def test_a_switching_filter_equals_a_plain_gpb2(seed):
    spec = random_network(seed, "switching")
    evidence = random_evidence(spec, 12, seed)
    result = engine_for(spec, sectioning=METHODS[seed % len(METHODS)]).filter(as_arrays(spec, [evidence]))
    assert_filters_as(result, gaussian_gpb2.filtered(spec, evidence, uncertain(spec)))
    assert result.approximate


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_batching_changes_no_bit(kind, seed):
    spec = random_network(seed, kind)
    readings = as_arrays(spec, [random_evidence(spec, 40, entity) for entity in range(21)])
    engine = engine_for(spec)
    for run in (engine.filter, engine.smooth):
        together = run(readings)
        for entity in range(21):
            alone = run({name: values[entity : entity + 1] for name, values in readings.items()})
            assert alone.log_likelihood.tobytes() == together.log_likelihood[entity].tobytes()
            for name, posterior in alone.posterior.items():
                assert posterior.tobytes() == together.posterior[name][entity].tobytes(), name


@pytest.mark.parametrize("seed", SEEDS)
def test_a_switching_filter_equals_enumeration_at_first_and_then_stays_near_it(seed):
    spec = random_network(seed, "switching")
    evidence = random_evidence(spec, 6, seed)
    readings = as_arrays(spec, [evidence])
    engine = engine_for(spec)
    exact = gaussian_unrolled.filtered(spec, evidence, uncertain(spec))
    # The first merge follows the second slice, and only the third feels it.
    assert_filters_as(engine.filter({name: values[:, :2] for name, values in readings.items()}), exact[:2])
    for result, expected, tolerance in [
        (engine.filter(readings), [each["posterior"] for each in exact], 0.005),
        (engine.smooth(readings), gaussian_unrolled.smoothed(spec, evidence, uncertain(spec)), 0.05),
    ]:
        errors = [abs(result.posterior["health"][0, t, 0] - each["health"]["ok"]) for t, each in enumerate(expected)]
        assert np.mean(errors) < tolerance


def test_a_sensor_in_no_block_has_the_moments_of_its_mixture():
    health = {"states": ["ok", "worn"], "static": True, "table": [0.75, 0.25]}
    sensor = {"parents": ["health"], "gaussian": {"mean": [0, 4], "sd": [1, 3]}}
    engine = engine_for({"name": "mixture", "variables": {"health": health, "y": sensor}})
    found = engine.filter({"y": [[np.nan, 2.5]]}).posterior["y"][0]
    np.testing.assert_allclose(found, [[1, np.sqrt(0.75 * (1 + 1) + 0.25 * (9 + 9))], [2.5, 0]], rtol=1e-14)


@pytest.mark.parametrize("seed", range(4))
def test_the_most_likely_path_is_that_of_enumeration_when_every_lag_was_read(seed):
    spec = random_network(seed, "read")
    evidence = random_evidence(spec, 5, seed)
    engine = streamdbn.Engine(streamdbn.build_model(spec), ["health"])
    paths = engine.most_likely(as_arrays(spec, [evidence]))
    whole = gaussian_unrolled.unroll(spec, evidence)
    best = np.argmax(whole.chances)
    assert paths.states["health"][0].tolist() == [whole.paths[best]["health", t] for t in range(5)]
    assert paths.log_probability[0] == pytest.approx(whole.log_evidence + np.log(whole.chances[best]))


def test_there_is_no_most_likely_path_through_a_merge():
    spec = random_network(0, "switching")
    engine = streamdbn.Engine(streamdbn.build_model(spec), ["health"])
    with pytest.raises(streamdbn.EvidenceError, match="no exact filter"):
        engine.most_likely(as_arrays(spec, [random_evidence(spec, 5, 0)]))


def test_a_missing_student_t_reading_does_not_depend_on_the_entities_beside_it():
    spec = {
        "name": "heavy",
        "variables": {
            "trend": _regression([], {"trend@t-1": 0.9}, 0) | {"initial": _regression([], {}, 0)},
            "level": _regression([], {"level@t-1": 1, "trend@t-1": 1}, 0) | {"initial": _regression([], {}, 0)},
            "y": {"parents": ["level"], "student_t": {"mean": 0, "scale": 1, "df": 4, "weights": {"level": 1}}},
        },
    }
    engine = streamdbn.Engine(streamdbn.build_model(spec), ["level", "trend"])
    readings = np.array([[1, 2, np.nan, 4, 5], [1, 2, 3, np.nan, 5]])
    together = engine.filter({"y": readings})
    for entity, own in enumerate(readings):
        alone = engine.filter({"y": own[np.newaxis]})
        for name, posterior in alone.posterior.items():
            assert np.isfinite(posterior).all()
            assert together.posterior[name][entity].tolist() == posterior[0].tolist()


def _regression(axes, weights, mean):
    density = {"mean": mean, "sd": 0.7} | ({"weights": weights} if weights else {})
    return {"parents": [*axes, *weights], "gaussian": density}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("switch", ["health", "mode"])
def test_a_discrete_parent_may_be_lagged_and_the_first_slice_may_reverse_an_arc(method, switch):
    health = {"states": ["ok", "worn"], "parents": ["health@t-1"], "table": [[0.7, 0.3], [0.2, 0.8]]}
    first = [_regression([], {"b": 0.5}, 0), _regression([f"{switch}@t-1"], {"a@t-1": 0.3}, [0, 1])]
    variables = {
        "mode": {"states": ["idle", "running"], "regime": {"default": "idle"}},
        "health": health | {"initial": {"table": [0.6, 0.4]}},
        "a": _regression([f"{switch}@t-2"], {"a@t-1": 0.5, "b@t-1": -0.4}, [0, 2]) | {"initial": first},
        "b": _regression([], {"a": 0.8, "b@t-1": 0.2}, 1) | {"initial": _regression([], {}, 3)},
        "y": _regression(["mode"], {"b": 1.5}, [0, -1]),
    }
    spec = {"name": "lagged", "variables": variables}
    random = np.random.default_rng(0)
    read = "aby" if switch == "health" else "y"
    modes = ["idle", "running", "running", "idle", "running", "idle"]
    evidence = [{"mode": mode, **{name: random.normal(2) for name in read}} for mode in modes]
    engine = engine_for(spec, sectioning=method)
    filtered = engine.filter(as_arrays(spec, [evidence]))
    assert_filters_as(filtered, gaussian_unrolled.filtered(spec, evidence, uncertain(spec)))
    assert_matches(
        engine.smooth(as_arrays(spec, [evidence])), gaussian_unrolled.smoothed(spec, evidence, uncertain(spec))
    )
    assert not filtered.approximate
