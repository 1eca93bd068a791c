"""Reads entities without changing them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints, Records
from streamdbn.tape.repeats import fill_repeats_into
from streamdbn.tracking.cache import FIRST_SCRATCH, EntityCache
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.journal.views import Journal, view_journal
from streamdbn.tracking.lists import read_items
from streamdbn.tracking.looks import Extent
from streamdbn.tracking.outcomes import Outcome
from streamdbn.tracking.residents import Residents
from streamdbn.tracking.runner import Runner
from streamdbn.tracking.signals.kept_events import kept_events
from streamdbn.tracking.state import NEVER
from streamdbn.tracking.stored.store import EntityStore
from streamdbn.tracking.timing import slice_of
from streamdbn.tracking.work import ALERT_EVENT


class Newest(NamedTuple):
    """An entity's newest slice, with all that an on-demand query needs."""

    outcome: Outcome
    age: int
    prior: Floats
    evidence: Floats


class EntityReader:
    """Answers questions about one tracker's entities. It may unpack them, but no stored row changes."""

    def __init__(self, compiled: CompiledModel, store: EntityStore, residents: Residents) -> None:
        self._store = store
        self._compiled = compiled
        self._residents = residents

    def look(self, entities: Sequence[str], extent: Extent) -> Iterator[Outcome]:
        """The posteriors of these distinct entities, a part at a time."""
        for part, rows in self._residents.in_parts(entities):
            yield Runner(self._compiled).look(entities[part], rows, extent)

    def newest(self, entity: str) -> Newest | None:
        """None if the entity has no open slice."""
        if entity not in self._residents:
            return None
        (outcome,) = self.look([entity], Extent.LAST_SLICE)
        if not len(outcome.posteriors):
            return None
        cache = self._compiled.active.cache
        (row,) = outcome.rows
        *earlier, slot = cache.order[row, : cache.entities[row]["length"]]
        age = int(cache.slots[slot]["age"])
        follows_on = age and cache.slots[earlier[-1]]["age"] == age - 1
        # After a gap, the look has just left the belief at its end in the first job's scratch slot.
        prior = cache.beliefs[earlier[-1] if follows_on else FIRST_SCRATCH].copy()
        return Newest(outcome, age, prior, self._full_evidence(slot, age))

    def journal(self, entity: str, most: int, compiled: CompiledModel | None = None) -> Journal | None:
        """The entity's newest `most` slices with evidence, filtered again. None if it has none.

        They are filtered in `compiled`, if that is given. It must read this one's rows.
        """
        self._residents.pack()
        if entity not in self._store.rows:
            return None
        return view_journal(compiled or self._compiled, self._store, entity, most)

    def alerts(self, entity: str) -> Records:
        """Each alert's last firing and any resolving since, as the events of a first record, in order of slice."""
        if entity not in self._residents:
            return np.zeros(0, ALERT_EVENT)
        ((_, (row,)),) = self._residents.in_parts([entity])
        return kept_events(self._compiled, row)

    def _full_evidence(self, slot: int, age: int) -> Floats:
        """The slot's evidence row with every regime's state, then the tables of its repeats."""
        cache = self._compiled.active.cache
        native = self._compiled.native
        layout = self._compiled.layout
        tables = np.zeros(layout.features - layout.repeats)
        if len(tables):
            fill_repeats_into(native.repeats, read_items(cache.logs, slot), age, tables)
        evidence = np.concatenate([cache.evidence[slot], tables])
        regimes = layout.belief.regimes
        evidence[native.calendar.columns] = cache.beliefs[slot, regimes.start : regimes.start + regimes.width]
        return evidence

    def field(self, entities: Sequence[str], name: str) -> Ints:
        """One field of each entity's ENTITY record."""
        return self._residents.read(entities, lambda cache, rows: cache.entities[name][rows])

    def newest_slices(self, entities: Sequence[str]) -> Ints:
        """For each entity, its newest slice with evidence, or else that in which it was reset or first heard."""

        def newest(cache: EntityCache, rows: Ints) -> Ints:
            own = cache.entities[rows]
            numbers = cache.slots["number"][cache.order[rows, own["length"] - 1]]
            times = np.where(own["reset_at"] == NEVER, own["heard"], own["reset_at"])
            return np.where(own["length"] > 0, numbers, slice_of(self._compiled.timing, np.maximum(times, 0)))

        return self._residents.read(entities, newest)

    def firing(self, entities: Sequence[str]) -> NDArray[np.bool_]:
        """[entities, alerts], with any that the config no longer has after its own."""
        count = len(self._compiled.alert_names)
        changes = self._residents.read(entities, lambda cache, rows: cache.alerts["changes"][rows, :count])
        return (changes % 2).astype(bool)
