import json

import numpy as np
import pytest

import streamdbn
from streamdbn import limits
from tests.support.models import pump, with_numbers

ROW = [0.5, 0.5, 0]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            pump(health={"parents": ["duty", "helth@t-1"]}),
            "variables.health.parents: unknown parent 'helth'. Did you mean 'health'",
        ),
        (pump(health={"parents": ["duty", "health@t+1"]}), r"cannot read 'health@t\+1'. Write health@t-k"),
        (pump(health={"parents": ["duty", "health"]}), "cycle within one slice: health -> health.*health@t-1"),
        (pump(health={"parents": ["duty@t-1", "health@t-1"]}), "duty is static"),
        (pump(health={"parents": ["temperature"]}), "a discrete variable cannot have a continuous parent"),
        (pump(health={"parents": ["duty", "duty"]}), "duty is listed twice"),
        (
            pump(health={"initial": None}),
            "variables.health: the parent health@t-1 does not exist yet in slice 0. Add `initial`",
        ),
        (pump(health={"parents": ["duty", "health@t-2"]}), "slice 1. Add `initial` as a list of 2"),
        (
            pump(health={"initial": {"parents": ["health@t-1"], "table": [ROW] * 3}}),
            "initial.0.parents: health@t-1 does not exist",
        ),
        (
            pump(health={"table": [[ROW] * 3, [ROW] * 2]}),
            "health.table: wrong shape: found a list of length 2 for duty=heavy.*2 x 3 x 3",
        ),
        (
            pump(health={"table": [[ROW] * 3, [ROW, [0.5, 0.4, 0], ROW]]}),
            "health.table: the row for duty=heavy, health@t-1=worn sums to 0.9",
        ),
        (pump(duty={"table": [1.5, -0.5]}), "duty.table: found 1.5 for duty=light"),
        (pump(duty={"table": [0.5, "half"]}), "found 'half' for duty=heavy"),
        (pump(duty={"table": [0.5, float("nan")]}), "found nan for duty=heavy"),
        (pump(duty={"states": ["a", "a"]}), "'a' is listed twice"),
        (pump(duty={"table": None}), "variables.duty: numbers are missing"),
        (pump(duty={"statc": True}), "variables.duty: unknown key 'statc'. Did you mean 'static'"),
        (pump(duty={"valid": [0, 1]}), "`valid` does not apply to a static variable"),
        (pump(duty={"parents": ["health"], "table": [[0.5, 0.5]] * 3}), "cannot be the parent of a static variable"),
        (pump(temperature={"gaussian": {"mean": [1, 2, 3], "sd": [1, 0, 1]}}), "gaussian.sd: found 0 for health=worn"),
        (pump(temperature={"gaussian": {"mean": [1, 2, 3]}}), "variables.temperature: numbers are missing"),
        (pump(temperature={"gaussian": {"mean": [1], "sd": 1}}), "gaussian.mean: wrong shape"),
        (pump(temperature={"valid": [5, 1]}), "not a range"),
        (pump(time={"states": ["a"], "table": [1]}), "every record has a field called 'time'"),
        (pump(shift={"states": ["day"], "regime": {"default": "dya"}}), "regime.default.*Did you mean 'day'"),
        (
            pump(
                shift={"states": ["day"], "regime": {"default": "day", "schedule": [{"state": "day", "from": "25:00"}]}}
            ),
            "schedule.0.from",
        ),
        ({"variables": {}}, "variables: "),
        ([], "expected a mapping"),
    ],
)
def test_a_bad_model_is_refused_with_the_place_and_the_remedy(spec, message):
    with pytest.raises(streamdbn.ModelError, match=message):
        streamdbn.build_model(spec)


