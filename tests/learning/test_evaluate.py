import json
import re
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import streamdbn
from streamdbn import ConfigError, EvidenceError, StreamDBNError
from streamdbn.cli.commands import app
from streamdbn.documents import as_yaml
from streamdbn.learning.evaluate.remaining import read_remaining
from tests.learning.helpers import STEPS, columns, rows, runs_to_failure, wearing, without_numbers
from tests.support.models import pump

FORECASTS = {
    "soon": {"variable": "wear", "reaches": "failed", "within": 10},
    "life": {"variable": "wear", "until": "failed", "cap": 40},
}
WEARING = {
    "model": streamdbn.build_model(wearing()),
    "time": STEPS,
    "learn": {"ends_in": "wear=failed"},
    "forecasts": FORECASTS,
    "alerts": {"failing": {"when": "soon", "raise": 0.5, "clear": 0.25}},
}
HISTORY, LIVES = runs_to_failure(wearing(), 60, seed=0)
LEFT = LIVES[HISTORY["entity"]] - 1 - HISTORY["time"]


def published(config, history):
    return streamdbn.Operator(config).process(pl.DataFrame(history).to_dicts())


def test_forecasts_are_scored_as_the_operator_published_them():
    said = [each["forecast"] for each in published(WEARING, HISTORY).posteriors]
    soon, life = np.array([each["soon"] for each in said]), pl.DataFrame([each["life"] for each in said])
    found, true = streamdbn.evaluate(WEARING, HISTORY).scores["forecasts"], np.minimum(LEFT, 40)
    assert found["soon"]["brier"] == pytest.approx(((soon - (LEFT <= 10)) ** 2).mean())
    assert found["soon"]["accuracy"] == pytest.approx(((soon > 0.5) == (LEFT <= 10)).mean())
    assert found["soon"]["baseline"]["brier"] == pytest.approx((LEFT <= 10).var())
    assert found["life"]["rmse"] == pytest.approx(np.sqrt(((life["mean"].to_numpy() - true) ** 2).mean()))
    assert found["life"]["coverage"] == pytest.approx(((life["p05"] <= true) & (life["p95"] >= true)).mean())
    assert found["life"]["baseline"]["rmse"] == pytest.approx(true.std())


def test_labels_are_withheld_and_no_later_reading_is_used():
    model = streamdbn.build_model(pump())
    history = columns(pump(), 30, 80, 1, {"temperature": 1, "health": 0.5})
    config = {"model": model, "time": STEPS, "publish": {"variables": "health", "smooth": 3, "min_change": 0.5}}
    scores = streamdbn.evaluate(config, history).scores
    filtered = streamdbn.Engine(model, ["health"]).filter({"temperature": history["temperature"].reshape(30, 80)})
    usable = np.not_equal(history["health"], None)
    said = filtered.posterior["health"].reshape(-1, 3)[usable]
    true = np.equal.outer(np.array(history["health"])[usable], ["ok", "worn", "failed"])
    assert scores["withheld"] == ["health"] and scores["variables"]["health"]["slices"] == usable.sum()
    assert scores["variables"]["health"]["brier"] == pytest.approx(((said - true) ** 2).sum(axis=1).mean() / 2)
    assert scores["variables"]["health"]["baseline"]["accuracy"] == pytest.approx(true.mean(axis=0).max())


def test_calibration_tells_the_true_model_from_an_overconfident_one():
    history = columns(pump(), 200, 100, 2, {"temperature": 1, "health": 1})
    narrow = pump(temperature={"gaussian": {"mean": [60, 68, 85], "sd": 1}})
    ahead = {"later": {"variable": "health", "ahead": 10}}
    true, wrong = (
        streamdbn.evaluate({"model": streamdbn.build_model(spec), "time": STEPS, "forecasts": ahead}, history).scores
        for spec in (pump(), narrow)
    )
    assert true["variables"]["health"]["calibration_error"] < 0.005 < wrong["variables"]["health"]["calibration_error"]
    assert true["forecasts"]["later"]["calibration_error"] < 0.02 and true["forecasts"]["later"]["slices"] == 200 * 90


