"""One entity's state as bytes, in format 1. docs/state.md gives the layout. Caches are never stored."""

import math
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Bytes, Ints
from streamdbn.native.jit import entry, inline
from streamdbn.native.lanes import bits_of, float_of, get_word, pointer, put_word
from streamdbn.tape.operations import SOFT
from streamdbn.tape.pool_layout import Layout
from streamdbn.tape.repeats import LIKELIHOOD
from streamdbn.tracking.state import DUE, HEARD, JUDGED, LAST, NEVER, Fleet, Shape
from streamdbn.tracking.window.reading_logs import append, summarise

FORMAT = 1

_BASED, _RESET = 1, 2
_FRACTION = 2**52 - 1
_ONE = 1023 << 52
# A cell's top 12 bits give its exponent's difference from the cell before. This value says that it follows in full.
_ESCAPE = -2048
_VARINT_BYTES = 10
_FLAGS_SHIFT = 5  # a slice's flags share an int with its count of passes
# The fields of a section. Its values are in the entity's watch, or else in its base's scores.
TAG, IN_WATCH, START, LENGTH = range(4)


class Codec(NamedTuple):
    layout: Layout
    shape: Shape
    cells: Ints  # [ages]: the cells of a belief that are in use
    ids: Ints  # [variables]: each column's number in stored rows
    columns: Ints  # the reverse; -1 for a variable that the model no longer has
    stored_states: Ints  # by stored number
    sections: Ints  # [sections, fields]


def most_bytes(layout: Layout, window: int, log_room: int = 0, section_ints: int = 0) -> int:
    """The largest that a row can be."""
    slice_bytes = 4 * _VARINT_BYTES + layout.variables * (3 + _VARINT_BYTES) + 8 * layout.evidence_width
    slice_bytes += log_room * (3 + _VARINT_BYTES + 8)
    return (9 + section_ints) * _VARINT_BYTES + 8 * layout.belief.width + window * slice_bytes


@inline
def _put_word(data: Bytes, at: int, word: int) -> int:
    put_word(pointer(data), at, word)
    return at + 8


@inline
def put_varint(data: Bytes, at: int, number: int) -> int:
    """A zigzag varint."""
    rest = np.uint64((number << 1) ^ (number >> 63))
    while rest >= np.uint64(128):
        data[at], at, rest = rest & np.uint64(127) | np.uint64(128), at + 1, rest >> np.uint64(7)
    data[at] = rest
    return at + 1


@inline
def _get_word(data: Bytes, at: int) -> tuple[int, int]:
    """Past the end it reads zeros. The caller checks where it has got to."""
    return get_word(pointer(data), at) if at + 8 <= len(data) else 0, at + 8


@inline
def _get(data: Bytes, at: int) -> tuple[int, int]:
    zigzag = np.uint64(0)
    for k in range(_VARINT_BYTES):
        byte = np.uint64(data[at + k] if at + k < len(data) else 0)
        zigzag |= (byte & np.uint64(127)) << np.uint64(7 * k)
        if byte < np.uint64(128):
            break
    return int(np.int64(zigzag >> np.uint64(1)) ^ -np.int64(zigzag & np.uint64(1))), at + k + 1


@inline
def _pack_base(codec: Codec, fleet: Fleet, slot: int, data: Bytes, at: int) -> int:
    belief, width, age, before = fleet.beliefs[slot], codec.layout.belief.cells, fleet.slots[slot].age, 0.0
    at = put_varint(data, put_varint(data, at, fleet.slots[slot].number), age)
    for cell in range(codec.cells[min(age, len(codec.cells) - 1)]):
        exponent = belief[width + cell]
        near = abs(exponent - before) < -_ESCAPE and before + (exponent - before) == exponent
        at = _put_word(
            data, at, (int(exponent - before) if near else _ESCAPE) << 52 | bits_of(belief[cell]) & _FRACTION
        )
        at, before = at if near else _put_word(data, at, bits_of(exponent)), exponent
    for held in belief[2 * width : codec.layout.belief.features.start]:
        at = put_varint(data, at, int(held))
    for remembered in belief[codec.layout.belief.features.start :]:
        at = _put_word(data, at, bits_of(remembered))
    return at


