"""The mean of a continuous variable's readings in a slice, in bounded memory.

A lone reading lives in the slot's evidence row. From the second on, each is also a *span* in the slot's list, so that
it can be recognised if it is sent again, corrected, or dropped by a reset. A variable's spans are in order of time.
When a slice has too many, the older ones that lie closest together are folded into spans of several readings. The mean
stays exact, but no further reading can be taken for a time within such a span.
"""

import math
from enum import IntEnum

from streamdbn.arrays import Record, Records
from streamdbn.native.jit import apart, inline
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.lists import append, insert, items_of, resize
from streamdbn.tracking.window.slicing import Repeats, Slicing, takes_mean


class Effect(IntEnum):
    """What a reading does to a mean."""

    NOTHING = 0
    ADDED = 1
    CORRECTED = 2
    TOO_LATE = 3


@inline
def _fill(span: Record, column: int, time: int, value: float) -> None:
    span.column = column
    span.count = 1
    span.first = time
    span.last = time
    span.total = value


@inline
def add_span(cache: EntityCache, slot: int, column: int, first: int, last: int, count: int, total: float) -> None:
    """From a stored row, which has a variable's spans in order. `settle_means` must follow."""
    if is_lone(cache, slot, column):
        _fill(append(cache.spans, slot), column, cache.times[slot, column], cache.evidence[slot, column])
    span = append(cache.spans, slot)
    _fill(span, column, first, total)
    span.last = last
    span.count = count


@inline
def _has_spans(spans: Records, column: int) -> bool:
    k = len(spans) - 1
    while k >= 0 and spans[k].column != column:
        k -= 1
    return k >= 0


@apart
def add_to_mean(slicing: Slicing, cache: EntityCache, slot: int, column: int, time: int, value: float) -> Effect:
    """The slot has a reading of this variable already. `settle_means` must follow."""
    corrects = slicing.repeats[column] == Repeats.MEAN_BY_TIME
    if is_lone(cache, slot, column):
        _fill(append(cache.spans, slot), column, cache.times[slot, column], cache.evidence[slot, column])
    spans = items_of(cache.spans, slot)
    place = len(spans)
    for k in range(len(spans) - 1, -1, -1):
        span = spans[k]
        if span.column != column:
            continue
        if span.last < time:
            break
        if span.first > time:
            place = k
        elif span.count > 1:
            return Effect.TOO_LATE
        elif span.total == value:
            return Effect.NOTHING
        elif corrects:
            span.total = value
            return Effect.CORRECTED
    _fill(insert(cache.spans, slot, place), column, time, value)
    return Effect.ADDED


@inline
def copy_spans(cache: EntityCache, source: int, target: int, after: int) -> bool:
    """Those that begin after this time. Says whether any was left out."""
    originals = items_of(cache.spans, source)
    resize(cache.spans, target, len(originals))
    copies = items_of(cache.spans, target)
    kept = 0
    for span in originals:
        if span.first > after:
            copies[kept] = span
            kept += 1
    resize(cache.spans, target, kept)
    return kept < len(originals)


@inline
def _count_spans(spans: Records, column: int) -> int:
    count = 0
    for span in spans:
        count += span.column == column
    return count


@inline
def _mean_gap(spans: Records, column: int, gaps: int) -> int:
    """Of the first so many gaps between a variable's spans."""
    total = 0
    met = 0
    end = 0
    for span in spans:
        if span.column == column and met <= gaps:
            if met:
                total += span.first - end
            end = span.last
            met += 1
    return total // gaps


@inline
def _fold_older_half(cache: EntityCache, slot: int, column: int, count: int) -> None:
    """A long gap is left open, since late readings may yet fill it."""
    spans = items_of(cache.spans, slot)
    gaps = count // 2
    longest = 2 * _mean_gap(spans, column, gaps)
    kept = 0
    met = 0
    previous = 0  # where the variable's span before this one now is
    for k in range(len(spans)):
        span = spans[k]
        if span.column == column:
            met += 1
            earlier = spans[previous]
            if 1 < met <= gaps + 1 and span.first - earlier.last <= longest:
                earlier.count += span.count
                earlier.total += span.total
                earlier.last = span.last
                continue
            previous = kept
        spans[kept] = span
        kept += 1
    resize(cache.spans, slot, kept)


@inline
def _fold_to_fit(slicing: Slicing, cache: EntityCache, slot: int) -> None:
    averaged = 0
    for column in range(len(slicing.states)):
        averaged += takes_mean(slicing, column)
    while cache.spans.heads[slot].length > slicing.most_spans:
        for column in range(len(slicing.states)):
            count = _count_spans(items_of(cache.spans, slot), column)
            if count > slicing.most_spans // averaged:
                _fold_older_half(cache, slot, column, count)


@apart
def settle_means(slicing: Slicing, cache: EntityCache, slot: int) -> None:
    """Puts each mean in the slot's evidence row, with the time of its latest reading."""
    if cache.spans.heads[slot].length > slicing.most_spans:
        _fold_to_fit(slicing, cache, slot)
    spans = items_of(cache.spans, slot)
    evidence = cache.evidence[slot]
    counts = cache.reading_counts
    for span in spans:
        evidence[span.column] = 0.0
        counts[span.column] = 0
    for span in spans:
        evidence[span.column] += span.total
        counts[span.column] += span.count
        cache.times[slot, span.column] = span.last
    for span in spans:
        if counts[span.column]:
            evidence[span.column] /= counts[span.column]
            counts[span.column] = 0


@inline
def is_lone(cache: EntityCache, slot: int, column: int) -> bool:
    """Whether the variable's reading is in the evidence row alone."""
    return not (math.isnan(cache.evidence[slot, column]) or _has_spans(items_of(cache.spans, slot), column))
