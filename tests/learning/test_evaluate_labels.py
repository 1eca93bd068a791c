"""Alerts of surprise, against a column of labels, for a model with no discrete variable."""

import itertools
import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import streamdbn
from streamdbn import ConfigError, EvidenceError
from streamdbn.cli.commands import app
from streamdbn.documents import as_yaml

START = 1_700_000_000 // 86_400 * 86_400
HOUR = 3600
MODEL = {
    "variables": {
        "flow": {"gaussian": {"mean": 0, "sd": 1}},
        "heat": {"parents": ["flow"], "gaussian": {"mean": 0, "weights": {"flow": 1}, "sd": 1}},
    }
}
CONFIG = {
    "model": streamdbn.build_model(MODEL),
    "time": {"slice": "1h"},
    "surprise": {"memory": 5},
    "alerts": {"unusual": {"when": "surprise", "raise": 1, "clear": 0.5}, "silent": {"when": "silent", "after": "6h"}},
}


def rig(machines, hours, seed=0):
    """Each has a fault for 30 hours in every 200, of any size."""
    random = np.random.default_rng(seed)
    hour = np.tile(np.arange(hours), machines)
    faulty = (hour % 200 >= 100) & (hour % 200 < 130)
    size = random.uniform(0, 4, len(hour) // 100 + 1).repeat(100)[: len(hour)]
    flow = random.normal(size=len(hour))
    return pl.DataFrame(
        {
            "entity": np.arange(machines).repeat(hours).astype(str),
            "time": START + HOUR * hour,
            "flow": flow,
            "heat": flow + random.normal(size=len(hour)) + faulty * size,
            "anomaly": faulty.astype(float),
        }
    )


HISTORY = rig(4, 600)


def alarms(config, history):
    """Whether the production operator has the alert on after each record."""
    operator = streamdbn.Operator(config | {"alerts": {"unusual": config["alerts"]["unusual"]}})
    events = operator.process(history.drop("anomaly").to_dicts()).alerts
    changes = {(each["entity"], each["slice"]): each["state"] == "firing" for each in events}
    firing = {}
    found = []
    for entity, time in history.select("entity", "time").rows():
        firing[entity] = changes.get((entity, time // HOUR), firing.get(entity, False))
        found.append(firing[entity])
    return np.array(found)


def unusual(history, config=CONFIG, labels="anomaly", **options):
    return streamdbn.evaluate(config, history, labels=labels, **options).scores["alerts"]["unusual"]


def test_slices_are_scored_one_by_one_with_no_point_adjustment():
    on = alarms(CONFIG, HISTORY)
    faulty = HISTORY["anomaly"].to_numpy() == 1
    precision = faulty[on].mean()
    recall = on[faulty].mean()
    found = unusual(HISTORY)
    assert found["f1"] == pytest.approx(2 * precision * recall / (precision + recall))
    assert found["detected"] == pytest.approx(recall) and found["false_share"] == pytest.approx(on[~faulty].mean())
    assert found["baseline"]["f1"] == pytest.approx(2 * faulty.mean() / (1 + faulty.mean()))
    assert found["detected"] < found["recall"], "one slice of a fault does not count for all of it"


def test_events_are_caught_and_false_alarms_are_given_for_a_month_of_healthy_running():
    on = alarms(CONFIG, HISTORY).reshape(12, 200)
    rising = np.diff(on.reshape(4, 600).astype(int), prepend=0).reshape(12, 200) == 1
    false_alarms = rising[:, :100].sum() + rising[:, 130:].sum()
    found = unusual(HISTORY)
    assert (found["events"], found["recall"]) == (12, on[:, 100:130].any(axis=1).mean())
    assert found["false_alarms"] == false_alarms > 0
    assert found["false_alarm_rate"] == pytest.approx(false_alarms / (12 * 170 / 24 / 30))


def test_without_labels_firings_are_given_for_a_month_of_running_and_an_outage_is_not_running():
    history = rig(1, 600).with_columns(pl.col("time") + (pl.col("time") >= START + 300 * HOUR) * 2000 * HOUR)
    found = unusual(history, labels=None)
    firings = sum(on for on, _ in itertools.groupby(alarms(CONFIG, history)))
    assert found["firings"] == firings > 0 and found["firing_rate"] == pytest.approx(firings / (600 / 24 / 30))


@pytest.mark.mostly_slow
@pytest.mark.parametrize(
    ("healthy", "faulty", "labels"),
    [
        (False, True, "anomaly"),
        ("no", "Yes", "anomaly"),
        (0, 21, "anomaly"),
        ("running", "leak (bad)", "anomaly=broken|leak (bad)"),
        ("broken in", "broken", "anomaly=broken"),
        ("", "1.0", "anomaly=1"),
    ],
)
def test_labels_are_read_as_people_write_them(healthy, faulty, labels, tmp_path):
    history = HISTORY.with_columns(anomaly=pl.Series([faulty if each else healthy for each in HISTORY["anomaly"]]))
    history.write_csv(tmp_path / "history.csv")
    history.write_ndjson(tmp_path / "history.jsonl")
    expected = unusual(HISTORY)
    for source in (history, tmp_path / "history.csv", tmp_path / "history.jsonl"):
        assert unusual(source, labels=labels) == expected


def test_empty_slices_between_the_readings_change_no_score():
    found = unusual(HISTORY, CONFIG | {"time": {"slice": "10m"}})
    expected = unusual(HISTORY)
    for key in ("f1", "events", "recall", "false_alarms", "false_alarm_rate"):
        assert found[key] == pytest.approx(expected[key], rel=0.01)


def test_a_slice_is_faulty_if_any_of_its_records_is():
    later = HISTORY.with_columns(pl.col("time") + 60, anomaly=0.0)
    assert unusual(pl.concat([HISTORY, later]).sort("time"))["faulty_slices"] == HISTORY["anomaly"].sum()


def test_a_reading_with_no_label_is_not_scored():
    known = pl.col("entity") != "0"
    found = unusual(HISTORY.with_columns(pl.when(known).then("anomaly")))
    expected = unusual(HISTORY.filter(known))
    for key in ("f1", "events", "false_alarms", "false_alarm_rate", "false_share"):
        assert found[key] == expected[key]


@pytest.mark.parametrize(
    ("history", "labels", "error", "message"),
    [
        (HISTORY, "anomoly", EvidenceError, "no labels in a column 'anomoly'"),
        (HISTORY, "Heat", ConfigError, "would be told the answers"),
        (HISTORY, "anomaly=", ConfigError, "Name a column"),
        (HISTORY.with_columns(pl.col("anomaly").replace(0, None)), "anomaly", EvidenceError, "anomaly=1"),
        (HISTORY.with_columns(anomaly=pl.lit("ok")), "anomaly", EvidenceError, "For other words"),
        (HISTORY, "anomaly=broken", EvidenceError, "never holds 'broken'"),
    ],
)
def test_labels_that_cannot_be_used_are_explained(history, labels, error, message):
    with pytest.raises(error, match=message):
        unusual(history, labels=labels)


def test_each_fold_of_one_machine_is_scored_by_a_model_that_never_saw_it():
    history = rig(1, 600).with_columns(pl.col("heat") + 3 * (pl.col("time") >= START + 400 * HOUR))
    config = CONFIG | {"model": {"variables": {"heat": {"gaussian": {}}}}}
    block = np.arange(600) // 200
    on = np.zeros(600, bool)
    for fold in range(3):
        model = streamdbn.fit(config, history.filter(block != fold)).model
        on[block == fold] = alarms(config | {"model": model}, history)[block == fold]
    scores = streamdbn.evaluate(config, history, labels="anomaly", folds=3).scores
    faulty = history["anomaly"].to_numpy() == 1
    assert scores["folds_of"] == "time"
    assert scores["alerts"]["unusual"]["false_share"] == pytest.approx(on[~faulty].mean()) and on[~faulty].any()
    assert scores["alerts"]["unusual"]["detected"] == pytest.approx(on[faulty].mean())


def test_the_command_names_the_baseline_and_speaks_in_days(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.yaml").write_text(as_yaml(MODEL))
    (tmp_path / "config.yaml").write_text(as_yaml(CONFIG | {"model": "model.yaml"}))
    HISTORY.write_csv("history.csv")

    def invoke(*options):
        arguments = ["evaluate", "config.yaml", "history.csv", "--labels", "anomaly", *options]
        return " ".join(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout.split())

    found = json.loads(invoke("--json"))["alerts"]["unusual"]
    printed = invoke("--html", "report.html")
    sentence = (
        f"unusual beats its baseline, an alert that is always on: F1 over slices {found['f1']:.3f} against 0.261."
    )
    for text in (printed, (tmp_path / "report.html").read_text()):
        assert sentence in text and "on 100 days of data" in text and "False alarms per machine-month" in text
