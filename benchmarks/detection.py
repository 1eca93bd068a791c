"""How well the alert that `init` sets up finds faults in two public data sets, beside two classic methods.

Each is scored slice by slice, with no point adjustment.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from typer.main import get_command

from benchmarks.pages import table
from streamdbn.arrays import Floats
from streamdbn.cli.commands import app

HEALTHY_ROWS = 400  # of each pump run, by the benchmark's own rule
_FAULT_RUNS = 21
_EXPLAINED = 0.9  # the share of the variance in the principal components
_CONFIDENCE = 0.99
_PCA_FOLDS = 5


class Score(NamedTuple):
    detected: float  # the share of faulty slices in which the alert is on
    false_share: float  # the same, of healthy ones
    f1: float


def score(firing: Floats, faulty: Floats) -> Score:
    caught = np.sum(firing & faulty)
    return Score(caught / max(faulty.sum(), 1), firing[~faulty].mean(), 2 * caught / (firing.sum() + faulty.sum()))


def _run(*arguments: object) -> None:
    get_command(app).main(list(map(str, arguments)), standalone_mode=False)


def alert_is_on(history: pl.DataFrame, later: pl.DataFrame) -> Floats:
    """For each row of `later`, from `init` and `replay` with no options. Both have `entity` and `time`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        history.write_csv(folder / "history.csv")
        later.write_csv(folder / "later.csv")
        _run("init", folder / "history.csv", "-o", folder / "plant")
        outputs = ["-o", folder / "posteriors.parquet", "--alerts", folder / "alerts.jsonl"]
        _run("replay", folder / "plant/config.yaml", folder / "later.csv", *outputs)
        events = map(json.loads, (folder / "alerts.jsonl").read_text().splitlines())
        return _held(later, (event for event in events if event["alert"] == "unusual"))


def _held(rows: pl.DataFrame, events: Iterable[dict]) -> Floats:
    entities = rows["entity"].to_numpy()
    times = rows["time"].to_numpy()
    firing = np.zeros(len(rows), bool)
    for event in events:
        moment = event["time"] if isinstance(event["time"], int) else np.datetime64(event["time"].removesuffix("Z"))
        firing[(entities == event["entity"]) & (times >= moment)] = event["state"] == "firing"
    return firing


def _pump_run(path: Path) -> pl.DataFrame:
    rows = pl.read_csv(path, separator=";", try_parse_dates=True, infer_schema_length=None)
    return (
        rows.rename({"datetime": "time"})
        .with_row_index()
        .with_columns(entity=pl.lit(f"{path.parent.name}-{path.stem}"))
    )


def pump_fleet(public: Path) -> Score:
    paths = [path for path in sorted(public.glob("data/skab/data/*/*.csv")) if path.parent.name != "anomaly-free"]
    rows = pl.concat(map(_pump_run, paths), how="vertical_relaxed")
    readings = rows.drop("index", "anomaly", "changepoint")
    scored = rows["index"].to_numpy() >= HEALTHY_ROWS
    firing = alert_is_on(readings.filter(~scored), readings)
    return score(firing[scored], rows["anomaly"].to_numpy()[scored] > 0)


def healthy_pump(public: Path) -> float:
    """The share of the second half of the healthy run in which the alert is on."""
    rows = _pump_run(public / "data/skab/data/anomaly-free/anomaly-free.csv").drop("index")
    half = len(rows) // 2
    return float(alert_is_on(rows[:half], rows[half:]).mean())


