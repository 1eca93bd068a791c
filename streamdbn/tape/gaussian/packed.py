"""A Gaussian as a belief holds it: `moments` are its means, then its variances, and `links` are L below its diagonal.

A link is read only where both of its variances are positive, and is written as 0 elsewhere.
"""

import numpy as np

from streamdbn import limits
from streamdbn.arrays import Floats
from streamdbn.native.jit import inline
from streamdbn.native.lanes import Pointer, Vector, anywhere, fma, if_equal, if_greater, larger, shift, usually_greater
from streamdbn.tape.gaussian.records import NONE
from streamdbn.tape.gaussian.workspace import Workspace, mark_approximate, row_of, variance_of, zeros

MOST_SQUARE = limits.CONTINUOUS_VALUE**2
LOST_VARIANCE = limits.LINKED_READING**2


def unpack(cells: Floats, size: int) -> tuple[Floats, Floats]:
    """[..., means, variances and links end to end] to the means [..., size] and the covariance [..., size, size]."""
    variances = cells[..., size : 2 * size]
    links = np.zeros((*cells.shape[:-1], size, size))
    rows, columns = np.tril_indices(size, -1)
    links[..., rows, columns] = cells[..., 2 * size : 2 * size + len(rows)]
    links += np.eye(size)
    return cells[..., :size], (links * variances[..., None, :]) @ links.swapaxes(-1, -2)


@inline
def link_of(variances: Pointer, links: Pointer, i: int, j: int) -> Vector:
    """L[i, j] for j <= i, with a diagonal of 0 where the node is known."""
    if i == j:
        return if_greater(variances[i], 0.0, 1.0, 0.0)
    return if_greater(variances[i], 0.0, if_greater(variances[j], 0.0, links[i * (i - 1) // 2 + j], 0.0), 0.0)


@inline
def load(work: Workspace, moments: Pointer, links: Pointer, size: int) -> int:
    """Into the first positions. Returns the number of slots."""
    variances = shift(moments, size)
    slots = 0
    for i in range(size):
        work.means[i] = moments[i]
        work.slot_of[i] = NONE
        if anywhere(variances[i]):
            work.slot_of[i] = slots
            work.position_of[slots] = i
            work.variances[slots] = variances[i]
            for k in range(slots + 1):
                row_of(work, slots)[k] = link_of(variances, links, i, work.position_of[k])
            slots += 1
    return slots


@inline
def store(work: Workspace, positions: Pointer, size: int, moments: Pointer, links: Pointer) -> None:
    """The slots must be in the order of `positions`.

    A node that has outgrown the limit is *lost*, with every uncertain one after it: it could be anywhere that a reading
    can. Adding 0 turns -0 into 0, since the sign of a zero could depend on the other lanes.
    """
    lost = zeros(work)
    for i in range(size):
        slot = work.slot_of[positions[i]]
        mean = work.means[positions[i]] + 0.0
        own_links = shift(links, i * (i - 1) // 2)
        if slot == NONE:
            moments[i] = mean
            moments[size + i] = zeros(work)
            for j in range(i):
                own_links[j] = zeros(work)
            continue
        row = row_of(work, slot)
        variance = work.variances[slot]
        square = fma(mean, mean, variance_of(work, row, 0, slot + 1))
        is_lost = if_equal(variance, 0.0, 0.0, usually_greater(MOST_SQUARE, square, lost, 1.0))
        lost = larger(is_lost, lost)
        moments[i] = if_equal(is_lost, 0.0, mean, 0.0)
        moments[size + i] = if_equal(is_lost, 0.0, variance, LOST_VARIANCE)
        is_linked = if_equal(is_lost, 0.0, variance, 0.0)
        for j in range(i):
            other = work.slot_of[positions[j]]
            if other == NONE:
                own_links[j] = zeros(work)
            else:
                own_links[j] = if_greater(
                    is_linked, 0.0, if_greater(moments[size + j], 0.0, row[other] + 0.0, 0.0), 0.0
                )
    mark_approximate(work, lost)
