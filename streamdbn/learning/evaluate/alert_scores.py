"""Scores alerts, and finds the levels that keep within a budget of false alarms.

An *event* is a stretch of slices in the states that an alert is about. It may lie beyond the end of its history.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.config import Time
from streamdbn.config.alerts import Alert
from streamdbn.errors import ConfigError, shown
from streamdbn.learning.evaluate.scores import Scores
from streamdbn.learning.evaluate.truth import Truth, Wait
from streamdbn.learning.history.histories import Histories

LEAST_EARLY = 5  # slices

# From the strictest to the loosest. Those of a life and a surprise are multiples of the alert's own level.
LEVELS = {
    "probability": (0.99, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01),
    "life": (0.25, 0.4, 0.55, 0.7, 0.85, 1, 1.15, 1.3, 1.5, 1.75, 2, 2.5),
    "surprise": (16, 8, 6, 4, 3, 2, 1.5, 1.25, 1, 0.75, 0.5, 0.35, 0.25),
}

Flags = NDArray[np.bool_]


def read_budget(text: str, time: Time) -> float:
    """`1/1000` or `1/30d`, as false alarms for each slice of one entity."""
    count, _, period = text.partition("/")
    try:
        rate = float(count) / time.count_slices("period", period.strip(), round_up=True)
    except (ValueError, ZeroDivisionError):
        rate = -1
    if not 0 <= rate <= 1:
        example = "1/30d for one in 30 days, or 1/1000" if time.slice else "1/1000"
        raise ConfigError(f"{shown(text)} is not a budget of false alarms. Write {example} for one in 1,000 slices.")
    return rate


def candidates(alert: Alert) -> Iterator[dict[str, object]]:
    """The same alert at other levels, each with `clear` in the same proportion to `raise`."""
    kind = alert.subject.kind
    for level in LEVELS[kind]:
        high = float(f"{level if kind == 'probability' else level * (abs(alert.raise_at) or 1):.3g}")
        low = float(f"{high * alert.clear_at / alert.raise_at:.3g}") if alert.raise_at > 0 else high
        yield {"when": alert.when, "raise": high, "clear": low, "hold": alert.hold}


class Events(NamedTuple):
    """[events], in rows, which go on past the end of a history."""

    owners: Ints
    onsets: Ints
    ends: Ints


class AlertScorer:
    def __init__(self, alert: Alert, histories: Histories, truth: Truth, early: int | None) -> None:
        self._histories, self._ages, subject = histories, histories.ages, alert.subject
        forecast = subject.forecast
        self._horizon = int(max(alert.raise_at, 0) if subject.kind == "life" else (forecast and forecast.slices) or 0)
        self.window = self._horizon + (max(self._horizon, LEAST_EARLY) if early is None else early)
        self._wait = truth.wait(forecast.variable, forecast.states or subject.states) if forecast else None
        # Nothing says when a surprise is right, so each one counts against a budget.
        self.can_budget = self._wait is not None or forecast is None
        self._events = self._find_events(self._wait) if self._wait else None

    def _find_events(self, wait: Wait) -> Events:
        inside, last = wait.until == 0, wait.watched == 0
        onsets = np.flatnonzero(self._rising(inside))
        ends = np.flatnonzero(inside & (last | ~np.roll(inside, -1)))
        # One that came after the history stopped counts if the alert should have been firing by then.
        due = np.flatnonzero(last & ~inside & (wait.until <= self._horizon))
        onsets, ends = np.r_[onsets, due + wait.until[due].astype(int)], np.r_[ends, due]
        return Events(self._histories.owners[ends], onsets, ends)

    def _rising(self, flags: Flags) -> Flags:
        return np.where(self._ages == 0, flags, flags & ~np.roll(flags, 1))

    def score(self, firing: Flags) -> Scores:
        firings = np.flatnonzero(self._rising(firing))
        found: Scores = {"firings": len(firings), "flaps": self._flaps(firing, firings)}
        if self._wait is None or self._events is None:
            return found
        right = self._wait.within(self.window)
        true, false = int((right[firings] == 1).sum()), int((right[firings] == 0).sum())
        leads = self.leads(firing)
        return found | {
            "false_alarms": false,
            "precision": true / (true + false) if true + false else None,
            "events": len(self._events.onsets),
            "recall": len(leads) / len(self._events.onsets) if len(self._events.onsets) else None,
            "lead_time": float(np.median(leads)) if len(leads) else None,
            "false_share": float(firing[right == 0].mean()) if (right == 0).any() else None,
        }

    def _flaps(self, firing: Flags, firings: Ints) -> int:
        """Firings that come soon after the alert was last firing."""
        before = np.r_[0, firing.cumsum()]
        return int((before[firings] > before[firings - np.minimum(self._ages[firings], self.window)]).sum())

    def leads(self, firing: Flags) -> Floats:
        """For each event that was caught: the slices from the firing that caught it to its onset."""
        if self._events is None or not firing.any():
            return np.zeros(0)
        owners, onsets, ends = self._events
        rows, firings = np.r_[np.flatnonzero(firing), len(firing)], np.flatnonzero(self._rising(firing))
        # A firing for the event before does not catch this one, unless it lasts.
        order = np.argsort(ends)
        free = np.empty_like(ends)
        free[order] = np.r_[0, ends[order][:-1] + 1]
        first = rows[
            np.searchsorted(rows, np.maximum(np.maximum(onsets - self.window, free), self._histories.starts[owners]))
        ]
        begun = firings[np.searchsorted(firings, first, side="right") - 1]
        leads: Floats = (onsets - begun)[first <= ends].astype(float)
        return leads

    def baseline(self) -> Scores | None:
        """An alert at a fixed age: the median age of a first event, less the alert's horizon."""
        if self._wait is None:
            return None
        lives = self._wait.until[self._histories.starts[:-1]]
        if not np.isfinite(lives).any():
            return None
        age = max(int(np.median(lives[np.isfinite(lives)])) - self._horizon, 0)
        return {"age": age, **self.score(self._ages >= age)}


def suggest(tried: list[Scores], allowed: float) -> Scores | None:
    """The loosest level that keeps within the budget, as every stricter one does."""
    within = list(takewhile(lambda each: each["false_alarms" if "events" in each else "firings"] <= allowed, tried))
    return within[-1] if within else None
