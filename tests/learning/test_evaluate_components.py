"""Each component's forecasts and alerts, against a table of events."""

import json
from collections import Counter

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import streamdbn
from streamdbn.cli.commands import app
from streamdbn.documents import as_yaml

DAY = 86_400
START = 19_000  # in days
DAYS = 300
HORIZON = 7
WINDOW = 2 * HORIZON
CHAIN = [[0.985, 0.015, 0], [0, 0.88, 0.12], [0, 0, 1]]
SENSORS = {"seal": "pressure", "bearing": "vibration"}


def part(name):
    states = ["ok", "worn", "failed"]
    return {
        name: {"states": states, "parents": [f"{name}@t-1"], "table": CHAIN, "initial": {"table": [1, 0, 0]}},
        SENSORS[name]: {"parents": ["make", name], "gaussian": {"mean": [[0, 2, 2], [1, 3, 3]], "sd": 1}},
    }


MODEL = {
    "components": {name: name for name in SENSORS},
    "variables": {"make": {"states": ["A", "B"], "static": True, "table": [0.5, 0.5]}} | part("seal") | part("bearing"),
}
CONFIG = {
    "model": streamdbn.build_model(MODEL),
    "time": {"slice": "1d"},
    "learn": {"ends_in": dict.fromkeys(SENSORS, "failed")},
    "forecasts": {f"{name}_soon": {"variable": name, "reaches": "failed", "within": HORIZON} for name in SENSORS},
    "alerts": {f"{name}_failing": {"when": f"{name}_soon", "raise": 0.3, "clear": 0.1, "hold": 2} for name in SENSORS},
}


