"""Merges several logs into one by time, keeping each log's own order."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Item = TypeVar("Item")

_LOOKAHEAD = 9
_ENOUGH = 2000  # a source with this many items waiting needs no more fetched


@dataclass
class _Source(Generic[Item]):
    heard: float
    items: list[Item] = field(default_factory=list)
    times: list[int] = field(default_factory=list)
    released: float = -math.inf  # the rank of the last item let out
    caught_up: bool = False

    def ranks(self) -> NDArray[np.float64]:
        """The times, made to rise. A wrong future time takes the median of those after it, so it holds nothing up.

        The last few items are ranked only once the source has caught up, since what follows them is not known yet.
        """
        if not self.times:
            return np.zeros(0)
        times = np.array(self.times, float)
        ahead = np.median(sliding_window_view(np.pad(times, (0, _LOOKAHEAD - 1), "edge"), _LOOKAHEAD), axis=1)
        ranks = np.maximum.accumulate(np.minimum(times, ahead))
        return ranks if self.caught_up else ranks[: max(len(ranks) - _LOOKAHEAD + 1, 0)]


class Merger(Generic[Item]):
    """A source with a backlog holds the others back to its own time. One that has caught up lets them run `slack`
    ahead, and after `patience` seconds with nothing new it holds nothing back."""

    def __init__(self, slack: int, patience: float) -> None:
        self._slack, self._patience = slack, patience
        self._sources: dict[Hashable, _Source[Item]] = {}

    def add(self, name: Hashable, items: Sequence[Item], times: Sequence[int], caught_up: bool, now: float) -> None:
        source = self._sources.setdefault(name, _Source(now))
        source.items += items
        source.times += times
        source.caught_up, source.heard = caught_up, now if items or self.is_full(name) else source.heard

    def is_full(self, name: Hashable) -> bool:
        return len(self._sources[name].items) >= _ENOUGH

    def first_waiting(self, name: Hashable) -> Item | None:
        return next(iter(self._sources[name].items), None)

    def take(self, now: float) -> list[Item]:
        """The items that no source can still come before, in order."""
        sources = list(self._sources.values())
        ranks = [source.ranks() for source in sources]
        bound = min(self._bound(source, own, now) for source, own in zip(sources, ranks, strict=True))
        items: list[Item] = []
        chosen = [own[: own.searchsorted(bound, "right")] for own in ranks]
        for source, own in zip(sources, chosen, strict=True):
            if count := len(own):
                items += source.items[:count]
                source.released = own[-1]
                del source.items[:count], source.times[:count]
        return [items[k] for k in np.concatenate(chosen).argsort(kind="stable").tolist()]

    def _bound(self, source: _Source[Item], ranks: NDArray[np.float64], now: float) -> float:
        newest = float(ranks[-1]) if len(ranks) else source.released
        if not source.caught_up:
            return newest
        return math.inf if now >= source.heard + self._patience else newest + self._slack
