"""The times at which slices start."""

from typing import Any

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.config import Time
from streamdbn.durations import SECOND

_UNITS: list[tuple[Any, int]] = [("s", SECOND), ("ms", 1000), ("us", 1)]


def slice_starts(time: Time, slices: Ints) -> Ints:
    """Microseconds since the epoch, or else the steps themselves."""
    return slices * time.slice + time.offset if time.slice else slices


def iso_starts(time: Time, slices: Ints) -> tuple[list[str], Ints]:
    """The start of each distinct slice as ISO 8601, and each slice's place among them.

    Formatting is slow, and most of a batch falls in a few slices. With `step` both are empty.
    """
    if time.slice is None or not len(slices):
        return [], np.zeros(0, np.int64)
    first = int(slices.min())
    last = int(slices.max())
    if last - first < len(slices):
        distinct = np.arange(first, last + 1)
        places = slices - first
    else:
        distinct, places = np.unique(slices, return_inverse=True)
    unit = next(unit for unit, length in _UNITS if time.slice % length == time.offset % length == 0)
    starts = slice_starts(time, distinct).astype("M8[us]")
    return np.datetime_as_string(starts, unit, "UTC").tolist(), places
