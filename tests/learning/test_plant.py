"""`init --events`, judged on machines that it has not seen."""

import json
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import yaml

from tests.support import plants
from tests.support.places import ROOT

pytestmark = pytest.mark.slow
NOTICE = timedelta(days=3)


def run(*arguments):
    return subprocess.run([sys.executable, "-m", "streamdbn", *map(str, arguments)], capture_output=True, text=True)


def with_tables(plant, folder):
    folder.mkdir()
    telemetry, events, attributes = plant.save(folder)
    return [telemetry, "--events", events, "--attributes", attributes]


def init(plant, folder, horizon="14d", status=0):
    result = run("init", *with_tables(plant, folder / "seen"), "-o", folder / "plant", "--horizon", horizon)
    assert result.returncode == status, result.stderr
    return " ".join((result.stdout + result.stderr).split())


def parents_in(folder):
    variables = yaml.safe_load((folder / "plant/model.yaml").read_text())["variables"]
    return {name: set(entry.get("parents", [])) for name, entry in variables.items()}


def alerts_on(plant, folder):
    outputs = ["-o", folder / "posteriors.parquet", "--alerts", folder / "alerts.jsonl"]
    result = run("replay", folder / "plant/config.yaml", *with_tables(plant, folder / "unseen"), *outputs)
    assert result.returncode == 0, result.stderr
    assert " 0 rejected" in result.stderr
    events = map(json.loads, (folder / "alerts.jsonl").read_text().splitlines())
    return [event | {"time": datetime.fromisoformat(event["time"])} for event in events]


def assert_warns(plant, alerts, component, is_wearing, name=None):
    """Of 90% of failures, by being on three days before; and 90% of its firings are right."""
    own = [event for event in alerts if event["alert"] == (name or f"{component}_failing")]
    warned = []
    for entity, time, *_ in plant.events.filter(component=component, event="failure").iter_rows():
        states = [event["state"] for event in own if event["entity"] == entity and event["time"] <= time - NOTICE]
        warned.append(states[-1:] == ["firing"])
    right = [is_wearing(event["entity"], component, event["time"]) for event in own if event["state"] == "firing"]
    print(f"{component}: warned of {sum(warned)} of {len(warned)}; {sum(right)} of {len(right)} firings were right")
    assert len(warned) >= 10
    assert np.mean(warned) >= 0.9
    assert np.mean(right) >= 0.9


def truly_wearing(plant):
    def is_wearing(entity, component, time):
        wear = plant.wear[entity, component][(time - plants.START) // timedelta(hours=plant.hours)]
        return wear > (0.25 if component == "filter" else 0)

    return is_wearing


def test_each_of_a_pumps_components_is_warned_of(tmp_path):
    names = ["telemetry.csv.gz", "events.csv", "attributes.csv"]
    pumps = plants.Plant(
        *(pl.read_csv(ROOT / "tests/data/plant" / name, try_parse_dates=True) for name in names), {}, 24
    )
    entities = pumps.attributes["entity"].to_list()
    init(pumps.of(entities[:100]), tmp_path)
    unseen = pumps.of(entities[100:])

    def ends_within_six_weeks(entity, component, time):
        """The pumps' true wear is not known. A life that is cut short so soon gets the benefit of the doubt."""
        later = unseen.events.filter(pl.col("time") > time, entity=entity, component=component)["time"]
        return (later.min() or unseen.telemetry["time"].max()) - time < timedelta(weeks=6)

    alerts = alerts_on(unseen, tmp_path)
    for component in ("bearing", "seal"):
        assert_warns(unseen, alerts, component, ends_within_six_weeks)
    forecasts = yaml.safe_load((tmp_path / "plant/config.yaml").read_text())["forecasts"]
    assert forecasts.keys() == {"bearing_life", "bearing_fails_soon", "seal_life", "seal_fails_soon"}


def test_parts_that_share_sensors_are_told_apart(tmp_path):
    init(plants.simulate(plants.Design(), seed=11), tmp_path, "10d")
    parents = parents_in(tmp_path)
    for sensor, (_, _, on_ambient, _, effects) in plants.SENSORS.items():
        shown = {name.removesuffix("_wear") for name in parents[sensor] if name.endswith("_wear")}
        assert shown == effects.keys()
        assert "speed" in parents[sensor]
        assert ("ambient" in parents[sensor]) == bool(on_ambient)
    assert "site" in parents["filter_wear"]
    assert parents.keys().isdisjoint({"paint", "bay"})
    unseen = plants.simulate(plants.Design(), seed=12)
    alerts = alerts_on(unseen, tmp_path)
    for component in ("valve", "filter", "belt"):
        assert_warns(unseen, alerts, component, truly_wearing(unseen))


def awkward(plant):
    """Its speed has a name that says nothing, its noise is slow, and it is switched off now and then."""
    off = pl.col("time").dt.ordinal_day() % 9 == 0
    stopped = [pl.when(off).then(0).otherwise(name).alias(name) for name in ("rumble", "amps")]
    state = pl.when(off).then(pl.lit("off")).otherwise(pl.lit("on"))
    plant.telemetry = plant.telemetry.with_columns(*stopped, state=state).rename({"speed": "x1"})
    return plant


def test_an_unnamed_condition_an_off_state_and_a_table_with_no_components(tmp_path):
    design = plants.Design(machines=40, parts=("belt",), memory=0.6)
    seen = awkward(plants.simulate(design, seed=13))
    seen.events = seen.events.drop("component")
    init(seen, tmp_path)
    assert parents_in(tmp_path)["amps"] == {"state", "machine_wear", "x1", "amps_offset"}
    unseen = awkward(plants.simulate(design, seed=14))
    told = plants.Plant(unseen.telemetry, unseen.events.drop("component"), unseen.attributes, {}, unseen.hours)
    assert_warns(unseen, alerts_on(told, tmp_path), "belt", truly_wearing(unseen), name="failing")


def test_a_part_that_no_sensor_shows_is_said_to_be_so_and_raises_nothing(tmp_path):
    sensors = {name: plants.SENSORS[name] for name in ("rumble", "oil")}
    design = plants.Design(machines=25, parts=("belt", "valve"), sensors=sensors)
    plant = plants.simulate(design, seed=15)
    rare = pl.DataFrame([(*plant.events.row(0)[:2], "Fan guard", "replacement")], plant.events.schema, orient="row")
    plant.events = pl.concat([plant.events, rare])
    said = init(plant, tmp_path)
    assert said.count("No sensor shows its wear") == 2
    assert {"belt_failing"} == {each["alert"] for each in alerts_on(plant, tmp_path) if "failing" in each["alert"]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.lit("replacement").alias("event"), "has no failure within the telemetry"),
        (pl.col("entity").reverse(), "No sensor moves before a failure of belt"),
    ],
)
def test_no_model_is_written_that_could_warn_of_nothing(tmp_path, change, message):
    plant = plants.simulate(plants.Design(machines=20, parts=("belt",)), seed=16)
    plant.events = plant.events.with_columns(change)
    assert message in init(plant, tmp_path, status=2)
    assert not (tmp_path / "plant/model.yaml").exists()
