import subprocess
import sys

import pytest

import streamdbn
from streamdbn.config import build_config
from tests.support.models import pump

KAFKA = {"brokers": "localhost:9092", "app": "pump", "input": "in", "output": "out"}


def build(**sections):
    return build_config({"model": streamdbn.build_model(pump()), "time": {"slice": "1m"}, **sections})


def test_defaults():
    config = build(kafka=KAFKA | {"brokers": "a:1, b:2"})
    assert config.published == ("duty", "health")
    assert (config.kafka.brokers, config.kafka.rejected_topic) == (["a:1", "b:2"], "pump.rejected")
    assert (config.time.open_slices, config.time.gap_slices, config.http.host) == (256, 525_600, "127.0.0.1")


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"publsh": {}}, "unknown key 'publsh'. Did you mean 'publish'"),
        ({"time": {"slice": "1m", "reoder": 3}}, "time: unknown key 'reoder'. Did you mean 'reorder'"),
        ({"time": {}}, "time.slice: this key is required"),
        ({"time": {"slice": 60}}, "time.slice: 60 is not a duration.*`step`"),
        ({"time": {"slice": "0s"}}, "positive duration"),
        ({"time": {"slice": "1m", "zone": "Mars/Olympus"}}, "not a time zone"),
        ({"time": {"slice": "1m", "reorder": 0}}, "Choose from 1 to 1,000,000"),
        ({"time": {"slice": "1m", "max_gap": "10s"}}, "less than one slice"),
        ({"time": {"slice": "1m", "gaps": "skip"}}, "time.gaps: found 'skip'.*'advance' or 'pause'"),
        ({"time": {"slice": "step", "reorder": "5s"}}, "whole number of steps"),
        ({"time": {"slice": "step", "offset": "5s"}}, "`offset` has no meaning"),
        ({"publish": {"variables": ["helth"]}}, "publish.variables.*Did you mean 'health'"),
        ({"publish": {"expected": ["health"]}}, "not a continuous sensor"),
        ({"inference": {"clusters": [["health"]]}}, "Add `approximate: linkages`"),
        ({"kafka": KAFKA | {"output": "in"}}, "the topic in is given two jobs"),
        ({"kafka": KAFKA | {"app": "my app"}}, "kafka.app: Kafka does not allow"),
        ({"kafka": KAFKA | {"brokers": "kafka://host:9092"}}, "host:port"),
        ({"kafka": KAFKA | {"input": ["in", "in"]}}, "the topic in is given two jobs"),
        ({"kafka": KAFKA | {"input": []}}, "kafka.input"),
        ({"input": {"entity": "$kye"}}, "input.entity.field.*Did you mean '.key'"),
        ({"input": {"entity": {"feild": "a"}}}, "Did you mean 'field'"),
        ({"input": {"entity": {"jmespath": "a["}}}, "is not JMESPath"),
        ({"input": {"entity": {"match": "a+"}}}, "exactly one group"),
        ({"input": {"time": {"format": "dd.MM.yyyy"}}}, "strptime"),
        ({"input": {"each": {"field": "a", "scale": 2}}}, "converts nothing"),
        ({"input": {"variables": {"helth": "h"}}}, "input.variables.helth.*Did you mean 'health'"),
        ({"input": {"variables": {"health": {"bins": [1]}}}}, "3 states, but `bins` has 1"),
        ({"input": {"variables": {"health": {"bins": [2, 1]}}}}, "lowest first"),
        ({"input": {"variables": {"vibration": {"bins": [1]}}}}, "continuous"),
        ({"input": {"variables": {"health": {"labels": {0: "wron"}}}}}, "Did you mean 'worn'"),
        ({"model": 3}, "path of a model file"),
    ],
)
def test_a_bad_config_is_refused_with_the_place_and_the_remedy(sections, message):
    with pytest.raises(streamdbn.ConfigError, match=message):
        build(**sections)


@pytest.mark.parametrize(
    ("topics", "mapping", "rekeyed"),
    [
        ("a", None, False),
        (["a"], {"time": "ts"}, False),
        ("a", {"entity": "$key"}, False),
        (["a", "b"], None, True),
        ("a", {"entity": "asset"}, True),
        ("a", {"entity": "$key.id"}, True),
        ("a", {"entity": {"field": "$key", "match": ":(.*)"}}, True),
    ],
)
def test_a_stream_is_rekeyed_unless_one_topic_is_keyed_by_entity(topics, mapping, rekeyed):
    config = build(kafka=KAFKA | {"input": topics}, input=mapping)
    assert (config.rekeyed, config.kafka.inputs[0], config.kafka.rekeyed_topic) == (rekeyed, "a", "pump-rekeyed")


@pytest.mark.parametrize("key", ["password", "password_env"])
def test_a_password_in_the_config_is_refused_and_not_repeated(key):
    with pytest.raises(streamdbn.ConfigError, match="password_env") as refusal:
        build(kafka=KAFKA | {"sasl": {"mechanism": "PLAIN", "username": "u", key: "hunter2"}})
    assert "hunter2" not in str(refusal.value)


def test_a_feature_of_another_variable_cannot_be_mapped():
    spec = pump()
    spec["variables"]["step"] = {"feature": {"of": "vibration", "change": True}, "gaussian": {"mean": 0, "sd": 1}}
    with pytest.raises(streamdbn.ConfigError, match="computed from the readings of vibration"):
        build(model=streamdbn.build_model(spec), input={"variables": {"step": "x"}})


@pytest.mark.slow
def test_the_library_does_not_import_faust():
    program = (
        "import sys; from streamdbn import *; assert not {'faust', 'aiokafka'} & set(sys.modules); "
        "print(Operator.__name__)"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "Operator\n"
