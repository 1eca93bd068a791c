"""The times at which slices start."""

from functools import lru_cache
from typing import Any

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.config import Time
from streamdbn.durations import SECOND

_UNITS: list[tuple[Any, int]] = [("s", SECOND), ("ms", 1000), ("us", 1)]
_MOST_REMEMBERED = 64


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
    if last - first < min(len(slices), _MOST_REMEMBERED):
        return _remembered(time.slice, time.offset, first, last), slices - first
    if last - first < len(slices):
        return _formatted(time.slice, time.offset, np.arange(first, last + 1)), slices - first
    distinct, places = np.unique(slices, return_inverse=True)
    return _formatted(time.slice, time.offset, distinct), places


@lru_cache(16)
def _remembered(length: int, offset: int, first: int, last: int) -> list[str]:
    """A live stream asks for the same few slices again and again."""
    return _formatted(length, offset, np.arange(first, last + 1))


def _formatted(length: int, offset: int, slices: Ints) -> list[str]:
    unit = next(unit for unit, step in _UNITS if length % step == offset % step == 0)
    starts: list[str] = np.datetime_as_string((slices * length + offset).astype("M8[us]"), unit, "UTC").tolist()
    return starts
