"""New numbers are refused over stored beliefs whose states they give another meaning, and only then."""

import re
from pathlib import Path

import msgspec
import numpy as np
import pytest
import yaml

import streamdbn
from streamdbn.config import build_config
from streamdbn.tracking.stored.descriptor import IncompatibleStateError, compile_for
from tests.support import models

SAMPLE = Path(__file__).parent / "format1"
STATIC = {"states": ["a", "b", "c"], "static": True, "table": [0.3, 0.3, 0.4]}


def sensor(mean, sd=1, parents=("x",)):
    return {"parents": list(parents), "gaussian": {"mean": np.asarray(mean).tolist(), "sd": sd}}


def read_by(mean, sd=1, **others):
    return {"x": STATIC, "y": sensor(mean, sd), **others}


def alarmed(chances):
    return {"x": STATIC, "y": {"states": ["on", "off"], "parents": ["x"], "table": [[p, 1 - p] for p in chances]}}


def through(order, mean):
    between = {"states": 3, "parents": ["x"], "table": (0.85 * np.eye(3)[order] + 0.05).tolist()}
    return {"x": STATIC, "h": between, "y": sensor(mean, parents=["h"])}


def by_mode(mean):
    mode = {"states": ["up", "down"], "regime": {"default": "up"}}
    return {"x": STATIC, "mode": mode, "y": sensor(mean, parents=["x", "mode"])}


def wearing_at(rates):
    table = [[[1 - rate, rate], [0, 1]] for rate in rates]
    wear = {"states": 2, "parents": ["x", "wear@t-1"], "table": table, "initial": {"table": [1, 0]}}
    return {"x": STATIC, "wear": wear, "y": sensor([0, 5], parents=["wear"])}


def moving(table, mean, states=("a", "b", "c")):
    first = {"table": [1 / len(states)] * len(states)}
    x = {"states": list(states), "parents": ["x@t-1"], "table": np.asarray(table).tolist(), "initial": first}
    return {"x": x, "y": sensor(mean)}


def chain(seed, lead=0, direction=1):
    """Sixty states, with the noise of a fit. `lead` moves the middle ones along."""
    random = np.random.default_rng(seed)
    moves = np.r_[random.uniform(0.2, 0.5, 59), 0]
    progress = np.linspace(0, 1, 60)
    progress += lead / 60 * np.sin(np.pi * progress)
    mean = 8 * progress[::direction] ** 2 + random.normal(0, 0.15, 60)
    return moving(np.diag(1 - moves) + np.diag(moves[:-1], 1), mean, [f"s{k}" for k in range(60)])


A_STICKS = [[0.98, 0.01, 0.01], [0.3, 0.6, 0.1], [0.1, 0.1, 0.8]]
B_STICKS = [[0.6, 0.3, 0.1], [0.01, 0.98, 0.01], [0.1, 0.1, 0.8]]
A_THEN_B = [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]
B_THEN_A = [[0.9, 0, 0.1], [0.1, 0.9, 0], [0, 0, 1]]


def described(*versions):
    """The descriptor after each model has run over the state of the one before."""
    descriptor = None
    for variables in versions:
        model = streamdbn.build_model({"variables": variables})
        _, descriptor = compile_for(build_config({"model": model, "time": {"slice": "step"}}), descriptor)
    return descriptor


def test_states_that_change_places_are_refused_by_name_and_a_refit_keeps_the_belief():
    operator = models.operator({"variables": read_by([0, 4, 8])})
    operator.process({"entity": "p", "time": t, "y": 4.1} for t in range(200))
    state = operator.save()
    with pytest.raises(streamdbn.StateError, match=r"x=a is now like the former b, x=b is now like the former a\)"):
        models.operator({"variables": read_by([4, 0, 8])}, state)
    refitted = models.operator({"variables": read_by([0.1, 4.2, 7.9])}, state)
    (record,) = refitted.process({"entity": "p", "time": 200, "y": 0}).posteriors
    assert record["posterior"]["x"]["b"] == pytest.approx(1)


