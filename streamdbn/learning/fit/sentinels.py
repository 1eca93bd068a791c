"""Finds the readings that mean "no reading", such as -9999, before EM can give them a state.

A *spike* is an exact value that repeats far from all other readings. A real state has noise, so it makes no spike,
unless the machine rests on one value. A spike is a sentinel unless the history shows that it is such a state.
"""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.errors import listed
from streamdbn.learning.history.histories import Histories
from streamdbn.model import Role, Variable
from streamdbn.model.outline import Outline

Mask = NDArray[np.bool_]

_FEWEST_REPEATS = 3  # an error code needs only 2
_FEWEST_LEVELS = 8  # with fewer distinct values, a sensor shows no noise to measure a distance by
_MOST_NEIGHBOURS = 0.02  # for each reading of a spike
_TAIL = 0.25  # of a spike's distance: in a heavy tail, readings lie about this thinly
_GIVEN_SCALES = 5  # a value this near a mean that the user wrote is expected
_IN_RUNS = 0.25  # from 0, for a value that comes at random, to 1, for one that never stops
_RARE = 0.1  # share of the readings
_COMMON = 0.25
_INTEGER_LIMITS = {2**bits - less for bits in (7, 8, 15, 16, 31, 32) for less in (0, 1, 2)}


def is_error_code(value: float) -> bool:
    """Whether it is written as devices write them: -9999, 999.9, 8888, 65535, -3276.8."""
    digits = f"{abs(value):.10g}" if value.is_integer() else f"{abs(value):.7g}".replace(".", "")
    if abs(value) < 99 or not digits.isdecimal():
        return False
    return int(digits) in _INTEGER_LIMITS or bool(re.fullmatch(r"9{2,}8?|8{3,}|7{4,}", digits))


def _readings_near(levels: Floats, counts: Ints, radius: Floats | float) -> Ints:
    """For each level, the counts of the other levels within the radius."""
    totals = np.r_[0, counts.cumsum()]
    first = np.searchsorted(levels, levels - radius, side="left")
    end = np.searchsorted(levels, levels + radius, side="right")
    near: Ints = totals[end] - totals[first] - counts
    return near


def spikes(readings: Floats) -> list[float]:
    levels, counts = np.unique(readings[~np.isnan(readings)], return_counts=True)
    coded = np.zeros(len(levels), bool)
    coded[counts > 1] = [is_error_code(level) for level in levels[counts > 1].tolist()]
    plain = levels[~coded]
    if len(plain) < _FEWEST_LEVELS:
        largest = np.abs(plain).max(initial=0)
        return [level for level in levels[coded].tolist() if 0 < 2 * largest < abs(level)]
    # Each level counts once here, so that no spike moves the measure however common it is.
    lower, centre, upper = np.quantile(plain, [0.25, 0.5, 0.75])
    radius = 2 * (upper - lower)
    distances = np.abs(levels - centre)
    allowed = _MOST_NEIGHBOURS * counts
    found = (coded | (counts >= _FEWEST_REPEATS)) & (distances > radius)
    # Error codes may lie side by side, as 32766 and 32767 do.
    found &= _readings_near(levels, counts * ~coded, radius) <= allowed
    found &= _readings_near(levels, counts * ~found, _TAIL * distances) <= allowed
    return list(levels[found].tolist())


