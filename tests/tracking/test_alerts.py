import copy
import json
import math

import numpy as np
import pytest

import streamdbn
from streamdbn.config import build_config
from streamdbn.ingest.messages import Messages
from streamdbn.operator.processor import Processor
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.tracker import Tracker
from tests.support import models, unrolled
from tests.support.contract import Reference
from tests.tracking.test_contract import case, stream

T = 1_700_000_040
HOT = {"when": "mode=hot", "raise": 0.8, "clear": 0.2}


def switch():
    """It has no memory, so a reading of 0 gives P(hot) = 0.5, and each unit adds 2 to the log odds."""
    sensor = {"parents": ["mode"], "gaussian": {"mean": [-1, 1], "sd": 1}}
    return {"variables": {"mode": {"states": ["cold", "hot"], "table": [0.5, 0.5]}, "a": sensor, "b": sensor}}


def watching(state=None, **alerts):
    return models.operator(switch(), state, {"slice": "1m"}, alerts=alerts)


def at(minute, second=0, **fields):
    return {"entity": "e", "time": T + 60 * minute + second, **fields}


def changes(output):
    return [(each["slice"] - T // 60, each["state"]) for each in output.alerts]


def series(*readings):
    return [at(minute, a=reading) for minute, reading in enumerate(readings)]


def test_an_alert_is_raised_at_one_level_and_cleared_at_another():
    output = watching(hot=HOT).process(series(0, 2, 0, 2, -2, 0, 2))
    assert changes(output) == [(1, "firing"), (4, "resolved"), (6, "firing")]
    assert output.alerts[0] == {
        "id": f"hot:e:{T // 60 + 1}:1",
        "alert": "hot",
        "entity": "e",
        "slice": T // 60 + 1,
        "time": "2023-11-14T22:15:00Z",
        "state": "firing",
        "cause": "level",
        "value": pytest.approx(1 / (1 + math.exp(-4))),
        "drivers": [{"sensor": "a", "effect": pytest.approx(4)}],
        "model": output.posteriors[0]["model"],
    }


def test_hold_counts_slices_with_evidence_for_raising_and_for_clearing():
    records = [at(minute, a=a) for minute, a in [(0, 2), (1, 2), (2, 0), (3, 2), (50, 2), (90, 2)]]
    records += [at(91 + k, a=a) for k, a in enumerate([-2, -2, 0, -2, -2, -2])]
    assert changes(watching(hot=HOT | {"hold": 3}).process(records)) == [(90, "firing"), (96, "resolved")]


def test_records_of_one_slice_count_once_and_a_partial_one_breaks_no_streak():
    operator = watching(hot=HOT | {"hold": 3})
    assert not operator.process(at(0, second, a=2 + second) for second in range(9)).alerts
    records = [record for minute in (1, 2) for record in (at(minute, a=-3), at(minute, 1, b=6))]
    assert changes(operator.process(records)) == [(2, "firing")]


def test_an_alert_changes_at_most_once_in_a_slice():
    records = [at(0, a=2), at(0, 1, b=-5), at(0, 2, b=5), at(0, 3, b=-5), at(1, a=-2)]
    assert changes(watching(hot=HOT).process(records)) == [(0, "firing"), (1, "resolved")]


def test_duplicates_and_late_records_add_no_event():
    operator, records = watching(hot=HOT), [at(0, a=-2), at(2, a=2)]
    assert changes(operator.process(records)) == [(2, "firing")]
    assert not watching(operator.save(), hot=HOT).process([*records, at(1, a=-9), *records]).alerts


@pytest.mark.parametrize("wrong", [0, 2, 7, 8])
def test_one_wrong_future_time_cannot_mute_an_alert(wrong):
    records = series(*[-2] * 6, *[2] * 8)
    records.insert(wrong, at(100_000, a=-2))
    ((minute, state),) = changes(watching(hot=HOT | {"hold": 3}).process(records))
    assert state == "firing"
    assert 8 <= minute <= (8 if wrong < 4 else 10)


def test_a_reset_resolves_alerts_and_starts_the_streak_again():
    records = [*series(2, 2, 2), at(3, reset=True, a=2), at(3, reset=True, a=2), at(4, a=2)]
    output = watching(hot=HOT | {"hold": 2}).process(records)
    assert changes(output) == [(1, "firing"), (3, "resolved"), (4, "firing")]
    assert output.alerts[1]["cause"] == "reset"


def test_ids_differ_when_a_counter_starts_again():
    records = [{"entity": "e", "time": 1, "a": 2}, {"entity": "e", "time": 1, "reset": True, "a": 2}]
    events = models.operator(switch(), alerts={"hot": HOT}).process(records).alerts
    assert len({each["id"] for each in events}) == 3


def test_a_delete_resolves_alerts_and_leaves_nothing():
    operator, other = watching(hot=HOT), at(0, a=1) | {"entity": "other"}
    operator.process([other, at(0, reset=True), at(5, a=2)])
    operator = watching(operator.save(), hot=HOT)
    output = operator.process([at(6, delete=True), at(6, delete=True) | {"entity": "unknown"}])
    assert (changes(output), output.alerts[0]["cause"], output.rejections) == ([(6, "resolved")], "delete", [])
    assert b"\xa1e" not in operator.save() and b"unknown" not in operator.save() and b"other" in operator.save()
    assert operator.process(at(-9, a=1)).lines == watching(hot=HOT).process(at(-9, a=1)).lines


def test_alerts_keep_their_state_by_name_when_the_config_changes():
    cold, plain = HOT | {"when": "mode = cold"}, watching()
    plain.process(series(2))
    first = watching(plain.save(), hot=HOT, gone=HOT)
    assert len(first.process(at(1, a=2)).alerts) == 2
    events = watching(first.save(), cold=cold, hot=HOT | {"raise": 0.9}).process([at(2, a=2), at(3, a=-2)]).alerts
    assert [(each["alert"], each["state"]) for each in events] == [
        ("gone", "resolved"),
        ("cold", "firing"),
        ("hot", "resolved"),
    ]


def test_every_kind_of_subject_fires_where_the_published_value_crosses():
    forecasts = {
        "later": {"variable": "health", "ahead": 9},
        "soon": {"variable": "health", "reaches": "failed", "within": 30},
        "life": {"variable": "health", "until": "failed", "cap": 99},
    }
    subjects = {
        "health=worn|failed": (0.6, lambda r: 1 - r["posterior"]["health"]["ok"]),
        "later=failed": (0.5, lambda r: r["forecast"]["later"]["failed"]),
        "soon": (0.4, lambda r: r["forecast"]["soon"]),
        "life": (30, lambda r: r["forecast"]["life"]["mean"]),
        "life.p50": (40, lambda r: r["forecast"]["life"]["p50"]),
        "surprise": (0.8, lambda r: r["surprise"]["overall"]),
        "surprise.temperature": (1, lambda r: r["surprise"]["sensors"]["temperature"]),
    }
    alerts = {when: {"when": when, "raise": level} for when, (level, _) in subjects.items()}
    records = [{"entity": "e", "time": t, "vibration": 1 + t / 6, "temperature": 60 + t * t / 20} for t in range(50)]
    output = models.operator(models.pump(), forecasts=forecasts, alerts=alerts).process(records)
    for when, (level, value) in subjects.items():
        first = next(r for r in output.posteriors if (value(r) <= level if "life" in when else value(r) >= level))
        event = next(each for each in output.alerts if each["alert"] == when)
        assert first["slice"] > 0
        assert (event["slice"], event["value"]) == (first["slice"], pytest.approx(value(first)))


@pytest.mark.parametrize("seed", [*range(8), *range(102, 111)])
def test_a_driver_is_the_change_in_log_odds_when_its_last_readings_are_left_out(seed):
    spec, sections = case(seed)
    time, variable, hold, checked = sections["time"], models.discrete(spec)[-2], 1 + seed % 2, 0
    alerts = {state: {"when": f"{variable}={state}", "raise": 0.3, "hold": hold} for state in ("s0", "s1")}
    operator = models.operator(spec, **sections, alerts=alerts)
    reference = Reference(spec, [variable], time["reorder"], time["max_gap"], time["gaps"] == "pause")
    reference.repeats = time["repeats"]

    def log_odds(history, event):
        evidence = reference.unroll(history, event["slice"])[0]
        posterior = unrolled.posterior(spec, evidence, [variable])[variable]
        chance = posterior.pop(event["alert"])
        return math.log(max(chance, 2.0**-1022)) - math.log(max(sum(posterior.values()), 2.0**-1022))

    for record in stream(spec, seed, count=60, entities=3):
        reference.apply(record)
        for event in filter(lambda event: event["state"] == "firing", operator.process(record).alerts):
            history, effects = reference.entities[event["entity"]], {}
            numbers = [n for n in reference.unroll(history, event["slice"])[1] if n in history.slices][-4:]
            if numbers[-1] != max(history.slices):
                continue
            for sensor in {name for n in numbers for name in history.slices[n]} - {"mode"}:
                without = copy.deepcopy(history)
                for number in numbers:
                    without.slices[number].pop(sensor, None)
                effects[sensor] = log_odds(history, event) - log_odds(without, event)
            named = [each["effect"] for each in event["drivers"]]
            assert named == pytest.approx(sorted(effects.values(), reverse=True)[:3], abs=1e-8)
            assert named == pytest.approx([effects[each["sensor"]] for each in event["drivers"]], abs=1e-8)
            checked += 1
    assert checked


def test_more_sensors_than_lanes_are_all_tried():
    spec = switch()
    spec["variables"] |= {f"s{k}": spec["variables"]["a"] for k in range(70)}
    record = {"entity": "e", "time": 0} | {f"s{k}": (k * 37 % 70) / 100 for k in range(70)}
    (event,) = models.operator(spec, alerts={"hot": HOT}).process(record).alerts
    assert [record[each["sensor"]] for each in event["drivers"]] == [0.69, 0.68, 0.67]


def deciding(seed):
    spec, sections = case(seed)
    variable = models.discrete(spec)[-2]
    sections["publish"] |= {"when": ["record", "slice"][seed % 2], "min_change": [0, 0.2][seed // 2 % 2]}
    sections["forecasts"] = {"life": {"variable": variable, "until": "s1", "cap": 5}}
    sections["alerts"] = {
        "level": {"when": f"{variable}=s0", "raise": 0.5, "clear": 0.3, "hold": 1 + seed % 5},
        "life": {"when": "life", "raise": 1},
        "odd": {"when": "surprise", "raise": 0.05},
        "quiet": {"when": "silent", "after": "1m"},
    }
    records = stream(spec, seed, count=600, entities=25)
    return spec, sections, [record | {"delete": k % 83 == 0} for k, record in enumerate(records)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(8), *range(102, 108)])
def test_batch_sizes_restarts_and_a_full_cache_change_no_event(seed):
    (spec, sections, records), random = deciding(seed), np.random.default_rng(seed)
    whole, parts, outputs = models.operator(spec, **sections), models.operator(spec, **sections), []
    expected = whole.process(records)
    for batch in np.split(np.array(records), np.sort(random.integers(0, len(records), 30))):
        outputs.append(parts.process(batch.tolist()))
        parts = models.operator(spec, parts.save(), **sections) if random.random() < 0.2 else parts
    assert b"".join(each.alert_lines for each in outputs) == expected.alert_lines
    assert b"".join(each.lines for each in outputs) == expected.lines
    assert (parts.save(), parts.flush().lines) == (whole.save(), whole.flush().lines)
    compiled = CompiledModel(build_config({"model": streamdbn.build_model(spec), **sections}), cache_bytes=30_000)
    messages = Messages([json.dumps(record).encode() for record in records], np.arange(len(records)))
    assert compiled.active.capacity < 25
    assert Processor(compiled).process(Tracker(compiled), messages, 2 * 10**15).alert_lines == expected.alert_lines
    firing = set()
    for event in expected.alerts:
        firing ^= {key := (event["alert"], event["entity"])}
        assert (key in firing) == (event["state"] == "firing")
    assert {"quiet", "odd"} <= {event["alert"] for event in expected.alerts}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"when": "helth=failed", "raise": 0.5}, "alerts.a: 'helth' is not a .* Did you mean 'health'"),
        ({"when": "health=faild", "raise": 0.5}, "not a state of health. Did you mean 'failed'"),
        ({"when": "health", "raise": 0.5}, "names no state. Write one, such as health=failed"),
        ({"when": "lif", "raise": 0.5}, "Did you mean 'life'"),
        ({"when": "surprise.vibraton", "raise": 1}, "Did you mean 'surprise.vibration'"),
        ({"when": "health=failed"}, "Add `raise`"),
        ({"when": "health=failed", "raise": 30}, "Write 0.3 for 30%"),
        ({"when": "health=failed", "raise": "nan"}, "finite"),
        ({"when": "health=failed", "raise": 0.3, "clear": 0.5}, "Make `clear` lower"),
        ({"when": "life", "raise": 30, "clear": 20}, "Make `clear` higher"),
        ({"when": "life", "raise": 30, "hold": 0}, "alerts.a.hold"),
        ({"when": "life", "raise": 30, "after": "1m"}, "use `hold`"),
        ({"when": "silent", "after": "1m"}, "needs clock time"),
        ({"when": "life", "rise": 30}, "Did you mean 'raise'"),
    ],
)
def test_a_bad_rule_is_refused_at_the_start(entry, message):
    with pytest.raises(streamdbn.ConfigError, match=message):
        models.operator(
            models.pump(), forecasts={"life": {"variable": "health", "until": "failed"}}, alerts={"a": entry}
        )
