"""Structures and histories for the tests of learning."""

import copy

import numpy as np

import streamdbn

STEPS = {"slice": "step"}


def without_numbers(spec, keep=()):
    """Each density keeps its kind."""
    blank = copy.deepcopy(spec)
    for name, entry in blank["variables"].items():
        for law in [] if name in keep else laws_of(entry):
            law.pop("table", None)
            law.update({kind: {} for kind in ("gaussian", "student_t") if kind in law})
    return blank


def as_guess(spec):
    guess = copy.deepcopy(spec)
    for entry in guess["variables"].values():
        for law in [] if "regime" in entry else laws_of(entry):
            law["learn"] = True
    return guess


def laws_of(entry):
    initial = entry.get("initial", [])
    return [*(initial if isinstance(initial, list) else [initial]), entry]


def columns(spec, entities, slices, seed, shown=None):
    """A history drawn from the model, as columns. `shown` is the share of each variable's values that are kept."""
    model, random = streamdbn.build_model(spec), np.random.default_rng(seed)
    drawn = streamdbn.sample(model, entities, slices, seed)
    found = {"entity": np.repeat(np.arange(entities), slices), "time": np.tile(np.arange(slices), entities)}
    for name, share in (shown or dict.fromkeys(model.sensors, 1)).items():
        values = np.where(random.random(entities * slices) < share, drawn[name].ravel(), np.nan)
        states = model.variables[name].states
        found[name] = [None if np.isnan(value) else states[int(value)] for value in values] if states else values
    return found


def fit(spec, history, time=STEPS, **learn):
    return streamdbn.fit({"model": spec, "time": time, "learn": learn}, history)


def wearing(states=4, moves=(0.05, 0.15)):
    """Machines that wear at one of two rates, until the last state."""
    table = [(1 - move) * np.eye(states) + move * np.eye(states, k=1) for move in moves]
    for each in table:
        each[-1, -1] = 1
    names = [f"worn{k}" for k in range(1, states)]
    return {
        "variables": {
            "rate": {"states": ["slow", "fast"], "static": True, "table": [0.5, 0.5]},
            "wear": {
                "states": [*names, "failed"],
                "parents": ["rate", "wear@t-1"],
                "table": np.array(table).tolist(),
                "initial": {"table": {"worn1": 1}},
            },
            "heat": {"parents": ["wear"], "gaussian": {"mean": (2.0 * np.arange(states)).tolist(), "sd": 1}},
        }
    }


def runs_to_failure(spec, entities, seed, most=2000):
    """Records up to each machine's first failed slice, and those lives."""
    drawn = streamdbn.sample(streamdbn.build_model(spec), entities, most, seed)
    failed = drawn["wear"] == len(spec["variables"]["wear"]["states"]) - 1
    assert failed[:, -1].all()
    lives = failed.argmax(axis=1) + 1
    entity, time = np.nonzero(np.arange(most) < lives[:, None])
    return {"entity": entity, "time": time, "heat": drawn["heat"][entity, time]}, lives


def rows(history, kept):
    return {name: np.asarray(values)[kept] for name, values in history.items()}


def never_falls(objectives):
    return np.diff(objectives).min() >= -1e-9 * np.abs(objectives).max()
