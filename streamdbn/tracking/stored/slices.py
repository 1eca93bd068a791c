"""A slice's evidence as bytes. It is read under the present `time.repeats`, whatever that was when it was written."""

import math
from typing import NamedTuple

from streamdbn.arrays import Bytes, Ints
from streamdbn.native.jit import inline
from streamdbn.native.varints import LONGEST_VARINT, get_float, get_varint, put_float, put_varint
from streamdbn.tape.operations import SOFT
from streamdbn.tape.repeats import LIKELIHOOD
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.lists import items_of
from streamdbn.tracking.stored.checkpoints import DAMAGED
from streamdbn.tracking.window.means import add_span, add_to_mean, is_lone, settle_means
from streamdbn.tracking.window.reading_logs import log_reading, settle_log
from streamdbn.tracking.window.slicing import Repeats, Slicing, likelihood_count, takes_mean

NO_COLUMN = -1  # for a stored variable that the model no longer has
SHORTEST_READING = 3  # bytes

_END = -1
_SPAN = -2  # comes before a reading that stands for several
# A slice's flags share a varint with its count of passes.
_DUE = 32
_UNSEEN = 64
_LEAPT = 128
_READING_BYTES = 3 + LONGEST_VARINT + 8
_SPAN_BYTES = _READING_BYTES + 1 + 2 * LONGEST_VARINT


class SliceFormat(NamedTuple):
    slicing: Slicing
    ids: Ints  # [variables]: each column's number in stored rows
    columns: Ints  # the reverse
    stored_states: Ints  # by stored number; 0 if continuous


def most_slice_bytes(slicing: Slicing) -> int:
    """A change of `time.repeats` can add one reading of every variable to a full log."""
    width = len(slicing.states) + int(slicing.states.sum())
    logged = slicing.most_logged + width if slicing.most_logged else 0
    readings = (len(slicing.states) + logged) * _READING_BYTES + slicing.most_spans * _SPAN_BYTES
    return 4 * LONGEST_VARINT + readings + 8 * int(slicing.states.sum())


@inline
def has_folded_spans(slicing: Slicing, cache: EntityCache, slot: int) -> bool:
    found = False
    if slicing.most_spans:
        for span in items_of(cache.spans, slot):
            found |= span.count > 1
    return found


@inline
def _put_reading(form: SliceFormat, data: Bytes, at: int, column: int, elapsed: int, value: float) -> int:
    at = put_varint(data, at, form.ids[column])
    at = put_varint(data, at, elapsed)
    if form.slicing.states[column]:
        return put_varint(data, at, int(value))
    return put_float(data, at, value)


@inline
def _is_in_row_alone(slicing: Slicing, cache: EntityCache, slot: int, column: int) -> bool:
    if takes_mean(slicing, column):
        return is_lone(cache, slot, column)
    return bool(slicing.repeats[column] == Repeats.LAST and not math.isnan(cache.evidence[slot, column]))


@inline
def pack_slice(form: SliceFormat, cache: EntityCache, slot: int, data: Bytes, at: int) -> int:
    slicing = form.slicing
    evidence = cache.evidence[slot]
    own = cache.slots[slot]
    at = put_varint(data, at, own.number)
    at = put_varint(data, at, own.source)
    at = put_varint(data, at, own.passed + _DUE * own.due + _UNSEEN * own.unseen + _LEAPT * own.leapt)
    time = 0  # of the reading before
    for column in range(len(slicing.states)):
        if not _is_in_row_alone(slicing, cache, slot, column):
            continue
        at = _put_reading(form, data, at, column, cache.times[slot, column] - time, evidence[column])
        time = cache.times[slot, column]
        for state in range(likelihood_count(slicing, column, evidence[column])):
            at = put_float(data, at, evidence[slicing.soft_at[column] + state])
    if slicing.most_spans:
        for span in items_of(cache.spans, slot):
            if span.count > 1:
                at = put_varint(data, at, _SPAN)
                at = put_varint(data, at, span.count)
                at = put_varint(data, at, span.last - span.first)
            at = _put_reading(form, data, at, span.column, span.last - time, span.total)
            time = span.last
    if slicing.most_logged:
        for reading in items_of(cache.logs, slot):
            if reading.column == LIKELIHOOD:
                at = put_float(data, at, reading.value)
            else:
                at = _put_reading(form, data, at, reading.column, reading.time - time, reading.value)
                time = reading.time
    return put_varint(data, at, _END)


