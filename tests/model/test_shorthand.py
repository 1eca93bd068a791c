"""Rows keyed by state, noisy-OR and noisy-MAX."""

import copy
import itertools
import random

import numpy as np
import pytest

import streamdbn
from tests.support.models import pump

WEAR = {"ok": {"ok": 0.99, "worn": 0.01}, "failed": {"failed": 1}, "worn": [0, 0.98, 0.02]}
KEYED = pump(
    health={"table": {"heavy": pump()["variables"]["health"]["table"][1], "light": WEAR}},
    temperature={"gaussian": {"mean": {"failed": 85, "ok": 60, "worn": 68}, "sd": [4, 5, 9]}},
)
CHANCES = {"duty": {"heavy": 0.2}, "health": {"worn": 1e-30, "failed": 0.9}}
EFFECTS = {"duty": {"heavy": [0.7, 0.3, 0]}, "health": {"worn": [0.5, 0.4, 0.1], "failed": {"loud": 1}}}


def alarm(key="noisy_or", states=("off", "on"), **changes):
    noisy = {"absent": "off", "causes": CHANCES if key == "noisy_or" else EFFECTS} | changes
    return pump(alarm={"states": list(states), "parents": ["duty", "health"], key: noisy})


def table_of(spec):
    return streamdbn.build_model(spec).variables["alarm"].distributions[0].probabilities


def test_keyed_rows_in_any_order_are_the_same_model():
    assert streamdbn.build_model(KEYED).label == streamdbn.build_model(pump()).label


def test_noisy_or_is_off_only_if_every_cause_fails():
    off = 0.99 * np.outer([1, 0.8], [1, 1, 0.1])
    np.testing.assert_allclose(table_of(alarm(leak=0.01)), np.stack([off, 1 - off], -1))
    np.testing.assert_allclose(table_of(alarm(states=["on", "off"], leak=0.01)), np.stack([1 - off, off], -1))
    assert table_of(alarm())[0, :2, 1].tolist() == [0, 1e-30]


def test_noisy_max_takes_the_most_severe_outcome():
    duty, health, leak = [[1, 0, 0], [0.7, 0.3, 0]], [[1, 0, 0], [0.5, 0.4, 0.1], [0, 0, 1]], [0.9, 0.06, 0.04]
    expected = np.zeros((2, 3, 3))
    for d, h, i, j, k in itertools.product(range(2), *[range(3)] * 4):
        expected[d, h, max(i, j, k)] += duty[d][i] * health[h][j] * leak[k]
    np.testing.assert_allclose(table_of(alarm("noisy_max", ["off", "soft", "loud"], leak=leak)), expected)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (pump(health={"table": {"light": WEAR}}), "health.table: there is no entry for duty=heavy"),
        (pump(health={"table": [WEAR, WEAR | {"warn": 1}]}), "for duty=heavy: 'warn' is not a state.*mean 'worn'"),
        (pump(duty={"table": {"light": 1, "heavy": None}}), "heavy has no value"),
        (pump(duty={"table": {"light": 0.7}}), "sums to 0.7"),
        (pump(temperature={"gaussian": {"mean": {"ok": 60}, "sd": 1}}), "no entry for health=worn"),
        (alarm(states=["off", "soft", "loud"]), "noisy-OR needs 2"),
        (alarm("noisy_max", ["soft", "off", "loud"]), "absent: found 'off'.*soft, loud"),
        (alarm(causes={"duty": {"heavy": 0.2}}), "causes.health: this parent has no effect"),
        (alarm(causes=CHANCES | {"helth": {}}), "'helth' is not a parent"),
        (alarm(causes=CHANCES | {"duty": {"heavy": 2}}), "causes.duty.heavy: found 2"),
    ],
)
def test_a_fault_is_named(spec, message):
    with pytest.raises(streamdbn.ModelError, match=message):
        streamdbn.build_model(spec)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("spec", [KEYED, alarm(leak=0.1), alarm("noisy_max", ["off", "soft", "loud"])])
def test_a_mangled_model_is_refused_or_has_proper_tables(spec):
    chance, refused = random.Random(0), 0
    for _ in range(400):
        mangled = copy.deepcopy(spec)
        holder, key = chance.choice(list(places(mangled)))
        holder[key] = chance.choice([None, {}, [], "ok", -1, 0.5, True, {None: 1}, {"ok": {}}, [[1]], "nan", 10**400])
        try:
            model = streamdbn.build_model(mangled)
        except streamdbn.ModelError:
            refused += 1
            continue
        for distribution in (
            distribution
            for variable in model.variables.values()
            if variable.discrete
            for distribution in variable.distributions
        ):
            np.testing.assert_allclose(distribution.probabilities.sum(-1), 1)
    assert 0 < refused < 400
