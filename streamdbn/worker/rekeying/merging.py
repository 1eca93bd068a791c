"""Merges several logs into one by time, keeping each log's own order.

An item's *rank* is its time, made to rise within its source. A wrong future time takes an earlier one's place, so that
it holds nothing up.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints, Record, Records
from streamdbn.native.jit import entry, inline

_LOOKAHEAD = 9
_MOST_OF_LOOKAHEAD = _LOOKAHEAD // 2 + 1
_ENOUGH = 2000  # a source with this many items waiting needs no more fetched

_SOURCE = np.dtype(
    [
        ("heard", np.float64),  # when it last had an item to add
        ("released", np.float64),  # the rank of the last item let out
        ("floor", np.float64),  # no rank is lower
        ("caught_up", np.bool_),
    ],
    align=True,
)


@inline
def _fill_unknown(times: Floats, before: float) -> None:
    for k in range(len(times)):
        if math.isnan(times[k]):
            times[k] = before
        before = times[k]


@inline
def _count_below(times: Floats, start: int, limit: float) -> int:
    """Within the lookahead from `start`. The last time stands for those that have not come."""
    count = 0
    for k in range(start, start + _LOOKAHEAD):
        count += times[min(k, len(times) - 1)] < limit
    return count


@inline
def _smoothed(times: Floats, index: int) -> float:
    """The time, or the median of its lookahead if that is earlier."""
    if _count_below(times, index, times[index]) < _MOST_OF_LOOKAHEAD:
        return float(times[index])
    median = -math.inf
    for k in range(index, min(index + _LOOKAHEAD, len(times))):
        if _count_below(times, index, times[k]) < _MOST_OF_LOOKAHEAD:
            median = max(median, times[k])
    return median


@inline
def _flatten_bursts(times: Floats, released: float, leap: float) -> None:
    """A burst is a leap ahead after which the source has come back, and gone on from where it was."""
    newest = -math.inf
    for k in range(max(len(times) - _MOST_OF_LOOKAHEAD, 0), len(times)):
        newest = max(newest, times[k])
    before = released
    first = 0
    while first < len(times) and times[first] <= newest + leap:
        before = max(before, times[first])
        first += 1
    if math.isfinite(before) and before <= newest + leap / 2:
        for k in range(first, len(times)):
            if times[k] > newest + leap:
                times[k] = before


@inline
def _before_fresh_leap(ranks: Floats, waiting: int, released: float, leap: float) -> int:
    """How many ranks stand. A leap is believed once enough items have followed it."""
    for k in range(len(ranks) - 1, max(waiting - _ENOUGH, -1), -1):
        before = ranks[k - 1] if k else released
        if math.isfinite(before) and ranks[k] - before > leap:
            return k
    return len(ranks)


@inline
def _rank_source(source: Record, times: Floats, leap: float, ranks: Floats) -> float:
    """Gives its newest rank. Until it has caught up, the last items get NaN if what follows could show them wrong."""
    _fill_unknown(times, max(source.released, 0.0))
    count = len(times) if source.caught_up else max(len(times) - _LOOKAHEAD + 1, 0)
    for k in range(count):
        ranks[k] = _smoothed(times, k)
    _flatten_bursts(ranks[:count], source.released, leap)
    for k in range(1, count):
        ranks[k] = max(ranks[k], ranks[k - 1])
    if not source.caught_up:
        count = _before_fresh_leap(ranks[:count], len(times), source.released, leap)
    for k in range(len(times)):
        ranks[k] = max(ranks[k], source.floor) if k < count else math.nan
    return float(ranks[count - 1] if count else max(source.released, source.floor))


@entry
def _rank(sources: Records, counts: Ints, times: Floats, leap: float, ranks: Floats, newest: Floats) -> None:
    """`times` has each source's in turn, so many of each."""
    start = 0
    for k in range(len(sources)):
        end = start + counts[k]
        newest[k] = _rank_source(sources[k], times[start:end], leap, ranks[start:end])
        start = end


