"""Draws entities' histories with matplotlib: a column for each entity, and a row for each chart."""

import logging
import unicodedata
from functools import cache
from typing import Any, BinaryIO

import matplotlib as mpl
import numpy as np
from matplotlib import dates, font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from streamdbn.arrays import Floats
from streamdbn.durations import DAY
from streamdbn.fleet.charts import LINE_COLOUR, TIME_UNITS, Chart
from streamdbn.fleet.entity_view import EntityView
from streamdbn.fleet.layout import Layout
from streamdbn.fleet.sensors import SensorChart

log = logging.getLogger("streamdbn")

_MOST_CHARTS = 16
_MOST_IN_LEGEND = 8
_MOST_VECTOR_SLICES = 2000
_RED = "#d64545"
_GREY = "#5f6b7e"
_LAST_DAY = 2_932_896  # of the year 9999, beyond which matplotlib has no dates
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a name may have dollar signs
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "timezone": "UTC",
}


def draw(layout: Layout, views: list[EntityView], file: BinaryIO, form: str) -> None:
    charts = layout.charts[:_MOST_CHARTS]
    sensors = _sensors_by_surprise(views)
    if len(layout.charts) + len(sensors) > _MOST_CHARTS or layout.left_out:
        log.warning("The plot has room for %d charts. Choose others with `publish.variables`.", _MOST_CHARTS)
    del sensors[_MOST_CHARTS - len(charts) :]
    heights = [1.0] * (len(charts) + len(sensors))
    if layout.alerts:
        heights.insert(0, 0.2 + 0.15 * len(layout.alerts))
    with mpl.rc_context({**mpl.rcParamsDefault, **_STYLE, "backend": "agg"}):
        figure = Figure((1.5 + 4.6 * len(views), 0.8 + sum(heights) + 0.3 * len(heights)), layout="constrained")
        grid = figure.subplots(len(heights), len(views), sharex="col", squeeze=False, height_ratios=heights)
        for column, view in zip(grid.T, views, strict=True):
            _draw_entity(list(column), layout, charts, sensors, view)
        for axes in grid[:, -1]:
            _add_legend(axes)
        figure.savefig(file, format=form, dpi=130)


def _sensors_by_surprise(views: list[EntityView]) -> list[str]:
    """Those with expected readings, beginning with the one that ends furthest from them."""
    found = [sensor for view in views for sensor in view.sensors]
    found.sort(key=lambda sensor: -(sensor.score or 0))
    return list(dict.fromkeys(sensor.name for sensor in found))


@cache
def _drawable() -> set[int]:
    return set(font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap())


def _legible(name: str, longest: int = 40) -> str:
    """Spells out what is invisible or not in the font, and cuts the middle from a long name."""
    text = "".join(
        each if ord(each) in _drawable() and unicodedata.category(each)[0] != "C" else f"\\u{{{ord(each):x}}}"
        for each in name
    )
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"


def _times(layout: Layout, slices: Any) -> Floats:
    numbers = np.asarray(slices, float)
    return np.minimum((numbers * layout.slice + layout.offset) / DAY, _LAST_DAY) if layout.slice else numbers


def _draw_entity(column: list[Axes], layout: Layout, charts: list[Chart], sensors: list[str], view: EntityView) -> None:
    # Silence begins after the last slice.
    changes = [edge for alert in view.alerts for spell in alert.spells for edge in spell if edge is not None]
    first = view.slices[0]
    end = max([view.slices[-1], *changes]) + 1
    spells = [
        [_times(layout, [first if a is None else a, end if b is None else b]) for a, b in alert.spells]
        for alert in view.alerts
    ]
    rows = iter(column)
    if layout.alerts:
        _draw_alerts(next(rows), layout, spells)
    for chart, axes in zip(charts, rows, strict=False):
        _draw_chart(axes, layout, chart, view)
        if chart.alert is not None:
            _draw_levels(axes, layout, chart.alert, spells[chart.alert])
    own = {sensor.name: sensor for sensor in view.sensors}
    for name, axes in zip(sensors, rows, strict=True):
        if name in own:
            _draw_sensor(axes, _edges(layout, view), own[name])
    column[0].annotate(_legible(view.entity), (0, 1), (0, 20), "axes fraction", "offset points", size=12, weight="bold")
    column[-1].set_xlim(*_times(layout, [first, end]))
    _label_time(column[-1], layout)


def _label_time(axes: Axes, layout: Layout) -> None:
    if layout.slice:
        axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.set_xlabel("UTC" if layout.slice else "slice")


