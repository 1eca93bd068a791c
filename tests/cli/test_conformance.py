import json

import pytest
from typer.testing import CliRunner

from streamdbn.cli.commands import app
from tests.support import conformance
from tests.support.places import DATA

CASES = [
    "clock",
    "conflicts",
    "fleet",
    "kjaerulff",
    "slim",
    "underflow",
    "water_small",
    *(f"random{k:02}" for k in range(24)),
]


@pytest.mark.parametrize("case", CASES)
def test_conformance_through_replay(tmp_path, case):
    folder, rejected = DATA / "conformance" / case, tmp_path / "rejected.jsonl"
    result = CliRunner().invoke(
        app,
        ["replay", f"{folder}/config.yaml", f"{folder}/records.jsonl", "--rejected", str(rejected)],
        catch_exceptions=False,
    )
    rejections = [(each["source"]["line"], each["reason"]) for each in conformance.read(rejected)]
    conformance.check(folder, map(json.loads, result.stdout.splitlines()), rejections)