class Sentinels:
    """Judges each spike of each continuous sensor. `histories` must hold single readings, and no means of several."""

    def __init__(self, outline: Outline, histories: Histories) -> None:
        self._outline = outline
        self._histories = histories
        variables = outline.model.variables.values()
        sensors = [v for v in variables if not v.discrete and v.name in histories.columns]
        self._spikes = {sensor.name: spikes(histories.columns[sensor.name]) for sensor in sensors}
        self.missing: dict[str, list[float]] = {}  # the sentinels
        self._kept: list[str] = []  # the other spikes, each with the reason
        for sensor in sensors:
            for value in self._spikes[sensor.name]:
                self._judge(sensor, value)

    def _judge(self, sensor: Variable, value: float) -> None:
        entry = self._outline.file.variables[sensor.name]
        has_none = "missing" in entry.model_fields_set and not entry.missing
        if has_none or self._is_expected(sensor, value):
            return
        if reason := self._why_real(sensor, value):
            self._kept.append(f"{value:.10g} of {sensor.name} ({reason})")
        else:
            self.missing.setdefault(sensor.name, []).append(value)

    def _is_expected(self, sensor: Variable, value: float) -> bool:
        """Whether the user's own numbers put a state there."""
        if sensor.feature or any(density.inputs for density in sensor.densities):
            return False
        for age, density in enumerate(sensor.densities):
            unknown = self._outline.unknowns.get((sensor.name, age))
            absent = unknown.absent if unknown else frozenset()
            if "mean" in absent:
                continue
            reach = _TAIL * abs(value) if "scale" in absent else _GIVEN_SCALES * density.scale
            if (np.abs(density.mean - value) <= reach).any():
                return True
        return False

    def _why_real(self, sensor: Variable, value: float) -> str | None:
        readings = self._histories.columns[sensor.name]
        read = ~np.isnan(readings)
        there = readings == value
        if label := self._label(sensor, read, there):
            return f"it is what {label} reads"
        if is_error_code(value):
            return None
        if witness := self._witness(sensor, there):
            return f"{witness} changes with it"
        share = there.sum() / read.sum()
        if share > 0.5:
            return "it is the usual reading"
        # At rest, a machine reads nothing, or less than it does at work.
        usual = np.median(readings[read & ~there])
        resting = min(0, usual) <= value <= max(0, usual)
        if (resting or share >= _COMMON) and self._persistence(read, there) >= _IN_RUNS:
            return "it comes in runs, as when a machine is off"
        if value == 0 and (share >= _RARE or not self._states_last(sensor)):
            return "a machine that is off may read it"
        return None

    def _causes(self, sensor: Variable) -> list[Variable]:
        """The ancestors of the sensor, and of the features that are made from it."""
        model = self._outline.model
        readers = [name for name, variable in model.variables.items() if variable.source == sensor.name]
        names = sorted({name for reader in readers for name in model.ancestors(reader)})
        return [model.variables[name] for name in names if model.variables[name].role is not Role.SENSOR]

    def _states_last(self, sensor: Variable) -> bool:
        """Whether the model has any state that carries over from one slice to the next."""
        distributions = (each for cause in self._causes(sensor) for each in cause.distributions)
        return any(parent.lag for each in distributions for parent in each.parents)

    def _label(self, sensor: Variable, read: Mask, there: Mask) -> str | None:
        """A labelled state in which the sensor mostly has this value, though elsewhere it mostly has not."""
        for cause in self._causes(sensor):
            if not cause.discrete or cause.name not in self._histories.columns:
                continue
            labels = self._histories.columns[cause.name]
            for state in np.unique(labels[there & (labels >= 0)]):
                inside = read & (labels == state)
                outside = read & ~inside
                mostly = there[inside].sum() > max(inside.sum() / 2, 1)
                if mostly and there[outside].sum() < outside.sum() / 2:
                    return f"{cause.name}={cause.states[int(state)]}"
        return None

    def _witness(self, sensor: Variable, there: Mask) -> str | None:
        """Another sensor that in those slices reads as it hardly does in any other."""
        for name, its_spikes in self._spikes.items():
            readings = self._histories.columns[name]
            ordinary = ~np.isnan(readings) & ~np.isin(readings, its_spikes)
            inside = readings[ordinary & there]
            outside = readings[ordinary & ~there]
            if name != sensor.name and len(inside) >= _FEWEST_REPEATS and len(outside):
                low, high = np.quantile(outside, [0.01, 0.99])
                if not low <= np.median(inside) <= high:
                    return name
        return None

    def _persistence(self, read: Mask, there: Mask) -> float:
        """How much likelier the value is straight after itself than at any time."""
        there = there[read]
        follows = there[:-1] & (np.diff(self._histories.owners[read]) == 0)
        if not follows.any():
            return 0.0
        return float((there[1:][follows].mean() - there.mean()) / (1 - there.mean()))

    def applied(self) -> Outline:
        """The outline, with the sentinels among each sensor's `missing`."""
        return self._outline.with_missing({name: list(map(_as_written, own)) for name, own in self.missing.items()})

    def notes(self) -> Iterator[str]:
        found = [f"{_as_written(value):.10g} of {name}" for name, values in self.missing.items() for value in values]
        if found:
            yield (
                f"These exact values repeat far from all other readings, so they count as no reading and are now in "
                f"`missing`: {listed(found)}. If they are real, give the variable `missing: []` and fit again."
            )
        if self._kept:
            yield (
                f"These exact values repeat far from all other readings, and count as real: {listed(self._kept)}. If "
                "one means that there is no reading, add it to the variable's `missing` and fit again."
            )


def _as_written(value: float) -> float:
    """-999.9 for what a float32 makes of it. `missing` matches both."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return float(str(single)) if float(single) == value and not value.is_integer() else value