def plant(machines):
    """Readings are at midnight, and jobs at noon. No part is renewed in its first 20 days."""
    random = np.random.default_rng(0)
    telemetry = []
    events = []
    for machine in range(machines):
        worn = dict.fromkeys(SENSORS, False)
        fitted = dict.fromkeys(SENSORS, 0)
        for day in range(DAYS):
            place = {"entity": f"p{machine}", "time": (START + day) * DAY}
            telemetry.append(place | {SENSORS[name]: random.normal(2 * worn[name] + machine % 2) for name in SENSORS})
            for name in SENSORS:
                if day - fitted[name] < 20:
                    continue
                failed = worn[name] and random.random() < 0.12
                worn[name] |= random.random() < 0.015
                if failed or random.random() < 0.015:
                    kind = "failure" if failed else "replacement"
                    events.append(place | {"time": place["time"] + DAY // 2, "component": name, "event": kind})
                    worn[name] = False
                    fitted[name] = day
    attributes = [{"entity": f"p{machine}", "make": "AB"[machine % 2]} for machine in range(machines)]
    return pl.DataFrame(telemetry), pl.DataFrame(events), pl.DataFrame(attributes)


TELEMETRY, EVENTS, ATTRIBUTES = plant(30)


@pytest.fixture(scope="module")
def report():
    return streamdbn.evaluate(CONFIG, TELEMETRY, events=EVENTS, attributes=ATTRIBUTES)


@pytest.fixture(scope="module")
def live():
    """What a worker would have published, with the jobs as resets."""
    resets = EVENTS.select("entity", "time", reset="component").to_dicts()
    records = TELEMETRY.join(ATTRIBUTES, on="entity").to_dicts() + resets
    return streamdbn.Operator(CONFIG).process(sorted(records, key=lambda record: record["time"]))


def jobs(component):
    """By entity: the day of each and whether the part had failed, and last the day after the data."""
    found = {entity: [] for entity in ATTRIBUTES["entity"]}
    for entity, time, _, kind in EVENTS.filter(component=component).rows():
        found[entity].append((time // DAY, kind == "failure"))
    return {entity: [*own, (START + DAYS, False)] for entity, own in found.items()}


@pytest.mark.parametrize("component", SENSORS)
def test_a_forecast_is_scored_life_by_life_as_far_as_its_outcome_is_known(component, report, live):
    ends = jobs(component)
    said = {(each["entity"], each["slice"]): each["forecast"][f"{component}_soon"] for each in live.posteriors}
    errors = []
    for (entity, day), chance in said.items():
        end, failed = next(job for job in ends[entity] if job[0] > day)
        left = end - 1 - day
        if failed or left >= HORIZON:
            errors.append((chance - (failed and left <= HORIZON)) ** 2)
    found = report.scores["forecasts"][f"{component}_soon"]
    assert found["slices"] == len(errors) < len(said) and found["brier"] == pytest.approx(np.mean(errors))


@pytest.mark.parametrize("component", SENSORS)
def test_the_share_of_failures_with_three_days_of_warning_is_that_of_the_live_alerts(component, report, live):
    changes = {
        (each["entity"], each["slice"]): each["state"] for each in live.alerts if each["alert"].startswith(component)
    }

    def is_on(entity, day):
        states = [changes[entity, earlier] for earlier in range(START, day + 1) if (entity, earlier) in changes]
        return states[-1:] == ["firing"]

    def was_warned(entity, day):
        window = range(day - 1 - WINDOW, day)
        caught = is_on(entity, day - 1) or any(changes.get((entity, each)) == "firing" for each in window)
        return caught and any(is_on(entity, each) for each in window if day - each >= 3)

    failures = [(entity, day) for entity, own in jobs(component).items() for day, failed in own if failed]
    warned = [was_warned(entity, day) for entity, day in failures]
    found = report.scores["alerts"][f"{component}_failing"]
    assert (found["component"], found["events"]) == (component, len(failures))
    assert 0 < found["warned"]["3d"] == np.mean(warned) < found["warned"]["1d"]
    assert f"warned of {sum(warned)} of {len(failures)} {component} failures" in " ".join(str(report).split())


@pytest.mark.parametrize("component", SENSORS)
def test_a_firing_on_a_part_that_is_then_replaced_is_neither_true_nor_false(component, report, live):
    ends = jobs(component)
    outcomes = Counter()
    for each in live.alerts:
        if each["alert"].startswith(component) and each["state"] == "firing":
            end, failed = next(job for job in ends[each["entity"]] if job[0] >= each["slice"])
            left = end - 1 - each["slice"]
            if failed:
                outcomes["true" if left <= WINDOW else "false"] += 1
            else:
                outcomes["undecided" if left < WINDOW else "false"] += 1
    found = report.scores["alerts"][f"{component}_failing"]
    assert (found["firings"], found["true_firings"]) == (outcomes.total(), outcomes["true"])
    assert found["undecided"] == outcomes["undecided"] > 0
    assert found["false_alarms"] == outcomes["false"] > 0, "clearing after a renewal is no false alarm"
    assert found["false_alarm_rate"] == pytest.approx(outcomes["false"] / (30 * DAYS / 30))


def test_attributes_are_not_withheld(report):
    assert "make" not in report.scores["withheld"]


def test_with_no_events_nothing_is_taken_for_a_false_alarm(caplog):
    scores = streamdbn.evaluate(CONFIG, TELEMETRY.filter(entity="p0")).scores
    assert "false_alarms" not in scores["alerts"]["seal_failing"] and "--events" in caplog.text


def test_an_outage_cuts_a_life_short():
    day = pl.col("time") // DAY - START
    telemetry = TELEMETRY.filter(entity="p0").filter((day < 100) | (day >= 200))
    config = CONFIG | {"time": {"slice": "1d", "max_gap": "30d"}}
    events = pl.DataFrame({"entity": ["p0"], "time": [(START + 250) * DAY], "component": "seal", "event": "failure"})
    found = streamdbn.evaluate(config, telemetry, events=events).scores["forecasts"]
    assert (found["seal_soon"]["slices"], found["bearing_soon"]["slices"]) == (200 - 2 * HORIZON, 200 - 2 * HORIZON)


@pytest.mark.slow
def test_the_commands_take_the_tables_in_a_plants_own_words(tmp_path, monkeypatch, report):
    monkeypatch.chdir(tmp_path)
    guess = {name: entry | {"learn": True} for name, entry in MODEL["variables"].items()}
    (tmp_path / "model.yaml").write_text(as_yaml(MODEL | {"variables": guess}))
    learn = CONFIG["learn"] | {"iterations": 2, "restarts": 1}
    (tmp_path / "config.yaml").write_text(as_yaml(CONFIG | {"model": "model.yaml", "learn": learn}))
    TELEMETRY.write_csv("telemetry.csv")
    EVENTS.with_columns(pl.col("event").replace("failure", "CM")).rename({"time": "Closed"}).write_csv("jobs.csv")
    ATTRIBUTES.rename({"entity": "Tag"}).write_csv("assets.csv")
    tables = "--events jobs.csv --events-column time=Closed --events-label CM=failure"
    tables += " --attributes assets.csv --attributes-column entity=Tag"

    def invoke(command, options):
        arguments = f"{command} config.yaml telemetry.csv {tables} {options}".split()
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    invoke("fit", "-o new.yaml")
    scores = json.loads(invoke("evaluate", "--model new.yaml --against model.yaml --json"))
    assert scores["against"]["alerts"] == report.scores["alerts"] != scores["alerts"]
    folded = json.loads(invoke("evaluate", "--folds 2 --json"))
    assert folded["alerts"]["seal_failing"]["events"] == report.scores["alerts"]["seal_failing"]["events"]
