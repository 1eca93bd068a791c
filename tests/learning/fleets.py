"""Simulated fleets that run to failure, in shapes of wear that share no code or formula with the product's."""

import numpy as np

from streamdbn.learning.history.histories import Histories
from streamdbn.learning.history.recording import Ending
from streamdbn.learning.select.choices import Kind
from streamdbn.learning.select.telemetry import Column, Telemetry

GAINS = {"heat": 6.0, "noise": 4.0, "flow": -5.0, "volts": 0.0}  # from new to failed, in deviations of the noise


def linear(random, life=120):
    return np.linspace(0, 1, round(life * random.lognormal(0, 0.3)))


def cubic(random, life=120):
    return linear(random, life) ** 3


def sudden(random, life=120):
    """Sound for a time that no age foretells, and then gone in about a quarter of a life."""
    return np.r_[np.zeros(10 + random.geometric(1 / life)), linear(random, life / 4) ** 1.5]


def shocks(random, life=120):
    damage = np.cumsum(random.gamma(0.1, 10 / life, 20 * life))
    return damage[: max(np.argmax(damage >= 1) + 1, 8)]


def unseen(random, life=120):
    return 0 * linear(random, life)


def fleet(shape, machines, seed, life=120, offsets=0.0):
    """Columns, with a row for each slice. `offsets` is how far each machine's own biases reach."""
    random = np.random.default_rng(seed)
    damages = [shape(random, life) for _ in range(machines)]
    lengths = [len(each) for each in damages]
    entity = np.repeat(np.arange(machines), lengths)
    columns = {"entity": entity, "time": np.concatenate([np.arange(length) for length in lengths])}
    for name, gain in GAINS.items():
        own = random.normal(0, offsets, machines)[entity]
        columns[name] = 50 + own + gain * np.concatenate(damages) + random.normal(size=len(entity))
    return columns


def slices_left(columns):
    return np.bincount(columns["entity"])[columns["entity"]] - 1 - columns["time"]


def telemetry(columns, **described):
    """`described` has the `Column` of each column that is not a plain sensor."""
    readings = {name: np.asarray(values, float) for name, values in columns.items() if name not in ("entity", "time")}
    starts = np.r_[np.flatnonzero(columns["time"] == 0), len(columns["time"])]
    entities = [str(each) for each in columns["entity"][starts[:-1]]]
    histories = Histories(entities, starts, columns["time"], readings, {}, np.full(len(entities), Ending.END_OF_DATA))
    kinds = {name: described.get(name, Column(name, Kind.CONTINUOUS)) for name in readings}
    return Telemetry(histories, kinds, {"time": {"slice": "step"}}, None)
