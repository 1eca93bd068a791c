"""Seeded evidence for a model."""

import numpy as np

import streamdbn


def sampled(spec, slices, seed, hidden=0.1):
    """One mapping for each slice. It is drawn from the model, so it is possible. Regimes are always given."""
    random, model = np.random.default_rng(seed), streamdbn.build_model(spec)
    drawn, evidence = streamdbn.sample(model, 1, slices, seed), [{} for _ in range(slices)]
    for name, variable in model.variables.items():
        for found, value in zip(evidence, drawn[name][0], strict=True) if name in drawn else ():
            if not variable.regime and random.random() > (0.7 if name in model.sensors else hidden):
                continue
            if not variable.discrete:
                found[name] = round(float(value), 3)
            elif variable.regime or random.random() < 0.7:
                found[name] = variable.states[int(value)]
            else:
                found[name] = {"likelihood": {state: round(random.uniform(0.1, 3), 2) for state in variable.states}}
    return evidence


def as_arrays(spec, sequences):
    """The readings for an Engine. A discrete variable is given as likelihoods only if some evidence on it is soft."""
    arrays = {}
    for name, entry in spec["variables"].items():
        values = [[found.get(name) for found in sequence] for sequence in sequences]
        states = entry.get("states")
        if any(isinstance(value, dict) for row in values for value in row):
            arrays[name] = np.array([[_likelihoods(value, states) for value in row] for row in values])
        elif any(value is not None for row in values for value in row):
            arrays[name] = np.array([[states.index(v) if states and v else v for v in row] for row in values], float)
    return arrays


def _likelihoods(value, states):
    if value is None:
        return [np.nan] * len(states)
    return [value["likelihood"][state] if isinstance(value, dict) else float(state == value) for state in states]


def disorderly(spec, seed, count=60, entities=3):
    """Records with clock times: split, shuffled, repeated, late, conflicting, with gaps and resets."""
    random, records = np.random.default_rng(seed), []
    for entity in range(entities):
        t = 0
        for found in sampled(spec, count // entities, seed * 10 + entity, hidden=0.15):
            t += int(random.choice([0, 1, 1, 1, 2, 4, 9], p=[0.15, 0.25, 0.2, 0.2, 0.1, 0.06, 0.04]))
            found = {name: value for name, value in found.items() if name != "mode" or random.random() < 0.3}
            record = {"entity": f"e{entity}", "time": 1_700_000_040 + 60 * t + int(random.integers(0, 3)) * 20, **found}
            delay = random.choice([0, 3, 12], p=[0.7, 0.2, 0.1])
            records.append((t + delay, record | ({"reset": True} if random.random() < 0.06 else {})))
            if random.random() < 0.1:
                records.append((t + delay + 1, records[-1][1]))
    return [record for _, record in sorted(records, key=lambda pair: pair[0])]
