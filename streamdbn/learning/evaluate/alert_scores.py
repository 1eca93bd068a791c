"""Scores an alert by when it was on.

An *event* is a stretch of slices in the states that an alert is about. It may lie beyond the end of its life. A
slice is *healthy* if no event is under way or comes within the alert's window. A *firing* is the slice in which the
alert comes on. `on` is always [rows]: whether the alert was firing after each slice.
"""

from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.config import Config
from streamdbn.config.alerts import Alert
from streamdbn.learning.evaluate.comparison import Measure
from streamdbn.learning.evaluate.options import Terms
from streamdbn.learning.evaluate.rows import Spans, first_from
from streamdbn.learning.evaluate.scope import Scope
from streamdbn.learning.evaluate.scores import Scores
from streamdbn.learning.evaluate.timing import Timing, fault_timing, forecast_timing
from streamdbn.learning.evaluate.truth import Truth, Wait
from streamdbn.learning.history.histories import Flags
from streamdbn.learning.reports.units import Units

_ALWAYS_ON = "an alert that is always on"


class Events(NamedTuple):
    """Each field is [events], in order of time. The first three hold rows."""

    onsets: Ints  # counted on past the end of its life, for an event that came after that
    ends: Ints  # the last row of the event, or of its life
    openings: Ints  # the first row of its window, which reaches into no earlier event or life
    scored: Flags


class Responses(NamedTuple):
    """What an alert did about each event."""

    caught: Flags
    leads: Floats  # slices from the event's own firing to its onset; NaN if it had none
    notice: Floats  # slices to its onset from when the alert was first on in its window; NaN if it never was


class Baseline(NamedTuple):
    """An alert that needs no model."""

    description: Scores
    on: Flags


class FiringCounter:
    """Scores an alert for which nothing says when it should fire. `exposure` is the slices that a rate is over."""

    def __init__(self, timing: Timing, histories: Spans, scope: Scope, units: Units) -> None:
        self.timing = timing
        self.exposure = scope.in_service
        self.is_fair = False  # whether the truth has both events and health, so that neither silence nor noise can win
        self._histories = histories
        self._scope = scope
        self._units = units

    def description(self) -> Scores:
        """What holds for every record of the alert."""
        return {"window": self.timing.window, "lead": self.timing.lead, "exposure": int(self.exposure.sum())}

    def score(self, on: Flags) -> Scores:
        found = self._count_firings(on)
        share = float(on[self._scope.scored].mean())
        return found | {"firing_share": share, "firing_rate": self._rate(found["firings"])}

    def _firings(self, on: Flags) -> Flags:
        return self._histories.rising(on) & self._scope.scored

    def _count_firings(self, on: Flags) -> Scores:
        firings = self._firings(on)
        flaps = firings & self._histories.lately(on, self.timing.flapping)
        return {"firings": int(firings.sum()), "flaps": int(flaps.sum())}

    def _rate(self, count: int) -> float | None:
        return self._units.rate(count, int(self.exposure.sum()))

    def measures(self, on: Flags) -> list[Measure]:
        """The first is the one that a verdict rests on."""
        return []

    def leads(self, on: Flags) -> Floats:
        """Of the events that had a firing of their own."""
        return np.zeros(0)

    def baseline(self) -> Baseline | None:
        return None


