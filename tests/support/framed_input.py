"""The pump's records, read through a mock schema registry."""

import numpy as np

import streamdbn
from streamdbn.codecs.registry_codec import RegistryCodec
from streamdbn.config import build_config
from streamdbn.ingest.messages import Messages
from streamdbn.ingest.routing import Router
from tests.support.places import ROOT
from tests.support.registry import record_of

PUMP = {"model": ROOT / "config" / "pump.model.yaml", "time": {"slice": "1m"}}
KAFKA = {"brokers": "localhost:9092", "app": "pump", "input": "in", "output": "out"}
T = 1767261600
NOW = T + 3600
P7 = {"entity": "p7", "time": T, "temperature": 79.3}
FLAT = record_of(entity="string", time="long", temperature="double")


def config_for(registry, mapping=None, **settings):
    return build_config(PUMP | {"input": mapping, "kafka": KAFKA, "registry": {"url": registry.url, **settings}})


def decode(registry, message, **settings):
    return RegistryCodec(config_for(registry, **settings)).decode(message)


def batch(values, keys=None, headers=None):
    """As from Kafka."""
    return Messages(
        values, np.arange(len(values)), keys or [b"p7"] * len(values), None, headers and headers.__getitem__
    )


def route(config, values, keys=None, headers=None):
    return Router(config).route(batch(values, keys, headers), NOW * 10**6)


def posteriors(*records):
    lines = streamdbn.Operator(PUMP).process(records, NOW).lines
    assert lines
    return lines


def assert_rejected_alone(registry, message, good, words, **settings):
    routed = route(config_for(registry, **settings), [message, good])
    (rejection,) = routed.rejected
    assert (rejection.reason, rejection.original, routed.indices.tolist()) == ("malformed", message, [1])
    assert words in rejection.message
