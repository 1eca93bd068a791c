"""The fleet in order of one measure. Only the entities asked for are ever sorted."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Ints
from streamdbn.fleet.roster import Roster
from streamdbn.tracking.state import NEVER

_HALF = 32  # bits: a sort key is an order, and then a place
_LAST = 2**31 - 1


class Choice(msgspec.Struct):
    by: int  # a measure
    count: int
    reverse: bool = False  # the least at risk first
    search: str = ""  # a part of the name, in any case
    firing: int | None = None  # an alert that must be firing
    held: list[str] | None = None  # the entities to describe, in place of those that rank first


class Selection(NamedTuple):
    first: Ints  # places, in order
    matches: NDArray[np.bool_]  # by place
    hidden: int


class Row(msgspec.Struct):
    entity: str
    slice: int | None  # None if it has had no reading since its reset
    value: float | None  # in JSON an endless life is null too
    shares: list[float | None]  # of the lead's states
    sensor: str | None  # the one with the highest surprise
    firing: list[int]
    matches: bool  # one that is held may have ceased to
    order: int  # lower comes first


class Ranking(msgspec.Struct):
    rows: list[Row]
    entities: int
    matching: int
    firing: list[int]  # how many entities, by alert
    hidden: int  # entities with a firing alert that only the search leaves out


def choose(roster: Roster, choice: Choice) -> Selection:
    """It only reads, so it may run in a thread while records are observed."""
    size = roster.size
    matches = roster.listed[:size].copy()
    if choice.firing is not None:
        matches &= roster.firing[:size, choice.firing]
    hidden = 0
    if part := choice.search.casefold():
        found = np.fromiter((part in name.casefold() for name in roster.names[:size]), bool, size)
        hidden = int(np.count_nonzero(matches & ~found & _any_firing(roster, size)))
        matches &= found
    places = np.flatnonzero(matches)
    # Ties go by place, so that pages neither overlap nor skip an entity.
    keys = _orders(roster, choice, places) << _HALF | places
    if len(keys) > choice.count:
        keys = np.partition(keys, choice.count)[: choice.count]
    return Selection(np.sort(keys) % 2**_HALF, matches, hidden)


def _any_firing(roster: Roster, size: int) -> NDArray[np.bool_]:
    """A column at a time, since numpy is slow to reduce short rows."""
    firing = np.zeros(size, bool)
    for column in roster.firing[:size].T:
        firing |= column
    return firing


def _orders(roster: Roster, choice: Choice, places: Ints) -> Ints:
    """Integers of 32 bits that sort as the values do, with no value last."""
    measure = roster.layout.measures[choice.by]
    values = roster.values[places, choice.by]
    bits = values.view(np.int32).astype(np.int64)
    rising = np.where(bits < 0, -(bits & _LAST), bits)
    lowest_first = measure.falling != choice.reverse
    absent = ~np.isfinite(values) if measure.unit == "value" else np.isnan(values)
    return np.where(absent, _LAST, rising if lowest_first else -rising)


def describe(roster: Roster, choice: Choice, selection: Selection) -> Ranking:
    places = selection.first if choice.held is None else roster.find(choice.held)
    # Entities may have come and gone since they were chosen.
    places = places[roster.listed[places] & (places < len(selection.matches))]
    return Ranking(
        rows=_rows(roster, choice, places, selection.matches),
        entities=sum(map(len, roster.places.values())),
        matching=int(np.count_nonzero(selection.matches)),
        firing=[int(np.count_nonzero(column)) for column in roster.firing[: roster.size].T],
        hidden=selection.hidden,
    )


def _rows(roster: Roster, choice: Choice, places: Ints, matches: NDArray[np.bool_]) -> list[Row]:
    layout = roster.layout
    values = roster.values[places]
    states = [] if layout.lead is None else layout.charts[layout.lead].measures
    columns = (
        roster.names[places].tolist(),
        [None if number == NEVER else number for number in roster.newest[places].tolist()],
        values[:, choice.by].tolist(),
        values[:, states].tolist(),
        _most_surprising(roster, values),
        [[alert for alert, is_on in enumerate(own) if is_on] for own in roster.firing[places].tolist()],
        matches[places].tolist(),
        _orders(roster, choice, places).tolist(),
    )
    return list(map(Row, *columns))


def _most_surprising(roster: Roster, values: NDArray[np.float32]) -> list[str | None]:
    """For each row of values, the sensor with the highest score, if that is above 0."""
    measures = roster.layout.measures
    scored = [number for number, measure in enumerate(measures) if measure.scores_a_sensor]
    names = [None, *(measures[number].key for number in scored)]
    scores = np.column_stack([np.zeros(len(values)), np.nan_to_num(values[:, scored])])
    return [names[highest] for highest in scores.argmax(axis=1).tolist()]


def merge(parts: Sequence[Ranking]) -> Ranking:
    """Ties go by the order of the parts."""
    return Ranking(
        rows=sorted(chain.from_iterable(part.rows for part in parts), key=lambda row: row.order),
        entities=sum(part.entities for part in parts),
        matching=sum(part.matching for part in parts),
        firing=list(map(sum, zip(*(part.firing for part in parts), strict=True))),
        hidden=sum(part.hidden for part in parts),
    )
