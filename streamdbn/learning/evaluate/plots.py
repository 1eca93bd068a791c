"""The charts of the report's page."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from streamdbn.arrays import Floats, Ints
from streamdbn.learning.evaluate.rows import entity_numbers
from streamdbn.learning.evaluate.samples import AlertSamples, LifeSamples, Timeline
from streamdbn.learning.evaluate.scores import Scores
from streamdbn.learning.evaluate.scoring import Subject
from streamdbn.learning.evaluate.wording import Wording
from streamdbn.learning.reports.charts import BLUE, GREY, ORANGE, RED, chart, legend_above, line, moments, shade
from streamdbn.learning.reports.page import Chart
from streamdbn.learning.reports.units import Unit, Units

_MOST_MARKS = 1000
_BANDS = 25
_MOST_TIMELINES = 3  # for each alert


class Plots:
    """Owns the choice of charts for each thing that was scored."""

    def __init__(self, scores: Scores, timeline: Timeline) -> None:
        self._scores = scores
        self._timeline = timeline

    def of(self, subject: Subject, samples: LifeSamples | AlertSamples | None) -> list[Chart]:
        found = self._scores[subject.kind][subject.name]
        unit = Wording(Units(self._timeline.time.slice), found).unit
        charts = []
        if "calibration" in found:
            caption = "Calibration. On the diagonal, things happen as often as was said."
            charts.append(chart(caption, partial(_calibration, found["calibration"])))
        if isinstance(samples, LifeSamples):
            charts.append(chart("The forecast mean against the true life.", partial(_lives, samples, unit)))
        if isinstance(samples, AlertSamples) and len(samples.leads):
            charts.append(chart("How long before each event the alert fired.", partial(_leads, samples.leads, unit)))
        if "levels" in found:
            charts.append(chart("Each level that was tried, and the budget.", partial(_levels, found)))
        if isinstance(samples, AlertSamples) and samples.surprise is not None:
            charts += self._timelines(samples)
        return charts

    def _timelines(self, samples: AlertSamples) -> Iterator[Chart]:
        """Of the entities for which the alert was most often wrong; or, with no labels, most often on."""
        timeline = self._timeline
        histories = timeline.histories
        names = list(dict.fromkeys(histories.entities))
        entities = entity_numbers(histories)[histories.owners]
        telling = samples.on
        if timeline.faults is not None:
            telling = np.where(samples.on, timeline.faults == 0, timeline.faults == 1)
        amounts = np.bincount(entities, telling & timeline.scored)
        candidates = np.unique(entities[timeline.scored])
        chosen = candidates[np.argsort(-amounts[candidates], kind="stable")][:_MOST_TIMELINES]
        why = ""
        if len(candidates) > len(chosen):
            most = "on" if timeline.faults is None else "wrong"
            why = f" It is one of the {len(chosen)} of {len(candidates):,} for which the alert was {most} longest."
        for entity in chosen:
            rows = np.flatnonzero((entities == entity) & timeline.scored)
            caption = f"The surprise of {names[entity]}.{why}"
            yield chart(caption, partial(self._surprise, samples, rows), wide=True, height=2.1)

    def _surprise(self, samples: AlertSamples, rows: Ints, axes: Axes) -> None:
        assert samples.surprise is not None
        timeline = self._timeline
        slices = timeline.histories.numbers[rows]
        # A step counter may start again after a reset.
        x = moments(timeline.time, slices) if (np.diff(slices) > 0).all() else np.arange(len(rows))
        line(axes, x, samples.surprise[rows])
        axes.axhline(samples.raise_at, color=GREY, linestyle=":", label="Level")
        shade(axes, x, samples.on[rows], ORANGE, "Alert on", heights=(0, 0.88))
        if timeline.faults is not None:
            shade(axes, x, timeline.faults[rows] == 1, RED, "Labelled fault", heights=(0.9, 1))
        axes.margins(x=0, y=0.15)
        axes.set(ylabel="Surprise")
        legend_above(axes)


def _calibration(bins: list[Scores], axes: Axes) -> None:
    said, happened, counts = (np.array([each[key] for each in bins]) for key in ("said", "happened", "count"))
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    axes.plot(said, happened, color=BLUE, linewidth=1)
    axes.scatter(said, happened, s=10 + 150 * np.sqrt(counts / counts.sum()), color=BLUE)
    axes.set(xlabel="Probability said (larger dots hold more slices)", ylabel="Share that happened")


def _lives(samples: LifeSamples, unit: Unit, axes: Axes) -> None:
    means = samples.said[:, 0] / unit.slices
    lives = samples.happened / unit.slices
    known = np.isfinite(lives) & np.isfinite(means)
    top = lives[np.isfinite(lives)].max()
    bands = np.floor(lives[known] / (top or 1) * _BANDS)
    groups = [np.flatnonzero(known)[bands == band] for band in np.unique(bands)]
    low, middle, high = np.reshape([np.quantile(means[own], [0.05, 0.5, 0.95]) for own in groups], (-1, 3)).T
    centres = [lives[own].mean() for own in groups]
    marked = samples.marked[known[samples.marked]][:_MOST_MARKS]
    axes.plot([0, top], [0, top], color=GREY, linestyle=":")
    axes.fill_between(centres, low, high, color=BLUE, alpha=0.2, linewidth=0, label="90% of slices")
    axes.plot(centres, middle, color=BLUE, label="Median")
    if len(marked):
        axes.scatter(lives[marked], means[marked], s=8, color=ORANGE, label="Last slices")
    axes.set(xlabel=f"True life, {unit.plural}", ylabel=f"Forecast mean, {unit.plural}")
    axes.legend()


def _leads(leads: Floats, unit: Unit, axes: Axes) -> None:
    step = np.ceil((np.ptp(leads) + 1) / _BANDS)
    edges = np.arange(leads.min() - 0.5, leads.max() + step, step)
    axes.hist(leads / unit.slices, bins=(edges / unit.slices).tolist(), color=BLUE)
    axes.set(xlabel=f"Lead time, {unit.plural} (negative is late)", ylabel="Events")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _levels(found: Scores, axes: Axes) -> None:
    key = "false_alarms" if "events" in found else "firings"
    levels = found["levels"]
    axes.plot([each["raise"] for each in levels], [each[key] for each in levels], "o-", color=BLUE, markersize=4)
    axes.axhline(found["allowed"], color=GREY, linestyle=":", label="Budget")
    if suggested := found["suggested"]:
        axes.plot(suggested["raise"], suggested[key], "o", color=ORANGE, label="Suggested")
    axes.set(xlabel="Level to raise", ylabel=key.replace("_", " ").capitalize())
    axes.legend()
