"""Forecasts and alerts on continuous variables, against the unrolled joint Gaussian with empty slices added."""

from statistics import NormalDist

import numpy as np
import pytest

from streamdbn.errors import ConfigError
from tests.support.gaussian_networks import drifting, random_evidence, random_network, reported
from tests.support.gaussian_unrolled import unroll
from tests.support.models import operator, pump
from tests.support.unrolled import assert_close

QUANTILES = {"p05": 0.05, "p50": 0.5, "p95": 0.95}


def chance_below(components, level):
    return float(
        sum(
            p * (NormalDist(mean, sd).cdf(level) if sd else mean <= level)
            for p, mean, sd in zip(*components, strict=True)
        )
    )


def looking_ahead(spec, evidence, name, slices):
    """The variable's components now, and in each of the next slices."""
    mixture = unroll(spec, evidence + [{}] * slices)
    return [mixture.components(name, len(evidence) - 1 + ahead) for ahead in range(slices + 1)]


def assert_is_wait(life, waits, cap):
    """Against simulated waits, allowing for the error of a sample of 512 paths."""
    waits = np.minimum(waits, cap)
    assert life["mean"] == pytest.approx(waits.mean(), rel=0.05, abs=0.03)
    for key, probability in QUANTILES.items():
        assert (waits < life[key]).mean() - 0.03 < probability < (waits <= life[key]).mean() + 0.03, key


def assert_exact(spec, evidence, name, slices):
    forecasts = {
        "value": {"variable": name, "ahead": slices},
        "over": {"variable": name, "ahead": slices, "above": 0.4},
        "under": {"variable": name, "ahead": slices, "below": 0.4},
    }
    for record in operator(spec, forecasts=forecasts).process(reported(spec, evidence)).posteriors:
        known = evidence[: record["slice"] + 1]
        found = record["forecast"]
        components = looking_ahead(spec, known, name, slices)[-1]
        assert_close(found["value"], unroll(spec, known + [{}] * slices).posterior([name])[name])
        assert_close(found["under"], chance_below(components, 0.4))
        assert_close(found["over"], 1 - chance_below(components, 0.4))
        assert_close({key: chance_below(components, found["value"][key]) for key in QUANTILES}, QUANTILES)


def case(seed, kind, slices):
    spec = random_network(seed, kind)
    evidence = random_evidence(spec, slices, seed)
    evidence[0].setdefault("y0_a", 0.5)
    return spec, evidence


@pytest.mark.parametrize(("name", "slices"), [("x0_a", 1), ("y0_a", 4)])
@pytest.mark.parametrize("kind", ["linear", "static"])
@pytest.mark.parametrize("seed", range(5))
def test_a_forecast_is_exact_at_every_age(seed, kind, name, slices):
    assert_exact(*case(seed, kind, 4), name, slices)


def test_a_forecast_of_a_plain_sensor_is_a_mixture_over_its_parents_future_states():
    spec = pump(vibration={"student_t": None, "gaussian": {"mean": [0, 1, 5], "sd": 0.3}, "valid": None})
    assert_exact(spec, [{"vibration": 0.2}, {"temperature": 70.0}], "vibration", 3)


@pytest.mark.parametrize("seed", range(5))
def test_the_mean_and_sd_are_exact_through_future_switches(seed):
    spec, evidence = case(seed, "read", 3)
    output = operator(spec, forecasts={"value": {"variable": "y0_a", "ahead": 3}}).process(reported(spec, evidence))
    for number, record in enumerate(output.posteriors):
        mixture = unroll(spec, evidence[: number + 1] + [{}] * 3)
        assert_close(record["forecast"]["value"], mixture.posterior(["y0_a"])["y0_a"])


def first_true(crossed):
    """[paths, slices] to each path's first slice, or their number."""
    return np.where(crossed.any(axis=1), crossed.argmax(axis=1), crossed.shape[1])


@pytest.mark.parametrize("kind", ["linear", "static"])
@pytest.mark.parametrize("seed", range(5))
def test_a_wait_agrees_with_paths_drawn_from_the_unrolled_network(seed, kind):
    spec, evidence = case(seed, kind, 4)
    forecasts = {
        "life": {"variable": "x0_a", "until_below": -0.5, "cap": 6},
        "soon": {"variable": "x0_a", "within": 4, "below": -0.5},
    }
    record = operator(spec, forecasts=forecasts).process(reported(spec, evidence)).posteriors[-1]
    now = record["slice"]
    mixture = unroll(spec, evidence[: now + 1] + [{}] * 6)
    places = [mixture.nodes.index(("x0_a", now + ahead)) for ahead in range(7)]
    random = np.random.default_rng(seed)
    paths = [
        random.multivariate_normal(mean[places], covariance[np.ix_(places, places)], round(20_000 * chance))
        for chance, mean, covariance in zip(mixture.chances, mixture.means, mixture.covariances, strict=True)
    ]
    waits = first_true(np.concatenate(paths) <= -0.5)
    assert_is_wait(record["forecast"]["life"], waits, 6)
    assert record["forecast"]["soon"] == pytest.approx((waits <= 4).mean(), abs=0.04)