def with_a_second(mean):
    return {"x": STATIC, "z": STATIC, "y": sensor(mean, parents=["x", "z"])}


CHANGED = {
    "without blaming another parent": (
        [
            with_a_second([[0, 4, 8], [28, 24, 20], [50, 50, 50]]),
            with_a_second([[28, 24, 20], [0, 4, 8], [50, 50, 50]]),
        ],
        "ab",
    ),
    "in a ring": ([read_by([0, 4, 8]), read_by([4, 8, 0])], "abc"),
    "one state alone": ([read_by([0, 4, 8]), read_by([0, 4, 0.5])], "c"),
    "close beside a far one": ([read_by([0, 0.5, 100]), read_by([0.5, 0, 100])], "ab"),
    "narrow beside a wide one": ([read_by([0, 1, 900], [0.1, 0.1, 300]), read_by([1, 0, 900], [0.1, 0.1, 300])], "ab"),
    "large readings": ([read_by(1e12 + np.r_[0, 4, 8]), read_by(1e12 + np.r_[4, 0, 8])], "ab"),
    "by scale": ([read_by([0, 0, 8], [1, 3, 1]), read_by([0, 0, 8], [3, 1, 1])], "ab"),
    "under a shift": ([read_by([0, 4, 8]), read_by([104, 100, 108])], "ab"),
    "by a discrete sensor": ([alarmed([0.1, 0.5, 0.9]), alarmed([0.5, 0.1, 0.9])], "ab"),
    "by rare alarms": ([alarmed([1e-5, 1e-4, 0.5]), alarmed([1e-4, 1e-5, 0.5])], "ab"),
    "through a hidden variable": ([through([0, 1, 2], [0, 4, 8]), through([1, 0, 2], [0, 4, 8])], "ab"),
    "only jointly": ([by_mode([[0, 4], [4, 0], [8, 8]]), by_mode([[4, 0], [0, 4], [8, 8]])], "ab"),
    "as a sensor gains a parent": (
        [by_mode([[0, 0]] * 3) | read_by([0, 4, 8]), by_mode([[4, 5], [0, 1], [8, 9]])],
        "ab",
    ),
    "as a sensor is added": ([read_by([0, 4, 8]), read_by([4, 0, 8], z=sensor([0, 50, 100]))], "ab"),
    "as a sensor is removed": ([read_by([0, 4, 8], z=sensor([0, 50, 100])), read_by([4, 0, 8])], "ab"),
    "by rates of wear": ([wearing_at([1e-4, 2e-4, 4e-4]), wearing_at([2e-4, 1e-4, 4e-4])], "ab"),
    "by how long they last": ([moving(A_STICKS, [0, 0, 8]), moving(B_STICKS, [0, 0, 8])], "ab"),
    "by their order": ([moving(A_THEN_B, [0, 0, 8]), moving(B_THEN_A, [0, 0, 8])], "ab"),
    "by creeping": ([read_by([0, 4 + step, 8]) for step in (0, 0.9, 1.8, 2.7)], "b"),
    "once they have parted": ([read_by([2, 2, 8]), read_by([0, 4, 8]), read_by([4, 0, 8])], "ab"),
}


@pytest.mark.parametrize(("versions", "states"), CHANGED.values(), ids=CHANGED)
def test_a_changed_meaning_is_refused(versions, states):
    described(*versions[:-1])
    with pytest.raises(IncompatibleStateError) as refusal:
        described(*versions)
    assert re.findall(r"(\w+=\w+) is now", str(refusal.value)) == [f"x={state}" for state in states]


