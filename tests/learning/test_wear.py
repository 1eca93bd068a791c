"""One recipe learns remaining life, whatever the shape of the wear and however the machines are run."""

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import streamdbn
from streamdbn.errors import EvidenceError
from streamdbn.learning.select.choices import Kind
from streamdbn.learning.select.telemetry import Column
from streamdbn.learning.select.wear import choose_wear
from streamdbn.learning.select.wear_conditions import find_conditions
from streamdbn.learning.select.wear_signs import find_signs
from tests.learning.fleets import GAINS, cubic, fleet, linear, shocks, slices_left, sudden, telemetry, unseen
from tests.learning.helpers import STEPS
from tests.support.telemetry import Plant


def as_it_is(columns, random):
    return columns


def under_an_unnamed_load(columns, random):
    load = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], random.normal(size=len(columns["time"])))
    return columns | {name: columns[name] + gain * load for name, gain in [("heat", 8), ("flow", 6), ("volts", 20)]}


def with_spikes_and_holes(columns, random):
    rows = len(columns["time"])
    spiked = {name: columns[name] + 200 * (random.random(rows) < 0.01) for name in GAINS}
    return columns | {name: np.where(random.random(rows) < 0.2, np.nan, values) for name, values in spiked.items()}


def at_three_set_points(columns, random):
    point = random.integers(3, size=len(columns["time"]))
    speed = np.array([900, 1000, 1500])[point] + random.normal(0, 3, len(point))
    return columns | {"speed": speed, "heat": columns["heat"] + np.array([0, 40, 15])[point]}


def with_our_names(columns, random):
    names = {"heat": "wear", "noise": "Rate", "flow": "damage", "volts": "margin"}
    return {names.get(name, name): values for name, values in columns.items()}


