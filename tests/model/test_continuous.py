"""Continuous parents, covariates and groups in a model file."""

import json

import jsonschema
import numpy as np
import pytest

from streamdbn import ModelError, limits
from streamdbn.model import Node, Role, build_model
from streamdbn.model.json_schema import model_json_schema
from streamdbn.model.loading import build_outline
from streamdbn.model.sampling import sample
from streamdbn.model.writing import completed


def machine(**changes):
    variables = {
        "duty": {"states": ["light", "heavy"], "static": True, "table": [0.7, 0.3]},
        "load": {"covariate": {"default": 0.5}},
        "offset": {"static": True, "gaussian": {"mean": 0, "sd": 2}},
        "wear": {
            "parents": ["duty", "load", "wear@t-1"],
            "gaussian": {"mean": 0, "weights": {"wear@t-1": 1, "load": [0.01, 0.03]}, "sd": 0.02},
            "initial": {"gaussian": {"mean": 0, "sd": 0.1}},
        },
        "temperature": {
            "parents": ["load", "offset", "wear"],
            "gaussian": {"mean": 55, "weights": {"load": 12, "offset": 1, "wear": 8}, "sd": 1.5},
        },
        "noise": {"parents": ["duty"], "gaussian": {"mean": [1, 2], "sd": 1}},
    }
    return {"variables": variables | {name: variables.get(name, {}) | keys for name, keys in changes.items()}}


def weighted(**weights):
    return machine(temperature={"gaussian": {"mean": 55, "sd": 1, "weights": weights}})


def rig(members, lags=1, **entry):
    parents = ["rig", *(f"rig@t-{lag + 1}" for lag in range(lags))]
    return {"groups": {"rig": list(members)}, "variables": {"rig": {"parents": parents, **entry}}}


def test_weights_are_nested_over_the_discrete_parents_alone():
    model = build_model(machine())
    wear = model.variables["wear"].densities[-1]
    assert wear.axes == (Node("duty"),)
    assert wear.inputs == (Node("load"), Node("wear", 1))
    assert wear.weights.tolist() == [[0.01, 1], [0.03, 1]]
    assert model.variables["noise"].role is Role.SENSOR
    (block,) = model.blocks
    assert block.variables == ("offset", "temperature", "wear")
    assert block.carried == (Node("offset"), Node("wear"))


def test_records_usually_carry_all_but_the_hidden_variables():
    assert build_model(machine()).sensors == ("load", "temperature", "noise")
    assert build_model(machine(wear={"hidden": False})).sensors == ("load", "wear", "temperature", "noise")
    assert build_outline(rig("abc")).model.sensors == ("a", "b", "c")


