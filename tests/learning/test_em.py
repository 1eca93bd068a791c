import json

import numpy as np
import pytest
from scipy import optimize, stats

import streamdbn
from tests.learning.helpers import (
    as_guess,
    columns,
    fit,
    laws_of,
    never_falls,
    rows,
    runs_to_failure,
    wearing,
    without_numbers,
)
from tests.support import evidence, models, unrolled

NO_PRIOR = 1e-6


def write_records(path, sequences):
    records = [{"entity": k, "time": t, **found} for k, each in enumerate(sequences) for t, found in enumerate(each)]
    path.write_text("\n".join(map(json.dumps, records)))
    return path


def oracle_counts(spec, sequences, name):
    """For each distribution, (the posterior of its family, its reading) in each slice where it holds."""
    entry = spec["variables"][name]
    distributions, leaf = (
        laws_of(entry),
        unrolled._is_sensor(spec, name) or name not in streamdbn.build_model(spec).hidden,
    )
    found = [[] for _ in distributions]
    for sequence in sequences:
        for t in range(1 if entry.get("static") else len(sequence)):
            if not leaf or name in sequence[t]:
                age = min(t, len(distributions) - 1)
                family = [*distributions[age]["parents"], *[name] * ("states" in entry)]
                found[age].append((unrolled.joint(spec, sequence, family, t), sequence[t].get(name)))
    return found


def check_one_iteration(spec, sequences, path):
    fitted = fit(as_guess(spec), write_records(path, sequences), iterations=1, prior=NO_PRIOR)
    for name, variable in fitted.model.variables.items():
        if variable.regime or not (variable.discrete or "gaussian" in spec["variables"][name]):
            continue
        for distribution, seen in zip(variable.distributions, oracle_counts(spec, sequences, name), strict=True):
            counts = sum(weights for weights, _ in seen)
            if variable.discrete and seen:
                used = counts.sum(axis=-1) > 0.05
                expected = counts[used] / counts[used].sum(axis=-1, keepdims=True)
                np.testing.assert_allclose(distribution.probabilities[used], expected, atol=1e-4)
            elif seen:
                used, means = counts > 3, sum(weights * reading for weights, reading in seen) / np.maximum(counts, 1)
                np.testing.assert_allclose(distribution.mean[used], means[used], atol=0.15)


def filled(sequence, spec):
    """A history begins and ends with a record."""
    sensor = next(name for name, entry in spec["variables"].items() if "states" not in entry)
    return [{sensor: 0.5, **found} if t in (0, len(sequence) - 1) else found for t, found in enumerate(sequence)]


@pytest.mark.parametrize("seed", range(8))
def test_an_iteration_is_that_of_the_unrolled_network(seed, tmp_path):
    spec = models.random_model(seed, {"default": "s0"} if seed % 3 == 0 else None)
    sequences = [filled(evidence.sampled(spec, 3 + k % 4, 10 * seed + k), spec) for k in range(6)]
    check_one_iteration(spec, sequences, tmp_path / "history.jsonl")


def test_a_plain_hidden_markov_model_is_counted_exactly_through_wild_readings(tmp_path):
    spec = models.with_numbers({"x": 3, "b": 0, "y0": 0}, {"x": ["x@t-1"], "b": ["x"], "y0": ["x"]})
    spec["variables"]["b"] = {"parents": ["x"], "gaussian": {"mean": [0, 1, 2], "sd": 1}}
    sequences = [filled(evidence.sampled(spec, 4 + seed, seed), spec) for seed in range(6)]
    sequences[0][1], sequences[5][3] = {"b": 3000.0}, {"b": -3000.0}
    check_one_iteration(spec, sequences, tmp_path / "history.jsonl")


def test_subsystems_in_separate_linkages_are_counted_exactly(tmp_path):
    spec = models.subsystems(4, shared_static=True)
    sequences = [filled(evidence.sampled(spec, 4, seed), spec) for seed in range(5)]
    check_one_iteration(spec, sequences, tmp_path / "history.jsonl")