class Plant(NamedTuple):
    """The Tennessee Eastman runs."""

    training: Floats
    runs: list[Floats]  # the healthy one, and then one for each fault

    @classmethod
    def read(cls, public: Path) -> "Plant":
        def run(name: str) -> Floats:
            return np.loadtxt(next(public.glob(f"data/tep/{name}.dat*")))

        return cls(run("d00_te"), [run("d00").T, *(run(f"d{fault:02}") for fault in range(1, _FAULT_RUNS + 1))])

    def scored(self, firing: Floats) -> Score:
        return score(firing, np.arange(len(firing)) >= len(self.runs[0]))

    def by_init(self) -> Score:
        def rows(name: str, values: Floats) -> pl.DataFrame:
            columns = {f"x{k + 1}": column for k, column in enumerate(values.T)}
            return pl.DataFrame({"entity": name, "time": np.arange(len(values)), **columns})

        later = pl.concat(rows(f"run{k}", run) for k, run in enumerate(self.runs))
        return self.scored(alert_is_on(rows("training", self.training), later))

    def by_pca(self, lags: int) -> Score:
        """T squared and Q, at levels that each passes in 0.5% of held-out healthy slices."""
        training = _with_lags(self.training, lags)
        folds = np.array_split(np.arange(len(training)), _PCA_FOLDS)
        held_out = np.concatenate([_pca_statistics(np.delete(training, fold, 0), training[fold]) for fold in folds])
        levels = np.quantile(held_out, 1 - (1 - _CONFIDENCE) / 2, axis=0)
        later = np.concatenate([_with_lags(run, lags) for run in self.runs])
        return self.scored((_pca_statistics(training, later) > levels).any(axis=1))


def _with_lags(values: Floats, lags: int) -> Floats:
    padded = np.pad(values, [(lags, 0), (0, 0)], mode="edge")
    return np.hstack([padded[lag : lag + len(values)] for lag in range(lags + 1)])


def _pca_statistics(training: Floats, later: Floats) -> Floats:
    variances, directions = np.linalg.eigh(np.corrcoef(training.T))
    kept = np.cumsum(variances) > (1 - _EXPLAINED) * variances.sum()
    components = (later - training.mean(axis=0)) / training.std(axis=0) @ directions
    return np.column_stack([(components[:, kept] ** 2 / variances[kept]).sum(1), (components[:, ~kept] ** 2).sum(1)])


def measure(public: Path) -> str:
    plant = Plant.read(public)
    scores = {
        "Pump rig: `init`": pump_fleet(public),
        "Tennessee Eastman: `init`": plant.by_init(),
        "Tennessee Eastman: PCA": plant.by_pca(lags=0),
        "Tennessee Eastman: dynamic PCA": plant.by_pca(lags=2),
    }
    rows = [
        [name, f"{each.detected:.1%}", f"{each.false_share:.1%}", f"{each.f1:.3f}"] for name, each in scores.items()
    ]
    rows.append(["The rig's healthy run: `init` on its first half", "", f"{healthy_pump(public):.1%}", ""])
    return table(["The alert is on in", "Faulty slices", "Healthy slices", "F1"], rows)


def measure_time(directory: Path) -> str:
    rows = []
    for machines, count in [(100, 10_000), (100, 100_000), (100, 1_000_000), (1, 1_000_000)]:
        simulated_history(directory / "history.csv", machines, count)
        arguments = ["init", directory / "history.csv", "-o", directory / "plant", "--force"]
        began = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "streamdbn", *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        seconds = time.perf_counter() - began
        rows.append([f"{count:,} rows of {machines}", f"{seconds:.0f} s", f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB"])
    return table(["`init`, rows of so many machines", "Time", "Peak memory"], rows[1:])  # the first run compiles


def simulated_history(path: Path, machines: int, rows: int, sensors: int = 20) -> None:
    """Sensors that share three slow causes, with a level of their own on each machine. Rows are in order of time."""
    rng = np.random.default_rng(0)
    slices = rows // machines
    causes = rng.normal(size=(slices, machines, 3))
    for t in range(1, slices):
        causes[t] += 0.9 * causes[t - 1]
    mixing = rng.normal(size=(3, sensors))
    levels = rng.normal(50, 10, size=(machines, sensors))
    with path.open("wb") as file:
        for block in np.array_split(np.arange(slices), max(1, rows // 200_000)):
            readings = causes[block] @ mixing + levels + rng.normal(size=(len(block), machines, sensors))
            part = pl.DataFrame(readings.reshape(-1, sensors).round(3), [f"s{k}" for k in range(sensors)])
            entities = pl.Series(np.tile(np.arange(machines), len(block)))
            times = pl.Series(1_600_000_000 + 10 * block.repeat(machines))
            part.with_columns(entity=entities, time=times).write_csv(file, include_header=not block[0])
