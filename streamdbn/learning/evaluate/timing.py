"""How early and how late an alert may answer an event."""

from typing import NamedTuple

from streamdbn.config import Config, Time
from streamdbn.config.alerts import Alert
from streamdbn.durations import format_duration
from streamdbn.learning.evaluate.options import Terms

LEAST_EARLY = 5  # slices
SLICES_TO_REACT = 5  # beyond its `hold`, for which an alert may still be answering an event that is over
MEMORIES_TO_FADE = 3  # by when the highest surprise has fallen to 0.5

_USUAL_LEAD = "3d"
_CLOCK_LEADS = ("1m", "10m", "1h", "8h", "1d", "3d", "7d", "14d", "30d", "90d")
_STEP_LEADS = ("1", "3", "10", "30", "100", "300", "1000")
_MOST_LEADS = 4


class Timing(NamedTuple):
    """In slices."""

    horizon: int  # how far ahead the alert means to look
    window: int  # a firing is true if an event comes within this
    reaction: int  # for how long after an event it may still be answering it
    flapping: int  # a firing so soon after it was last on is a flap
    leads: dict[str, int]  # the notices for which the share of events that had them is given, by their names
    lead: str | None  # the one of them that a verdict rests on


def forecast_timing(alert: Alert, time: Time, terms: Terms) -> Timing:
    horizon = _horizon(alert)
    early = terms.early
    if early is None:
        early = max(horizon, LEAST_EARLY, 2 * (terms.lead or 0) - horizon)
    window = horizon + early
    leads, lead = _leads(horizon, time, terms.lead)
    return Timing(horizon, window, alert.hold + SLICES_TO_REACT, window, leads, lead)


def fault_timing(alert: Alert, config: Config, terms: Terms, usual_wait: int) -> Timing:
    """A label says what is wrong now, so a firing before it is true only if `early` or `lead` says so."""
    window = 2 * (terms.lead or 0) if terms.early is None else terms.early
    reaction = alert.hold + SLICES_TO_REACT
    if alert.subject.kind == "surprise":
        reaction += MEMORIES_TO_FADE * config.surprise.memory
    leads, lead = _leads(0, config.time, terms.lead)
    # `hold` and `memory` count readings.
    return Timing(0, window, reaction * usual_wait, max(window, LEAST_EARLY), leads, lead)


def _horizon(alert: Alert) -> int:
    if alert.subject.kind == "life":
        return int(max(alert.raise_at, 0))
    forecast = alert.subject.forecast
    return int(forecast.slices or 0) if forecast else 0


def _leads(horizon: int, time: Time, asked: int | None) -> tuple[dict[str, int], str | None]:
    """Round notices up to the horizon, and the one that was asked for. Also names the chief one."""
    names = _CLOCK_LEADS if time.slice else _STEP_LEADS
    whole = [name for name in names if time.count_slices("lead", name, round_up=False) > 0]
    usual = {name: time.count_slices("lead", name, round_up=True) for name in whole}
    within = [name for name, slices in usual.items() if slices <= horizon]
    leads = {name: usual[name] for name in within if name in within[-_MOST_LEADS:] or name == _USUAL_LEAD}
    chief = _USUAL_LEAD if _USUAL_LEAD in leads else None
    if asked is not None:
        chief = format_duration(asked * time.slice) if time.slice else str(asked)
        leads[chief] = asked
    return dict(sorted(leads.items(), key=lambda item: item[1])), chief
