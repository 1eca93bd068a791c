"""Learning the lives of components, from a table of events or from resets."""

import numpy as np
import polars as pl
import pytest

import streamdbn
from streamdbn.errors import ConfigError, EvidenceError
from tests.tracking.test_components import DRIFTING

TIME = {"slice": "step", "max_gap": 50}
HEAT = {"parents": ["seal"], "gaussian": {"mean": [0, 0], "sd": 1}}
ENDS = {"ends_in": {"seal": "failed", "belt": "failed"}, "prior": 1e-6}


def structure(parts=("seal", "belt"), **keys):
    variables = {
        name: {"states": ["ok", "failed"], "parents": [f"{name}@t-1"], "left_to_right": True}
        for name in ("seal", "belt")
    }
    return {"components": {name: name for name in parts}, "variables": variables | {"heat": HEAT} | keys}


def telemetry(times):
    return {"entity": ["p"] * len(times), "time": list(times), "heat": [time % 3 for time in times]}


def events(*rows):
    return pl.DataFrame([("p", *row) for row in rows], ["entity", "time", "component", "event"], orient="row")


def chances(model, history, learn=ENDS, **tables):
    fitted = streamdbn.fit({"model": model, "time": TIME, "learn": learn}, history, **tables)
    return [fitted.document["variables"][name]["table"][0][1] for name in ("seal", "belt")]


def test_a_replacement_an_outage_and_the_end_of_the_data_each_cut_a_life_short():
    history = telemetry([*range(40), *range(200, 230)])
    table = events(
        (10, "seal", "failure"), (25, "seal", "replacement"), (210, "belt", "failure"), (30, "belt", "failure")
    )
    # A life of n slices has n - 1 chances to fail. The seal has 4 lives in the 70 slices, and so has the belt.
    assert chances(structure(), history, events=table) == pytest.approx([1 / 66, 2 / 66], abs=1e-5)


def test_a_failure_that_was_entered_twice_counts_once():
    table = events((10, "seal", "failure"), (10, "seal", "failure"), (11, "seal", "failure"))
    assert chances(structure(), telemetry(range(40)), events=table) == pytest.approx([1 / 37, 0], abs=1e-5)


def test_with_no_table_a_components_reset_marks_its_failure():
    history = telemetry(range(40)) | {"reset": ["seal" if time == 10 else None for time in range(40)]}
    assert chances(structure(), history) == pytest.approx([1 / 38, 0], abs=1e-5)


def test_a_history_with_no_events_at_all_asks_for_them():
    with pytest.raises(EvidenceError, match=r"when seal, belt failed or was replaced.* --events"):
        chances(structure(), telemetry(range(40)))


def test_without_components_events_end_the_life_of_the_whole_machine():
    table = events((9, "", "failure"), (19, "", "replacement"), (39, "", "failure")).drop("component")
    learn = {"ends_in": {"seal": "failed"}, "prior": 1e-6}
    assert chances(structure(parts=()), telemetry(range(40)), learn, events=table)[0] == pytest.approx(2 / 37, abs=1e-5)


def test_one_life_has_one_ending():
    with pytest.raises(ConfigError, match="both seal and belt end the life of the machine"):
        chances(structure(parts=()), telemetry(range(40)))


def test_a_first_slice_distribution_also_learns_from_each_renewal():
    model = {
        "components": {"seal": ["grade", "level"]},
        "variables": {
            "load": {"covariate": {"default": 0}},
            "grade": {"states": ["a", "b"], "static": True},
            "level": {
                "parents": ["level@t-1"],
                "gaussian": {},
                "hidden": False,
                "initial": {"parents": ["load"], "gaussian": {}},
            },
        },
    }
    random = np.random.default_rng(0)
    lives, length = 300, 4
    load = random.normal(5, 1, (lives, length))
    level = np.empty((lives, length))
    level[:, 0] = 3 + 2 * load[:, 0] + random.normal(0, 0.5, lives)
    for age in range(1, length):
        level[:, age] = 1 + 0.5 * level[:, age - 1] + random.normal(0, 0.2, lives)
    grades = np.where(random.random(lives) < 0.3, "a", "b")
    history = {
        "entity": ["p"] * level.size,
        "time": range(level.size),
        "reset": ["seal", *[None] * (length - 1)] * lives,
        "load": load.ravel(),
        "level": level.ravel(),
        "grade": grades.repeat(length),
    }
    fitted = streamdbn.fit({"model": model, "time": TIME, "learn": {"prior": 1e-6, "ridge": 1e-6}}, history)
    found = fitted.document["variables"]
    assert found["grade"]["table"][0] == pytest.approx((grades == "a").mean(), abs=1e-5)
    first = found["level"]["initial"]["gaussian"]
    assert [first["weights"]["load"], first["mean"]] == pytest.approx(np.polyfit(load[:, 0], level[:, 0], 1), rel=1e-3)
    later = found["level"]["gaussian"]
    wanted = np.polyfit(level[:, :-1].ravel(), level[:, 1:].ravel(), 1)
    assert [later["weights"]["level@t-1"], later["mean"]] == pytest.approx(wanted, rel=1e-3)
    assert fitted.document["components"] == {"seal": ["grade", "level"]}


def test_a_static_number_of_a_part_is_learned_from_every_part():
    drawn = streamdbn.sample(streamdbn.build_model(DRIFTING), 16, 2000, seed=1)
    entities, times = np.indices(drawn["heat"].shape)
    history = {"entity": entities.ravel(), "time": times.ravel(), "heat": drawn["heat"].ravel()}
    history["reset"] = np.where(drawn["reset.seal"].ravel(), "seal", "")
    rate = {"static": True, "gaussian": {"mean": 0, "sd": 0.2}, "learn": True}
    model = DRIFTING | {"variables": DRIFTING["variables"] | {"rate": rate}}
    fitted = streamdbn.fit({"model": model, "time": TIME, "learn": {"iterations": 5}}, history)
    found = fitted.document["variables"]["rate"]["gaussian"]
    assert [found["mean"], found["sd"]] == pytest.approx([0.1, 0.05], abs=0.012)
    assert (np.diff(fitted.objectives) > -1e-6).all()