def rising(slices, slope=0.05):
    return [{"entity": "m", "time": t, "reading": slope * t} for t in range(slices)]


def life_of_walk(weight, drift, noise, level, cap):
    walk = {"parents": ["x@t-1"], "gaussian": {"mean": drift, "weights": {"x@t-1": weight}, "sd": noise}}
    spec = {"variables": {"x": walk | {"initial": {"gaussian": {"mean": 0, "sd": 1}}}}}
    forecasts = {"life": {"variable": "x", "until_above": level, "cap": cap}}
    return (
        operator(spec, forecasts=forecasts)
        .process({"entity": "m", "time": 0, "x": 0})
        .posteriors[0]["forecast"]["life"]
    )


def test_the_wait_of_a_variable_that_does_not_turn_back_is_exact():
    ended = np.array([0, *(1 - NormalDist(0.01 * h, 0.002 * h**0.5).cdf(71.003) for h in range(1, 20_000))])
    expected = {key: int((ended < probability).sum()) for key, probability in QUANTILES.items()}
    assert life_of_walk(1, 0.01, 0.002, 71.003, 20_000) == expected | {
        "mean": pytest.approx((1 - ended).sum(), rel=1e-3)
    }


WALKS = {
    "drifting": (1, 0.01, 0.05, 2),
    "with no drift": (1, 0, 0.1, 1),
    "returning to its mean": (0.9, 0, 0.1, 0.55),
    "white noise": (0, 0, 1, 2.4),
}


@pytest.mark.parametrize("walk", WALKS)
def test_the_wait_of_a_wandering_variable_is_its_first_crossing(walk):
    weight, drift, noise, level = WALKS[walk]
    paths = np.random.default_rng(0).normal(drift, noise, (500, 10_000))
    paths[0] = 0
    for ahead in range(1, len(paths)):
        paths[ahead] += weight * paths[ahead - 1]
    assert_is_wait(life_of_walk(weight, drift, noise, level, 500), first_true(level <= paths.T), 500)


@pytest.mark.parametrize(("name", "slope"), [("level", 0.05), ("level", 0.015), ("reading", 0.015)])
def test_the_wait_of_a_trend_is_its_first_crossing(name, slope):
    records = rising(30, slope)
    forecasts = {"life": {"variable": name, "until_above": 2, "cap": 400}}
    found = operator(drifting(), forecasts=forecasts).process(records).posteriors[-1]["forecast"]["life"]
    mixture = unroll(drifting(), [{"reading": record["reading"]} for record in records])
    random = np.random.default_rng(0)
    level, trend = random.multivariate_normal(*mixture.moments([("level", 29), ("trend", 29)]), 10_000).T
    paths = [level]
    for _ in range(400):
        level = level + trend + random.normal(0, 0.01, len(level))
        trend = trend + random.normal(0, 0.001, len(level))
        paths.append(level + random.normal(0, 0.1 if name == "reading" else 0, len(level)))
    assert_is_wait(found, first_true(np.array(paths).T >= 2), 400)


def test_a_value_that_is_at_the_level_has_no_time_left():
    forecasts = {
        "life": {"variable": "reading", "until_above": 2, "cap": 9},
        "now": {"variable": "reading", "ahead": 0},
    }
    (record,) = operator(drifting(), forecasts=forecasts).process({"entity": "m", "time": 0, "reading": 2}).posteriors
    assert record["forecast"]["life"] == {"mean": 0, "p05": 0, "p50": 0, "p95": 0}
    assert record["forecast"]["now"] == {"mean": 2, "sd": 0, "p05": 2, "p50": 2, "p95": 2}


FORECASTS = {
    "soon": {"variable": "level", "ahead": 10},
    "over": {"variable": "level", "ahead": 10, "above": 1.5},
    "life": {"variable": "level", "until_above": 2, "cap": 99},
    "by_then": {"variable": "level", "within": 10, "above": 1.5},
}


def _chance_above(moments, level):
    return 1 - NormalDist(moments["mean"], moments["sd"]).cdf(level)


