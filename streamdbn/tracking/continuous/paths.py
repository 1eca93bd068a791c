"""A fixed sample of the noise that a continuous variable will gather. It is the same for every entity."""

from enum import IntEnum

import numpy as np

from streamdbn.arrays import Floats, Ints

PATHS = 512
# A stride is at most 1/16 of the way so far, and is simulated in up to 16 steps.
STRIDES_IN_OCTAVE = 16
_STEPS_IN_STRIDE = 16


class Part(IntEnum):
    """What is kept of each path in each stride."""

    END = 0
    PEAK = 1
    PEAK_PLACE = 2  # as a share of the stride


def stride_ends(slices: int) -> Ints:
    """From 0, up to `slices` at most. The strides' lengths are powers of 2."""
    ends = [0]
    while ends[-1] <= slices:
        ends.append(ends[-1] + (1 << max((ends[-1] // STRIDES_IN_OCTAVE).bit_length() - 1, 0)))
    return np.array(ends[:-1], np.int64)


def draws(size: int) -> Floats:
    """[size, PATHS] standard normals, for the uncertainty of the present."""
    return _balanced(np.random.default_rng(0), size)


def _balanced(random: np.random.Generator, size: int) -> Floats:
    """Each draw comes with its opposite, and each row has a variance of exactly 1."""
    half = random.standard_normal((size, PATHS // 2))
    half /= np.sqrt((half**2).mean(axis=1, keepdims=True))
    return np.hstack([half, -half])


def _root(covariance: Floats) -> Floats:
    """Taken of the correlations, so that a node in small units keeps its noise."""
    sds = np.sqrt(covariance.diagonal())
    units = np.where(sds > 0, sds, 1)
    values, vectors = np.linalg.eigh(covariance / np.outer(units, units))
    root: Floats = sds[:, None] * vectors[:, values > 0] * np.sqrt(values[values > 0])
    return root


def noise_paths(matrix: Floats, noise: Floats, own: int, sign: int, ends: Ints) -> Floats:
    """[strides, parts, PATHS] of `sign` times z[own], where z starts at 0 and in each slice becomes `matrix` z plus
    noise of that covariance."""
    random = np.random.default_rng(1)
    state = np.zeros((len(matrix), PATHS))
    root = _root(noise)
    step = 1  # the slices that `matrix` and `noise` cover
    paths = np.zeros((len(ends) - 1, len(Part), PATHS))
    for kept, length in zip(paths, np.diff(ends).tolist(), strict=True):
        if length > step * _STEPS_IN_STRIDE:
            noise = noise + matrix @ noise @ matrix.T
            matrix = matrix @ matrix
            root = _root(noise)
            step *= 2
        values = np.empty((length // step, PATHS))
        for row in values:
            state = matrix @ state + root @ _balanced(random, root.shape[1])
            row[:] = sign * state[own]
        kept[Part.END] = values[-1]
        kept[Part.PEAK] = values.max(axis=0)
        kept[Part.PEAK_PLACE] = (1 + values.argmax(axis=0)) / len(values)
    return paths
