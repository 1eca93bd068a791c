"""The two records by which a density and compiled code talk: its constants, and its sufficient statistics."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from streamdbn.arrays import Floats


class DensityFamily(IntEnum):
    GAUSSIAN = 0
    STUDENT_T = 1


# One density, for one state of its axes. A reading's *distance* is (reading - mean) * inverse_width.
DENSITY = np.dtype(
    [
        ("family", np.int64),
        ("mean", np.float64),
        ("inverse_width", np.float64),
        ("log2_peak", np.float64),
        ("tail_power", np.float64),  # Student-t: the density falls as (1 + distance**2) ** -tail_power
        ("peak_precision", np.float64),  # Student-t: the precision of a reading at the mean
    ],
    align=True,
)
DENSITY_FLOATS = DENSITY.itemsize // 8

# Sums over readings, for one state of the axes. Here w is the probability of that state, d is the reading less the
# mean, and u is the reading's *precision*: how much the family lets it count, which for a Gaussian is 1.
MOMENTS = np.dtype(
    [
        ("readings", np.float64),  # w
        ("precision", np.float64),  # w u; Student-t only
        ("first", np.float64),  # w u d
        ("second", np.float64),  # w u d d
        ("tails", np.float64),  # w (ln u - u); only where the degrees of freedom are learned
    ],
    align=True,
)
MOMENTS_FLOATS = MOMENTS.itemsize // 8


def pack(family: DensityFamily, mean: Floats, **fields: ArrayLike) -> Floats:
    """[*axes, DENSITY_FLOATS]: the records as floats, so that they can lie among a tape's other constants."""
    records = np.zeros((*mean.shape, 1), DENSITY)
    for name, values in {"family": family, "mean": mean, **fields}.items():
        records[name][..., 0] = values
    return records.view(np.float64)


def moments_of(statistics: Floats) -> dict[str, Floats]:
    """[*axes, MOMENTS_FLOATS] to an array [*axes] for each field."""
    return {name: statistics[..., k] for k, name in enumerate(MOMENTS.names or ())}
