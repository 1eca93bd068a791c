"""What `inspect` says of continuous variables."""

import json

import pytest

from streamdbn.cli.inspection import inspect_file
from tests.support.places import ROOT

HEALTH = {
    "states": ["ok", "worn"],
    "parents": ["health@t-1"],
    "table": [[0.9, 0.1], [0, 1]],
    "initial": {"table": [1, 0]},
}
LEVEL = {
    "parents": ["level@t-1"],
    "gaussian": {"mean": 0, "weights": {"level@t-1": 1}, "sd": 0.1},
    "initial": {"gaussian": {"mean": 0, "sd": 1}},
    "hidden": True,
}
SWITCHED = {"parents": ["health", "level"], "gaussian": {"mean": [0, 1], "weights": {"level": 1}, "sd": 1}}
HEAVY = {"parents": ["level"], "student_t": {"mean": 0, "weights": {"level": 1}, "scale": 1, "df": 4}}


@pytest.mark.parametrize(
    "model, exact, gaussians, why",
    [
        ("regression", "always", 0, "nothing continuous is carried"),
        ("vector_lags", "always", 1, "no uncertain discrete parent can change"),
        ("wear", "always", 2, "no uncertain discrete parent can change"),
        ("switching_lags", "when_read", 2, "exact while every slice reads y; otherwise health can change"),
        ({"health": HEALTH, "level": LEVEL, "y": SWITCHED}, "never", 2, "do not carry level, and health can change"),
        ({"level": LEVEL, "y": HEAVY}, "never", 1, "the Student-t of y"),
    ],
)
def test_inspect_says_whether_a_block_is_exact_and_why(model, exact, gaussians, why, tmp_path, capsys):
    if isinstance(model, str):
        path = ROOT / "tests/data/hybrid" / model / "config.yaml"
    else:
        path = tmp_path / "model.json"
        path.write_text(json.dumps({"name": "test", "variables": model}))
    inspect_file(path, as_json=True, svg=tmp_path / "tree.svg")
    (block,) = json.loads(capsys.readouterr().out)["blocks"]
    assert (block["exact"], block["gaussians"]) == (exact, gaussians)
    assert why in block["why"]
    assert all(f">{name}<" in (tmp_path / "tree.svg").read_text() for name in block["variables"] + block["covariates"])
    inspect_file(path, as_json=False, svg=None)
    assert why in " ".join(capsys.readouterr().out.split())
