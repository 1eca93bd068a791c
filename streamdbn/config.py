"""The config file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from streamdbn import limits
from streamdbn.compiler import Inference
from streamdbn.documents import Document, Name, OneOrMore, read_document, validate
from streamdbn.durations import DAY, SECOND, parse_duration
from streamdbn.errors import ConfigError, shown
from streamdbn.model import Model, load_model

Duration = Annotated[int, BeforeValidator(parse_duration)]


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


def _switch(value: object) -> object:
    """`true` turns a section on with its defaults."""
    return {"true": {}, "false": None}.get(str(value).lower(), value) if isinstance(value, str | bool) else value


TopicName = Annotated[Name, AfterValidator(_topic_name)]


class Time(Document):
    """Durations are in microseconds. With `slice: step`, `slice` is None and a time is its own slice number."""

    slice: int | None
    offset: Duration = 0
    zone: str = "UTC"
    max_future: Duration = Field(300 * SECOND, ge=0)
    gaps: Literal["advance", "pause"] = "advance"
    max_gap: Name | None = None
    reorder: Name | None = None
    repeats: Literal["last", "mean", "each"] = "last"
    expire: Name | None = None

    @field_validator("slice", mode="before")
    @classmethod
    def _read_slice(cls, value: object) -> int | None:
        if value == "step":
            return None
        try:
            length = parse_duration(value)
        except ValueError as error:
            raise ValueError(f"{error} Or write `step`, if time is a count.") from None
        if length <= 0:
            raise ValueError(f"a slice cannot last {value}. Write a positive duration, such as 1m.")
        return length

    @field_validator("zone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{shown(name)} is not a time zone. Use an IANA name, such as Europe/Berlin.") from None
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.slice is None and (clocked := sorted({"offset", "zone", "max_future"} & self.model_fields_set)):
            raise ValueError(f"`{clocked[0]}` has no meaning with `slice: step`. Remove it.")
        if not 1 <= self.open_slices <= limits.REORDER:
            raise ValueError(
                f"`reorder: {self.reorder}` is {self.open_slices:,} slices. Choose from 1 to {limits.REORDER:,}."
            )
        if self.max_gap is not None and self.gap_slices < 1:
            raise ValueError(f"`max_gap: {self.max_gap}` is less than one slice, so no history could last. Raise it.")
        if self.expire is not None and self.expire_slices < 1:
            raise ValueError(f"`expire: {self.expire}` is less than one slice, so no history could last. Raise it.")
        if self.expire is not None and self.slice is None:
            raise ValueError(
                "`expire` needs clock time, since with `slice: step` each entity has its own count. Remove it."
            )
        return self

    def _slices(self, key: str, text: str, round_up: bool) -> int:
        if re.fullmatch(r"-?\d{1,30}", text):
            return min(int(text), 2 * limits.STEP)
        if self.slice is None:
            raise ValueError(f"`{key}` is {shown(text)}. With `slice: step`, write a whole number of steps.")
        try:
            return (parse_duration(text) + round_up * (self.slice - 1)) // self.slice
        except ValueError as error:
            raise ValueError(f"`{key}`: {error} Or write a number of slices.") from None

    @property
    def open_slices(self) -> int:
        if self.reorder is not None:
            return self._slices("reorder", self.reorder, round_up=True)
        return max(4, min(64, -(-10 * SECOND // self.slice))) if self.slice else 4

    @property
    def expire_slices(self) -> int:
        return 2 * limits.STEP if self.expire is None else self._slices("expire", self.expire, round_up=False)

    @property
    def gap_slices(self) -> int:
        """`max_gap` in slices, before any bound that the model's size sets on the default."""
        if self.max_gap is not None:
            return self._slices("max_gap", self.max_gap, round_up=False)
        return max(1, 365 * DAY // self.slice) if self.slice else 2 * limits.STEP


class Publish(Document):
    variables: Annotated[list[Name], OneOrMore] | None = None
    smooth: int = Field(0, ge=0, le=limits.SMOOTH)


class Tls(Document):
    """Paths are relative to the config file. A key's passphrase is in the variable that `key_password_env` names."""

    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    key_password_env: str = "STREAMDBN_KEY_PASSWORD"


class Sasl(Document):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    username: Name
    password_env: str = "STREAMDBN_PASSWORD"

    @model_validator(mode="before")
    @classmethod
    def _no_password(cls, data: object) -> object:
        if isinstance(data, Mapping) and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(data.get("password_env", "A"))):
            raise ValueError("`password_env` takes the name of an environment variable, in capitals, not the password.")
        return data