@inline
def _unpack_base(codec: Codec, fleet: Fleet, slot: int, data: Bytes, at: int) -> int:
    belief, width, base, exponent = fleet.beliefs[slot], codec.layout.belief.cells, fleet.slots[slot], 0.0
    base.number, at = _get(data, at)
    base.age, at = _get(data, at)
    if base.age < 0:
        return -1
    for cell in range(codec.cells[min(base.age, len(codec.cells) - 1)]):
        word, at = _get_word(data, at)
        exponent += word >> 52
        if word >> 52 == _ESCAPE:
            full, at = _get_word(data, at)
            exponent = float_of(full)
        belief[cell], belief[width + cell] = float_of(word & _FRACTION | _ONE), exponent
    for cell in range(2 * width, codec.layout.belief.features.start):
        belief[cell], at = _get(data, at)
    for cell in range(codec.layout.belief.features.start, len(belief)):
        word, at = _get_word(data, at)
        belief[cell] = float_of(word)
    return at


@inline
def _put_reading(codec: Codec, data: Bytes, at: int, column: int, elapsed: int, value: float) -> int:
    at = put_varint(data, put_varint(data, at, codec.ids[column]), elapsed)
    return put_varint(data, at, int(value)) if codec.shape.states[column] else _put_word(data, at, bits_of(value))


@inline
def _pack_slice(codec: Codec, fleet: Fleet, slot: int, data: Bytes, at: int) -> int:
    evidence, own, shape, time = fleet.evidence[slot], fleet.slots[slot], codec.shape, 0
    at = put_varint(
        data, put_varint(data, put_varint(data, at, own.number), own.source), own.passed | own.flags << _FLAGS_SHIFT
    )
    for column in range(len(shape.states)):
        if math.isnan(evidence[column]) or shape.repeats[column] != LAST:
            continue
        at = _put_reading(codec, data, at, column, fleet.times[slot, column] - time, evidence[column])
        time = fleet.times[slot, column]
        for state in range(shape.states[column] if evidence[column] == SOFT else 0):
            at = _put_word(data, at, bits_of(evidence[shape.soft_at[column] + state]))
    for reading in fleet.logs[slot, : fleet.logged[slot] if shape.most_logged else 0]:
        if reading.column == LIKELIHOOD:
            at = _put_word(data, at, bits_of(reading.value))
        else:
            at, time = _put_reading(codec, data, at, reading.column, reading.time - time, reading.value), reading.time
    return put_varint(data, at, -1)


@inline
def _unpack_reading(codec: Codec, fleet: Fleet, slot: int, stored: int, time: int, data: Bytes, at: int) -> int:
    """Under the present `time.repeats`, whatever that was when the row was written."""
    evidence, column, states = fleet.evidence[slot], codec.columns[stored], codec.stored_states[stored]
    word, at = _get(data, at) if states else _get_word(data, at)
    if states and not SOFT <= word < states:
        return -1
    value = float(word) if states else float_of(word)
    logged = column >= 0 and codec.shape.repeats[column] != LAST
    stands = column >= 0 and not logged and (math.isnan(evidence[column]) or time >= fleet.times[slot, column])
    if logged:
        append(fleet, slot, column, time, value)
    elif stands:
        evidence[column], fleet.times[slot, column] = value, time
    for state in range(states if word == SOFT else 0):
        likelihood, at = _get_word(data, at)
        if logged:
            append(fleet, slot, LIKELIHOOD, time, float_of(likelihood))
        elif stands:
            evidence[codec.shape.soft_at[column] + state] = float_of(likelihood)
    return at


@inline
def _unpack_slice(codec: Codec, fleet: Fleet, slot: int, data: Bytes, at: int) -> int:
    own, time = fleet.slots[slot], 0
    own.number, at = _get(data, at)
    own.source, at = _get(data, at)
    passed, at = _get(data, at)
    own.passed, own.flags = passed % (1 << _FLAGS_SHIFT), passed >> _FLAGS_SHIFT
    for column in range(len(codec.ids)):
        fleet.evidence[slot, column] = math.nan
    fleet.logged[slot] = 0
    stored, at = _get(data, at)
    while 0 <= stored < len(codec.columns) and at <= len(data):
        elapsed, at = _get(data, at)
        time += elapsed
        at = _unpack_reading(codec, fleet, slot, stored, time, data, at)
        if at < 0 or fleet.logged[slot] > fleet.logs.shape[1]:
            return -1
        stored, at = _get(data, at)
    if codec.shape.most_logged:
        summarise(codec.shape, fleet, slot)
    return at if stored == -1 else -1


@inline
def _pack_sections(codec: Codec, fleet: Fleet, row: int, data: Bytes, at: int) -> int:
    for section in codec.sections:
        if section[IN_WATCH] or fleet.entities[row].based:
            at = put_varint(data, put_varint(data, at, section[TAG]), section[LENGTH])
            for k in range(section[START], section[START] + section[LENGTH]):
                value = fleet.watch[row, k] if section[IN_WATCH] else bits_of(fleet.scores[fleet.order[row, 0], k])
                at = put_varint(data, at, value)
    return at


