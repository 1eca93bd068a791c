"""Which histories count as having reached `learn.ends_in`, in `fit` and in `evaluate`."""

import json

import pytest

import streamdbn
from tests.learning.helpers import fit

TIME = {"slice": "step", "max_gap": 50}
FIRST = {"table": {"ok": 1}}
HEAT = {"parents": ["health"], "gaussian": {"mean": [0, 0], "sd": 1}}


def machine(**health):
    entry = {"states": ["ok", "failed"], "parents": ["health@t-1"], "initial": FIRST, **health}
    return {"variables": {"health": entry, "heat": HEAT}}


def run(start):
    return [{"entity": "p", "time": start + t, "heat": t % 3} for t in range(20)]


def mark(kind, time):
    return [{"entity": "p", "time": time, kind: True}]


FLEET = {"last_cut_short": True}
# The records, the keys of `learn`, and how many failures there are.
CASES = {
    "a gap": (run(0) + run(100), FLEET, 0),
    "a reset": (run(0) + mark("reset", 20) + run(21), FLEET, 1),
    "a reset after a gap": (run(0) + mark("reset", 99) + run(100), FLEET, 1),
    "a gap and a later reset": (run(0) + run(100) + mark("reset", 120) + run(121), FLEET, 1),
    "a reset that nothing follows": (run(0) + mark("reset", 20), FLEET, 1),
    "a delete": (run(0) + mark("delete", 20) + run(21), FLEET, 0),
    "whole runs between gaps": (run(0) + run(100), {}, 2),
    "an outage of a machine that is cut short": (run(0) + run(100), {"cut_short": ["p"]}, 0),
    "whole runs but the last": (run(0) + mark("reset", 20) + run(21), {"cut_short": ["p"]}, 1),
}


@pytest.mark.parametrize(("records", "learn", "failures"), CASES.values(), ids=CASES)
def test_only_real_failures_are_learned_and_scored(records, learn, failures, tmp_path):
    path = tmp_path / "history.jsonl"
    path.write_text("\n".join(map(json.dumps, records)))
    learn = learn | {"ends_in": "health=failed"}

    fitted = fit(machine(left_to_right=True), path, TIME, prior=1e-6, **learn)
    steps = fitted.slices - fitted.histories
    chance = fitted.document["variables"]["health"]["table"][0][1]
    assert chance == pytest.approx(failures / steps, abs=1e-5)

    model = streamdbn.build_model(machine(table=[[0.9, 0.1], [0, 1]]))
    alerts = {"a": {"when": "health=failed", "raise": 0.5}}
    scores = streamdbn.evaluate({"model": model, "time": TIME, "learn": learn, "alerts": alerts}, path).scores
    assert scores["alerts"]["a"]["events"] == failures
