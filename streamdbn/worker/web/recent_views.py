"""A view filters a whole journal again while records wait. With a large model, an open page must not starve them."""

from collections.abc import Callable
from typing import NamedTuple

from streamdbn.fleet.entity_view import EntityView

_SLOW_SECONDS = 0.2
_REST = 10  # times as long as a view took
_LONGEST_REST_SECONDS = 20


class _Kept(NamedTuple):
    view: EntityView
    until: float


class RecentViews:
    """Owns the views that were slow to make, until it is time to make them again."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._kept: dict[str, _Kept] = {}

    def get(self, entity: str, make: Callable[[], EntityView | None]) -> EntityView | None:
        began = self._clock()
        self._kept = {name: kept for name, kept in self._kept.items() if kept.until > began}
        if entity in self._kept:
            return self._kept[entity].view
        view = make()
        ended = self._clock()
        if view and ended - began > _SLOW_SECONDS:
            self._kept[entity] = _Kept(view, ended + min(_REST * (ended - began), _LONGEST_REST_SECONDS))
        return view
