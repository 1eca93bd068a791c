"""State that was stored before entities had journals opens whole, and then grows one."""

import base64
import json
from pathlib import Path

import pytest
import yaml
from aiokafka import TopicPartition

import streamdbn
from tests.support import unrolled
from tests.support.driver import Driver

SAMPLE = Path(__file__).parent / "before_journals"
HISTORY = (SAMPLE / "history.jsonl").read_bytes().splitlines()
ENTITIES = ["steady", "hot", "young", "répare"]


def reading(entity, minute):
    return {"entity": entity, "time": 1_767_261_600 + 60 * minute, "temperature": 60 + minute % 3}


# A recent slice, live readings, and an upload that reaches back to the first of those.
FOLLOWING = [
    reading("steady", 107),
    reading("hot", 9),
    *(reading(entity, minute) for minute in [110, *range(150, 200), *range(111, 150)] for entity in ENTITIES),
    {"entity": "hot", "time": 1_767_261_600 + 60 * 200, "reset": True},
]


def assert_as_if_never_stored(posteriors, alerts):
    unbroken = streamdbn.Operator(SAMPLE / "config.yaml")
    unbroken.process(HISTORY)
    expected = unbroken.process(FOLLOWING)
    for found, wanted in zip(posteriors, expected.posteriors, strict=True):
        unrolled.assert_close(found, wanted)
    assert [event["id"] for event in alerts] == [event["id"] for event in expected.alerts] != []


@pytest.mark.parametrize("name", ["0.1.0.bin", "format2.bin"])
def test_a_snapshot_opens_whole(name):
    operator = streamdbn.Operator(SAMPLE / "config.yaml", (SAMPLE / name).read_bytes())
    assert operator.tracker.reader.journal("steady", 256).numbers.size == 4
    output = operator.process(FOLLOWING)
    assert not output.rejections
    assert_as_if_never_stored(output.posteriors, output.alerts)
    (late,) = operator.process(reading("steady", 103)).rejections
    assert "retired under a smaller `time.reorder`" in late["message"]


def test_a_changelog_opens_whole_and_a_worker_may_crash_at_any_time_after():
    sections = yaml.safe_load((SAMPLE / "config.yaml").read_text())
    app = Driver(spec=yaml.safe_load((SAMPLE / sections.pop("model")).read_text()), **sections)
    for key, value in json.loads((SAMPLE / "0.1.0.json").read_text())["app-trees-changelog"]:
        app.kafka.append(TopicPartition("app-trees-changelog", 0), base64.b64decode(key), base64.b64decode(value))
    app.now += 10**8
    for line in HISTORY:
        app.send(json.loads(line)["entity"], line)
    for count, record in enumerate(FOLLOWING):
        app.send(record["entity"], record)
        if count % 7 == 0:
            app.run()
        if count % 70 == 0:
            app.crash()
    app.run()
    assert not app.rejections()
    assert_as_if_never_stored(app.posteriors(), app.events())
