"""Forecasts against the unrolled network, extended by slices with no evidence."""

import math

import numpy as np
import pytest

import streamdbn
from streamdbn.inference import chains
from tests.support import models, unrolled
from tests.support.evidence import sampled

MONDAY = 1_699_833_600
SHIFTS = {"default": "s0", "schedule": [{"state": "s1", "from": "03:00", "to": "06:00"}]}


def survival(spec, evidence, future, variable, state):
    """P(not yet in the state, 0, 1, ... slices on). `future` has the regimes of the slices to come."""
    states = spec["variables"][variable]["states"]
    outside, total = (
        {"likelihood": {each: float(each != state) for each in states}},
        unrolled.log_evidence(spec, evidence),
    )
    slices, found = [*evidence, *future], []
    for ahead in range(len(future) + 1):
        parts = unrolled.factors(spec, slices[: len(evidence) + ahead])
        with np.errstate(divide="ignore"):
            weights = np.log(list(outside["likelihood"].values()))
        parts += [([unrolled.node(spec, variable, len(evidence) - 1 + k)], weights) for k in range(ahead + 1)]
        found.append(math.exp(unrolled.eliminate(spec, parts) - total))
    return np.array(found)


def life_of(alive):
    quantiles = {key: int((1 - alive < level).sum()) for key, level in [("p05", 0.05), ("p50", 0.5), ("p95", 0.95)]}
    return {"mean": float(alive.sum()), **quantiles}


def check(spec, variable, seed, scheduled=False, **sections):
    forecasts = {
        "later": {"variable": variable, "ahead": 5},
        "now": {"variable": variable, "reaches": "s1", "within": 0},
        "soon": {"variable": variable, "reaches": "s1", "within": 4},
        "life": {"variable": variable, "until": "s1", "cap": 6},
    }
    operator = models.operator(spec, time={"slice": "1h"}, forecasts=forecasts, publish={"variables": []}, **sections)
    shifts = [{"mode": f"s{int(3 <= hour < 6)}"} if scheduled else {} for hour in range(12)]
    evidence = (
        [found | {"y0": 0.3} for found in sampled(spec, 5, seed, hidden=0)] if not scheduled else [{"y0": 0.3}] * 5
    )
    records = [{"entity": "e", "time": MONDAY + 3600 * t, **found} for t, found in enumerate(evidence)]
    evidence, published = (
        [found | shift for found, shift in zip(evidence, shifts, strict=False)],
        operator.process(records).posteriors,
    )
    assert len(published) == 5
    for t, record in enumerate(published):
        held = {"mode": evidence[t]["mode"]} if "mode" in evidence[t] else {}
        past, future = evidence[: t + 1], [held | shift for shift in shifts[t + 1 : t + 6]]
        alive = survival(spec, past, future, variable, "s1")
        later = unrolled.posterior(spec, past + future, [variable])[variable]
        expected = {"later": later, "now": 1 - alive[0], "soon": 1 - alive[4], "life": life_of(alive)}
        unrolled.assert_close(record["forecast"], expected, 1e-10)


