"""The `forecasts` and `surprise` sections: what is published beside the posterior."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from streamdbn import limits
from streamdbn.config.clock import Time
from streamdbn.documents import Document, Name, OneOrMore
from streamdbn.errors import ConfigError, listed, shown, suggest
from streamdbn.model import Model, Role, Variable

QUANTILES = {"p05": 0.05, "p50": 0.5, "p95": 0.95}
STATISTICS = ("mean", *QUANTILES)
MOMENTS = ("mean", "sd")  # of a continuous variable
PREDICTED = (*MOMENTS, *QUANTILES)
EXPECTED = (*MOMENTS, "read")
RESERVED = ("surprise", "silent")

States = Annotated[list[Name], OneOrMore, Field(min_length=1)]
NumberPath = tuple[str, ...]  # the keys that lead to a number in a posterior record
LevelValue = Annotated[float, Field(ge=-limits.PARAMETER, le=limits.PARAMETER)]

# The keys that go together, for a discrete variable and for a continuous one
_OF_STATES = [{"ahead"}, {"reaches", "within"}, {"until"}, {"until", "cap"}]
_OF_NUMBERS = [
    {"ahead"},
    *({horizon, side} for horizon in ("ahead", "within") for side in ("above", "below")),
    {"until_above", "cap"},
    {"until_below", "cap"},
]


class ForecastEntry(Document):
    variable: Name
    ahead: Name | None = None
    reaches: States | None = None
    within: Name | None = None
    until: States | None = None
    cap: Name | None = None
    above: LevelValue | None = None
    below: LevelValue | None = None
    until_above: LevelValue | None = None
    until_below: LevelValue | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = {key for key, value in self if value is not None} - {"variable"}
        if given not in _OF_STATES + _OF_NUMBERS:
            raise ValueError(
                f"found {listed(sorted(given)) or 'only `variable`'}. Give `ahead`; or `reaches` and `within`; or "
                "`until`, with or without `cap`. For a continuous variable give `ahead`; or `ahead` or `within` "
                "with `above` or `below`; or `cap` with `until_above` or `until_below`."
            )
        return self


def is_linked_sensor(variable: Variable) -> bool:
    """Any of these may be read, so each is taken for a sensor."""
    return variable.role is Role.LINKED and not variable.static


def read_expected(wanted: bool | list[str], model: Model) -> tuple[str, ...]:
    """The sensors that `publish.expected` names."""
    able = [name for name, variable in model.variables.items() if variable.densities and not variable.static]
    if isinstance(wanted, bool):
        return tuple(name for name in able if wanted and not model.variables[name].latent)
    if unknown := [name for name in wanted if name not in able]:
        raise ConfigError(
            f"publish.expected: {shown(unknown[0])} is not a continuous sensor. {suggest(unknown[0], able)}"
        )
    return tuple(dict.fromkeys(wanted))


class Level(NamedTuple):
    """A continuous variable is past it when it is at `value` or beyond."""

    value: float
    sign: int  # 1 for above, and -1 for below

    def __str__(self) -> str:
        return f"{'above' if self.sign > 0 else 'below'} {self.value:g}"


@dataclass(frozen=True)
class Forecast:
    variable: str
    # `ahead` is of a discrete variable, `value` and `past` are of a continuous one, and the others are of either.
    kind: Literal["ahead", "reaches", "until", "value", "past"]
    slices: int | None  # None for `until` with no cap
    states: tuple[int, ...] = ()
    level: Level | None = None

    @property
    def continuous(self) -> bool:
        return self.kind == "value" or self.level is not None

    @property
    def is_chance(self) -> bool:
        """Whether it is one probability."""
        return self.kind in ("reaches", "past")

    def keys(self, model: Model) -> list[NumberPath]:
        """Of its numbers, below its own name."""
        if self.is_chance:
            return [()]
        if self.kind == "value":
            return [(key,) for key in PREDICTED]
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
    variable = model.variable(entry.variable, ConfigError)
    given = {key for key, value in entry if value is not None} - {"variable"}
    if not variable.discrete:
        if given not in _OF_NUMBERS:
            raise ConfigError(
                f"{entry.variable} is continuous, so it has no states. Give a level, as in {{until_above: 7.1, cap: "
                "365}, or {ahead: 30, above: 7.1}."
            )
        return _read_continuous(entry, model, time)
    if given not in _OF_STATES:
        raise ConfigError(f"{entry.variable} has states, and no level. Name a state, with `reaches` or `until`.")
    states = state_numbers(model, entry.variable, entry.reaches or entry.until or [])
    if entry.until:
        return Forecast(
            entry.variable, "until", None if entry.cap is None else _horizon("cap", entry.cap, time), states
        )
    if entry.reaches:
        return Forecast(entry.variable, "reaches", _horizon("within", str(entry.within), time), states)
    return Forecast(entry.variable, "ahead", _horizon("ahead", str(entry.ahead), time))


def _read_continuous(entry: ForecastEntry, model: Model, time: Time) -> Forecast:
    if entry.variable in model.covariates:
        raise ConfigError(
            f"{entry.variable} is a covariate, which stays as it was last reported. Forecast a child of it."
        )
    if entry.cap is not None:
        level = _level(entry.until_above, entry.until_below)
        return Forecast(entry.variable, "until", _horizon("cap", entry.cap, time), level=level)
    level = _level(entry.above, entry.below)
    if entry.within is not None:
        return Forecast(entry.variable, "reaches", _horizon("within", entry.within, time), level=level)
    slices = _horizon("ahead", str(entry.ahead), time)
    return Forecast(entry.variable, "past" if level else "value", slices, level=level)


def _level(above: float | None, below: float | None) -> Level | None:
    if above is not None:
        return Level(above, 1)
    return None if below is None else Level(below, -1)


def _horizon(key: str, text: str, time: Time) -> int:
    slices, fewest = time.count_slices(key, text, round_up=True), int(key == "cap")
    if not fewest <= slices <= limits.HORIZON:
        raise ConfigError(f"`{key}: {text}` is {slices:,} slices. Choose from {fewest} to {limits.HORIZON:,}.")
    return slices
