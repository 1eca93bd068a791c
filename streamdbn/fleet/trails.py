"""Every entity's recent slices, in a fixed number of bytes.

Points are appended to a ring that all entities share, and each links to its entity's point before. So writing is
sequential, and a larger fleet just has shorter trails. Followed entities have a second ring to themselves.

A record that revises a slice publishes every later one again. So, going back along a trail, a point still stands only
if its slice is before all those met so far.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints, Record, Records
from streamdbn.native.jit import entry, inline
from streamdbn.tracking.signals.rules import value_of
from streamdbn.tracking.state import NEVER, Kind

Singles = NDArray[np.float32]

NO_POINT, _OVERWRITTEN = -1, -2
# `head` links to the point last written, whose slice is `written`. `newest` is the slice of the entity's latest values.
ENTRY = np.dtype([(name, np.int64) for name in ("head", "written", "newest", "followed")])
BLANK = np.array((NO_POINT, NEVER, NEVER, 0), ENTRY)
# A link is twice the count of points written to its ring before, plus the ring.
_POINT = np.dtype([("previous", np.int64), ("number", np.int64)])
_RING = np.dtype([(name, np.int64) for name in ("start", "size", "count")])


class Trails(NamedTuple):
    rings: Records
    points: Records
    values: Singles  # [points, drawn measures]


def new_trails(drawn: int, shared_bytes: int, followed_bytes: int) -> Trails:
    """The system backs a page with memory only when it is first used."""
    shared, followed = (max(1, each // (_POINT.itemsize + 4 * drawn)) for each in (shared_bytes, followed_bytes))
    rings = np.array([(0, shared, 0), (shared, followed, 0)], _RING)
    return Trails(rings, np.zeros(shared + followed, _POINT), np.zeros((shared + followed, drawn), np.float32))


@inline
def _find(trails: Trails, link: int) -> int:
    if link == NO_POINT:
        return NO_POINT
    ring, count = trails.rings[link & 1], link >> 1
    return int(ring.start + count % ring.size) if count >= ring.count - ring.size else _OVERWRITTEN


@inline
def _point_for(trails: Trails, own: Record, number: int) -> int:
    point = _find(trails, own.head) if own.written == number else NO_POINT
    if point < 0:
        ring, previous = trails.rings[own.followed], own.head
        own.head, own.written, point = 2 * ring.count + own.followed, number, ring.start + ring.count % ring.size
        ring.count += 1
        trails.points[point].previous, trails.points[point].number = previous, number
    return point


@inline
def _read(sources: Ints, result: Floats, values: Singles) -> None:
    for k in range(len(values)):
        values[k] = value_of(sources[k, 0], sources[k, 1], result)


@entry
def record(
    trails: Trails,
    entries: Records,
    latest: Singles,
    sources: Ints,
    places: Ints,
    kinds: NDArray[np.int8],
    posteriors: Records,
    results: Floats,
    trailing: bool,
) -> None:
    """Keeps each entity's latest values and, if `trailing`, its points. `places` and `kinds` are by record."""
    posterior = 0
    for index in range(len(places)):
        own = entries[places[index]]
        if kinds[index] == Kind.DELETE or kinds[index] == Kind.EXPIRE:
            own.head = NO_POINT
        while posterior < len(posteriors) and posteriors[posterior].record == index:
            if posteriors[posterior].newest:
                own.newest = posteriors[posterior].number
                _read(sources, results[posterior], latest[places[index]])
            if trailing:
                _read(sources, results[posterior], trails.values[_point_for(trails, own, posteriors[posterior].number)])
            posterior += 1


@entry
def walk(trails: Trails, head: int, before: int, found: Ints) -> tuple[int, bool]:
    """Lists the points that stand before that slice, latest first. Says how many, and if they reach the first."""
    count, point = 0, _find(trails, head)
    while point >= 0 and count < len(found):
        if trails.points[point].number < before:
            before, found[count] = trails.points[point].number, point
            count += 1
        point = _find(trails, trails.points[point].previous)
    return count, point == NO_POINT
