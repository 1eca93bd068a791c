"""A disorderly stream for a `random_network`, and rules to decide on it."""

import json

import numpy as np

from tests.support.gaussian_networks import random_evidence, reported

CONTINUOUS_DECISIONS = {
    "publish": {"variables": ["x0_a", "y0_a"], "expected": ["y0_a"]},
    "forecasts": {"life": {"variable": "x0_a", "until_above": 2, "cap": 20}},
    "alerts": {"high": {"when": "x0_a > 1", "raise": 0.8, "clear": 0.2}, "odd": {"when": "surprise", "raise": 0.2}},
}


def continuous_stream(spec, seed, count, entities):
    """(key, value) for slices of a minute, with gaps, resets, and records that come late or too late."""
    random = np.random.default_rng(seed)
    sent = []
    for entity in range(entities):
        for record in reported(spec, random_evidence(spec, count // entities, [seed, entity]), f"e{entity}"):
            arrival = record["time"] + random.choice([0, 3, 12], p=[0.8, 0.15, 0.05])
            record["time"] = 1_700_000_040 + 60 * record["time"]
            sent.append((arrival, record | ({"reset": True} if random.random() < 0.02 else {})))
    sent.sort(key=lambda pair: pair[0])
    return [(record["entity"].encode(), json.dumps(record).encode()) for _, record in sent]
