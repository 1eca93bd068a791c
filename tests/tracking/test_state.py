"""Stored state: its format, damage to it, and changes of model or config."""

import dataclasses
import json
from pathlib import Path

import msgspec
import numpy as np
import pytest

import streamdbn
from streamdbn.tracking.stored.columns import Column
from streamdbn.tracking.stored.snapshot import read_snapshot
from tests.support import models, unrolled

SAMPLE = Path(__file__).parent / "format1"
SOFT = {"likelihood": {"ok": 0.2, "worn": 0.9, "failed": 0.1}}
BEFORE = [{"temperature": 61.0 + t, "vibration": 1.2, **({"health": SOFT} if t == 6 else {})} for t in range(8)]


def saved(spec=None, evidence=BEFORE, **sections):
    operator = models.operator(spec or models.pump(), **sections)
    assert not operator.process({"entity": "p", "time": t, **found} for t, found in enumerate(evidence)).rejections
    return operator.save()


def as_in_first_release(path):
    config = streamdbn.load_config(path)
    return dataclasses.replace(config, time=config.time.model_copy(update={"reorder": "4"}))


def test_state_in_format_1_still_opens():
    history, following = (SAMPLE / name for name in ("history.jsonl", "following.jsonl"))
    state = (SAMPLE / "state.bin").read_bytes()
    fresh = streamdbn.Operator(as_in_first_release(SAMPLE / "config.yaml"))
    fresh.process(history.read_bytes().splitlines())
    restored = streamdbn.Operator(SAMPLE / "config.yaml", state)
    written, kept = read_snapshot(state), read_snapshot(restored.save())
    assert (kept.records, kept.store.rows) == (written.records, written.store.rows)
    assert msgspec.structs.replace(kept.descriptor, meanings=None, format=1).encode() in state
    expected, found = (operator.process(following.read_bytes().splitlines()) for operator in (fresh, restored))
    assert [each["source"] for each in found.rejections] == [each["source"] for each in expected.rejections]
    assert len(found.posteriors) > 5
    for record, wanted in zip(found.posteriors, expected.posteriors, strict=True):
        unrolled.assert_close(record, wanted)


@pytest.mark.parametrize(
    "state", [b"", b"junk", saved()[:-3], saved()[:-3] + b"abc"], ids=["empty", "junk", "short", "changed"]
)
def test_a_damaged_snapshot_is_refused(state):
    with pytest.raises(streamdbn.StateError, match="cut short or damaged"):
        models.operator(models.pump(), state)


def test_a_cut_or_later_row_is_refused_by_name():
    operator = models.operator(models.pump(), saved())
    row = operator.store.rows["p"]
    for damaged in [*(row[:length] for length in range(1, len(row))), b"\x04" + row[1:], row + b"\x01\x00"]:
        operator.store.rows.replay(Column.of([b"p"]), Column.of([damaged]))
        with pytest.raises(streamdbn.StateError, match="entity 'p' is damaged"):
            operator.process({"entity": "p", "time": 9, "temperature": 60})


def test_a_later_format_is_refused():
    from streamdbn.tracking.stored.descriptor import decode_descriptor

    with pytest.raises(streamdbn.StateError, match="format 4, and this release reads formats up to 3"):
        decode_descriptor(msgspec.json.encode({"format": 4}))


def test_new_numbers_keep_retired_beliefs_and_recompute_open_slices():
    hotter = {"mean": [62, 66, 80], "sd": [3, 5, 9]}
    operator = models.operator(models.pump(temperature={"gaussian": hotter}), saved())
    (record,) = operator.process({"entity": "p", "time": 8, "temperature": 70}).posteriors
    # The same as a model with both sensors, where the four retired slices used the old one.
    both = models.pump(later={"parents": ["health"], "gaussian": hotter})
    evidence = [
        {"later" if name == "temperature" and t >= 4 else name: v for name, v in found.items()}
        for t, found in enumerate(BEFORE)
    ]
    unrolled.assert_close(record["posterior"], unrolled.posterior(both, [*evidence, {"later": 70}], ["health", "duty"]))


