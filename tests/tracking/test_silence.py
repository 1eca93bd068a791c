import json
from itertools import pairwise

import numpy as np
import pytest

import streamdbn
from streamdbn.config import build_config
from streamdbn.ingest.messages import Messages
from streamdbn.operator.processor import Processor
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.tracker import Tracker
from tests.support import models

T = 1_700_000_040
SECTIONS = {"time": {"slice": "1m", "reorder": 4}, "alerts": {"quiet": {"when": "silent", "after": "10m"}}}


def watching(state=None):
    return models.operator(models.pump(), state, **SECTIONS)


def reports(minutes, entities="abcdef", absent=lambda entity, minute: False):
    return [
        {"entity": entity, "time": T + 60 * minute, "temperature": 60}
        for minute in minutes
        for entity in entities
        if not absent(entity, minute)
    ]


def changes(output):
    return [(each["entity"], each["slice"] - T // 60, each["state"]) for each in output.alerts]


@pytest.mark.parametrize("entities", ["ab", "abc", "abcdefghij"])
def test_an_entity_that_stops_is_reported_and_then_resolved(entities):
    records = reports(range(60), entities, lambda entity, minute: entity == "a" and 5 < minute < 40)
    assert changes(watching().process(records)) == [("a", 15, "firing"), ("a", 40, "resolved")]


def test_a_gap_of_exactly_the_set_time_is_not_silence():
    assert not watching().process(reports(range(0, 100, 10))).alerts


def test_a_lone_entity_is_judged_by_its_own_times():
    output = watching().process(reports([*range(9), *range(40, 50)], "a"))
    assert changes(output) == [("a", 18, "firing"), ("a", 42, "resolved")]


@pytest.mark.parametrize("place", [0, 1, 2, 3, 50])
@pytest.mark.parametrize("wrong", [T + 50_000_000, T - 700_000_000])
def test_one_wrong_time_silences_nobody_and_hides_no_silence(place, wrong):
    records = reports(range(40), absent=lambda entity, minute: entity == "a" and minute > 20)
    records[place:place] = [{"entity": "b", "time": wrong, "vibration": k} for k in range(8)]
    assert changes(watching().process(records)) == [("a", 30, "firing")]


def test_an_entity_whose_last_time_was_wrong_is_still_reported():
    records = reports(range(40), absent=lambda entity, minute: entity == "a" and minute > 20)
    records[120]["time"] += 50_000_000
    assert [(entity, state) for entity, _, state in changes(watching().process(records))] == [("a", "firing")]


def test_a_device_whose_clock_is_always_wrong_is_heard():
    records = reports(range(40))
    for record in records:
        record["time"] += {"a": -700_000_000, "b": 50_000_000}.get(record["entity"], 0)
    assert not watching().process(records).alerts


def test_waiting_counts_and_is_stored():
    operator = watching()
    operator.process(reports([0], "a"))
    assert not operator.wait(500).alerts
    operator = watching(operator.save())
    assert not operator.wait(99).alerts
    assert changes(operator.wait(2)) == [("a", 10, "firing")]
    assert not watching(operator.save()).wait(9999).alerts


def test_a_deleted_entity_is_not_reported():
    operator = watching()
    operator.process([*reports(range(3), "ab"), {"entity": "a", "time": T + 200, "delete": True}])
    assert [each["entity"] for each in operator.wait(9999).alerts] == ["b"]


def test_a_new_rule_gives_stored_entities_the_whole_time():
    before = models.operator(models.pump(), time=SECTIONS["time"])
    before.process(reports(range(3)))
    output = watching(before.save()).process(reports(range(500, 520), "bcdef"))
    assert changes(output) == [("a", 510, "firing")]


def test_a_worker_takes_a_leap_of_the_whole_stream_for_its_own_outage():
    records = reports([*range(5), *range(100, 120)], absent=lambda entity, minute: entity == "a" and minute > 4)
    assert {entity for entity, *_ in changes(watching().process(records))} == set("abcdef")
    compiled = CompiledModel(build_config({"model": streamdbn.build_model(models.pump()), **SECTIONS}))
    messages = Messages([json.dumps(record).encode() for record in records], np.arange(len(records)))
    assert changes(Processor(compiled).process(Tracker(compiled, live=True), messages, 2 * 10**15)) == [
        ("a", 110, "firing")
    ]


@pytest.mark.parametrize("seed", range(5))
def test_in_a_busy_stream_the_alerts_are_just_the_long_gaps(seed):
    random = np.random.default_rng(seed)
    times = {f"e{k}": (T + 60 + random.exponential(240, 60).astype(int).cumsum()).tolist() for k in range(30)}
    end = min(own[-1] for own in times.values())
    pairs = [(t, entity) for entity, own in times.items() for t in own if t <= end]
    pairs += [(t, beat) for t in range(T, end + 1) for beat in "xyz" if t % 5 == 0]
    output = watching().process({"entity": entity, "time": t, "temperature": 60} for t, entity in sorted(pairs))
    fired = {(each["entity"], each["slice"]) for each in output.alerts if each["state"] == "firing"}

    def gaps(seconds):
        spans = [(entity, t, min(u, end)) for entity, own in times.items() for t, u in pairwise(own)]
        return {(entity, (t + 600) // 60) for entity, t, u in spans if u - t > seconds}

    assert set() < gaps(605) <= fired <= gaps(600)


def burst(count, ahead, entity="b"):
    return [{"entity": entity, "time": T + 60 * (ahead + k), "vibration": 1} for k in range(count)]


@pytest.mark.parametrize("entities", ["ab", "abc", "abcdefghij"])
@pytest.mark.parametrize(("count", "ahead"), [(5, 1440), (300, 1440), (5, 18)])
def test_one_devices_burst_silences_nobody_else_and_hides_no_silence(entities, count, ahead):
    records = reports(range(60), entities, lambda entity, minute: entity == "a" and minute > 30)
    records[10 * len(entities) : 10 * len(entities)] = burst(count, ahead)
    assert [each for each in changes(watching().process(records)) if each[0] != "b"] == [("a", 40, "firing")]


def test_a_burst_before_anyone_else_has_reported_is_forgotten():
    records = [*burst(20, 1440), *reports(range(60), "acd", lambda entity, minute: entity == "a" and minute > 30)]
    assert changes(watching().process(records)) == [("b", 11, "firing"), ("a", 40, "firing")]


@pytest.mark.parametrize("survivors", ["e", "de"])
def test_most_of_a_fleet_can_stop(survivors):
    records = reports(range(40), "abcde", lambda entity, minute: entity not in survivors and minute > 9)
    assert changes(watching().process(records)) == [(name, 19, "firing") for name in "abcde" if name not in survivors]


REJECTED = {
    "bad_value": lambda minute: {"health": "wron"},
    "no_evidence": lambda minute: {"temperature": None},
    "bad_time": lambda minute: {"time": "soon"},
    "late": lambda minute: {"time": T - 60_000},
    "impossible": lambda minute: {"health": "ok"},
}


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("reason", REJECTED)
def test_a_machine_whose_records_are_all_rejected_is_silent(reason, size):
    records = reports(range(40), "abcd")
    for minute in range(30):
        records[4 * minute] |= REJECTED[reason](minute) if minute > 9 else {"health": "worn"}
    operator, found = watching(), []
    for start in range(0, len(records), size):
        found += changes(operator.process(records[start : start + size]))
    assert operator.processor.reasons == {reason: 20}
    assert found == [("a", 19, "firing"), ("a", 30, "resolved")]


@pytest.mark.parametrize("entities", ["a", "abcd"])
def test_so_is_one_that_has_never_had_a_record_accepted(entities):
    records = [each | {"health": "wron"} if each["entity"] == "a" else each for each in reports(range(30), entities)]
    assert [(entity, state) for entity, _, state in changes(watching().process(records))] == [("a", "firing")]


def test_waiting_reports_a_machine_whose_last_records_were_rejected():
    operator = watching()
    operator.process([*reports(range(9), "abc"), *({"entity": "a", "time": T - 9999, "vibration": 1},) * 3])
    operator.process([*reports(range(9, 15), "bc"), {"entity": "a", "time": T, "vibration": 1}])
    assert changes(operator.wait(300)) == [("a", 18, "firing")]
