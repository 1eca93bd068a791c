"""Scoring only the end of a history, and one model against another."""

import copy
import re
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from scipy import stats

import streamdbn
from streamdbn import ConfigError, EvidenceError
from streamdbn.documents import as_yaml
from streamdbn.learning.evaluate.comparison import Measure, compare
from tests.learning.helpers import STEPS, rows, runs_to_failure, wearing
from tests.support.places import ROOT

DAY = 86_400
START = 19_000  # in days
WEARING = {
    "model": streamdbn.build_model(wearing()),
    "time": STEPS,
    "learn": {"ends_in": "wear=failed"},
    "forecasts": {"soon": {"variable": "wear", "reaches": "failed", "within": 10}},
    "alerts": {"failing": {"when": "soon", "raise": 0.5, "clear": 0.25}},
}
HISTORY, LIVES = runs_to_failure(wearing(), 60, seed=0)
LEFT = LIVES[HISTORY["entity"]] - 1 - HISTORY["time"]


def operated(config, history):
    return streamdbn.Operator(config).process(pl.DataFrame(history).to_dicts())


def losses(model):
    said = np.array([each["forecast"]["soon"] for each in operated(WEARING | {"model": model}, HISTORY).posteriors])
    return (said - (LEFT <= 10)) ** 2


def blurred():
    """It makes little of the readings."""
    spec = wearing()
    spec["variables"]["heat"]["gaussian"]["sd"] = 30
    return streamdbn.build_model(spec)


def test_since_scores_the_later_slices_with_all_that_came_before_them_known():
    later = HISTORY["time"] >= 30
    scores = streamdbn.evaluate(WEARING, HISTORY, since=30).scores
    cold = streamdbn.evaluate(WEARING, rows(HISTORY, later)).scores
    assert scores["slices"] == later.sum() and scores["histories"] == (LIVES > 30).sum()
    assert scores["forecasts"]["soon"]["brier"] == pytest.approx(losses(WEARING["model"])[later].mean())
    assert scores["forecasts"]["soon"]["brier"] != pytest.approx(cold["forecasts"]["soon"]["brier"])


def test_a_failure_after_since_keeps_a_warning_from_before_it():
    fired = [each for each in operated(WEARING, HISTORY).alerts if each["state"] == "firing"]
    notices = [(int(each["entity"]), LIVES[int(each["entity"])] - 1 - each["slice"]) for each in fired]
    leads = {entity: notice for entity, notice in reversed(notices) if notice <= 20 and LIVES[entity] > 30}
    found = streamdbn.evaluate(WEARING, HISTORY, since=30).scores["alerts"]["failing"]
    assert (found["events"], found["firings"]) == ((LIVES > 30).sum(), sum(each["slice"] >= 30 for each in fired))
    assert found["lead_time"] == np.median(list(leads.values()))
    assert any(LIVES[entity] - 1 - lead < 30 for entity, lead in leads.items())


def test_since_is_a_date_a_time_or_the_length_of_the_end():
    config = WEARING | {"time": {"slice": "1d"}}
    history = HISTORY | {"time": (START + HISTORY["time"]) * DAY}
    moment = datetime.fromtimestamp((START + 30) * DAY, UTC)
    for since in (moment, moment.date(), f"{moment:%Y-%m-%d}T09:00Z", f"{LIVES.max() - 30}d"):
        scores = streamdbn.evaluate(config, history, since=since).scores
        assert (scores["slices"], scores["since"]) == ((HISTORY["time"] >= 30).sum(), f"{moment:%Y-%m-%d}T00:00:00Z")
    with pytest.raises(ConfigError, match="Write a date"):
        streamdbn.evaluate(config, history, since="last month")
    with pytest.raises(EvidenceError, match="the history ends at 2022"):
        streamdbn.evaluate(config, history, since="2026-01-01")


def test_two_models_are_compared_machine_by_machine():
    report = streamdbn.evaluate(WEARING, HISTORY, against=blurred())
    against = report.scores["against"]
    found = against["comparisons"][0]
    differences = losses(WEARING["model"]) - losses(blurred())
    # The textbook error of a mean over clusters. The forecast and the alert share the risk.
    residuals = np.bincount(HISTORY["entity"], differences - differences.mean())
    margin = stats.t.ppf(1 - 0.05 / 2 / 2, 59) * np.sqrt((residuals**2).sum() * 60 / 59) / len(LEFT)
    assert (found["name"], found["measure"], against["resampled"]) == ("soon", "brier", "machines")
    assert found["difference"] == pytest.approx(differences.mean())
    assert found["interval"][1] - found["difference"] == pytest.approx(margin, rel=0.1)
    assert against["verdict"] == "better" and report.verdict.startswith(f"This model is better than {blurred().label}")
    assert against["alerts"] == streamdbn.evaluate(WEARING, HISTORY, model=blurred()).scores["alerts"]


def test_the_verdict_turns_round_with_the_models():
    scores = streamdbn.evaluate(WEARING, HISTORY, model=blurred(), against=WEARING["model"]).scores
    assert scores["against"]["verdict"] == "worse"


