"""Models as the mappings that model files hold."""

import numpy as np

import streamdbn


def pump(**changes):
    variables = {
        "duty": {"states": ["light", "heavy"], "static": True, "table": [0.7, 0.3]},
        "health": {
            "states": ["ok", "worn", "failed"],
            "parents": ["duty", "health@t-1"],
            "table": [[[0.99, 0.01, 0], [0, 0.98, 0.02], [0, 0, 1]], [[0.97, 0.03, 0], [0, 0.95, 0.05], [0, 0, 1]]],
            "initial": {"table": [0.98, 0.02, 0]},
        },
        "vibration": {
            "parents": ["health"],
            "student_t": {"mean": [1.0, 2.5, 6.0], "scale": [0.4, 0.8, 2.0], "df": 4},
            "valid": [0, 50],
            "missing": [8.88],
        },
        "temperature": {"parents": ["health"], "gaussian": {"mean": [60, 68, 85], "sd": [4, 5, 9]}},
    }
    for name, change in changes.items():
        variables[name] = {key: value for key, value in (variables.get(name, {}) | change).items() if value is not None}
    return {"name": "pump", "variables": variables}


def operator(spec, state=None, time=None, **sections):
    return streamdbn.Operator(
        {"model": streamdbn.build_model(spec), "time": time or {"slice": "step"}, **sections}, state
    )


def with_numbers(sizes, parents, seed=0, static=(), zeros=0.0, regimes=None):
    """Random numbers for a structure. A size of 0 makes a sensor. `initial` keeps the parents that exist by then."""
    random, regimes = np.random.default_rng(seed), regimes or {}

    def law(name, own_parents):
        shape = [sizes[parent.partition("@")[0]] for parent in own_parents]
        if not sizes[name]:
            mean, spread = random.normal(0, 2, shape).tolist(), random.uniform(0.5, 2, shape).tolist()
            if sum(map(ord, name)) % 2:
                return {"parents": own_parents, "gaussian": {"mean": mean, "sd": spread}}
            return {"parents": own_parents, "student_t": {"mean": mean, "scale": spread, "df": 3.5}}
        table = random.dirichlet(np.ones(sizes[name]), shape)
        table[(random.random(table.shape) < zeros) & (table < table.max(-1, keepdims=True))] = 0
        return {"parents": own_parents, "table": (table / table.sum(-1, keepdims=True)).tolist()}

    variables = {}
    for name, size in sizes.items():
        own = list(parents.get(name, []))
        entry = {"states": [f"s{k}" for k in range(size)]} if size else {}
        if name in regimes:
            variables[name] = entry | {"regime": regimes[name]}
            continue
        entry |= law(name, own) | ({"static": True} if name in static else {})
        if deepest := max(map(lag_of, own), default=0):
            entry["initial"] = [law(name, [p for p in own if lag_of(p) <= age]) for age in range(deepest)]
        variables[name] = entry
    return {"name": "made", "variables": variables}


def lag_of(parent):
    return int(parent.partition("@t-")[2] or 0)


def random_model(seed, regime=None):
    """Up to four hidden variables with lags up to 2, perhaps a static one, and discrete and continuous sensors."""
    random = np.random.default_rng(seed)
    static = ["kind"] if random.random() < 0.5 else []
    hidden = [f"x{k}" for k in range(random.integers(1, 5))]
    inputs = static + (["mode"] if regime else [])
    sizes = {name: int(random.integers(2, 4)) for name in inputs + hidden} | {"d": 3, "y0": 0, "y1": 0}
    parents = {}
    for position, name in enumerate(hidden):
        lagged = [f"{other}@t-{2 if random.random() < 0.15 else 1}" for other in hidden]
        options = inputs + hidden[:position] + lagged
        parents[name] = [
            str(p) for p in random.choice(options, min(len(options), random.integers(1, 4)), replace=False)
        ]
    if regime and "mode" not in parents["x0"]:
        parents["x0"].append("mode")
    for name in ("d", "y0", "y1"):
        options = inputs + hidden + [f"{hidden[0]}@t-1"]
        parents[name] = [str(p) for p in random.choice(options, random.integers(1, 3), replace=False)]
    return with_numbers(sizes, parents, seed, static, random.choice([0, 0.3]), {"mode": regime} if regime else None)


def with_features(spec, seed):
    """For a `random_model`: y0 becomes a feature of itself, and z is a new one of y0 or y1."""
    kinds = [
        {"baseline": 3},
        {"change": True},
        {"average": 3},
        {"baseline": 2, "average": 4},
        {"change": True, "average": 2},
    ]
    variables = spec["variables"]
    variables["z"] = variables["y1"] | {"feature": kinds[(seed + 2) % 5] | {"of": f"y{seed % 2}"}}
    variables["y0"]["feature"] = kinds[seed % 5]
    return spec


def subsystems(count, shared_static=False):
    sizes, parents = {"site": 2} if shared_static else {}, {}
    for k in range(count):
        sizes |= {f"x{k:02}": 3, f"y{k:02}": 0}
        parents |= {f"x{k:02}": [f"x{k:02}@t-1"] + ["site"] * shared_static, f"y{k:02}": [f"x{k:02}"]}
    return with_numbers(sizes, parents, static=["site"])


def many_sensors(count):
    sensors = [f"y{k}" for k in range(count)]
    return with_numbers({"x": 5} | dict.fromkeys(sensors, 0), {"x": ["x@t-1"]} | {name: ["x"] for name in sensors})


def deep_slice(count, seed):
    """Three variables carry over. Of the rest, half are hidden, with two recent parents each, and half are sensors."""
    random, hidden = np.random.default_rng(seed), [f"x{k:04}" for k in range(count // 2)]
    parents = {name: [f"{name}@t-1", *hidden[:k]] for k, name in enumerate(hidden[:3])}
    parents |= {
        hidden[k]: random.choice(hidden[max(k - 4, 0) : k], 2, replace=False).tolist() for k in range(3, len(hidden))
    }
    parents |= {f"y{name}": [name] for name in hidden}
    return with_numbers(dict.fromkeys(parents, 0) | dict.fromkeys(hidden, 2), parents, seed)


def ladder(rungs, seed=0):
    sizes = {f"x{k}": 2 for k in range(rungs)} | {f"y{k}": 0 for k in range(rungs)}
    parents = {f"x{k}": [f"x{k}@t-1"] + [f"x{k - 1}"] * (k > 0) for k in range(rungs)}
    return with_numbers(sizes, parents | {f"y{k}": [f"x{k}"] for k in range(rungs)}, seed)


def voting(voters=4):
    """An alarm that depends on how many of its parents were on a slice ago, which Procedure 8 can exploit."""
    names = [f"v{k}" for k in range(voters)]
    sizes = dict.fromkeys(["alarm", "p0", "p1", *names], 2) | {"y": 0, "z": 0}
    parents = {name: [f"p{k % 2}"] for k, name in enumerate(names)} | {"y": ["v0"], "z": ["v1"]}
    parents |= {"alarm": [f"{name}@t-1" for name in names], "p0": ["p0@t-1", "alarm"], "p1": ["p1@t-1", "p0@t-1"]}
    spec = with_numbers(sizes, parents)
    on = np.where(np.indices([2] * voters).sum(0) >= 2, 0.9, 0.2)
    spec["variables"]["alarm"]["table"] = np.stack([1 - on, on], -1).tolist()
    return spec


def discrete(spec):
    return [name for name, entry in spec["variables"].items() if "states" in entry and "regime" not in entry]