@pytest.mark.parametrize("even", [False, True])
def test_a_labelled_chain_learns_how_often_it_moved(even):
    truth = wearing(4, (0.2, 0.2))
    history = columns(truth, 40, 25, seed=1, shown={"heat": 1, "wear": 1})
    structure = without_numbers(truth, keep=["heat"])
    del structure["variables"]["rate"]
    structure["variables"]["wear"] |= {"parents": ["wear@t-1"], "left_to_right": {"even": even}}
    table = (
        fit(structure, history, prior=NO_PRIOR, tolerance=1e-12).model.variables["wear"].distributions[-1].probabilities
    )
    states = np.array([truth["variables"]["wear"]["states"].index(each) for each in history["wear"]]).reshape(40, 25)
    before, moved = states[:, :-1], np.diff(states)
    expected = [moved[before < 3 if even else before == k].mean() for k in range(3)]
    np.testing.assert_allclose(np.diagonal(table, 1), expected, atol=1e-4)
    assert table[-1, -1] == 1 and not np.tril(table, -1).any() and not np.triu(table, 2).any()


def test_a_gaussian_hmm_reaches_the_optimum_of_hmmlearn():
    hmm = pytest.importorskip("hmmlearn.hmm")
    spec = models.with_numbers({"x": 3, "b": 0, "d": 0}, {"x": ["x@t-1"], "b": ["x"], "d": ["x"]})
    for name, mean in [("b", [0, 3, 6]), ("d", [2, -2, 0])]:
        spec["variables"][name] = {"parents": ["x"], "gaussian": {"mean": mean, "sd": [1, 1.5, 0.8]}}
    history = columns(spec, 20, 150, seed=2)
    fitted = fit(without_numbers(spec), history, prior=NO_PRIOR, tolerance=1e-9)
    peer = hmm.GaussianHMM(3, n_iter=300, tol=1e-6, init_params="st", covars_prior=0, random_state=0)
    peer.means_, peer.covars_ = np.array([[0.0, 2], [3, -2], [6, 0]]), np.ones((3, 2))
    peer.fit(readings := np.c_[history["b"], history["d"]], [150] * 20)
    assert fitted.log_likelihood == pytest.approx(peer.score(readings, [150] * 20), abs=0.01)
    np.testing.assert_allclose(fitted.model.variables["x"].distributions[-1].probabilities, peer.transmat_, atol=1e-3)
    np.testing.assert_allclose(fitted.model.variables["d"].distributions[0].mean, peer.means_[:, 1], atol=2e-3)


def test_a_student_t_reaches_the_optimum_of_a_general_minimiser():
    readings = 50 + 2 * np.random.default_rng(0).standard_t(3, 3000)
    spec = {"variables": {"y": {}}}
    distribution = (
        fit(spec, {"time": np.arange(3000), "y": readings}, tolerance=1e-11).model.variables["y"].distributions[0]
    )
    best = optimize.minimize(lambda p: -stats.t.logpdf(readings, *p).sum(), [3, 50, 2], method="Nelder-Mead").x
    np.testing.assert_allclose([distribution.df, distribution.mean, distribution.scale], best, rtol=2e-3)


@pytest.mark.parametrize("seed", range(8))
def test_the_objective_never_falls(seed):
    spec = models.random_model(seed)
    history = columns(spec, 12, 40, seed, {"d": 0.7, "y0": 0.7, "y1": 0.9, "x0": 0.1 * (seed % 2)})
    fitted = fit(without_numbers(spec), history, iterations=15, tolerance=0, restarts=1)
    assert len(fitted.objectives) == 16 and never_falls(fitted.objectives)
    assert fitted.objectives[-1] > fitted.objectives[0]