def test_the_fingerprint_follows_every_number_that_affects_a_posterior():
    others = [
        machine(),
        weighted(load=12, offset=1, wear=8),
        weighted(load=12, offset=8, wear=1),
        machine(load={"covariate": {"default": 0}}),
        machine(noise={"feature": {"baseline": 5}}),
        machine(noise={"feature": {"baseline": 5, "scale": True}}),
    ]
    assert len({build_model(spec).label for spec in others}) == len(others)
    assert build_model(machine(wear={"hidden": False})).label == build_model(machine()).label


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (weighted(load=1, offset=1, waer=1), "temperature.gaussian.weights: waer is not a parent.*Did you mean 'wear'"),
        (weighted(load=1, offset=1), "variables.temperature: numbers are missing.*`weights`"),
        (weighted(load=1, offset=1, wear=[1, 2]), "weights.wear: found a list"),
        (weighted(load=1, offset=1, wear=1e40), r"weights.wear: found 1e\+40"),
        (machine(noise={"gaussian": {"mean": 1, "sd": 1, "weights": {"duty": 1}}}), "duty is discrete"),
        (machine(trip={"states": 2, "parents": ["wear"]}), "trip.parents: wear .*cannot have a continuous parent"),
        (machine(offset={"parents": ["load"]}), "load changes over time"),
        (machine(offset={"feature": {"baseline": 3}}), "`feature` does not apply to a static variable"),
        (machine(load={"parents": ["duty"]}), "`parents` does not apply to a covariate"),
        (machine(load={"covariate": {"default": float("nan")}}), "load.covariate.default"),
        (machine(wear={"initial": []}), "wear@t-1 does not exist yet.*gaussian"),
        (machine(noise={"feature": {"change": True, "scale": True}}), "Add a `baseline` of 2 or more"),
        (machine() | {"groups": {"all": ["wear", "tmp"]}}, "groups.all: the model has no variable 'tmp'"),
        (machine() | {"groups": {"all": ["duty"]}}, "groups.all: duty is discrete"),
        (machine() | {"groups": {"all": ["wear", "wear"]}}, "wear is listed twice"),
        (rig("ab", gaussian={"weights": {"rig@t-1": [1]}}), "the group stands for 2 parents"),
        (rig(map(str, range(600)), lags=2), f"past the limit of {limits.INPUTS:,}"),
        (rig(map(str, range(340)), lags=1, parents=["rig@t-2"]), "continuous arcs connect .*past the limit"),
    ],
)
def test_a_bad_model_is_refused_with_the_place_and_the_remedy(spec, message):
    with pytest.raises(ModelError, match=message):
        build_model(spec)


def test_a_group_is_the_same_model_as_its_members_spelled_out():
    first = {"gaussian": {"mean": 0, "sd": 1}}

    def entry(weights):
        return {"parents": list(weights), "gaussian": {"mean": 0, "sd": 1, "weights": weights}, "initial": first}

    grouped = {"a": entry({"rig": [], "rig@t-1": [0.1, 0.2]}), "b": entry({"rig": [0.3], "rig@t-1": 0.4})}
    spelled = {"a": entry({"a@t-1": 0.1, "b@t-1": 0.2}), "b": entry({"a": 0.3, "a@t-1": 0.4, "b@t-1": 0.4})}
    spec = {"groups": {"rig": ["a", "b"]}, "variables": grouped}
    assert build_model(spec).label == build_model({"variables": spelled}).label
    for each in (spec, machine(noise={"feature": {"baseline": 5, "scale": True}})):
        jsonschema.validate(json.loads(json.dumps(each)), model_json_schema())


def test_a_fitted_group_is_written_as_one_row_for_each_lag():
    outline = build_outline(rig([f"s{k}" for k in range(50)], lags=2, gaussian={}))
    stand_ins = {(name, age): outline.model.variables[name].distributions[age] for name, age in outline.unknowns}
    document = completed(outline, stand_ins, {})
    last = document["variables"]["s49"]
    assert last["parents"] == ["rig", "rig@t-1", "rig@t-2"]
    assert [len(row) for row in last["gaussian"]["weights"].values()] == [49, 50, 50]
    assert build_model(document).label == outline.model.label


def test_samples_follow_their_parents():
    drawn = sample(build_model(machine()), entities=2000, slices=30)
    residual = drawn["temperature"] - 55 - 12 * drawn["load"] - drawn["offset"] - 8 * drawn["wear"]
    assert residual.mean() == pytest.approx(0, abs=0.03)
    assert residual.std() == pytest.approx(1.5, abs=0.03)
    growth = np.diff(drawn["wear"]) - np.where(drawn["duty"], 0.03, 0.01)[:, 1:] * drawn["load"][:, 1:]
    assert growth.std() == pytest.approx(0.02, rel=0.02)
    assert np.ptp(drawn["offset"], axis=1).max() == 0
    assert drawn["load"].std() > 0.05


def test_an_unstable_model_gives_finite_samples():
    unstable = machine(wear={"gaussian": {"mean": 0, "weights": {"wear@t-1": 1e6, "load": 0}, "sd": 1}})
    assert np.isfinite(sample(build_model(unstable), entities=2, slices=100)["temperature"]).all()
