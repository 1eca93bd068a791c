"""`Engine.filter` beside the array libraries, on one core."""

import numpy as np

import streamdbn
from benchmarks import workloads
from benchmarks.peers.arrays import MAKERS
from benchmarks.peers.flat import Flat
from benchmarks.timing import best_time

_CHECKED_SLICES = 200


def measure(seed):
    rows = []
    for name in ("fleet", "hmm", "water_small"):
        model = streamdbn.load_model(workloads.model_path(name))
        flat = Flat(workloads.flat_lists(name))
        engine = streamdbn.Engine(model, flat.hidden)
        for entities, slices in [(1000, 1000), (1, 100_000)]:
            readings = workloads.readings(model, entities, slices, seed)
            stacked = np.stack([readings[sensor] for sensor in flat.sensors], axis=-1)
            expected = workloads.exact_marginals(flat, stacked[-1, :_CHECKED_SLICES])
            seconds, result = best_time(engine.filter, readings)
            found = np.concatenate([result.posterior[each][-1, :_CHECKED_SLICES] for each in flat.hidden], axis=-1)
            assert np.abs(found - expected).max() < 1e-9
            row = {
                "model": name,
                "entities": entities,
                "slices": slices,
                "streamdbn": seconds / entities / slices * 1e6,
            }
            for peer, make in MAKERS.items():
                # hmmlearn takes one sequence at a time, so a tenth of them gives the same time for each slice.
                given = stacked[-100:] if peer == "hmmlearn" else stacked
                run = make(flat)
                seconds, marginals = best_time(run, given)
                assert np.abs(marginals[-1, :_CHECKED_SLICES] - expected).max() < 1e-6, peer
                row[peer] = seconds / len(given) / slices * 1e6
            print(row, flush=True)
            rows.append(row)
    return rows
