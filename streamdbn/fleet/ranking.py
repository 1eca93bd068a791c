"""The fleet in order of one measure. Only the entities asked for are ever sorted."""

from collections.abc import Sequence
from itertools import chain

import msgspec
import numpy as np

from streamdbn.arrays import Ints
from streamdbn.fleet.history import History
from streamdbn.tracking.state import NEVER


class Choice(msgspec.Struct):
    by: int  # a measure
    count: int
    reverse: bool = False  # the least at risk first
    search: str = ""  # a part of the name, in any case
    firing: int | None = None  # an alert that must be firing


class Row(msgspec.Struct):
    entity: str
    slice: int | None  # None if it has had no reading since its reset
    values: list[float | None]  # by measure; in JSON an endless life is null too
    firing: list[int]
    order: int  # lower comes first


class Ranking(msgspec.Struct):
    rows: list[Row]
    entities: int
    matching: int
    firing: list[int]  # how many entities, by alert


def choose(history: History, choice: Choice) -> tuple[Ints, int]:
    """The first places, and how many match. It only reads, so it may run in a thread while records are observed."""
    size = history.size
    matching = history.listed[:size].copy()
    if choice.firing is not None:
        matching &= history.firing[:size, choice.firing]
    if part := choice.search.casefold():
        matching &= np.fromiter((part in name.casefold() for name in history.names[:size]), bool, size)
    places = np.flatnonzero(matching)
    # Ties go by place, so that pages neither overlap nor skip an entity.
    keys = _orders(history, choice, places) << 32 | places
    first = np.partition(keys, choice.count)[: choice.count] if len(keys) > choice.count else keys
    return np.sort(first) & 0xFFFFFFFF, len(places)


def _orders(history: History, choice: Choice, places: Ints) -> Ints:
    """Integers of 32 bits that sort as the values do, with no value last."""
    values = history.latest[places, choice.by]
    lowest_first = history.layout.measures[choice.by].falling != choice.reverse
    bits = values.view(np.int32).astype(np.int64)
    rising = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    absent = np.isnan(values) | (np.isinf(values) & (history.layout.measures[choice.by].unit == "value"))
    return np.where(absent, 0x7FFFFFFF, rising if lowest_first else -rising)


def describe(history: History, choice: Choice, places: Ints, matching: int) -> Ranking:
    places = places[history.listed[places]]
    columns = history.names[places], history.entries["newest"][places], history.latest[places], history.firing[places]
    rows = [
        Row(name, None if number == NEVER else number, values, [k for k, on in enumerate(firing) if on], order)
        for name, number, values, firing, order in zip(
            *(column.tolist() for column in (*columns, _orders(history, choice, places))), strict=True
        )
    ]
    counts = [int(np.count_nonzero(column)) for column in history.firing[: history.size].T]
    return Ranking(rows, sum(map(len, history.places.values())), matching, counts)


def merge(parts: Sequence[Ranking]) -> Ranking:
    """Ties go by the order of the parts."""
    return Ranking(
        sorted(chain.from_iterable(part.rows for part in parts), key=lambda row: row.order),
        sum(part.entities for part in parts),
        sum(part.matching for part in parts),
        list(map(sum, zip(*(part.firing for part in parts), strict=True))),
    )