class Merged(NamedTuple):
    chosen: Ints  # the items that go, in their order
    ranks: Floats  # theirs
    watermark: float  # up to which rank items from elsewhere may go, if these have; infinite if no source minds
    highest: float  # of the ranks of all the items
    waiting: bool  # whether any ranked item stays


class Merger:
    """Owns how far each source has got, and decides which of the waiting items may go. Sources are numbered.

    A source with a backlog holds the others back to its own time. One that has caught up lets them run `slack` ahead,
    and holds no item back for more than `patience` seconds: neither by sending nothing, nor by sending old times.
    `leap` is a step in time from which a source could not come back without its records being late.
    """

    def __init__(self, sources: int, slack: float, patience: float, leap: float, now: float) -> None:
        self._sources = np.zeros(sources, _SOURCE)
        self._sources["heard"] = now
        self._sources["released"] = -math.inf
        self._sources["floor"] = -math.inf
        self.floors: Floats = self._sources["floor"]
        self.caught_up: NDArray[np.bool_] = self._sources["caught_up"]
        self.full = np.zeros(sources, bool)  # as of the last `take`
        self._leap = float(leap)
        self._slack = slack
        self._patience = patience
        self._marks: deque[tuple[float, float]] = deque()  # moments, oldest first, and the highest rank then waiting
        self._overdue = -math.inf  # the highest rank that was waiting `patience` ago

    def hear(self, sources: Ints, now: float) -> None:
        """These have added items."""
        self._sources["heard"][sources] = now

    def take(
        self,
        sources: Ints,
        times: Floats,
        now: float,
        most: int | None = None,
        ceiling: float = math.inf,
        elsewhere: float = -math.inf,
    ) -> Merged:
        """Of all the items that wait, lets out those that no source can still come before, up to the rank `ceiling`.

        An item with NaN for a time goes with the one before. `elsewhere` is the highest rank that others have waiting.
        """
        counts = np.bincount(sources, minlength=len(self._sources))
        self._sources["heard"][counts >= _ENOUGH] = now
        order = sources.argsort(kind="stable")
        ranks = np.empty(len(order))
        newest = np.empty(len(counts))
        _rank(self._sources, counts, times[order], self._leap, ranks, newest)
        highest = float(np.fmax.reduce(ranks, initial=-math.inf))
        self._note_waiting(max(highest, elsewhere), now)
        bound = self._bound(newest, now)
        (going,) = (ranks <= min(bound, ceiling)).nonzero()
        going = going[ranks[going].argsort(kind="stable")[:most]]
        chosen = order[going]
        chosen_ranks = ranks[going]
        chosen_sources = sources[chosen]
        self._sources["released"][chosen_sources] = chosen_ranks
        self.full = counts - np.bincount(chosen_sources, minlength=len(counts)) >= _ENOUGH
        ranks[going] = math.nan
        lowest_left = float(np.fmin.reduce(ranks, initial=math.inf))
        return Merged(chosen, chosen_ranks, min(bound, lowest_left), highest, lowest_left < math.inf)

    def _note_waiting(self, highest: float, now: float) -> None:
        if highest > -math.inf:
            self._marks.append((now, highest))
        while self._marks and self._marks[0][0] + self._patience <= now:
            _, self._overdue = self._marks.popleft()

    def _bound(self, newest: Floats, now: float) -> float:
        """The highest rank that every source lets out."""
        bounds = newest + self._slack * self.caught_up
        idle = self._sources["heard"] + self._patience <= now
        # Ignoring it until it reaches the others, and not just for one item, keeps a backlog at full speed.
        lagging = bounds < self._overdue
        bounds[self.caught_up & (idle | lagging)] = math.inf
        return float(bounds.min(initial=math.inf))


def warm_up() -> None:
    """Loads or compiles the machine code now, so that the first record does not wait for it."""
    Merger(1, 0, 0, 0, 0).take(np.zeros(1, np.int64), np.zeros(1), 0)
