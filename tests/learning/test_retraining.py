"""A fitted file can be fitted again, and stored beliefs go on under the result."""

import copy

import numpy as np
import polars as pl
import pytest

import streamdbn
from streamdbn.documents import as_yaml, read_document
from streamdbn.errors import ModelError, StateError
from streamdbn.model.loading import build_outline
from streamdbn.model.writing import comments_in, model_text
from tests.learning.helpers import STEPS, columns, fit, never_falls, rows, runs_to_failure, wearing, without_numbers
from tests.support.broker import ROOT

ENDS = {"ends_in": {"wear": "failed"}}
CHAIN = {
    "variables": {
        "rate": {"states": ["slow", "fast"], "static": True, "table": [0.5, 0.5]},
        "wear": {
            "states": [{"worn": 3}, "failed"],
            "parents": ["rate", "wear@t-1"],
            "left_to_right": {"even": True, "jump": 2},
        },
        "heat": {"parents": ["wear"], "student_t": {"scale": "shared", "df": 7}},
    }
}
LEVEL = {
    "groups": {"inputs": ["load", "level"]},
    "variables": {
        "mode": {"states": ["a", "b"], "regime": {"default": "a"}},
        "load": {"gaussian": {"mean": 0, "sd": 1}},
        "level": {
            "parents": ["level@t-1"],
            "gaussian": {"mean": 0, "weights": {"level@t-1": 0.9}, "sd": 0.4},
            "initial": {"gaussian": {"mean": 0, "sd": 1}},
        },
        "heat": {
            "parents": ["mode", "inputs"],
            "gaussian": {"mean": [0, 5], "weights": {"inputs": [2, 3]}, "sd": [1, 2]},
        },
        "noise": {"parents": ["level"], "gaussian": {"mean": 1, "weights": {"level": -1}, "sd": 0.5}},
    },
}
MODES = {
    "variables": {
        "x": {
            "states": ["a", "b", "c"],
            "parents": ["x@t-1"],
            "table": (0.85 * np.eye(3) + 0.05).tolist(),
            "initial": {"table": [0.4, 0.3, 0.3]},
        },
        "y": {"parents": ["x"], "gaussian": {"mean": [0, 8, 4], "sd": 1}},
    }
}


def swap(old, new, record):
    """Stores a belief under one model, and opens it under the other."""
    before = streamdbn.Operator({"model": old, "time": STEPS})
    before.process([{"entity": "m", "time": 0, **record}])
    return streamdbn.Operator({"model": new, "time": STEPS}, before.save())


def constraints(document):
    unknowns = build_outline(document).unknowns
    return {place: (unknown.learned, unknown.shared, unknown.chain) for place, unknown in unknowns.items()}


def level_structure():
    structure = without_numbers(LEVEL, keep=["load"])
    structure["variables"]["heat"]["gaussian"] = {"weights": {"inputs": [2, "shared"]}}
    return structure


def test_a_chain_keeps_its_constraints_through_two_fits():
    first = fit(CHAIN, runs_to_failure(wearing(), 30, seed=1)[0], **ENDS)
    second = fit(first.document, runs_to_failure(wearing(moves=(0.1, 0.3)), 60, seed=2)[0], **ENDS)
    assert constraints(second.document) == constraints(first.document) == constraints(CHAIN)
    assert second.refitted and not first.refitted and never_falls(second.objectives)
    old, new = (each.model.variables["wear"].distributions[1].probabilities for each in (first, second))
    assert (new[:, 0, 0] == new[:, 1, 1]).all() and (new[:, 0, 3] == 0).all()
    assert new[:, 0, 0].mean() < old[:, 0, 0].mean() - 0.05, "the second fleet wears faster"
    heat = second.document["variables"]["heat"]
    assert heat["fitted"] == ["mean", "scale"] and heat["shared"] == ["scale"] and heat["student_t"]["df"] == 7
    assert second.document["variables"]["rate"]["table"] == [0.5, 0.5]
    swap(first.model, second.model, {"heat": 1})


