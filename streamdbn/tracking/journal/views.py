"""Filters a copy of an entity's journal again, to show it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.journal.pages import read_stretch
from streamdbn.tracking.journal.scripts import Revision, write_script
from streamdbn.tracking.looks import Extent
from streamdbn.tracking.outcomes import Outcome
from streamdbn.tracking.runner import Runner
from streamdbn.tracking.stored.store import EntityStore
from streamdbn.tracking.timing import FOREVER
from streamdbn.tracking.work import Departure


class Journal(NamedTuple):
    """An entity's slices with evidence, oldest first."""

    numbers: Ints
    results: Floats  # [slices, result columns]
    readings: Floats  # [slices, variables]
    restarted: NDArray[np.bool_]
    newest: int  # the index of the one that alerts take for the newest
    whole: bool  # false if the history has earlier slices


def view_journal(compiled: CompiledModel, store: EntityStore, entity: str, most: int) -> Journal | None:
    """The copy takes a row of the cache that no tracker knows of."""
    active = compiled.active
    if not active.has_room(1):
        active.evict()
    (row,) = active.activate([entity], [store.rows[entity]])
    own = active.cache.entities[row]
    total = own["retired_count"] + own["length"] - own["retired"]
    if not own["length"]:
        return None
    if own["has_origin"] and store.pages.restored:
        outcomes = _filter_again(compiled, store, entity, row, most)
    else:
        outcomes = [Runner(compiled).look([entity], np.array([row]), Extent.OPEN_SLICES)]
    posteriors = np.concatenate([outcome.posteriors for outcome in outcomes])
    numbers, places = np.unique(posteriors["number"], return_index=True)
    numbers = numbers[-most:]
    places = places[-most:]
    if not len(numbers):
        return None
    newest = posteriors["number"][posteriors["newest"] > 0]
    return Journal(
        numbers,
        results=np.concatenate([outcome.results for outcome in outcomes])[places],
        readings=_readings(compiled, row, outcomes, numbers),
        restarted=posteriors["restarted"][places] > 0,
        newest=int(numbers.searchsorted(newest[-1])) if len(newest) else len(numbers) - 1,
        whole=bool(len(numbers) >= total),
    )


def _filter_again(compiled: CompiledModel, store: EntityStore, entity: str, row: int, most: int) -> list[Outcome]:
    """As a revision that has changed its first slice. The pages that it seals are thrown away."""
    (stored,) = compiled.active.copies(np.array([row]))
    stretch = read_stretch(store.pages, entity, stored, FOREVER, most + compiled.timing.kept)
    own = compiled.active.cache.entities[row]
    own["revised"] = 1
    own["passes"] = 0
    own["unfiltered"] = 0
    script = write_script(compiled, [Revision(entity, row, 0, stretch, records=[])])
    return [run.outcome for run, _ in script.run(Runner(compiled, hands_over=True))]


def _readings(compiled: CompiledModel, row: int, outcomes: list[Outcome], numbers: Ints) -> Floats:
    cache = compiled.active.cache
    own = cache.entities[row]
    recent = cache.order[row, own["retired"] : own["length"]]
    by_number = dict(zip(cache.slots["number"][recent].tolist(), cache.evidence[recent], strict=True))
    for entries, evidence, _ in filter(None, (outcome.departures for outcome in outcomes)):
        slices = entries["kind"] == Departure.SLICE
        by_number.update(zip(entries["number"][slices].tolist(), evidence[slices], strict=True))
    return np.array([by_number[number][: compiled.layout.variables] for number in numbers.tolist()])
