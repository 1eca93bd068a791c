import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import streamdbn
from streamdbn import ConfigError, EvidenceError, ModelError, StreamDBNError
from streamdbn.cli.commands import app
from streamdbn.documents import as_yaml
from streamdbn.model import StudentT
from tests.learning.helpers import columns, fit, without_numbers
from tests.support.models import pump

HISTORY = columns(pump(), 20, 60, seed=0)


def blank(**changes):
    structure = without_numbers(pump())
    for name, entry in changes.items():
        structure["variables"][name] = entry
    return structure


def test_given_numbers_and_zeros_are_kept():
    health = pump()["variables"]["health"] | {"learn": True}
    vibration = {"parents": ["health"], "student_t": {"df": 5.123456789, "mean": [1, 2.5, 6.000000001]}}
    found = fit(blank(duty=pump()["variables"]["duty"], health=health, vibration=vibration), HISTORY).model.variables
    table, given = found["health"].distributions[1].probabilities, np.array(health["table"])
    assert ((table == 0) == (given == 0)).all() and not np.allclose(table, given, atol=1e-3)
    assert found["duty"].distributions[0].probabilities.tolist() == [0.7, 0.3]
    assert found["health"].distributions[0].probabilities.tolist() == [0.98, 0.02, 0]
    distribution = found["vibration"].distributions[0]
    assert (
        distribution.mean.tolist() == [1, 2.5, 6.000000001]
        and (distribution.df == 5.123456789).all()
        and np.ptp(distribution.scale) > 0
    )


def test_a_state_that_was_never_seen_stays_possible_and_is_named():
    spec = {"variables": {"x": {"states": ["a", "b", "c"], "parents": ["x@t-1"]}, "y": {"parents": ["x"]}}}
    fitted = fit(spec, {"time": range(40), "x": ["a", "a", "b", "b"] * 10, "y": np.arange(40) % 4 + np.arange(40) / 99})
    table = fitted.model.variables["x"].distributions[1].probabilities
    np.testing.assert_allclose(table[0], np.array([10 + 1 / 3, 10 + 1 / 3, 1 / 3]) / 21, rtol=1e-6)
    assert [note.partition(" in this")[0] for note in fitted.notes] == ["x is never c"]
    assert isinstance(fitted.model.variables["y"].distributions[0], StudentT)


@pytest.mark.parametrize("entry", [{}, {"gaussian": {}}, {"feature": {"baseline": 5}}])
def test_a_constant_sensor_is_named_and_moves_no_posterior(entry):
    fitted = fit(blank(volts={"parents": ["health"], **entry}), HISTORY | {"volts": [518.67] * 1200}, iterations=3)
    engine, readings = streamdbn.Engine(fitted.model), {"vibration": [[1.0, 3.0]]}
    assert "volts never change" in fitted.notes[0]
    with_it = engine.filter(readings | {"volts": [[518.67, 530]]}).posterior["health"]
    np.testing.assert_allclose(with_it, engine.filter(readings).posterior["health"], atol=1e-9)


