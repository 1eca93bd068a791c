"""Whether stored continuous state still means the same under new numbers."""

import pytest

from streamdbn.model import build_model
from streamdbn.tracking.stored.meanings import changed_states, record_meanings, traits_of


def gauge(weights=(2, -1), means=(10, 5), sds=(0.5, 0.2), start=0, memory=0.95, drift=0.1):
    sensors = {
        name: {"parents": ["level"], "gaussian": {"mean": mean, "weights": {"level": weight}, "sd": sd}}
        for name, weight, mean, sd in zip("ab", weights, means, sds, strict=True)
    }
    level = {
        "parents": ["level@t-1"],
        "gaussian": {"mean": 0, "weights": {"level@t-1": memory}, "sd": drift},
        "initial": {"gaussian": {"mean": start, "sd": 1}},
    }
    return {"variables": {"level": level, **sensors}}


def switching(weights):
    mode = {"states": ["calm", "rough"], "static": True, "table": [0.5, 0.5]}
    y = {
        "parents": ["mode", "y@t-1"],
        "gaussian": {"mean": 0, "weights": {"y@t-1": weights}, "sd": 1},
        "initial": {"gaussian": {"mean": 0, "sd": 1}},
    }
    return {"variables": {"mode": mode, "y": y}}


def changes(before, after, believed=()):
    old = build_model(before)
    new = build_model(after)
    stored = record_meanings(old.label, traits_of(old, believed), None, 100_000)
    return [change.described(new) for change in changed_states(stored, traits_of(new, believed))]


@pytest.mark.parametrize(
    "retuned",
    [
        {"weights": (2.2, -0.9)},
        {"memory": 0.5, "drift": 1},
        {"sds": (5, 0.01)},
        {"means": (14, 3)},
        {"start": 3},
        {"weights": (2, -1000), "means": (10, 5000), "sds": (0.5, 200)},
    ],
)
def test_a_retuned_model_keeps_its_stored_level(retuned):
    assert changes(gauge(), gauge(**retuned)) == []


@pytest.mark.parametrize(
    "refitted",
    [{"weights": (-2, 1)}, {"weights": (4, -2)}, {"weights": (0.2, -0.1)}, {"start": 3, "means": (4, 8)}],
    ids=["flipped", "shrunk", "stretched", "moved"],
)
def test_a_level_in_other_units_is_not_kept(refitted):
    assert changes(gauge(), gauge(**refitted)) == ["level now has another sign, size or zero"]


def test_states_that_differ_only_in_their_weights_may_not_change_places():
    assert changes(switching([0.9, 0.1]), switching([0.8, 0.2]), {"mode"}) == []
    assert "mode=calm is now like the former rough" in changes(switching([0.9, 0.1]), switching([0.1, 0.9]), {"mode"})


def test_a_sensors_own_past_means_its_reading_under_any_weights():
    assert changes(switching(0.9), switching(-0.5), {"mode"}) == []
