"""An iteration of EM beside hmmlearn's, on one core, and the times of the turbofan tutorial's commands."""

import contextlib
import logging
import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import streamdbn
from benchmarks.interfaces import timed
from benchmarks.pages import machine, table
from benchmarks.workloads import ROOT

TURBOFANS = Path(os.environ.get("STREAMDBN_PUBLIC_DATA", ROOT)) / "data/cmapss"


class Shape(NamedTuple):
    states: int
    sensors: int
    entities: int
    slices: int
    zeros: int = 0  # among each state's transitions
    absorbing: bool = False  # each state leads only to the next, so the chain never forgets how it began

    def __str__(self):
        size = f"{self.states} states, {self.sensors} sensors, {self.entities:,} x {self.slices:,}"
        return size + ", with zeros" * bool(self.zeros) + ", left to right" * self.absorbing


SHAPES = [Shape(*size, zeros) for zeros in (0, 1) for size in [(4, 3, 100, 1000), (20, 14, 100, 200)]]
SHAPES += [Shape(4, 3, 1, 100_000), Shape(20, 14, 3, 10_000), Shape(4, 3, 1, 100_000, absorbing=True)]
_FEW, _MANY, _REPEATS = 2, 22, 3


def gaussian_hmm(initial, transitions, means, sd):
    """Its numbers are a start for `fit`."""
    states = len(transitions)
    first = {"table": initial, "learn": True}
    hidden = {"states": states, "parents": ["x@t-1"], "table": transitions, "initial": first, "learn": True}
    sensors = {
        f"y{k}": {"parents": ["x"], "gaussian": {"mean": mean, "sd": sd}, "learn": True}
        for k, mean in enumerate(means.T)
    }
    return {"variables": {"x": hidden, **sensors}}


def each_iteration(run):
    """Seconds. Two lengths of run are timed, so that reading and compiling cancel. Also gives the log likelihood."""
    run(1)
    best = {}
    for iterations in (_FEW, _MANY) * _REPEATS:
        start, found = time.perf_counter(), run(iterations)
        best[iterations] = min(best.get(iterations, np.inf), time.perf_counter() - start)
    return (best[_MANY] - best[_FEW]) / (_MANY - _FEW), found


def compare(shape, seed):
    from hmmlearn.hmm import GaussianHMM

    states, sensors, entities, slices, zeros, absorbing = shape
    random = np.random.default_rng(seed)
    means = random.normal(0, 1, (states, sensors))
    allowed = (np.arange(states) - np.arange(states)[:, None]) % states < states - zeros
    leaving = 0.2
    initial = np.full(states, 1 / states)
    if absorbing:
        allowed = np.eye(states) + np.eye(states, k=1)
        leaving = 2 * states / slices
        initial = np.eye(states)[0]
    moves = random.dirichlet(np.ones(states), states) * allowed
    moves /= moves.sum(axis=1, keepdims=True)
    truth = gaussian_hmm(initial, (1 - leaving) * np.eye(states) + leaving * moves, means, 1)
    drawn = streamdbn.sample(streamdbn.build_model(truth), entities, slices, seed)
    readings = {name: values.ravel() for name, values in drawn.items() if name != "x"}
    history = {
        "entity": np.repeat(np.arange(entities), slices),
        "time": np.tile(np.arange(slices), entities),
        **readings,
    }
    stacked, lengths = np.column_stack(list(readings.values())), [slices] * entities
    transitions = allowed / allowed.sum(axis=1, keepdims=True)
    guess = means + random.normal(0, 0.5, means.shape)

    def ours(iterations):
        learn = {"iterations": iterations, "tolerance": 0, "prior": 1e-6}
        config = {"model": gaussian_hmm(initial, transitions, guess, 2), "time": {"slice": "step"}, "learn": learn}
        return streamdbn.fit(config, history).log_likelihood

    def peer(implementation):
        def run(iterations):
            model = GaussianHMM(states, n_iter=iterations, tol=-np.inf, init_params="", implementation=implementation)
            model.startprob_, model.transmat_, model.means_ = initial, transitions, guess
            model.covars_ = np.full(guess.shape, 4.0)
            return model.fit(stacked, lengths).score(stacked, lengths)

        return run

    runs = {"ours": each_iteration(ours), "log": each_iteration(peer("log"))}
    # Where a state becomes too unlikely for a float, this mode's numbers turn to NaN, and it refuses them.
    with contextlib.suppress(ValueError):
        runs["scaling"] = each_iteration(peer("scaling"))
    assert np.ptp([found for _, found in runs.values()]) < 1e-4 * entities * slices, runs
    return {name: seconds for name, (seconds, _) in runs.items()}


def turbofan_times(directory):
    config, model = ROOT / "config/turbofan.yaml", directory / "turbofan.yaml"
    # The better of two, since the first may compile.
    fitting = min(timed("fit", config, TURBOFANS / "train_FD001.txt", "--afresh", "-o", model) for _ in range(2))
    truth = ("--remaining", TURBOFANS / "RUL_FD001.txt")
    test = TURBOFANS / "test_FD001.txt"
    evaluating = min(timed("evaluate", config, test, "--model", model, *truth) for _ in range(2))
    return f" The [turbofan](turbofan.md) commands take {fitting:.0f} s to `fit` and {evaluating:.1f} s to `evaluate`."


def measure(directory, seed):
    # The runs are cut short on purpose, and need not say so.
    logging.getLogger("streamdbn").setLevel(logging.ERROR)
    rows = []
    for shape in SHAPES:
        seconds = compare(shape, seed)
        cells = [f"{seconds[name] * 1e3:,.0f}" if name in seconds else "fails" for name in ("ours", "scaling", "log")]
        own = seconds.pop("ours")
        rows.append([str(shape), *cells, f"{min(seconds.values()) / own:.1f}"])
        print(rows[-1], flush=True)
    headings = ["Milliseconds an iteration; entities x slices", "streamdbn", "hmmlearn, scaling", "hmmlearn, log"]
    whole = turbofan_times(directory) if TURBOFANS.exists() else ""
    return f"{table([*headings, 'Best peer / streamdbn'], rows)}\n\nMeasured on {machine()}.{whole}"
