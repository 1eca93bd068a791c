"""`Engine.filter` beside other Kalman filters, on one core, for a random state-space model."""

import numpy as np

import streamdbn
from benchmarks.pages import table
from benchmarks.peers.kalman import MAKERS, StateSpace
from benchmarks.timing import best_time

HIDDEN = [f"x{k}" for k in range(4)]
SENSORS = [f"y{k}" for k in range(8)]
ENTITIES = 1000
SLICES = 1000
# statsmodels takes one sequence at a time, so a tenth of them gives the same time for each slice.
_ONE_AT_A_TIME = 100


def random_model(random):
    transition = random.normal(size=(len(HIDDEN), len(HIDDEN)))
    return StateSpace(
        transition=0.95 * transition / np.abs(np.linalg.eigvals(transition)).max(),
        process_variances=random.uniform(0.1, 0.5, len(HIDDEN)),
        emission=random.normal(size=(len(SENSORS), len(HIDDEN))),
        sensor_variances=random.uniform(0.3, 1.5, len(SENSORS)),
    )


def _regression(parents, weights, variance):
    named = dict(zip(parents, weights.tolist(), strict=True))
    return {"parents": parents, "gaussian": {"mean": 0, "weights": named, "sd": float(np.sqrt(variance))}}


def as_network(model):
    variables = {}
    for name, weights, variance in zip(HIDDEN, model.transition, model.process_variances, strict=True):
        variables[name] = _regression([f"{each}@t-1" for each in HIDDEN], weights, variance)
        variables[name]["initial"] = {"gaussian": {"mean": 0, "sd": 1}}
    for name, weights, variance in zip(SENSORS, model.emission, model.sensor_variances, strict=True):
        variables[name] = _regression(HIDDEN, weights, variance)
    return streamdbn.build_model({"name": "state_space", "variables": variables})


def draw_readings(model, missing, random):
    """[entities, slices, sensors]"""
    states = random.normal(size=(ENTITIES, SLICES, len(HIDDEN)))
    for t in range(1, SLICES):
        states[:, t] = states[:, t - 1] @ model.transition.T + states[:, t] * np.sqrt(model.process_variances)
    noise = random.normal(size=(ENTITIES, SLICES, len(SENSORS))) * np.sqrt(model.sensor_variances)
    return np.where(random.random(noise.shape) < missing, np.nan, states @ model.emission.T + noise)


def _times(model, stacked):
    """Microseconds for each slice of each entity. Every peer's answer must be streamdbn's."""
    engine = streamdbn.Engine(as_network(model), HIDDEN)
    readings = {name: np.ascontiguousarray(stacked[..., k]) for k, name in enumerate(SENSORS)}
    seconds, result = best_time(engine.filter, readings)
    times = {"streamdbn": seconds / ENTITIES / SLICES * 1e6}
    moments = np.stack([result.posterior[name] for name in HIDDEN], axis=-2)
    ours = (moments[..., 0], moments[..., 1], result.log_likelihood)
    for peer, make in MAKERS.items():
        given = stacked[:_ONE_AT_A_TIME] if peer == "statsmodels" else stacked
        seconds, theirs = best_time(make(model, bool(np.isnan(stacked).any())), given)
        for own, other in zip(ours, theirs, strict=True):
            assert other is None or np.abs(own[: len(given)] - other).max() < 1e-6, peer
        times[peer] = seconds / len(given) / SLICES * 1e6
    return times


def measure(seed):
    random = np.random.default_rng(seed)
    model = random_model(random)
    rows = []
    for missing in (0, 0.2):
        times = _times(model, draw_readings(model, missing, random))
        print(missing, times, flush=True)
        lead = min(times[peer] for peer in MAKERS) / times["streamdbn"]
        rows.append([f"{missing:.0%}", *(f"{time:.3g}" for time in times.values()), f"{lead:.1f}"])
    return table(["Readings missing", "streamdbn", *MAKERS, "Best peer / streamdbn"], rows)
