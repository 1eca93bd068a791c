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


def life_from(chances):
    """`chances` are those of being past the level, from now to the cap."""
    ended = np.maximum.accumulate(chances[:-1])
    return {"mean": float((1 - ended).sum())} | {key: int((ended < p).sum()) for key, p in QUANTILES.items()}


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


@pytest.mark.parametrize("kind", ["linear", "static"])
@pytest.mark.parametrize("seed", range(5))
def test_a_short_life_follows_from_each_slices_chance(seed, kind):
    spec, evidence = case(seed, kind, 4)
    forecasts = {"life": {"variable": "x0_a", "until_below": -0.5, "cap": 6}}
    for record in operator(spec, forecasts=forecasts).process(reported(spec, evidence)).posteriors:
        future = looking_ahead(spec, evidence[: record["slice"] + 1], "x0_a", 6)
        assert_close(record["forecast"]["life"], life_from([chance_below(each, -0.5) for each in future]))


def rising(slices, slope=0.05):
    return [{"entity": "m", "time": t, "reading": slope * t} for t in range(slices)]


@pytest.mark.parametrize(("drift", "noise"), [(0.01, 0.001), (0.01, 0.02), (0.001, 0.05)])
def test_a_long_life_has_exact_quantiles_and_a_close_mean(drift, noise):
    walk = {"parents": ["x@t-1"], "gaussian": {"mean": drift, "weights": {"x@t-1": 1}, "sd": noise}}
    spec = {"variables": {"x": walk | {"initial": {"gaussian": {"mean": 0, "sd": 1}}}}}
    forecasts = {"life": {"variable": "x", "until_above": 7.1, "cap": 20_000}}
    (record,) = operator(spec, forecasts=forecasts).process({"entity": "m", "time": 0, "x": 1.003}).posteriors
    chances = [1 - NormalDist(1.003 + drift * h, noise * h**0.5).cdf(7.1) for h in range(1, 20_001)]
    expected = life_from([0, *chances])
    assert record["forecast"]["life"] == expected | {"mean": pytest.approx(expected["mean"], rel=1e-3)}


def test_the_life_of_a_trend_agrees_with_simulated_first_crossings():
    spec = drifting()
    evidence = [{"reading": record["reading"]} for record in rising(30)]
    forecasts = {"life": {"variable": "level", "until_above": 4, "cap": 200}}
    found = operator(spec, forecasts=forecasts).process(rising(30)).posteriors[-1]["forecast"]["life"]
    random = np.random.default_rng(0)
    level, trend = random.multivariate_normal(*unroll(spec, evidence).moments([("level", 29), ("trend", 29)]), 20_000).T
    waits = np.full(len(level), 200)
    for ahead in range(1, 200):
        level = level + trend + random.normal(0, 0.01, len(level))
        trend = trend + random.normal(0, 0.001, len(level))
        waits[(level >= 4) & (waits > ahead)] = ahead
    assert found["mean"] == pytest.approx(waits.mean(), rel=0.01)
    for key, probability in QUANTILES.items():
        assert found[key] == pytest.approx(np.quantile(waits, probability), abs=1)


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
