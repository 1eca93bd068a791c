"""The `alerts` section."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import Field, FiniteFloat

from streamdbn import limits
from streamdbn.config.clock import Duration, Time
from streamdbn.config.forecasts import PREDICTED, STATISTICS, Forecast, Level, NumberPath, state_numbers
from streamdbn.documents import Document, Name
from streamdbn.errors import ConfigError, shown, suggest
from streamdbn.model import Model

_FEWEST_EXPLAINED, _MOST_EXPLAINED = 4, 32
_COMPARISON = re.compile(r"(?P<name>[^<>]*)(?P<sign>[<>])=?(?P<level>[^<>]*)")


class AlertEntry(Document):
    when: Name
    raise_at: FiniteFloat | None = Field(None, alias="raise")
    clear_at: FiniteFloat | None = Field(None, alias="clear")
    hold: int = Field(1, ge=1, le=limits.HORIZON)
    after: Duration | None = Field(None, gt=0, le=limits.STEP)


@dataclass(frozen=True)
class Subject:
    """What an alert watches. A posterior is a forecast 0 slices ahead."""

    kind: Literal["probability", "life", "value", "surprise", "silent"]
    forecast: Forecast | None = None
    states: tuple[int, ...] = ()  # of an `ahead` forecast: those whose probabilities are added
    path: NumberPath = ()  # if it is a number that records have, and no probability
    statistic: str = ""  # for a value: one of PREDICTED


@dataclass(frozen=True)
class Alert:
    when: str
    subject: Subject
    raise_at: float = 0.0
    clear_at: float = 0.0
    hold: int = 1
    after: int = 0  # microseconds of silence
    has_drivers: bool = True

    @property
    def falling(self) -> bool:
        """Whether a lower value is worse."""
        return self.subject.kind == "life" or (self.subject.kind == "value" and self.clear_at > self.raise_at)

    @property
    def explained_slices(self) -> int:
        """How many slices' readings its drivers cover: enough to include the one in which the level was crossed."""
        if not (self.has_drivers and self.subject.forecast):
            return 0
        return min(max(self.hold + 1, _FEWEST_EXPLAINED), _MOST_EXPLAINED)


def read_alerts(
    entries: Mapping[str, AlertEntry],
    model: Model,
    time: Time,
    forecasts: Mapping[str, Forecast],
    scored: tuple[str, ...],
) -> dict[str, Alert]:
    """`scored` are the sensors that have a surprise."""
    alerts = {}
    for name, entry in entries.items():
        try:
            subject = _subject(entry.when.strip(), model, forecasts, scored)
            alerts[name] = _silence(entry, time) if subject.kind == "silent" else _levelled(entry, subject)
        except ConfigError as error:
            raise ConfigError(f"alerts.{name}: {error}") from None
    return alerts


def _subject(when: str, model: Model, forecasts: Mapping[str, Forecast], scored: tuple[str, ...]) -> Subject:
    whole = {"silent": Subject("silent"), "surprise": Subject("surprise", path=("surprise", "overall"))}
    whole |= {f"surprise.{name}": Subject("surprise", path=("surprise", "sensors", name)) for name in scored}
    for name, forecast in forecasts.items():
        if forecast.is_chance:
            whole[name] = Subject("probability", forecast)
        elif forecast.kind == "until":
            whole |= {f"{name}.{key}": Subject("life", forecast, path=("forecast", name, key)) for key in STATISTICS}
            whole[name] = whole[f"{name}.mean"]
    by_value = {name: Forecast(name, "value", 0) for name, variable in model.variables.items() if variable.densities}
    by_value |= {name: forecast for name, forecast in forecasts.items() if forecast.kind == "value"}
    for name, forecast in by_value.items():
        for key in PREDICTED:
            path = ("forecast", name, key) if name in forecasts else ()
            whole.setdefault(f"{name}.{key}", Subject("value", forecast, path=path, statistic=key))
        whole.setdefault(name, whole[f"{name}.mean"])
    if when in whole:
        return whole[when]
    comparison = _COMPARISON.fullmatch(when)
    if comparison and (compared := by_value.get(comparison["name"].strip())):
        level = Level(_number(comparison["level"]), 1 if comparison["sign"] == ">" else -1)
        return Subject("probability", replace(compared, kind="past", level=level))
    by_state = {name: Forecast(name, "ahead", 0) for name, variable in model.variables.items() if variable.discrete}
    by_state |= {name: forecast for name, forecast in forecasts.items() if forecast.kind == "ahead"}
    for name, forecast in by_state.items():
        if when.startswith(name) and (rest := when.removeprefix(name).lstrip()).startswith("="):
            text = rest[1:].strip()
            names = [text] if text in model.variables[forecast.variable].states else text.split("|")
            return Subject(
                "probability", forecast, state_numbers(model, forecast.variable, list(map(str.strip, names)))
            )
    if when in by_state:
        state = model.variables[by_state[when].variable].states[-1]
        raise ConfigError(f"`when: {when}` names no state. Write one, such as {when}={state}.")
    if comparison:
        name = comparison["name"].strip()
        raise ConfigError(
            f"{shown(name)} is not a continuous variable or an `ahead` forecast of one. {suggest(name, by_value)}"
        )
    name, equals, _ = when.partition("=")
    if name.strip() in by_value:
        raise ConfigError(f"{name.strip()} is continuous. Compare it with a level, as in {name.strip()} > 7.1.")
    if equals:
        raise ConfigError(
            f"{shown(name)} is not a discrete variable or an `ahead` forecast. {suggest(name.strip(), by_state)}"
        )
    raise ConfigError(f"there is nothing called {shown(when)} to watch. {suggest(when, [*whole, *by_state])}")


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        raise ConfigError(f"the level {shown(text.strip())} is not a number. Write one, with no unit.") from None
    if not abs(number) <= limits.PARAMETER:
        raise ConfigError(f"the level {number:g} is out of range. Use one within ±{limits.PARAMETER:g}.")
    return number


def _silence(entry: AlertEntry, time: Time) -> Alert:
    if time.slice is None:
        raise ConfigError(
            "`silent` needs clock time, since with `slice: step` each entity has its own count. Remove it."
        )
    if entry.after is None or entry.model_fields_set - {"when", "after"}:
        raise ConfigError("`when: silent` takes a duration and no levels. Write {when: silent, after: 10m}.")
    return Alert(entry.when, Subject("silent"), after=entry.after)


def _levelled(entry: AlertEntry, subject: Subject) -> Alert:
    if entry.after is not None:
        raise ConfigError("`after` is for `when: silent`. To wait for several slices, use `hold`.")
    if (high := entry.raise_at) is None:
        raise ConfigError("this alert has no level. Add `raise`.")
    low = high if entry.clear_at is None else entry.clear_at
    alert = Alert(entry.when, subject, high, low, entry.hold)
    if subject.kind == "probability" and not (0 < high <= 1 and low >= 0):
        raise ConfigError(f"`raise: {high:g}` and `clear: {low:g}` are probabilities. Write 0.3 for 30%, and not 0.")
    if low < high if alert.falling else low > high:
        side = "higher, since a short life is what raises it" if alert.falling else "lower"
        raise ConfigError(f"with `raise: {high:g}` and `clear: {low:g}` it would flap. Make `clear` {side}.")
    return alert
