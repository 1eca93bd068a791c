"""The config file."""

from streamdbn.config.clock import Duration, Time
from streamdbn.config.files import File
from streamdbn.config.http import Http
from streamdbn.config.kafka import Kafka, Sasl, Tls, broker_addresses
from streamdbn.config.loading import Config, ConfigFile, Publish, build_config, load_config
from streamdbn.config.mapping import Input, Source
from streamdbn.config.notify import Notify

__all__ = [
    "Config",
    "ConfigFile",
    "Duration",
    "File",
    "Http",
    "Input",
    "Kafka",
    "Notify",
    "Publish",
    "Sasl",
    "Source",
    "Time",
    "Tls",
    "broker_addresses",
    "build_config",
    "load_config",
]
