"""`valid: learn`. A wild reading does a Student-t little harm, but it would stay in a feature's baseline for ever."""

from collections.abc import Iterator

import numpy as np

from streamdbn.errors import listed
from streamdbn.learning.fit.sensors import values_of
from streamdbn.learning.history.histories import Histories, variable_of
from streamdbn.model.outline import Outline

Ranges = dict[str, tuple[float, float]]

_USUAL = (0.02, 0.98)


def learn_ranges(outline: Outline, histories: Histories) -> Ranges:
    """The usual readings, and as far again on each side. A sensor that seldom changes is left unbounded."""
    ranges: Ranges = {}
    for name in outline.unbounded:
        values = values_of(histories, name)
        low, high = np.quantile(values, _USUAL).tolist() if len(values) else (0, 0)
        if high > low:
            decimals = 2 - int(np.floor(np.log10(high - low)))
            ranges[name] = round(2 * low - high, decimals), round(2 * high - low, decimals)
    return ranges


def within(histories: Histories, ranges: Ranges) -> Histories:
    bounded = {key: ranges[variable_of(key)] for key in histories.columns if variable_of(key) in ranges}
    columns = histories.columns
    return histories.updated(
        {
            key: np.where((low <= columns[key]) & (columns[key] <= high), columns[key], np.nan)
            for key, (low, high) in bounded.items()
        }
    )


def left_out(before: Histories, after: Histories, ranges: Ranges) -> Iterator[str]:
    counts = {name: len(values_of(before, name)) - len(values_of(after, name)) for name in ranges}
    if found := [f"{count:,} of {name}" for name, count in counts.items() if count]:
        yield (
            f"Readings outside the learned `valid` count as missing: {listed(found)}. If those are real, and not "
            "faults of the sensor, write the range yourself."
        )
