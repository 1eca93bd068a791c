"""A slice's evidence as bytes. It is read under the present `time.repeats`, whatever that was when it was written."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Bytes, Ints
from streamdbn.native.jit import apart, entry, inline
from streamdbn.native.lanes import bits_of
from streamdbn.native.varints import LONGEST_VARINT, get_float, get_varint, put_float, put_varint
from streamdbn.tape.operations import SOFT
from streamdbn.tape.repeats import LIKELIHOOD
from streamdbn.tracking.cache import EntityCache, forget_packing
from streamdbn.tracking.lists import items_of, resize
from streamdbn.tracking.stored.checkpoints import DAMAGED
from streamdbn.tracking.stored.columns import copy_bytes
from streamdbn.tracking.stored.short_varints import get_short_varint, put_short_varint
from streamdbn.tracking.window.means import add_span, add_to_mean, is_lone, settle_means
from streamdbn.tracking.window.reading_logs import log_reading, settle_log
from streamdbn.tracking.window.slicing import Repeats, Slicing, likelihood_count, takes_mean

NO_COLUMN = -1  # for a stored variable that the model no longer has
SHORTEST_READING = 2  # bytes
SHORTEST_SLICE = 4

_LENGTH_BIAS = 64  # so that one byte holds any length up to 127
_MOST_DECIMALS = 6
_POWERS_OF_TEN = 10.0 ** np.arange(_MOST_DECIMALS + 1)
_HUNDRED = np.uint64(100)
_LARGEST_DECIMAL = 4e9  # its millionths are whole numbers that a float holds exactly
# A reading begins with one varint: its Form, whether a time follows, and how many variables lie before its own.
_TIMED = 16
_NEXT_VARIABLE = 32
# In rows of formats 1 and 2, these stand in place of a variable.
_END = -1
_SPAN = -2  # comes before a reading that stands for several
# A slice's flags share a varint with its count of passes.
_DUE = 32
_UNSEEN = 64
_LEAPT = 128
_READING_BYTES = 4 + LONGEST_VARINT + 8
_SPAN_BYTES = _READING_BYTES + 1 + 2 * LONGEST_VARINT


class Form(IntEnum):
    """How a value is written. Those before FLOAT are whole numbers, with so many decimals."""

    WHOLE = 0  # also a state's index
    FLOAT = _MOST_DECIMALS + 1
    SPAN = _MOST_DECIMALS + 2  # no value: the next reading stands for several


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
    return 5 * LONGEST_VARINT + readings + 8 * int(slicing.states.sum())


@inline
def _as_decimal(value: float) -> tuple[int, int]:
    """Its Form, and its digits. Sensors report a few decimals, which take far fewer bytes than a float."""
    if not abs(value) < _LARGEST_DECIMAL:
        return Form.FLOAT.value, 0
    digits = int(np.rint(value * _POWERS_OF_TEN[_MOST_DECIMALS]))
    if bits_of(digits / _POWERS_OF_TEN[_MOST_DECIMALS]) != bits_of(value):
        return Form.FLOAT.value, 0
    # Two at a time, since a last digit is 0 too often for the branch to be predicted.
    size = np.uint64(abs(digits))
    decimals = _MOST_DECIMALS
    while decimals and not size % _HUNDRED:
        size //= _HUNDRED
        decimals -= 2
    return decimals, int(np.int64(size) * np.sign(digits))


@inline
def _put_reading(data: Bytes, at: int, skipped: int, elapsed: int, value: float) -> int:
    form, digits = _as_decimal(value)
    at = put_varint(data, at, skipped * _NEXT_VARIABLE + _TIMED * (elapsed != 0) + form)
    if elapsed:
        at = put_varint(data, at, elapsed)
    if form == Form.FLOAT:
        return put_float(data, at, value)
    return put_short_varint(data, at, digits)


@inline
def _is_in_row_alone(slicing: Slicing, cache: EntityCache, slot: int, column: int) -> bool:
    if takes_mean(slicing, column):
        return is_lone(cache, slot, column)
    return bool(slicing.repeats[column] == Repeats.LAST and not math.isnan(cache.evidence[slot, column]))


@inline
def _pack_readings(form: SliceFormat, cache: EntityCache, slot: int, data: Bytes, at: int) -> int:
    slicing = form.slicing
    evidence = cache.evidence[slot]
    time = cache.slots[slot].number * slicing.timing.slice + slicing.timing.offset  # of the reading before
    following = 0  # the variable after that reading's
    for column in range(len(slicing.states)):
        if not _is_in_row_alone(slicing, cache, slot, column):
            continue
        at = _put_reading(data, at, form.ids[column] - following, cache.times[slot, column] - time, evidence[column])
        time = cache.times[slot, column]
        following = form.ids[column] + 1
        for state in range(likelihood_count(slicing, column, evidence[column])):
            at = put_float(data, at, evidence[slicing.soft_at[column] + state])
    if slicing.most_spans:
        for span in items_of(cache.spans, slot):
            if span.count > 1:
                at = put_varint(data, at, Form.SPAN.value)
                at = put_varint(data, at, span.count)
                at = put_varint(data, at, span.last - span.first)
            at = _put_reading(data, at, form.ids[span.column] - following, span.last - time, span.total)
            time = span.last
            following = form.ids[span.column] + 1
    if slicing.most_logged:
        for reading in items_of(cache.logs, slot):
            if reading.column == LIKELIHOOD:
                at = put_float(data, at, reading.value)
            else:
                at = _put_reading(data, at, form.ids[reading.column] - following, reading.time - time, reading.value)
                time = reading.time
                following = form.ids[reading.column] + 1
    return at


@inline
def _prefix_length(data: Bytes, at: int, end: int) -> int:
    """For contents that begin one byte after `at`. They are moved on if their length needs more."""
    length = end - at - 1
    extra = 0
    while 2 * (length - _LENGTH_BIAS) >= 128 << (7 * extra):
        extra += 1
    if extra:
        for k in range(end - 1, at, -1):
            data[k + extra] = data[k]
    return put_varint(data, at, length - _LENGTH_BIAS) + length


@inline
def _remember_packing(cache: EntityCache, slot: int, packed: Bytes) -> None:
    forget_packing(cache, slot)
    if len(packed) <= cache.packed_readings.shape[1]:
        cache.packed_lengths[slot] = copy_bytes(packed, cache.packed_readings[slot], 0)


@inline
def _put_readings(form: SliceFormat, cache: EntityCache, slot: int, data: Bytes, at: int) -> int:
    if cache.packed_lengths[slot]:
        return copy_bytes(cache.packed_readings[slot][: cache.packed_lengths[slot]], data, at)
    end = _pack_readings(form, cache, slot, data, at)
    _remember_packing(cache, slot, data[at:end])
    return end


@inline
def pack_slice(form: SliceFormat, cache: EntityCache, slot: int, data: Bytes, at: int) -> int:
    own = cache.slots[slot]
    end = put_varint(data, at + 1, own.number)
    end = put_varint(data, end, own.source)
    end = put_varint(data, end, own.passed + _DUE * own.due + _UNSEEN * own.unseen + _LEAPT * own.leapt)
    return _prefix_length(data, at, _put_readings(form, cache, slot, data, end))


@inline
def end_slices(data: Bytes, at: int) -> int:
    return put_varint(data, at, -_LENGTH_BIAS)


@inline
def slice_contents(data: Bytes, at: int) -> tuple[int, int]:
    """Where they begin and end. They begin with the slice's number and its source, and are empty after the last."""
    length, at = get_varint(data, at)
    return at, at + length + _LENGTH_BIAS


