"""`streamdbn init`, run as a user runs it."""

import json
import re
import shlex

import polars as pl
import pytest

from benchmarks import detection
from streamdbn import ConfigError
from streamdbn.cli.init import read_kinds, read_missing, read_settings
from tests.learning.test_tutorials import fired, follow
from tests.support.broker import ROOT
from tests.support.deployment import command
from tests.support.telemetry import Pumps, changed

FILES = ["config.yaml", "model.yaml", "report.html"]
HISTORY = changed(Pumps().fleet(3, 1000), "heat", 20, 1500, 1600)


@pytest.mark.slow
def test_it_writes_three_files_and_prints_a_command_that_works(tmp_path):
    marked = HISTORY.with_columns(
        pl.col("entity").replace("p1", "<b>p1</b>"), fault=pl.int_range(pl.len()) // 100 == 15
    )
    marked.write_csv(tmp_path / "my history.csv")
    done = command("init", tmp_path / "my history.csv", "-o", tmp_path / "new/plant")
    assert done.returncode == 0, done.stderr
    assert sorted(path.name for path in (tmp_path / "new/plant").iterdir()) == FILES
    assert "Choosing the model" in done.stderr and "false alarms a month" in " ".join(done.stdout.split())
    assert "# Follows load" in (tmp_path / "new/plant/model.yaml").read_text()
    page = (tmp_path / "new/plant/report.html").read_text()
    order = [
        "false alarms a month",
        "Check whether this was a fault: &lt;b&gt;p1",
        "read against expected",
        "a fault</td>",
    ]
    assert [page.index(text) for text in order] == sorted(page.index(text) for text in order)
    assert "<b>p1" not in page

    replay, evaluate, _ = (shlex.split(line) for line in re.findall(r"^  streamdbn (.*)", done.stdout, re.MULTILINE))
    assert command(*replay).returncode == 0
    events = [json.loads(line) for line in (tmp_path / "new/plant/alerts.jsonl").read_text().splitlines()]
    assert [(event["entity"], event["state"]) for event in events] == [
        ("<b>p1</b>", "firing"),
        ("<b>p1</b>", "resolved"),
    ]
    assert json.loads(command(*evaluate, "--json").stdout)["alerts"]["unusual"]["f1"] > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["parquet", "jsonl"])
def test_other_formats_give_the_files_that_csv_does(tmp_path, ending):
    HISTORY.write_csv(tmp_path / "history.csv")
    (HISTORY.write_parquet if ending == "parquet" else HISTORY.write_ndjson)(tmp_path / f"history.{ending}")
    for form in ("csv", ending):
        assert command("init", tmp_path / f"history.{form}", "-o", tmp_path / form / "plant").returncode == 0
    for name in FILES[:2]:
        assert (tmp_path / ending / "plant" / name).read_text() == (tmp_path / "csv/plant" / name).read_text()


@pytest.mark.slow
def test_a_folder_with_files_is_left_alone_unless_forced_and_a_failure_writes_nothing(tmp_path):
    HISTORY.write_csv(tmp_path / "history.csv")
    HISTORY[:50].write_csv(tmp_path / "short.csv")
    (tmp_path / "config.yaml").write_text("mine")
    for arguments, message in [(["history.csv"], "--force"), (["short.csv", "--force"], "at least 100")]:
        done = command("init", tmp_path / arguments[0], "-o", tmp_path, *arguments[1:])
        assert done.returncode == 2 and message in done.stderr
        assert (tmp_path / "config.yaml").read_text() == "mine"
    assert command("init", tmp_path / "short.csv", "-o", tmp_path / "other").returncode == 2
    assert not (tmp_path / "other").exists()
    assert command("init", tmp_path / "history.csv", "-o", tmp_path, "--force").returncode == 0
    assert "model: model.yaml" in (tmp_path / "config.yaml").read_text()


@pytest.mark.slow
def test_a_remedy_in_the_config_is_given_as_an_option(tmp_path):
    (tmp_path / "history.csv").write_bytes(HISTORY.rename({"heat": "°C"}).write_csv().encode("cp1252"))
    arguments = ["init", tmp_path / "history.csv", "-o", tmp_path / "plant"]
    assert "--set file.encoding=" in command(*arguments).stderr
    assert command(*arguments, "--set", "file.encoding=cp1252").returncode == 0
    assert "°C" in (tmp_path / "plant/model.yaml").read_text(encoding="utf-8")


def test_options_are_read_into_their_parts():
    assert read_settings(["time.zone=Europe/Berlin", "input.time={field: a}", "time.slice=1m"]) == {
        "time": {"zone": "Europe/Berlin", "slice": "1m"},
        "input": {"time": {"field": "a"}},
    }
    assert read_missing(["a=b=-1", "a=b=-2", "c=none"]) == {"a=b": [-1, -2], "c": []}


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_settings, "zone=UTC", "a section, a key and a value"),
        (read_settings, "input.time={a", "not valid YAML"),
        (read_kinds, "load=conditon", "Did you mean 'condition'"),
        (read_kinds, "load", "such as load=condition"),
        (read_missing, "flow=low", "not a number"),
    ],
)
def test_a_bad_option_is_named(read, text, message):
    with pytest.raises(ConfigError, match=message):
        read([text])


@pytest.mark.slow
def test_the_pump_rig_as_one_fleet(public):
    found = detection.pump_fleet(public)
    assert found.f1 >= 0.79 and found.false_share <= 0.135


@pytest.mark.slow
def test_the_healthy_pump_rig(public):
    assert detection.healthy_pump(public) < 0.05


@pytest.mark.slow
def test_the_chemical_plant(public):
    found = detection.Plant.read(public).by_init()
    assert found.detected >= 0.76 and found.false_share <= 0.01


@pytest.mark.slow
def test_the_pump_rig_tutorial(public, tmp_path):
    printed = " ".join(follow("pump-rig.md", public / "data/skab", tmp_path).split())
    quoted = (ROOT / "docs/pump-rig.md").read_text().split("It also says:\n\n```\n")[1].partition("```")[0]
    assert all(line in printed for line in quoted.splitlines())
    assert len({event["entity"] for event in fired(tmp_path)}) >= 12
