"""Packs the slices that leave a window, and seals them into pages."""

from streamdbn.arrays import Ints, Record
from streamdbn.native.jit import apart, inline, shared
from streamdbn.native.varints import get_varint
from streamdbn.tracking.cache import EntityCache, empty_tail
from streamdbn.tracking.state import Kind
from streamdbn.tracking.stored.page_format import pack_page
from streamdbn.tracking.stored.rows import RowFormat
from streamdbn.tracking.stored.slices import pack_slice, slice_contents
from streamdbn.tracking.stored.tail_bytes import append_to_tail, tail_of, words_for
from streamdbn.tracking.window.departures import change_pages
from streamdbn.tracking.work import PAGE_BYTES, PAGE_SLICES, Work

_SCATTER = 251  # a prime, since the sources of one entity's records are often a round number apart


@shared
def room_for_tails(work: Work) -> int:
    """The words that one wave may add."""
    return len(work.jobs) * words_for(work.most_tail_bytes)


@inline
def has_room_for_pages(work: Work) -> bool:
    counts = work.counts[0]
    changes = counts.page_changes + work.drafts.size + 2 * len(work.jobs)
    most_bytes = counts.page_bytes + len(work.jobs) * work.most_page_bytes
    return bool(changes <= len(work.page_changes) and most_bytes <= len(work.pages))


@apart
def _seal(form: RowFormat, cache: EntityCache, work: Work, job: Record, slot: int, retired_count: int) -> None:
    """The slot is that of the tail's last slice."""
    entity = cache.entities[job.row]
    end = pack_page(form, cache, job.row, slot, retired_count, work.pages, work.counts[0].page_bytes)
    entity.last_page += 1
    change_pages(work, job, entity.last_page, entity.last_page, end)
    if entity.has_origin:
        entity.paged += entity.tail_slices
    else:
        entity.has_origin = 1
        entity.first_page = entity.last_page
    empty_tail(entity)


@inline
def _is_full(cache: EntityCache, row: int) -> bool:
    """First pages differ in length. A fleet would otherwise have all its tails full, and seal them all, at once."""
    entity = cache.entities[row]
    slices = PAGE_SLICES
    if not entity.last_page:
        tail = tail_of(cache, row)
        at, _ = slice_contents(tail, 0)
        _, at = get_varint(tail, at)
        source, _ = get_varint(tail, at)
        slices -= source % _SCATTER % PAGE_SLICES
    return bool(entity.tail_slices >= slices or entity.tail_bytes >= PAGE_BYTES)


@inline
def extend_tail(form: RowFormat, cache: EntityCache, work: Work, job: Record, order: Ints) -> None:
    """Before the job's commit: with the slices up to the one that will then be the checkpoint."""
    entity = cache.entities[job.row]
    retired_count = 0 if job.kind == Kind.RESET else entity.retired_count
    before_window = retired_count - job.retired
    end = job.retired + job.retiring - form.slices.slicing.timing.kept
    if job.has_checkpoint and not entity.has_origin:
        _seal(form, cache, work, job, order[0], before_window + 1)
    if end > 0 and not job.has_checkpoint:
        entity.edition += 1
    for position in range(job.has_checkpoint, end):
        scratch = work.counts[0].page_bytes
        packed = pack_slice(form.slices, cache, order[position], work.pages, scratch)
        append_to_tail(cache, job.row, work.pages[scratch:packed], 1)
        if _is_full(cache, job.row):
            _seal(form, cache, work, job, order[position], before_window + position + 1)
