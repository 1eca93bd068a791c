"""Cuts one long history into overlapping pieces, one for each lane.

Each piece runs as if it were a history of its own, so it begins with the wrong belief. Most models soon forget how they
began. A piece's results count only from its *seam*, a margin of slices later, and only if its belief there has the very
bits that the piece before has at that slice. The first piece is right, so then they all are. Going back is the same,
from the last piece. Nothing is assumed of the model: where a seam does not agree, the history must be run whole.
"""

from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from streamdbn.arrays import Floats, Ints
from streamdbn.model import Model, Role, Variable
from streamdbn.native.jit import inline
from streamdbn.native.lanes import WIDE, Pointer, copy, pointer

# More histories than this make better use of the lanes side by side.
MOST_CUT_HISTORIES = WIDE // 2
FEWEST_CUT_SLICES = 4096
# The margins that are tried in turn, as shares of a piece.
_MARGINS = (1 / 32, 1 / 8, 1 / 2)
_NARROWEST_MARGIN = 32


class Seams(NamedTuple):
    """The belief that each piece hands across the seam at its head, and across that at its tail."""

    head: int  # the slices of a piece that lie before it
    tail: int
    at_head: Floats  # [passes, belief, lanes]
    at_tail: Floats

    def agree(self, passes: int) -> bool:
        return self.at_head[:passes, :, 1:].tobytes() == self.at_tail[:passes, :, :-1].tobytes()


NO_SEAMS = Seams(-1, -1, np.zeros((2, 0, WIDE)), np.zeros((2, 0, WIDE)))


@inline
def note_seams(seams: Seams, t: int, handed_on: Pointer, backward: bool) -> None:
    """Call it after each slice."""
    boundary = t if backward else t + 1
    if boundary == seams.head or boundary == seams.tail:
        beliefs = seams.at_head if boundary == seams.head else seams.at_tail
        noted = beliefs[1 if backward else 0]
        copy(handed_on, pointer(noted), noted.size)


class Pieces(NamedTuple):
    stride: int  # from the start of one piece to that of the next
    margin: int
    length: int

    @property
    def slices(self) -> int:
        return (WIDE - 1) * self.stride + self.length

    @property
    def firsts(self) -> Ints:
        """[pieces]: the first of each one's slices that counts"""
        return np.array([0] + [self.margin] * (WIDE - 1))

    @property
    def ends(self) -> Ints:
        return np.array([self.margin + self.stride] * (WIDE - 1) + [self.length])

    def cut(self, values: Floats) -> Floats:
        """From [slices] to [pieces, length], with no copy."""
        return sliding_window_view(values, self.length)[:: self.stride]

    def join(self, parts: NDArray[Any], whole: NDArray[Any]) -> None:
        """From [pieces, length, ...] to [slices, ...]."""
        for piece, (first, end) in enumerate(zip(self.firsts, self.ends, strict=True)):
            whole[piece * self.stride :][first:end] = parts[piece, first:end]

    def seams(self, belief_width: int) -> Seams:
        """They disagree until they are noted."""
        shape = (2, belief_width, WIDE)
        return Seams(self.margin, self.margin + self.stride, np.zeros(shape), np.ones(shape))

    def agree_near_seams(self, parts: NDArray[Any], reach: int) -> bool:
        near = np.arange(self.margin - reach, self.margin + reach)
        return np.array_equal(parts[1:, near], parts[:-1, near + self.stride])


def may_forget(model: Model, observed: Container[str]) -> bool:
    """False saves the trials: all that was ever learned of a hidden static variable stays in the belief."""
    return not any(variable.static and name not in observed for name, variable in model.variables.items())


def ways_to_cut(slices: int, steady_age: int, passes: int, seams_agree: Callable[[Pieces], bool]) -> Iterator[Pieces]:
    """Those that are likely to work, the cheapest first.

    `seams_agree` runs a trial forwards. Its pieces start a slice apart and end at the seam, so it costs little.
    """
    if slices < FEWEST_CUT_SLICES:
        return
    for share in _MARGINS:
        margin = int(share * slices / WIDE)
        trial = Pieces(stride=1, margin=margin // 2, length=margin // 2 + 1)
        if margin >= _NARROWEST_MARGIN and trial.margin > steady_age and seams_agree(trial):
            stride = (slices - passes * margin) // WIDE
            yield Pieces(stride, margin, length=slices - (WIDE - 1) * stride)


def with_inputs_held(variable: Variable, values: Floats) -> Floats:
    """An input keeps its value until it is given another, which may be long before a piece begins."""
    is_held = (variable.regime and not variable.renews) or variable.role is Role.COVARIATE
    if not is_held:
        return values
    last_given = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))
    return values[last_given]
