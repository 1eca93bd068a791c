"""The tutorials' own commands, on the published files."""

import gzip
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import streamdbn
from streamdbn.documents import read_document
from tests.learning.helpers import columns
from tests.support.broker import ROOT
from tests.support.models import pump

BY_HAND = 1  # the turbofan page's block of commands


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def follow(page, data, directory, swap=("", ""), block=0):
    """Runs one block of the page's commands, with one word swapped for another, and returns what they print."""
    shutil.copytree(ROOT / "config", directory / "config", ignore=shutil.ignore_patterns("*.model.yaml"))
    for file in data.iterdir():
        if file.suffix == ".gz":
            (directory / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
        else:
            (directory / file.name).symlink_to(file)
    commands = blocks(page, "sh")[block].replace(*swap)
    script = f'set -e; streamdbn() {{ PYTHONPATH="{ROOT}" "{sys.executable}" -m streamdbn "$@"; }}\n{commands}'
    return subprocess.run(["sh", "-c", script], cwd=directory, capture_output=True, text=True, check=True).stdout


def row(printed, label):
    return [float(cell) for cell in re.findall(r"[\d.]+", printed.partition(label)[2].partition("\n")[0])]


def fired(directory):
    events = map(json.loads, (directory / "alerts.jsonl").read_text().splitlines())
    return [event for event in events if event["state"] == "firing"]


@pytest.mark.slow
def test_occupancy_is_told_from_the_light_alone(public, tmp_path):
    printed = follow("occupancy.md", public / "data/occupancy", tmp_path)
    assert row(printed, "Accuracy")[0] >= 97.5 and len(fired(tmp_path)) == row(printed, "Firings")[0]
    assert re.search(r"Median lead time, minutes +-\d", printed), "the light comes on only once someone is there"
    assert row(printed, "Precision")[1] < 50, "the baseline is always on"
    said = pl.read_csv(tmp_path / "posteriors.csv")["occupancy=occupied"].to_numpy() > 0.5
    true = np.loadtxt(tmp_path / "datatest.txt", delimiter=",", skiprows=1, usecols=7)
    assert 100 * (said == true).mean() == pytest.approx(row(printed, "Accuracy")[0], abs=0.01)


@pytest.fixture(scope="module")
def turbofan(public, tmp_path_factory):
    directory = tmp_path_factory.mktemp("turbofan")
    return directory, follow("turbofan.md", public / "data/cmapss", directory, block=BY_HAND)


@pytest.mark.slow
def test_turbofan_lives_are_foreseen(turbofan):
    check_lives(*turbofan, "RUL_FD001.txt")


@pytest.mark.slow
def test_the_same_recipe_foresees_them_under_six_operating_conditions(public, tmp_path):
    printed = follow("turbofan.md", public / "data/cmapss", tmp_path, swap=("FD001", "FD002"), block=BY_HAND)
    check_lives(tmp_path, printed, "RUL_FD002.txt")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["FD001", "FD002"])
def test_init_foresees_turbofan_lives_with_no_model_written(name, public, tmp_path):
    printed = follow("turbofan.md", public / "data/cmapss", tmp_path, swap=("FD001", name))
    check_lives(tmp_path, printed[printed.index("Forecast life") :], f"RUL_{name}.txt", most_error=11, most_brier=0.1)


def check_lives(directory, printed, truth, most_error=10.5, most_brier=0.045):
    assert row(printed, "RMSE, slices")[2] <= most_error
    assert row(printed.partition("Forecast fails_soon")[2], "Brier score")[2] <= most_brier
    last = pl.read_csv(directory / "posteriors.csv").unique("entity", keep="last").sort("entity")
    said, true = last.select(pl.col("^.*life.*mean$")).to_series(), np.loadtxt(directory / truth)
    rmse = np.sqrt(((said.to_numpy() - np.minimum(true, 125)) ** 2).mean())
    assert rmse == pytest.approx(row(printed, "RMSE, slices")[2], abs=0.01)
    low, high = (last.select(pl.col(f"^.*life.*{key}$")).to_series().to_numpy() for key in ("p05", "p95"))
    assert 0.85 <= ((low <= np.minimum(true, 125)) & (np.minimum(true, 125) <= high)).mean() <= 0.95
    assert sum(event["alert"] == "failing" for event in fired(directory)) == row(printed, "Firings")[0] > 0


def with_fault(rows, fault):
    random, sensors = np.random.default_rng(0), rows[:, 5:]
    if fault == "sentinel":
        sensors[[random.choice(np.flatnonzero(rows[:, 0] == engine)) for engine in np.unique(rows[:, 0])]] = 888.8
    elif fault == "spikes":
        sensors[random.random(len(rows)) < 0.01] += 10 * sensors.std(axis=0)
    elif fault == "missing":
        sensors[random.random(sensors.shape) < 0.3] = np.nan
    return np.repeat(rows, 2, axis=0) if fault == "twice" else rows


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["sentinel", "spikes", "missing", "twice"])
def test_faulty_readings_add_little_to_the_turbofan_error(fault, turbofan):
    directory, printed = turbofan
    config, rows = directory / "config/turbofan.yaml", with_fault(np.loadtxt(directory / "test_FD001.txt"), fault)
    frame = pl.DataFrame(rows, read_document(config, ValueError)["file"]["columns"], orient="row")
    history = frame.with_columns(pl.col("entity", "time").cast(int))
    scores = streamdbn.evaluate(config, history, remaining=directory / "RUL_FD001.txt").scores
    assert abs(scores["forecasts"]["life"]["last_slice"]["rmse"] - row(printed, "RMSE, slices")[2]) < 1.5


def test_the_learning_page_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for text in blocks("learning.md", "yaml"):
        (tmp_path / re.match(r"# ([\w.]+)", text)[1]).write_text(text)
    frame = pl.DataFrame(columns(pump(), 20, 200, 0, {"vibration": 1, "temperature": 1, "health": 1}))
    failed = (pl.col("health") == "failed").cum_sum().over("entity")
    history = frame.filter(failed <= 1).drop("health").with_columns(pl.col("time") * 3600 + 1_700_000_000)
    history.write_parquet("history.parquet")
    history.write_csv("later.csv")
    exec(blocks("learning.md", "python")[0], {})
    assert "Forecast life" in capsys.readouterr().out
    means = streamdbn.load_model("pump.model.yaml").variables["temperature"].distributions[0].mean
    np.testing.assert_allclose(means[:2], [60, 68], atol=1)
