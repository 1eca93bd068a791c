"""A slot's belief as bytes: one codec for each of its parts."""

from typing import NamedTuple

from streamdbn.arrays import Bytes, Floats, Ints, Records
from streamdbn.native.jit import apart, inline, viewing
from streamdbn.native.lanes import bits_of, float_of, pointer, put_word, shift
from streamdbn.native.varints import LONGEST_VARINT, get_bits, get_float, get_varint, put_bits, put_float, put_varint
from streamdbn.tape.belief import BeliefLayout, Part
from streamdbn.tracking.cache import EntityCache
from streamdbn.tracking.stored.gaussians import pack_gaussian, unpack_gaussian

DAMAGED = -1  # in place of where a reader has got to

_FRACTION_BITS = 52
_FRACTION = 2**_FRACTION_BITS - 1
_ONE = 1023 << _FRACTION_BITS
# A cell's top 12 bits give its exponent's difference from the cell before. This value says that it follows in full.
_ESCAPE = -2048


class CheckpointFormat(NamedTuple):
    belief: BeliefLayout
    cells: Ints  # [ages]: how many of the tables' cells are in use; the last age stands for all later ones
    gaussians: Records  # of GAUSSIAN, in the order in which they are stored
    in_use: Ints  # [ages, gaussians]


def most_checkpoint_bytes(belief: BeliefLayout) -> int:
    return 2 * LONGEST_VARINT + 8 * belief.width + 4 * belief.moments.width


@viewing
def _part(belief: Floats, part: Part) -> Floats:
    return belief[part.start : part.start + part.width]


@inline
def _is_small_step(before: float, exponent: float) -> bool:
    difference = exponent - before
    return (abs(difference) < -_ESCAPE) & (before + difference == exponent)


@inline
def _word(mantissa: float, difference: float) -> int:
    return int(int(difference) << _FRACTION_BITS | bits_of(mantissa) & _FRACTION)


@inline
def _pack_usual_tables(tables: Floats, cells: int, data: Bytes, at: int) -> bool:
    """As if no exponent needed an escape, which it then says. With no branch, this takes several cells at a time."""
    exponents = shift(pointer(tables), len(tables) // 2)
    words = shift(pointer(data), at)
    put_word(words, 0, _word(tables[0], exponents[0]))
    is_usual = _is_small_step(0.0, exponents[0])
    for cell in range(1, cells):
        put_word(words, 8 * cell, _word(pointer(tables)[cell], exponents[cell] - exponents[cell - 1]))
        is_usual &= _is_small_step(exponents[cell - 1], exponents[cell])
    return is_usual


@inline
def _pack_tables(tables: Floats, cells: int, data: Bytes, at: int) -> int:
    if not cells or _pack_usual_tables(tables, cells, data, at):
        return at + 8 * cells
    exponents = tables[len(tables) // 2 :]
    before = 0.0
    for cell in range(cells):
        exponent = exponents[cell]
        if _is_small_step(before, exponent):
            at = put_bits(data, at, _word(tables[cell], exponent - before))
        else:
            at = put_bits(data, at, _word(tables[cell], float(_ESCAPE)))
            at = put_float(data, at, exponent)
        before = exponent
    return at


@inline
def _unpack_tables(tables: Floats, cells: int, data: Bytes, at: int) -> int:
    exponents = tables[len(tables) // 2 :]
    exponent = 0.0
    for cell in range(cells):
        word, at = get_bits(data, at)
        difference = word >> _FRACTION_BITS
        if difference == _ESCAPE:
            exponent, at = get_float(data, at)
        else:
            exponent += difference
        tables[cell] = float_of(word & _FRACTION | _ONE)
        exponents[cell] = exponent
    return at


@inline
def _pack_states(states: Floats, data: Bytes, at: int) -> int:
    for state in states:
        at = put_varint(data, at, int(state))
    return at


@inline
def _unpack_states(states: Floats, data: Bytes, at: int) -> int:
    for k in range(len(states)):
        states[k], at = get_varint(data, at)
    return at


@inline
def pack_floats(values: Floats, data: Bytes, at: int) -> int:
    for value in values:
        at = put_float(data, at, value)
    return at


@inline
def unpack_floats(values: Floats, data: Bytes, at: int) -> int:
    for k in range(len(values)):
        values[k], at = get_float(data, at)
    return at


@inline
def _cells_at(form: CheckpointFormat, age: int) -> int:
    return int(form.cells[min(age, len(form.cells) - 1)])


@inline
def _is_in_use(form: CheckpointFormat, age: int, gaussian: int) -> bool:
    return bool(form.in_use[min(age, len(form.in_use) - 1), gaussian])


@apart
def pack_checkpoint(form: CheckpointFormat, cache: EntityCache, slot: int, data: Bytes, at: int) -> int:
    belief = cache.beliefs[slot]
    age = cache.slots[slot].age
    at = put_varint(data, at, cache.slots[slot].number)
    at = put_varint(data, at, age)
    at = _pack_tables(_part(belief, form.belief.tables), _cells_at(form, age), data, at)
    at = _pack_states(_part(belief, form.belief.regimes), data, at)
    at = pack_floats(_part(belief, form.belief.features), data, at)
    at = pack_floats(_part(belief, form.belief.covariates), data, at)
    at = _pack_states(_part(belief, form.belief.approximate), data, at)
    for k, gaussian in enumerate(form.gaussians):
        if _is_in_use(form, age, k):
            at = pack_gaussian(gaussian, belief, data, at)
    return at


@apart
def unpack_checkpoint(form: CheckpointFormat, cache: EntityCache, slot: int, data: Bytes, at: int) -> int:
    """Its scores of surprise are 0 until their sections are read."""
    for k in range(cache.scores.shape[1]):
        cache.scores[slot, k] = 0.0
    belief = cache.beliefs[slot]
    cache.slots[slot].number, at = get_varint(data, at)
    age, at = get_varint(data, at)
    if age < 0:
        return DAMAGED
    cache.slots[slot].age = age
    at = _unpack_tables(_part(belief, form.belief.tables), _cells_at(form, age), data, at)
    at = _unpack_states(_part(belief, form.belief.regimes), data, at)
    at = unpack_floats(_part(belief, form.belief.features), data, at)
    at = unpack_floats(_part(belief, form.belief.covariates), data, at)
    at = _unpack_states(_part(belief, form.belief.approximate), data, at)
    for k, gaussian in enumerate(form.gaussians):
        if _is_in_use(form, age, k):
            at, sound = unpack_gaussian(gaussian, belief, data, at)
            if not sound:
                return DAMAGED
    return at