def test_a_new_sensor_and_a_new_order_keep_the_history():
    spec = models.pump(current={"parents": ["duty"], "gaussian": {"mean": [10, 20], "sd": 4}})
    spec["variables"] = dict(reversed(spec["variables"].items()))
    (record,) = models.operator(spec, saved()).process({"entity": "p", "time": 8, "current": 18}).posteriors
    unrolled.assert_close(record["posterior"], unrolled.posterior(spec, [*BEFORE, {"current": 18}], ["health", "duty"]))


def test_a_removed_sensor_leaves_the_open_slices():
    spec = models.pump()
    del spec["variables"]["vibration"]
    (record,) = models.operator(spec, saved()).process({"entity": "p", "time": 8, "temperature": 70}).posteriors
    evidence = [
        {name: v for name, v in found.items() if name != "vibration" or t < 4} for t, found in enumerate(BEFORE)
    ]
    unrolled.assert_close(
        record["posterior"], unrolled.posterior(models.pump(), [*evidence, {"temperature": 70}], ["health"])
    )


@pytest.mark.parametrize(
    "sections",
    [
        {"time": {"slice": "step", "reorder": 1}},
        {"time": {"slice": "step", "reorder": 9}},
        {"publish": {"smooth": 6}},
        {"inference": {"sectioning": "backward"}},
    ],
)
def test_other_settings_can_change(sections):
    later = [{"temperature": 70.0}] * 4
    output = models.operator(models.pump(), saved(), **sections).process(
        {"entity": "p", "time": 8 + t, **found} for t, found in enumerate(later)
    )
    unrolled.assert_close(
        output.posteriors[-1]["posterior"], unrolled.posterior(models.pump(), BEFORE + later, ["health"])
    )
    for record in filter(lambda record: "smoothed" in record, output.posteriors):
        expected = unrolled.posterior(
            models.pump(), (BEFORE + later)[: record["slice"] + 1], ["health"], record["slice"] - 6
        )
        unrolled.assert_close(record["smoothed"]["posterior"], expected)


def test_evidence_that_new_numbers_rule_out_is_withdrawn_and_does_not_block_the_entity():
    state = saved(evidence=[{"health": "ok"}, {"health": "worn"}, {"temperature": 60}])
    output = models.operator(models.pump(health={"table": [np.eye(3).tolist()] * 2}), state).process(
        {"entity": "p", "time": 3, "temperature": 60}
    )
    (rejection,) = output.rejections
    assert (rejection["reason"], rejection["source"], json.loads(rejection["original"])["health"]) == (
        "impossible",
        {"line": 2},
        "worn",
    )
    assert output.posteriors[0]["posterior"]["health"]["ok"] == 1


@pytest.mark.parametrize(
    ("spec", "sections", "difference"),
    [
        (models.pump(health={"states": ["ok", "failed", "worn"]}), {}, r"states of health were \[ok, worn, failed\]"),
        (models.pump(duty={"static": None}), {}, "`static`, `regime` or `covariate` has changed for duty"),
        (
            models.pump(site={"states": ["a", "b"], "static": True, "table": [0.5, 0.5]}),
            {},
            "now needs one over duty, health, site",
        ),
        (models.pump(), {"time": {"slice": "1m"}}, "`time.slice` was step and is now 1m"),
        (models.pump(), {"inference": {"approximate": "linkages"}}, "they are exact"),
    ],
)
def test_a_change_that_makes_beliefs_meaningless_is_refused(spec, sections, difference):
    with pytest.raises(streamdbn.StateError, match=f"{difference}.*new `kafka.app`.*afresh"):
        models.operator(spec, saved(), **sections)


def test_coupling_subsystems_that_were_stored_apart_is_refused():
    spec = models.subsystems(3)
    state = saved(spec, [{"y00": 1.0}] * 6)
    spec["variables"]["link"] = {"parents": ["x00", "x01"], "gaussian": {"mean": np.eye(3).tolist(), "sd": 1}}
    with pytest.raises(streamdbn.StateError, match="now couples x00, x01"):
        models.operator(spec, state)


def test_splitting_a_dummy_variables_class_is_refused():
    spec = models.voting()
    state = saved(spec, [{"y": 1.0}] * 6, inference={"sectioning": "dummies"})
    spec["variables"]["alarm"]["table"][0][0][0][0] = [0.5, 0.5]
    with pytest.raises(streamdbn.StateError, match="table of alarm now tells apart"):
        models.operator(spec, state)
