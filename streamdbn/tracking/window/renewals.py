"""A component is new in the whole slice of its reset, so that slice must not hold readings of the old part.

What is dropped depends on times alone, so it is the same in whatever order the slice's records came.
"""

import math

from streamdbn.native.jit import apart, inline
from streamdbn.tape.repeats import LIKELIHOOD
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.lists import items_of, resize
from streamdbn.tracking.window.means import settle_means
from streamdbn.tracking.window.reading_logs import settle_log
from streamdbn.tracking.window.slicing import Slicing


@inline
def has_renewal(slicing: Slicing, cache: EntityCache, slot: int) -> bool:
    found = False
    for regime in slicing.renewals:
        found |= not math.isnan(cache.evidence[slot, regime])
    return found


@inline
def _is_of_old_part(slicing: Slicing, cache: EntityCache, slot: int, column: int, time: int) -> bool:
    old = False
    for component, regime in enumerate(slicing.renewals):
        if slicing.shows[component, column] and not math.isnan(cache.evidence[slot, regime]):
            old |= time < cache.times[slot, regime]
    return old


@inline
def _drop_spans(slicing: Slicing, cache: EntityCache, slot: int) -> bool:
    spans = items_of(cache.spans, slot)
    kept = 0
    for k in range(len(spans)):
        # Those that keep a span get their mean back.
        cache.evidence[slot, spans[k].column] = math.nan
        if not _is_of_old_part(slicing, cache, slot, spans[k].column, spans[k].first):
            spans[kept] = spans[k]
            kept += 1
    resize(cache.spans, slot, kept)
    settle_means(slicing, cache, slot)
    return kept < len(spans)


@inline
def _drop_logged(slicing: Slicing, cache: EntityCache, slot: int) -> bool:
    log = items_of(cache.logs, slot)
    kept = 0
    old = False
    for k in range(len(log)):
        # Likelihoods go with the reading before them.
        if log[k].column != LIKELIHOOD:
            old = _is_of_old_part(slicing, cache, slot, log[k].column, log[k].time)
        if not old:
            log[kept] = log[k]
            kept += 1
    resize(cache.logs, slot, kept)
    settle_log(slicing, cache, slot)
    return kept < len(log)


@apart
def drop_old_readings(slicing: Slicing, cache: EntityCache, slot: int) -> bool:
    """Those that show a renewed component, and were made before its reset. Says whether there was any."""
    dropped = False
    if slicing.most_spans:
        dropped |= _drop_spans(slicing, cache, slot)
    if slicing.most_logged:
        dropped |= _drop_logged(slicing, cache, slot)
    for column in range(len(slicing.states)):
        if math.isnan(cache.evidence[slot, column]):
            continue
        if _is_of_old_part(slicing, cache, slot, column, cache.times[slot, column]):
            cache.evidence[slot, column] = math.nan
            dropped = True
    return dropped