WATCHED = {
    "level": ({"raise": 1}, lambda r: r["posterior"]["level"]["mean"]),
    "level.sd": ({"raise": 0.06, "clear": 0.08}, lambda r: r["posterior"]["level"]["sd"]),
    "level.p95": ({"raise": 1}, lambda r: NormalDist(*r["posterior"]["level"].values()).inv_cdf(0.95)),
    "level > 1": ({"raise": 0.7}, lambda r: _chance_above(r["posterior"]["level"], 1)),
    "soon.p05": ({"raise": 1}, lambda r: r["forecast"]["soon"]["p05"]),
    "soon>=1.5": ({"raise": 0.7}, lambda r: r["forecast"]["over"]),
    "soon < 1.5": ({"raise": 0.7}, lambda r: 1 - r["forecast"]["over"]),
    "over": ({"raise": 0.7}, lambda r: r["forecast"]["over"]),
    "by_then": ({"raise": 0.7}, lambda r: r["forecast"]["by_then"]),
    "life.p50": ({"raise": 15, "clear": 20}, lambda r: r["forecast"]["life"]["p50"]),
}


@pytest.mark.parametrize("when", WATCHED)
def test_an_alert_fires_in_the_first_slice_past_its_level(when):
    levels, read = WATCHED[when]
    sections = {"forecasts": FORECASTS, "alerts": {"a": {"when": when} | levels}, "publish": {"variables": "level"}}
    output = operator(drifting(), **sections).process(rising(40))
    values = np.array(list(map(read, output.posteriors)))
    past = values <= levels["raise"] if "clear" in levels else values >= levels["raise"]
    event = output.alerts[0]
    assert past.any()
    assert (event["state"], event["slice"]) == ("firing", past.argmax())
    assert event["value"] == pytest.approx(values[past.argmax()], abs=1e-9)
    assert [driver["sensor"] for driver in event["drivers"]] == ["reading"]


def test_the_effect_on_a_value_is_what_the_last_readings_added_to_it():
    records = [record | {"load": 0.0} for record in rising(40)]
    (event,) = operator(drifting(), alerts={"a": {"when": "level", "raise": 0.3}}).process(records).alerts
    evidence = [{"reading": record["reading"]} for record in records[: event["slice"] + 1]]
    without = unroll(drifting(), evidence[:-4] + [{}] * 4).posterior(["level"])["level"]["mean"]
    (driver,) = event["drivers"]
    assert driver["effect"] == pytest.approx(event["value"] - without, abs=1e-9)


def test_min_change_is_in_standard_deviations_for_a_mean():
    every = operator(drifting(), publish={"variables": "level"}).process(rising(60)).posteriors
    expected = every[:1]
    for record in every:
        level = record["posterior"]["level"]
        if abs(level["mean"] - expected[-1]["posterior"]["level"]["mean"]) >= 0.9 * level["sd"]:
            expected.append(record)
    thinned = operator(drifting(), publish={"variables": "level", "min_change": 0.9}).process(rising(60)).posteriors
    assert thinned == expected
    assert 10 < len(thinned) < 60


REFUSED = {
    "level is continuous, so it has no states": {"forecasts": {"f": {"variable": "level", "until": "high"}}},
    "`cap` with `until_above`": {"forecasts": {"f": {"variable": "level", "until_above": 1}}},
    "found above, ahead": {"forecasts": {"f": {"variable": "level", "ahead": 1, "above": 1, "below": 0}}},
    "load is a covariate": {"forecasts": {"f": {"variable": "load", "ahead": 1}}},
    "kind has states, and no level": {"forecasts": {"f": {"variable": "kind", "ahead": 1, "above": 1}}},
    "slices are too many": {"forecasts": {"f": {"variable": "level", "until_above": 1, "cap": 10**7}}},
    "grows without bound": {"forecasts": {"f": {"variable": "level", "ahead": 5000}}},
    "the level '7 mm/s' is not a number": {"alerts": {"a": {"when": "level > 7 mm/s", "raise": 0.5}}},
    "out of range": {"alerts": {"a": {"when": "level > nan", "raise": 0.5}}},
    "Did you mean 'level'": {"alerts": {"a": {"when": "levl > 7", "raise": 0.5}}},
    "Compare it with a level": {"alerts": {"a": {"when": "level=7", "raise": 0.5}}},
    "are probabilities": {"alerts": {"a": {"when": "level > 7", "raise": 7}}},
    "'kind' is not a continuous sensor": {"publish": {"expected": "kind"}},
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_rule_is_refused(message):
    spec = drifting(level={"weights": {"level@t-1": 1.1, "trend@t-1": 1}})
    spec["variables"]["kind"] = {"states": ["a", "b"], "static": True, "table": [0.5, 0.5]}
    with pytest.raises(ConfigError, match=message):
        operator(spec, **REFUSED[message])
