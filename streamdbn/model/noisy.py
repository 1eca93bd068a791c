"""Noisy-OR and noisy-MAX, as the tables that they stand for.

Each parent, and a leak, independently brings about some state of the variable, which takes the most severe of them.
"""

from collections.abc import Sequence

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.errors import ModelError, listed, shown
from streamdbn.model.schema import NoisyEntry
from streamdbn.model.tables import Axis, by_key, read_array, read_probabilities, require


def read_noisy(entry: NoisyEntry, parents: Sequence[Axis], own: Axis, place: str, binary: bool) -> Floats:
    if binary and len(own.states) != 2:
        raise ModelError(f"{place}: {own.label} has {len(own.states)} states, and noisy-OR needs 2. Use `noisy_max`.")
    if entry.absent not in (own.states[0], own.states[-1]):
        raise ModelError(
            f"{place}.absent: found {shown(entry.absent)}. List the states in order of severity, and name the mild "
            f"end here: {listed({own.states[0]: 0, own.states[-1]: 0})}."
        )
    mildest_first = slice(None, None, 1 if entry.absent == own.states[0] else -1)

    def effect(given: object, here: str) -> Floats:
        if given is None:
            return np.eye(1, len(own.states)).ravel()
        return _chance(given, here) if binary else read_probabilities(given, [own], here)[mildest_first]

    table = effect(entry.leak, f"{place}.leak")
    causes = by_key(entry.causes, [parent.label for parent in parents], f"{place}.causes", "a parent")
    for parent, cause in zip(parents, causes, strict=True):
        here = f"{place}.causes.{parent.label}"
        if not cause:
            raise ModelError(f"{here}: this parent has no effect. Give one for some state of it, or remove the parent.")
        given = by_key(cause, parent.states, here, f"a state of {parent.label}")
        effects = [effect(each, f"{here}.{state}") for each, state in zip(given, parent.states, strict=True)]
        table = _worse_of(table[..., None, :], np.array(effects))
    return table[..., mildest_first]


def _chance(given: object, place: str) -> Floats:
    chance = read_array(given, [], place)
    require((chance >= 0) & (chance <= 1), chance, [], place, "Write a probability from 0 to 1.")
    return np.array([1 - chance, chance])


def _worse_of(first: Floats, second: Floats) -> Floats:
    """The distribution of the larger of two independent states. It subtracts nothing, so tiny chances survive."""
    worse: Floats = first * second.cumsum(axis=-1)
    worse[..., 1:] += first.cumsum(axis=-1)[..., :-1] * second[..., 1:]
    return worse
