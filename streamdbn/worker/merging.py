"""Merges several logs into one by time, keeping each log's own order."""

import math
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
    times: Floats = field(default_factory=lambda: np.zeros(0))  # of the items that wait
    released: float = -math.inf  # the rank of the last item let out
    caught_up: bool = False

    def ranks(self) -> Floats:
        """The times, made to rise. A wrong future time takes the median of those after it, so it holds nothing up.

        The last few items are ranked only once the source has caught up, since what follows them is not known yet.
        """
        if not len(self.times):
            return self.times
        ahead = np.sort(sliding_window_view(np.pad(self.times, (0, _LOOKAHEAD - 1), "edge"), _LOOKAHEAD))
        ranks = np.maximum.accumulate(np.minimum(self.times, ahead[:, _LOOKAHEAD // 2]))
        return ranks if self.caught_up else ranks[: max(len(ranks) - _LOOKAHEAD + 1, 0)]


class Merger(Generic[Name]):
    """A source with a backlog holds the others back to its own time. One that has caught up lets them run `slack`
    ahead, and after `patience` seconds with nothing new it holds nothing back."""

    def __init__(self, slack: int, patience: float) -> None:
        self._slack, self._patience = slack, patience
        self._sources: dict[Name, _Source] = {}

    def add(self, name: Name, times: ArrayLike, caught_up: bool, now: float) -> None:
        source = self._sources.setdefault(name, _Source(now))
        source.caught_up = caught_up
        if np.size(times):
            source.times = np.append(source.times, times)
        if np.size(times) or self.is_full(name):
            source.heard = now

    def is_full(self, name: Name) -> bool:
        return len(self._sources[name].times) >= _ENOUGH

    def take(self, now: float) -> dict[Name, Ints]:
        """Lets out the items that no source can still come before: each source's first few, as places in one order."""
        ranks = {name: source.ranks() for name, source in self._sources.items()}
        bound = min(self._bound(self._sources[name], own, now) for name, own in ranks.items())
        chosen = {name: own[: own.searchsorted(bound, "right")] for name, own in ranks.items()}
        places, taken = np.concatenate(list(chosen.values())).argsort(kind="stable").argsort(kind="stable"), {}
        for name, own in chosen.items():
            if count := len(own):
                source, taken[name], places = self._sources[name], places[:count], places[count:]
                source.released, source.times = own[-1], source.times[count:]
        return taken

    def _bound(self, source: _Source, ranks: Floats, now: float) -> float:
        newest = float(ranks[-1]) if len(ranks) else source.released
        if not source.caught_up:
            return newest
        return math.inf if now >= source.heard + self._patience else newest + self._slack
