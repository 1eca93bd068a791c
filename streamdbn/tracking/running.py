"""The one path by which entities change: records and commands go in, and outcomes come out.

One run can serve several trackers, since they share the cache. A record's *owner* is its tracker's place among them,
and each tracker's records are together, in that order.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.tracking.commands import Merged
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.journal.reviser import keep_pages
from streamdbn.tracking.journal.revisions import Revisions
from streamdbn.tracking.outcomes import Outcome, joined
from streamdbn.tracking.residents import Residents, locate_together
from streamdbn.tracking.runner import Part, Runner
from streamdbn.tracking.signals.silence import Hearing
from streamdbn.tracking.stored.store import EntityStore
from streamdbn.tracking.work import Stall


class Owner(Protocol):
    """What a run needs of a tracker."""

    compiled: CompiledModel
    store: EntityStore
    residents: Residents
    revisions: Revisions
    infers: bool
    hands_over: bool


def shares_of(owners: Ints, trackers: int) -> list[slice]:
    """Each tracker's records."""
    if trackers == 1:
        return [slice(0, len(owners))]
    return [slice(*bounds) for bounds in pairwise(owners.searchsorted(np.arange(trackers + 1)).tolist())]


def run_parts(
    trackers: Sequence[Owner], owners: Ints, merged: Merged, hearing: Hearing, counts: Counter[str]
) -> Iterator[Outcome]:
    """Takes the records in order, as many at a time as there is room for."""
    first = trackers[0]
    runner = Runner(first.compiled, first.infers, first.hands_over)
    for own, rows in _located(trackers, owners, merged.entities):
        part = Part(merged.entities[own], merged.batch.select(own), rows, hearing.select(own), owners[own])
        outcome = _run(trackers, runner, part, counts)
        first.residents.touch(rows)
        yield outcome._replace(origins=merged.origins[own], owners=owners[own])


def _located(trackers: Sequence[Owner], owners: Ints, entities: Sequence[str]) -> Iterator[tuple[slice, Ints]]:
    """Each part, and its entities' rows in the cache."""
    shares = list(zip(trackers, shares_of(owners, len(trackers)), strict=True))
    if len(trackers) > 1 and len(entities) <= trackers[0].compiled.most_records:
        rows = locate_together([(tracker.residents, entities[share]) for tracker, share in shares])
        if rows is not None:
            yield slice(0, len(entities)), rows
            return
    for tracker, share in shares:
        for part, rows in tracker.residents.in_parts(entities[share]):
            yield slice(share.start + part.start, share.start + part.stop), rows


def _run(trackers: Sequence[Owner], runner: Runner, part: Part, counts: Counter[str]) -> Outcome:
    """Runs the part, and then whatever has stalled."""
    run = runner.run(part)
    counts.update(run.counts)
    for owner, paging in run.pagings.items():
        keep_pages(runner.compiled, trackers[owner].store, paging)
    if run.stalls is None:
        return run.outcome
    assert part.owners is not None
    pieces = []
    rejections = []
    for owner in np.unique(part.owners[run.stalls != Stall.NOT_STALLED]).tolist():
        stalls = np.where(part.owners == owner, run.stalls, Stall.NOT_STALLED)
        reviser = trackers[owner].revisions.finish(runner, part, stalls, counts)
        pieces += reviser.pieces
        rejections += reviser.rejections
    return joined(run.outcome, pieces, rejections)
