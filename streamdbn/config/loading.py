"""The config file as a whole, checked against its model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from streamdbn import limits
from streamdbn.compiler import Inference
from streamdbn.config.alerts import Alert, AlertEntry, read_alerts
from streamdbn.config.clock import Duration, Time
from streamdbn.config.files import File
from streamdbn.config.forecasts import (
    EXPECTED,
    MOMENTS,
    QUANTILES,
    Forecast,
    ForecastEntry,
    NumberPath,
    is_linked_sensor,
    read_expected,
    read_forecasts,
)
from streamdbn.config.http import Http
from streamdbn.config.kafka import Kafka
from streamdbn.config.learning import Learn
from streamdbn.config.mapping import Input
from streamdbn.config.notify import Notify
from streamdbn.config.registry import Avro, SchemaRegistry
from streamdbn.config.surprise import Surprise
from streamdbn.documents import Document, Name, OneOrMore, Switch, read_document, validate
from streamdbn.durations import SECOND
from streamdbn.environment import hiding_values
from streamdbn.errors import ConfigError, shown
from streamdbn.formats import Format
from streamdbn.model import Model, load_model

RuleName = Annotated[Name, Field(min_length=1, max_length=limits.RULE_NAME)]


class Publish(Document):
    variables: Annotated[list[Name], OneOrMore] | None = None
    expected: bool | Annotated[list[Name], OneOrMore] = Field(False, union_mode="left_to_right")
    smooth: int = Field(0, ge=0, le=limits.SMOOTH)
    when: Literal["record", "slice"] = "record"
    wait: Duration = Field(5 * SECOND, ge=SECOND, le=limits.STEP)  # for more of a slice that has ended
    min_change: float = Field(0.0, ge=0, le=1)


class ConfigFile(Document):
    model: Any
    time: Time
    publish: Publish = Publish()
    forecasts: dict[RuleName, ForecastEntry] = Field({}, max_length=limits.FORECASTS)
    surprise: Annotated[Surprise | None, Switch] = None
    alerts: dict[RuleName, AlertEntry] = Field({}, max_length=limits.ALERTS)
    inference: Inference = Inference()
    kafka: Kafka | None = None
    http: Http = Http()
    notify: Notify | None = None
    input: Input | None = None
    file: File = File()
    registry: SchemaRegistry | None = None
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
    notify: Notify | None
    directory: Path
    files: tuple[Path, ...]  # those that it was read from
    input: Input | None
    file: File
    avro: SchemaRegistry | None  # either section
    learn: Learn
    publish: Publish
    forecasts: dict[str, Forecast]
    alerts: dict[str, Alert]
    surprise: Surprise
    scored: tuple[str, ...]  # the sensors whose surprise is published
    expected: tuple[str, ...]  # the sensors whose expected reading is

    @cached_property
    def numbers(self) -> list[NumberPath]:
        """Where each number is in a posterior record, in order."""
        paths: list[NumberPath] = [
            ("posterior", name, key) for name in self.published for key in self.model.variables[name].states or MOMENTS
        ]
        paths.append(("log_likelihood",))
        paths += [("forecast", name, *keys) for name, each in self.forecasts.items() for keys in each.keys(self.model)]
        paths += [("surprise", "overall")] * bool(self.scored)
        paths += [("surprise", "sensors", name) for name in self.scored]
        for name in self.expected:
            keys = (*EXPECTED, "stuck") if name in self.scored else EXPECTED
            paths += [("expected", name, key) for key in keys]
        return paths

    @cached_property
    def explained(self) -> tuple[str, ...]:
        """The sensors whose expected reading is worked out: for records, or for the drivers of alerts."""
        has_drivers = any(alert.subject.kind != "silent" for alert in self.alerts.values())
        linked = [name for name, variable in self.model.variables.items() if has_drivers and is_linked_sensor(variable)]
        judged = self.scored if self.surprise.normal else ()
        return tuple(dict.fromkeys([*self.expected, *linked, *judged]))

    def reading(self, form: Format | None, sort: bool = False) -> "Config":
        """With these, where they are given, in place of `file.format` and `file.sort`."""
        changes = {"format": form or self.file.format, "sort": sort or self.file.sort}
        return replace(self, file=self.file.model_copy(update=changes))

    def is_whole(self, path: NumberPath) -> bool:
        """Whether that number is a count of slices."""
        return path[0] == "forecast" and self.forecasts[path[1]].kind == "until" and path[2] in QUANTILES

    @property
    def kept_slices(self) -> int:
        """How many retired slices an entity keeps, for smoothing and for drivers."""
        return max([self.smooth, *(each.explained_slices - self.time.recent_slices for each in self.alerts.values())])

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
    with hiding_values(data):
        return _fit_to_model(file, path)


def _fit_to_model(file: ConfigFile, path: Path | None) -> Config:
    if not isinstance(file.model, Model | str | PathLike):
        raise ConfigError(f"model: found {shown(file.model)}. Give the path of a model file.")
    if file.registry and file.avro:
        raise ConfigError("`registry` and `avro` are two names for one section. Remove `avro`.")
    directory = path.parent if path else Path()
    model_path = None if isinstance(file.model, Model) else directory / file.model
    if model_path and file.learn.structure and not model_path.exists():
        raise ConfigError(
            f"model: there is no {model_path} yet. Make it with `streamdbn fit CONFIG FILE -o {model_path}`."
        )
    model: Any = load_model(model_path) if model_path else file.model
    try:
        published = model.published(file.publish.variables, ConfigError, continuous=True)
    except ConfigError as error:
        raise ConfigError(f"publish.variables: {error}") from None
    if file.time.slice is None and (scheduled := [name for name, v in model.variables.items() if v.scheduled]):
        raise ConfigError(
            f"time.slice: the regime {scheduled[0]} follows the clock, which `step` lacks. Use a duration."
        )
    if file.input:
        file.input.check(model)
    forecasts = read_forecasts(file.forecasts, model, file.time)
    surprise = file.surprise or Surprise()
    watched = any(each.when.strip().partition(".")[0] == "surprise" for each in file.alerts.values())
    scored = surprise.chosen(model) if file.surprise or watched else ()
    return Config(
        model=model,
        time=file.time,
        published=published,
        smooth=file.publish.smooth,
        inference=file.inference,
        kafka=file.kafka,
        http=file.http,
        notify=file.notify,
        directory=directory,
        files=tuple(filter(None, [path, model_path])),
        input=file.input,
        file=file.file,
        avro=file.registry or file.avro,
        learn=file.learn,
        publish=file.publish,
        forecasts=forecasts,
        alerts=read_alerts(file.alerts, model, file.time, forecasts, scored),
        surprise=surprise,
        scored=scored,
        expected=read_expected(file.publish.expected, model),
    )