def load(tmp_path, data, name="model.yaml"):
    (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return streamdbn.load_model(tmp_path / name)


def test_words_that_yaml_could_read_as_values_are_ordinary_names(tmp_path):
    states = ["on", "off", "yes", "No", "true", "3", "007", "1.0", "12:30", "2026-01-01"]
    model = load(
        tmp_path, f"variables:\n  on: {{states: [{', '.join(states)}], table: {[0.1] * 9 + ['1e-1']}}}".replace("'", "")
    )
    assert model.variables["on"].states == tuple(states)


def test_a_row_within_a_thousandth_is_rescaled():
    table = streamdbn.build_model(pump(duty={"table": [0.333, 0.666]})).variables["duty"].distributions[0].probabilities
    np.testing.assert_allclose(table, [1 / 3, 2 / 3])


def test_files_as_people_save_them_give_the_same_model(tmp_path):
    text, label = json.dumps(pump(), indent=1), streamdbn.build_model(pump()).label
    for name in ("model.yaml", "model.json"):
        for data in (
            text.encode(),
            text.encode("utf-8-sig"),
            text.encode("utf-16"),
            text.replace("\n", "\r\n").encode(),
        ):
            assert load(tmp_path, data, name).label == label


def test_anchors_and_merges_work(tmp_path):
    text = "variables:\n  a: &a {states: [x, y], table: [0.5, 0.5]}\n  b: &b {<<: *a, table: [1, 0]}\n  c: {<<: *b}"
    assert load(tmp_path, text).variables["c"].distributions[0].probabilities.tolist() == [1, 0]


LAUGHS = (
    "variables:\n  x:\n    states: [a, b]\n    table: [&l0 [1, 1], "
    + ", ".join(f"&l{k + 1} [*l{k}, *l{k}]" for k in range(60))
    + "]"
)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("variables:\n  a: {states: [x], table: [1]}\n  a: {states: [y], table: [1]}", "'a' appears twice"),
        ("variables:\n\ta: 1", "line 2: not valid YAML"),
        ("name: caf\xe9".encode("latin-1"), "Save it as UTF-8"),
        ("[" * 100_000, "nest"),
        ("variables: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (LAUGHS, "wrong shape"),
        ("", "expected a mapping"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused_by_name(tmp_path, data, message):
    with pytest.raises(streamdbn.ModelError, match=f"model.yaml.*{message}"):
        load(tmp_path, data)


def test_a_table_past_the_limit_is_refused_before_it_is_read():
    spec = with_numbers({f"p{k}": 10 for k in range(8)}, {})
    spec["variables"]["child"] = {"states": ["a", "b"], "parents": list(spec["variables"]), "table": []}
    with pytest.raises(streamdbn.ModelError, match=f"p0, p1.*past the limit of {limits.TABLE_CELLS:,}"):
        streamdbn.build_model(spec)


def test_the_fingerprint_follows_the_numbers_and_not_their_order():
    spec = pump()
    spec["variables"] = dict(reversed(spec["variables"].items()))
    labels = [streamdbn.build_model(each).label for each in (pump(), spec, pump(duty={"table": [0.6, 0.4]}))]
    assert labels[0] == labels[1] != labels[2]


def test_samples_follow_the_model():
    drawn = streamdbn.sample(streamdbn.build_model(pump()), 20_000, 3, seed=1)
    assert drawn["duty"].mean() == pytest.approx(0.3, abs=0.01)
    assert (drawn["duty"] == drawn["duty"][:, :1]).all()
    assert (np.diff(drawn["health"]) >= 0).all()
    was_ok = (drawn["health"][:, 1] == 0) & (drawn["duty"][:, 1] == 1)
    assert drawn["health"][was_ok, 2].mean() == pytest.approx(0.03, abs=0.007)
    assert drawn["temperature"][drawn["health"] == 0].std() == pytest.approx(4, abs=0.05)


@pytest.mark.parametrize("sizes", [(-1, 3), (1, 2.5), (1, 3, -1)])
def test_a_sample_needs_whole_numbers(sizes):
    model = streamdbn.build_model({"variables": {"x": {"gaussian": {"mean": 0, "sd": 1}}}})
    with pytest.raises(streamdbn.ConfigError, match="Give a whole number, 0 or more"):
        streamdbn.sample(model, *sizes)
