"""Gives each column its part in the model of healthy machines."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.errors import EvidenceError, counted, listed
from streamdbn.learning.select.choices import NONE, Choices, Kind, Whose
from streamdbn.learning.select.modes import Modes, find_modes
from streamdbn.learning.select.names import unused_name
from streamdbn.learning.select.telemetry import Telemetry
from streamdbn.learning.select.variation import levels_differ_by, sd_within

FEWEST_READINGS = 30  # of a column
_FEWEST_SLICES = 100
_BASELINE_READINGS = 20
_DIFFERENT = 2.0  # machines' levels are this many of their own standard deviations apart


class Design(NamedTuple):
    """What part each column has."""

    sensors: list[str]  # each may follow those before it, within a slice
    counters: list[str]
    conditions: list[str]
    defaults: dict[str, float]  # of the conditions
    modes: Modes | None
    baseline: int  # readings, or 0 if machines share one level
    taken: Collection[str]  # the names of all the columns
    alike: list[str]  # the sensors in whose level machines do not differ much

    @property
    def columns(self) -> list[str]:
        """Those of numbers that the model reads."""
        return [*self.conditions, *self.sensors, *self.counters]

    def without_conditions(self, idle: list[str], telemetry: Telemetry) -> "Design":
        """A condition that no sensor follows is a sensor itself, unless it is a code."""
        sensors = [name for name in idle if not telemetry.columns[name].coded]
        conditions = [name for name in self.conditions if name not in idle]
        return self._replace(sensors=[*self.sensors, *sensors], conditions=conditions)

    @property
    def covariates(self) -> list[str]:
        """A sensor that is measured from a baseline follows its conditions from theirs, which takes a variable."""
        return [] if self.baseline else self.conditions

    @property
    def regime(self) -> str | None:
        if self.modes is None:
            return None
        if not self.modes.bins:
            return self.modes.column
        return unused_name("mode", self.taken)

    def feature(self, name: str) -> dict[str, Any]:
        if name in self.counters:
            return {"change": True}
        return {"baseline": self.baseline, "trim": True} if self.baseline else {}

    def sections(self) -> dict[str, Any]:
        """Of the config."""
        sections: dict[str, Any] = {"publish": {"variables": [self.regime] if self.regime else [], "expected": True}}
        if self.modes and self.modes.bins:
            sections["input"] = {
                "variables": {self.regime: {"field": self.modes.column, "bins": list(self.modes.bins)}}
            }
        return sections

    def modes_in_words(self) -> str:
        if self.modes is None:
            return "There are no separate operating modes (--mode)."
        parted = f", parted at {listed(f'{edge:g}' for edge in self.modes.bins)}" if self.modes.bins else ""
        return f"The modes are {listed(self.modes.states)}, and {self.modes.column} tells which{parted} (--mode)."


def numbers_in(telemetry: Telemetry, name: str) -> Floats:
    """A column's readings, with codes as the numbers that they are."""
    column = telemetry.columns[name]
    readings = telemetry.histories.columns[name]
    if not column.coded:
        return readings
    codes = np.array([*column.states, "nan"], float)
    return codes.take(np.nan_to_num(readings, nan=-1).astype(int))


def choose_design(telemetry: Telemetry, choices: Choices) -> Design:
    readings = telemetry.histories.columns

    def well_read(names: list[str]) -> list[str]:
        return [name for name in names if np.count_nonzero(~np.isnan(readings[name])) >= FEWEST_READINGS]

    sensors = well_read(telemetry.names(Kind.CONTINUOUS, Kind.COARSE))
    counters = well_read(telemetry.names(Kind.COUNTER))
    measured = sensors or telemetry.names(Kind.CONDITION)
    modes = None if choices.mode == NONE else find_modes(telemetry, measured, choices.mode)
    regime_column = modes.column if modes and not modes.bins else None
    codes = [name for name, column in telemetry.columns.items() if column.coded and name != regime_column]
    conditions = well_read([*telemetry.names(Kind.CONDITION), *codes])
    if not (sensors or counters):
        sensors = conditions
        conditions = []
    if not (sensors or counters):
        raise EvidenceError(
            f"No column can be watched: each of {listed(telemetry.columns, 12)} is constant, holds words, or has "
            f"fewer than {FEWEST_READINGS} readings. Give a history with a sensor whose readings vary."
        )
    alike = [name for name in sensors if _machines_are_alike(telemetry, name)]
    differ = len(alike) < len(sensors) if choices.normal is None else choices.normal == Whose.OWN
    # The first readings of a machine with modes say more about its mode than about the machine.
    baseline = _BASELINE_READINGS if differ and not modes else 0
    _check_length(telemetry, baseline)
    return Design(
        # Those that are often missing make poor parents, so they come last.
        sensors=sorted(sensors, key=lambda name: round(float(np.isnan(readings[name]).mean()), 1)),
        counters=counters,
        conditions=conditions,
        defaults={name: float(np.nanmedian(numbers_in(telemetry, name))) for name in conditions},
        modes=modes,
        baseline=baseline,
        taken=telemetry.columns.keys(),
        alike=alike,
    )


def _machines_are_alike(telemetry: Telemetry, name: str) -> bool:
    readings = numbers_in(telemetry, name)
    owners = telemetry.histories.owners
    return levels_differ_by(readings, owners) <= _DIFFERENT * sd_within(readings, owners)


def _check_length(telemetry: Telemetry, baseline: int) -> None:
    usable = int(np.maximum(telemetry.histories.lengths - baseline, 0).sum())
    if usable < _FEWEST_SLICES:
        after = f" after each machine's first {baseline}" if baseline else ""
        raise EvidenceError(
            f"The history has {counted(usable, 'slice')} with readings{after}, and at least {_FEWEST_SLICES} are "
            "needed to tell what is normal. Give a longer history, or a shorter --slice."
        )
