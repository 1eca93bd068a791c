"""The oracle: variable elimination on the unrolled network, in log space. It shares no code with the product.

Evidence is a list with one mapping for each slice, from a variable to a reading, a state's name, or
{"likelihood": {...}}. A regime must be given in every slice. A list is several independent readings, the latest last.
"""

import math

import numpy as np


def law_at(entry, t):
    initial = entry.get("initial", [])
    initial = initial if isinstance(initial, list) else [initial]
    return initial[t] if t < len(initial) else entry


def node(spec, text, t):
    name, _, lag = text.partition("@t-")
    return name, 0 if spec["variables"][name].get("static") else t - int(lag or 0)


def log_density(law, reading):
    if gaussian := law.get("gaussian"):
        mean, sd = np.array(gaussian["mean"], float), np.array(gaussian["sd"], float)
        return -0.5 * ((reading - mean) / sd) ** 2 - np.log(sd * math.sqrt(2 * math.pi))
    mean, scale, df = (np.array(law["student_t"][key], float) for key in ("mean", "scale", "df"))
    constant = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(df * math.pi) / 2
    return constant - np.log(scale) - (df + 1) / 2 * np.log1p(((reading - mean) / scale) ** 2 / df)


def factors(spec, evidence):
    made = []
    with np.errstate(divide="ignore"):
        for t, found in enumerate(evidence):
            for name, entry in spec["variables"].items():
                law, own = law_at(entry, t), node(spec, name, t)
                parents = [node(spec, parent, t) for parent in law.get("parents", [])]
                if "table" in law and not (entry.get("static") and t):
                    table = np.array(law["table"], float)
                    made.append(([*parents, own], np.log(table / table.sum(-1, keepdims=True))))
                if (value := found.get(name)) is None:
                    continue
                for earlier, reading in enumerate(reversed(value) if isinstance(value, list) else [value]):
                    if "states" not in entry:
                        made.append((parents, log_density(law, reading)))
                        continue
                    given = reading["likelihood"] if isinstance(reading, dict) else {reading: 1}
                    weights = [float(given.get(state, 0)) for state in entry["states"]]
                    if earlier and _is_sensor(spec, name):
                        made.append((parents, np.log(table @ weights / table.sum(-1))))
                    else:
                        made.append(([own], np.log(weights)))
    return made


def _is_sensor(spec, name):
    """An earlier reading of a sensor is one of a twin node with the same table."""
    parents = (p for entry in spec["variables"].values() for p in entry.get("parents", []))
    return not spec["variables"][name].get("static") and name not in {p.partition("@")[0] for p in parents}


def _product(parts):
    scope = sorted({each for nodes, _ in parts for each in nodes})
    total = np.zeros([1] * len(scope))
    for nodes, table in parts:
        ordered = np.transpose(table, sorted(range(len(nodes)), key=nodes.__getitem__))
        total = total + np.expand_dims(ordered, [k for k, each in enumerate(scope) if each not in nodes])
    return scope, total


def eliminate(spec, parts, keep=(), maximised=()):
    """The log table over `keep`. Variables in `maximised` go last, and by max."""

    def rank(each):
        return each[0] in maximised, bool(spec["variables"][each[0]].get("static")), each[1], each[0]

    for gone in sorted({each for nodes, _ in parts for each in nodes} - set(keep), key=rank):
        scope, table = _product([part for part in parts if gone in part[0]])
        reduce = np.maximum.reduce if gone[0] in maximised else np.logaddexp.reduce
        parts = [part for part in parts if gone not in part[0]]
        parts.append(([each for each in scope if each != gone], reduce(table, axis=scope.index(gone))))
    scope, table = _product(parts)
    return np.transpose(table, [scope.index(each) for each in keep])


def log_evidence(spec, evidence):
    return float(eliminate(spec, factors(spec, evidence)))


def joint(spec, evidence, names, t=None):
    """P(names in slice t | all the evidence). The default is the last slice."""
    keep = [node(spec, name, len(evidence) - 1 if t is None else t) for name in names]
    table = eliminate(spec, factors(spec, evidence), keep)
    return np.exp(table - np.logaddexp.reduce(table.ravel()))


def posterior(spec, evidence, names, t=None):
    return {
        name: dict(zip(spec["variables"][name]["states"], joint(spec, evidence, [name], t), strict=True))
        for name in names
    }


def slice_log_likelihood(spec, evidence):
    return log_evidence(spec, evidence) - log_evidence(spec, evidence[:-1])


def assert_close(found, expected, tolerance=1e-9):
    """For nested mappings of numbers. Large numbers are compared relative to their size."""
    if isinstance(expected, dict):
        assert found.keys() >= expected.keys()
        for key in expected:
            assert_close(found[key], expected[key], tolerance)
    elif isinstance(expected, float):
        assert abs(found - expected) <= tolerance * max(1, abs(expected)), (found, expected)
    else:
        assert found == expected
