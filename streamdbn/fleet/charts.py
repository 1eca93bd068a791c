"""Which measures share a chart, and what its caption says."""

from collections.abc import Iterator
from itertools import groupby
from typing import Literal

import msgspec

from streamdbn.config import Config
from streamdbn.config.forecasts import PREDICTED, STATISTICS
from streamdbn.durations import DAY, SECOND
from streamdbn.errors import counted
from streamdbn.fleet.measures import Measure
from streamdbn.fleet.targets import good_states, state_colours

LINE_COLOUR = "#3b6fd4"
# In microseconds. static/text.js has the same.
TIME_UNITS = {"d": DAY, "h": 3600 * SECOND, "min": 60 * SECOND, "s": SECOND, "ms": 1000, "µs": 1}


class Chart(msgspec.Struct):
    title: str
    note: str
    # A fan has a mean, and then three quantiles. A band has a mean and an sd.
    kind: Literal["stack", "line", "fan", "band"]
    measures: list[int]
    colours: list[str] = []  # of a stack's states
    alert: int | None = None


def list_charts(config: Config, measures: list[Measure]) -> Iterator[Chart]:
    """A number that an alert watches is charted once, with the alert."""
    watched = {alert.when for alert in config.alerts.values()}
    good = good_states(config)
    for (group, name), run in groupby(range(len(measures)), lambda k: (measures[k].group, measures[k].name)):
        own = list(run)
        first = measures[own[0]]
        note = _forecast_note(config, name) if group == "forecast" else group
        if group == "alert":
            when = config.alerts[name].when
            note = _forecast_note(config, when) if when in config.forecasts else when
            yield Chart(name, note, "line", own, alert=list(config.alerts).index(name))
        elif first.unit in ("value", "slices"):
            yield _spread_chart(name, note, own, measures)
        elif first.unit == "probability" and first.key:
            variable = config.forecasts[name].variable if group == "forecast" else name
            colours = state_colours(len(config.model.variables[variable].states), good.get(variable))
            yield Chart(name, note, "stack", own, colours[: len(own)])
        elif not first.scores_a_sensor and name not in watched:
            yield Chart(name, "" if note == name else note, "line", own)


def _spread_chart(name: str, note: str, own: list[int], measures: list[Measure]) -> Chart:
    """Of a mean and its spread, unless the limit on measures has cut that off."""
    keys = tuple(measures[number].key for number in own)
    if keys in (PREDICTED, STATISTICS):
        return Chart(name, note, "fan", [number for number in own if measures[number].key != "sd"])
    if keys[:2] == ("mean", "sd"):
        return Chart(name, note, "band", own[:2])
    return Chart(name, note, "line", own[:1])


def _forecast_note(config: Config, name: str) -> str:
    forecast = config.forecasts[name]
    states = config.model.variables[forecast.variable].states
    goal = forecast.level or " or ".join(states[state] for state in forecast.states)
    horizon = _worded_slices(forecast.slices or 0, config.time.slice)
    if forecast.kind in ("ahead", "value"):
        return f"{forecast.variable} in {horizon}"
    if forecast.kind == "past":
        return f"{forecast.variable} {goal} in {horizon}"
    if forecast.kind == "reaches":
        return f"{forecast.variable} reaches {goal} within {horizon}"
    cap = f", at most {horizon}" if forecast.slices else ""
    return f"until {forecast.variable} is {goal}{cap}"


def _worded_slices(slices: int, length: int | None) -> str:
    """In the largest unit that divides it."""
    if not (length and slices):
        return counted(slices, "slice")
    duration = slices * length
    unit = next(unit for unit, size in TIME_UNITS.items() if duration % size == 0)
    return f"{duration // TIME_UNITS[unit]:,} {unit}"