@inline
def _unpack_section(codec: Codec, fleet: Fleet, row: int, data: Bytes, at: int, expected: int) -> int:
    """A section that the config no longer has is passed over. The search starts at the `expected` one."""
    tag, at = _get(data, at)
    length, at = _get(data, at)
    if not 0 < length <= len(data) - at:
        return -1
    found = -1
    for k in range(len(codec.sections)):
        section = codec.sections[(expected + k) % len(codec.sections)]
        if section[TAG] == tag and section[LENGTH] == length:
            found = (expected + k) % len(codec.sections)
            break
    for k in range(length):
        value, at = _get(data, at)
        if found >= 0 and codec.sections[found, IN_WATCH]:
            fleet.watch[row, codec.sections[found, START] + k] = value
        elif found >= 0:
            fleet.scores[fleet.order[row, 0], codec.sections[found, START] + k] = float_of(value)
    return at


@inline
def clear(fleet: Fleet, row: int) -> None:
    """Makes the entity one that has never sent anything."""
    entity = fleet.entities[row]
    entity.length = entity.based = entity.closed = entity.valid = entity.retired = entity.dirty = entity.due = 0
    entity.reset_at = NEVER
    for k in range(fleet.watch.shape[1]):
        fleet.watch[row, k] = NEVER if k in (HEARD, JUDGED) else 0


@entry
def pack(codec: Codec, fleet: Fleet, rows: Ints, data: Bytes, most: int, ends: Ints) -> int:
    """Packs as many of `rows` as are sure to fit, and returns how many. Row k ends at `ends[k + 1]`.

    That of an entity with no state is empty.
    """
    at = ends[0] = 0
    for k, row in enumerate(rows):
        if at + most > len(data):
            return k
        entity = fleet.entities[row]
        if not entity.length and entity.reset_at == NEVER:
            ends[k + 1], entity.dirty = at, 0
            continue
        data[at] = FORMAT
        at = put_varint(data, at + 1, _BASED * entity.based + _RESET * (entity.reset_at != NEVER))
        at = at if entity.reset_at == NEVER else put_varint(data, at, entity.reset_at)
        at = put_varint(data, put_varint(data, put_varint(data, at, entity.length), entity.closed), entity.retired)
        at = _pack_base(codec, fleet, fleet.order[row, 0], data, at) if entity.based else at
        for slot in fleet.order[row, entity.based : entity.length]:
            at = _pack_slice(codec, fleet, slot, data, at)
        at = _pack_sections(codec, fleet, row, data, at)
        ends[k + 1], entity.dirty = at, 0
    return len(rows)


@inline
def _unpack(codec: Codec, fleet: Fleet, row: int, data: Bytes) -> bool:
    entity = fleet.entities[row]
    flags, at = _get(data, 1)
    if flags & _RESET:
        entity.reset_at, at = _get(data, at)
    entity.length, at = _get(data, at)
    entity.closed, at = _get(data, at)
    entity.retired, at = _get(data, at)
    entity.based = entity.valid = flags & _BASED
    if data[0] != FORMAT or flags >> 2 or not entity.based <= entity.closed <= entity.length < fleet.order.shape[1]:
        return False
    at = _unpack_base(codec, fleet, fleet.order[row, 0], data, at) if entity.based else at
    for slot in fleet.order[row, entity.based : entity.length]:
        at = _unpack_slice(codec, fleet, slot, data, at) if at >= 0 else at
        entity.due |= fleet.slots[slot].flags & DUE
    for k in range(fleet.scores.shape[1]):
        fleet.scores[fleet.order[row, 0], k] = 0.0
    sections = 0
    while 0 <= at < len(data):
        at, sections = _unpack_section(codec, fleet, row, data, at, sections), sections + 1
    return at == len(data)


@entry
def activate(codec: Codec, fleet: Fleet, first_row: int, first_slot: int, data: Bytes, ends: Ints) -> int:
    """Fills rows from stored ones, where an empty one is a new entity. Returns the first that is damaged, or -1."""
    for k in range(len(ends) - 1):
        row = first_row + k
        clear(fleet, row)
        for position in range(fleet.order.shape[1]):
            fleet.order[row, position] = first_slot + row * fleet.order.shape[1] + position
        if ends[k + 1] > ends[k] and not _unpack(codec, fleet, row, data[ends[k] : ends[k + 1]]):
            return k
    return -1