def test_a_model_is_no_better_than_itself():
    report = streamdbn.evaluate(WEARING, HISTORY, against=WEARING["model"])
    assert report.scores["against"]["verdict"] == "unclear" and "scores the same" in report.verdict


@pytest.mark.parametrize("groups", [8, 40])
def test_equally_good_answers_are_seldom_told_apart(groups):
    random = np.random.default_rng(0)
    sizes = random.integers(50, 150, groups).astype(float)

    def answers():
        return Measure("brier", sizes * random.gamma(4, size=groups), sizes, higher_is_better=False)

    verdicts = [compare(answers(), answers())["verdict"] for _ in range(200)]
    assert 0.01 <= 1 - verdicts.count("unclear") / 200 <= 0.09


def test_four_failures_settle_nothing():
    events = np.r_[np.ones(4), np.zeros(96)]
    found = compare(Measure("warned", events, events, True), Measure("warned", 0 * events, events, True))
    assert (found["difference"], found["interval"], found["verdict"]) == (1, None, "unclear")


def test_where_nothing_failed_a_model_that_never_warns_does_not_win():
    config = WEARING | {"learn": {"ends_in": "wear=failed", "last_cut_short": True}}
    blind = streamdbn.build_model(wearing(moves=(1e-9, 1e-9)))
    report = streamdbn.evaluate(config, HISTORY, model=blind, against=WEARING["model"])
    verdicts = {each["measure"]: each["verdict"] for each in report.scores["against"]["comparisons"]}
    assert verdicts["brier"] == "better" and report.scores["against"]["verdict"] == "worse"
    assert report.scores["forecasts"]["soon"]["baseline"]["comparison"] is None


def normal(sd, **keys):
    return {"variables": {"flow": {"gaussian": {"mean": 0, "sd": sd}, **keys}}}


FLOW = {"time": np.arange(2000), "flow": np.random.default_rng(0).normal(size=2000)}
HEALTHY = {"model": streamdbn.build_model(normal(1)), "time": STEPS, "alerts": {"a": {"when": "surprise", "raise": 1}}}


def test_with_no_truth_one_machines_models_are_compared_by_the_likelihood_of_the_same_readings():
    other = streamdbn.build_model(normal(1.5, valid=[-2, 2]))
    report = streamdbn.evaluate(HEALTHY, FLOW, against=other)
    (found,) = report.scores["against"]["comparisons"]
    read = FLOW["flow"][np.abs(FLOW["flow"]) <= 2]
    assert found["value"] == pytest.approx(stats.norm.logpdf(read).mean())
    assert found["other"] == pytest.approx(stats.norm.logpdf(read, scale=1.5).mean())
    assert report.scores["against"]["resampled"] == "blocks of time" and "better" in report.verdict
    assert "resampling 20 blocks of time" in report.html()


def test_the_likelihoods_of_different_sensors_are_not_compared():
    spec = normal(1)
    spec["variables"]["heat"] = {"gaussian": {"mean": 0, "sd": 1}}
    with pytest.raises(EvidenceError, match="They read different sensors"):
        streamdbn.evaluate(HEALTHY, FLOW, against=streamdbn.build_model(spec))


def test_another_config_runs_with_its_own_levels_and_only_the_same_questions_are_compared(tmp_path):
    other = copy.deepcopy(WEARING | {"model": "model.yaml"})
    other["forecasts"]["soon"]["within"] = 3
    other["alerts"]["failing"] |= {"raise": 0.999, "clear": 0.999}
    (tmp_path / "model.yaml").write_text(as_yaml(wearing()))
    (tmp_path / "old.yaml").write_text(as_yaml(other))
    against = streamdbn.evaluate(WEARING, HISTORY, against=tmp_path / "old.yaml").scores["against"]
    alone = streamdbn.evaluate(tmp_path / "old.yaml", HISTORY).scores
    assert against["forecasts"] == {}
    assert against["alerts"]["failing"]["firings"] == alone["alerts"]["failing"]["firings"]

    (tmp_path / "old.yaml").write_text(as_yaml(other | {"time": {"slice": "1h"}}))
    with pytest.raises(ConfigError, match="other slices"):
        streamdbn.evaluate(WEARING, HISTORY, against=tmp_path / "old.yaml")


def test_the_pages_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    life = {"life": {"variable": "wear", "until": "failed", "cap": "20d"}}
    config = WEARING | {"model": "new.yaml", "time": {"slice": "1d"}, "forecasts": life, "alerts": {}}
    (tmp_path / "pump.yaml").write_text(as_yaml(config))
    (tmp_path / "new.yaml").write_text(as_yaml(wearing()))
    (tmp_path / "old.model.yaml").write_text(as_yaml(wearing(moves=(0.5, 0.9))))
    pl.DataFrame(HISTORY | {"time": (START - LEFT) * DAY}).write_csv("later.csv")
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/evaluating.md").read_text(), re.DOTALL)[1], {})
    assert re.fullmatch(r"This model is better than \S+ for life.\n[\d.]+ better\n", capsys.readouterr().out)
