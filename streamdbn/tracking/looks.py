"""Reads entities' open slices. It brings cached beliefs up to date, and changes no state."""

from enum import IntEnum

from streamdbn.arrays import Ints
from streamdbn.native.jit import entry, inline
from streamdbn.native.pinning import Pinned, unpinned
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.execution import execute
from streamdbn.tracking.native_model import NativeModel, Tracking
from streamdbn.tracking.signals.judging import mark_newest
from streamdbn.tracking.steps import begin_steps, list_steps
from streamdbn.tracking.window.drafts import begin_draft
from streamdbn.tracking.work import NONE, Work


class Extent(IntEnum):
    LAST_SLICE = 0
    OPEN_SLICES = 1  # those that are recent


@inline
def _list_look(model: NativeModel, cache: EntityCache, work: Work, index: int, extent: int) -> None:
    job = work.jobs[index]
    outcome = work.outcomes[job.record]
    outcome.first_posterior = NONE
    outcome.posteriors = 0
    scratch = begin_steps(work, index)
    begin_draft(cache, job, work.drafts[index])
    job.first_published = max(job.retired, job.length - 1) if extent == Extent.LAST_SLICE else job.retired
    if not cache.entities[job.row].unfiltered:
        list_steps(model, cache, work, job, work.drafts[index], scratch)


@inline
def _finish_look(cache: EntityCache, work: Work, index: int) -> None:
    """An entity whose evidence a new model has made impossible shows nothing until its next record mends it."""
    job = work.jobs[index]
    entity = cache.entities[job.row]
    if entity.unfiltered:
        return
    if job.impossible_at != NONE:
        entity.fresh = min(entity.fresh, job.impossible_at)
        return
    entity.fresh = entity.length
    work.outcomes[job.record].posteriors = job.length - job.first_published
    mark_newest(cache, work, job)


@entry
def look(tracking: Pinned[Tracking], rows: Ints, extent: int) -> None:
    """Leaves in `work` what `track` would, with one record for each of these distinct rows."""
    model, _, cache, work, _ = unpinned(tracking)
    for first in range(0, len(rows), len(work.jobs)):
        jobs = min(len(work.jobs), len(rows) - first)
        for index in range(jobs):
            work.jobs[index].record = first + index
            work.jobs[index].row = rows[first + index]
            _list_look(model, cache, work, index, extent)
        execute(model, cache, work, jobs)
        for index in range(jobs):
            _finish_look(cache, work, index)