@pytest.mark.parametrize("seed", range(24))
def test_forecasts_equal_the_unrolled_network(seed):
    spec = models.random_model(seed, {"default": "s1"} if seed % 3 == 0 else None)
    variable = models.discrete(spec)[-1 - seed % 2] if seed % 7 else models.discrete(spec)[0]
    check(spec, variable, seed, inference={"sectioning": ["auto", "backward", "forward"][seed // 2 % 3]})


@pytest.mark.parametrize("seed", range(5))
def test_forecasts_follow_the_schedule_that_lies_ahead(seed):
    check(models.random_model(seed, SHIFTS), "x0", seed, scheduled=True)


def test_forecasts_pass_through_dummies_and_separate_linkages():
    voting, apart = models.voting(), models.subsystems(3, True)
    voting["variables"]["y0"], apart["variables"]["y0"] = voting["variables"].pop("y"), apart["variables"].pop("y01")
    check(voting, "alarm", 0)
    check(apart, "x01", 0)


@pytest.mark.parametrize("seed", [1, 4])
def test_a_chain_too_large_to_square_is_stepped_through(monkeypatch, seed):
    monkeypatch.setattr(chains, "MOST_SQUARED", 0)
    check(models.random_model(seed), "x0", seed)


def forecast(spec, entry, **readings):
    operator = models.operator(spec, forecasts={"f": {"variable": "health", **entry}})
    return operator.process({"entity": "e", "time": 0, **readings}).posteriors[0]["forecast"]["f"]


def test_a_life_without_a_cap_is_a_sum_of_geometric_stays():
    found = forecast(models.pump(), {"until": "failed"}, health="ok", duty="light")
    slices = np.arange(5000)
    alive = 2 * 0.99**slices - 0.98**slices
    assert found == life_of(alive) | {"mean": pytest.approx(1 / 0.01 + 1 / 0.02, rel=1e-11)}
    assert forecast(models.pump(), {"until": "worn"}, health="worn") == {"mean": 0, "p05": 0, "p50": 0, "p95": 0}


def test_a_life_that_may_never_end_has_no_mean():
    table = models.pump()["variables"]["health"]["table"]
    spec = models.pump(health={"table": [table[0], np.eye(3).tolist()]})
    ended = 0.7 * (1 - 0.98 ** np.arange(5000))
    expected = {"mean": None, "p05": int((ended < 0.05).sum()), "p50": int((ended < 0.5).sum()), "p95": None}
    assert forecast(spec, {"until": "failed"}, health="worn") == expected
    assert forecast(spec, {"until": "failed"}, health="worn", duty="light")["mean"] == pytest.approx(50)


@pytest.mark.parametrize("seed", [2, 5, 9, 11])
def test_no_cap_equals_a_distant_one_in_every_slice(seed):
    spec = models.random_model(seed)
    for entry in spec["variables"].values():
        if "table" in entry:
            table = np.array(entry["table"]) + 0.1
            entry["table"] = (table / table.sum(-1, keepdims=True)).tolist()
    life = {"variable": "x0", "until": "s1"}
    operator = models.operator(spec, forecasts={"whole": life, "capped": life | {"cap": 2000}})
    for record in operator.process({"entity": "e", "time": t, "y0": t - 1.5} for t in range(4)).posteriors:
        unrolled.assert_close(record["forecast"]["whole"], record["forecast"]["capped"])


def test_a_long_horizon_stays_exact():
    rate, slices = 1e-7, 10_000_000
    spec = models.pump(health={"table": [[[1 - rate, 0, rate], [0, 1, 0], [0, 0, 1]]] * 2})
    found = forecast(spec, {"reaches": ["worn", "failed"], "within": slices}, health="ok")
    assert found == pytest.approx(-math.expm1(slices * math.log1p(-rate)), abs=1e-9)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"variable": "helth", "ahead": 1}, "forecasts.f: .*'helth'. Did you mean 'health'"),
        ({"variable": "vibration", "until": "high"}, "vibration is continuous"),
        ({"variable": "health", "reaches": "faild", "within": 1}, "not a state of health. Did you mean 'failed'"),
        ({"variable": "health", "reaches": "failed"}, "`reaches` and `within`"),
        ({"variable": "health", "ahead": 1, "cap": 3}, "found ahead, cap"),
        ({"variable": "health", "ahead": -1}, "Choose from 0"),
        ({"variable": "health", "until": "failed", "cap": 0}, "Choose from 1"),
        ({"variable": "health", "ahead": "1h"}, "whole number of steps"),
        ({"variable": "health", "until": "failed", "cap": 9_000_000}, "Look at most 5,592,405 ahead"),
    ],
)
def test_a_bad_forecast_is_refused_at_the_start(entry, message):
    with pytest.raises(streamdbn.ConfigError, match=message):
        models.operator(models.pump(), forecasts={"f": entry})


def test_a_life_that_follows_a_schedule_needs_a_cap():
    with pytest.raises(streamdbn.ConfigError, match="schedule of mode, so it needs a `cap`"):
        models.operator(
            models.random_model(0, SHIFTS), time={"slice": "1h"}, forecasts={"f": {"variable": "x0", "until": "s1"}}
        )