@pytest.mark.slow
def test_the_true_numbers_come_back_with_the_health_hidden():
    truth = models.pump(vibration={"valid": None, "missing": None})
    structure = without_numbers(truth)
    structure["variables"]["health"] |= {"left_to_right": True}
    fitted = fit(structure, columns(truth, 1500, 120, 3, {"vibration": 0.8, "temperature": 0.8, "duty": 0.003}))
    found, true = fitted.model.variables, streamdbn.build_model(truth).variables
    assert fitted.converged and never_falls(fitted.objectives)
    for name in ("vibration", "temperature"):
        np.testing.assert_allclose(found[name].distributions[0].mean, true[name].distributions[0].mean, rtol=0.01)
        np.testing.assert_allclose(found[name].distributions[0].scale, true[name].distributions[0].scale, rtol=0.04)
    assert found["vibration"].distributions[0].df[0] == pytest.approx(4, abs=0.5)
    np.testing.assert_allclose(found["health"].distributions[0].probabilities, [0.98, 0.02, 0], atol=0.01)
    np.testing.assert_allclose(
        found["health"].distributions[1].probabilities, true["health"].distributions[1].probabilities, atol=0.006
    )
    np.testing.assert_allclose(found["duty"].distributions[0].probabilities, [0.7, 0.3], atol=0.05)


def test_a_few_labels_say_which_state_is_which():
    spec = models.with_numbers({"x": 3, "y": 0}, {"x": ["x@t-1"], "y": ["x"]}, seed=4)
    spec["variables"]["y"] = {"parents": ["x"], "gaussian": {"mean": [8, 0, 4], "sd": 1}}
    fitted = fit(without_numbers(spec), columns(spec, 10, 400, 0, {"y": 1, "x": 0.01}))
    np.testing.assert_allclose(fitted.model.variables["y"].distributions[0].mean, [8, 0, 4], atol=0.2)


def chain(**options):
    structure = without_numbers(wearing())
    structure["variables"]["wear"] |= {"left_to_right": options or True}
    del structure["variables"]["wear"]["initial"]
    return structure


def mean_life(model):
    moves = np.diagonal(model.variables["wear"].distributions[-1].probabilities, 1, 1, 2)
    return 1 + model.variables["rate"].distributions[0].probabilities @ (1 / moves).sum(axis=1)


def test_runs_that_were_cut_short_do_not_shorten_the_learned_life():
    history, lives = runs_to_failure(wearing(), 300, seed=5)
    cut, seen = np.flatnonzero(lives > 45).tolist(), rows(history, history["time"] < 45)
    told = fit(chain(even=True), seen, ends_in="wear=failed", cut_short=cut, restarts=1, tolerance=1e-5)
    untold = fit(chain(even=True), seen, ends_in={"wear": "failed"}, restarts=1, tolerance=1e-5)
    assert mean_life(told.model) == pytest.approx(lives.mean(), rel=0.1)
    assert mean_life(untold.model) == pytest.approx(np.minimum(lives, 45).mean(), rel=0.03)
    assert lives.mean() > 1.25 * np.minimum(lives, 45).mean()


def test_a_reset_ends_a_run_and_the_last_may_still_be_going():
    history, lives = runs_to_failure(wearing(), 20, seed=6)
    apart = fit(chain(), history, ends_in="wear=failed", cut_short=[9, 19], iterations=3, restarts=1)
    joined = history | {
        "entity": history["entity"] // 10,
        "time": np.arange(lives.sum()),
        "reset": history["time"] == 0,
    }
    found = fit(chain(), joined, ends_in="wear=failed", last_cut_short=True, iterations=3, restarts=1)
    assert found.histories == 20 and found.objectives == pytest.approx(apart.objectives)


def test_smoothing_brings_a_long_chain_nearer_the_truth():
    truth = wearing(25, (0.4, 0.6))
    truth["variables"]["heat"]["gaussian"] = {"mean": np.linspace(0, 6, 25).tolist(), "sd": 1}
    history, _ = runs_to_failure(truth, 15, seed=7)
    structure, errors = chain(even=True), []
    structure["variables"]["wear"]["states"] = [{"worn": 24}, "failed"]
    structure["variables"]["heat"]["gaussian"] = {"sd": "shared"}
    for smoothing in (0, 1e4):
        fitted = fit(structure, history, ends_in="wear=failed", smoothing=smoothing, iterations=30, restarts=1)
        distribution = fitted.model.variables["heat"].distributions[0]
        assert never_falls(fitted.objectives) and np.ptp(distribution.scale) == 0
        errors.append(np.abs(distribution.mean - np.linspace(0, 6, 25)).mean())
    assert errors[1] < errors[0] / 2
