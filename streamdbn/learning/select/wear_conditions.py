"""Finds how a machine is being run, so that a change of load is not taken for wear."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.learning.history.histories import Histories
from streamdbn.learning.select.choices import Kind
from streamdbn.learning.select.telemetry import Telemetry

_MOST_CELLS = 64  # combinations of the conditions' states
_MOST_BANDS = 16
_MOST_ROWS = 50_000  # that the choice looks at
_FEWEST_IN_BAND = 0.005  # share of the readings
_GAP_IN_WIDTHS = 3  # bands lie at least this many of their own widths apart
_STAGES_OF_LIFE = 10
_MOST_BY_AGE = 0.05  # share of a column's variance; beyond it, the column is a symptom and no condition
_LEAST_EXPLAINED = 0.1  # share of the variance of some sensor
_LEAST_NEW = 0.01  # share of a column's variance that the conditions chosen before it must leave
_TIE = 0.01  # a column that explains nearly as much as a later one is taken first
_NOTHING_LEFT = 1e-12  # share of a sensor's variance


@dataclass(frozen=True)
class Condition:
    """A regime if it has states, and otherwise a covariate."""

    name: str
    readings: Floats  # [rows]: of a regime, its states' indices
    states: tuple[str, ...] = ()
    bins: tuple[float, ...] = ()  # where the states are bands of a number

    @property
    def usual(self) -> float:
        read = self.readings[~np.isnan(self.readings)]
        return float(np.bincount(read.astype(int)).argmax() if self.states else np.median(read))


@dataclass(frozen=True)
class Conditions:
    """Owns the chosen conditions, and what the sensors read under them."""

    regimes: list[Condition]
    covariates: list[Condition]
    cells: Ints  # [rows]: the combination of the regimes' states
    slices: Ints  # [*regimes' states]: how many the history has of each combination
    means: dict[str, Floats]  # [*regimes' states], where every covariate is 0
    slopes: dict[str, Floats]  # [covariates]
    residuals: dict[str, Floats]  # [rows]: of each sensor that the conditions do not wholly determine

    @property
    def all(self) -> list[Condition]:
        return [*self.regimes, *self.covariates]


def find_conditions(telemetry: Telemetry) -> Conditions:
    """Takes the column that explains most of the sensors' variance, and so on while one explains any."""
    histories = telemetry.histories
    columns = histories.columns
    sensors = [name for name in telemetry.names(Kind.CONTINUOUS, Kind.COARSE) if name in columns]
    rows = np.arange(0, len(histories.numbers), -(-len(histories.numbers) // _MOST_ROWS))
    stages = histories.ages * _STAGES_OF_LIFE // histories.lengths[histories.owners]
    waiting = _candidates(telemetry)
    held = {each.name: histories.held(each.readings, each.usual) for each in waiting}
    chosen: list[Condition] = []

    def variances(conditions: list[Condition]) -> dict[str, float]:
        design = _design(conditions, held, rows)
        return {name: _variance_left(design, columns[name][rows]) for name in sensors}

    while waiting:
        known = _design(chosen, held, rows)
        waiting = [each for each in waiting if _variance_left(known, columns[each.name][rows]) > _LEAST_NEW]
        waiting = [each for each in waiting if not _is_symptom(each, known, columns[each.name][rows], stages[rows])]
        before = variances(chosen)
        gains = [_gain(before, variances([*chosen, each]), each.name) for each in waiting]
        if not any(gains):
            break
        chosen.append(next(each for each, gain in zip(waiting, gains, strict=True) if gain >= (1 - _TIE) * max(gains)))
        sensors = [name for name in sensors if name != chosen[-1].name]
        cells = np.prod([len(each.states) or 1 for each in chosen])
        waiting = [each for each in waiting if each.name != chosen[-1].name and cells * len(each.states) <= _MOST_CELLS]
    return _regressed(chosen, held, histories, sensors)


def _candidates(telemetry: Telemetry) -> list[Condition]:
    """Those that the survey marked come first."""
    columns = telemetry.histories.columns
    found = []
    for kinds in ([Kind.STATE], [Kind.CONDITION], [Kind.COARSE, Kind.CONTINUOUS]):
        for name in filter(columns.__contains__, telemetry.names(*kinds)):
            column = telemetry.columns[name]
            if column.kind is Kind.STATE:
                found.append(Condition(name, np.where(columns[name] >= 0, columns[name], np.nan), column.states))
            elif banded := _in_bands(name, columns[name]):
                found.append(banded)
            elif column.kind is Kind.CONDITION:
                found.append(Condition(name, columns[name]))
    return [each for each in found if len(each.states) <= _MOST_CELLS and not np.isnan(each.readings).all()]


def _in_bands(name: str, readings: Floats) -> Condition | None:
    """Where the readings fall into a few narrow bands, as those of a set point do."""
    read = np.sort(readings[~np.isnan(readings)])
    if len(read) < 2:
        return None
    # A stray reading between two bands must not join them, so each gap is measured across several readings.
    kept = read[:: max(int(_FEWEST_IN_BAND * len(read)), 1)][1:]
    gaps = np.diff(kept)
    widest = np.argsort(-gaps, kind="stable")[: min(_MOST_BANDS - 1, np.count_nonzero(gaps))]
    for count in range(len(widest), 0, -1):
        bands = [band for band in np.split(kept, np.sort(widest[:count]) + 1) if len(band) > 1]
        apart = [later[0] - earlier[-1] for earlier, later in pairwise(bands)]
        covered = sum(map(len, bands)) >= len(kept) - _MOST_BANDS // 2
        if apart and covered and min(apart) > _GAP_IN_WIDTHS * max(np.ptp(band) for band in bands):
            decimals = 1 - int(np.floor(np.log10(min(apart))))
            bins = tuple(round(float(band[-1] + gap / 2), decimals) for band, gap in zip(bands, apart, strict=False))
            states = tuple(f"{round(float(np.median(band)), decimals) + 0:.15g}" for band in bands)
            codes = np.where(np.isnan(readings), np.nan, np.searchsorted(bins, readings, side="right"))
            return Condition(name, codes, states, bins)
    return None


def _is_symptom(candidate: Condition, known: Floats, readings: Floats, stages: Ints) -> bool:
    """A warning lamp or a coarse sensor explains other sensors too, but only because it shows the wear.

    `known` is the design of the conditions chosen so far, which may hide that.
    """
    read = ~np.isnan(readings)
    if not read.any():
        return True
    signs = [readings[read]]
    if candidate.states and not candidate.bins:
        signs = [(readings[read] == state).astype(float) for state in range(len(candidate.states))]
    counts = np.maximum(np.bincount(stages[read]), 1)
    for sign in signs:
        _, residuals = _least_squares(known[read], sign)
        by_stage = np.bincount(stages[read], residuals) / counts
        if np.var(by_stage[stages[read]]) > _MOST_BY_AGE * np.var(residuals):
            return True
    return False


def _design(conditions: list[Condition], held: dict[str, Floats], rows: Ints) -> Floats:
    """[rows, terms]: a constant, each regime's states but its first, and the covariates."""
    terms = [np.ones(len(rows))]
    for each in conditions:
        values = held[each.name][rows]
        if each.states:
            terms += [(values == state).astype(float) for state in range(1, len(each.states))]
        else:
            terms.append(values - each.usual)
    return np.column_stack(terms)


def _least_squares(design: Floats, readings: Floats) -> tuple[Floats, Floats]:
    """The coefficients, and the residuals where there is a reading. Wild readings are drawn in first."""
    read = ~np.isnan(readings)
    if not read.any():
        return np.zeros(design.shape[1]), np.zeros(0)
    values = readings[read].clip(*np.quantile(readings[read], [0.002, 0.998]))
    centre = values.mean()
    known = design[read]
    coefficients = np.linalg.lstsq(known.T @ known, known.T @ (values - centre))[0]
    coefficients[0] += centre
    return coefficients, values - known @ coefficients


def _variance_left(design: Floats, readings: Floats) -> float:
    """As a share of the readings' own."""
    _, residuals = _least_squares(design, readings)
    whole = float(np.nanvar(readings)) if len(residuals) else 0.0
    return max(float(residuals.var()) / whole, _NOTHING_LEFT) if whole else _NOTHING_LEFT


def _gain(before: dict[str, float], after: dict[str, float], own: str) -> float:
    """The shares of their variance that the sensors lose, summed over those that lose much."""
    explained = [1 - after[name] / before[name] for name in before if name != own and before[name] > 1e-4]
    return sum(share for share in explained if share > _LEAST_EXPLAINED)


def _regressed(
    chosen: list[Condition], held: dict[str, Floats], histories: Histories, sensors: list[str]
) -> Conditions:
    regimes = [each for each in chosen if each.states]
    covariates = [each for each in chosen if not each.states]
    rows = np.arange(len(histories.numbers))
    design = _design([*regimes, *covariates], held, rows)
    shape = tuple(len(each.states) for each in regimes)
    cells = np.zeros(len(rows), int)
    for each in regimes:
        cells = cells * len(each.states) + held[each.name].astype(int)
    count = int(np.prod(shape))
    every_cell = dict(zip((each.name for each in regimes), np.indices(shape, float).reshape(-1, count), strict=True))
    by_cell = _design(regimes, every_cell, np.arange(count))
    found = Conditions(regimes, covariates, cells, np.bincount(cells, minlength=count).reshape(shape), {}, {}, {})
    for name in sensors:
        readings = histories.columns[name]
        coefficients, _ = _least_squares(design, readings)
        slopes = coefficients[by_cell.shape[1] :]
        level = readings - design[:, by_cell.shape[1] :] @ slopes
        # A combination that the history lacks has the sum of its states' effects.
        means = by_cell @ coefficients[: by_cell.shape[1]]
        read = ~np.isnan(level)
        for cell in np.unique(cells[read]):
            means[cell] = np.median(level[read & (cells == cell)])
        residuals = level - means[cells]
        if read.any() and np.quantile(np.abs(residuals[read]), 0.99) > 1e-9 * np.abs(readings[read]).mean():
            found.means[name] = (means - slopes @ [each.usual for each in covariates]).reshape(shape)
            found.slopes[name] = slopes
            found.residuals[name] = residuals
    return found