@entry
def index_slices(data: Bytes, starts: Ints, numbers: Ints) -> int:
    """Lists the slices that lie end to end here, and returns how many there are."""
    count = 0
    at = 0
    while at < len(data) and count < len(starts):
        start, end = slice_contents(data, at)
        if end <= start:
            break
        starts[count] = at
        numbers[count], _ = get_varint(data, start)
        count += 1
        at = end
    return count


class _Head(NamedTuple):
    """All that comes before a reading's value."""

    variable: int
    elapsed: int
    form: int
    readings: int
    duration: int
    end: int


@inline
def _read_head(data: Bytes, at: int, following: int) -> _Head:
    readings = 1
    duration = 0
    elapsed = 0
    head, at = get_varint(data, at)
    if head == Form.SPAN:
        readings, at = get_varint(data, at)
        duration, at = get_varint(data, at)
        head, at = get_varint(data, at)
    if head & _TIMED:
        elapsed, at = get_varint(data, at)
    return _Head(following + head // _NEXT_VARIABLE, elapsed, head % _TIMED, readings, duration, at)


@inline
def _read_early_head(form: SliceFormat, data: Bytes, at: int) -> _Head:
    """In a row of format 1 or 2."""
    readings = 1
    duration = 0
    elapsed = 0
    variable, at = get_varint(data, at)
    if variable == _SPAN:
        readings, at = get_varint(data, at)
        duration, at = get_varint(data, at)
        variable, at = get_varint(data, at)
    if variable != _END:
        elapsed, at = get_varint(data, at)
    discrete = 0 <= variable < len(form.columns) and form.stored_states[variable] > 0
    return _Head(variable, elapsed, Form.WHOLE.value if discrete else Form.FLOAT.value, readings, duration, at)


@inline
def _read_value(data: Bytes, head: _Head) -> tuple[float, int]:
    if head.form == Form.FLOAT:
        return get_float(data, head.end)
    digits, at = get_short_varint(data, head.end)
    return digits / _POWERS_OF_TEN[head.form], at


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
def _unpack_readings(form: SliceFormat, cache: EntityCache, slot: int, data: Bytes, at: int, early: bool) -> int:
    timing = form.slicing.timing
    time = 0 if early else cache.slots[slot].number * timing.slice + timing.offset
    following = 0
    while at < len(data):
        head = _read_early_head(form, data, at) if early else _read_head(data, at, following)
        if early and head.variable == _END:
            return head.end
        if not 0 <= head.variable < len(form.columns) or head.readings < 1 or head.form > Form.FLOAT:
            return DAMAGED
        time += head.elapsed
        following = head.variable + 1
        value, at = _read_value(data, head)
        states = form.stored_states[head.variable]
        if states and not (SOFT <= value < states and head.form == Form.WHOLE and head.readings == 1):
            return DAMAGED
        stored = _Stored(form.columns[head.variable], time, value, head.readings, head.duration)
        is_known = stored.column != NO_COLUMN
        is_lone_so_far = is_known and head.readings == 1 and math.isnan(cache.evidence[slot, stored.column])
        stands = is_known and _take_reading(form.slicing, cache, slot, stored)
        if not (stands and is_lone_so_far):
            # Under today's model and `time.repeats`, the slice may be packed otherwise than it was.
            forget_packing(cache, slot)
        if states and value == SOFT:
            if at + 8 * states > len(data):
                return DAMAGED
            at = _unpack_likelihoods(form.slicing, cache, slot, stored, stands, states, data, at)
    return at if at == len(data) and not early else DAMAGED


@inline
def unpack_slice(form: SliceFormat, cache: EntityCache, slot: int, data: Bytes, at: int, early: bool) -> int:
    """It is `early` in a row of format 1 or 2."""
    slicing = form.slicing
    end = len(data)
    if not early:
        at, end = slice_contents(data, at)
    if not at < end <= len(data):
        return DAMAGED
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
    _remember_packing(cache, slot, data[at : at if early else end])
    at = _unpack_readings(form, cache, slot, data[:end], at, early)
    if at == DAMAGED:
        return DAMAGED
    if slicing.most_spans and cache.spans.heads[slot].length:
        settle_means(slicing, cache, slot)
    if slicing.most_logged:
        settle_log(slicing, cache, slot)
    return at


@apart
def unpack_into_spare(form: SliceFormat, cache: EntityCache, slot: int, data: Bytes, at: int) -> int:
    """For a slot that has been used before."""
    resize(cache.spans, slot, 0)
    resize(cache.logs, slot, 0)
    return unpack_slice(form, cache, slot, data, at, False)
