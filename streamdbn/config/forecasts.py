"""The `forecasts` and `surprise` sections: what is published beside the posterior."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from streamdbn import limits
from streamdbn.config.clock import Time
from streamdbn.documents import Document, Name, OneOrMore
from streamdbn.errors import ConfigError, listed, shown, suggest
from streamdbn.model import Model, Role

QUANTILES = {"p05": 0.05, "p50": 0.5, "p95": 0.95}
STATISTICS = ("mean", *QUANTILES)
RESERVED = ("surprise", "silent")

States = Annotated[list[Name], OneOrMore, Field(min_length=1)]
NumberPath = tuple[str, ...]  # the keys that lead to a number in a posterior record


class ForecastEntry(Document):
    variable: Name
    ahead: Name | None = None
    reaches: States | None = None
    within: Name | None = None
    until: States | None = None
    cap: Name | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = {key for key, value in self if value is not None} - {"variable"}
        if given not in ({"ahead"}, {"reaches", "within"}, {"until"}, {"until", "cap"}):
            raise ValueError(
                f"found {listed(sorted(given)) or 'only `variable`'}. Give `ahead`; or `reaches` and `within`; or "
                "`until`, with or without `cap`."
            )
        return self


class Surprise(Document):
    memory: int = Field(20, ge=1, le=limits.BASELINE)
    stuck: int = Field(8, ge=0)
    sensors: States | None = None

    @model_validator(mode="after")
    def _a_run(self) -> Self:
        if self.stuck == 1:
            raise ValueError("`stuck: 1` would make every reading a stuck one. Use 2 or more, or 0 for never.")
        return self

    def chosen(self, model: Model) -> tuple[str, ...]:
        """The variables that are scored."""
        able = [name for name, v in model.variables.items() if v.role is Role.SENSOR]
        if unknown := [name for name in self.sensors or () if name not in able]:
            raise ConfigError(f"surprise.sensors: {shown(unknown[0])} is not a sensor. {suggest(unknown[0], able)}")
        if not able:
            raise ConfigError("surprise: the model has no sensor, a variable without children. Remove this.")
        return tuple(dict.fromkeys(self.sensors or able))


@dataclass(frozen=True)
class Forecast:
    variable: str
    kind: Literal["ahead", "reaches", "until"]
    slices: int | None  # None for `until` with no cap
    states: tuple[int, ...] = ()

    def keys(self, model: Model) -> list[NumberPath]:
        """Of its numbers, below its own name."""
        if self.kind == "reaches":
            return [()]
        return [(key,) for key in (STATISTICS if self.kind == "until" else model.variables[self.variable].states)]


def state_numbers(model: Model, variable: str, names: list[str]) -> tuple[int, ...]:
    states = model.variables[variable].states
    if unknown := [name for name in names if name not in states]:
        raise ConfigError(f"{shown(unknown[0])} is not a state of {variable}. {suggest(unknown[0], states)}")
    return tuple(sorted(set(map(states.index, names))))


def read_forecasts(entries: Mapping[str, ForecastEntry], model: Model, time: Time) -> dict[str, Forecast]:
    forecasts = {}
    for name, entry in entries.items():
        try:
            if name in model.variables or name in RESERVED:
                raise ConfigError(f"an alert could not tell this forecast from the other {name}. Rename it.")
            forecasts[name] = _read(entry, model, time)
        except (ConfigError, ValueError) as error:
            raise ConfigError(f"forecasts.{name}: {error}") from None
    return forecasts


def _read(entry: ForecastEntry, model: Model, time: Time) -> Forecast:
    model.published([entry.variable], ConfigError)
    states = state_numbers(model, entry.variable, entry.reaches or entry.until or [])
    if entry.until:
        return Forecast(
            entry.variable, "until", None if entry.cap is None else _horizon("cap", entry.cap, time), states
        )
    if entry.reaches:
        return Forecast(entry.variable, "reaches", _horizon("within", str(entry.within), time), states)
    return Forecast(entry.variable, "ahead", _horizon("ahead", str(entry.ahead), time))


def _horizon(key: str, text: str, time: Time) -> int:
    slices, fewest = time.count_slices(key, text, round_up=True), int(key == "cap")
    if not fewest <= slices <= limits.HORIZON:
        raise ConfigError(f"`{key}: {text}` is {slices:,} slices. Choose from {fewest} to {limits.HORIZON:,}.")
    return slices
