"""An alert that has fired is always resolved, and no id is used twice."""

import pytest

import streamdbn
from streamdbn.config import build_config
from streamdbn.operator.processor import Processor
from streamdbn.tracking.compiled import CompiledModel
from tests.support import models

FAILING = {"failing": {"when": "health=failed", "raise": 0.5}}
FAILS = [{"entity": "p", "time": t, "temperature": 90, "vibration": 6} for t in range(7)]
DELETE = {"entity": "p", "time": 7, "delete": True}


def operator(state=None, alerts=FAILING):
    return models.operator(models.pump(), state, alerts=alerts)


def summary(output):
    return [(each["alert"], each["state"], each["cause"]) for each in output.alerts]


@pytest.mark.parametrize("restarts", [False, True])
def test_ids_do_not_repeat_after_a_delete(restarts):
    running, ids = operator(), []
    for _ in range(3):
        ids += [each["id"] for each in running.process([*FAILS, DELETE]).alerts]
        running = operator(running.save()) if restarts else running
    assert len(ids) == len(set(ids)) == 6


def test_a_delete_leaves_a_tombstone_and_nothing_that_names_the_entity():
    running, name = operator(), "pump-of-someone"
    running.process(each | {"entity": name} for each in FAILS)
    running.take_changes()
    running.process(DELETE | {"entity": name})
    changes, _ = running.take_changes()
    assert changes.pop(name.encode()) is None
    assert [len(trace) < 70 for trace in changes.values()] == [True]
    assert name.encode() not in running.save()


def test_an_entity_that_never_had_an_alert_leaves_nothing():
    running = operator()
    running.process([{"entity": "p", "time": 0, "temperature": 60}, DELETE])
    assert running.take_changes()[0] == {}


def test_an_alert_that_is_removed_resolves_once_and_keeps_its_count():
    before = operator()
    (fired,) = before.process(FAILS).alerts
    without = operator(operator(before.save(), {}).save(), {})
    output = without.process({"entity": "other", "time": 0, "temperature": 60})
    assert summary(output) == [("failing", "resolved", "removed")]
    assert (output.alerts[0]["entity"], output.alerts[0]["slice"]) == ("p", 6)
    assert not operator(without.save(), {}).wait(1).alerts
    (again,) = operator(without.save()).process(FAILS[-1] | {"time": 7}).alerts
    assert (fired["id"][-1], again["id"][-1]) == ("1", "3")


@pytest.mark.parametrize("alerts", [FAILING, {}], ids=["kept", "removed too"])
@pytest.mark.parametrize("method", ["auto", "dummies"])
def test_a_fresh_start_resolves_what_was_firing(alerts, method):
    before = models.operator(models.pump(), alerts=FAILING, surprise=True, inference={"sectioning": method})
    before.process([*FAILS, {"entity": "well", "time": 0, "temperature": 60}])
    outdated = before.processor.compiled.descriptor
    model = streamdbn.build_model(models.pump(site={"states": ["a", "b"], "static": True, "table": [0.5, 0.5]}))
    config = build_config({"model": model, "time": {"slice": "step"}, "alerts": alerts})
    processor = Processor(CompiledModel(config, former_alerts=outdated.alerts))
    fresh = streamdbn.Operator.of_partition(processor, before.take_changes()[0], outdated)
    changes, output = fresh.take_changes()
    assert summary(output) == [("failing", "resolved", "afresh")]
    assert changes[b"p"] is changes[b"well"] is None
    assert [each["id"][-1] for each in fresh.process(FAILS).alerts] == ["3"] * len(alerts)
