"""What is left for `fit` to learn of one distribution."""

from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats
from streamdbn.model.nodes import Node

Part = str | Node  # `table`, `mean`, `scale` or `df`; or an input, for its weight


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
        table = np.zeros((*moves.shape[:-1], states))
        before = np.arange(states)
        for move in range(self.jump + 1):
            table[..., before, np.minimum(before + move, states - 1)] += moves[..., move]
        return np.moveaxis(table, -2, self.axis)

    def moves(self, table: Floats) -> Floats:
        """The inverse of `table`. Moves that all end in the last state share its probability equally."""
        table = np.moveaxis(table, self.axis, -2)
        states = table.shape[-1]
        before = np.arange(states)[:, None]
        after = np.minimum(before + np.arange(self.jump + 1), states - 1)
        to_last = after == states - 1
        sharing = np.where(to_last, to_last.sum(axis=1, keepdims=True), 1)
        return np.moveaxis(table[..., before, after] / sharing, -2, self.axis)


class Unknown(NamedTuple):
    """Which parts are learned, and which of those have no guess."""

    learned: frozenset[Part]
    absent: frozenset[Part] = frozenset()
    chain: Chain | None = None
    shared: frozenset[Part] = frozenset()  # one number is learned for all states of the axes
    fitted: frozenset[Part] = frozenset()  # the guess is an earlier fit's, which stored beliefs may rest on
