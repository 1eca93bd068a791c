"""A density's arrays as a model file has them: one number, or nested over the discrete parents."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.model.schema import SHARED
from streamdbn.model.tables import Axis, read_array, require


class Parameter(NamedTuple):
    key: str
    lowest: float
    highest: float
    stand_in: float  # until it is learned

    def read(self, nested: object, axes: Sequence[Axis], place: str) -> Floats:
        if np.isscalar(nested):
            axes = []
        numbers = read_array(nested, axes, place)
        allowed = (self.lowest <= numbers) & (numbers <= self.highest)
        require(allowed, numbers, axes, place, f"Write a number from {self.lowest:g} to {self.highest:g}.")
        return numbers


MEAN = Parameter("mean", -limits.PARAMETER, limits.PARAMETER, stand_in=0)
# The stand-in is so wide that every reading has a likelihood under it.
SCALE = Parameter("scale", 1 / limits.PARAMETER, limits.PARAMETER, stand_in=limits.PARAMETER)


def is_shared(nested: object) -> bool:
    return isinstance(nested, str) and nested == SHARED


def compact(numbers: Floats) -> Any:
    """One number if all are alike, or else nested lists."""
    return float(numbers.flat[0]) if np.ptp(numbers) == 0 else numbers.tolist()
