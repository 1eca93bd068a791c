"""What each stored hidden state means, and whether it still means that under new numbers.

A state has changed its meaning when its new traits are clearly nearer to another state's old traits than to its own.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from streamdbn.arrays import Floats
from streamdbn.errors import StateError
from streamdbn.model import Model
from streamdbn.tracking.stored.traits import WIDEST, Aspect, Trait, TraitFinder, TraitKey, Traits, folded
from streamdbn.tracking.stored.units import unit_traits, units_changed

# Two states are judged by the first of these that tells them apart. So a state that reads as it did keeps its meaning,
# whatever becomes of its transitions.
_PRECEDENCE = ((Aspect.MEAN, Aspect.SCALE, Aspect.WEIGHT, Aspect.READING), (Aspect.EFFECT,), (Aspect.TRANSITION,))

# How far a state may move toward another, in standard deviations. The more states a variable has, the less a step
# between neighbours matters, and the less firmly a fit places each.
_TOLERANCE_PER_STATE = 0.05
_LEAST_TOLERANCE = 0.05
_MOST_TOLERANCE = 2.0
_SHARE_OF_SPAN = 0.2  # nor may it move further than this share of the distance between the two least alike

_LEFT_BY_RECALIBRATION = 0.25  # a change common to all states is discounted if it leaves no more of the squared change
_NARROWEST = 8
_ROOM_FOR_DETAIL = 100_000  # bytes. Beyond this, traits are folded.


class Meanings(msgspec.Struct, frozen=True, omit_defaults=True):
    """Beliefs may date from any model since the first, so a new model is held to the first as well as the latest."""

    first_model: str
    first: bytes  # each trait as it was when it first appeared
    latest: bytes | None = None  # None until the numbers change

    def traits(self) -> Traits:
        return _decode(self.latest or self.first)


class Change(NamedTuple):
    variable: str
    state: int | None = None  # None for a continuous variable
    resembles: int | None = None  # the state that meant what this one means now

    def described(self, model: Model) -> str:
        if self.state is None or self.resembles is None:
            return f"{self.variable} now has another sign, size or zero"
        states = model.variables[self.variable].states
        return f"{self.variable}={states[self.state]} is now like the former {states[self.resembles]}"


def traits_of(model: Model, believed: Collection[str]) -> Traits:
    """`believed` are the discrete variables that beliefs are over. The model says which continuous ones are."""
    return TraitFinder(model, believed).traits() | dict(unit_traits(model))


def record_meanings(label: str, traits: Traits, stored: Meanings | None, room: int) -> Meanings:
    """The meanings to store from now on, in at most `room` bytes of JSON."""
    each = room * 3 // 8  # there are two sets, in base 64
    if stored is None:
        return Meanings(label, _encode_within(traits, each))
    first = _decode(stored.first)
    first |= {key: trait for key, trait in traits.items() if key not in first}
    return Meanings(stored.first_model, _encode_within(first, each), _encode_within(traits, each))


def changed_states(stored: Meanings, traits: Traits) -> list[Change]:
    for earlier in filter(None, (stored.latest, stored.first)):
        old = _decode(earlier)
        if changes := _compare(old, traits):
            # A variable that has changed disturbs the traits that have it as context, and would get others blamed.
            certain = _compare(_undisturbed(old, changes), traits)
            return (certain and _compare(_undisturbed(old, certain), traits)) or changes
    return []


def _undisturbed(traits: Traits, changes: list[Change]) -> Traits:
    changed = {change.variable for change in changes}
    return {key: trait for key, trait in traits.items() if changed.isdisjoint(key.context)}


def _compare(old: Traits, new: Traits) -> list[Change]:
    pairs = _comparable(old, new)
    return [change for variable in sorted(pairs) for change in _changes(variable, pairs[variable])]


class _Pair(NamedTuple):
    aspect: Aspect
    old: Trait
    new: Trait


def _comparable(old: Traits, new: Traits) -> dict[str, list[_Pair]]:
    """By variable. A child counts once: with its context if that is unchanged, and otherwise averaged over it."""
    shared = [key for key in old if key in new]
    with_context = {key._replace(context=()) for key in shared if key.context}
    pairs = defaultdict(list)
    for key in shared:
        if key not in with_context:
            width = min(old[key].values.shape[1], new[key].values.shape[1])
            pairs[key.variable].append(_Pair(key.aspect, _narrowed(old[key], width), _narrowed(new[key], width)))
    return pairs


def _narrowed(trait: Trait, width: int) -> Trait:
    return Trait(folded(trait.values, width), trait.units)


def _changes(variable: str, pairs: list[_Pair]) -> Iterator[Change]:
    """Every square array here is [a state, another state], and holds squared distances."""
    if all(np.array_equal(pair.old.values, pair.new.values) for pair in pairs):
        return
    if pairs[0].aspect == Aspect.UNITS:
        if units_changed([pair.old for pair in pairs], [pair.new for pair in pairs]):
            yield Change(variable)
        return
    states = len(pairs[0].old.units)
    tolerance = min(_TOLERANCE_PER_STATE * states, _MOST_TOLERANCE)
    clearest = np.zeros((states, states))
    excess = np.zeros((states, states))  # how much nearer the other is than the state's own past, over what is allowed
    for aspects in _PRECEDENCE:
        apart = np.zeros((states, states))
        nearer = np.zeros((states, states))
        for pair in pairs:
            if pair.aspect in aspects:
                variance = np.add.outer(pair.old.units**2, pair.old.units**2) / 2
                moved = _distances(pair.aspect, _recalibrated(pair), pair.old.values)
                apart += _distances(pair.aspect, pair.old.values, pair.old.values) / variance
                nearer += (moved.diagonal()[:, None] - moved) / variance
        allowed = max(min(tolerance**2, _SHARE_OF_SPAN**2 * apart.max()), _LEAST_TOLERANCE**2)
        decides = (clearest < tolerance**2) & (apart > clearest)
        excess[decides] = nearer[decides] / allowed
        clearest[decides] = apart[decides]
    for state in np.flatnonzero(excess.max(axis=1) > 1):
        yield Change(variable, int(state), int(excess[state].argmax()))


def _distances(aspect: Aspect, new: Floats, old: Floats) -> Floats:
    """Squared, from each row of `new` to each row of `old`."""
    centre = np.median(old, axis=0)  # large values would lose their differences in the products
    rows = new - centre
    columns = old - centre
    squares: Floats = np.add.outer((rows**2).sum(axis=1), (columns**2).sum(axis=1)) - 2 * rows @ columns.T
    if aspect == Aspect.TRANSITION:
        # If two states changed places, so did their columns: staying is compared with staying.
        squares += 2 * (new.diagonal()[:, None] - new) * (old.T - old.diagonal())
    return squares


def _recalibrated(pair: _Pair) -> Floats:
    """The new values, less any shift or change of units that all states share, if that explains most of the change."""
    old = pair.old.values
    new = pair.new.values
    if pair.aspect == Aspect.TRANSITION:
        return new
    gains = [1.0]
    weights = np.ones(len(old))
    if pair.aspect in (Aspect.MEAN, Aspect.WEIGHT):
        weights = pair.old.units**-2  # a narrow state places the shift more surely
        gains.append(float(np.median(pair.old.units / pair.new.units)))

    def change(values: Floats) -> float:
        return float((((values - old) / pair.old.units[:, None]) ** 2).sum())

    best = min((gain * new + np.average(old - gain * new, axis=0, weights=weights) for gain in gains), key=change)
    return best if change(best) <= _LEFT_BY_RECALIBRATION * change(new) else new


class _StoredTrait(msgspec.Struct, array_like=True):
    key: TraitKey
    values: bytes  # little-endian float64, as are the units
    units: bytes


def _encode_within(traits: Traits, room: int) -> bytes:
    """Folds the traits, and then leaves out each variable's last ones, until they fit."""
    width = WIDEST
    data = _encode(traits)
    while len(data) > min(room, _ROOM_FOR_DETAIL) and width > _NARROWEST:
        width //= 2
        traits = {
            key: trait if key.aspect == Aspect.TRANSITION else _narrowed(trait, width) for key, trait in traits.items()
        }
        data = _encode(traits)
    keys = _by_importance(traits)
    while len(data) > room and keys:
        del keys[int(len(keys) * min(room / len(data), 0.9)) :]
        data = _encode({key: traits[key] for key in keys})
    return data


def _by_importance(traits: Traits) -> list[TraitKey]:
    """Every variable's first trait, then every variable's second, and so on."""
    counts = Counter[str]()
    ranks = {}
    for key in sorted(traits, key=lambda key: (key.aspect == Aspect.SCALE, key.aspect, not key.context)):
        ranks[key] = counts[key.variable]
        counts[key.variable] += 1
    return sorted(ranks, key=ranks.__getitem__)


def _encode(traits: Traits) -> bytes:
    stored = [
        _StoredTrait(key, trait.values.astype("<f8").tobytes(), trait.units.astype("<f8").tobytes())
        for key, trait in traits.items()
    ]
    return zlib.compress(msgspec.msgpack.encode(stored))


def _decode(data: bytes) -> Traits:
    traits = {}
    try:
        for stored in msgspec.msgpack.decode(zlib.decompress(data), type=list[_StoredTrait]):
            units = np.frombuffer(stored.units, "<f8")
            traits[stored.key] = Trait(np.frombuffer(stored.values, "<f8").reshape(len(units), -1), units)
    except (zlib.error, msgspec.DecodeError, ValueError) as cause:
        raise StateError(
            f"The stored descriptor is damaged ({cause}). Replay the input to rebuild the state."
        ) from None
    return traits
