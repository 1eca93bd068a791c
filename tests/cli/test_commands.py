"""The commands, run as a user runs them."""

import json
import re
import time
from datetime import datetime
from xml.etree import ElementTree

import pytest

from tests.support import models
from tests.support.broker import ROOT
from tests.support.deployment import command
from tests.support.places import MODELS

EXAMPLE = ROOT / "config/pump.yaml"


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.slow
def test_simulate_is_seeded_ends_at_the_present_and_replays(tmp_path):
    began, size = time.time(), ["--entities", 30, "--slices", 100]
    first, again, other = (
        lines(command("simulate", EXAMPLE, *size, "--seed", seed, "--truth", tmp_path / f"{seed}").stdout)
        for seed in (1, 1, 2)
    )
    assert len(first) == 3000
    assert (
        [each["current"] for each in first]
        == [each["current"] for each in again]
        != [each["current"] for each in other]
    )
    assert began - 60 < datetime.fromisoformat(first[-1]["time"]).timestamp() <= time.time()
    replayed = command("replay", EXAMPLE, "-", input="\n".join(map(json.dumps, again)))
    assert "3,000 accepted" in replayed.stderr
    pairs = zip(lines(replayed.stdout), lines((tmp_path / "1").read_text()), strict=True)
    assert sum(record["posterior"]["health"][truth["states"]["health"]] for record, truth in pairs) > 0.95 * 3000


@pytest.mark.slow
@pytest.mark.parametrize("subcommand", [["replay", "-"], ["run"], ["inspect"], ["simulate"], ["check"]])
def test_a_bad_model_ends_every_command_with_status_2(tmp_path, subcommand):
    (tmp_path / "model.json").write_text(json.dumps(models.pump(duty={"table": [0.5, 0.4]})))
    (tmp_path / "config.yaml").write_text("model: model.json\ntime: {slice: 1m}")
    result = command(subcommand[0], tmp_path / "config.yaml", *subcommand[1:], input="")
    assert (result.returncode, result.stdout) == (2, "")
    assert "model.json: variables.duty.table: the row sums to 0.9, not 1" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.slow
def test_inspect_reports_the_template_and_every_method(tmp_path):
    spec = models.ladder(5, seed=3)
    spec["name"] = "<ladder> & [bold]"
    (tmp_path / "model.json").write_text(json.dumps(spec))
    report = json.loads(command("inspect", tmp_path / "model.json", "--json", "--svg", tmp_path / "tree.svg").stdout)
    assert (report["exact"], report["interface"], report["total_state_space"]) == (
        True,
        [f"x{k}" for k in range(5)],
        5 * 2**6,
    )
    assert report["total_state_space"] == sum(clique["state_space"] for clique in report["tree"])
    assert [(each["method"], each["exact"]) for each in report["methods"]][-2:] == [
        ("linkages", True),
        ("approximate", False),
    ]
    assert 1e-6 < report["methods"][-1]["measured_error"] < 0.5
    texts = [
        element.text for element in ElementTree.parse(tmp_path / "tree.svg").iter("{http://www.w3.org/2000/svg}text")
    ]
    assert texts.count("[64]") == 5
    assert spec["name"] in texts
    assert spec["name"] in command("inspect", tmp_path / "model.json").stdout


@pytest.mark.slow
def test_the_slimness_of_figure_8_is_the_reports():
    report = json.loads(command("inspect", MODELS / "slim.yaml", "--json").stdout)
    assert (report["width"], report["height"], report["slimness"]) == (1, 15, 15)


def assert_demo_found_the_truth(result):
    assert result.returncode == 0, result.stderr
    right, total = map(int, re.search(r"true state in (\d+) of (\d+) posteriors", result.stdout).groups())
    assert total == 16 * 25
    assert right > 0.9 * total


@pytest.mark.slow
def test_the_demo_runs_on_the_embedded_broker():
    assert_demo_found_the_truth(command("demo", "--slices", 25))


def test_the_demo_runs_on_real_kafka(broker):
    assert_demo_found_the_truth(command("demo", "--slices", 25, "--brokers", broker.address))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fleet.csv", "fleet.parquet", "fleet.jsonl.gz"])
def test_simulate_refuses_a_name_that_replay_would_misread(tmp_path, name):
    result = command("simulate", EXAMPLE, "-o", tmp_path / name)
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "JSON Lines" in result.stderr
