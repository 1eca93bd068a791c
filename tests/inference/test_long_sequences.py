"""One long sequence goes in pieces or in stages. Either way it must get the bits that it gets slice by slice."""

import numpy as np
import pytest

import streamdbn
from streamdbn.inference import pieces
from tests.inference.test_unrolled import level_and_trend
from tests.support import chains, models


@pytest.fixture
def joined(monkeypatch):
    """The pieces that were put together."""
    found = []
    join = pieces.Pieces.join

    def watched(self, *arrays):
        found.append(self)
        join(self, *arrays)

    monkeypatch.setattr(pieces.Pieces, "join", watched)
    return found


def bits(engine, readings, paths=True):
    found = [engine.filter(readings), engine.smooth(readings)]
    arrays = [array for each in found for array in (each.log_likelihood, *each.posterior.values())]
    if paths:
        best = engine.most_likely(readings)
        arrays += [best.log_probability, *best.states.values()]
    return [each.approximate for each in found], [array.tobytes() for array in arrays]


def assert_same_bits_slice_by_slice(engine, readings, monkeypatch, paths=True):
    found = bits(engine, readings, paths)
    with monkeypatch.context() as patch:
        patch.setattr(pieces, "FEWEST_CUT_SLICES", np.inf)
        patch.setattr("streamdbn.inference.engine._FEWEST_STAGED_SLICES", np.inf)
        assert bits(engine, readings, paths) == found


@pytest.mark.parametrize("name", chains.CASES)
def test_a_long_chain_gets_the_answers_of_a_dense_filter_in_log_space(name, joined, monkeypatch):
    chain, readings, can_be_cut = chains.CASES[name]()
    engine = streamdbn.Engine(streamdbn.build_model(chain.spec()), ["x"])
    given = {"y": readings[None]}
    expected = chain.forward_backward(readings)
    smoothed = engine.smooth(given)
    assert bool(joined) == can_be_cut
    np.testing.assert_allclose(smoothed.posterior["x"][0], expected.smoothed, atol=1e-8)
    np.testing.assert_allclose(engine.filter(given).posterior["x"][0], expected.filtered, atol=1e-8)
    assert smoothed.log_likelihood.sum() == pytest.approx(expected.log_likelihood, rel=1e-11)
    best = engine.most_likely(given)
    assert best.log_probability[0] == pytest.approx(chain.best_score(readings), rel=1e-11)
    assert best.log_probability[0] == pytest.approx(chain.score(best.states["x"][0], readings), rel=1e-11)
    assert_same_bits_slice_by_slice(engine, given, monkeypatch)


@pytest.mark.mostly_slow
@pytest.mark.parametrize("sectioning", ["forward", "backward", "linkages"])
@pytest.mark.parametrize("seed", range(10))
def test_a_random_network_gets_the_same_bits(seed, sectioning, monkeypatch):
    spec = models.random_model(seed, {"default": "s0"} if seed % 3 == 0 else None)
    model = streamdbn.build_model(spec)
    drawn = streamdbn.sample(model, 1, 4201 + seed, seed)
    random = np.random.default_rng(seed)
    readings = {name: np.where(random.random(drawn[name].shape) < 0.8, drawn[name], np.nan) for name in model.sensors}
    readings |= {name: drawn[name] for name in model.regimes}
    engine = streamdbn.Engine(model, models.discrete(spec), sectioning=sectioning)
    assert_same_bits_slice_by_slice(engine, readings, monkeypatch)


@pytest.mark.parametrize("entities", [3, 7, 18])
def test_each_entity_that_would_leave_lanes_idle_is_cut(entities, joined, monkeypatch):
    engine = streamdbn.Engine(streamdbn.build_model(chains.mixing().spec()), ["x"])
    readings = {"y": np.random.default_rng(entities).normal(2, 2, (entities, 6001))}
    engine.filter(readings)
    assert len(joined) == 2 * (entities % 16)  # the results, and the paths
    assert_same_bits_slice_by_slice(engine, readings, monkeypatch)


def test_a_piece_knows_a_regime_that_was_given_long_before_it(joined, monkeypatch):
    spec = chains.mixing().spec()
    spec["variables"]["mode"] = {"states": ["low", "high"], "regime": {"default": "low"}}
    spec["variables"]["y"] = {"parents": ["mode", "x"], "gaussian": {"mean": [[0, 2, 4], [1, 3, 5]], "sd": 1}}
    random = np.random.default_rng(0)
    readings = {"y": random.normal(2, 2, (1, 6000)), "mode": np.full((1, 6000), np.nan)}
    readings["mode"][0, [900, 4000]] = [1, 0]
    readings["x"] = random.uniform(0.1, 1, (1, 6000, 3))
    engine = streamdbn.Engine(streamdbn.build_model(spec), ["x"])
    engine.smooth(readings)
    assert joined
    assert_same_bits_slice_by_slice(engine, readings, monkeypatch)


def test_a_continuous_state_is_cut_too(joined, monkeypatch):
    random = np.random.default_rng(1)
    readings = {name: random.normal(size=(1, 9000)) for name in ("near", "far")}
    readings["near"][random.random((1, 9000)) < 0.2] = np.nan
    engine = streamdbn.Engine(streamdbn.build_model(level_and_trend()), ["level", "trend"])
    engine.smooth(readings)
    assert joined
    assert_same_bits_slice_by_slice(engine, readings, monkeypatch, paths=False)


def test_evidence_that_is_impossible_only_at_the_start_of_a_piece_is_accepted():
    chain = chains.mixing()._replace(initial=np.array([1.0, 0, 0]))
    states = np.random.default_rng(2).integers(3, size=(1, 6000))
    states[0, :500] = 0
    engine = streamdbn.Engine(streamdbn.build_model(chain.spec()), ["x"])
    assert np.array_equal(engine.filter({"x": states}).posterior["x"].argmax(axis=-1), states)


def test_a_bad_reading_in_a_piece_is_named_by_its_place_in_the_sequence():
    readings = np.random.default_rng(3).normal(2, 2, (2, 6000))
    readings[1, [3333, 5000]] = np.inf
    with pytest.raises(streamdbn.EvidenceError, match="Entity 1, slice 3333"):
        streamdbn.Engine(streamdbn.build_model(chains.mixing().spec())).smooth({"y": readings})
