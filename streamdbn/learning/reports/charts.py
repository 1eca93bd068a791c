"""Charts for a page. Users' names belong in captions: the charts' font has few alphabets."""

import base64
import io
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.config import Time
from streamdbn.learning.reports.page import Chart
from streamdbn.publish.slice_times import slice_starts

BLUE = "#1f6fb2"
ORANGE = "#d9730d"
RED = "#c0392b"
GREY = "#999999"

_STYLE: dict[Any, Any] = {
    "svg.hashsalt": "streamdbn",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "date.converter": "concise",
    "legend.frameon": False,
    "text.parse_math": False,
}
_NARROW_INCHES = 4.2
_WIDE_INCHES = 10.5
# A bare chart's margins, in inches. They hold ticks of eight letters, and a date or a power of ten.
_LEFT = 0.75
_BOTTOM = 0.45
_RIGHT = 0.2
_TOP = 0.2
_MOST_POINTS = 600  # along a chart, so that a page's size does not grow with its history

Draw = Callable[[Axes], None]


def chart(caption: str, draw: Draw, wide: bool = False, height: float = 3.1, bare: bool = False) -> Chart:
    """A `wide` one is drawn twice, so that its labels can be read on a phone too. `height` is in inches.

    A `bare` one has no legend and no titles. It gets fixed margins, since working them out is most of a chart's cost.
    """
    wide_image = _image(draw, _WIDE_INCHES, height, bare) if wide else None
    return Chart(caption, _image(draw, _NARROW_INCHES, height, bare), wide_image)


def _image(draw: Draw, width: float, height: float, bare: bool) -> str:
    svg = io.BytesIO()
    with rc_context(_STYLE):
        figure = Figure(figsize=(width, height), layout=None if bare else "constrained")
        if bare:
            figure.subplots_adjust(_LEFT / width, _BOTTOM / height, 1 - _RIGHT / width, 1 - _TOP / height)
        draw(figure.subplots())
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def moments(time: Time, slices: Ints) -> NDArray[Any]:
    """Slices as places along an axis: times in UTC, or else steps."""
    starts = slice_starts(time, slices)
    return starts.astype("M8[us]") if time.slice else starts


class Envelope(NamedTuple):
    """A series in a few hundred groups of neighbours. Each keeps its extremes, so a single spike still shows."""

    x: NDArray[Any]
    low: Floats
    high: Floats


def envelope(x: NDArray[Any], low: Floats, high: Floats) -> Envelope:
    firsts = np.arange(0, len(x), -(-len(x) // _MOST_POINTS))
    return Envelope(x[firsts], np.fmin.reduceat(low, firsts), np.fmax.reduceat(high, firsts))


def line(axes: Axes, x: NDArray[Any], y: Floats, color: str = BLUE, label: str | None = None) -> None:
    """A series of any length. It is joined up across a NaN."""
    known = np.isfinite(y)
    if not known.any():
        return
    groups = envelope(x[known], y[known], y[known])
    zigzag = np.column_stack([groups.low, groups.high]).ravel()
    axes.plot(groups.x.repeat(2), zigzag, color=color, linewidth=0.8, label=label)


def band(axes: Axes, x: NDArray[Any], low: Floats, high: Floats, color: str = BLUE, label: str | None = None) -> None:
    """A range about a series of any length."""
    known = np.isfinite(low) & np.isfinite(high)
    if known.any():
        groups = envelope(x[known], low[known], high[known])
        axes.fill_between(groups.x, groups.low, groups.high, color=color, alpha=0.2, linewidth=0, label=label)


def shade(
    axes: Axes,
    x: NDArray[Any],
    flags: NDArray[np.bool_],
    color: str = ORANGE,
    label: str | None = None,
    heights: tuple[float, float] = (0, 1),
) -> None:
    """Marks the stretches that are flagged, however short. `heights` are shares of the chart's own."""
    if not flags.any():
        return
    groups = envelope(x, flags.astype(float), flags.astype(float))
    flagged = groups.high > 0
    axes.fill_between(
        np.append(groups.x, x[-1]),
        *heights,
        where=(np.r_[flagged, False] | np.r_[False, flagged]).tolist(),
        transform=axes.get_xaxis_transform(),
        color=color,
        alpha=0.3,
        linewidth=0.6,
        label=label,
    )


def legend_above(axes: Axes) -> None:
    """Where it cannot hide a series."""
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0, columnspacing=1, handlelength=1.2)
