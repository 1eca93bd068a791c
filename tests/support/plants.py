"""A simulated fleet of compressors, whose parts wear in ways that no model of ours is written in.

A valve is healthy until a crack starts, which then grows ever faster. A filter clogs from its first day, at a pace of
its own. A belt slips in one step, and breaks some time later. Sensors share parts, and machines have their own offsets.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

START = datetime(2025, 1, 6, tzinfo=UTC)
# For each sensor: its level, its weights on speed and on ambient heat, its noise, and what each worn-out part adds.
SENSORS = {
    "discharge": (90, 20, 0.8, 1.5, {"valve": 14, "filter": 4}),
    "suction": (1.0, -0.1, 0, 0.02, {"filter": -0.3}),
    "rumble": (40, 6, 0, 1.0, {"belt": 7}),
    "amps": (30, 25, 0, 0.8, {"belt": -3}),
    "oil": (60, 3, 0.5, 1.0, {}),
}


@dataclass
class Plant:
    telemetry: pl.DataFrame
    events: pl.DataFrame
    attributes: pl.DataFrame
    wear: dict  # for each (entity, part): from 0 to 1 in each slice
    hours: int  # in a slice

    def of(self, entities):
        tables = [self.telemetry, self.events, self.attributes]
        return Plant(*(table.filter(pl.col("entity").is_in(entities)) for table in tables), self.wear, self.hours)

    def save(self, folder):
        for name in ("telemetry", "events", "attributes"):
            getattr(self, name).write_csv(folder / f"{name}.csv", datetime_format="%Y-%m-%dT%H:%M:%SZ")
        return [folder / f"{name}.csv" for name in ("telemetry", "events", "attributes")]


@dataclass
class Design:
    machines: int = 60
    slices: int = 600
    hours: int = 6
    parts: tuple = ("valve", "filter", "belt")
    memory: float = 0.0  # how much of a sensor's noise carries into the next slice
    spikes: float = 0.002
    sensors: dict = field(default_factory=lambda: SENSORS)


def _life(part, speed, is_wet, random):
    """Wear in each slice, until it reaches 1 or the slices run out."""
    slices = len(speed)
    if part == "filter":
        return np.arange(slices) / (random.lognormal(np.log(420), 0.25) * (0.6 if is_wet else 1))
    hazard = speed**3 / 250 if part == "valve" else np.full(slices, 1 / 700)
    onset = np.searchsorted(hazard.cumsum(), random.exponential()) + 10
    share = np.maximum(np.arange(slices) - onset, 0) / random.lognormal(np.log(60), 0.3)
    if part == "valve":
        return np.expm1(2 * np.minimum(share, 2)) / np.expm1(2)
    return np.where(share > 0, 0.6 + 0.4 * share, 0)


def _wear(part, speed, is_wet, random):
    """Over the whole history, with the last slice of each life and whether it failed."""
    before = random.integers(200) if part == "filter" else 0
    speed = np.r_[np.full(before, speed.mean()), speed]
    wear = np.zeros(len(speed))
    ends = []
    start = 0
    while start < len(speed):
        life = _life(part, speed[start:], is_wet, random)
        failure = np.searchsorted(life, 1)
        last = min(failure, int(random.exponential(900)) + 20)
        wear[start : start + last + 1] = life[: last + 1]
        if before < start + last < len(speed) - 1:
            ends.append((start + last - before, last == failure))
        start += last + 1
    return wear[before:], ends


def _wandering(random, slices, memory):
    from scipy.signal import lfilter

    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.standard_normal(slices))


def simulate(design, seed):
    random = np.random.default_rng(seed)
    telemetry, events, attributes, wear = [], [], [], {}
    times = [START + timedelta(hours=design.hours * k) for k in range(design.slices)]
    for machine in range(design.machines):
        entity = f"C{seed}-{machine:03d}"
        is_wet = random.random() < 0.4
        attributes.append((entity, "coast" if is_wet else "inland", random.choice(["red", "blue"]), machine % 17))
        speed = np.clip(random.uniform(0.5, 0.9) + 0.15 * _wandering(random, design.slices, 0.9), 0.2, 1.2)
        ambient = 15 + 6 * _wandering(random, design.slices, 0.97)
        for part in design.parts:
            wear[entity, part], ends = _wear(part, speed, is_wet, random)
            for last, failed in ends:
                time = times[last] + timedelta(hours=random.uniform(0.1, 0.9) * design.hours)
                events.append((entity, time.replace(microsecond=0), part, "failure" if failed else "replacement"))
        columns = {"speed": speed, "ambient": ambient}
        for sensor, (level, on_speed, on_ambient, noise, effects) in design.sensors.items():
            values = level + on_speed * speed + on_ambient * (ambient - 15) + 2.5 * noise * random.standard_normal()
            values += sum(effects.get(part, 0) * wear[entity, part] for part in design.parts)
            values += noise * _wandering(random, design.slices, design.memory)
            values += 12 * noise * (random.random(design.slices) < design.spikes)
            columns[sensor] = np.where(random.random(design.slices) < 0.03, np.nan, values)
        reported = random.random(design.slices) > 0.02
        outage = random.integers(design.slices)
        reported[outage : outage + random.integers(12)] = False
        frame = pl.DataFrame({"entity": entity, "time": times, **{k: v.round(4) for k, v in columns.items()}})
        telemetry.append(frame.fill_nan(None).filter(reported))
    return Plant(
        pl.concat(telemetry),
        pl.DataFrame(events, ["entity", "time", "component", "event"], orient="row"),
        pl.DataFrame(
            [(a, b, str(c), d) for a, b, c, d in attributes], ["entity", "site", "paint", "bay"], orient="row"
        ),
        wear,
        design.hours,
    )
