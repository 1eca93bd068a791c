"""`fit` must learn from just the evidence that the operator would weigh."""

import json

import numpy as np
import pytest

import streamdbn
from streamdbn import EvidenceError
from tests.learning.helpers import as_guess, fit
from tests.support import evidence, models

SCHEDULED = {"default": "s0", "schedule": [{"state": "s1", "from": "22:20", "to": "22:35"}]}


def operator_log_likelihood(model, time, records):
    """Of the last posterior for each slice. A slice that a reset takes into a new history counts only there."""
    operator, lives, last = streamdbn.Operator({"model": model, "time": time}), {}, {}
    for record in records:
        repeats, output = operator.counts.get("repeated_resets", 0), operator.process(record)
        entity, refused = record["entity"], any(each["reason"] != "bad_time" for each in output.rejections)
        if record.get("reset") and not refused and operator.counts.get("repeated_resets", 0) == repeats:
            for posterior in output.posteriors:
                if posterior["slice"] > record["time"] // 60:
                    last.pop((entity, lives.get(entity), posterior["slice"]), None)
            lives[entity] = len(last), record["time"]
        last |= {(entity, lives.get(entity), each["slice"]): each["log_likelihood"] for each in output.posteriors}
    return sum(last.values())


def check(spec, time, records, path):
    path.write_text("\n".join(map(json.dumps, records)))
    fitted = fit(as_guess(spec), path, time, iterations=1)
    assert fitted.log_likelihood == pytest.approx(operator_log_likelihood(fitted.model, time, records), abs=1e-3)
    return fitted


@pytest.mark.parametrize("seed", range(12))
def test_disorderly_records_have_the_log_likelihood_that_the_operator_gives(seed, tmp_path):
    spec = models.random_model(seed, [None, {"default": "s1"}, SCHEDULED, None][seed % 4])
    spec = models.with_features(spec, seed) if seed % 2 else spec
    time = {"slice": "1m", "repeats": ["last", "mean" if seed < 6 else "mean_by_time", "each"][seed % 3], "reorder": 3}
    time |= [{}, {"gaps": "pause"}, {"max_gap": 3}, {}, {}][seed % 5]
    records = evidence.disorderly(spec, seed, count=150)
    for record in records:
        # At the end of its slice, so that a reset takes only whole slices into the new history.
        record["time"] += (59 - record["time"] % 60) * record.get("reset", 0)
        if seed % 4 == 2:
            record.pop("mode", None)
    check(spec, time, records, tmp_path / "history.jsonl")


def pump_records(times, **fields):
    return [
        {"entity": "p", "time": t, "temperature": 60 + k % 7, "vibration": 1 + k % 3 / 4, **fields}
        for k, t in enumerate(times)
    ]


def test_a_counter_that_starts_again_after_a_reset_begins_another_history(tmp_path):
    records = [*pump_records(range(20)), *pump_records([0], reset=True), *pump_records(range(1, 9))]
    fitted = check(models.pump(), {"slice": "step"}, records, tmp_path / "history.jsonl")
    assert (fitted.histories, fitted.slices) == (2, 29)


def test_a_withdrawn_future_slice_is_not_learned_from(tmp_path):
    records = pump_records([0, 10**12, 10**15, *range(1, 30)])
    (path := tmp_path / "history.jsonl").write_text("\n".join(map(json.dumps, records)))
    fitted = fit(as_guess(models.pump()), path, {"slice": "step", "reorder": 3, "max_gap": 100}, iterations=1)
    assert (fitted.histories, fitted.slices) == (2, 31)


def test_a_file_in_any_order_is_sorted_unasked():
    history = {"time": np.arange(50), "temperature": 60.0 + np.arange(50) % 5, "vibration": 1.0 + np.arange(50) % 3}
    config = {"model": as_guess(models.pump()), "time": {"slice": "step"}, "learn": {"iterations": 2}}
    backwards = {name: values[::-1] for name, values in history.items()}
    assert streamdbn.fit(config, backwards).document == streamdbn.fit(config, history).document
    assert streamdbn.fit(config | {"file": {"sort": False}}, backwards).slices == 50


def test_a_huge_gap_is_refused_with_its_remedies():
    history = {"time": [0, 1, 10**12], "temperature": [60, 61, 62], "vibration": [1, 2, 3]}
    with pytest.raises(EvidenceError, match=r"1,000,000,000,001 slices.*gaps: pause"):
        fit(as_guess(models.pump()), history)


def test_a_burst_of_wrong_times_is_not_learned_from(tmp_path):
    records = pump_records([*range(10), *range(5000, 5040), *range(10, 100)])
    (path := tmp_path / "history.jsonl").write_text("\n".join(map(json.dumps, records)))
    config = {"model": as_guess(models.pump()), "time": {"slice": "step", "reorder": 4}, "learn": {"iterations": 1}}
    fitted = streamdbn.fit(config | {"file": {"sort": False}}, path)
    assert fitted.histories == 1
    assert fitted.slices == 100