class EventScorer(FiringCounter):
    """Owns one alert's events and healthy slices, and scores any record of when it was on against them."""

    def __init__(self, timing: Timing, wait: Wait, histories: Spans, scope: Scope, units: Units) -> None:
        super().__init__(timing, histories, scope, units)
        self._wait = wait
        self._lives = wait.lives
        # A part is renewed in the slice in which the old one failed, which is just after that one's last row.
        self._renewed = (wait.lives.ages == 0) & (histories.ages > 0)
        self._lag = 1 if wait.component else 0
        self._near_event = wait.within(timing.window)
        self._healthy = (self._near_event == 0) & ~self._renewed & scope.scored
        self._events = self._find_events()
        self.is_fair = bool(self._events.scored.any() and self._healthy.any())

    def description(self) -> Scores:
        return super().description() | {"of_failures": self._wait.is_failure, "component": self._wait.component}

    def _find_events(self) -> Events:
        lives = self._lives
        until = self._wait.until
        inside = until == 0
        # One that came after the readings stopped counts if the alert should have been firing by then.
        due = (lives.left == 0) & ~inside & (until <= self.timing.horizon)
        firsts = np.flatnonzero(lives.rising(inside) | due)
        onsets = firsts + until[firsts].astype(int)
        ends = np.flatnonzero(lives.falling(inside) | due)
        after_previous = np.r_[0, ends + 1][:-1]
        openings = np.maximum.reduce([onsets - self.timing.window, after_previous, lives.firsts[lives.owners[ends]]])
        return Events(onsets, ends, openings, self._scope.scored[firsts])

    def score(self, on: Flags) -> Scores:
        firings = self._firings(on)
        # A firing in the slice of a renewal came of the old part's last readings.
        outcomes = np.where(self._renewed, np.roll(self._near_event, 1), self._near_event)
        true_firings = firings & (outcomes == 1)
        undecided = firings & np.isnan(outcomes)
        answered = self._count_answered(true_firings & ~self._renewed)
        false_alarms = int(self._false_alarms(on).sum())
        scored = self._events.scored
        responses = self._responses(on)
        leads = self.leads(on)
        warned = int(self._warned(responses)[scored].sum())
        events = int(scored.sum())
        return self._count_firings(on) | {
            "true_firings": int(true_firings.sum()),
            "early_firings": int(self._early(on).sum()),
            "undecided": int(undecided.sum()),
            "false_alarms": false_alarms,
            "false_alarm_rate": self._rate(false_alarms),
            # With no healthy slice, no alert could have been wrong.
            "precision": _share(answered, answered + false_alarms) if self._healthy.any() else None,
            "events": events,
            "recall": _mean(responses.caught[scored]),
            "warned": {name: _mean(responses.notice[scored] >= lead) for name, lead in self.timing.leads.items()},
            "event_f1": _share(2 * warned, warned + events + false_alarms),
            "already_on": int((responses.caught & np.isnan(responses.leads))[scored].sum()),
            "lead_time": float(np.median(leads)) if len(leads) else None,
            "false_share": _mean(on[self._healthy]),
        }

    def _count_answered(self, true_firings: Flags) -> int:
        """An event counts once, however often the alert fires for it."""
        rows = np.flatnonzero(true_firings)
        events_before = np.searchsorted(self._events.ends, rows)
        return len(np.unique(np.c_[self._lives.owners[rows], events_before], axis=0))

    def _early(self, on: Flags) -> Flags:
        """The firings that came before an event's window, and stayed on into it."""
        firings = np.flatnonzero(self._firings(on) & self._healthy)
        until = self._wait.until[firings]
        duration = first_from(self._lives.falling(on), firings) - firings
        return self._marked(firings[duration >= until - self.timing.window])

    def _false_alarms(self, on: Flags) -> Flags:
        """One row of each healthy stretch in which the alert is on, unless it is only clearing after an event."""
        histories = self._histories
        wrong = on & self._healthy
        over = (self._wait.until == 0) | self._renewed
        clearing = histories.lately(over, self.timing.reaction) & ~histories.rising(on)
        rows = np.flatnonzero(wrong & ~clearing)
        stretches = histories.rising(wrong).cumsum()[rows]
        return self._marked(rows[np.diff(stretches, prepend=0) > 0])

    def _responses(self, on: Flags) -> Responses:
        """Being still on, from an earlier event or from a false alarm, catches an event but gives no lead time."""
        events = self._events
        lives = self._lives
        rising = self._histories.rising(on) & ~self._renewed
        on_during = first_from(on, np.minimum(events.onsets, events.ends)) <= events.ends
        firings = first_from(rising, events.openings)
        # A firing just after a missed event is a late answer to that one, and no warning of the next.
        next_onsets = np.r_[events.onsets, len(on)][1:]
        life_ends = lives.lasts[lives.owners[events.ends]]
        latest = np.minimum.reduce([events.ends + self.timing.reaction, life_ends, next_onsets - 1])
        belated = ~on_during & (firings > events.ends) & (firings <= latest)
        rising[firings[belated]] = False
        firings = np.where(belated, firings, first_from(rising, events.openings))
        in_time = firings <= events.ends
        caught = in_time | on_during
        moments = events.onsets + self._lag
        return Responses(
            caught,
            leads=np.where(in_time | belated, moments - firings, np.nan),
            notice=np.where(caught, moments - first_from(on, events.openings), np.nan),
        )

    def _warned(self, responses: Responses) -> Flags:
        """Whether each event was answered as it should be."""
        if self.timing.lead is None:
            return responses.caught & ~np.isnan(responses.leads)
        return responses.notice >= self.timing.leads[self.timing.lead]

    def _marked(self, rows: Ints) -> Flags:
        flags = np.zeros(len(self._healthy), bool)
        flags[rows] = True
        return flags

    def measures(self, on: Flags) -> list[Measure]:
        totals = self._scope.totals
        ends = self._events.ends
        scored = self._events.scored
        events = totals(self._marked(ends[scored]))
        warned = totals(self._marked(ends[scored & self._warned(self._responses(on))]))
        false_alarms = totals(self._false_alarms(on))
        periods = totals(self.exposure) / self._units.period.slices
        rate = Measure("false_alarm_rate", false_alarms, periods, higher_is_better=False)
        if not scored.any():
            return [rate]
        return [
            Measure("event_f1", 2 * warned, warned + events + false_alarms, higher_is_better=True),
            Measure("warned", warned, events, higher_is_better=True),
            rate,
        ]

    def leads(self, on: Flags) -> Floats:
        leads = self._responses(on).leads
        return leads.compress(self._events.scored & ~np.isnan(leads))

    def baseline(self) -> Baseline | None:
        """An alert at a fixed age: the median age of a first event, less the alert's horizon."""
        lengths = self._wait.until[self._lives.firsts]
        lengths = lengths[np.isfinite(lengths)]
        if not len(lengths):
            return None
        age = max(int(np.median(lengths)) - self.timing.horizon, 0)
        name = f"an alert at the age of {self._units.duration(age)}" if age else _ALWAYS_ON
        return Baseline({"name": name, "age": age}, self._lives.ages >= age)


