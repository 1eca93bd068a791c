"""Reads an entity's slices back from its pages and its row, and drops the pages that it no longer needs."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Ints
from streamdbn.tracking.compiled import CompiledModel
from streamdbn.tracking.state import NEVER
from streamdbn.tracking.stored.deltas import Changes
from streamdbn.tracking.stored.header import Header
from streamdbn.tracking.stored.page_format import Page
from streamdbn.tracking.stored.page_store import PageStore, page_key
from streamdbn.tracking.stored.slices import SHORTEST_SLICE, index_slices
from streamdbn.tracking.work import PAGE_SLICES

_START = Page(b"", b"", 0, NEVER)  # of a history


class Stretch(NamedTuple):
    """All of an entity's slices after one of its pages."""

    page_number: int
    page: Page
    paged: int  # how many of the slices are in later pages
    packed: bytes
    starts: Ints  # [slices]: where each is in `packed`
    numbers: Ints  # [slices]


def read_stretch(pages: PageStore, entity: str, row: bytes, earliest: int, lead: int) -> Stretch:
    """From at least `lead` slices before the slice `earliest`, or as far back as the journal goes."""
    header = Header.of(row)
    parts = [row[header.body :]]
    _, numbers = _index(parts[0])
    earlier = int(np.count_nonzero(numbers < earliest))
    paged = 0
    for page_number in range(header.last_page, header.first_page - 1, -1):
        page = Page.of(pages.get(page_key(entity, page_number))) if page_number else _START
        if page_number == header.first_page or (page.number < earliest and earlier >= lead):
            break
        parts.append(page.packed)
        paged += page.slices
        if earliest != NEVER:
            earlier += int(np.count_nonzero(_index(page.packed)[1] < earliest))
    packed = b"".join(reversed(parts))
    return Stretch(page_number, page, paged, packed, *_index(packed))


def read_all(pages: PageStore, entity: str, row: bytes) -> Stretch:
    return read_stretch(pages, entity, row, NEVER, 0)


def _index(packed: bytes) -> tuple[Ints, Ints]:
    starts, numbers = np.empty((2, len(packed) // SHORTEST_SLICE), np.int64)
    count = index_slices(np.frombuffer(packed, np.uint8), starts, numbers)
    return starts[:count], numbers[:count]


def drop_old_pages(compiled: CompiledModel, pages: PageStore, rows: Iterable[int]) -> None:
    """Of entities that have just sealed one. An entity with late records waiting keeps all its pages."""
    entities = compiled.active.cache.entities
    most_paged = compiled.journal_slices + compiled.timing.kept + PAGE_SLICES
    own = np.fromiter(dict.fromkeys(rows), np.int64)
    own = own[(entities["paged"][own] >= most_paged) & (entities["waiting"][own] == 0)]
    fields = (entities[field][own].tolist() for field in ("first_page", "last_page", "paged"))
    dropped: Changes = {}
    firsts = []
    kept = []
    for row, first, last, paged in zip(own.tolist(), *fields, strict=True):
        entity = compiled.active.names[row]
        while paged >= most_paged:
            if paged == PAGE_SLICES * (last - first):
                paged -= PAGE_SLICES
            elif pages.restored:
                paged -= Page.of(pages.get(page_key(entity, first + 1))).slices
            else:
                break
            if first:
                dropped[page_key(entity, first)] = None
            first += 1
        firsts.append(first)
        kept.append(paged)
    entities["first_page"][own] = firsts
    entities["paged"][own] = kept
    pages.update(dropped)
