"""Which of a config's numbers are shown, and on which charts."""

from collections.abc import Iterator
from itertools import cycle, groupby, islice
from typing import Literal

import msgspec
import numpy as np

from streamdbn.config import Config
from streamdbn.config.forecasts import EXPECTED, PREDICTED, NumberPath
from streamdbn.durations import format_duration
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.signals.rules import Watched

MOST_MEASURES = 256

Unit = Literal["probability", "slices", "score", "value"]

_LINE = "#3b6fd4"
_NEUTRAL = ["#b9c7dc", "#3b6fd4", "#8e6bc9", "#2a9db0", "#c46aa5", "#6b7a90", "#a58a4b", "#25407c"]
_GOOD_TO_BAD = np.array([[0x6C, 0xBF, 0x9B], [0xF2, 0xB8, 0x4B], [0xD6, 0x45, 0x45]])


class Measure(msgspec.Struct):
    """A number that each slice has, and by which the fleet can be ranked."""

    group: str  # "alert", or a part of the posterior record
    name: str  # of its alert, variable or forecast
    key: str  # its state, statistic or sensor, if it has one
    label: str
    unit: Unit
    falling: bool = False  # whether lower is worse


class Chart(msgspec.Struct):
    title: str
    note: str
    # A life has its mean, and then its quantiles. A band has a mean and an sd, and then perhaps what was read.
    kind: Literal["stack", "line", "life", "band"]
    measures: list[int]
    colours: list[str]
    alert: int | None = None


class Rule(msgspec.Struct):
    name: str
    when: str
    kind: str
    measure: int | None  # silence has none
    raise_at: float
    clear_at: float
    falling: bool


class Layout(msgspec.Struct):
    model: str
    slice: int | None  # microseconds
    offset: int
    measures: list[Measure]
    charts: list[Chart]
    alerts: list[Rule]
    risk: int  # the measure to rank by, unless another is chosen
    lead: int | None  # the chart of the variable that matters most
    left_out: int  # measures beyond the limit

    @property
    def drawn(self) -> int:
        """The measures on charts come first. Only they need a history."""
        return 1 + max(number for chart in self.charts for number in chart.measures)


def read_layout(compiled: CompiledModel) -> tuple[Layout, np.typing.NDArray[np.int64]]:
    """Also gives each measure's kind and column, as `value_of` takes them."""
    config, found = compiled.config, list(_measures(compiled))
    measures = [measure for measure, _ in found[:MOST_MEASURES]]
    watched = {each.name: number for number, each in enumerate(measures) if each.group == "alert"}
    alerts = [
        Rule(name, alert.when, alert.subject.kind, watched.get(name), alert.raise_at, alert.clear_at, alert.falling)
        for name, alert in config.alerts.items()
    ]
    charts, targets = list(_charts(config, measures)), _targets(config)
    posteriors = [k for k, chart in enumerate(charts) if measures[chart.measures[0]].group == "posterior"]
    stacks = [k for k in posteriors if charts[k].kind == "stack"]
    lead = min(stacks, key=lambda k: charts[k].title not in targets, default=None)
    risk = _risk(config, measures, charts[lead].measures[-1] if lead is not None else 0)
    time, left_out = config.time, len(found) - len(measures)
    layout = Layout(config.model.label, time.slice, time.offset, measures, charts, alerts, risk, lead, left_out)
    return layout, np.array([source for _, source in found[:MOST_MEASURES]], np.int64)


def _measures(compiled: CompiledModel) -> Iterator[tuple[Measure, tuple[int, int]]]:
    config, units = (
        compiled.config,
        dict[str, Unit](probability="probability", life="slices", surprise="score", value="value"),
    )
    for (name, alert), rule in zip(config.alerts.items(), compiled.rules.alerts, strict=False):
        if unit := units.get(alert.subject.kind):
            yield Measure("alert", name, "", name, unit, alert.falling), (rule["watched"], rule["column"])
    shown = [path for path in config.numbers if len(path) > 1 and (path[0], path[-1]) != ("expected", "stuck")]
    for path in shown or config.numbers:
        # A rule on surprise reads its column as it is, which is what these need too.
        yield _measure(config, path), (Watched.SURPRISE, compiled.result_columns.columns[path])


