"""The `kafka` section."""

import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from streamdbn.config.clock import Duration
from streamdbn.config.oauth import OAuth
from streamdbn.documents import Document, Name, OneOrMore, Switch
from streamdbn.durations import SECOND
from streamdbn.errors import shown
from streamdbn.limits import MIB


def _topic_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", name) or name in (".", ".."):
        raise ValueError(
            f"Kafka does not allow the name {shown(name)}. Use up to 200 letters, digits, dots, dashes and underscores."
        )
    return name


def broker_addresses(brokers: list[str]) -> list[str]:
    addresses = [address.strip() for entry in brokers for address in entry.split(",")]
    for address in addresses:
        port = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::(\d{1,5}))?", address)
        if not port or int(port[1] or 0) > 65535:
            raise ValueError(
                f"{shown(address.rpartition('@')[2])} is not a broker's address. Write host:port, such as "
                "localhost:9092."
            )
    return addresses


def _start(value: object) -> object:
    if value in ("earliest", "latest"):
        return value
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None or moment.timestamp() < 0:
        raise ValueError(
            f"{shown(value)} is not a place to start. Write earliest, latest, or a time since 1970 with its zone, "
            "such as 2025-03-01T00:00:00Z."
        )
    return moment


def _no_policy(settings: dict[str, str]) -> dict[str, str]:
    if "cleanup.policy" in settings:
        raise ValueError("each topic has the only cleanup.policy that is safe for it. Remove that setting.")
    return settings


TopicName = Annotated[Name, AfterValidator(_topic_name)]
TopicSettings = Annotated[dict[str, Name], AfterValidator(_no_policy)]
Compression = Literal["none", "lz4", "zstd", "gzip"]
Start = Annotated[Literal["earliest", "latest"] | datetime, BeforeValidator(_start)]

# The active segment is never compacted, so segments are small. The lag bounds how long a quiet changelog stays dirty.
_COMPACTION = {"segment.bytes": str(64 * MIB), "max.compaction.lag.ms": "21600000"}


class Tls(Document):
    """Paths are relative to the config file. A key's passphrase is in the variable that `key_password_env` names."""

    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    key_password_env: str = "STREAMDBN_KEY_PASSWORD"


class Login(Document):
    """A section whose `password_env` names the environment variable that holds a password."""

    @model_validator(mode="before")
    @classmethod
    def _no_password(cls, data: object) -> object:
        if isinstance(data, Mapping) and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(data.get("password_env", "A"))):
            raise ValueError("`password_env` takes the name of an environment variable, in capitals, not the password.")
        return data


class Sasl(Login):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]
    username: Name | None = None
    password_env: str = "STREAMDBN_PASSWORD"
    oauth: OAuth | None = None

    @model_validator(mode="after")
    def _fits_mechanism(self) -> Self:
        if self.mechanism == "OAUTHBEARER":
            needed = "oauth"
            unused = {"username", "password_env"}
        else:
            needed = "username"
            unused = {"oauth"}
        if getattr(self, needed) is None:
            raise ValueError(f"{self.mechanism} needs `{needed}`. Add it.")
        if given := unused & self.model_fields_set:
            raise ValueError(f"{self.mechanism} has no use for `{min(given)}`. Remove it.")
        return self


class NewTopics(Document):
    """The part of the section that gives the settings of the topics that are created."""

    topic_settings: TopicSettings = {}
    compaction: TopicSettings = _COMPACTION  # for the compacted ones besides


class Kafka(NewTopics):
    brokers: Annotated[list[str], OneOrMore, Field(min_length=1), AfterValidator(broker_addresses)]
    app: TopicName
    inputs: Annotated[list[TopicName], OneOrMore] = Field(alias="input", min_length=1)
    output: TopicName
    rejected: TopicName | None = None
    alerts: TopicName | None = None
    partitions: int = Field(4, ge=1, le=10_000)
    replication: int | None = Field(None, ge=1, le=32_767)  # of the app's topics; by default the input's
    check_keys: bool = True  # whether to look for an entity that is new to a partition in the others
    session_timeout: Duration = Field(10 * SECOND, ge=SECOND, le=300 * SECOND)
    idle_wait: Duration = Field(5 * SECOND, ge=0)  # how long re-keying waits for an idle source
    start: Start = "earliest"  # where a new app begins to read
    client_id: Name = Field("streamdbn", min_length=1, max_length=200)
    max_request_bytes: int | None = Field(None, ge=65_536)  # for a cluster that limits requests, and not only messages
    compression: Compression = "none"  # of all that the worker writes
    tls: Annotated[Tls | None, Switch] = None
    sasl: Sasl | None = None

    @model_validator(mode="before")
    @classmethod
    def _empty_tls_says_nothing(cls, data: object) -> object:
        if isinstance(data, Mapping) and data.get("tls") is None:
            return {key: value for key, value in data.items() if key != "tls"}
        return data

    @property
    def exposes_secret(self) -> bool:
        """Whether a password or token would be sent in the clear, though the config does not say `tls: false`."""
        sent_as_it_is = self.sasl is not None and self.sasl.mechanism in ("PLAIN", "OAUTHBEARER")
        return sent_as_it_is and "tls" not in self.model_fields_set

    def transactional_id(self, partition: int) -> str:
        return f"{self.app}-{partition}"

    @property
    def input(self) -> str:
        """The first input topic."""
        return self.inputs[0]

    @property
    def rekeyed_topic(self) -> str:
        return f"{self.app}-rekeyed"

    @property
    def watermarks_topic(self) -> str:
        return f"{self.app}-watermarks"

    @property
    def rejected_topic(self) -> str:
        return self.rejected or f"{self.app}.rejected"

    @property
    def alerts_topic(self) -> str:
        return self.alerts or f"{self.app}.alerts"

    @property
    def changelog(self) -> str:
        return f"{self.app}-trees-changelog"

    @property
    def journal(self) -> str:
        return f"{self.app}-journal"

    @property
    def state_topics(self) -> list[str]:
        """Those that hold the entities' state, partitioned as the input is."""
        return [self.changelog, self.journal]

    @property
    def compacted_topics(self) -> list[str]:
        return [*self.state_topics, self.descriptor_topic]

    @property
    def descriptor_topic(self) -> str:
        return f"{self.app}-descriptor"

    @model_validator(mode="after")
    def _distinct_topics(self) -> Self:
        topics = [
            *self.inputs,
            self.output,
            self.rekeyed_topic,
            self.watermarks_topic,
            self.rejected_topic,
            self.alerts_topic,
            *self.compacted_topics,
        ]
        if shared := [topic for topic in topics if topics.count(topic) > 1]:
            raise ValueError(
                f"the topic {shared[0]} is given two jobs. Name a different one for input, output, rejected and alerts."
            )
        return self
