"""Finds which sensors show which component's wear, and what else moves them.

A sensor shows a part if it jumps when that part fails and is renewed. A machine's own offset cancels in the jump, and
so does whatever changes slowly, such as the season or the wear of another part.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.learning.history.histories import Histories

_DEVIATIONS_IN_MEDIAN = 1.4826
_SHORTEST_WINDOW = 3  # slices on each side of a renewal
_SURE = 4.5  # standard errors of a jump
_PRECISE = 12.0  # the same, from which a longer window would only blur its size
_LEAST_JUMP = 0.6  # of the spread of such jumps in any slice
_LEAST_SHARE = 0.01  # of a sensor's variance, that a condition must explain to be its parent
_PROMOTED_SHARE = 0.25  # the same, for a column that was not known to be a condition
_MOST_PROMOTED = 4
_IDLE_SPREAD = 0.2  # a sensor that varies so much less than usual in a mode is of a machine that is off
_ROWS_AT_ONCE = 10_000
_FADED = 0.1  # of the jump: where wear is taken to have begun


class Response(NamedTuple):
    """How one sensor reads. There is one mode if no state of the machine matters."""

    level: Floats  # [modes]: with new parts, and every condition at 0
    weights: dict[str, Floats]  # [modes], for each condition that moves it
    scale: Floats  # [modes]: of its noise
    running: NDArray[np.bool_]  # [modes]: whether wear and the machine's offset show
    offsets: Floats  # [histories]: NaN for one with no reading
    wear: dict[str, float]  # what each component that it shows has added by the time that it fails


@dataclass(frozen=True)
class Signs:
    conditions: dict[str, float]  # each with its usual value
    responses: dict[str, Response]
    wear_slices: dict[str, float]  # for each component that shows: from its first sign to its failure

    def sensors_of(self, component: str) -> list[str]:
        return [name for name, response in self.responses.items() if component in response.wear]


def spread_of(values: Floats) -> float:
    """A standard deviation that a few wild values do not move."""
    values = values[~np.isnan(values)]
    if not len(values):
        return 0.0
    return _DEVIATIONS_IN_MEDIAN * float(np.median(np.abs(values - np.median(values)))) or float(values.std())


def means_by(groups: Ints, values: Floats, count: int) -> Floats:
    """NaN for a group with no value."""
    read = ~np.isnan(values)
    sizes = np.bincount(groups[read], minlength=count)
    totals = np.bincount(groups[read], values[read], minlength=count)
    return _means(totals, sizes)


def _means(totals: NDArray[Any], sizes: Ints) -> Floats:
    means: Floats = np.divide(totals, sizes, out=np.full(len(sizes), np.nan), where=sizes > 0)
    return means


class _Regressed(NamedTuple):
    response: Response  # as yet with no wear, and with its level at the fleet's average wear
    residuals: Floats  # [rows]: about the machine's own mean; NaN while it is off, and in the slice of a renewal


class SignFinder:
    """Owns a fleet's readings, with the slices in which its parts were renewed."""

    def __init__(self, histories: Histories, modes: Ints, mode_count: int, horizon: int) -> None:
        self._histories = histories
        self._owners = histories.owners
        self._modes = modes
        self._mode_count = mode_count
        self._rows = np.arange(len(modes))
        self._renewed = np.logical_or.reduce(list(histories.renewals.values()))
        doublings = max(horizon // (2 * _SHORTEST_WINDOW), 1).bit_length()
        self._windows = [_SHORTEST_WINDOW << k for k in range(doublings)]

    def find(self, sensors: Sequence[str], conditions: Sequence[str]) -> Signs:
        """A sensor that shows no wear, and explains much of one that does, becomes a condition too."""
        sensors = [name for name in sensors if self._varies(name)]
        named = [name for name in conditions if self._varies(name)]
        promoted: list[str] = []
        regressed, wear = self._explained(sensors, named)
        # Faint wear may show only once the condition is taken out, so each is tried before it is judged.
        while len(promoted) < _MOST_PROMOTED and (best := self._best_condition(regressed, wear)):
            promoted.append(best)
            regressed, wear = self._explained(sensors, named + promoted)
        used = {name for sensor, each in regressed.items() if wear[sensor] for name in each.response.weights}
        conditions = named + [name for name in promoted if name in used]
        if not used.issuperset(promoted):
            regressed, wear = self._explained(sensors, conditions)
        responses = {name: self._with_wear(each, wear[name]) for name, each in regressed.items()}
        showing = [part for part in self._histories.renewals if any(part in each for each in wear.values())]
        return Signs(
            {name: self._usual(name) for name in conditions},
            responses,
            {part: self._wear_slices(part, regressed, wear) for part in showing},
        )

    def _explained(
        self, sensors: Sequence[str], conditions: Sequence[str]
    ) -> tuple[dict[str, _Regressed], dict[str, dict[str, float]]]:
        inputs = {name: self._input(name) for name in conditions}
        regressed = {name: self._regressed(name, inputs) for name in sensors if name not in inputs}
        return regressed, {name: self._wear_in(each.residuals) for name, each in regressed.items()}

    def _varies(self, name: str) -> bool:
        return spread_of(self._histories.columns[name]) > 0

    def _usual(self, name: str) -> float:
        return float(np.nanmedian(self._histories.columns[name]))

    def _input(self, name: str) -> Floats:
        return self._histories.held(self._histories.columns[name], self._usual(name))

    def _machine_means(self, values: Floats) -> Floats:
        return means_by(self._owners, values, len(self._histories.entities))

    def _regressed(self, name: str, inputs: dict[str, Floats]) -> _Regressed:
        readings = np.where(self._renewed, np.nan, self._histories.columns[name])
        read = ~np.isnan(readings)
        by_mode = [np.where(self._modes == mode, readings, np.nan) for mode in range(self._mode_count)]
        spreads = np.array(list(map(spread_of, by_mode)))
        running = spreads >= _IDLE_SPREAD * spreads.max()
        weights: dict[str, Floats] = {}
        for mode, own in enumerate(by_mode):
            for condition, weight in self._weights(own, inputs).items():
                weights.setdefault(condition, np.zeros(self._mode_count))[mode] = weight
        for condition, in_modes in weights.items():
            readings = readings - in_modes[self._modes] * inputs[condition]
        level = means_by(self._modes, readings, self._mode_count)
        level[np.isnan(level)] = readings[read].mean() if read.any() else 0.0
        readings = readings - level[self._modes]
        residuals = np.where(running[self._modes], readings, np.nan)
        offsets = self._machine_means(residuals)
        scale = self._noise(readings, floor=1e-3 * spread_of(self._histories.columns[name]))
        return _Regressed(Response(level, weights, scale, running, offsets, {}), residuals - offsets[self._owners])

    def _weights(self, readings: Floats, inputs: dict[str, Floats]) -> dict[str, float]:
        """By least squares within each machine, of the conditions that matter."""
        read = ~np.isnan(readings)
        if not inputs or read.sum() <= 10 * len(inputs):
            return {}
        target = self._centred(readings)[read]
        target = target.clip(*np.quantile(target, [0.001, 0.999]))
        design = np.column_stack([self._centred(np.where(read, each, np.nan))[read] for each in inputs.values()])
        weights = np.linalg.lstsq(design, target)[0]
        left = np.var(target - design @ weights)
        matter = weights**2 * design.var(axis=0) > max(_LEAST_SHARE, _SURE**2 / len(target)) * left
        weights = np.linalg.lstsq(design[:, matter], target)[0]
        names = [name for name, kept in zip(inputs, matter, strict=True) if kept]
        return dict(zip(names, weights.tolist(), strict=True))

    def _centred(self, values: Floats) -> Floats:
        return values - self._machine_means(values).take(self._owners)

    def _noise(self, readings: Floats, floor: float) -> Floats:
        """[modes]: from changes over a few slices, in which wear and offsets play little part."""
        lag = _SHORTEST_WINDOW
        scale = np.empty(self._mode_count)
        for mode in range(self._mode_count):
            own = readings[(self._modes == mode) & ~np.isnan(readings)]
            scale[mode] = spread_of(own[lag:] - own[:-lag]) / np.sqrt(2) if len(own) > 2 * lag else spread_of(readings)
        return np.maximum(scale, floor)

    def _window_means(self, residuals: Floats, starts: Ints, ends: Ints) -> Floats:
        """[rows]: each window is cut to its row's history."""
        bounds = self._histories.starts
        starts = starts.clip(bounds[self._owners], bounds[self._owners + 1])
        ends = ends.clip(bounds[self._owners], bounds[self._owners + 1])
        totals = np.r_[0, np.nancumsum(residuals)]
        counts = np.r_[0, np.cumsum(~np.isnan(residuals))]
        return _means(totals[ends] - totals[starts], counts[ends] - counts[starts])

    def _after(self, residuals: Floats, window: int) -> Floats:
        """[rows]: the level after a renewal in the next row. If no reading follows, the machine's mean stands in."""
        return np.nan_to_num(self._window_means(residuals, self._rows + 2, self._rows + 2 + window))

    def _wear_in(self, residuals: Floats) -> dict[str, float]:
        found: dict[str, float] = {}
        certainty: dict[str, float] = {}
        for window in self._windows:
            before = self._window_means(residuals, self._rows + 1 - window, self._rows + 1)
            jumps = before - self._after(residuals, window)
            usual = spread_of(jumps)
            if not usual:
                continue
            # The steady wear of another part makes a small jump in every slice.
            jumps -= np.nanmedian(jumps)
            for component in self._histories.renewals:
                own = jumps[self._lone_failures(component, window)]
                own = np.sort(own[~np.isnan(own)])
                if not len(own):
                    continue
                trimmed = own[len(own) // 10 : len(own) - len(own) // 10]
                size = float(trimmed.mean())
                errors = abs(size) * np.sqrt(len(own)) / max(usual, trimmed.std())
                best = certainty.get(component, _SURE)
                if errors > best and best < _PRECISE and abs(size) > _LEAST_JUMP * usual:
                    found[component] = size
                    certainty[component] = errors
        return found

    def _lone_failures(self, component: str, window: int) -> Ints:
        """The last rows of its failed lives. Those near another part's renewal are left out, unless most are."""
        failures = np.flatnonzero(self._histories.failures[component])
        others = np.flatnonzero(self._renewed & ~self._histories.renewals[component])
        others = np.union1d(others, self._shared_renewals(component))
        near = np.searchsorted(others, failures + window + 2) > np.searchsorted(others, failures - window)
        return failures if near.sum() > 2 * len(failures) / 3 else failures[~near]

    def _shared_renewals(self, component: str) -> Ints:
        renewals = self._histories.renewals
        return np.flatnonzero(renewals[component] & (np.sum(list(renewals.values()), axis=0) > 1))

    def _best_condition(self, regressed: dict[str, _Regressed], wear: dict[str, dict[str, float]]) -> str | None:
        """Of the sensors that show no wear, the one that explains most of the others, if it explains much of one."""
        if not regressed:
            return None
        shares = _shared_variances([each.residuals for each in regressed.values()])
        np.fill_diagonal(shares, 0)
        shows_wear = np.array([bool(wear[name]) for name in regressed])
        merits = np.where(~shows_wear & (shares.max(axis=1) >= _PROMOTED_SHARE), shares.sum(axis=1), 0)
        return list(regressed)[merits.argmax()] if merits.any() else None

    def _with_wear(self, regressed: _Regressed, wear: dict[str, float]) -> Response:
        """Moves its level to where it reads just after each of those parts is renewed."""
        response = regressed.response
        after = self._after(regressed.residuals, self._windows[0])
        shift = sum(float(after[self._histories.failures[component]].mean()) for component in wear)
        return response._replace(level=response.level + shift * response.running, wear=wear)

    def _wear_slices(self, part: str, regressed: dict[str, _Regressed], wear: dict[str, dict[str, float]]) -> float:
        """The length of a straight ramp with the area of the average run-up to a failure."""
        sensors = [name for name in regressed if part in wear[name]]
        name = max(sensors, key=lambda each: abs(wear[each][part]) / regressed[each].response.scale.max())
        shares = regressed[name].residuals / wear[name][part]
        after = self._after(shares, self._windows[0])
        starts, failed = self._histories.lives(part)
        runs = [
            shares[start:end][::-1] - after[end - 1]
            for start, end in zip(starts[:-1][failed], starts[1:][failed], strict=True)
        ]
        slices_left = np.concatenate([np.arange(len(run)) for run in runs])
        usual_length = int(np.quantile(list(map(len, runs)), 0.7))
        profile = means_by(slices_left, np.concatenate(runs), slices_left.max() + 1)[:usual_length]
        profile = profile[~np.isnan(profile)]
        # The start of the run-up is where the sum of what stands above `_FADED` is greatest.
        length = 1 + int(np.argmax(np.cumsum(profile - _FADED))) if len(profile) else 0
        return max(2 * float(profile[:length].sum()), 2.0)


def _shared_variances(residuals: list[Floats]) -> Floats:
    """[sensors, sensors]: the squared correlation of each pair, over the rows in which both were read."""
    products = np.zeros((len(residuals), len(residuals)))
    squares = np.zeros_like(products)  # of the first of each pair
    for start in range(0, len(residuals[0]), _ROWS_AT_ONCE):
        block = np.array([each[start : start + _ROWS_AT_ONCE] for each in residuals])
        read = ~np.isnan(block)
        block[~read] = 0
        products += block @ block.T
        squares += block**2 @ read.T.astype(float)
    scales = squares * squares.T
    shares: Floats = np.divide(products**2, scales, out=np.zeros_like(scales), where=scales > 0)
    return shares
