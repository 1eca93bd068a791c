"""What Alertmanager should be holding, worked out from the events. There is no I/O here, and no clock."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from streamdbn.notify.events import Event

# Longer than Alertmanager's default group_interval, so that it has told somebody by then.
_LONGEST_SHOWING_SECONDS = 360
_ON_TIME_SECONDS = 5


class Episode(msgspec.Struct):
    """One alert of one entity, from its firing until Alertmanager has long known of its end. Times are in seconds."""

    labels: dict[str, str]  # its identity in Alertmanager, so they stay as they were whatever the config becomes
    firing: dict[str, Any] | None  # the event, or None if only its resolution was read
    partition: int  # of its latest event
    started: float
    resolution: dict[str, Any] | None = None
    ended: float | None = None
    shown: float | None = None  # when an Alertmanager first accepted it
    closed: float | None = None  # when one first accepted its end

    def is_over(self, now: float) -> bool:
        """Alertmanager tells nobody of an alert that arrives resolved, so a late one fires for as long as it did."""
        if self.ended is None:
            return False
        if self.firing is None:
            return True
        owed = min(self.ended - self.started, _LONGEST_SHOWING_SECONDS)
        return self.shown is not None and now >= self.shown + owed - _ON_TIME_SECONDS


class Episodes:
    """Owns the latest episode of each alert and entity, and knows which have changed since they were stored."""

    def __init__(self, stored: Mapping[bytes, bytes], labels_for: Callable[[Event], dict[str, str]]) -> None:
        self.by_key = {key: msgspec.json.decode(value, type=Episode) for key, value in stored.items()}
        self._labels_for = labels_for
        self._unstored: set[bytes] = set()

    def apply(self, event: Event) -> bytes:
        """Returns the episode's key."""
        key = msgspec.json.encode([event.alert, event.entity])
        latest = self.by_key.get(key)
        if latest and _is_overtaken(event, latest):
            return key
        if event.firing:
            episode = Episode(self._labels_for(event), event.fields, event.source.partition, event.published)
            if latest and latest.closed is None and latest.firing is not None:
                # Alertmanager has not heard that the last one ended, or even that it began, so the two become one.
                episode.labels = latest.labels
                episode.started = latest.started
                episode.shown = latest.shown
        else:
            episode = latest or Episode(self._labels_for(event), None, event.source.partition, event.published)
            episode.partition = event.source.partition
            episode.resolution = event.fields
            episode.ended = max(event.published, episode.started)
        self.by_key[key] = episode
        self._unstored.add(key)
        return key

    def note_accepted(self, key: bytes, episode: Episode, as_over: bool, now: float) -> None:
        if episode.shown is None:
            episode.shown = now
            self._unstored.add(key)
        if as_over and episode.closed is None:
            episode.closed = now
            self._unstored.add(key)

    def forget(self, key: bytes) -> None:
        del self.by_key[key]
        self._unstored.add(key)

    def take_changes(self) -> dict[bytes, bytes | None]:
        changes = {key: msgspec.json.encode(self.by_key[key]) if key in self.by_key else None for key in self._unstored}
        self._unstored.clear()
        return changes


def _is_overtaken(event: Event, latest: Episode) -> bool:
    """An entity moves when the topic gains partitions, and the old partition may be read after the new one."""
    return event.source.partition != latest.partition and event.published < (latest.ended or latest.started)
