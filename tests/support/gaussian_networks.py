"""Seeded random networks with continuous parents, and evidence drawn from them. This shares no code with the product.

| Kind | Its discrete variables | Its filter is |
|---|---|---|
| linear | None | exact |
| static | A static one, and perhaps a regime | exact |
| read | A chain too, but every continuous variable with a later child is read in every slice | exact |
| switching | A chain too, with continuous state hidden | approximate |
"""

import numpy as np

from tests.support.gaussian_unrolled import born_in, is_gaussian, is_input, regression
from tests.support.unrolled import law_at, node

HYBRID_CASES = ("regression", "switching_lags", "vector_lags", "wear")  # in tests/data/hybrid
EXACT_KINDS = ("linear", "static", "read")
KINDS = (*EXACT_KINDS, "switching")


def _lag(parent):
    return int(parent.partition("@t-")[2] or 0)


def _some(random, options, chance):
    return [option for option in options if random.random() < chance]


def _discrete_variables(random, kind):
    variables = {}
    if kind == "static" or (kind != "linear" and random.random() < 0.4):
        size = int(random.integers(2, 4))
        states = [f"k{k}" for k in range(size)]
        variables["kind"] = {"states": states, "static": True, "table": random.dirichlet([3] * size).tolist()}
    if kind != "linear" and random.random() < 0.4:
        variables["mode"] = {"states": ["idle", "running"], "regime": {"default": "idle"}}
    if kind in ("read", "switching"):
        parents = [*_some(random, variables, 0.5), "health@t-1"]
        shape = [len(variables[parent]["states"]) for parent in parents[:-1]] + [2]
        variables["health"] = {
            "states": ["ok", "worn"],
            "parents": parents,
            "table": random.dirichlet([2, 2], shape).tolist(),
            "initial": {"table": random.dirichlet([3, 3]).tolist()},
        }
    return variables


def _density(random, variables, parents):
    axes = [parent for parent in parents if "states" in variables.get(parent.partition("@")[0], {})]
    shape = [len(variables[axis.partition("@")[0]]["states"]) for axis in axes]

    def numbers(low, high):
        return random.uniform(low, high, shape if random.random() < 0.6 else []).round(3).tolist()

    density = {"mean": random.normal(0, 1.5, shape).round(3).tolist(), "sd": numbers(0.3, 1.5)}
    if inputs := [parent for parent in parents if parent not in axes]:
        density["weights"] = {parent: numbers(-0.6, 0.9) for parent in inputs}
    return {"parents": parents, "gaussian": density}


def _continuous(random, variables, parents):
    parents = [str(parent) for parent in random.permutation(list(dict.fromkeys(parents)))]
    entry = _density(random, variables, parents)
    if deepest := max(map(_lag, parents), default=0):
        entry["initial"] = [
            _density(random, variables, [parent for parent in parents if _lag(parent) <= t]) for t in range(deepest)
        ]
    return entry


def random_network(seed, kind):
    """One or two blocks. Each has one or two carried variables `x`, sensors `y`, and perhaps a static `offset`."""
    random = np.random.default_rng([seed, KINDS.index(kind)])
    variables = _discrete_variables(random, kind)
    switches = list(variables)
    if random.random() < 0.6:
        variables["load"] = {"covariate": {"default": 0.5}}
    covariates = ["load", "load@t-1"] if "load" in variables else []

    for block in "ab"[: random.integers(1, 3)]:
        constants = []
        if kind != "read" and random.random() < 0.4:
            constants.append(f"offset_{block}")
            parents = _some(random, {"kind"} & set(variables), 0.5)
            variables[constants[0]] = _density(random, variables, parents) | {"static": True}
        carried = [f"x{k}_{block}" for k in range(random.integers(1, 3))]
        lagged = [f"{name}@t-1" for name in carried]
        for position, name in enumerate(carried):
            parents = [f"{name}@t-1", *_some(random, [*switches, *constants, *carried[:position], *lagged], 0.5)]
            parents += _some(random, covariates, 0.4) + _some(random, [f"{other}@t-2" for other in carried], 0.2)
            if block == "a" and position == 0:
                parents += switches[-1:]
            variables[name] = _continuous(random, variables, parents)
        for position in range(random.integers(1, 3)):
            parents = [carried[position % len(carried)], *constants, *_some(random, switches + carried, 0.4)]
            parents += _some(random, lagged + covariates[:1], 0.3) + _some(random, [f"y0_{block}"][:position], 0.5)
            variables[f"y{position}_{block}"] = _continuous(random, variables, parents)
    return {"name": kind, "variables": variables}


