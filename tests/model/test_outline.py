import jsonschema
import pytest

from streamdbn import ModelError, build_model
from streamdbn.model.json_schema import model_json_schema
from streamdbn.model.loading import build_outline

CHAIN = {"states": ["new", {"worn": 2}, "failed"], "parents": ["x@t-1"], "left_to_right": {"jump": 2}}


def outline(**variables):
    jsonschema.validate({"variables": variables}, model_json_schema())
    return build_outline({"variables": variables})


def test_states_can_be_counted():
    variables = outline(x=CHAIN, z={"states": 3}).model.variables
    assert (variables["x"].states, variables["z"].states) == (("new", "worn1", "worn2", "failed"), ("1", "2", "3"))


def test_a_chain_starts_in_its_first_state_and_never_goes_back():
    first, steady = (
        distribution.probabilities > 0 for distribution in outline(x=CHAIN).model.variables["x"].distributions
    )
    assert first.tolist() == [1, 0, 0, 0]
    assert steady.tolist() == [[1, 1, 1, 0], [0, 1, 1, 1], [0, 0, 1, 1], [0, 0, 0, 1]]


def test_first_slices_are_implied_with_the_parents_that_exist_by_then():
    found = outline(x={"states": 2, "parents": ["z", "x@t-1", "x@t-2"]}, z={"states": 2})
    assert [list(map(str, distribution.axes)) for distribution in found.model.variables["x"].distributions[:2]] == [
        ["z"],
        ["z", "x@t-1"],
    ]
    assert found.unknowns.keys() == {("x", 0), ("x", 1), ("x", 2), ("z", 0)}


@pytest.mark.parametrize(
    ("entry", "learned"),
    [
        ({}, {"mean", "scale", "df"}),
        ({"gaussian": {}}, {"mean", "scale"}),
        ({"student_t": {"df": 4, "scale": "shared"}}, {"mean", "scale"}),
        ({"gaussian": {"mean": 0, "sd": 1}, "learn": True}, {"mean", "scale"}),
    ],
)
def test_what_a_density_leaves_out_is_learned(entry, learned):
    assert outline(y=entry).unknowns["y", 0].learned == learned


def test_numbers_to_start_from_still_make_a_model():
    assert build_model({"variables": {"x": {"states": 2, "table": [1, 0], "learn": True}}}).variables["x"].states


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (CHAIN | {"parents": []}, "Add x@t-1"),
        (CHAIN | {"left_to_right": {"jump": 4}}, "lower `jump`"),
        (CHAIN | {"table": [[0.25] * 4] * 4}, "goes back a state, or on by more than 2"),
        ({"gaussian": {"mean": 0, "sd": 1}, "fitted": ["scale"]}, "fitted: this distribution has no 'scale'"),
        ({"gaussian": {"mean": 0, "sd": 1}, "shared": ["mean"]}, "its parents would have no effect"),
        (CHAIN | {"static": True}, "`left_to_right` does not apply to a static variable"),
        ({"left_to_right": True}, "found left_to_right, without `states`"),
        ({"states": 10**9}, "from 1 to 4,096"),
        ({"states": "ok"}, "List the states"),
        ({"states": [{"a": 4000}, {"b": 4000}]}, "at most 4096"),
    ],
)
def test_a_structure_with_no_clear_meaning_is_refused(entry, message):
    with pytest.raises(ModelError, match=message):
        build_outline({"variables": {"x": entry}})
