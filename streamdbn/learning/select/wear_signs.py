"""Finds the sensors that show wear, in what the operating conditions leave of their readings."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, stats

from streamdbn.arrays import Floats
from streamdbn.learning.history.histories import Histories
from streamdbn.learning.select.wear_conditions import Conditions

_WILD = 5  # deviations of the noise from the median of five readings
_MANY_WILD = 0.002  # share of the readings
_MOST_SWINGS = 3
_LEAST_SWING = 0.3  # by which an eigenvalue of the noise's correlation passes what chance gives
_WINDOWS = (0.02, 0.15)  # shares of a life, at its two ends, that are compared
_FEWEST_IN_WINDOW = 3
_BY_CHANCE = 0.01  # that any sensor seems to show wear when none does
_LEAST_GROWTH = 6  # of the mean square of a change over a life, against that over its first third
_FAINTEST = 0.1  # of the change in the clearest sensor
_MOST_WORN = 24


@dataclass(frozen=True)
class Signs:
    """Owns the readings that the wear's curves are fitted to."""

    names: list[str]
    noise: Floats  # [sensors]: its standard deviation, in the sensor's units
    values: Floats  # [rows, sensors]: in units of the noise, with wild and missing readings replaced
    heavy_tailed: NDArray[np.bool_]  # [sensors]
    swings: int  # in how many ways the sensors move together from one slice to the next
    whitener: Floats  # [sensors, sensors]: what takes those out of `values`
    worn: NDArray[np.bool_]  # [sensors]: whether it shows wear


def find_signs(conditions: Conditions, histories: Histories) -> Signs:
    residuals = conditions.residuals
    owners = histories.owners
    noises = {name: _noise(values, owners) for name, values in residuals.items()}
    names = [name for name, noise in noises.items() if noise]
    values = np.zeros((len(owners), len(names)))
    heavy_tailed = np.zeros(len(names), bool)
    for column, name in enumerate(names):
        wild = 0
        for first, end in zip(histories.starts[:-1], histories.starts[1:], strict=True):
            values[first:end, column], count = _cleaned(residuals[name][first:end] / noises[name])
            wild += count
        heavy_tailed[column] = wild > _MANY_WILD * np.count_nonzero(~np.isnan(residuals[name]))
    # Wear may show more under one condition than another, which would pass for a swing.
    alike = (np.diff(owners) == 0) & (np.diff(conditions.cells) == 0)
    swings, whitener = _swings(np.diff(values, axis=0)[alike])
    strengths = _strengths(values, histories)
    if swings:
        strengths = np.maximum(strengths, _strengths(values @ whitener, histories))
    worn = strengths > _FAINTEST * strengths.max(initial=0)
    worn[np.argsort(-strengths)[_MOST_WORN:]] = False
    return Signs(names, np.array([noises[name] for name in names]), values, heavy_tailed, swings, whitener, worn)


def _noise(values: Floats, owners: NDArray[np.int64]) -> float:
    """From the steps between readings, which wear hardly touches. It is 0 if the sensor never moves within a life."""
    read = ~np.isnan(values)
    steps = np.abs(np.diff(values[read])[np.diff(owners[read]) == 0])
    if not steps.any():
        return 0.0
    usual = np.quantile(steps, 0.75) or np.median(steps[steps > 0])
    return float(np.sqrt(np.mean(steps[steps <= 4 * usual] ** 2) / 2))


def _cleaned(values: Floats) -> tuple[Floats, int]:
    """Of one history. Also counts the wild readings."""
    rows = np.flatnonzero(~np.isnan(values))
    if not len(rows):
        return np.zeros(len(values)), 0
    usual = ndimage.median_filter(values[rows], 5, mode="mirror")
    wild = np.abs(values[rows] - usual) > _WILD
    return np.interp(np.arange(len(values)), rows, np.where(wild, usual, values[rows])), int(wild.sum())


def _swings(steps: Floats) -> tuple[int, Floats]:
    """A load that no column names moves many sensors at once."""
    slices, sensors = steps.shape
    if sensors < 2 or not slices:
        return 0, np.eye(sensors)
    sizes = np.maximum(np.sqrt(np.mean(steps**2, axis=0)), 1e-9)
    variances, directions = np.linalg.eigh((steps / sizes).T @ (steps / sizes) / slices)
    by_chance = (1 + np.sqrt(1.5 * sensors / slices)) ** 2
    swings = min(int(np.sum(variances > by_chance + _LEAST_SWING)), _MOST_SWINGS)
    if not swings:
        return 0, np.eye(sensors)
    return swings, (directions / np.sqrt(np.maximum(variances, 1e-4))) @ directions.T


def _strengths(values: Floats, histories: Histories) -> Floats:
    """[sensors]: how far each moves over a life, or 0 if that may be chance.

    A sensor shows wear if it ends up on the same side in most lives, or if it ends up far off, on either side.
    """
    lives = np.split(values, histories.starts[1:-1])
    risk = _BY_CHANCE / max(2 * len(_WINDOWS) * values.shape[1], 1)
    strengths = np.zeros(values.shape[1])
    for share in _WINDOWS:
        changes = []
        early_changes = []
        for life in lives:
            width = max(min(_FEWEST_IN_WINDOW, len(life) // 3), int(share * len(life)), 1)
            start = life[:width].mean(axis=0)
            changes.append(life[-width:].mean(axis=0) - start)
            early_changes.append(life[max(len(life) // 3, width) :][:width].mean(axis=0) - start)
        count = len(lives)
        size = np.mean(np.square(changes), axis=0)
        error = np.std(changes, axis=0, ddof=1) / np.sqrt(count)
        one_way = np.abs(np.mean(changes, axis=0)) > stats.t.isf(risk / 2, count - 1) * error
        growth = max(_LEAST_GROWTH, stats.f.isf(risk, count, count))
        far = size > growth * np.mean(np.square(early_changes), axis=0)
        strengths = np.maximum(strengths, np.sqrt(size) * (one_way | far))
    return strengths