def _draw_alerts(axes: Axes, layout: Layout, spells: list[list[Floats]]) -> None:
    for row, own in enumerate(spells):
        axes.axhline(row, color="#e2e6ed", zorder=0)
        axes.broken_barh([(start, end - start) for start, end in own], (row - 0.3, 0.6), color=_RED)
    axes.set_yticks(range(len(spells)), [_legible(rule.name, 18) for rule in layout.alerts])
    axes.set(ylim=(len(spells) - 0.5, -0.5), title="alerts firing")


def _draw_levels(axes: Axes, layout: Layout, alert: int, spells: list[Floats]) -> None:
    rule = layout.alerts[alert]
    axes.axhline(rule.raise_at, color=_RED, linestyle="--", linewidth=0.8, label="raise")
    axes.axhline(rule.clear_at, color=_GREY, linestyle=":", linewidth=0.8, label="clear")
    bars = [(start, end - start) for start, end in spells]
    axes.broken_barh(bars, (0, 1), transform=axes.get_xaxis_transform(), color=_RED, alpha=0.13, linewidth=0)


def _edges(layout: Layout, view: EntityView) -> Floats:
    """When each slice begins, and when the last ends. A value holds until the next slice that has one."""
    return _times(layout, [*view.slices, view.slices[-1] + 1])


def _held(values: list[float]) -> Floats:
    """One for each edge."""
    return np.array([*values, values[-1]])


def _step_style(times: Floats, colour: str = LINE_COLOUR) -> dict[str, Any]:
    return {"drawstyle": "steps-post", "color": colour, "rasterized": len(times) > _MOST_VECTOR_SLICES}


def _shade(axes: Axes, times: Floats, low: Floats, high: Floats, label: str) -> None:
    large = len(times) > _MOST_VECTOR_SLICES
    axes.fill_between(times, low, high, label=label, step="post", color=LINE_COLOUR, alpha=0.16, rasterized=large)


def _set_title(axes: Axes, title: str, note: str) -> None:
    axes.set_title(" · ".join(filter(None, [_legible(title, 24), _legible(note, 52)])))


def _draw_chart(axes: Axes, layout: Layout, chart: Chart, view: EntityView) -> None:
    times = _edges(layout, view)
    series = np.array([_held(view.series[number]) for number in chart.measures])
    measures = [layout.measures[number] for number in chart.measures]
    if chart.kind == "stack":
        # A legend passes over a label that starts with an underscore.
        labels = [f" {_legible(each.key, 18)}" for each in measures]
        large = len(times) > _MOST_VECTOR_SLICES
        axes.stackplot(times, series, colors=chart.colours, labels=labels, step="post", linewidth=0, rasterized=large)
    else:
        axes.plot(times, series[0], linewidth=1, label=measures[0].key, **_step_style(times))
    highest = series[np.isfinite(series)].max(initial=1)
    if chart.kind == "fan":
        _, low, _, high = np.minimum(series, highest)
        _shade(axes, times, low, high, "p05 to p95")
    if chart.kind == "band":
        mean, sd = series
        _shade(axes, times, mean - 2 * sd, mean + 2 * sd, "± 2 sd")
    if measures[0].unit == "slices":
        levels = [] if chart.alert is None else [layout.alerts[chart.alert].clear_at]
        _label_life(axes, layout, max([highest, *levels]))
    if measures[0].unit == "probability":
        axes.set_ylim(0, 1.02)
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    _set_title(axes, chart.title, chart.note)


def _label_life(axes: Axes, layout: Layout, highest: float) -> None:
    """The values are in slices. The ticks are round numbers of the largest unit that the axis has two of."""
    unit = "slices"
    slices_in_unit = 1.0
    if layout.slice:
        unit = next((unit for unit, size in TIME_UNITS.items() if highest * layout.slice >= 2 * size), "µs")
        slices_in_unit = TIME_UNITS[unit] / layout.slice
    ticks = ticker.MaxNLocator(4).tick_values(0, highest / slices_in_unit)
    axes.set_yticks(np.multiply(ticks, slices_in_unit), [f"{tick:,g} {unit}" for tick in ticks])
    axes.set_ylim(0, 1.05 * highest)


def _draw_sensor(axes: Axes, times: Floats, sensor: SensorChart) -> None:
    mean = _held(sensor.mean)
    sd = _held(sensor.sd)
    axes.plot(times, mean, linewidth=1, label="expected", **_step_style(times))
    _shade(axes, times, mean - 2 * sd, mean + 2 * sd, "± 2 sd")
    axes.plot(times, _held(sensor.read), linewidth=0.6, label="read", **_step_style(times, _GREY))
    _set_title(axes, sensor.name, sensor.note)


def _add_legend(axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        axes.legend(
            handles[:_MOST_IN_LEGEND],
            labels[:_MOST_IN_LEGEND],
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            labelspacing=0.1,
        )