KEPT = {
    "a shift": [read_by([0, 4, 8], z=sensor([1, 2, 3])), read_by([4, 8, 12], z=sensor([-9, -8, -7]))],
    "other units": [read_by([0, 4, 8]), read_by([32, 39.2, 46.4], 1.8)],
    "wider scales": [read_by([0, 4, 8]), read_by([0, 4, 8], 5)],
    "a state that moves away": [read_by([0, 4, 8]), read_by([0, 4, 80])],
    "another prior": [read_by([0, 4, 8]), read_by([0, 4, 8], x=STATIC | {"table": [0.9, 0.05, 0.05]})],
    "states that are alike": [read_by([0, 0.01, 8]), read_by([0.01, 0, 8])],
    "states that are all alike": [read_by([0, 0.01, 0.02]), read_by([0.02, 0, 0.01])],
    "a renumbered variable that is not stored": [through([0, 1, 2], [0, 4, 8]), through([1, 0, 2], [4, 0, 8])],
    "faster wear for all": [wearing_at([0.01, 0.02, 0.04]), wearing_at([0.02, 0.04, 0.08])],
    "new transitions under the same readings": [moving(A_STICKS, [0, 4, 8]), moving(B_STICKS, [0, 4, 8])],
    "refits of a long chain": [chain(seed, lead) for seed, lead in enumerate([0, 2, -2, 1, 3, 0])],
}


@pytest.mark.parametrize("versions", KEPT.values(), ids=KEPT)
def test_the_same_meaning_is_kept(versions):
    before = described(*versions[:-1])
    after = described(*versions)
    assert after.model != before.model
    assert after.reads(before)


@pytest.mark.parametrize("changed", [chain(1, lead=18), chain(1, direction=-1)], ids=["far along", "reversed"])
def test_a_long_chain_may_not_move_far(changed):
    with pytest.raises(IncompatibleStateError, match=r"x=s\d+ is now like"):
        described(chain(0), changed)


def test_workers_read_each_others_rows_only_if_their_states_agree():
    first = described(read_by([0, 4, 8]))
    refit = described(read_by([0, 4, 8]), read_by([0.1, 4.2, 7.9]))
    rival = described(read_by([4, 0, 8]))
    without_meanings = msgspec.structs.replace(first, meanings=None)
    assert first.reads(refit) and refit.reads(first) and refit.reads(without_meanings)
    assert not (first.reads(rival) or rival.reads(refit) or rival.reads(without_meanings))


def test_state_without_meanings_takes_new_numbers_after_one_start_with_its_own():
    config = yaml.safe_load((SAMPLE / "config.yaml").read_text())
    spec = yaml.safe_load((SAMPLE / "model.yaml").read_text())
    hidden = streamdbn.build_model(spec).hidden[0]
    spec["variables"]["added"] = sensor(range(len(spec["variables"][hidden]["states"])), parents=[hidden])
    changed = config | {"model": streamdbn.build_model(spec)}
    state = (SAMPLE / "state.bin").read_bytes()
    with pytest.raises(streamdbn.StateError, match="Start once with the earlier model") as refusal:
        streamdbn.Operator(changed, state)
    assert not isinstance(refusal.value, IncompatibleStateError), "`--afresh` would drop it"
    upgraded = streamdbn.Operator(SAMPLE / "config.yaml", state)
    assert streamdbn.Operator(changed, upgraded.save()).store.rows == upgraded.store.rows != {}


@pytest.mark.slow
def test_a_large_models_meanings_fit_a_kafka_message_and_still_tell():
    means = np.random.default_rng(0).normal(0, 2, (60, 200, 20))

    def large(means):
        variables = {name: {"states": n, "static": True, "table": [1 / n] * n} for name, n in [("x", 200), ("z", 20)]}
        return variables | {f"y{k}": sensor(mean, parents=["x", "z"]) for k, mean in enumerate(means)}

    assert len(described(large(means), large(means + 0.1)).encode()) < 1_000_000
    with pytest.raises(IncompatibleStateError, match=r"\(x=1 is now like the former 2, x=2 is now like the former 1\)"):
        described(large(means), large(means[:, [1, 0, *range(2, 200)]]))
