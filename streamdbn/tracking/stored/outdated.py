"""Reads what must outlive a fresh start from rows whose beliefs mean nothing any more: how their alerts stand."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Ints, Records
from streamdbn.native.pinning import Pinner
from streamdbn.tracking.cache import CacheShape, new_cache
from streamdbn.tracking.lists import release_all
from streamdbn.tracking.state import NEVER
from streamdbn.tracking.stored.columns import Column
from streamdbn.tracking.stored.descriptor import Descriptor
from streamdbn.tracking.stored.row_formats import row_format
from streamdbn.tracking.stored.rows import ALL_READ, Packing, unpack
from streamdbn.tracking.stored.sections import Place, words_of
from streamdbn.tracking.stored.tail_bytes import with_room_for_tails, words_for
from streamdbn.tracking.window.slicing import Slicing


class AlertCounts(NamedTuple):
    entity: str
    changes: Ints  # [alerts]
    time: int  # at which the entity's newest slice began, or 0 if it has none
    was_holding: bool  # whether a slice of its had yet to be published


def alert_counts(
    rows: Mapping[str, bytes], descriptor: Descriptor, slicing: Slicing, sections: Records
) -> Iterator[AlertCounts]:
    """For each entity that has had an alert or holds a slice back.

    A damaged row is passed over, since a fresh start is its remedy.
    """
    sections = sections[sections["place"] == Place.ALERTS]
    none = np.zeros(0, np.int64)
    form = row_format(
        descriptor, Slicing(slicing.timing, none, none, none, 0, 0, none, np.zeros((0, 0), bool)), [], sections
    )
    shape = CacheShape(descriptor.window, 0, 0, form.checkpoints.belief.width, 0, len(sections), 1)
    cache = new_cache(shape, capacity=1)
    words = words_of(cache)
    pinner = Pinner[Packing]()
    entity = cache.entities[0]
    changes = cache.alerts["changes"][0]
    for name, row in rows.items():
        release_all(cache.tails)
        cache = with_room_for_tails(cache, words_for(len(row)) + 1)
        if unpack(pinner.pin(Packing(form, cache, words)), 0, Column.of([row])) != ALL_READ:
            continue
        if not (changes.any() or entity["has_due"]):
            continue
        time = 0 if entity["reset_at"] == NEVER else int(entity["reset_at"])
        if entity["length"]:
            newest = int(cache.slots["number"][cache.order[0, entity["length"] - 1]])
            time = newest * (descriptor.slice or 1) + descriptor.offset
        yield AlertCounts(name, changes.copy(), time, bool(entity["has_due"]))