def test_a_refit_begins_where_the_first_fit_ended():
    history, _ = runs_to_failure(wearing(), 30, seed=1)
    first = fit(CHAIN, history, **ENDS)
    second = fit(first.document, history, **ENDS)
    assert second.objectives[0] == pytest.approx(first.objectives[-1], abs=1e-3) and len(second.objectives) == 2


def test_a_hidden_number_keeps_its_sign_and_units_however_often_it_is_refitted():
    first = fit(level_structure(), columns(LEVEL, 20, 100, seed=0), ridge=30, restarts=1, iterations=60)
    assert first.document["variables"]["heat"]["fitted"] == ["mean", "sd", "weights.level"]
    fitted = first
    for seed in range(1, 5):
        fitted = fit(fitted.document, columns(LEVEL, 20, 100, seed), ridge=30, seed=seed, iterations=30)
    assert constraints(fitted.document) == constraints(level_structure())
    old, new = (each.document["variables"]["heat"]["gaussian"]["weights"]["inputs"] for each in (first, fitted))
    assert new[0] == 2 and new[1] == pytest.approx(old[1], rel=0.1)
    swap(first.model, fitted.model, {"heat": 1})


def as_fitted(spec):
    marked = copy.deepcopy(spec)
    for entry in marked["variables"].values():
        entry["fitted"] = True
    return marked


def test_states_keep_their_order_unless_the_fit_is_afresh():
    history = columns(MODES, 10, 200, seed=0)
    running = streamdbn.build_model(MODES)
    refitted = fit(as_fitted(MODES), history)
    np.testing.assert_allclose(refitted.document["variables"]["y"]["gaussian"]["mean"], [0, 8, 4], atol=0.2)
    swap(running, refitted.model, {"y": 1})
    afresh = fit(as_fitted(MODES), history, afresh=True)
    assert afresh.document == fit(without_numbers(MODES) | {"variables": _blank_but_for_initial()}, history).document
    with pytest.raises(StateError, match="changed their meaning"):
        swap(running, afresh.model, {"y": 1})


def _blank_but_for_initial():
    variables = without_numbers(MODES)["variables"]
    variables["x"]["initial"] = MODES["variables"]["x"]["initial"]
    return variables


def test_a_state_that_the_new_history_lacks_keeps_its_numbers():
    history = columns(MODES, 10, 200, seed=0, shown={"x": 1, "y": 1})
    history["x"] = np.array(history["x"])
    refitted = fit(as_fitted(MODES), rows(history, history["x"] != "b"), time={"slice": "step", "gaps": "pause"})
    variables = refitted.document["variables"]
    assert variables["y"]["gaussian"]["mean"][1] == 8 and variables["x"]["table"][1] == [0.05, 0.9, 0.05]
    assert variables["y"]["gaussian"]["mean"][2] != 4


def test_a_refit_that_beliefs_cannot_follow_says_so():
    changed = copy.deepcopy(MODES)
    changed["variables"]["y"]["gaussian"]["mean"] = [8, 0, 4]
    refitted = fit(as_fitted(MODES), columns(changed, 10, 100, seed=0, shown={"x": 1, "y": 1}))
    assert "x=a is now like the former b" in refitted.notes[-1]
    with pytest.raises(StateError):
        swap(streamdbn.build_model(MODES), refitted.model, {"y": 1})


@pytest.mark.parametrize(
    ("change", "learn", "refitted"),
    [
        ({}, {}, True),
        ({}, {"afresh": True}, False),
        ({"gaussian": {"sd": 2}}, {}, False),
        ({"gaussian": {"sd": "shared"}}, {}, False),
        ({"student_t": {}, "gaussian": None}, {}, False),
    ],
)
def test_a_structure_starts_from_the_running_model_if_that_is_a_fit_of_it(change, learn, refitted, tmp_path):
    running = copy.deepcopy(MODES)  # it has no marks, as release 0.1.0 wrote it
    running["variables"]["y"] |= {"gaussian": {"mean": [0, 8, 4], "sd": [1, 1.1, 1]}, "missing": [-1]}
    (tmp_path / "model.yaml").write_text(as_yaml(running))
    structure = without_numbers(MODES)
    structure["variables"]["y"] |= change
    config = {"model": tmp_path / "model.yaml", "time": STEPS, "learn": {"structure": structure, **learn}}
    fitted = streamdbn.fit(config, columns(MODES, 10, 100, seed=0))
    y = fitted.model.variables["y"]
    assert fitted.refitted == (y.distributions[0].mean.argmax() == 1) == (y.missing == (-1,)) == refitted


