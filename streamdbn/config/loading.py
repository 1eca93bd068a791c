"""The config file as a whole, checked against its model."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from streamdbn import limits
from streamdbn.compiler import Inference
from streamdbn.config.avro import Avro
from streamdbn.config.clock import Time
from streamdbn.config.files import File
from streamdbn.config.kafka import Kafka
from streamdbn.config.learning import Learn
from streamdbn.config.mapping import Input
from streamdbn.documents import Document, Name, OneOrMore, read_document, validate
from streamdbn.errors import ConfigError, shown
from streamdbn.model import Model, load_model


class Publish(Document):
    variables: Annotated[list[Name], OneOrMore] | None = None
    smooth: int = Field(0, ge=0, le=limits.SMOOTH)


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
    input: Input | None = None
    file: File = File()
    avro: Avro | None = None
    learn: Learn = Learn()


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
    input: Input | None
    file: File
    avro: Avro | None
    learn: Learn

    @property
    def reads_avro(self) -> bool:
        return self.avro is not None and self.avro.input

    @property
    def rekeyed(self) -> bool:
        """Whether messages must pass through an internal topic, so that all of an entity's are in one partition."""
        several = self.kafka is not None and len(self.kafka.inputs) > 1
        return several or (self.input is not None and not self.input.keyed)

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
    if file.input:
        file.input.check(model)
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
        file.input,
        file.file,
        file.avro,
        file.learn,
    )