def test_remaining_lives_score_histories_that_stop_early(tmp_path):
    kept = HISTORY["time"] <= LIVES[HISTORY["entity"]] // 2
    history, left = rows(HISTORY, kept), LIVES - 1 - LIVES // 2
    last = {each["entity"]: each["forecast"]["life"]["mean"] for each in published(WEARING, history).posteriors}
    expected = np.sqrt(((np.array(list(last.values())) - np.minimum(left, 40)) ** 2).mean())
    (tmp_path / "left.txt").write_text("".join(f"{life} \n" for life in left))
    for remaining in (tmp_path / "left.txt", left, dict(reversed(list(enumerate(left))))):
        found = streamdbn.evaluate(WEARING, history, remaining=remaining).scores["forecasts"]["life"]
        assert found["last_slice"]["rmse"] == pytest.approx(expected) and found["slices"] == kept.sum()


def test_a_history_that_was_cut_short_is_scored_only_where_the_outcome_is_known():
    config = WEARING | {"learn": {"ends_in": "wear=failed", "last_cut_short": True}}
    found = streamdbn.evaluate(config, HISTORY).scores["forecasts"]
    assert (found["soon"]["slices"], found["life"]["slices"]) == ((LEFT >= 10).sum(), (LEFT >= 40).sum())


def test_histories_split_by_resets_score_as_separate_machines_do():
    joined = HISTORY | {"entity": np.zeros(len(LEFT), int), "reset": HISTORY["time"] == 0}
    config = WEARING | {"time": STEPS | {"reorder": 1}}
    assert streamdbn.evaluate(config, joined).scores == streamdbn.evaluate(config, HISTORY).scores


# The posterior follows the reading exactly, so an alert fires just where the pattern has a 1.
ECHO = {
    "variables": {
        "x": {"states": ["ok", "bad"], "table": [0.5, 0.5]},
        "y": {"parents": ["x"], "gaussian": {"mean": [0, 1], "sd": 0.25}},
    }
}


def echoed(readings, labels, **options):
    history = {"time": range(len(labels)), "y": readings, "x": [["ok", "bad"][int(each)] for each in labels]}
    config = {"model": streamdbn.build_model(ECHO), "time": STEPS, "alerts": {"a": {"when": "x=bad", "raise": 0.5}}}
    return streamdbn.evaluate(config, history, **options).scores["alerts"]["a"]


def test_an_alert_is_scored_by_its_firings_and_its_events():
    #         false     early      flap    missed    late     undecided
    firing = "0100000000111110100000000000000000000011000000001"
    labels = "0000000000001111110000000011100000011111100000000"
    found = echoed(list(map(int, firing)), labels, early=3)
    assert (found["firings"], found["false_alarms"], found["flaps"], found["events"]) == (5, 1, 1, 3)
    assert (found["precision"], found["recall"], found["lead_time"]) == (2 / 3, 2 / 3, (2 - 3) / 2)
    assert found["undecided"] == 1
    assert (
        found["baseline"]["age"] == 12 and found["baseline"]["recall"] == 1 and found["baseline"]["false_share"] > 0.5
    )


def test_being_still_on_from_an_earlier_event_is_no_warning():
    firing = "000000000111111111111111111000000000000"
    labels = "000000011111000111100011110000000000000"
    found = echoed(list(map(int, firing)), labels)
    assert (found["lead_time"], found["recall"], found["already_on"], found["false_alarms"]) == (-2, 1, 2, 0)


def test_a_firing_just_after_a_missed_event_is_late_and_no_warning_of_the_next():
    firing = "00000000011111111100000"
    labels = "00000011000011111100000"
    found = echoed(list(map(int, firing)), labels)
    assert (found["lead_time"], found["recall"], found["already_on"]) == (-3, 1 / 2, 1)


