"""What a sensor was expected to read, its surprise given its parents, and stuck sensors."""

import numpy as np
import pytest

from tests.support.gaussian_networks import drifting
from tests.support.gaussian_unrolled import unroll
from tests.support.models import operator, pump
from tests.support.unrolled import assert_close

FOLLOWING = {
    "variables": {
        "load": {"covariate": {"default": 0}},
        "current": {"parents": ["load"], "gaussian": {"mean": 10, "weights": {"load": 5}, "sd": 0.5}},
        "heat": {
            "parents": ["current", "heat@t-1"],
            "gaussian": {"mean": 1, "weights": {"current": 0.1, "heat@t-1": 0.9}, "sd": 0.2},
            "initial": {"gaussian": {"mean": 20, "sd": 5}},
        },
    }
}


def healthy(slices, seed=0):
    """Records of FOLLOWING, with a load that swings widely."""
    random = np.random.default_rng(seed)
    heat = 20.0
    records = []
    for time, load in enumerate(random.uniform(0, 4, slices).tolist()):
        current = random.normal(10 + 5 * load, 0.5)
        heat = random.normal(1 + 0.1 * current + 0.9 * heat, 0.2)
        records.append({"entity": "m", "time": time, "load": load, "current": current, "heat": heat})
    return records


def test_a_reading_is_expected_and_scored_from_what_came_before_it():
    evidence = [{"reading": 0.3}, {"reading": 0.5, "load": 1.0}, {"load": 2.0}, {"reading": 1.1}]
    running = operator(drifting(), publish={"expected": True}, surprise={"memory": 1})
    records = running.process({"entity": "m", "time": t, **found} for t, found in enumerate(evidence)).posteriors
    for t, (record, found) in enumerate(zip(records, evidence, strict=True)):
        unread = {name: value for name, value in found.items() if name != "reading"}
        before = unroll(drifting(), [*evidence[:t], unread]).posterior(["reading"])["reading"]
        assert record["expected"].keys() == {"reading"}
        assert_close(record["expected"]["reading"], before | {"read": found.get("reading"), "stuck": False})
        if "reading" in found:
            square = ((found["reading"] - before["mean"]) / before["sd"]) ** 2
            assert_close(record["surprise"]["overall"], (square - 1) / 2)


def test_a_plain_sensor_is_expected_to_read_as_in_the_believed_state():
    running = operator(pump(), publish={"expected": "temperature"})
    (record,) = running.process({"entity": "m", "time": 0, "temperature": 70}).posteriors
    chances = list(record["posterior"]["health"].values())
    assert_close(record["expected"]["temperature"], {"mean": float(np.dot(chances, [60, 68, 85])), "read": 70})
    assert "stuck" not in record["expected"]["temperature"]


def test_a_sensor_that_follows_its_load_is_no_surprise_and_one_that_leaves_it_is_named():
    records = healthy(400)
    for record in records[300:]:
        record["current"] += 2
    (event,) = operator(FOLLOWING, alerts={"odd": {"when": "surprise", "raise": 2}}).process(records).alerts
    read = records[event["slice"]]
    driver = event["drivers"][0]
    assert 300 <= event["slice"] < 315
    assert (driver["sensor"], driver.get("stuck")) == ("current", None)
    assert_close(driver["expected"], {"mean": 10 + 5 * read["load"], "sd": 0.5, "read": read["current"]})


def test_a_stuck_sensor_is_called_stuck_though_its_own_past_predicts_it():
    records = [record | {"load": 0.0, "current": 10 + record["time"] % 2 / 2} for record in healthy(40)]
    for record in records:
        record["heat"] = 20.25 + 0.1 * (record["time"] % 2) * (not 10 <= record["time"] < 30)
    sections = {"alerts": {"odd": {"when": "surprise", "raise": 2}}, "publish": {"expected": "heat"}}
    output = operator(FOLLOWING, **sections).process(records)
    stuck = [record["slice"] for record in output.posteriors if record["expected"]["heat"]["stuck"] is True]
    assert stuck == list(range(17, 31))
    assert [(driver["sensor"], driver["stuck"]) for driver in output.alerts[0]["drivers"]] == [("heat", True)]


def test_a_stuck_plain_sensor_is_called_stuck():
    records = [{"entity": "m", "time": t, "temperature": 60, "vibration": 1 + t % 2 / 10} for t in range(20)]
    (event,) = operator(pump(), alerts={"odd": {"when": "surprise", "raise": 2}}).process(records).alerts
    assert event["drivers"] == [{"sensor": "temperature", "effect": pytest.approx(event["value"]), "stuck": True}]
