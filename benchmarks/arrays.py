"""`Engine` beside the array libraries, on one core."""

import numpy as np

import streamdbn
from benchmarks import workloads
from benchmarks.peers.arrays import MAKERS
from benchmarks.peers.flat import Flat
from benchmarks.peers.hindsight import DECODERS, SMOOTHERS, path_score
from benchmarks.timing import best_time

_CHECKED_SLICES = 200
_LONG = 100_000


def _row(label, readings, seconds):
    entities, slices = next(iter(readings.values())).shape
    row = {"model": label, "entities": entities, "slices": slices}
    row |= {name: each / entities / slices * 1e6 for name, each in seconds.items()}
    print(row, flush=True)
    return row


def _stacked(flat, readings):
    return np.stack([readings[sensor] for sensor in flat.sensors], axis=-1)


def _marginals(flat, result):
    return np.concatenate([result.posterior[each][-1] for each in flat.hidden], axis=-1)


def filtering(engine, flat, readings):
    stacked = _stacked(flat, readings)
    expected = workloads.exact_marginals(flat, stacked[-1, :_CHECKED_SLICES])
    seconds = {}
    seconds["streamdbn"], result = best_time(engine.filter, readings)
    assert np.abs(_marginals(flat, result)[:_CHECKED_SLICES] - expected).max() < 1e-9
    for peer, make in MAKERS.items():
        # hmmlearn takes one sequence at a time, so a tenth of them gives the same time for each slice.
        given = stacked[-100:] if peer == "hmmlearn" else stacked
        taken, marginals = best_time(make(flat), given)
        assert np.abs(marginals[-1, :_CHECKED_SLICES] - expected).max() < 1e-6, peer
        seconds[peer] = taken * len(stacked) / len(given)
    return seconds


def smoothing(engine, flat, readings):
    """The check is on a short sequence. On a long one, the peers lose the unlikely states of a static variable."""
    (sequence,) = _stacked(flat, readings)
    short = {name: values[:, :_CHECKED_SLICES] for name, values in readings.items()}
    found = _marginals(flat, engine.smooth(short))
    seconds = {"streamdbn": best_time(engine.smooth, readings)[0]}
    for peer, make in SMOOTHERS.items():
        run = make(flat)
        assert np.abs(run(sequence[:_CHECKED_SLICES]) - found).max() < 1e-6, peer
        with np.errstate(all="ignore"):
            seconds[peer] = best_time(run, sequence)[0]
    return seconds


def decoding(engine, flat, readings):
    (sequence,) = _stacked(flat, readings)
    seconds = {}
    seconds["streamdbn"], paths = best_time(engine.most_likely, readings)
    for peer, make in DECODERS.items():
        seconds[peer], path = best_time(make(flat), sequence)
        assert np.isclose(path_score(flat, path, sequence), paths.log_probability[0], rtol=1e-9), peer
    return seconds


def measure(seed):
    rows = []
    for name in ("fleet", "hmm", "water_small"):
        model = streamdbn.load_model(workloads.model_path(name))
        flat = Flat(workloads.flat_lists(name))
        engine = streamdbn.Engine(model, flat.hidden)
        many = workloads.readings(model, 1000, 1000, seed)
        one = workloads.readings(model, 1, _LONG, seed)
        rows.append(_row(f"`filter`, {name}", many, filtering(engine, flat, many)))
        for method, compare in {"filter": filtering, "smooth": smoothing, "most_likely": decoding}.items():
            rows.append(_row(f"`{method}`, {name}", one, compare(engine, flat, one)))
    return rows