def test_an_alert_that_clears_before_the_next_event_has_not_caught_it():
    firing = "0000000111111100000000000"
    labels = "0000000111110000111100000"
    assert echoed(list(map(int, firing)), labels)["recall"] == 1 / 2


def test_a_false_alarm_that_stays_on_is_no_warning():
    found = echoed(np.minimum(np.arange(100), 1), np.arange(100) >= 90)
    assert (found["lead_time"], found["precision"], found["false_alarms"]) == (None, 0, 1)


def test_being_always_on_is_a_false_alarm_in_each_healthy_stretch():
    found = echoed(np.ones(120), np.arange(120) % 40 < 10)
    for always_on in (found, found["baseline"]):
        assert (always_on["firings"], always_on["false_alarms"], always_on["precision"]) == (1, 3, 1 / 4)
        assert (always_on["lead_time"], always_on["false_share"]) == (0, 1)


def test_there_is_no_precision_where_no_alert_could_be_wrong():
    assert echoed(np.ones(20), np.arange(20) % 4 == 3)["precision"] is None


def test_a_level_that_never_clears_is_not_suggested():
    readings = np.full(200, 0.45)  # where the posterior is 0.31
    readings[190:] = 1
    assert echoed(readings, np.arange(200) >= 190, false_alarms="1/100")["suggested"]["raise"] == 0.4


def test_calibration_errors_of_different_states_do_not_cancel():
    variables = {
        "x": {"states": ["a", "b", "c", "d"], "table": [0.25] * 4},
        "y": {"parents": ["x"], "gaussian": {"mean": [0] * 4, "sd": 1}},
    }
    config = {"model": streamdbn.build_model({"variables": variables}), "time": STEPS}
    scores = streamdbn.evaluate(config, {"time": range(20), "y": [0.5] * 20, "x": ["a"] * 20}).scores
    assert scores["variables"]["x"]["calibration_error"] == pytest.approx(0.75)


def test_the_suggested_level_is_the_loosest_within_the_budget():
    readings = np.zeros(100)
    # The posterior is 0.83 at a reading of 0.6, 0.69 at 0.55, and 0.31 at 0.45.
    readings[[10, 30, 50, 90]] = 0.6, 0.55, 0.45, 1
    suggested = {
        budget: echoed(readings, np.arange(100) == 90, false_alarms=budget)["suggested"]
        for budget in ("0/100", "1/100", "2/100")
    }
    assert [(each["raise"], each["false_alarms"]) for each in suggested.values()] == [(0.9, 0), (0.7, 1), (0.4, 2)]


def test_a_suggested_level_does_in_production_what_was_said_of_it():
    level = streamdbn.evaluate(WEARING, HISTORY, false_alarms="1/200").scores["alerts"]["failing"]["suggested"]
    rule = {"when": "soon", "raise": level["raise"], "clear": level["clear"]}
    fired = [each for each in published(WEARING | {"alerts": {"a": rule}}, HISTORY).alerts if each["state"] == "firing"]
    false = sum(LIVES[int(each["entity"])] - 1 - each["slice"] > 20 for each in fired)
    assert (level["firings"], level["false_alarms"]) == (len(fired), false) and 0 < false <= len(LEFT) / 200


