"""Counts of slices in the units that a reader thinks in."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamdbn.durations import DAY, SECOND

MONTH = 30 * DAY
_STEPS_IN_RATE = 1000

# From the longest, in microseconds
_UNITS = {"day": DAY, "hour": 3600 * SECOND, "minute": 60 * SECOND, "second": SECOND}


class Unit(NamedTuple):
    name: str  # in the singular
    slices: float  # in one of it

    @property
    def plural(self) -> str:
        return f"{self.name}s"


def figure(number: float) -> str:
    """Three significant digits, or all of a longer whole number's, and never an exponent."""
    if abs(number) >= 100:
        return f"{number:,.0f}"
    return np.format_float_positional(number + 0.0, precision=3, fractional=False, trim="-")


@dataclass(frozen=True)
class Units:
    """Owns the length of a slice. Where time is a count of steps, everything stays in slices."""

    slice: int | None  # microseconds

    def unit(self, slices: float) -> Unit:
        """The longest of which so many slices are at least two, or which is no longer than a slice."""
        if self.slice is None:
            return Unit("slice", 1)
        longest = max(abs(slices) * self.slice / 2, self.slice)
        name = next((name for name, length in _UNITS.items() if length <= longest), "second")
        return Unit(name, _UNITS[name] / self.slice)

    def duration(self, slices: float) -> str:
        """Such as `36 hours` or `2.5 days`."""
        unit = self.unit(slices)
        count = figure(slices / unit.slices)
        return f"{count} {unit.name if count in ('1', '-1') else unit.plural}"

    @property
    def period(self) -> Unit:
        """What a rate of alarms is counted over."""
        if self.slice is None:
            return Unit(f"{_STEPS_IN_RATE:,} slices", _STEPS_IN_RATE)
        return Unit("machine-month", MONTH / self.slice)

    def rate(self, count: float, slices: float) -> float | None:
        """For each `period`, of what happened `count` times in so many slices."""
        return count * self.period.slices / slices if slices else None
