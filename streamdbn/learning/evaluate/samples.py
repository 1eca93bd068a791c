"""What the plots need beyond the scores."""

from typing import NamedTuple

from streamdbn.arrays import Floats, Ints
from streamdbn.config import Time
from streamdbn.learning.history.histories import Flags, Histories


class LifeSamples(NamedTuple):
    said: Floats  # [rows, (mean, p05, p50, p95)]
    happened: Floats  # [rows]
    marked: Ints  # the rows to plot one by one


class AlertSamples(NamedTuple):
    on: Flags  # [rows]
    leads: Floats  # [events that had a firing of their own]
    surprise: Floats | None  # [rows], if that is what it watches
    raise_at: float


class Timeline(NamedTuple):
    """Whose the rows are, and when."""

    time: Time
    histories: Histories
    scored: Flags  # [rows]
    faults: Floats | None  # [rows]