class Kafka(Document):
    brokers: Annotated[list[str], OneOrMore, Field(min_length=1), AfterValidator(broker_addresses)]
    app: TopicName
    input: TopicName
    output: TopicName
    rejected: TopicName | None = None
    partitions: int = Field(4, ge=1, le=10_000)
    session_timeout: Duration = Field(10 * SECOND, ge=SECOND, le=300 * SECOND)
    tls: Annotated[Tls | None, BeforeValidator(_switch)] = None
    sasl: Sasl | None = None

    @property
    def rejected_topic(self) -> str:
        return self.rejected or f"{self.app}.rejected"

    @property
    def changelog(self) -> str:
        return f"{self.app}-trees-changelog"

    @property
    def descriptor_topic(self) -> str:
        return f"{self.app}-descriptor"

    @model_validator(mode="after")
    def _distinct_topics(self) -> Self:
        topics = [self.input, self.output, self.rejected_topic, self.changelog, self.descriptor_topic]
        if shared := [topic for topic in topics if topics.count(topic) > 1]:
            raise ValueError(
                f"the topic {shared[0]} is given two jobs. Name a different one for input, output and rejected."
            )
        return self


class Http(Document):
    host: str = "127.0.0.1"
    port: int | None = Field(None, ge=0, le=65535)
    advertise: str | None = None


class ConfigFile(Document):
    model: Any
    time: Time
    publish: Publish = Publish()
    inference: Inference = Inference()
    kafka: Kafka | None = None
    http: Http = Http()


@dataclass(frozen=True)
class Config:
    model: Model
    time: Time
    published: tuple[str, ...]
    smooth: int
    inference: Inference
    kafka: Kafka | None
    http: Http
    directory: Path
    files: tuple[Path, ...]  # those that it was read from

    def require_kafka(self) -> Kafka:
        if self.kafka is None:
            raise ConfigError("The config has no `kafka` section. Add one with `brokers`, `app`, `input` and `output`.")
        return self.kafka


def load_config(path: str | PathLike[str]) -> Config:
    """Reads a config file and the model that it names."""
    data = read_document(Path(path), ConfigError)
    try:
        return build_config(data, Path(path))
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def build_config(data: object, path: Path | None = None) -> Config:
    """Builds a config from the mapping that a config file holds. Its `model` may be a Model."""
    if isinstance(data, Mapping) and "variables" in data and "model" not in data:
        raise ConfigError("this is a model, not a config. Pass a config that names it, with `model:` and `time:`.")
    file = validate(ConfigFile, data, ConfigError)
    if not isinstance(file.model, Model | str | PathLike):
        raise ConfigError(f"model: found {shown(file.model)}. Give the path of a model file.")
    directory = path.parent if path else Path()
    model_path = None if isinstance(file.model, Model) else directory / file.model
    model: Any = load_model(model_path) if model_path else file.model
    try:
        published = model.published(file.publish.variables, ConfigError)
    except ConfigError as error:
        raise ConfigError(f"publish.variables: {error}") from None
    if file.time.slice is None and (scheduled := [name for name, v in model.variables.items() if v.scheduled]):
        raise ConfigError(
            f"time.slice: the regime {scheduled[0]} follows the clock, which `step` lacks. Use a duration."
        )
    return Config(
        model,
        file.time,
        published,
        file.publish.smooth,
        file.inference,
        file.kafka,
        file.http,
        directory,
        tuple(filter(None, [path, model_path])),
    )
