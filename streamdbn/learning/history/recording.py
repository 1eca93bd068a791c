"""Notes the records that the operator accepts, so that what is learned from is what would run."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Ints
from streamdbn.tape.operations import SOFT
from streamdbn.tracking import state
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.state import Batch
from streamdbn.tracking.tracker import Outcome, Tracker


class Ending(IntEnum):
    """Why a history has no more slices."""

    RESET = 0
    DELETE = 1
    GAP = 2  # over `max_gap`, with no reset or delete before the next reading
    END_OF_DATA = 3


class Recording(NamedTuple):
    """One entry for each record, in the order of arrival. A *life* lasts until an entity is reset or deleted.

    A discrete reading is a state's index, or -1 - k for row k of its variable's `likelihoods`.
    """

    names: list[str]
    entities: Ints  # indices into `names`
    lives: Ints  # rising through each entity's lives, and then through the entities
    times: Ints
    numbers: Ints  # of the slices
    readings: Floats  # [records, variables]; all NaN if the record was refused or withdrawn
    likelihoods: dict[str, Floats]
    posts: Ints  # [posteriors, (record, slice)]
    endings: list[Ending]  # of each life


class Recorder(Tracker):
    """Readings of the `withheld` variables are noted, but the operator never sees them.

    The config must publish every record, and have no alert on silence.
    """

    def __init__(self, compiled: CompiledModel, withheld: Collection[str] = ()) -> None:
        super().__init__(compiled)
        self._withheld = [compiled.columns.number[name] for name in withheld]
        self._ids: dict[str, int] = {}
        self._batches: list[Batch] = []
        self._entities: list[int] = []
        self._posts = [np.zeros((0, 2), np.int64)]
        self._refused: list[int] = []
        self._withdrawn: list[tuple[int, int]] = []  # (the record that brought it about, the slice)

    def apply(self, entities: Sequence[str], batch: Batch, counts: Counter[str], now: int) -> Iterator[Outcome]:
        before, shown = len(self._entities), batch.evidence.copy()
        self._batches.append(batch)
        self._entities += [self._ids.setdefault(name, len(self._ids)) for name in entities]
        shown[:, self._withheld] = np.nan
        for outcome in super().apply(entities, batch._replace(evidence=shown), counts, now):
            self.note(outcome, before + outcome.origins)
            yield outcome

    def note(self, outcome: Outcome, records: Ints) -> None:
        """`records` has the place in the recording of each of the outcome's."""
        self._posts.append(np.column_stack([records[outcome.posts["record"]], outcome.posts["number"]]))
        for event in self.compiled.work.events[: self.compiled.work.counters[state.EVENTS]]:
            if event["kind"] == state.FAR_FUTURE:
                self._withdrawn.append((records[event["record"]], event["number"]))
            else:
                self._refused.append(records[event["record"]])

    def recording(self) -> Recording:
        timing, variables = self.compiled.timing, self.compiled.layout.variables
        times, kinds = (np.concatenate([getattr(batch, key) for batch in self._batches]) for key in ("times", "kinds"))
        readings = np.concatenate([batch.evidence[:, :variables] for batch in self._batches])
        likelihoods = self._encode_soft(readings)
        entities, numbers = np.array(self._entities, np.int64), (times - timing.offset) // timing.slice
        readings[self._refused], kinds[self._refused] = np.nan, state.READINGS
        readings[kinds == state.DELETE] = np.nan
        posts = np.asfortranarray(np.concatenate(self._posts))
        found = Recording(list(self._ids), entities, entities.copy(), times, numbers, readings, likelihoods, posts, [])
        _number_lives(found, kinds, timing.clock, self._withdrawn)
        return found

    def _encode_soft(self, readings: Floats) -> dict[str, Floats]:
        columns, likelihoods = self.compiled.columns, {}
        for column in np.flatnonzero(columns.states):
            at, states = columns.soft_at[column], columns.states[column]
            given = (batch.evidence[batch.evidence[:, column] == SOFT, at : at + states] for batch in self._batches)
            rows = np.concatenate([part.reshape(len(part), states) for part in given])
            likelihoods[columns.variables[column].name], codes = np.unique(rows, axis=0, return_inverse=True)
            readings[readings[:, column] == SOFT, column] = -1 - codes.ravel()
        return likelihoods


def _number_lives(found: Recording, kinds: Ints, clock: bool, withdrawn: list[tuple[int, int]]) -> None:
    """Fills in `lives` and `endings`, and blanks the readings that the operator took back or passed over."""
    order = np.argsort(found.entities, kind="stable")
    bounds = np.searchsorted(found.entities[order], np.arange(len(found.names) + 1))
    for record, number in withdrawn:
        own = order[bounds[found.entities[record]] : bounds[found.entities[record] + 1]]
        own = own[(own < record) & (own >= own[(own <= record) & (kinds[own] != state.READINGS)].max(initial=0))]
        found.readings[own[found.numbers[own] == number]] = np.nan
    life = 0
    for start, end in pairwise(bounds):
        own, begun, reset_at, carried = order[start:end], 0, state.NEVER, order[:0]
        for k in np.flatnonzero(kinds[own] != state.READINGS).tolist():
            reset = kinds[own[k]] == state.RESET
            if clock and reset and found.times[own[k]] <= reset_at:
                found.readings[own[k]] = np.nan
                continue
            ended = np.concatenate([carried, own[begun:k]])
            found.lives[ended], life, begun = life, life + 1, k
            found.endings.append(Ending.RESET if reset else Ending.DELETE)
            reset_at, carried = (
                (found.times[own[k]], _carried(found, ended, own[k])) if reset else (state.NEVER, own[:0])
            )
        found.lives[np.concatenate([carried, own[begun:]])], life = life, life + 1
        found.endings.append(Ending.END_OF_DATA)


def _carried(found: Recording, earlier: Ints, reset: int) -> Ints:
    """The records that came before a reset but are later than it, if the operator began the new history with them."""
    later: Ints = earlier[(found.times[earlier] > found.times[reset]) & ~np.isnan(found.readings[earlier]).all(axis=1)]
    published = found.posts[slice(*np.searchsorted(found.posts[:, 0], [reset, reset + 1])), 1]
    return later if np.isin(found.numbers[later], published).all() else later[:0]