def config_of(recipe, model=None):
    return {"model": streamdbn.build_model(model or recipe.model), "time": STEPS, **recipe.sections}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "machines", "life", "offsets", "change", "horizon", "most_error"),
    [
        pytest.param(linear, 20, 120, 0, with_our_names, 60, 3.5, id="linear"),
        pytest.param(cubic, 30, 120, 1, with_spikes_and_holes, 60, 6.5, id="dirty"),
        pytest.param(cubic, 20, 120, 0, under_an_unnamed_load, 60, 6.5, id="unnamed load"),
        pytest.param(cubic, 20, 120, 0, at_three_set_points, 60, 6, id="set points"),
        pytest.param(sudden, 30, 120, 1, as_it_is, 25, 2.2, id="sudden"),
        pytest.param(shocks, 30, 120, 0, as_it_is, 60, 11.5, id="shocks"),
        pytest.param(linear, 5, 120, 1, as_it_is, 60, 6.5, id="five machines"),
        pytest.param(cubic, 6, 2000, 1, as_it_is, 400, 35, id="long lives"),
    ],
)
def test_lives_are_foreseen_on_other_machines(shape, machines, life, offsets, change, horizon, most_error):
    random = np.random.default_rng(0)
    recipe = choose_wear(telemetry(change(fleet(shape, machines, 0, life, offsets), random)), horizon)
    later = change(fleet(shape, 6000 // life + 2, 1, life, offsets), random)
    scores = streamdbn.evaluate(config_of(recipe), later).scores
    life = scores["forecasts"]["life"]
    assert life["rmse"] < most_error < 0.6 * np.minimum(slices_left(later), horizon).std()
    assert life["coverage"] > 0.8 and scores["alerts"]["failing"]["recall"] >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("shape", [linear, cubic, sudden])
def test_a_refit_of_the_result_is_accepted_over_stored_beliefs(shape):
    recipe = choose_wear(telemetry(fleet(shape, 20, 0, offsets=1)), 30)
    refitted = streamdbn.fit(config_of(recipe) | {"model": recipe.model}, fleet(shape, 30, 2, offsets=1))
    running = streamdbn.Operator(config_of(recipe))
    running.process({"entity": "m", "time": 0, "heat": 50})
    swapped = streamdbn.Operator(config_of(recipe, refitted.document), running.save())
    assert refitted.refitted and refitted.document != recipe.model
    assert not swapped.process({"entity": "m", "time": 1, "heat": 50}).posteriors[0].get("restarted")


@pytest.mark.slow
def test_a_sensor_that_only_one_machine_has_does_no_harm():
    columns = fleet(linear, 7, 0, life=40)
    columns["noise"] = np.where(columns["entity"] == 2, columns["noise"], np.nan)
    recipe = choose_wear(telemetry(columns), 20)
    assert (
        streamdbn.evaluate(config_of(recipe), fleet(linear, 20, 1, life=40)).scores["forecasts"]["life"]["rmse"] < 2.5
    )


def test_set_points_are_found_and_symptoms_are_not_taken_for_them():
    random = np.random.default_rng(0)
    columns = fleet(linear, 20, 0)
    columns |= {"lamp": columns["heat"] > 54, "clicks": np.round(columns["noise"])}
    columns = at_three_set_points(columns, random)
    columns["load"] = random.random(len(columns["time"]))
    columns["flow"] += 10 * columns["load"]
    columns["speed"][:3] = [1200, 1250, np.nan]
    columns["gear"] = np.round(columns["speed"] / 100)
    described = {"lamp": Column("lamp", Kind.STATE, ("off", "on")), "load": Column("load", Kind.CONDITION)}
    history = telemetry(columns, **described)
    conditions = find_conditions(history)
    (speed,) = conditions.regimes
    assert speed.name == "speed" and speed.bins == pytest.approx((950, 1250), abs=5)
    assert conditions.slopes["flow"] == pytest.approx([10], abs=0.4)
    signs = find_signs(conditions, history.histories)
    assert np.array(signs.names)[signs.worn].tolist() == ["heat", "noise", "flow", "clicks"]


def test_a_sensor_that_wears_either_way_counts_and_one_that_wanders_does_not():
    random = np.random.default_rng(0)
    columns = fleet(cubic, 30, 0)
    columns["either"] = (columns["heat"] - 50) * np.where(columns["entity"] % 2, 1, -1)
    columns["weather"] = lfilter([1], [1, -0.9], random.normal(size=len(columns["time"])))
    history = telemetry(columns)
    signs = find_signs(find_conditions(history), history.histories)
    assert np.array(signs.names)[signs.worn].tolist() == ["heat", "noise", "flow", "either"]


def like_clockwork(random, life):
    return np.linspace(0, 1, life)


@pytest.mark.parametrize(
    ("shape", "machines", "message"),
    [
        (linear, 3, "at least 4 histories .* this has 3"),
        (unseen, 30, "none shows wear"),
        pytest.param(like_clockwork, 8, "and age alone by 0.0", marks=pytest.mark.slow),
    ],
)
def test_a_model_that_would_be_useless_is_refused(shape, machines, message):
    with pytest.raises(EvidenceError, match=message):
        choose_wear(telemetry(fleet(shape, machines, 0, offsets=1)), 60)


@pytest.mark.slow
def test_a_banded_condition_keeps_its_column_and_its_sentinel(tmp_path):
    table = pl.DataFrame(at_three_set_points(fleet(cubic, 12, 0), np.random.default_rng(0)))
    table = table.rename({"speed": "speed@shaft"})
    plant = Plant(tmp_path, table, run_to_failure=True, horizon="50", missing={"speed@shaft": [-9999]})
    first = table.row(0, named=True) | {"speed@shaft": 1500}

    def likelihood(speed):
        output = streamdbn.Operator(plant.config).process(
            [first, first | {"time": first["time"] + 1, "speed@shaft": speed}]
        )
        return output.posteriors[-1]["log_likelihood"]

    assert likelihood(-9999) == likelihood(1500) != likelihood(900)
