"""Simulated telemetry of healthy machines, into which a test puts faults."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from streamdbn import Operator, load_config
from streamdbn.files.parts import open_history
from streamdbn.files.playback import Playback
from streamdbn.learning.select.choices import Choices
from streamdbn.learning.select.setup import set_up
from streamdbn.learning.select.writing import config_file, model_file

START = np.datetime64("2026-01-01T00:00")
SENSORS = ["flow", "current", "heat", "vibration"]


def wandering(rng, slices, memory):
    """Stationary, with a standard deviation of 1."""
    values = rng.normal(size=slices)
    for t in range(1, slices):
        values[t] = memory * values[t - 1] + np.sqrt(1 - memory**2) * values[t]
    return values


@dataclass
class Pumps:
    """Flow, current and heat follow the load. Each has noise with a standard deviation of 1."""

    differ: float = 0.0  # the standard deviation of the machines' levels
    stops: bool = False
    missing: float = 0.0

    def one(self, name, slices, seed):
        rng = np.random.default_rng(seed)
        load = 0.6 + 0.15 * wandering(rng, slices, 0.97)
        offsets = self.differ * rng.normal(size=4)
        readings = {
            "flow": 100 + 60 * load + wandering(rng, slices, 0.5) + offsets[0],
            "current": 50 + 40 * load + rng.normal(size=slices) + offsets[1],
            "heat": 60 + 20 * load + wandering(rng, slices, 0.8) + offsets[2],
            "vibration": 40 + rng.normal(size=slices) + offsets[3],
        }
        if self.stops:
            stopped = wandering(rng, slices, 0.99) > 0.6
            load = np.where(stopped, 0, load)
            readings |= {name: np.where(stopped, 0, readings[name]) for name in ("flow", "current")}
            readings["vibration"] = np.where(stopped, 2 + 0.1 * rng.normal(size=slices), readings["vibration"])
        readings = {name: np.where(rng.random(slices) < self.missing, np.nan, each) for name, each in readings.items()}
        time = (START + np.arange(slices)).astype("M8[us]")
        table = pl.DataFrame({"entity": name, "time": time, "load": load, **readings}).fill_nan(None)
        return table.with_columns(pl.col(pl.Float64).round(3))

    def fleet(self, machines, slices, seed=0):
        return pl.concat(self.one(f"p{k}", slices, [seed, k]) for k in range(machines))


def changed(table, sensor, change, start, end=None):
    """`change` is added to one machine's rows from `start` on."""
    added = np.zeros(len(table))
    added[start:end] = change
    return table.with_columns(pl.col(sensor) + added)


class Plant:
    """What `init` makes of a table, as read back from the text of its files."""

    def __init__(self, folder, table, **choices):
        self.folder = folder
        path = folder / "history.csv"
        path.write_text(table) if isinstance(table, str) else table.write_csv(path)
        with open_history(path) as history:
            self.setup = set_up(history, Choices(**choices), "plant", lambda done: None)
        (folder / "model.yaml").write_text(model_file(self.setup))
        (folder / "config.yaml").write_text(config_file(self.setup))
        self.config = load_config(folder / "config.yaml")
        self.kinds = {name: column.kind for name, column in self.setup.survey.telemetry.columns.items()}
        self.said = " ".join(self.setup.decisions)

    def parents(self, name):
        return self.setup.recipe.model["variables"][name].get("parents", [])

    def events(self, table):
        table.write_csv(self.folder / "later.csv")
        with open_history(self.folder / "later.csv") as history:
            outputs = Playback(Operator(self.config), history).run(lambda done: None)
            return [event for output in outputs for event in output.alerts if event["alert"] == "unusual"]

    def firing(self, table):
        """For each row of one machine's table."""
        on = np.zeros(len(table), bool)
        for event in self.events(table):
            on[table["time"].to_numpy() >= np.datetime64(event["time"].removesuffix("Z"))] = event["state"] == "firing"
        return on