def uncertain(spec):
    """The variables that have a posterior."""
    return [name for name, entry in spec["variables"].items() if not is_input(entry)]


def _draw(random, spec, name, t, values):
    entry = spec["variables"][name]
    if "covariate" in entry:
        return round(float(random.uniform(-1, 2)), 3)
    if "regime" in entry:
        return int(random.integers(len(entry["states"])))
    if is_gaussian(entry):
        own = regression(spec, name, t, values)
        centre = own.offset + sum(weight * values[source] for source, weight in own.weights.items())
        return round(float(random.normal(centre, own.scale)), 3)
    distribution = law_at(entry, t)
    states = tuple(values[node(spec, parent, t)] for parent in distribution.get("parents", []))
    row = np.array(distribution["table"], float)[states]
    return int(random.choice(len(row), p=row / row.sum()))


def random_evidence(spec, slices, seed, gaps=0.15):
    """One mapping for each slice, drawn from a `random_network`. A share `gaps` of the later slices is empty, unless
    the kind is `read`. Inputs are given in every slice, and keep their values through a gap: see `reported`."""
    random = np.random.default_rng(seed)
    always_read = spec.get("name") == "read"
    values = {}
    evidence = []
    for t in range(slices):
        is_gap = t > 0 and not always_read and random.random() < gaps
        found = {}
        for name in born_in(spec, t):
            entry = spec["variables"][name]
            own = node(spec, name, t)
            stays = is_input(entry) and t > 0 and (is_gap or random.random() < 0.4)
            values[own] = values[name, t - 1] if stays else _draw(random, spec, name, t, values)
            chance = 0.75 if name.startswith("y") else 0.1
            if is_input(entry) or (always_read and name.startswith("x")) or (not is_gap and random.random() < chance):
                found[name] = entry["states"][values[own]] if "states" in entry else values[own]
        evidence.append(found)
    return evidence


def reported(spec, evidence, entity="m"):
    """Records for `slice: step`. An input is reported only when it changes, and a slice with no news has no record."""
    records = []
    for t, found in enumerate(evidence):
        news = {
            name: value
            for name, value in found.items()
            if t == 0 or not is_input(spec["variables"][name]) or value != evidence[t - 1].get(name)
        }
        if news or t == 0:
            records.append({"entity": entity, "time": t, **news})
    return records


def drifting(**densities):
    """A hidden level and trend, and a reading that also follows a load. `densities` change those of the variables."""
    variables = {
        "load": {"covariate": {"default": 0}},
        "trend": {
            "parents": ["trend@t-1"],
            "gaussian": {"mean": 0, "weights": {"trend@t-1": 1}, "sd": 0.001},
            "initial": {"gaussian": {"mean": 0, "sd": 0.05}},
        },
        "level": {
            "parents": ["level@t-1", "trend@t-1"],
            "gaussian": {"mean": 0, "weights": {"level@t-1": 1, "trend@t-1": 1}, "sd": 0.01},
            "initial": {"gaussian": {"mean": 0, "sd": 1}},
        },
        "reading": {
            "parents": ["level", "load"],
            "gaussian": {"mean": 0, "weights": {"level": 1, "load": 0.3}, "sd": 0.1},
        },
    }
    for name, change in densities.items():
        variables[name]["gaussian"] |= change
    return {"name": "drifting", "variables": variables}
