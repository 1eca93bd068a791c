"""Producers that change how they choose a partition, on the driver."""

import itertools
import random
import zlib
from collections import Counter

import pytest
from aiokafka.partitioner import murmur2

import streamdbn
from streamdbn.errors import BrokerError
from streamdbn.worker.kafka.partitioners import Partitioner, partitions_of
from tests.support.driver import START, Driver


def fnv1a(key):
    state = 2166136261
    for byte in key:
        state = (state ^ byte) * 16777619 % 2**32
    return state


def signed(word):
    return word - 2**32 * (word >= 2**31)


RULES = {
    "MURMUR2": lambda key: murmur2(key) & 0x7FFFFFFF,
    "CRC32": zlib.crc32,
    "FNV1A": lambda key: abs(signed(fnv1a(key))),
    "FNV1A_MASKED": lambda key: fnv1a(key) & 0x7FFFFFFF,
    "own": lambda key: int(key[1:]) // 2,
}
CHANGES = list(itertools.permutations(["MURMUR2", "CRC32", "FNV1A", "own"], 2))


def fleet_of(count):
    return [b"p%d" % k for k in range(count)]


def send(app, rule, fleet, minutes, partitions=None):
    """Returns the records."""
    records = []
    for minute in minutes:
        app.now += 1
        for key in fleet:
            records.append({"entity": key.decode(), "time": START - 6000 + 60 * minute, "temperature": 60 + minute})
            app.send(key, records[-1], RULES[rule](key) % (partitions or app.kafka.topics["in"].partitions))
    return records


def assert_published(app, records):
    """The posteriors are just those of these records."""
    expected = streamdbn.Operator(app.config).process(records).posteriors
    assert sorted(app.posteriors(), key=str) == sorted(expected, key=str)


@pytest.mark.parametrize("partitioner", Partitioner)
def test_the_partitioners_agree_with_plain_ones(partitioner):
    assert fnv1a(b"foobar") == 0xBF9CF968  # from the test vectors of FNV's authors
    choose = random.Random(0)
    keys = [choose.randbytes(choose.randint(1, 40)) for _ in range(500)]
    expected = [RULES[partitioner.name](key) % 997 for key in keys]
    assert partitions_of([*keys, b"", None], partitioner, 997).tolist() == [*expected, -1, -1]


@pytest.mark.mostly_slow
@pytest.mark.parametrize(("before", "after"), CHANGES)
@pytest.mark.parametrize(
    ("when", "entities", "workers"),
    [("running", 20, 1), ("running", 1, 3), ("stopped", 20, 2), ("before the first start", 1, 3)],
)
def test_an_entity_that_moves_gets_no_second_history(before, after, when, entities, workers):
    app = Driver(partitions=3, workers=workers)
    moves = [key for key in fleet_of(20) if RULES[before](key) % 3 != RULES[after](key) % 3]
    fleet = fleet_of(20) if entities > 1 else moves[:1]
    first = send(app, before, fleet, range(3))
    if when != "before the first start":
        app.run()
    if when == "stopped":
        app.crash()
    second = send(app, after, fleet, range(3, 6))
    app.run()
    assert_published(app, first + [record for record in second if record["entity"].encode() not in moves])
    assert Counter(each["reason"] for each in app.rejections()) == {"misplaced": 3 * len(set(moves) & set(fleet))}


def test_an_entity_that_is_new_after_a_change_keeps_one_history_when_it_is_undone():
    app = Driver(partitions=3, workers=3)
    newcomer = next(key for key in fleet_of(60)[40:] if RULES["MURMUR2"](key) % 3 != RULES["CRC32"](key) % 3)
    records = send(app, "MURMUR2", fleet_of(40), [0])
    app.run()
    records += send(app, "CRC32", [newcomer], [1])
    app.run()
    app.crash()
    send(app, "MURMUR2", [newcomer], [2])
    app.run()
    assert_published(app, records)
    assert f"its history is in partition {RULES['CRC32'](newcomer) % 3}" in app.rejections()[0]["message"]


@pytest.mark.parametrize("workers", [1, 3])
def test_producers_with_different_rules_for_different_machines_lose_nothing(workers):
    app = Driver(partitions=3, workers=workers)
    records = []
    for minute in range(len(RULES)):
        for number, rule in enumerate(list(RULES)[: minute + 1]):
            records += send(app, rule, fleet_of(100)[20 * number :][:20], [minute])
        app.run()
    assert_published(app, records)
    assert app.rejections() == []


@pytest.mark.parametrize("workers", [1, 2])
def test_a_deleted_entity_may_start_again_in_another_partition(workers):
    app = Driver(partitions=2, workers=workers)
    for partition, fields in [(0, {"temperature": 60}), (0, {"delete": True}), (1, {"temperature": 70})]:
        app.send("p", {"time": app.now, **fields}, partition)
        app.advance(1)
    assert len(app.posteriors()) == 2
    assert app.rejections() == []


@pytest.mark.parametrize("rule", RULES)
def test_added_partitions_stop_the_worker_and_a_fresh_start_follows_each_entity_to_its_new_one(rule):
    app = Driver(partitions=3)
    fleet = fleet_of(30)
    first = send(app, rule, fleet, range(2))
    app.run()
    app.widen(5)
    second = send(app, rule, fleet, range(2, 4))
    with pytest.raises(BrokerError, match="now has 5 partitions"):
        app.run()
    assert_published(app, first)
    app.crash(afresh=True)
    app.run()
    assert len(app.posteriors()) == len(first + second)
    assert app.rejections() == []


def test_a_fresh_start_rejects_what_was_placed_among_fewer_partitions_and_not_all_that_follows():
    app = Driver(partitions=3, workers=2)
    fleet = fleet_of(30)
    send(app, "MURMUR2", fleet, [0])
    app.run()
    app.widen(5)
    send(app, "MURMUR2", fleet, [1], partitions=3)
    send(app, "MURMUR2", fleet, [2, 3])
    app.crash(afresh=True)
    app.run()
    moved = sum(RULES["MURMUR2"](key) % 3 != RULES["MURMUR2"](key) % 5 for key in fleet)
    assert len(app.rejections()) == moved > 0
    assert sorted(Counter(record["time"] for record in app.posteriors()).values()) == [30 - moved, 30, 30, 30]
