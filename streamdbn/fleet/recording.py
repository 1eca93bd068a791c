"""The results of a replay, kept for its plot. They go back further than an entity's journal does."""

from collections import deque
from collections.abc import Collection, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn import limits
from streamdbn.arrays import Ints
from streamdbn.fleet.entity_view import Past
from streamdbn.fleet.roster import REMOVES
from streamdbn.operator.processor import Processor
from streamdbn.publish.alert_events import Event
from streamdbn.tracking.outcomes import Outcome
from streamdbn.tracking.state import NEVER

MOST_BYTES = 128 * limits.MIB
_OBJECT_BYTES = 1024  # about what Python takes for an event, or to hold a part's arrays
_NOT_KEPT = -1


class _Part(NamedTuple):
    """What one outcome had of the entities that are kept."""

    owners: Ints  # [posteriors]
    slices: Ints  # [posteriors]
    results: NDArray[np.float32]
    events: list[tuple[int, Event]]  # each with its owner

    @property
    def size(self) -> int:
        return _OBJECT_BYTES * (1 + len(self.events)) + self.owners.nbytes + self.slices.nbytes + self.results.nbytes


class Recording:
    """Owns the latest results and alert events, in at most so many bytes. The oldest make way for new ones.

    They are filed under an *owner*: a number that an entity has from its first record until it is deleted.
    """

    def __init__(self, processor: Processor, only: Collection[str] = (), most_bytes: int = MOST_BYTES) -> None:
        """If `only` names entities, they have the room to themselves."""
        self._processor = processor
        self._only = frozenset(only)
        self._room = most_bytes
        self._owners: dict[str, int] = {}
        self._unused = count()
        self._parts: deque[_Part] = deque()
        self._last_cut = _NOT_KEPT  # no later owner has lost anything

    def observe(self, outcome: Outcome) -> None:
        owners = self._owners_of(outcome)
        kept = owners[outcome.posteriors["record"]] != _NOT_KEPT
        posteriors = outcome.posteriors[kept]
        changes = outcome.alert_events[owners[outcome.alert_events["record"]] != _NOT_KEPT]
        named = self._processor.alert_encoder.events(outcome._replace(alert_events=changes))
        events = list(zip(owners[changes["record"]].tolist(), named, strict=True))
        if len(posteriors) or events:
            results = outcome.results[kept].astype(np.float32)
            self._add(_Part(owners[posteriors["record"]], posteriors["number"].copy(), results, events))

    def _owners_of(self, outcome: Outcome) -> Ints:
        """By record."""
        owners = []
        for entity, is_removed in zip(outcome.entities, REMOVES[outcome.kinds].tolist(), strict=True):
            if entity not in self._owners and (entity in self._only or not self._only):
                self._owners[entity] = next(self._unused)
            owners.append(self._owners.get(entity, _NOT_KEPT))
            if is_removed:
                self._owners.pop(entity, None)
        return np.array(owners, np.int64)

    def _add(self, part: _Part) -> None:
        self._parts.append(part)
        self._room -= part.size
        while self._room < 0 and len(self._parts) > 1:
            oldest = self._parts.popleft()
            self._room += oldest.size
            self._last_cut = oldest.owners.max(initial=self._last_cut)

    def past(self, entity: str, newest: int, firing: Sequence[bool]) -> Past | None:
        """Up to the slice `newest`, unless that is NEVER. None if no slice of the entity is kept."""
        if entity not in self._owners or not self._parts:
            return None
        owner = self._owners[entity]
        slices = np.concatenate([part.slices[part.owners == owner] for part in self._parts])
        results = np.concatenate([part.results[part.owners == owner] for part in self._parts])
        events = [event for part in self._parts for own, event in part.events if own == owner]
        final = _last_revisions(slices)
        if newest != NEVER:
            final = final[slices[final] <= newest]
        if not len(final):
            return None
        no_readings = np.full((len(final), len(self._processor.compiled.config.model.variables)), np.nan)
        return Past(
            slices[final], results[final].astype(float), no_readings, events, firing, whole=owner > self._last_cut
        )


def _last_revisions(slices: Ints) -> Ints:
    """When a slice is revised, so is every later one. So a result stands only if all after it are of later slices."""
    earliest_from = np.minimum.accumulate(slices[::-1])[::-1]
    return np.flatnonzero(slices < np.append(earliest_from[1:], np.iinfo(np.int64).max))
