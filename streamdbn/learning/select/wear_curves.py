"""Fits a curve of wear to each life by least squares. That gives EM its rates, and a start close to its end.

In each life the sensors read an *offset*, plus an *amplitude* times a curve that rises to 1 at the failure. Both are
vectors over the sensors, in units of their noise. The curve's *duration* is how many slices the rise takes.
"""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.learning.history.histories import Histories
from streamdbn.learning.select.wear_signs import Signs

_DURATIONS = 32  # that are tried for each life
_MOST_POINTS = 500  # of one life. Beyond that its readings are averaged in blocks.
_MOST_BUILDS = 3
_MOST_MODES = 3
_LIVES_FOR_A_DIRECTION = 8
_POOLED_LIVES = 3  # what the other sensors' offsets count for, in judging one's spread
_LEAST_MODE = 0.003  # share of the amplitudes' sum of squares
_LEAST_OFFSET = 0.05  # variance, in units of the noise's


class Shape(Enum):
    GROWING = "grows by a fixed share in each slice"  # the duration is that in which it grows by a factor of e
    STEADY = "builds up from the first slice"  # the duration is the life
    SUDDEN = "sets in at some point, with no sign before"


_BENDS = {Shape.GROWING: (1.0,), Shape.STEADY: (0.0, -2.0, -1.0, 1.0, 2.0, 3.0), Shape.SUDDEN: (0.0, 2.0)}
_SHARES_OF_LIFE = {
    Shape.GROWING: np.geomspace(0.03, 1, _DURATIONS),
    Shape.STEADY: np.ones(1),
    Shape.SUDDEN: np.geomspace(0.01, 1, 2 * _DURATIONS),
}


class Mode(NamedTuple):
    direction: Floats  # [sensors]
    sizes: Floats  # [lives]: how far along it each one's amplitude is


@dataclass(frozen=True)
class Curves:
    """Owns one shape's curves. The arrays are over all sensors, and are 0 for those that show no wear."""

    shape: Shape
    bend: float  # the curve's slope grows by a factor of e to this power over its duration
    lives: Floats  # [lives]: in slices
    durations: Floats  # [lives]
    offsets: Floats  # [lives, sensors]
    amplitudes: Floats  # [lives, sensors]
    residuals: Floats  # [rows, sensors]
    offset_error: float  # the variance of an offset's estimate

    def modes(self, most: int = _MOST_MODES) -> list[Mode]:
        """The first is the usual amplitude, and the others are ways to depart from it. Their sizes are uncorrelated."""
        usual = self.amplitudes.mean(axis=0)
        along = self.amplitudes @ usual / (usual @ usual)
        scores, sizes, directions = np.linalg.svd(self.amplitudes - np.outer(along, usual), full_matrices=False)
        clear = int(np.sum(sizes**2 > _LEAST_MODE * np.sum(self.amplitudes**2)))
        root = np.sqrt(len(along))
        others = []
        for k in range(min(clear, most - 1, len(along) // _LIVES_FOR_A_DIRECTION)):
            share = scores[:, k] @ along
            along = along - share * scores[:, k]
            others.append(Mode((sizes[k] * directions[k] + share * usual) / root, root * scores[:, k]))
        return [Mode(usual, along), *others]

    def builds(self) -> Floats:
        """[builds, sensors]: the directions in which new machines differ, each as long as a standard deviation."""
        count, sensors = self.offsets.shape
        _, sizes, directions = np.linalg.svd(self.offsets - self.offsets.mean(axis=0), full_matrices=False)
        variances = sizes**2 / (count - 1)
        by_chance = self.offset_error * (1 + np.sqrt(sensors / count)) ** 2
        clear = min(
            np.count_nonzero(variances > 2 * by_chance + _LEAST_OFFSET), _MOST_BUILDS, count // _LIVES_FOR_A_DIRECTION
        )
        return np.asarray(np.sqrt(variances[:clear, None]) * directions[:clear])

    def own_offsets(self, builds: Floats) -> Floats:
        """[sensors]: the standard deviation of what `builds` leave of each sensor's offset, or 0 if that is little."""
        centred = self.offsets - self.offsets.mean(axis=0)
        left = centred - centred @ np.linalg.pinv(builds) @ builds
        squares = np.sum(left**2, axis=0)
        spare = len(left) - 1 - len(builds)
        worn = self.amplitudes.any(axis=0)
        variances = worn * (squares + _POOLED_LIVES * squares[worn].mean() / spare) / (spare + _POOLED_LIVES)
        return np.where(variances > 2 * self.offset_error + _LEAST_OFFSET, np.sqrt(variances), 0)


def fit_curves(shape: Shape, signs: Signs, histories: Histories) -> Curves:
    lives = np.split(signs.values, histories.starts[1:-1])
    # With a swing, a sensor that shows no wear still helps to cancel it.
    weighing = signs.whitener if signs.swings else np.diag(signs.worn.astype(float))
    searches = {bend: [_best_duration(shape, bend, life @ weighing) for life in lives] for bend in _BENDS[shape]}
    bend = max(searches, key=lambda each: sum(explained for _, explained in searches[each]))
    durations = np.array([duration for duration, _ in searches[bend]])
    coefficients = []
    residuals = []
    errors = []
    for life, duration in zip(lives, durations, strict=True):
        curve = _curve(shape, bend, np.arange(len(life))[::-1] / duration)
        design = np.column_stack([np.ones(len(life)), curve])
        solver = np.linalg.pinv(design)
        coefficients.append(solver @ life * signs.worn)
        residuals.append(life - design @ coefficients[-1])
        errors.append(solver[0] @ solver[0])
    offsets, amplitudes = np.swapaxes(coefficients, 0, 1)
    lengths = histories.lengths.astype(float)
    return Curves(
        shape, bend, lengths, durations, offsets, amplitudes, np.concatenate(residuals), float(np.mean(errors))
    )


def _curve(shape: Shape, bend: float, durations_left: Floats) -> Floats:
    if shape is Shape.GROWING:
        return np.exp(-durations_left)
    risen = np.maximum(1 - durations_left, 0)
    return np.asarray(np.expm1(bend * risen) / np.expm1(bend) if bend else risen)


def _best_duration(shape: Shape, bend: float, life: Floats) -> tuple[float, float]:
    """Also gives the sum of squares that its curve explains."""
    block = -(-len(life) // _MOST_POINTS)
    points = len(life) // block
    values = life[len(life) - points * block :].reshape(points, block, -1).mean(axis=1)
    slices_left = block * np.arange(points)[::-1] + (block - 1) / 2
    durations = np.maximum(_SHARES_OF_LIFE[shape] * len(life), 2)
    curves = _curve(shape, bend, slices_left / durations[:, None])
    curves = curves - curves.mean(axis=1, keepdims=True)
    explained = block * np.sum((curves @ values) ** 2, axis=1) / np.maximum(np.sum(curves**2, axis=1), 1e-12)
    return float(durations[explained.argmax()]), float(explained.max())
