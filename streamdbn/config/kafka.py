"""The `kafka` section."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from streamdbn.config.clock import Duration
from streamdbn.documents import Document, Name, OneOrMore, Switch
from streamdbn.durations import SECOND
from streamdbn.errors import shown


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


TopicName = Annotated[Name, AfterValidator(_topic_name)]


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
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    username: Name
    password_env: str = "STREAMDBN_PASSWORD"


class Kafka(Document):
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
    tls: Annotated[Tls | None, Switch] = None
    sasl: Sasl | None = None

    @model_validator(mode="before")
    @classmethod
    def _empty_tls_says_nothing(cls, data: object) -> object:
        if isinstance(data, Mapping) and data.get("tls") is None:
            return {key: value for key, value in data.items() if key != "tls"}
        return data

    @property
    def exposes_password(self) -> bool:
        """Whether the password would be sent in the clear, though the config does not say `tls: false`."""
        return self.sasl is not None and self.sasl.mechanism == "PLAIN" and "tls" not in self.model_fields_set

    @property
    def input(self) -> str:
        """The first input topic."""
        return self.inputs[0]

    @property
    def rekeyed_topic(self) -> str:
        return f"{self.app}-rekeyed"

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
    def descriptor_topic(self) -> str:
        return f"{self.app}-descriptor"

    @model_validator(mode="after")
    def _distinct_topics(self) -> Self:
        topics = [
            *self.inputs,
            self.output,
            self.rekeyed_topic,
            self.rejected_topic,
            self.alerts_topic,
            self.changelog,
            self.descriptor_topic,
        ]
        if shared := [topic for topic in topics if topics.count(topic) > 1]:
            raise ValueError(
                f"the topic {shared[0]} is given two jobs. Name a different one for input, output, rejected and alerts."
            )
        return self
