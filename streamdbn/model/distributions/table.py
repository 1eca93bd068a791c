"""The distribution of a discrete variable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamdbn.arrays import Floats
from streamdbn.errors import ModelError
from streamdbn.model.distributions.base import Cells, Distribution, rounded
from streamdbn.model.formats.conversion import Entry, distribution_entry
from streamdbn.model.nodes import Node
from streamdbn.model.noisy import read_noisy
from streamdbn.model.schema import ChainEntry, DistributionEntry, VariableEntry
from streamdbn.model.tables import Axis, read_probabilities
from streamdbn.model.unknowns import Chain, Unknown

_MOST_LISTED_STATES = 8
_WHOLE = frozenset({"table"})


class TablePrior(NamedTuple):
    allowed: NDArray[np.bool_]
    imagined: Floats  # slices that are added to the counts


@dataclass(frozen=True, eq=False)
class Table(Distribution):
    """`probabilities` has one axis for each parent, then one for the variable."""

    probabilities: Floats

    @classmethod
    def read(
        cls, entry: DistributionEntry, parents: tuple[Node, ...], axes: Sequence[Axis], own: Axis, place: str
    ) -> tuple[Self, Unknown]:
        """Where `entry` has no numbers, the table is a stand-in that allows every state that the learned one may."""
        shape = [len(axis.states) for axis in axes]
        chain = None
        if isinstance(entry, VariableEntry) and entry.left_to_right:
            chain = _read_chain(entry.left_to_right, parents, own, place)
        if chain and entry.table is None:
            moves = np.full([*shape, chain.jump + 1], 1 / (chain.jump + 1))
            return cls(parents, chain.table(moves)), Unknown(_WHOLE, _WHOLE, chain)
        if entry.table is not None:
            table = read_probabilities(entry.table, [*axes, own], f"{place}.table")
        elif entry.noisy_or is not None:
            table = read_noisy(entry.noisy_or, axes, own, f"{place}.noisy_or", binary=True)
        elif entry.noisy_max is not None:
            table = read_noisy(entry.noisy_max, axes, own, f"{place}.noisy_max", binary=False)
        else:
            uniform = np.full([*shape, len(own.states)], 1 / len(own.states))
            return cls(parents, uniform), Unknown(_WHOLE, _WHOLE)
        if chain and not np.allclose(chain.table(chain.moves(table)), table, atol=0):
            raise ModelError(
                f"{place}.table: it goes back a state, or on by more than {chain.jump}, which `left_to_right` rules "
                "out. Make those chances 0, or remove `left_to_right`."
            )
        return cls(parents, table), Unknown(_WHOLE if entry.learn else frozenset(), chain=chain)

    @property
    def numbers(self) -> tuple[Floats, ...]:
        return (self.probabilities,)

    def written(self, given: Self, states: tuple[str, ...]) -> Entry:
        sparse = len(states) > _MOST_LISTED_STATES and (self.probabilities == 0).mean() > 0.5
        return distribution_entry(self.parents, table=_rows(self.probabilities, states if sparse else None))

    def draw(self, cells: Cells, count: int, random: np.random.Generator) -> Floats:
        bounds = self.probabilities[cells].cumsum(axis=-1)
        draws = random.random((count, 1)) * bounds[..., -1:]
        states: Floats = (draws >= bounds[..., :-1]).sum(axis=-1, dtype=float)
        return states

    def packed(self) -> Floats:
        return self.probabilities

    def surprisal(self) -> Floats:
        """[*axes, states]: minus the log of each probability. That of a zero is large, but finite."""
        return -np.log(np.maximum(self.probabilities, 1e-300))

    def entropy(self) -> Floats:
        return np.asarray((self.probabilities * self.surprisal()).sum(axis=-1))

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        """The expected count of each cell."""
        return self.probabilities.shape

    def prior(self, slices: float) -> TablePrior:
        """Each row gets so many imagined slices, spread over the states that it allows."""
        allowed = self.probabilities > 0
        return TablePrior(allowed, slices * allowed / allowed.sum(axis=-1, keepdims=True))

    def maximised(self, statistics: Floats, prior: TablePrior) -> Self:
        counts = (statistics + prior.imagined) * prior.allowed
        return replace(self, probabilities=counts / counts.sum(axis=-1, keepdims=True))

    def log_prior(self, prior: TablePrior) -> float:
        from scipy.special import xlogy

        return float(xlogy(prior.imagined, self.probabilities).sum())


def _read_chain(entry: ChainEntry, parents: tuple[Node, ...], own: Axis, place: str) -> Chain:
    before = Node(own.label, 1)
    if before not in parents:
        raise ModelError(f"{place}.parents: a `left_to_right` variable moves on from its last state. Add {before}.")
    if entry.jump >= len(own.states):
        raise ModelError(
            f"{place}.left_to_right: a jump of {entry.jump} needs more than {len(own.states)} states. Add states, or "
            "lower `jump`."
        )
    return Chain(parents.index(before), entry.jump, entry.even)


def _rows(table: Floats, keys: tuple[str, ...] | None) -> object:
    """With `keys`, each row is a mapping that leaves out its zeros."""
    if table.ndim > 1:
        return [_rows(part, keys) for part in table]
    if keys is None:
        return rounded(table).tolist()
    possible = [keys[k] for k in np.flatnonzero(table)]
    return dict(zip(possible, rounded(table[table > 0]).tolist(), strict=True))
