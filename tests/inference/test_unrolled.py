"""Code that is made for one model, and its memo, against the interpreter. They must give the same bits."""

import numpy as np
import pytest

import streamdbn
from streamdbn.inference import engine as engines
from streamdbn.native import unrolling
from streamdbn.tape import unrolled
from tests.support import models
from tests.support.gaussian_networks import random_network, uncertain

ENTITIES = 37  # two blocks of lanes, and part of a third
SLICES = 70


def bits(engine, readings):
    found = [engine.filter(readings), engine.smooth(readings)]
    arrays = [array for each in found for array in (each.log_likelihood, *each.posterior.values())]
    return [each.approximate for each in found], [array.tobytes() for array in arrays]


def compare(spec, names, cases, monkeypatch, staged=False):
    """Returns the `Unroller` of the filter."""
    engine = streamdbn.Engine(streamdbn.build_model(spec), names)
    interpreted = {case: bits(engine, readings) for case, readings in cases.items()}
    assert not engine._unrolled.cache_info().currsize
    monkeypatch.setattr(engines, "_FEWEST_UNROLLED_RUNS", 1)
    for case, readings in cases.items():
        assert bits(engine, readings) == interpreted[case], case
    assert engine._unrolled.cache_info().currsize == 2
    return engine._unrolled(frozenset(readings), 1, staged)


def ways_of_missing(readings, seed):
    random = np.random.default_rng(seed)

    def without(share, shape):
        return {name: np.where(random.random(shape) < share, np.nan, values) for name, values in readings.items()}

    return {
        "none": readings,
        "the same in every entity": without(0.3, SLICES),
        "seldom, so that entities part and meet again": without(0.001, (ENTITIES, SLICES)),
        "often": without(0.3, (ENTITIES, SLICES)),
    }


def level_and_trend(weight=1.0):
    first = {"gaussian": {"mean": 0, "sd": 1}}

    def regression(weights, sd):
        return {"parents": list(weights), "gaussian": {"mean": 0, "weights": weights, "sd": sd}}

    variables = {
        "trend": regression({"trend@t-1": 0.5}, 0.3) | {"initial": first},
        "level": regression({"level@t-1": weight, "trend@t-1": 1}, 1) | {"initial": first},
        "near": regression({"level": 1}, 0.2),
        "far": regression({"level": 0.5, "trend": 2}, 0.7),
    }
    return {"name": "trend", "variables": variables}


def noise(seed):
    random = np.random.default_rng(seed)
    return {name: random.normal(size=(ENTITIES, SLICES)) for name in ("near", "far")}


def has_memo(unroller, spec, names, readings):
    engine = streamdbn.Engine(streamdbn.build_model(spec), names)
    return unroller.program.pool_cells > engine._program(frozenset(readings), 1, False)[0].pool_cells


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind, seed, heavy", [("linear", 1, False), ("linear", 2, True), ("static", 3, False), ("switching", 2, True)]
)
def test_a_random_network_gives_the_interpreters_bits(kind, seed, heavy, monkeypatch):
    spec = random_network(seed, kind)
    if heavy:
        sensor = spec["variables"]["y0_a"]
        density = sensor.pop("gaussian")
        sensor["student_t"] = {"scale": density.pop("sd"), "df": 4, **density}
        for name in ("y1_a", "y1_b"):
            spec["variables"].pop(name, None)
    drawn = streamdbn.sample(streamdbn.build_model(spec), ENTITIES, SLICES, seed)
    readings = {name: values for name, values in drawn.items() if name.startswith(("y", "load", "mode"))}
    for block in "ab":
        if f"y1_{block}" in readings:
            del readings[f"y0_{block}"]
    assert compare(spec, uncertain(spec), ways_of_missing(readings, seed), monkeypatch).code


@pytest.mark.parametrize("memo_bits", [1, 8], ids=["keys collide", "keys have room"])
def test_a_covariance_from_the_memo_has_the_bits_of_each_entitys_own(memo_bits, monkeypatch):
    monkeypatch.setattr(unrolling, "_MEMO_BITS", memo_bits)
    cases = ways_of_missing(noise(1), 1)
    cases["one so far off that its rounding widens the variance"] = noise(2)
    cases["one so far off that its rounding widens the variance"]["near"][20, 50] = 1e30
    unroller = compare(level_and_trend(), ["level", "trend"], cases, monkeypatch)
    assert has_memo(unroller, level_and_trend(), ["level", "trend"], noise(1))


def test_an_entity_is_lost_alone_though_all_have_one_covariance(monkeypatch):
    readings = noise(3)
    readings["near"][5, 0] = 1e14
    for values in readings.values():
        values[:, 1:] = np.nan
    spec = level_and_trend(weight=6)
    sds = streamdbn.Engine(streamdbn.build_model(spec), ["level"]).filter(readings).posterior["level"][..., 1]
    assert np.flatnonzero((sds == 1e50).any(axis=1)).tolist() == [5]
    compare(spec, ["level"], {"lost": readings}, monkeypatch)


def test_a_tape_too_long_to_unroll_whole_has_its_gaussian_operations_unrolled(monkeypatch):
    spec = level_and_trend()
    readings = noise(4)
    spec["variables"]["mood"] = {"states": 12, "table": [1 / 12] * 12}
    spec["variables"]["noise"] = {"parents": ["mood"], "student_t": {"mean": list(range(12)), "scale": 1, "df": 4}}
    readings["noise"] = readings["near"] + 5
    monkeypatch.setitem(unrolled._MOST_INSTRUCTIONS, 16, 500)
    assert len(compare(spec, ["level", "mood"], ways_of_missing(readings, 4), monkeypatch).code) == 2


@pytest.mark.parametrize("feature", [None, {"baseline": 20, "trim": True, "average": 3}, {"change": True}])
def test_a_lone_sequence_of_a_tiny_model_gives_the_interpreters_bits(feature, monkeypatch):
    spec = models.pump()
    if feature:
        spec["variables"]["temperature"]["feature"] = feature
    drawn = streamdbn.sample(streamdbn.build_model(models.pump()), 1, SLICES, 5)
    readings = {name: drawn[name] for name in ("vibration", "temperature")}
    readings["vibration"][:, ::7] = np.nan
    assert len(compare(spec, models.discrete(spec), {"lone": readings}, monkeypatch, staged=True).code) == 2
