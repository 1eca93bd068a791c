"""Seeded disorderly streams, against the plainly written rules and the unrolled network."""

import json

import numpy as np
import pytest

from streamdbn.config import build_config
from streamdbn.ingest.decoding import Messages
from streamdbn.model import build_model
from streamdbn.operator.processor import Processor
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.tracker import Tracker
from tests.support import models, unrolled
from tests.support.contract import Reference
from tests.support.evidence import disorderly


def is_squeezed(seed):
    return seed >= 100 and seed % 3 < 2


def case(seed):
    """From 100 on, seeds go through `time.repeats`, and every other three have features."""
    spec = (
        models.subsystems(2, True)
        if seed % 8 == 7 and seed < 100
        else models.random_model(seed, {"default": "s1"} if seed % 3 == 0 or seed > 115 else None)
    )
    spec = models.with_features(spec, seed) if seed >= 100 and seed // 3 % 2 else spec
    time = {
        "slice": "1m",
        "reorder": [4, 1, 2, 6][seed % 4],
        "gaps": "pause" if seed % 5 == 0 else "advance",
        "max_gap": 1 if is_squeezed(seed) else 6,
        "repeats": ["each", ["mean", "mean_by_time"][seed % 2], "last"][seed % 3] if seed >= 100 else "last",
    }
    publish = {"variables": models.discrete(spec)[:3], "smooth": [0, 2, 0, 1, 3][seed % 5 if seed % 10 else 1]}
    return spec, {
        "time": time,
        "publish": publish,
        "inference": {"sectioning": ["auto", "backward", "forward"][seed // 2 % 3]},
    }


def stream(spec, seed, count, entities):
    """Under `each` and `mean`, times are squeezed together, so that most slices have several readings of a variable."""
    records = disorderly(spec, seed, count, entities)
    for record in records if is_squeezed(seed) else ():
        record["time"] = 1_700_000_040 + (record["time"] - 1_700_000_040) // 60 * 15
    return records


@pytest.mark.parametrize("seed", [*range(20), *range(100, 130)])
def test_every_record_is_published_or_rejected_as_the_rules_say(seed):
    spec, sections = case(seed)
    time, publish, operator = sections["time"], sections["publish"], models.operator(spec, **sections)
    reference = Reference(
        spec, publish["variables"], time["reorder"], time["max_gap"], time["gaps"] == "pause", publish["smooth"]
    )
    reference.repeats = time["repeats"]
    for record in stream(spec, seed, count=40, entities=2):
        expected, output = reference.apply(record), operator.process(record)
        assert [each["reason"] for each in output.rejections] == ([expected] if isinstance(expected, str) else [])
        for found, wanted in zip(output.posteriors, [] if isinstance(expected, str) else expected, strict=True):
            assert found.keys() - {"time", "model"} == wanted.keys()
            unrolled.assert_close(found, wanted, 1e-10)


@pytest.mark.parametrize("seed", [*range(10), *range(100, 112)])
def test_batch_sizes_and_restarts_change_no_byte(seed):
    spec, sections = case(seed)
    records, random = stream(spec, seed, count=600, entities=40), np.random.default_rng(seed)
    whole, parts = models.operator(spec, **sections), models.operator(spec, **sections)
    expected, lines, rejections = whole.process(records), [], []
    for batch in np.split(np.array(records), np.sort(random.integers(0, len(records), 30))):
        output = parts.process(batch.tolist())
        lines.append(output.lines)
        rejections += output.rejections
        if random.random() < 0.2:
            parts = models.operator(spec, parts.save(), **sections)
    assert b"".join(lines) == expected.lines
    assert rejections == expected.rejections
    assert parts.save() == whole.save()


@pytest.mark.parametrize("seed", [*range(4), *range(102, 108)])
def test_other_entities_and_a_full_cache_change_no_byte(seed):
    spec, sections = case(seed)
    records = stream(spec, seed, count=400, entities=25)
    expected = models.operator(spec, **sections).process(records).lines
    compiled = CompiledModel(build_config({"model": build_model(spec), **sections}), cache_bytes=30_000)
    assert compiled.active.capacity < 25
    messages = Messages([json.dumps(record).encode() for record in records], np.arange(len(records)))
    assert Processor(compiled).process(Tracker(compiled), messages, 2 * 10**15).lines == expected
    alone = models.operator(spec, **sections).process(record for record in records if record["entity"] == "e7").lines
    assert alone.splitlines() == [line for line in expected.splitlines() if line.startswith(b'{"entity":"e7"')]


def test_a_record_in_order_costs_one_propagation():
    operator = models.operator(models.pump())
    operator.process({"entity": entity, "time": t, "temperature": 60} for t in range(50) for entity in "ab")
    assert operator.counts["propagations"] == 100
