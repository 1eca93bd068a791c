"""Takes packed slices through a window again.

A revision goes back to a page's checkpoint and restores each slice since. And a row that has been recovered from a
changelog may have a checkpoint from some records ago, which must first *catch up* with the end of its tail.
"""

from streamdbn.arrays import Ints, Record
from streamdbn.native.jit import apart, inline
from streamdbn.tracking.cache import EntityCache, empty_tail
from streamdbn.tracking.state import NEVER, Kind
from streamdbn.tracking.stored.checkpoints import DAMAGED
from streamdbn.tracking.stored.page_format import unpack_page_checkpoint
from streamdbn.tracking.stored.rows import RowFormat
from streamdbn.tracking.stored.slices import slice_contents, unpack_into_spare
from streamdbn.tracking.stored.tail_bytes import tail_of
from streamdbn.tracking.window.departures import announce
from streamdbn.tracking.window.drafts import begin_draft, publish_from_first_due
from streamdbn.tracking.window.slicing import Slicing, withdraw
from streamdbn.tracking.work import NONE, Departure, Reason, Work


@apart
def go_back(form: RowFormat, cache: EntityCache, work: Work, job: Record) -> None:
    """Leaves only the checkpoint of the page at `job.source`, or nothing if that is NONE.

    The job's slice is that of the earliest late record.
    """
    entity = cache.entities[job.row]
    slot = cache.order[job.row, 0]
    from_page = job.source != NONE
    number = NEVER
    entity.retired_count = 0
    if from_page:
        entity.retired_count = unpack_page_checkpoint(form, cache, slot, work.packed, job.source)
        work.counts[0].damaged += entity.retired_count == DAMAGED
        number = cache.slots[slot].number
    entity.length = from_page
    entity.has_checkpoint = from_page
    entity.retired = from_page
    entity.fresh = from_page
    entity.has_due = 0
    entity.revised_from = job.number
    entity.changed = 1
    empty_tail(entity)
    fallback = cache.fallbacks[job.row]
    if entity.has_fallback and fallback.has_checkpoint and fallback.landing >= job.number:
        entity.has_fallback = 0  # it is noted again if its leap is still one
    announce(work, job, Departure.REWIND, number)


@inline
def draft_restored(form: RowFormat, cache: EntityCache, work: Work, job: Record, order: Ints) -> bool:
    """The slice follows all those of the window. It is published only if a late record has changed one of them."""
    entity = cache.entities[job.row]
    begin_draft(cache, job, order)
    spare = order[-1]
    if unpack_into_spare(form.slices, cache, spare, work.packed, job.source) == DAMAGED:
        work.counts[0].damaged += 1
        return False
    order[-1] = order[job.length]
    order[job.length] = spare
    job.length += 1
    job.retiring = max(job.length - job.retired - form.slices.slicing.timing.recent, 0)
    if entity.revised:
        publish_from_first_due(cache, job, order)
    else:
        job.first_published = job.length
        entity.has_due |= cache.slots[spare].due
    return True


@inline
def draft_catching_up(form: RowFormat, cache: EntityCache, work: Work, job: Record, order: Ints) -> bool:
    """A window of only the checkpoint and the slice after it."""
    entity = cache.entities[job.row]
    order[0] = cache.order[job.row, 0]
    order[1] = cache.order[job.row, -1]
    at = entity.tail_bytes - entity.unfiltered
    if unpack_into_spare(form.slices, cache, order[1], tail_of(cache, job.row), at) == DAMAGED:
        work.counts[0].damaged += 1
        return False
    job.length = 2
    job.first_published = job.length
    return True


@inline
def settle_catching_up(slicing: Slicing, cache: EntityCache, work: Work, job: Record) -> bool:
    """False if the entity can get no further. A look leaves a slice that has become impossible to the next record."""
    entity = cache.entities[job.row]
    order = cache.order[job.row]
    work.outcomes[job.record].first_posterior = NONE
    if not job.drafted or (job.impossible_at != NONE and job.kind == Kind.CATCH_UP):
        return False
    if job.impossible_at == NONE:
        order[0], order[-1] = order[-1], order[0]
    else:
        withdraw(slicing, cache, work, job, Reason.OUTDATED, order[-1])
        entity.edition += 1
        entity.changed = 1
    _, end = slice_contents(tail_of(cache, job.row), entity.tail_bytes - entity.unfiltered)
    entity.unfiltered = entity.tail_bytes - end
    return True
