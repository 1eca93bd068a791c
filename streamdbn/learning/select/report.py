"""The page that `init` writes: a verdict, each sensor read against expected, and the alerts of the history."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from streamdbn.arrays import Floats
from streamdbn.config.forecasts import NumberPath
from streamdbn.errors import counted
from streamdbn.learning.history.histories import Flags
from streamdbn.learning.reports import charts
from streamdbn.learning.reports.page import Chart, Page, Section, Table
from streamdbn.learning.reports.units import Units, figure
from streamdbn.learning.select.rehearsal import Firing
from streamdbn.learning.select.setup import UNUSUAL, Setup
from streamdbn.learning.select.verdict import verdict_on
from streamdbn.publish.alert_events import Driver
from streamdbn.tracking.normal.settings import SUDDEN_MEMORY, Sign

_MOST_CHARTS = 60
_MOST_LISTED = 100
_MOST_TO_CHECK = 5
_BAND = 3  # standard deviations


def report_page(setup: Setup, history: str, commands: Sequence[str]) -> Page:
    to_check = sorted(filter(setup.is_suspect, setup.unusual), key=lambda firing: -_length(setup, firing))
    points = [f"Check whether this was a fault: {_in_words(setup, each)}" for each in to_check[:_MOST_TO_CHECK]]
    sections = [
        _readings(setup),
        _alerts(setup),
        Section("What was decided", paragraphs=["The option in brackets changes each."], points=setup.decisions),
        Section("Next", commands=commands),
    ]
    return Page(f"Alerts for {history}", verdict_on(setup), points, sections=sections)


def _length(setup: Setup, firing: Firing) -> float:
    return math.inf if firing.resolved is None else firing.resolved - firing.event.slice


def _lasting(setup: Setup, firing: Firing) -> str:
    length = _length(setup, firing)
    return "to the end" if math.isinf(length) else Units(setup.config.time.slice).duration(length)


def _when(firing: Firing) -> str:
    time = firing.event.time
    return time.replace("T", " ").replace("Z", " UTC") if isinstance(time, str) else f"step {time}"


def _why(firing: Firing) -> str:
    drivers = firing.event.drivers
    return "; ".join(_driver(each) for each in drivers if each is drivers[0] or each.effect >= drivers[0].effect / 2)


def _driver(driver: Driver) -> str:
    if driver.stuck:
        return f"{driver.sensor} was stuck"
    if driver.expected is None or math.isinf(driver.expected.read):
        return driver.sensor
    decimals = max(0, 1 - math.floor(math.log10(driver.expected.sd)))
    return f"{driver.sensor} read {driver.expected.read:,.{decimals}f}, expected {driver.expected.mean:,.{decimals}f}"


def _in_words(setup: Setup, firing: Firing) -> str:
    lasting = ("" if firing.resolved is None else "for ") + _lasting(setup, firing)
    return f"{firing.event.entity} from {_when(firing)}, {lasting}. {_why(firing)}."


def _alerts(setup: Setup) -> Section:
    firings = setup.rehearsal.firings
    title = "Alerts that this history would have raised"
    if not firings:
        return Section(title, paragraphs=["None. Alerts of silence were not replayed."])
    counts = ", ".join(
        f"{name} {counted(count, 'time')}" for name, count in Counter(each.event.alert for each in firings).items()
    )
    longest = sorted(firings, key=lambda firing: (firing.event.alert != UNUSUAL, -_length(setup, firing)))[
        :_MOST_LISTED
    ]
    paragraphs = [f"They fired: {counts}. Alerts of silence were not replayed."]
    if len(firings) > _MOST_LISTED:
        paragraphs.append(f"These are the {_MOST_LISTED} that lasted longest.")
    rows = [
        [each.event.entity, each.event.alert, _when(each), _lasting(setup, each), _why(each), _taken_as(setup, each)]
        for each in sorted(longest, key=lambda firing: firing.event.slice)
    ]
    table = Table(["Machine", "Alert", "From", "Lasted", "Why", "Taken as"], rows, numeric=False)
    return Section(title, paragraphs=paragraphs, tables=[table])


def _taken_as(setup: Setup, firing: Firing) -> str:
    if firing.event.alert != UNUSUAL:
        return ""
    return "a fault" if setup.is_suspect(firing) else "a false alarm"


def _readings(setup: Setup) -> Section:
    rehearsal = setup.rehearsal
    title = "Each sensor, read against expected"
    if not len(rehearsal.slices):
        return Section(title, paragraphs=["No machine has readings to show."])
    firing = np.zeros(len(rehearsal.slices), bool)
    for each in setup.unusual:
        if each.event.entity == rehearsal.shown.entity:
            firing |= (rehearsal.slices >= each.event.slice) & (
                rehearsal.slices < each.event.slice + _length(setup, each)
            )
    scores = {name: _column(setup, ("surprise", "sensors", name)).max() for name in setup.config.scored}
    sensors = sorted(scores, key=lambda name: -scores[name])[:_MOST_CHARTS]
    drawn = [
        charts.chart(
            "The score, and the level that raises the alert", partial(_draw_score, setup, firing), wide=True, height=1.9
        )
    ]
    drawn += [_sensor_chart(setup, name, firing) for name in sensors]
    paragraphs = [
        f"This is {rehearsal.shown.entity}, the machine with the most to show. The most surprising sensors come first. "
        f"The band is what was expected, {_BAND} standard deviations each way. Shading shows when the alert was on."
    ]
    if len(scores) > _MOST_CHARTS:
        paragraphs.append(f"The other {len(scores) - _MOST_CHARTS} sensors are not drawn.")
    return Section(title, paragraphs=paragraphs, charts=drawn)


def _column(setup: Setup, path: NumberPath) -> Floats:
    return setup.rehearsal.numbers[:, setup.config.numbers.index(path)]


def _draw_score(setup: Setup, firing: Flags, axes: Axes) -> None:
    x = charts.moments(setup.config.time, setup.rehearsal.slices)
    level = setup.config.alerts[UNUSUAL].raise_at
    charts.line(axes, x, np.minimum(_column(setup, ("surprise", "overall")), 3 * level), label="score")
    axes.axhline(level, color=charts.RED, linewidth=0.8, label="level")
    charts.shade(axes, x, firing, label="alert")
    charts.legend_above(axes)


def _sensor_chart(setup: Setup, name: str, firing: Flags) -> Chart:
    x = charts.moments(setup.config.time, setup.rehearsal.slices)
    mean, sd, read = (_column(setup, ("expected", name, key)) for key in ("mean", "sd", "read"))
    # A history's first slices, and those after a gap, are predicted so loosely that they would flatten the rest.
    sd = np.where(sd <= 10 * np.median(sd), sd, np.nan)

    def draw(axes: Axes) -> None:
        charts.band(axes, x, mean - _BAND * sd, mean + _BAND * sd, charts.BLUE, "expected")
        charts.line(axes, x, read, "#222222", "read")
        charts.shade(axes, x, firing)

    assert setup.config.surprise.normal
    limit = setup.config.surprise.normal.sensors[name].limits[Sign.SUDDEN]
    sudden = 1 + setup.config.alerts[UNUSUAL].raise_at * limit
    jump = np.nanmedian(sd) * math.sqrt(SUDDEN_MEMORY * (sudden**2 - 1) + 1)
    size = figure(float(f"{jump:.2g}"))
    caption = f"{name}. One reading about {size} from expected raises the alert; a lasting change needs less."
    return charts.chart(caption, draw, wide=True, height=1.8, bare=True)
