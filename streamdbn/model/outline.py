"""A model's structure, with stand-ins for the numbers that are still to be learned."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.model.network import Model
from streamdbn.model.schema import LEARN, ModelFile

SHARED = "shared"  # in place of a scale: one is learned for all the parents' states

Place = tuple[str, int]  # a variable, and the index of one of its laws


class Chain(NamedTuple):
    """A left-to-right variable. In each slice it makes a *move* of 0 to `jump` states, and stops at the last."""

    axis: int  # of its own earlier state, among its parents
    jump: int
    even: bool

    def arrivals(self, states: int) -> Floats:
        """[state before, move, state after]"""
        after = np.minimum(np.add.outer(np.arange(states), np.arange(self.jump + 1)), states - 1)
        arrivals: Floats = np.equal.outer(after, np.arange(states)).astype(float)
        return arrivals

    def table(self, moves: Floats) -> Floats:
        """[*parents, moves] to [*parents, states]"""
        moves = np.moveaxis(moves, self.axis, -2)
        states = moves.shape[-2]
        table, before = np.zeros((*moves.shape[:-1], states)), np.arange(states)
        for move in range(self.jump + 1):
            table[..., before, np.minimum(before + move, states - 1)] += moves[..., move]
        return np.moveaxis(table, -2, self.axis)


class Unknown(NamedTuple):
    """The parts of one law, among `table`, `mean`, `scale` and `df`, that are learned, and those that have no guess."""

    learned: frozenset[str]
    absent: frozenset[str] = frozenset()
    chain: Chain | None = None
    shared_scale: bool = False


class Outline(NamedTuple):
    model: Model  # its stand-ins allow exactly the evidence that the learned numbers will
    unknowns: Mapping[Place, Unknown]
    file: ModelFile

    @property
    def unbounded(self) -> list[str]:
        """The variables whose `valid` is to be learned."""
        entries = self.file.variables.items()
        return [name for name, entry in entries if isinstance(entry.valid, str) and entry.valid == LEARN]
