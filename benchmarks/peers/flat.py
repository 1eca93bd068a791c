"""A first-order model flattened to one hidden Markov chain, which is the form that the peers need."""

import json
import math
from pathlib import Path

import numpy as np


def flatten(model):
    """Plain lists, for JSON, from a model file's mapping. A continuous sensor has one *cell* per state of its parents.

    log density[state] = offset + weights.T @ f(((reading[sensor] - mean) * inverse) ** 2), where f is log1p for the
    Student-t cells, which come first.
    """
    entries = model["variables"]
    used = {parent.partition("@")[0] for entry in entries.values() for parent in entry.get("parents", [])}
    hidden = [name for name in entries if name in used]
    sizes = [len(entries[name]["states"]) for name in hidden]
    grid = dict(zip(hidden, np.indices(sizes).reshape(len(hidden), -1), strict=True))

    def at(law):
        return tuple(grid[p[:-4]][:, None] if p.endswith("@t-1") else grid[p] for p in law.get("parents", []))

    initial = np.ones(math.prod(sizes))
    transition = np.ones([math.prod(sizes)] * 2)
    for name in hidden:
        entry = entries[name]
        own = grid[name]
        first = entry.get("initial", entry)
        initial *= np.array(first["table"])[(*at(first), own)]
        transition *= own[:, None] == own if entry.get("static") else np.array(entry["table"])[(*at(entry), own)]
    sensors = sorted((name for name in entries if name not in used), key=lambda name: "student_t" not in entries[name])
    marginals = np.array(
        [grid[name] == k for name, size in zip(hidden, sizes, strict=True) for k in range(size)], float
    )
    chain = {"initial": initial.tolist(), "transition": transition.tolist(), "marginals": marginals.T.tolist()}
    return (
        chain
        | {"sensors": sensors, "hidden": hidden}
        | _emissions([entries[name] for name in sensors], at, len(initial))
    )


def _emissions(sensors, at, states):
    out = {key: [] for key in ("sensor", "mean", "inverse", "weights", "cell", "factor", "tables")} | {"student": 0}
    offset = np.zeros(states)
    for number, entry in enumerate(sensors):
        if "table" in entry:
            out["tables"].append(np.array(entry["table"])[at(entry)].T.tolist())
            continue
        law = entry.get("gaussian") or entry["student_t"]
        mean = np.array(law["mean"])
        spread = np.ravel(law.get("sd") or law["scale"])
        df = law.get("df")
        cell = np.ravel_multi_index(at(entry), mean.shape)
        factor = -(df + 1) / 2 if df else -0.5
        offset -= np.log(spread)[cell] + math.log((df or 2) * math.pi) / 2
        offset += math.lgamma((df + 1) / 2) - math.lgamma(df / 2) if df else 0
        out["cell"].append((cell + len(out["mean"])).tolist())
        out["student"] += mean.size * bool(df)
        out["sensor"] += [number] * mean.size
        out["factor"] += [factor] * mean.size
        out["mean"] += mean.ravel().tolist()
        out["inverse"] += (1 / spread / math.sqrt(df or 1)).tolist()
        out["weights"] += (factor * (np.arange(mean.size)[:, None] == cell)).tolist()
    return out | {"offset": offset.tolist()}


class Flat:
    def __init__(self, lists):
        for key, value in lists.items():
            setattr(self, key, value if key in ("student", "sensors", "hidden") else np.array(value))

    @classmethod
    def load(cls, path):
        return cls(json.loads(Path(path).read_text()))

    def log_density(self, readings):
        """[rows, sensors] -> [rows, states], for continuous sensors."""
        z = readings.T[self.sensor]
        z -= self.mean[:, None]
        z *= self.inverse[:, None]
        z *= z
        np.log1p(z[: self.student], out=z[: self.student])
        out = z.T @ self.weights
        out += self.offset
        return out

    def likelihood(self, readings):
        """[rows, sensors] -> [rows, states], and the log of the factor taken out of each row."""
        if len(self.tables):
            chosen = readings.astype(np.intp)
            out = self.tables[0][chosen[:, 0]]
            for number in range(1, len(self.tables)):
                out *= self.tables[number][chosen[:, number]]
            return out, np.zeros(len(out))
        out = self.log_density(readings)
        top = out.max(1)
        out -= top[:, None]
        return np.exp(out, out=out), top