def _measure(config: Config, path: NumberPath) -> Measure:
    """Its label is what an alert's `when` would call it."""
    match path:
        case ("surprise", "sensors", sensor):
            return Measure("surprise", "sensors", sensor, f"surprise.{sensor}", "score")
        case ("forecast", name, key) if config.forecasts[name].kind == "until":
            return Measure("forecast", name, key, f"{name}.{key}", "slices", falling=True)
        case ("expected", name, key):
            return Measure("expected", name, key, f"expected.{name}.{key}", "value")
        case (group, name, key) if _is_continuous(config, group, name):
            return Measure(group, name, key, f"{name}.{key}", "value")
        case ("forecast", name):
            return Measure("forecast", name, "", name, "probability")
        case (group, name, state):
            return Measure(group, name, state, f"{name}={state}", "probability")
    return Measure(path[0], path[0], "", path[0], "score")


def _is_continuous(config: Config, group: str, name: str) -> bool:
    return config.forecasts[name].continuous if group == "forecast" else not config.model.variables[name].discrete


def _risk(config: Config, measures: list[Measure], otherwise: int) -> int:
    """The first alert on a state or a value; else the first forecast of reaching one."""
    for number, each in enumerate(measures):
        if each.group == "alert" and each.unit != "score":
            return number
        if each.group == "forecast" and config.forecasts[each.name].kind not in ("ahead", "value"):
            return number
    return otherwise


def _charts(config: Config, measures: list[Measure]) -> Iterator[Chart]:
    watched = {alert.when for alert in config.alerts.values()}
    for (group, name), run in groupby(range(len(measures)), lambda k: (measures[k].group, measures[k].name)):
        own = list(run)
        forecast = config.forecasts[name] if group == "forecast" else None
        note = _forecast_note(config, name) if forecast else ""
        if group == "alert":
            when = config.alerts[name].when
            note = _forecast_note(config, when) if when in config.forecasts else when
            yield Chart(name, note, "line", own, [_LINE], list(config.alerts).index(name))
        elif measures[own[0]].unit == "value":
            yield _value_chart(name, note or group, own, measures)
        elif group == "posterior" or (forecast and forecast.kind == "ahead"):
            colours = _colours(config, forecast.variable if forecast else name)
            yield Chart(name, note or "posterior", "stack", own, colours[: len(own)])
        elif forecast and forecast.kind == "until":
            yield Chart(name, note, "life" if len(own) == 4 else "line", own, [_LINE])
        elif (group, name) != ("surprise", "sensors") and name not in watched:
            yield Chart(name, note, "line", own, [_LINE])


def _value_chart(name: str, note: str, own: list[int], measures: list[Measure]) -> Chart:
    """A forecast has quantiles of its own, and is drawn as a life is."""
    keys = [measures[number].key for number in own]
    if keys == list(PREDICTED):
        return Chart(name, note, "life", [number for number in own if measures[number].key != "sd"], [_LINE])
    return Chart(name, note, "band" if len(own) > 1 else "line", own[: len(EXPECTED)], [_LINE])


def _forecast_note(config: Config, name: str) -> str:
    forecast, length = config.forecasts[name], config.time.slice
    states = " or ".join(config.model.variables[forecast.variable].states[k] for k in forecast.states)
    slices = forecast.slices or 0
    horizon = format_duration(slices * length) if length and slices else f"{slices:,} slices"
    if forecast.kind in ("ahead", "value"):
        return f"{forecast.variable} in {horizon}"
    if forecast.kind == "past":
        return f"{forecast.variable} {forecast.level} in {horizon}"
    if forecast.kind == "reaches":
        return f"{forecast.variable} reaches {forecast.level or states} within {horizon}"
    return f"slices until {forecast.variable} is {forecast.level or states}" + f", at most {slices:,}" * bool(slices)


def _targets(config: Config) -> dict[str, set[int]]:
    """The states that forecasts and alerts look out for, by variable."""
    named = [(each.variable, each.states) for each in config.forecasts.values()]
    subjects = [alert.subject for alert in config.alerts.values()]
    named += [(each.forecast.variable, each.states) for each in subjects if each.forecast]
    targets: dict[str, set[int]] = {}
    for variable, states in named:
        targets.setdefault(variable, set()).update(states)
    return targets


def _colours(config: Config, variable: str) -> list[str]:
    """Green to red only where the config shows which end is the bad one."""
    count, bad = len(config.model.variables[variable].states), _targets(config).get(variable, set())
    if (0 in bad) == (count - 1 in bad):
        return list(islice(cycle(_NEUTRAL), count))
    places = np.linspace(2, 0, count) if 0 in bad else np.linspace(0, 2, count)
    channels = [np.interp(places, range(3), channel).astype(int).tolist() for channel in _GOOD_TO_BAD.T]
    return ["#" + bytes(colour).hex() for colour in zip(*channels, strict=True)]
