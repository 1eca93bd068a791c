"""The model and the alert that `init` sets up, on simulated pumps whose faults are put in by the test."""

import copy

import numpy as np
import polars as pl
import pytest

import streamdbn
from streamdbn.learning.select.verdict import verdict_on
from tests.support.telemetry import SENSORS, Plant, Pumps, changed, wandering

FLEETS = {
    "alike": (Pumps(), 6, 1500),
    "one machine": (Pumps(), 1, 4000),
    "differing": (Pumps(differ=10), 8, 1000),
    "with missing cells": (Pumps(differ=10, missing=0.2), 8, 1000),
    "that stop": (Pumps(stops=True), 4, 2500),
}
QUICK = {"alike", "differing"}


@pytest.fixture(scope="module")
def fleets(tmp_path_factory):
    made = {}

    def plant(name):
        pumps, machines, slices = FLEETS[name]
        if name not in made:
            made[name] = Plant(tmp_path_factory.mktemp("plant"), pumps.fleet(machines, slices))
        return made[name], pumps.one("new", 2000, seed=99)

    return plant


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in FLEETS])
def test_a_new_machine_is_quiet_in_health_and_each_kind_of_fault_is_caught(fleets, name):
    plant, machine = fleets(name)
    assert plant.firing(machine).mean() < 0.01
    assert plant.firing(changed(machine, "current", 10, 1000, 1002))[1000:1003].any()
    assert plant.firing(changed(machine, "vibration", 1.5, 1000))[1200:].mean() > 0.9
    assert plant.firing(changed(machine, "heat", np.linspace(0, 6, 1000), 1000))[1700:].mean() > 0.9
    stepped = changed(machine, "flow", 5, 1000)
    assert plant.firing(stepped)[1020:].mean() > 0.95
    assert plant.events(stepped)[-1]["drivers"][0]["sensor"] == "flow"


def test_the_structure_and_weights_are_those_of_the_simulation(fleets):
    plant, _ = fleets("alike")
    assert {name: plant.parents(name) for name in SENSORS} == {
        "flow": ["load", "load@t-1", "flow@t-1"],
        "current": ["load"],
        "heat": ["load", "load@t-1", "heat@t-1"],
        "vibration": [],
    }
    heat = plant.setup.recipe.model["variables"]["heat"]["gaussian"]
    assert heat["weights"] == pytest.approx({"load": 20, "load@t-1": -16, "heat@t-1": 0.8}, rel=0.05)
    assert heat["sd"] == pytest.approx(0.6, rel=0.03)
    assert "No level drifts" in plant.said


def test_a_load_that_was_never_seen_is_no_fault(fleets):
    plant, machine = fleets("alike")
    for sensor, change in {"load": 1, "flow": 60, "current": 40, "heat": 20}.items():
        machine = changed(machine, sensor, change, 1000)
    assert not plant.events(machine)


def test_only_a_fleet_of_like_machines_can_tell_that_one_is_wrong_from_its_first_reading(fleets):
    alike, machine = fleets("alike")
    assert alike.firing(changed(machine, "vibration", 4, 0))[10:].all()
    assert not fleets("differing")[0].events(changed(machine, "vibration", 4, 0))


def test_the_files_do_not_grow_with_the_fleet(fleets):
    plant, _ = fleets("differing")
    assert all("p3" not in (plant.folder / name).read_text() for name in ("model.yaml", "config.yaml"))


@pytest.mark.parametrize("name", ["alike", "differing"])
def test_a_reset_accepts_a_change(fleets, name):
    plant, machine = fleets(name)
    machine = changed(machine, "heat", 12, 500).with_columns(reset=pl.int_range(pl.len()) == 1000)
    firing = plant.firing(machine)
    assert firing[505:1000].all() and not firing[1000:].any()


@pytest.mark.slow
def test_an_off_state_is_found(fleets):
    plant, _ = fleets("that stop")
    assert plant.config.model.variables["mode"].states == ("off", "on")


@pytest.mark.slow
def test_a_few_faults_in_the_history_are_named_and_do_not_blind_the_alert(tmp_path):
    history = Pumps().fleet(4, 3000)
    for start in (1000, 4500, 7000, 10_000):
        history = changed(history, "flow", 15, start, start + 200)
    plant = Plant(tmp_path, history)
    assert [firing.event.entity for firing in plant.setup.unusual if plant.setup.is_suspect(firing)] == [
        *("p0", "p1", "p2", "p3")
    ]
    assert "If the 4 other alarms there showed no real fault" in verdict_on(plant.setup).text
    assert plant.setup.recipe.model["variables"]["flow"]["gaussian"]["sd"] == pytest.approx(0.87, rel=0.05)
    assert plant.firing(changed(Pumps().one("new", 1000, 99), "flow", 3, 500))[550:].mean() > 0.95


@pytest.mark.slow
def test_a_level_that_drifts_is_found_and_raises_no_alert(tmp_path):
    machine = Pumps().one("p", 8000, 0)
    machine = changed(machine, "vibration", 0.05 * np.random.default_rng(1).normal(size=8000).cumsum(), 0)
    plant = Plant(tmp_path, machine[:4000])
    assert plant.setup.errors.drifting == {"vibration"}
    assert plant.firing(machine[4000:]).mean() < 0.01
    assert plant.firing(changed(machine[4000:], "vibration", 10, 2000))[2000:2400].all()


def test_sensors_that_share_an_unseen_cause_catch_a_fault_within_their_range(tmp_path):
    history = Pumps().one("p", 3000, 0).drop("load")
    plant = Plant(tmp_path, history)
    # The flow's own standard deviation is 9.
    assert plant.firing(changed(Pumps().one("new", 1000, 1).drop("load"), "flow", 6, 500))[550:].mean() > 0.9


@pytest.mark.slow
def test_the_false_alarms_that_are_promised_hold_on_new_machines(tmp_path):
    def bursty(seed):
        rng = np.random.default_rng(seed)
        fleet = Pumps().fleet(10, 3000, seed)
        bursts = rng.normal(size=len(fleet)) * np.exp(0.7 * wandering(rng, len(fleet), 0.9))
        return changed(fleet, "vibration", bursts, 0)

    plant = Plant(tmp_path, bursty(0), false_alarms="1/2d", all_healthy=True)
    allowed = 30_000 / (2 * 1440)
    assert allowed / 2 <= plant.setup.false_alarms <= allowed
    firings = sum(event["state"] == "firing" for event in plant.events(bursty(1)))
    assert allowed / 3 <= firings <= 2 * allowed


@pytest.mark.slow
@pytest.mark.parametrize("name", ["differing", "that stop"])
def test_the_model_can_be_fitted_again(fleets, name):
    plant, machine = fleets(name)
    fitted = streamdbn.fit(plant.folder / "config.yaml", plant.folder / "history.csv")
    refitted = copy.copy(plant)
    fitted.save(plant.folder / "refitted.yaml")
    text = (plant.folder / "config.yaml").read_text().replace("model: model.yaml", "model: refitted.yaml")
    (plant.folder / "next.yaml").write_text(text)
    refitted.config = streamdbn.load_config(plant.folder / "next.yaml")
    assert refitted.config.model.label != plant.config.model.label
    assert refitted.firing(machine).mean() < 0.01
    assert refitted.firing(changed(machine, "flow", 5, 1000))[1020:].mean() > 0.95
