import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import streamdbn
from streamdbn.learning.fit.sentinels import spikes
from tests.learning.helpers import fit

ROWS = np.arange(2400)
WARM = ROWS // 100 % 2
NOISE = np.random.default_rng(0).normal(0, 1.5, (2, len(ROWS)))
CLEAN = 60 + 10 * WARM + NOISE[0]
SCATTERED = ROWS % 40 == 7
BURSTS = ROWS % 400 // 20 == 3


def structure(states=2, **sensor):
    return {"variables": {"x": {"states": states, "parents": ["x@t-1"]}, "y": {"parents": ["x"], **sensor}}}


def fitted_to(spec, y, **others):
    return fit(spec, {"time": ROWS, "y": y, **others}, restarts=2)


def means(fitted):
    return np.sort(fitted.model.variables["y"].distributions[-1].mean)


def with_values(*changes, readings=CLEAN):
    return np.select([where for where, _ in changes], [value for _, value in changes], readings)


SENTINELS = {
    "one row in 40": [(SCATTERED, -9999)],
    "in bursts": [(BURSTS, -9999)],
    "most rows": [(ROWS % 5 < 3, -9999)],
    "twice": [(ROWS % 1200 == 9, 65535)],
    "no usual code": [(SCATTERED, 1234.5)],
    "no usual code, in bursts": [(BURSTS, -500)],
    "minus one": [(SCATTERED, -1)],
    "dropouts to zero": [(SCATTERED, 0)],
    "huge": [(SCATTERED, 1e30)],
    "several": [(SCATTERED, -9999), (ROWS % 50 == 1, -9998), (BURSTS, 12000), (ROWS % 60 == 2, 12345)],
}