class _Stored(NamedTuple):
    """One reading, or the total of several over `duration` up to `time`."""

    column: int
    time: int
    value: float
    readings: int
    duration: int


@inline
def _take_reading(slicing: Slicing, cache: EntityCache, slot: int, stored: _Stored) -> bool:
    """Says whether it now stands in the evidence row."""
    column = stored.column
    first = math.isnan(cache.evidence[slot, column])
    if slicing.repeats[column] == Repeats.EACH:
        log_reading(cache, slot, column, stored.time, stored.value / stored.readings)
        return False
    if takes_mean(slicing, column) and stored.readings > 1:
        add_span(cache, slot, column, stored.time - stored.duration, stored.time, stored.readings, stored.value)
    elif takes_mean(slicing, column) and not first:
        add_to_mean(slicing, cache, slot, column, stored.time, stored.value)
        return False
    elif not first and stored.time < cache.times[slot, column]:
        return False
    cache.evidence[slot, column] = stored.value / stored.readings
    cache.times[slot, column] = stored.time
    return True


@inline
def _unpack_likelihoods(
    slicing: Slicing, cache: EntityCache, slot: int, stored: _Stored, stands: bool, states: int, data: Bytes, at: int
) -> int:
    for state in range(states):
        likelihood, at = get_float(data, at)
        if stands:
            cache.evidence[slot, slicing.soft_at[stored.column] + state] = likelihood
        elif stored.column != NO_COLUMN and slicing.repeats[stored.column] == Repeats.EACH:
            log_reading(cache, slot, LIKELIHOOD, stored.time, likelihood)
    return at


@inline
def _unpack_readings(form: SliceFormat, cache: EntityCache, slot: int, data: Bytes, at: int) -> int:
    time = 0
    while at < len(data):
        variable, at = get_varint(data, at)
        if variable == _END:
            return at
        count = 1
        duration = 0
        if variable == _SPAN:
            count, at = get_varint(data, at)
            duration, at = get_varint(data, at)
            variable, at = get_varint(data, at)
        if not 0 <= variable < len(form.columns) or count < 1:
            break
        elapsed, at = get_varint(data, at)
        time += elapsed
        states = form.stored_states[variable]
        if states:
            state, at = get_varint(data, at)
            value = float(state)
            if not SOFT <= state < states or count > 1:
                break
        else:
            value, at = get_float(data, at)
        stored = _Stored(form.columns[variable], time, value, count, duration)
        stands = stored.column != NO_COLUMN and _take_reading(form.slicing, cache, slot, stored)
        if states and value == SOFT:
            if at + 8 * states > len(data):
                break
            at = _unpack_likelihoods(form.slicing, cache, slot, stored, stands, states, data, at)
    return DAMAGED


@inline
def unpack_slice(form: SliceFormat, cache: EntityCache, slot: int, data: Bytes, at: int) -> int:
    slicing = form.slicing
    own = cache.slots[slot]
    own.number, at = get_varint(data, at)
    own.source, at = get_varint(data, at)
    flags, at = get_varint(data, at)
    own.passed = flags % _DUE
    own.due = flags & _DUE > 0
    own.unseen = flags & _UNSEEN > 0
    own.leapt = flags & _LEAPT > 0
    for column in range(len(slicing.states)):
        cache.evidence[slot, column] = math.nan
    at = _unpack_readings(form, cache, slot, data, at)
    if at == DAMAGED:
        return DAMAGED
    if slicing.most_spans and cache.spans.heads[slot].length:
        settle_means(slicing, cache, slot)
    if slicing.most_logged:
        settle_log(slicing, cache, slot)
    return at
