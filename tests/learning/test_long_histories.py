"""EM on histories that are too few to fill the lanes."""

import numpy as np
import pytest

import streamdbn
from streamdbn.learning.fit import blocks
from tests.learning.helpers import as_guess, columns, fit
from tests.support import chains, models

NO_PRIOR = 1e-6


def as_history(sequences):
    return {
        "entity": np.repeat(np.arange(len(sequences)), list(map(len, sequences))),
        "time": np.concatenate([np.arange(len(each)) for each in sequences]),
        "y": np.concatenate(sequences),
    }


def check_one_iteration(chain, sequences):
    time = {"slice": "step", "max_gap": 10_000}
    fitted = fit(as_guess(chain.spec()), as_history(sequences), time, iterations=1, prior=NO_PRIOR)
    dense = [chain.forward_backward(each) for each in sequences]
    moves = sum(each.moves for each in dense)
    found = fitted.model.variables
    np.testing.assert_allclose(found["x"].distributions[1].probabilities, moves / moves.sum(axis=1)[:, None], atol=2e-6)
    readings = np.concatenate(sequences)
    read = ~np.isnan(readings)
    weights = np.concatenate([each.smoothed for each in dense])[read]
    means = readings[read] @ weights / weights.sum(axis=0)
    # A density's weak prior cannot be turned off.
    np.testing.assert_allclose(found["y"].distributions[0].mean, means, atol=2e-4)
    initial, transitions = (each.probabilities for each in found["x"].distributions)
    learned = chains.Chain(initial, transitions, found["y"].distributions[0].mean, found["y"].distributions[0].scale)
    expected = sum(learned.forward_backward(each).log_likelihood for each in sequences)
    assert fitted.log_likelihood == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("name", chains.CASES)
def test_an_iteration_on_one_long_history_is_that_of_baum_and_welch(name):
    chain, readings, _ = chains.CASES[name]()
    check_one_iteration(chain, [readings])


def test_long_histories_are_cut_and_short_ones_go_side_by_side(monkeypatch):
    lanes_busy = []
    back = blocks.Iteration.back

    def watched(self, block, history):
        lanes_busy.append(len(block.ends))
        back(self, block, history)

    monkeypatch.setattr(blocks.Iteration, "back", watched)
    chain = chains.mixing()
    check_one_iteration(chain, [chain.draw(slices, slices) for slices in (300, 7001, 6000, 6500, 200, 290, 280)])
    assert lanes_busy[:4] == [16, 16, 16, 4]


@pytest.mark.mostly_slow
@pytest.mark.parametrize("seed", range(8))
def test_a_random_network_learns_what_it_does_slice_by_slice(seed, monkeypatch):
    spec = models.random_model(seed, {"default": "s0"} if seed % 3 == 0 else None)
    sensors = streamdbn.build_model(spec).sensors
    history = columns(spec, 1, 5003, seed, dict.fromkeys(sensors, 0.9))

    def objectives():
        return fit(as_guess(spec), history, iterations=3, tolerance=0).objectives

    in_pieces = objectives()
    monkeypatch.setattr(blocks, "FEWEST_CUT_SLICES", np.inf)
    in_stages = objectives()
    monkeypatch.setattr(blocks, "_FEWEST_STAGED_SLICES", np.inf)
    expected = pytest.approx(objectives(), rel=1e-11)
    assert in_pieces == expected and in_stages == expected
