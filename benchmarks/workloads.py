"""The benchmark models and their data."""

import json
from pathlib import Path

import numpy as np
import yaml

import streamdbn
from benchmarks.peers.flat import Flat, flatten

ROOT = Path(__file__).resolve().parents[1]
MODELS = ROOT / "benchmarks/models"
NESTED = {"input": {"entity": "tags.asset", "time": "timestamp", "readings": "fields"}}
DECIDING = {
    "forecasts": {"soon": {"variable": "motor", "reaches": "s2", "within": 2}},
    "alerts": {
        "coming": {"when": "soon", "raise": 0.9, "clear": 0.6, "hold": 3},
        "bearing": {"when": "bearing=s1", "raise": 0.9, "clear": 0.1, "hold": 3},
    },
}


def model_path(name):
    return MODELS / f"{name}.yaml"


def write_lagged(directory, sensors=8, lags=2):
    """Sensors that each follow those before them in the slice, and all of them in the last few slices."""
    random = np.random.default_rng(0)
    names = [f"y{k}" for k in range(sensors)]

    def density(position, depth):
        parents = names[:position] + [f"{name}@t-{lag}" for lag in range(1, depth + 1) for name in names]
        # Weights whose sizes add up to less than 1 keep the model stable.
        weights = {parent: random.uniform(-0.9, 0.9) / len(parents) for parent in parents}
        numbers = {"mean": random.normal(), "sd": random.uniform(0.5, 1.5), "weights": weights}
        return {"parents": parents, "gaussian": numbers}

    variables = {
        name: density(position, lags) | {"initial": [density(position, depth) for depth in range(lags)]}
        for position, name in enumerate(names)
    }
    path = directory / "lagged.json"
    path.write_text(json.dumps({"name": "lagged", "variables": variables}))
    return path


def regression_scores(spec, records):
    """The reference for `write_lagged`: [slices, (log likelihood, overall surprise)], for complete records."""
    scores = np.zeros(len(spec["variables"]))
    rows = []
    for t in range(len(records)):
        squares = []
        log_likelihood = 0.0
        for name, entry in spec["variables"].items():
            density = [*entry["initial"], entry][min(t, len(entry["initial"]))]["gaussian"]
            centre = density["mean"]
            for parent, weight in density["weights"].items():
                source, _, lag = parent.partition("@t-")
                centre += weight * records[t - int(lag or 0)][source]
            squares.append(((records[t][name] - centre) / density["sd"]) ** 2)
            log_likelihood -= squares[-1] / 2 + np.log(density["sd"] * np.sqrt(2 * np.pi))
        scores += (np.minimum((np.array(squares) - 1) / 2, 10) - scores) / 20
        rows.append([log_likelihood, max(scores.max(), scores.sum() / np.sqrt(len(scores)))])
    return np.array(rows)


def flat_lists(name):
    return flatten(yaml.safe_load(model_path(name).read_text()))


def write_flat(name, directory):
    path = directory / f"{name}.flat.json"
    path.write_text(json.dumps(flat_lists(name)))
    return path


def readings(model, entities, slices, seed):
    """One long sequence is made of many short ones, since sampling is vectorised over entities."""
    pieces = 100 if entities == 1 and slices % 100 == 0 else 1
    drawn = streamdbn.sample(model, entities * pieces, slices // pieces, seed)
    return {name: drawn[name].reshape(entities, slices) for name in model.sensors}


def exact_marginals(flat: Flat, sequence):
    """The reference for checking outputs: a dense filter in log space, over readings [slices, sensors]."""
    with np.errstate(divide="ignore"):
        weights, _ = flat.likelihood(sequence)
        log_weights = np.log(weights) if len(flat.tables) else flat.log_density(sequence)
        prior, transition = np.log(flat.initial), np.log(flat.transition)
    marginals = []
    for log_weight in log_weights:
        belief = prior + log_weight
        belief -= np.logaddexp.reduce(belief)
        marginals.append(np.exp(belief) @ flat.marginals)
        prior = np.logaddexp.reduce(belief[:, None] + transition, axis=0)
    return np.array(marginals)


def as_nested(record):
    """As Telegraf would send it."""
    readings = {name: value for name, value in record.items() if name not in ("entity", "time")}
    return {"tags": {"asset": record["entity"]}, "timestamp": record["time"], "fields": readings}
