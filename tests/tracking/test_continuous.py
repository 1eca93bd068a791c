"""Models with continuous parents on the operator, against the unrolled joint Gaussian and a plain GPB2."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import streamdbn
from streamdbn.cli.commands import app
from streamdbn.errors import EvidenceError, StateError
from tests.support import conformance, gaussian_gpb2, gaussian_unrolled
from tests.support.gaussian_networks import (
    EXACT_KINDS,
    HYBRID_CASES,
    KINDS,
    drifting,
    random_evidence,
    random_network,
    reported,
    uncertain,
)
from tests.support.models import operator, pump
from tests.support.places import DATA, ROOT
from tests.support.unrolled import assert_close


def publishing_all(spec, state=None, time=None, **sections):
    return operator(spec, state, time, publish={"variables": uncertain(spec)} | sections.pop("publish", {}), **sections)


def last_records(output):
    return {record["slice"]: record for record in output.posteriors}


def assert_as_oracle(output, oracle, spec, evidence):
    assert not output.rejected
    expected = oracle.filtered(spec, evidence, uncertain(spec))
    found = last_records(output)
    assert found.keys() == {record["time"] for record in reported(spec, evidence)}
    for number, record in found.items():
        assert_close(record, expected[number])


def case(seed, kind, slices):
    spec = random_network(seed, kind)
    evidence = random_evidence(spec, slices, seed)
    evidence[0].setdefault("y0_a", 0.5)
    return spec, evidence


@pytest.mark.parametrize("name", HYBRID_CASES)
def test_the_worked_cases_through_replay(name):
    folder = DATA / "hybrid" / name
    result = CliRunner().invoke(
        app, ["replay", f"{folder}/config.yaml", f"{folder}/records.jsonl"], catch_exceptions=False
    )
    records = list(map(json.loads, result.stdout.splitlines()))
    conformance.check(folder, records, [])
    assert not any("approximate" in record for record in records)


@pytest.mark.parametrize("kind", EXACT_KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_an_exact_model_equals_the_unrolled_network(seed, kind):
    spec, evidence = case(seed, kind, 6)
    output = publishing_all(spec).process(reported(spec, evidence))
    assert_as_oracle(output, gaussian_unrolled, spec, evidence)
    assert not any("approximate" in record for record in output.posteriors)


@pytest.mark.parametrize("seed", range(6))
def test_a_switching_model_equals_gpb2_and_says_that_it_is_approximate(seed):
    spec, evidence = case(seed, "switching", 12)
    output = publishing_all(spec).process(reported(spec, evidence))
    assert_as_oracle(output, gaussian_gpb2, spec, evidence)
    assert "approximate" not in output.posteriors[0]
    assert output.posteriors[-1]["approximate"]


@pytest.mark.parametrize("kind", ["linear", "static"])
@pytest.mark.parametrize("seed", range(3))
def test_late_and_split_records_end_on_the_same_posteriors(seed, kind):
    spec, evidence = case(seed, kind, 10)
    singles = [
        {"entity": "m", "time": record["time"], name: value}
        for record in reported(spec, evidence)
        for name, value in record.items()
        if name not in ("entity", "time")
    ]
    delays = np.random.default_rng(seed).uniform(0, 3, len(singles))
    shuffled = [singles[k] for k in np.argsort([record["time"] for record in singles] + delays)]
    assert_as_oracle(publishing_all(spec).process(shuffled), gaussian_unrolled, spec, evidence)


@pytest.mark.parametrize("kind", ["linear", "static"])
def test_a_long_gap_equals_its_empty_slices(kind):
    spec, evidence = case(1, kind, 4)
    evidence[2:2] = [{}] * 150
    evidence[-1] |= {"y0_a": 1.0}
    records = [{"entity": "m", "time": t, **found} for t, found in enumerate(evidence) if found]
    expected = gaussian_gpb2.filtered(spec, evidence, uncertain(spec))
    assert_close(publishing_all(spec).process(records).posteriors[-1], expected[-1], 1e-8)


@pytest.mark.parametrize("kind", EXACT_KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_a_smoothed_posterior_equals_the_unrolled_network(seed, kind):
    spec, evidence = case(seed, kind, 6)
    records = publishing_all(spec, publish={"smooth": 2}).process(reported(spec, evidence)).posteriors
    for record in filter(lambda record: record["slice"] >= 2, records):
        mixture = gaussian_unrolled.unroll(spec, evidence[: record["slice"] + 1])
        assert_close(record["smoothed"]["posterior"], mixture.posterior(uncertain(spec), record["slice"] - 2))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(2))
def test_batches_and_restarts_change_no_byte(seed, kind):
    spec = random_network(seed, kind)
    histories = [reported(spec, random_evidence(spec, 14, entity), f"m{entity}") for entity in range(20)]
    records = sorted((record for history in histories for record in history), key=lambda record: record["time"])
    sections = {
        "time": {"slice": "step", "reorder": 1},
        "forecasts": {"life": {"variable": "x0_a", "until_above": 2, "cap": 5}},
        "alerts": {"odd": {"when": "surprise", "raise": 0.05}, "high": {"when": "x0_a > 1", "raise": 0.5}},
    }
    whole = publishing_all(spec, **sections)
    expected = whole.process(records)
    state = None
    posteriors = []
    alerts = []
    for part in np.array_split(np.arange(len(records)), 4):
        restarted = publishing_all(spec, state, **sections)
        for k in part:
            output = restarted.process(records[k])
            posteriors += output.posteriors
            alerts += output.alerts
        state = restarted.save()
    assert posteriors == expected.posteriors
    assert alerts == expected.alerts != []
    assert state == whole.save()


def test_only_the_entity_that_missed_a_reading_is_approximate_and_only_until_its_reset():
    spec = random_network(0, "read")
    evidence = random_evidence(spec, 9, 0)
    whole = reported(spec, evidence, "whole")
    holed = reported(spec, evidence, "holed")
    for record in holed[2:4]:
        del record["x0_a"]
    holed[7] |= evidence[7] | {"reset": True}
    sections = {"time": {"slice": "step", "reorder": 1}}
    first = publishing_all(spec, **sections)
    records = first.process(whole + holed[:6]).posteriors
    records += publishing_all(spec, first.save(), **sections).process(holed[6:]).posteriors
    marked = [(record["entity"], record["slice"]) for record in records if record.get("approximate")]
    assert marked in ([("holed", number) for number in range(start, 7)] for start in (2, 3))


def test_a_reset_forgets_the_level_and_the_covariate():
    after = [{"entity": "m", "time": 9, "reading": 1.0}, {"entity": "m", "time": 10, "reading": 1.2}]
    before = [{"entity": "m", "time": t, "reading": 5.0, "load": 3.0} for t in range(8)]
    used = publishing_all(drifting())
    used.process([*before, {"entity": "m", "time": 8, "reset": True}])
    assert used.process(after).posteriors == publishing_all(drifting()).process(after).posteriors


@pytest.mark.parametrize("repeats", ["mean", "each"])
def test_repeated_readings_of_a_linked_variable_count_as_their_mean(repeats):
    records = [{"entity": "m", "time": 0, "reading": reading, "load": load} for reading, load in [(1, 0), (2, 1)]]
    found = publishing_all(drifting(), time={"slice": "step", "repeats": repeats}).process(records).posteriors[-1]
    assert_close(found, gaussian_unrolled.filtered(drifting(), [{"reading": 1.5, "load": 0.5}], ["level"])[0])


@pytest.mark.parametrize("growth", [1.0, 1.5])
def test_an_unstable_model_and_a_huge_gap_publish_finite_numbers(growth):
    spec = drifting(level={"weights": {"level@t-1": growth, "trend@t-1": 1}})
    forecasts = {"soon": {"variable": "level", "ahead": 3}, "life": {"variable": "level", "until_above": 9, "cap": 50}}
    times = [0, 1, 10**15, 10**15 + 1, 10**15 + 2]
    records = [{"entity": "m", "time": time, "load": 1} | {"reading": 1.0} for time in times]
    del records[2]["reading"]
    output = publishing_all(spec, forecasts=forecasts, surprise=True, publish={"expected": True}).process(records)
    assert len(output.posteriors) == len(times)
    assert np.isfinite(output.parts[0].results[[0, 1, 3, 4]]).all()
    assert not np.isnan(output.parts[0].results).any()
    assert output.posteriors[-1]["posterior"]["level"]["sd"] < 1


def stored(spec):
    first = publishing_all(spec, time={"slice": "step", "reorder": 1})
    first.process({"entity": "m", "time": t, "reading": 1.0 + t, "load": 2.0} for t in range(4))
    return first.save()


def test_a_stored_gaussian_is_kept_when_a_sensor_is_added():
    wider = drifting()
    wider["variables"]["a"] = {"parents": ["level"], "gaussian": {"mean": 1, "weights": {"level": 2}, "sd": 1}}
    evidence = [{"reading": 1.0 + t, "load": 2.0} for t in range(4)] + [{"a": 9.0}]
    (found,) = publishing_all(wider, stored(drifting())).process({"entity": "m", "time": 4, "a": 9.0}).posteriors
    assert_close(found, gaussian_unrolled.filtered(wider, evidence, uncertain(wider))[-1])


CHANGES = {
    "hold a Gaussian over .* where the model now needs": {
        "bias": {"static": True, "gaussian": {"mean": 0, "sd": 1}},
    },
    "must now depend on kind": {
        "kind": {"states": ["a", "b"], "static": True, "table": [0.5, 0.5]},
        "extra": {"parents": ["kind", "level"], "gaussian": {"mean": [0, 1], "weights": {"level": 1}, "sd": 1}},
    },
    "the new covariate speed": {"speed": {"covariate": {"default": 1}}},
    "`covariate` has changed for load": {"load": {"gaussian": {"mean": 0, "sd": 1}}},
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_model_that_needs_other_gaussians_is_refused(message):
    kind = {"kind": {"states": ["a", "b"], "static": True, "table": [0.5, 0.5]}}
    before = drifting()
    before["variables"] |= kind
    after = drifting()
    after["variables"] |= kind | CHANGES[message]
    with pytest.raises(StateError, match=message):
        publishing_all(after, stored(before))


def test_what_was_read_is_stored_as_one_number():
    def row_bytes(sensors):
        names = [f"y{k}" for k in range(sensors)]
        weights = {f"{name}@t-1": 0.01 for name in names}
        entry = {"parents": list(weights), "gaussian": {"mean": 0, "sd": 1, "weights": weights}}
        spec = {"variables": dict.fromkeys(names, entry | {"initial": {"gaussian": {"mean": 0, "sd": 1}}})}
        running = operator(spec, time={"slice": "step", "reorder": 1})
        running.process({"entity": "m", "time": t} | dict.fromkeys(names, 1 / 3) for t in range(3))
        running.save()
        return len(running.store.rows["m"])

    # A sensor has 8 bytes in the checkpoint, and 9 in each of the three slices.
    assert row_bytes(12) - row_bytes(2) == 10 * (8 + 3 * 9)


@pytest.mark.parametrize("kind", EXACT_KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_queries_equal_the_unrolled_network(seed, kind):
    spec, evidence = case(seed, kind, 4)
    evidence[-1].pop("y0_a", None)
    evidence[-1].setdefault("x0_a", 0.3)
    running = operator(spec)
    running.process(reported(spec, evidence))
    tree = running.tree("m")
    names = uncertain(spec)
    assert_close(
        {name: tree.posterior(name) for name in names}, gaussian_unrolled.unroll(spec, evidence).posterior(names)
    )
    evidence[-1]["y0_a"] = 1.5
    expected = gaussian_unrolled.unroll(spec, evidence).posterior(names)
    assert_close({name: tree.posterior(name, {"y0_a": 1.5}) for name in names}, expected)
    tree.observe({"y0_a": 1.5})
    assert_close({name: tree.posterior(name) for name in names}, expected)
    with pytest.raises(EvidenceError, match="continuous"):
        tree.joint(["x0_a", "y0_a"])


def test_a_query_may_ask_what_if_a_covariate_were_otherwise():
    running = operator(drifting())
    running.process([{"entity": "m", "time": 0, "load": 2.0}, {"entity": "m", "time": 1, "reading": 1.0}])
    tree = running.tree("m")
    for given in ({}, {"load": 4.0}, {}):
        mixture = gaussian_unrolled.unroll(drifting(), [{"load": 2.0}, {"reading": 1.0} | given])
        assert_close(tree.posterior("level", given), mixture.posterior(["level"])["level"])


def test_a_fresh_start_reads_past_stored_gaussians_to_resolve_their_alerts():
    config = {"model": streamdbn.build_model(drifting()), "time": {"slice": "step", "reorder": 1}}
    config["alerts"] = {"high": {"when": "level", "raise": 1}}
    before = streamdbn.Operator(config)
    before.process({"entity": "m", "time": t, "reading": 5.0} for t in range(4))
    entries, _ = before.take_changes()
    config |= {"model": streamdbn.build_model(pump()), "alerts": {"high": {"when": "health=failed", "raise": 0.5}}}
    processor = streamdbn.Operator(config).processor
    after = streamdbn.Operator.of_partition(processor, entries, before.processor.compiled.descriptor)
    assert [(event["id"], event["cause"]) for event in after.flush().alerts] == [("high:m:3:2", "afresh")]


def test_a_run_of_wild_readings_outlives_a_restart_and_is_then_taken_for_a_step():
    config = ROOT / "config/vibration.yaml"
    readings = [2.0 + day % 2 / 10 + 4 * (day >= 30) for day in range(50)]
    records = [{"entity": "m", "time": 1_700_000_000 + 86_400 * day, "vibration": v} for day, v in enumerate(readings)]
    expected = streamdbn.Operator(config).process(records).posteriors
    levels = [record["posterior"]["level"]["mean"] for record in expected]
    assert levels[30] == pytest.approx(2.05, abs=0.1)
    assert levels[-1] == pytest.approx(6.05, abs=0.2)
    for stop in range(34, 40):
        first = streamdbn.Operator(config)
        first.process(records[:stop])
        assert streamdbn.Operator(config, first.save()).process(records[stop:]).posteriors == expected[stop:]


def test_a_schedule_is_followed_across_a_gap_and_bars_a_forecast():
    spec = drifting(level={"mean": [0, 0.01]})
    shift = {"default": "night", "schedule": [{"state": "day", "from": "06:00", "to": "18:00"}]}
    spec["variables"]["shift"] = {"states": ["night", "day"], "regime": shift}
    spec["variables"]["level"]["parents"].append("shift")
    time = {"slice": "10m"}
    evidence = [{"shift": "day" if 36 <= t % 144 < 108 else "night"} for t in range(200)]
    evidence[0]["reading"] = 0.0
    evidence[-1]["reading"] = 1.0
    records = [{"entity": "m", "time": 1_767_225_600 + 600 * t, "reading": evidence[t]["reading"]} for t in (0, 199)]
    found = publishing_all(spec, time=time).process(records).posteriors[-1]
    assert_close(found, gaussian_gpb2.filtered(spec, evidence, uncertain(spec))[-1])
    with pytest.raises(streamdbn.ConfigError, match="the schedule of shift"):
        operator(spec, time=time, forecasts={"soon": {"variable": "level", "ahead": 3}})
