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
from streamdbn.fleet.entity_view import EntityView
from streamdbn.fleet.layout import Chart, Layout

log = logging.getLogger("streamdbn")

_MOST_CHARTS, _MOST_IN_LEGEND, _MOST_VECTOR_SLICES = 16, 8, 2000
_RED, _GREY = "#d64545", "#5f6b7e"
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
    if len(charts) < len(layout.charts) or layout.left_out:
        log.warning("The plot has only the first %d charts. Choose others with `publish.variables`.", len(charts))
    heights = [0.2 + 0.15 * len(layout.alerts)] * bool(layout.alerts) + [1.0] * len(charts)
    with mpl.rc_context({**mpl.rcParamsDefault, **_STYLE, "backend": "agg"}):
        figure = Figure((1.5 + 4.6 * len(views), 0.8 + sum(heights) + 0.3 * len(heights)), layout="constrained")
        grid = figure.subplots(len(heights), len(views), sharex="col", squeeze=False, height_ratios=heights)
        for column, view in zip(grid.T, views, strict=True):
            _draw_entity(list(column), layout, charts, view)
        for axes in grid[-len(charts) :, -1]:
            _add_legend(axes)
        figure.savefig(file, format=form, dpi=130)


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


def _draw_entity(column: list[Axes], layout: Layout, charts: list[Chart], view: EntityView) -> None:
    # Silence begins after the last slice.
    changes = [edge for alert in view.alerts for spell in alert.spells for edge in spell if edge is not None]
    first, end = view.slices[0], max([view.slices[-1], *changes]) + 1
    spells = [
        [_times(layout, [first if a is None else a, end if b is None else b]) for a, b in alert.spells]
        for alert in view.alerts
    ]
    if layout.alerts:
        _draw_alerts(column[0], layout, spells)
    for axes, chart in zip(column[-len(charts) :], charts, strict=True):
        _draw_chart(axes, layout, chart, view)
        if chart.alert is not None:
            _draw_levels(axes, layout, chart.alert, spells[chart.alert])
    name = _legible(view.entity)
    column[0].annotate(name, (0, 1), (0, 20), "axes fraction", "offset points", size=12, weight="bold")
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


def _draw_chart(axes: Axes, layout: Layout, chart: Chart, view: EntityView) -> None:
    """A value holds until the next slice that has one."""
    times = _times(layout, [*view.slices, view.slices[-1] + 1])
    series = np.array([[*view.series[k], view.series[k][-1]] for k in chart.measures])
    measures, colour = [layout.measures[k] for k in chart.measures], chart.colours[0]
    large = len(times) > _MOST_VECTOR_SLICES
    if chart.kind == "stack":
        # A legend passes over a label that starts with an underscore.
        labels = [f" {_legible(each.key, 18)}" for each in measures]
        axes.stackplot(times, series, colors=chart.colours, labels=labels, step="post", linewidth=0, rasterized=large)
    else:
        axes.step(times, series[0], where="post", color=colour, linewidth=1, label=measures[0].key, rasterized=large)
    shading: dict[str, Any] = {"step": "post", "color": colour, "alpha": 0.16, "rasterized": large}
    if chart.kind == "life":
        finite = series[np.isfinite(series)].max(initial=1)
        low, high = np.minimum(series[[1, 3]], finite)
        axes.fill_between(times, low, high, label="p05 to p95", **shading)
        if measures[0].unit == "slices":
            axes.set_ylim(0, 1.05 * finite)
    if chart.kind == "band":
        mean, sd, *read = series
        axes.fill_between(times, mean - 2 * sd, mean + 2 * sd, label="± 2 sd", **shading)
        for values in read:
            axes.step(times, values, where="post", color=_GREY, linewidth=0.6, label="read", rasterized=large)
    if measures[0].unit == "probability":
        axes.set_ylim(0, 1.02)
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes.set_title(" · ".join(filter(None, [_legible(chart.title, 24), _legible(chart.note, 52)])))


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