def test_each_fold_is_scored_by_a_model_that_never_saw_it():
    structure = without_numbers(wearing(), keep=["rate", "wear"])
    config = WEARING | {"model": structure, "learn": {"ends_in": "wear=failed", "iterations": 2, "restarts": 1}}
    total = 0
    for fold in range(2):
        model = streamdbn.fit(config, rows(HISTORY, HISTORY["entity"] % 2 != fold)).model
        found = streamdbn.evaluate(config, rows(HISTORY, HISTORY["entity"] % 2 == fold), model=model).scores
        total += found["forecasts"]["soon"]["brier"] * found["slices"]
    assert streamdbn.evaluate(config, HISTORY, folds=2).scores["forecasts"]["soon"]["brier"] == pytest.approx(
        total / len(LEFT)
    )


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"3 \r\n\r\n4.0\r\n", [3, 4]),
        (b"\xef\xbb\xbfRUL\n3\n", [3]),
        (b'unit;left\n"pump 1";3\n', {"pump 1": 3}),
        ("a b\t3\n".encode("utf-16"), {"a b": 3}),
    ],
)
def test_remaining_lives_are_read_as_people_save_them(data, expected, tmp_path):
    (tmp_path / "left.csv").write_bytes(data)
    assert read_remaining(tmp_path / "left.csv") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,"1,069"', "line 1: the remaining life is '1,069'"),
        ("a,1\nb,1,069", "line 2: it has 3"),
        ("a 1\na 2", "'a' more"),
    ],
)
def test_remaining_lives_are_not_guessed(text, message, tmp_path):
    (tmp_path / "left.csv").write_text(text)
    with pytest.raises(EvidenceError, match=message):
        read_remaining(tmp_path / "left.csv")


@pytest.mark.parametrize(
    ("changes", "options", "error", "message"),
    [
        ({"learn": {}, "alerts": {}}, {}, EvidenceError, "nothing to score rate, wear, soon, life against"),
        ({}, {"remaining": [1, 2]}, EvidenceError, "2 remaining lives, but the history has 60"),
        ({}, {"remaining": {"p7": 2}}, EvidenceError, "'p7', which the history lacks"),
        ({}, {"remaining": [-1]}, EvidenceError, "Remaining life 1 is -1"),
        ({"learn": {}, "forecasts": {}, "alerts": {}}, {"remaining": LIVES}, ConfigError, "ends_in"),
        ({}, {"false_alarms": "0.1"}, ConfigError, "not a budget"),
        ({}, {"false_alarms": "1/30d"}, ConfigError, "Write 1/1000"),
        ({"alerts": {}}, {"false_alarms": "1/9"}, ConfigError, "no alert with levels"),
        ({}, {"folds": 1}, ConfigError, "Choose from 2"),
        ({"model": without_numbers(wearing())}, {"folds": 61}, EvidenceError, "61 folds need as many entities"),
        ({"learn": {"labels": ["ware"]}}, {}, ConfigError, "Did you mean 'wear'"),
    ],
)
def test_what_cannot_be_evaluated_is_explained(changes, options, error, message):
    with pytest.raises(error, match=message):
        streamdbn.evaluate(WEARING | changes, HISTORY, **options)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_command_gives_a_table_json_and_a_page_that_keeps_names_as_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "<script>alert(1)</script> $\\bad{$ {{7*7}}"
    config = WEARING | {"model": "model.yaml", "alerts": {name: WEARING["alerts"]["failing"]}}
    (tmp_path / "model.yaml").write_text(as_yaml(wearing() | {"name": name}))
    (tmp_path / "config.yaml").write_text(as_yaml(config))
    pl.DataFrame(HISTORY).write_csv("history.csv")

    def invoke(*options):
        return CliRunner().invoke(app, ["evaluate", "config.yaml", "history.csv", *options], catch_exceptions=False)

    rmse = json.loads(invoke("--json").stdout)["forecasts"]["life"]["rmse"]
    assert re.search(f"RMSE, slices +{rmse:.2f} ", invoke("--html", "report.html", "--false-alarms", "1/200").stdout)
    page = Page((tmp_path / "report.html").read_text())
    assert page.tags.count("img") == 4 and "script" not in page.tags and f"Alert {name}" in page.text
    assert f"{rmse:.2f}" in page.text and all(address.startswith("data:") for address in page.addresses)
    with pytest.raises(StreamDBNError, match="would be overwritten"):
        invoke("--html", "model.yaml")