@pytest.mark.mostly_slow
@pytest.mark.parametrize("family", ["gaussian", "student_t"])
@pytest.mark.parametrize("case", SENTINELS)
def test_a_sentinel_takes_no_state_and_is_missing_when_the_model_runs(case, family):
    readings = with_values(*SENTINELS[case])
    fitted = fitted_to(structure(**{family: {}}), readings)
    np.testing.assert_allclose(means(fitted), [60, 70], atol=0.3)
    values = sorted(value for _, value in SENTINELS[case])
    assert fitted.document["variables"]["y"]["missing"] == values
    assert f"{values[0]:.10g} of y" in fitted.notes[0] and "no reading" in fitted.notes[0]
    engine = streamdbn.Engine(fitted.model)
    blanked = np.where(readings == CLEAN, CLEAN, np.nan)
    found, expected = (engine.filter({"y": each[None]}).posterior["x"] for each in (readings, blanked))
    assert np.array_equal(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize("feature", [{"baseline": 20}, {"average": 3}, {"change": True}])
@pytest.mark.parametrize("of_another", [False, True])
def test_a_sentinel_stays_out_of_features(feature, of_another):
    spec = structure(feature=feature)
    if of_another:
        spec = structure()
        spec["variables"]["made"] = {"parents": ["x"], "feature": {"of": "y", **feature}}
    found = fitted_to(spec, with_values((SCATTERED, -9999))).document
    assert found["variables"]["y"].pop("missing") == [-9999]
    assert found == fitted_to(spec, with_values((SCATTERED, np.nan))).document


@pytest.mark.slow
@pytest.mark.parametrize("repeats", ["last", "mean", "each"])
def test_a_sentinel_is_found_among_several_readings_in_a_slice(repeats):
    history = {"time": 1_700_000_040 + 12 * ROWS, "y": with_values((ROWS % 41 == 7, -9999))}
    fitted = fit(structure(), history, time={"slice": "1m", "repeats": repeats}, restarts=2)
    np.testing.assert_allclose(means(fitted), [60, 70], atol=0.3)


def test_a_sentinel_that_came_through_a_float32_is_written_plainly_beside_those_given():
    readings = with_values((SCATTERED, -999.9), (BURSTS, 8.88)).astype(np.float32)
    assert fitted_to(structure(missing=8.88), readings).model.variables["y"].missing == (8.88, -999.9)


def test_a_constant_sensor_has_sentinels_too():
    readings = with_values((SCATTERED, -9999), readings=518.67)
    assert fitted_to({"variables": {"y": {}}}, readings).model.variables["y"].missing == (-9999,)


REAL = {
    "rare and noisy": (BURSTS, 500 + NOISE[1], 500),
    "rare, noisy and rounded": (BURSTS, np.round(999 + NOISE[1]), 999),
    "off at zero": (BURSTS, 0, 0),
    "off at zero, often and briefly": (ROWS % 5 == 0, 0, 0),
    "at rest on 4": (BURSTS, 4, 4),
    "held at a set point": (ROWS % 600 < 200, 1500, 1500),
}


@pytest.mark.slow
@pytest.mark.mostly_slow
@pytest.mark.parametrize("case", REAL)
def test_a_real_state_that_reads_far_away_keeps_its_state(case):
    where, values, mean = REAL[case]
    fitted = fitted_to(structure(3), with_values((where, values)))
    np.testing.assert_allclose(means(fitted), sorted([60, 70, mean]), atol=0.5)
    assert not fitted.model.variables["y"].missing


def test_a_sentinel_and_a_machine_that_is_off_are_told_apart():
    fitted = fitted_to(structure(3), with_values((SCATTERED, -9999), (BURSTS, 0)))
    np.testing.assert_allclose(means(fitted), [0, 60, 70], atol=0.3)
    assert "-9999 of y" in fitted.notes[0] and "real: 0 of y (it comes in runs" in fitted.notes[1]


@pytest.mark.slow
def test_a_label_makes_a_value_real_only_if_it_marks_that_value():
    readings = with_values((SCATTERED, -9999))
    marked = fitted_to(structure(3), readings, x=np.where(SCATTERED, 3, 1 + WARM).astype(str))
    np.testing.assert_allclose(means(marked), [-9999, 60, 70], atol=0.3)
    assert "x=3" in marked.notes[0]
    assert fitted_to(structure(), readings, x=(1 + WARM).astype(str)).model.variables["y"].missing == (-9999,)


@pytest.mark.slow
def test_another_sensor_can_show_that_a_value_is_real():
    spec = structure(3)
    spec["variables"]["z"] = {"parents": ["x"]}
    readings = with_values((BURSTS, 500))
    assert means(fitted_to(spec, readings, z=NOISE[1] + 20 * BURSTS))[-1] == pytest.approx(500, abs=0.1)
    assert fitted_to(spec, readings, z=NOISE[1]).model.variables["y"].missing == (500,)


@pytest.mark.parametrize("sensor", [{"missing": []}, {"gaussian": {"mean": [-9999, 60, 70]}}])
def test_the_user_can_say_that_a_value_is_real(sensor):
    fitted = fitted_to(structure(3, **sensor), with_values((SCATTERED, -9999)))
    np.testing.assert_allclose(means(fitted), [-9999, 60, 70], atol=0.3)
    assert not fitted.model.variables["y"].missing


@pytest.mark.parametrize("seed", range(10))
def test_rounded_readings_with_long_tails_have_no_spikes(seed):
    random = np.random.default_rng(seed)
    for size in (50, 1000, 50_000):
        for readings in (random.standard_t(1, size), random.lognormal(0, 2, size), random.poisson(0.1, size) * 1.0):
            assert not spikes(readings.round()) and not spikes(readings.round(1))


@pytest.mark.slow
def test_a_history_from_a_pipe_is_read_again_and_its_rejections_are_said_once(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"model": structure(), "time": {"slice": "step"}, "learn": {"restarts": 1}}))
    text = pl.DataFrame({"entity": "a", "time": ROWS, "y": with_values((SCATTERED, -9999))}).write_ndjson()
    command = [sys.executable, "-m", "streamdbn", "fit", config, "-", "-o", tmp_path / "model.yaml"]
    done = subprocess.run(command, input=text + "{\n", capture_output=True, text=True, check=True)
    assert streamdbn.load_model(tmp_path / "model.yaml").variables["y"].missing == (-9999,)
    assert "-9999 of y" in done.stderr and done.stderr.count("1 malformed") == 1
