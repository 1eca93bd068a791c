"""Merges several logs into one by time, keeping each log's own order."""

import math
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from streamdbn.arrays import Floats, Ints

Name = TypeVar("Name", bound=Hashable)

_LOOKAHEAD = 9
_ENOUGH = 2000  # a source with this many items waiting needs no more fetched


@dataclass
class _Source:
    heard: float
    leap: float  # a step in time from which the source could not come back without its records being late
    times: Floats = field(default_factory=lambda: np.zeros(0))  # of the items that wait
    released: float = -math.inf  # the rank of the last item let out
    caught_up: bool = False

    def ranks(self) -> Floats:
        """The times, made to rise. A wrong future time takes an earlier one's place, so that it holds nothing up.

        Until the source has caught up, the last items are left unranked if what follows could still show them wrong.
        """
        if not len(self.times):
            return self.times
        ahead = np.sort(sliding_window_view(np.pad(self.times, (0, _LOOKAHEAD - 1), "edge"), _LOOKAHEAD))
        smooth = np.minimum(self.times, ahead[:, _LOOKAHEAD // 2])
        if not self.caught_up:
            smooth = smooth[: max(len(smooth) - _LOOKAHEAD + 1, 0)]
        if not len(smooth):
            return smooth
        ranks = np.maximum.accumulate(self._without_bursts(smooth))
        return ranks if self.caught_up else self._before_fresh_leap(ranks)

    def _without_bursts(self, times: Floats) -> Floats:
        """A burst is a leap ahead after which the source has come back, and gone on from where it was."""
        newest = times[-_LOOKAHEAD // 2 :].max()
        far_ahead = times > newest + self.leap
        if not far_ahead.any():
            return times
        before = times[: far_ahead.argmax()].max(initial=self.released)
        came_back = math.isfinite(before) and before <= newest + self.leap / 2
        return np.where(far_ahead, before, times) if came_back else times

    def _before_fresh_leap(self, ranks: Floats) -> Floats:
        """A leap is believed once enough items have followed it."""
        start = ranks[0] if math.isinf(self.released) else self.released
        leaps = np.flatnonzero(np.diff(ranks, prepend=start) > self.leap)
        if len(leaps) and len(self.times) - leaps[-1] < _ENOUGH:
            return ranks[: leaps[-1]]
        return ranks


class Merger(Generic[Name]):
    """Owns the times of the items that wait, and decides which may go.

    A source with a backlog holds the others back to its own time. One that has caught up lets them run `slack` ahead,
    and holds no item back for more than `patience` seconds: neither by sending nothing, nor by sending old times.
    """

    def __init__(self, slack: int, patience: float, leap: float = math.inf) -> None:
        self._leap = leap
        self._slack = slack
        self._patience = patience
        self._sources: dict[Name, _Source] = {}
        self._marks: deque[tuple[float, float]] = deque()  # moments, oldest first, and the highest rank then waiting
        self._overdue = -math.inf  # the highest rank that was waiting `patience` ago

    def add(self, name: Name, times: ArrayLike, caught_up: bool, now: float) -> None:
        source = self._sources.setdefault(name, _Source(now, self._leap))
        source.caught_up = caught_up
        if np.size(times):
            source.times = np.append(source.times, times)
        if np.size(times) or self.is_full(name):
            source.heard = now

    def is_full(self, name: Name) -> bool:
        return len(self._sources[name].times) >= _ENOUGH

    def take(self, now: float, most: float = math.inf) -> dict[Name, Ints]:
        """Lets out the items that no source can still come before: each source's first few, as places in one order."""
        ranks = {name: source.ranks() for name, source in self._sources.items()}
        self._note_waiting([own[-1] for own in ranks.values() if len(own)], now)
        bound = min(self._bound(self._sources[name], own, now) for name, own in ranks.items())
        chosen = {name: own[: own.searchsorted(bound, "right")] for name, own in ranks.items()}
        places = np.concatenate(list(chosen.values())).argsort(kind="stable").argsort(kind="stable")
        taken = {}
        for name, own in chosen.items():
            own_places, places = np.split(places, [len(own)])
            if count := int(own_places.searchsorted(most)):
                taken[name] = own_places[:count]
                source = self._sources[name]
                source.released = own[count - 1]
                source.times = source.times[count:]
        return taken

    def _note_waiting(self, last_ranks: list[float], now: float) -> None:
        if last_ranks:
            self._marks.append((now, max(last_ranks)))
        while self._marks and self._marks[0][0] + self._patience <= now:
            _, self._overdue = self._marks.popleft()

    def _bound(self, source: _Source, ranks: Floats, now: float) -> float:
        """The highest rank that this source lets out."""
        newest = float(ranks[-1]) if len(ranks) else source.released
        if not source.caught_up:
            return newest
        idle = now >= source.heard + self._patience
        # Ignoring it until it reaches the others, and not just for one item, keeps a backlog at full speed.
        lagging = newest + self._slack < self._overdue
        return math.inf if idle or lagging else newest + self._slack
