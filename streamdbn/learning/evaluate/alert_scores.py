"""Scores alerts, and finds the levels that keep within a budget of false alarms.

An *event* is a stretch of slices in the states that an alert is about. It may lie beyond the end of its history. A
slice is *healthy* if no event is under way or comes within the alert's window. A *firing* is the slice in which the
alert comes on.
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
SLICES_TO_REACT = 5  # beyond its `hold`, for which an alert may still be answering an event that is over
MOST_HEALTHY_SHARE = 0.1  # a level that is on for longer has few firings only because it seldom clears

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
    """The same alert at other levels, each with `clear` in the same proportion to `raise`. One on a value has none."""
    kind = alert.subject.kind
    unit = 1 if kind == "probability" else abs(alert.raise_at) or 1
    for level in LEVELS.get(kind, ()):
        raise_at = _rounded(level * unit)
        clear_at = _rounded(raise_at * alert.clear_at / alert.raise_at) if alert.raise_at > 0 else raise_at
        yield {"when": alert.when, "raise": raise_at, "clear": clear_at, "hold": alert.hold}


def _rounded(level: float) -> float:
    return float(f"{level:.3g}")


class Events(NamedTuple):
    """Each field is [events], in order of time, and holds rows."""

    onsets: Ints  # counted on past the end of its history, for an event that came after that
    ends: Ints  # the last row of the event, or of its history
    openings: Ints  # the first row of its window, which reaches into no earlier event or history


class Responses(NamedTuple):
    """What an alert did about each event."""

    caught: Flags
    leads: Floats  # slices from the event's own firing to its onset; NaN if it had none


class AlertScorer:
    """Owns one alert's events and healthy slices, and scores any record of when it was on against them.

    `on` is always [rows]: whether the alert was firing after each slice.
    """

    def __init__(self, alert: Alert, histories: Histories, truth: Truth, early: int | None) -> None:
        self._histories = histories
        self._ages = histories.ages
        self._owners = histories.owners
        self._reaction = alert.hold + SLICES_TO_REACT
        self._horizon = _horizon(alert)
        if early is None:
            early = max(self._horizon, LEAST_EARLY)
        self.window = self._horizon + early
        forecast = alert.subject.forecast
        self._wait = truth.wait(forecast, alert.subject.states) if forecast else None
        self._events = self._find_events(self._wait) if self._wait else None
        # Nothing says when a surprise is right, so each one counts against a budget.
        self.can_budget = self._wait is not None or forecast is None

    def _find_events(self, wait: Wait) -> Events:
        inside = wait.until == 0
        last = wait.watched == 0
        # One that came after the history stopped counts if the alert should have been firing by then.
        due = last & ~inside & (wait.until <= self._horizon)
        firsts = np.flatnonzero(self._rising(inside) | due)
        onsets = firsts + wait.until[firsts].astype(int)
        ends = np.flatnonzero((inside & (last | ~np.roll(inside, -1))) | due)
        after_previous = np.r_[0, ends + 1][:-1]
        history_starts = self._histories.starts[self._owners[ends]]
        openings = np.maximum.reduce([onsets - self.window, after_previous, history_starts])
        return Events(onsets, ends, openings)

    def _rising(self, flags: Flags) -> Flags:
        return np.where(self._ages == 0, flags, flags & ~np.roll(flags, 1))

    def _lately(self, flags: Flags, slices: int) -> Flags:
        """Whether a flag was set in so many slices before each, within its history."""
        counts = np.r_[0, flags.cumsum()]
        rows = np.arange(len(flags))
        found: Flags = counts[rows] > counts[rows - np.minimum(self._ages, slices)]
        return found

    def score(self, on: Flags) -> Scores:
        firings = self._rising(on)
        found: Scores = {"firings": int(firings.sum()), "flaps": int((firings & self._lately(on, self.window)).sum())}
        if self._wait is None or self._events is None:
            return found | {"firing_share": float(on.mean())}
        near_event = self._wait.within(self.window)
        healthy = near_event == 0
        true = self._count_warned(self._events, firings & (near_event == 1))
        false = self._count_false_alarms(self._wait, on, healthy)
        events = len(self._events.onsets)
        responses = self._responses(self._events, on)
        leads = self.leads(on)
        return found | {
            "false_alarms": false,
            "undecided": int((firings & np.isnan(near_event)).sum()),
            # With no healthy slice, no alert could have been wrong.
            "precision": true / (true + false) if true + false and healthy.any() else None,
            "events": events,
            "recall": float(responses.caught.mean()) if events else None,
            "already_on": int((responses.caught & np.isnan(responses.leads)).sum()),
            "lead_time": float(np.median(leads)) if len(leads) else None,
            "false_share": float(on[healthy].mean()) if healthy.any() else None,
        }

    def _count_warned(self, events: Events, true_firings: Flags) -> int:
        """An event counts once, however often the alert fires for it."""
        rows = np.flatnonzero(true_firings)
        events_before = np.searchsorted(events.ends, rows)
        return len(np.unique(np.c_[self._owners[rows], events_before], axis=0))

    def _count_false_alarms(self, wait: Wait, on: Flags, healthy: Flags) -> int:
        """Each stretch of healthy slices with the alert on, unless it is only clearing after an event."""
        wrong = on & healthy
        stretches = self._rising(wrong).cumsum()
        clearing = self._lately(wait.until == 0, self._reaction) & ~self._rising(on)
        return len(np.unique(stretches[wrong & ~clearing]))

    def _responses(self, events: Events, on: Flags) -> Responses:
        """Being still on, from an earlier event or from a false alarm, catches an event but is no warning of it."""
        rising = self._rising(on)
        on_during = _first_from(on, np.minimum(events.onsets, events.ends)) <= events.ends
        firings = _first_from(rising, events.openings)
        # A firing just after a missed event is a late answer to that one, and no warning of the next.
        history_ends = self._histories.starts[self._owners[events.ends] + 1] - 1
        next_onsets = np.r_[events.onsets, len(on)][1:]
        latest = np.minimum.reduce([events.ends + self._reaction, history_ends, next_onsets - 1])
        belated = ~on_during & (firings > events.ends) & (firings <= latest)
        rising[firings[belated]] = False
        firings = np.where(belated, firings, _first_from(rising, events.openings))
        in_time = firings <= events.ends
        return Responses(in_time | on_during, np.where(in_time | belated, events.onsets - firings, np.nan))

    def leads(self, on: Flags) -> Floats:
        """Of the events that had a firing of their own."""
        if self._events is None:
            return np.zeros(0)
        leads = self._responses(self._events, on).leads
        return leads.compress(~np.isnan(leads))

    def baseline(self) -> Scores | None:
        """An alert at a fixed age: the median age of a first event, less the alert's horizon."""
        if self._wait is None:
            return None
        lives = self._wait.until[self._histories.starts[:-1]]
        lives = lives[np.isfinite(lives)]
        if not len(lives):
            return None
        age = max(int(np.median(lives)) - self._horizon, 0)
        return {"age": age, **self.score(self._ages >= age)}


def _horizon(alert: Alert) -> int:
    """How many slices ahead the alert means to look."""
    if alert.subject.kind == "life":
        return int(max(alert.raise_at, 0))
    forecast = alert.subject.forecast
    return int(forecast.slices or 0) if forecast else 0


def _first_from(flags: Flags, rows: Ints) -> Ints:
    """The first flagged row at or after each of `rows`, or the number of rows if there is none."""
    flagged = np.r_[np.flatnonzero(flags), len(flags)]
    found: Ints = flagged[np.searchsorted(flagged, rows)]
    return found


def suggest(tried: list[Scores], allowed: float) -> Scores | None:
    """The loosest level that keeps within the budget and does not stay on, as every stricter one does."""

    def acceptable(level: Scores) -> bool:
        if "events" in level:
            return bool(level["false_alarms"] <= allowed and (level["false_share"] or 0) <= MOST_HEALTHY_SHARE)
        return bool(level["firings"] <= allowed and level["firing_share"] <= MOST_HEALTHY_SHARE)

    within = list(takewhile(acceptable, tried))
    return within[-1] if within else None
