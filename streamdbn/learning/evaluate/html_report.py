"""The HTML report. Users' names are only ever in the page's text, which the template escapes, and never in a plot."""

import base64
import io
from collections.abc import Callable, Iterator
from functools import partial
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from streamdbn.arrays import Floats
from streamdbn.learning.evaluate.report import LifeSamples, Report, Section
from streamdbn.learning.evaluate.scores import Scores

_BLUE = "#1f6fb2"
_ORANGE = "#d9730d"
_GREY = "#999999"
_STYLE: dict[Any, Any] = {
    "svg.hashsalt": "streamdbn",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MOST_MARKS = 1000
_BANDS = 25


def render(report: Report) -> str:
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    sections = [(each, [(text, _image(draw)) for text, draw in _plots(report, each)]) for each in report.sections()]
    return environment.from_string(template).render(
        model=report.scores["model"], preamble=" ".join(report.preamble()), sections=sections
    )


def _plots(report: Report, section: Section) -> Iterator[tuple[str, Callable[[Axes], None]]]:
    found = report.scores[section.kind][section.name]
    samples = report.samples
    if "calibration" in found:
        yield (
            "Calibration. On the diagonal, things happen as often as was said.",
            partial(_calibration, found["calibration"]),
        )
    if "rmse" in found:
        yield "The forecast mean against the true life.", partial(_lives, samples.lives[section.name])
    if section.kind == "alerts" and len(samples.leads[section.name]):
        yield "How long before each event the alert fired.", partial(_leads, samples.leads[section.name])
    if "levels" in found:
        yield "Each level that was tried, and the budget.", partial(_levels, found)


def _image(draw: Callable[[Axes], None]) -> str:
    svg = io.BytesIO()
    with rc_context(_STYLE):
        figure = Figure(figsize=(4.2, 3.1), layout="constrained")
        draw(figure.subplots())
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _calibration(bins: list[Scores], axes: Axes) -> None:
    said, happened, counts = (np.array([each[key] for each in bins]) for key in ("said", "happened", "count"))
    axes.plot([0, 1], [0, 1], color=_GREY, linestyle=":")
    axes.plot(said, happened, color=_BLUE, linewidth=1)
    axes.scatter(said, happened, s=10 + 150 * np.sqrt(counts / counts.sum()), color=_BLUE)
    axes.set(xlabel="Probability said (larger dots hold more slices)", ylabel="Share that happened")


def _lives(samples: LifeSamples, axes: Axes) -> None:
    said, lives, marked = samples
    known = np.isfinite(lives) & np.isfinite(said[:, 0])
    true = lives[known]
    mean = said[known, 0]
    top = lives[np.isfinite(lives)].max()
    bands = np.floor(true / max(top, 1) * _BANDS)
    groups = [bands == band for band in np.unique(bands)]
    low, middle, high = np.reshape([np.quantile(mean[own], [0.05, 0.5, 0.95]) for own in groups], (-1, 3)).T
    centres = [true[own].mean() for own in groups]
    marked = marked[known[marked]][:_MOST_MARKS]
    axes.plot([0, top], [0, top], color=_GREY, linestyle=":")
    axes.fill_between(centres, low, high, color=_BLUE, alpha=0.2, linewidth=0, label="90% of slices")
    axes.plot(centres, middle, color=_BLUE, label="Median")
    if len(marked):
        axes.scatter(lives[marked], said[marked, 0], s=8, color=_ORANGE, label="Last slices")
    axes.set(xlabel="True life, slices", ylabel="Forecast mean, slices")
    axes.legend(frameon=False)


def _leads(leads: Floats, axes: Axes) -> None:
    step = np.ceil((np.ptp(leads) + 1) / _BANDS)
    axes.hist(leads, bins=np.arange(leads.min() - 0.5, leads.max() + step, step).tolist(), color=_BLUE)
    axes.set(xlabel="Lead time, slices (negative is late)", ylabel="Events")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _levels(found: Scores, axes: Axes) -> None:
    key = "false_alarms" if "events" in found else "firings"
    levels = found["levels"]
    axes.plot([each["raise"] for each in levels], [each[key] for each in levels], "o-", color=_BLUE, markersize=4)
    axes.axhline(found["allowed"], color=_GREY, linestyle=":", label="Budget")
    if suggested := found["suggested"]:
        axes.plot(suggested["raise"], suggested[key], "o", color=_ORANGE, label="Suggested")
    axes.set(xlabel="Level to raise", ylabel=key.replace("_", " ").capitalize())
    axes.legend(frameon=False)
