"""The config file."""

from streamdbn.config.clock import Duration, Time
from streamdbn.config.kafka import Kafka, Sasl, Tls, broker_addresses
from streamdbn.config.loading import Config, ConfigFile, Http, Publish, build_config, load_config
from streamdbn.config.mapping import Input, Source

__all__ = [
    "Config",
    "ConfigFile",
    "Duration",
    "Http",
    "Input",
    "Kafka",
    "Publish",
    "Sasl",
    "Source",
    "Time",
    "Tls",
    "broker_addresses",
    "build_config",
    "load_config",
]