def test_a_sensor_that_rests_on_one_value_keeps_a_usable_scale():
    light = np.where(np.arange(600) // 50 % 3, 0, 400 + np.arange(600) % 41)
    spec = {"variables": {"x": {"states": 2, "parents": ["x@t-1"]}, "light": {"parents": ["x"]}}}
    distribution = fit(spec, {"time": range(600), "light": light}).model.variables["light"].distributions[0]
    assert distribution.mean == pytest.approx([0, 420], abs=2) and distribution.scale[0] >= 0.5


def test_wild_readings_do_not_drag_the_numbers():
    spec = blank(health=pump()["variables"]["health"], temperature={"parents": ["health"]})
    spiked = HISTORY | {"temperature": np.where(np.arange(1200) % 97 == 5, 9e9, HISTORY["temperature"])}
    np.testing.assert_allclose(
        fit(spec, spiked).model.variables["temperature"].distributions[0].mean, [60, 68, 85], atol=2
    )


@pytest.mark.parametrize("density", [{}, {"student_t": {"mean": 0, "scale": 1, "df": 4}}])
def test_a_learned_range_keeps_a_wild_reading_out_of_the_baseline(density):
    spec = {"variables": {"y": {"valid": "learn", "feature": {"baseline": 5}, **density}}}
    readings = np.r_[100.0 + np.arange(50) * 37 % 50, 150, 888.8][np.r_[0, 51, 1:51]]
    fitted = fit(spec, {"time": range(52), "y": readings})
    assert fitted.model.variables["y"].valid == pytest.approx((52, 199), abs=0.2) and "1 of y" in fitted.notes[0]
    assert np.nanmax(np.abs(streamdbn.Engine(fitted.model).features({"y": readings[None]})["y"])) < 50
    assert abs(fitted.model.variables["y"].distributions[0].mean) < 10
    with pytest.raises(ModelError, match="streamdbn fit"):
        streamdbn.build_model(spec)


def test_a_wild_reading_under_a_gaussian_is_named():
    spiked = HISTORY | {"temperature": np.r_[8888.8, HISTORY["temperature"][1:]]}
    assert "temperature sometimes reads" in fit(blank(), spiked, iterations=1, restarts=1).notes[0]


def test_a_static_variable_is_learned_from_a_label_in_any_slice():
    spec = {"variables": {"site": {"states": ["north", "south"], "static": True}, "y": {}}}
    found = fit(spec, {"time": range(3), "y": [1, 2, 4], "site": [None, None, "north"]}).model.variables["site"]
    assert found.distributions[0].probabilities.tolist() == [0.75, 0.25]


def test_progress_only_rises_and_ends_when_the_fit_does():
    shares = []
    streamdbn.fit({"model": blank(), "time": {"slice": "step"}, "learn": {"tolerance": 1e-5}}, HISTORY, shares.append)
    assert shares == sorted(shares) and len(set(shares)) > 30 and shares[-1] == pytest.approx(1)


def test_the_seed_alone_decides_the_result():
    first, again, other = (fit(blank(), HISTORY, seed=seed, iterations=3).text() for seed in (1, 1, 2))
    assert first == again != other


def test_every_kind_of_frame_and_file_gives_one_model(tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pl.DataFrame(HISTORY).with_columns(
        pl.from_epoch(pl.col("time") * 60 + 1_700_000_040), duty=pl.lit(None, pl.String)
    )
    frame.write_csv(tmp_path / "history.csv")
    indexed = pandas.DataFrame(frame.to_dict(as_series=False)).set_index(["entity", "time"])
    sources = [frame, frame.lazy(), indexed, tmp_path / "history.csv"]
    assert len({fit(blank(), source, {"slice": "1m"}, iterations=2, restarts=1).text() for source in sources}) == 1


@pytest.mark.parametrize("name", ["model.yaml", "model.json"])
def test_a_saved_model_is_the_fitted_one(name, tmp_path):
    health = {"states": [{"worn": 11}, "on"], "parents": ["health@t-1"], "left_to_right": {"jump": 2}}
    alarm = {
        "states": ["no", "yes"],
        "parents": ["duty"],
        "noisy_or": {"absent": "no", "causes": {"duty": {"heavy": 0.5}}},
    }
    fitted = fit(blank(health=health, alarm=alarm), HISTORY, iterations=2, restarts=1)
    fitted.save(tmp_path / name)
    loaded = streamdbn.load_model(tmp_path / name)
    assert loaded.label == fitted.model.label and loaded.variables["vibration"].valid == (0, 50)
    assert [path.name for path in tmp_path.iterdir()] == [name]


SHORT_CHAIN = {"states": 70, "parents": ["duty", "health@t-1"], "left_to_right": True}


@pytest.mark.parametrize(
    ("spec", "history", "learn", "error", "message"),
    [
        (pump(), HISTORY, {}, ModelError, "nothing to learn"),
        (blank(volts={}), HISTORY, {}, EvidenceError, "no usable reading of volts"),
        (blank(), HISTORY, {"ends_in": "health=faild"}, ConfigError, "Did you mean 'failed'"),
        (blank(), HISTORY, {"ends_in": "duty=heavy"}, ConfigError, "not a hidden state that changes"),
        (blank(), HISTORY, {"cut_short": ["3"]}, ConfigError, "Add `ends_in`"),
        (blank(), HISTORY, {"restart": 3}, ConfigError, "Did you mean 'restarts'"),
        (blank(health=SHORT_CHAIN), HISTORY, {"ends_in": "health=70"}, EvidenceError, "'0' at slice 59.*fewer states"),
        (blank(), [1, 2], {}, EvidenceError, "Pass a path"),
        (blank(), {"time": [1], "vibration": [1, 2]}, {}, EvidenceError, "columns of one length"),
        (blank(), {"time": [], "vibration": []}, {}, EvidenceError, "holds no records"),
        (blank(), "nowhere.csv", {}, EvidenceError, "Cannot read nowhere.csv"),
        (blank(), HISTORY | {"temperature": np.arange(1200) * 1e28}, {}, EvidenceError, "too large to fit"),
    ],
)
def test_what_cannot_be_fitted_is_explained(spec, history, learn, error, message):
    with pytest.raises(error, match=message):
        fit(spec, history, **learn)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "structure.yaml").write_text(as_yaml(blank()))
    learn = {"structure": "structure.yaml", "iterations": 3}
    (tmp_path / "config.yaml").write_text(as_yaml({"model": "model.yaml", "time": {"slice": "step"}, "learn": learn}))
    pl.DataFrame(HISTORY).write_csv("history.csv")
    return tmp_path


def invoke(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False)


def test_one_config_fits_and_then_replays(project):
    printed = invoke("fit", "config.yaml", "history.csv").stdout
    assert "1,200 slices in 20 histories" in invoke("fit", "config.yaml", "history.csv", "-o", "model.yaml").stderr
    assert (project / "model.yaml").read_text() == printed
    posteriors = list(map(json.loads, invoke("replay", "config.yaml", "history.csv").stdout.splitlines()))
    assert f"{np.mean([each['log_likelihood'] for each in posteriors]):.4f} a slice" in printed


def test_no_input_and_no_earlier_model_is_lost(project):
    for name in ("structure.yaml", "config.yaml", "history.csv"):
        with pytest.raises(StreamDBNError, match="would be overwritten"):
            invoke("fit", "config.yaml", "history.csv", "-o", name)
    (project / "model.yaml").write_text("earlier")
    (project / "empty.csv").write_text("")
    with pytest.raises(EvidenceError):
        invoke("fit", "config.yaml", "empty.csv", "-o", "model.yaml")
    assert (project / "model.yaml").read_text() == "earlier" and len(list(project.iterdir())) == 5


@pytest.mark.slow
def test_replaying_a_model_without_numbers_points_at_fit(project):
    (project / "structure.yaml").rename("model.yaml")
    command = [sys.executable, "-m", "streamdbn", "replay", "config.yaml", "history.csv"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2 and "streamdbn fit" in result.stderr and "Traceback" not in result.stderr


def test_a_regime_that_is_never_reported_is_learned_in_its_default_state():
    mode = {"states": ["a", "b"], "regime": {"default": "b"}}
    readings = np.random.default_rng(0).exponential(size=200)
    spec = {"variables": {"mode": mode, "y": {"parents": ["mode"], "gaussian": {}}}}
    fitted = fit(spec, {"time": range(200), "y": readings})
    assert fitted.model.variables["y"].distributions[0].mean[1] == pytest.approx(readings.mean(), abs=1e-3)
    assert "mode is never a" in fitted.notes[0]