def test_comments_stay_above_their_variables(tmp_path):
    comments = {"x": "What it is doing. " * 12 + "Nothing else.", "y": "A sensor: #2"}
    (tmp_path / "model.yaml").write_text(model_text(as_fitted(MODES), ["An old heading"], comments))
    fit(tmp_path / "model.yaml", columns(MODES, 2, 100, seed=0)).save(tmp_path / "new.yaml")
    text = (tmp_path / "new.yaml").read_text()
    assert comments_in(text) == comments and "  # A sensor: #2\n  y:" in text and "old heading" not in text


def test_a_comment_cannot_become_part_of_the_model(tmp_path):
    (tmp_path / "model.yaml").write_text(model_text(MODES, [], {"y": "one\n  z: {}\u2028  w: {}\x00"}))
    assert list(read_document(tmp_path / "model.yaml", ModelError)["variables"]) == ["x", "y"]


def test_numbers_that_are_not_shared_cannot_be_called_so():
    spec = copy.deepcopy(MODES)
    spec["variables"]["y"] |= {"gaussian": {"mean": 0, "sd": [1, 2, 3]}, "shared": "sd"}
    with pytest.raises(ModelError, match="`sd` differs between the parents' states"):
        streamdbn.build_model(spec)


@pytest.mark.slow
def test_turbofan_lives_survive_a_refit_and_a_swap_in_mid_life(public):
    data = public / "data/cmapss"
    config = read_document(ROOT / "config/turbofan.yaml", ModelError)
    names = config.pop("file")["columns"]
    config["learn"].pop("structure")

    def frame(name):
        table = pl.DataFrame(np.loadtxt(data / name), names, orient="row")
        return table.with_columns(pl.col("entity", "time", "s18").cast(int))

    training = frame("train_FD001.txt")
    old = streamdbn.fit(
        config | {"model": ROOT / "config/turbofan.structure.yaml"}, training.filter(pl.col("entity") <= 91)
    )
    new = streamdbn.fit(config | {"model": old.document}, training)
    assert new.refitted and new.model.label != old.model.label

    test = frame("test_FD001.txt")
    early = pl.col("time") <= pl.col("time").max().over("entity") // 2
    truth = np.minimum(np.loadtxt(data / "RUL_FD001.txt"), 125)

    def rmse(first_model):
        before = streamdbn.Operator(config | {"model": first_model})
        before.process(test.filter(early).to_dicts())
        after = streamdbn.Operator(config | {"model": new.model}, before.save())
        posteriors = after.process(test.filter(~early).to_dicts()).posteriors
        lives = {int(each["entity"]): each["forecast"]["life"]["mean"] for each in posteriors}
        return np.sqrt(np.mean((np.array([lives[engine] for engine in range(1, 101)]) - truth) ** 2))

    swapped = rmse(old.model)
    alone = rmse(new.model)
    assert swapped != alone and abs(swapped - alone) < 0.5 and alone < 11


def test_a_sensor_that_the_new_history_lacks_keeps_its_numbers_and_is_named():
    running = copy.deepcopy(LEVEL)
    for name in ("heat", "noise"):
        running["variables"][name]["fitted"] = True
    refitted = fit(running, columns(LEVEL, 5, 100, seed=0, shown={"mode": 1, "load": 1, "heat": 1}))
    variables = refitted.document["variables"]
    assert variables["noise"] == running["variables"]["noise"] and variables["heat"] != running["variables"]["heat"]
    assert len(refitted.notes) == 1 and "no usable reading of noise" in refitted.notes[0]
