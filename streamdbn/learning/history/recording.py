"""Collects the slices that a tracker hands over, so that what is learned from is just what the operator would use."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Ints, Records
from streamdbn.learning.history.histories import Ending
from streamdbn.tracking.commands import Command
from streamdbn.tracking.outcomes import Departures, Outcome
from streamdbn.tracking.state import Kind
from streamdbn.tracking.tracker import Tracker
from streamdbn.tracking.work import Departure


class Lives(NamedTuple):
    """A *life* lasts until its entity is reset or deleted. They are in order of entity, and then of time."""

    entities: Ints  # indices into the recording's names
    first_records: Ints  # the record that began each, counted from 0; or -1 for an entity's first
    endings: Ints

    def of(self, entities: Ints, records: Ints) -> Ints:
        """The life that each entity was in after each record."""
        span = max(records.max(initial=0), self.first_records.max(initial=0)) + 2
        keys = self.entities * span + self.first_records
        lives: Ints = np.searchsorted(keys, entities * span + records, side="right") - 1
        return lives


class Recording(NamedTuple):
    """Every slice with evidence, in order of life and then of time."""

    names: list[str]
    lives: Lives
    slice_lives: Ints
    numbers: Ints
    ages: Ints
    evidence: Floats  # [slices, evidence columns]
    log: Records  # the slices' logs of readings, under `time.repeats: each`
    log_slices: Ints  # the slice of each reading in the log, or -1 if that has been withdrawn


class Recorder:
    """Owns what one tracker has handed over so far. Give `observe` each of the tracker's outcomes."""

    def __init__(self, tracker: Tracker) -> None:
        tracker.hands_over = True
        self.records = 0  # observed so far
        self._tracker = tracker
        self._ids: dict[str, int] = defaultdict(count().__next__)
        self._parts: list[Departures] = []
        self._entities: list[Ints] = []

    def ids(self, entities: list[str]) -> Ints:
        """Entities are numbered as they are first met."""
        return np.fromiter(map(self._ids.__getitem__, entities), np.int64, len(entities))

    def observe(self, trackers: Sequence[Tracker], outcome: Outcome) -> None:
        assert outcome.departures is not None
        entries = outcome.departures.entries
        self._entities.append(self.ids(list(outcome.entities))[entries["record"]])
        entries["record"] += self.records
        self._parts.append(outcome.departures)
        self.records += len(outcome.entities)

    def finish(self) -> Recording:
        """Takes the slices that are still open too."""
        for outcome in self._tracker.obey([Command(name, Kind.HAND_OVER) for name in self._ids], Counter()):
            self.observe([self._tracker], outcome)
        entities = np.concatenate(self._entities)
        entries = np.concatenate([part.entries for part in self._parts])
        order = np.argsort(entities, kind="stable")
        by_entity = entries.take(order)
        lives, entry_lives = _lives(entities[order], by_entity, len(self._ids))
        standing = _standing_slices(by_entity, entry_lives)
        kept = order[standing]
        places = np.full(len(entries), -1)
        places[kept] = np.arange(len(kept))
        return Recording(
            names=list(self._ids),
            lives=lives,
            slice_lives=entry_lives[standing],
            numbers=entries["number"][kept],
            ages=entries["age"][kept],
            evidence=np.concatenate([part.evidence for part in self._parts]).take(kept, axis=0),
            log=np.concatenate([part.logs for part in self._parts]),
            log_slices=np.repeat(places, entries["log_length"]),
        )


def _lives(entities: Ints, entries: Records, entity_count: int) -> tuple[Lives, Ints]:
    """For entries in order of entity. Also gives the life of each."""
    ends = (entries["kind"] == Departure.RESET) | (entries["kind"] == Departure.DELETE)
    entry_lives = entities + np.cumsum(ends) - ends
    life_count = entity_count + int(ends.sum())
    ended = entry_lives[ends]
    endings = np.full(life_count, Ending.END_OF_DATA.value)
    endings[ended] = np.where(entries["kind"][ends] == Departure.RESET, Ending.RESET, Ending.DELETE)
    first_records = np.full(life_count, -1)
    first_records[ended + 1] = entries["record"][ends]
    return Lives(np.cumsum(first_records < 0) - 1, first_records, endings), entry_lives


def _standing_slices(entries: Records, lives: Ints) -> Ints:
    """The entries that are slices, and that no rewind has withdrawn."""
    standing = entries["kind"] == Departure.SLICE
    for rewind in np.flatnonzero(entries["kind"] == Departure.REWIND):
        earlier = slice(np.searchsorted(lives, lives[rewind]), rewind)
        standing[earlier] &= entries["number"][earlier] <= entries["number"][rewind]
    return np.flatnonzero(standing)