class FaultScorer(EventScorer):
    """Scores an alert against a column of labels: by its events, and slice by slice with no point adjustment."""

    def __init__(self, timing: Timing, wait: Wait, faults: Floats, scope: Scope, units: Units) -> None:
        super().__init__(timing, wait, wait.lives, scope, units)
        # A labelled history may be half faults, in which there can be no false alarm.
        self.exposure = scope.in_service & self._healthy
        self._faulty = (faults == 1) & scope.scored
        self._sound = (faults == 0) & scope.scored
        self.is_fair = bool(self._faulty.any() and self._sound.any())

    def score(self, on: Flags) -> Scores:
        faulty = int(self._faulty.sum())
        hits = int(on[self._faulty].sum())
        alarms = hits + int(on[self._sound].sum())
        return super().score(on) | {
            "faulty_slices": faulty,
            "healthy_slices": int(self._sound.sum()),
            "f1": 2 * hits / (faulty + alarms) if faulty else None,
            "detected": _share(hits, faulty),
            "false_share": _mean(on[self._sound]),
        }

    def measures(self, on: Flags) -> list[Measure]:
        totals = self._scope.totals
        faulty = totals(self._faulty)
        hits = totals(on & self._faulty)
        wrong = totals(on & self._sound)
        f1 = Measure("f1", 2 * hits, faulty + hits + wrong, higher_is_better=True)
        detected = Measure("detected", hits, faulty, higher_is_better=True)
        false_share = Measure("false_share", wrong, totals(self._sound), higher_is_better=False)
        return [f1, detected, false_share] if faulty.any() else [false_share]

    def baseline(self) -> Baseline | None:
        """Of all answers that ignore the readings and the time, it has the highest F1."""
        if not self.is_fair:
            return None
        return Baseline({"name": _ALWAYS_ON, "age": 0}, np.ones(len(self._faulty), bool))


def scorer_for(alert: Alert, config: Config, truth: Truth, scope: Scope, terms: Terms) -> FiringCounter:
    """An alert is judged by what it is about. Failing that, it is judged by the column of labels."""
    units = Units(config.time.slice)
    timing = forecast_timing(alert, config.time, terms)
    forecast = alert.subject.forecast
    if forecast and (wait := truth.wait(forecast, alert.subject.states)):
        return EventScorer(timing, wait, truth.histories, scope, units)
    if truth.faults is not None and (wait := truth.wait_for_fault()):
        return FaultScorer(fault_timing(alert, config, terms, scope.usual_wait), wait, truth.faults, scope, units)
    return FiringCounter(timing, truth.histories, scope, units)


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _mean(flags: Flags) -> float | None:
    return _share(int(flags.sum()), len(flags))
