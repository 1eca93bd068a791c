"""Builds a partition's state from records for which nothing may be published: input read again, or a backfilled past.

Each alert of an entity fires and resolves in turn, and the fresh start that begins a rebuild resolves all that were
firing. So every second event that is withheld brings an alert back to where its readers last saw it, and cancels the
one before. Those that are left at the end are just the alerts that differ.
"""

import msgspec

from streamdbn.durations import SECOND
from streamdbn.operator.stream import Operator
from streamdbn.publish.output import Output
from streamdbn.tracking.commands import Command
from streamdbn.tracking.signals.watermark import StoredWatermark
from streamdbn.tracking.state import NEVER, Kind
from streamdbn.tracking.stored.store import RESERVED, Changes, Replayed
from streamdbn.worker.rekeying.share import Bookmark

_GOAL = RESERVED + b"rebuild"
_EVENT = _GOAL + b" event "
_HELD = _GOAL + b" held "


class Goal(msgspec.Struct):
    until: int = 0  # the first offset whose results have not been published
    present: int = NEVER  # the watermark that the former state had reached
    bookmark: Bookmark = Bookmark()  # for `until`, if the input is re-keyed

    def or_further(self, other: "Goal") -> "Goal":
        further = self if self.until > other.until else other
        return Goal(further.until, max(self.present, other.present), further.bookmark)


class Rebuild:
    """Owns the changelog's keys that say how far a rebuild must go, and what it has withheld.

    They are committed with the rows, so whoever claims the partition next goes on from there.
    """

    def __init__(self, stored: dict[bytes, bytes]) -> None:
        self.goal = msgspec.json.decode(stored.get(_GOAL, b"{}"), type=Goal)
        self._entries = stored
        self._changes: Changes = {}

    @classmethod
    def taken_from(cls, entries: Replayed) -> "Rebuild | None":
        """The one that a changelog shows to be unfinished. Its keys are removed from `entries`."""
        reserved = entries.reserved
        if _GOAL not in reserved:
            return None
        return cls({key: reserved.pop(key) for key in list(reserved) if key.startswith(_GOAL)})

    @classmethod
    def towards(cls, goal: Goal, held_back: list[str]) -> "Rebuild":
        """`held_back` are the entities whose last slice, or whose late upload, has not been published yet."""
        rebuild = cls({})
        rebuild.aim_at(goal)
        for entity in held_back:
            rebuild._put(_HELD + entity.encode(), b"true")
        return rebuild

    def aim_at(self, goal: Goal) -> None:
        self.goal = goal
        self._put(_GOAL, msgspec.json.encode(goal))

    def withhold(self, output: Output) -> None:
        for event in output.events:
            key = _EVENT + f"{event.alert}:{event.entity}".encode()
            if event.cause == "afresh" and self.goal.until:
                event = msgspec.structs.replace(event, cause="rebuild")
            self._put(key, None if key in self._entries else msgspec.json.encode(event))

    def finish(self, operator: Operator, now: float) -> list[tuple[bytes, bytes]]:
        """Gives the entity and the event of each alert that differs. The next changes remove every key."""
        self._catch_up_with_silence(operator, now)
        published = [entity for entity in self._holding(operator) if _HELD + entity.encode() not in self._entries]
        self.withhold(operator.processor.obey(operator.tracker, [Command(each, Kind.FLUSH) for each in published]))
        events = [value for key, value in sorted(self._entries.items()) if key.startswith(_EVENT)]
        for key in list(self._entries):
            self._put(key, None)
        return [(msgspec.json.decode(event)["entity"].encode(), event) for event in events]

    def take_changes(self) -> Changes:
        changes = self._changes
        self._changes = {}
        return changes

    def _holding(self, operator: Operator) -> list[str]:
        """The entities that may have something to publish, which the former state's timers may have published."""
        return list(operator.store.rows if operator.config.publish.when == "slice" else operator.store.waiting)

    def _catch_up_with_silence(self, operator: Operator, now: float) -> None:
        """The watermark also moves while no record comes, and the input does not show that."""
        present = watermark_in(operator.store.clock)
        if NEVER < present < self.goal.present:
            self.withhold(operator.wait((self.goal.present - present) / SECOND, now))

    def _put(self, key: bytes, value: bytes | None) -> None:
        self._changes[key] = value
        if value is None:
            del self._entries[key]
        else:
            self._entries[key] = value


def watermark_in(clock: bytes | None) -> int:
    """Of a store's clock."""
    return msgspec.json.decode(clock, type=StoredWatermark).present if clock else NEVER
