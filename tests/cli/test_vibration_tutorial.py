"""The vibration tutorial's own command, and the table that it shows."""

import re
import shlex
from datetime import date, datetime

import pytest
import yaml
from typer.testing import CliRunner

from streamdbn.cli.commands import app
from tests.support.conformance import read
from tests.support.places import ROOT

PAGE = (ROOT / "docs/vibration.md").read_text()
LIMIT_REACHED = date(2026, 6, 30)


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_page_shows_the_shipped_files():
    model, rules = map(yaml.safe_load, blocks("yaml"))
    assert model == yaml.safe_load((ROOT / "config/vibration.model.yaml").read_text())["variables"]
    assert rules.items() <= yaml.safe_load((ROOT / "config/vibration.yaml").read_text()).items()


@pytest.mark.slow
def test_the_command_gives_the_pages_answer(tmp_path, monkeypatch):
    (tmp_path / "config").symlink_to(ROOT / "config")
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(app, shlex.split(blocks("sh")[0])[1:], catch_exceptions=False).exit_code == 0
    records = {date.fromisoformat(record["time"][:10]): record for record in read(tmp_path / "posteriors.jsonl")}
    rows = re.findall(r"^\| (\d+ \w+) \|(.*)\|$", PAGE, re.MULTILINE)
    assert len(rows) == 5
    for text, cells in rows:
        day = datetime.strptime(f"{text} 2026", "%d %B %Y").date()
        record = records[day]
        assert list(map(float, re.findall(r"[\d.]+", cells))) == [
            record["expected"]["vibration"]["read"],
            round(record["posterior"]["level"]["mean"], 2),
            round(record["posterior"]["trend"]["mean"], 3),
            *(record["forecast"]["days_left"][key] for key in ("p05", "p50", "p95")),
            (LIMIT_REACHED - day).days,
        ]
    assert [event["time"][:10] for event in read(tmp_path / "alerts.jsonl")] == ["2026-04-27"]
    assert (tmp_path / "fan.png").read_bytes().startswith(b"\x89PNG")
