"""Finds whether machines switch between operating modes, such as off and on, and which column tells."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.errors import EvidenceError, shown
from streamdbn.learning.history.histories import Histories
from streamdbn.learning.select.choices import Kind
from streamdbn.learning.select.lagged import centred
from streamdbn.learning.select.telemetry import Telemetry

_MOST_LEVELS = 6
_APART = 8.0  # two levels are this many of their standard deviations apart
_LEAST_SHARE = 0.02  # of the readings, in one level
_FEWEST_VISITS = 4  # A few stretches at another level are more likely faults.
_LONE_SHARE = 0.15  # in a level that no other sensor shows
_LEAST_GAIN = 0.05  # in another sensor's log likelihood for each slice
_MOST_ROWS = 50_000
_SPANS = 10  # of the history, which go to the two folds in turn
_FEWEST_FOR_GAIN = 20  # readings


@dataclass(frozen=True)
class Modes:
    column: str  # which tells the mode
    states: tuple[str, ...]
    bins: tuple[float, ...]  # the readings between the states; none if the column holds the states themselves
    rows: Ints  # the mode of each, which is held where the column has no reading

    @property
    def usual(self) -> int:
        return int(np.bincount(self.rows).argmax())


def find_modes(telemetry: Telemetry, sensors: list[str], asked: str | None) -> Modes | None:
    """The modes that explain the sensors best, among those that machines keep coming back to."""
    names = [asked] if asked else telemetry.names(Kind.STATE, Kind.CONDITION, Kind.CONTINUOUS)
    found = list(filter(None, (_modes_in(telemetry, name) for name in names)))
    if asked:
        if not found:
            raise EvidenceError(
                f"--mode: the readings of {shown(asked)} do not fall into separate levels. Name a column of states, "
                f"or make it an operating condition with --kind {asked}=condition."
            )
        return found[0]
    stride = -(-len(telemetry.histories.numbers) // _MOST_ROWS)
    samples = {name: _Sample(telemetry.histories, name, stride) for name in sensors} if found else {}
    # Where a machine stops, most of its sensors tell the very same modes.
    gains_by_rows: dict[bytes, dict[str, float]] = {}
    best = None
    best_merit = (False, 0.0)
    for modes in found:
        rows = modes.rows[::stride]
        if rows.tobytes() not in gains_by_rows:
            gains_by_rows[rows.tobytes()] = {name: sample.gain(rows) for name, sample in samples.items()}
        gains = gains_by_rows[rows.tobytes()]
        shown_elsewhere = any(gain > _LEAST_GAIN for name, gain in gains.items() if name != modes.column)
        common = bool(modes.bins) and np.bincount(modes.rows).min() >= _LONE_SHARE * len(modes.rows)
        reported = telemetry.columns[modes.column].kind == Kind.STATE
        recurs = reported or _visits(modes, telemetry.histories).min() >= _FEWEST_VISITS
        # A column of states that does about as well as a sensor's levels is the plainer guide.
        merit = (True, sum(gains.values()) * (1.2 if reported else 1.0))
        if recurs and (shown_elsewhere or common) and merit > best_merit:
            best = modes
            best_merit = merit
    return best


def _modes_in(telemetry: Telemetry, name: str) -> Modes | None:
    readings = telemetry.histories.columns[name]
    states = telemetry.columns[name].states
    bins: tuple[float, ...] = ()
    if not states:
        values = readings[~np.isnan(readings)]
        values = np.sort(values[:: -(-len(values) // _MOST_ROWS)])
        bins = tuple(_gaps(values, _LEAST_SHARE * len(values)))
        if not 0 < len(bins) < _MOST_LEVELS:
            return None
        states = _level_names(values, bins)
        readings = np.where(np.isnan(readings), np.nan, np.searchsorted(bins, readings, side="right"))
    usual = np.bincount(readings[readings >= 0].astype(int)).argmax()
    return Modes(name, states, bins, telemetry.histories.held(readings, float(usual)).astype(np.int64))


def _gaps(values: Floats, fewest: float) -> Iterator[float]:
    """The middles of the empty stretches that part sorted readings into levels."""
    fewest = max(int(fewest), 5)
    if len(values) < 2 * fewest:
        return
    # A few readings on the way from one level to the next do not fill a gap.
    stray = max(1, fewest // 4)
    starts = np.arange(fewest - 1, len(values) - fewest - stray + 1)
    if not len(starts):
        return
    at = int(starts[(values[starts + stray] - values[starts]).argmax()])
    below = values[: at + 1]
    above = values[at + stray :]
    width = above[0] - below[-1]
    # Beside the gap, readings must lie far more thickly than in it.
    spread_below = below[-1] - below[-min(len(below), 4 * fewest) // 2]
    spread_above = above[min(len(above), 4 * fewest) // 2] - above[0]
    least_step = np.diff(np.unique(values)).min(initial=np.inf)
    if width <= min(spread_below, spread_above) * _APART / 2 or width <= max(spread_below, spread_above) / 2:
        return
    if width <= 2.5 * least_step and len(np.unique(values)) > 2:
        return
    yield from _gaps(below, fewest)
    yield float(f"{below[-1] + width / 2:.{_digits(below[-1], width)}g}")
    yield from _gaps(above, fewest)


def _digits(value: float, width: float) -> int:
    """Enough to stay within a gap of that width."""
    return 2 + int(np.log10(1 + abs(value) / width))


def _level_names(values: Floats, bins: tuple[float, ...]) -> tuple[str, ...]:
    lowest = np.median(values[values < bins[0]])
    rests = bool(abs(lowest) < 0.2 * bins[0])
    count = len(bins) + 1 - rests
    names = {1: ["on"], 2: ["low", "high"], 3: ["low", "middle", "high"]}.get(count)
    return tuple(["off"] * int(rests) + (names or [f"level{k + 1}" for k in range(count)]))


def _visits(modes: Modes, histories: Histories) -> Ints:
    """How often each mode is entered within a history."""
    entered = (np.diff(modes.rows) != 0) & (np.diff(histories.owners) == 0)
    return np.bincount(modes.rows[1:][entered], minlength=len(modes.states))


class _Sample:
    """Owns every so many of one sensor's readings, each less its machine's mean, in two folds."""

    def __init__(self, histories: Histories, name: str, stride: int) -> None:
        values = histories.columns[name][::stride]
        self._read = ~np.isnan(values)
        self._values = centred(values[self._read], histories.owners[::stride][self._read])
        count = len(self._values)
        self._folds = np.arange(count) * _SPANS // max(count, 1) % 2

    def gain(self, modes: Ints) -> float:
        """In the held-out log likelihood for each slice, from a mean for each mode."""
        values = self._values
        if len(values) < _FEWEST_FOR_GAIN or not values.any():
            return 0.0
        cells = 2 * modes[self._read] + self._folds
        size = 2 * (modes.max() + 1)
        means = np.bincount(cells, values, size) / np.maximum(np.bincount(cells, None, size), 1)
        other_fold_means = means.reshape(-1, 2)[:, ::-1].ravel()
        before = np.mean(values**2)
        after = np.mean((values - other_fold_means[cells]) ** 2)
        return float(np.log(before / max(after, 1e-6 * before)) / 2)
