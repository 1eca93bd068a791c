"""The Gaussian that a routine is working on, and the square-root algebra that all the routines share."""

from typing import NamedTuple

from streamdbn.native.jit import inline, shared
from streamdbn.native.lanes import (
    Pointer,
    Vector,
    as_integers,
    fma,
    if_equal,
    if_greater,
    larger,
    like,
    rarely_greater,
    shift,
)
from streamdbn.tape.gaussian.records import NONE

_ROUNDING = 2.0**-52
_VECTORS = 7  # the workspace's lists that have an item for each position


class Workspace(NamedTuple):
    """A slot's row of `links` ends in its diagonal: 1 in a lane where the node is uncertain and otherwise 0."""

    stride: int  # of `links`
    columns: int  # the stride of `matrix`
    means: Pointer  # by position
    slot_of: Pointer  # by position, or NONE
    position_of: Pointer  # by slot
    variances: Pointer  # by slot
    links: Pointer  # [slots, slots]
    loadings: Pointer  # by slot: how the variable in hand depends on each slot's own noise
    gains: Pointer  # by slot
    runs: Pointer
    matrix: Pointer  # [slots, columns]: rows over independent noises, to be triangulated
    noises: Pointer  # [columns]: the variance of each
    scaled: Pointer  # [columns]
    flags: Pointer  # [0]: 1 in a lane whose result is approximate


@shared
def workspace_cells(positions: int, columns: int) -> int:
    return 1 + positions * (_VECTORS + positions + columns) + 2 * columns


@inline
def new_workspace(scratch: Pointer, positions: int, columns: int) -> Workspace:
    links = shift(scratch, 1 + _VECTORS * positions)
    noises = shift(links, positions * positions)
    return Workspace(
        stride=positions,
        columns=columns,
        flags=scratch,
        means=shift(scratch, 1),
        slot_of=as_integers(shift(scratch, 1 + positions)),
        position_of=as_integers(shift(scratch, 1 + 2 * positions)),
        variances=shift(scratch, 1 + 3 * positions),
        loadings=shift(scratch, 1 + 4 * positions),
        gains=shift(scratch, 1 + 5 * positions),
        runs=shift(scratch, 1 + 6 * positions),
        links=links,
        noises=noises,
        scaled=shift(noises, columns),
        matrix=shift(noises, 2 * columns),
    )


@inline
def zeros(work: Workspace) -> Vector:
    return like(work.flags[0], 0.0)


@inline
def row_of(work: Workspace, slot: int) -> Pointer:
    return shift(work.links, slot * work.stride)


@inline
def mark_approximate(work: Workspace, flag: Vector) -> None:
    work.flags[0] = larger(flag, work.flags[0])


@inline
def variance_of(work: Workspace, row: Pointer, first: int, end: int) -> Vector:
    """What these slots add to the variance of a row."""
    total = zeros(work)
    for k in range(first, end):
        total = fma(work.variances[k] * row[k], row[k], total)
    return total


@inline
def triangulate(work: Workspace, first: int, slots: int, columns: int) -> None:
    """Turns rows of `matrix` into the slots from `first` on, by Thornton's weighted Gram-Schmidt.

    Columns before `first` are the noises of slots that stay as they are.
    """
    for i in range(first, slots):
        row = shift(work.matrix, i * work.columns)
        variance = zeros(work)
        for k in range(first, columns):
            work.scaled[k] = row[k] * work.noises[k]
            variance = fma(work.scaled[k], row[k], variance)
        work.variances[i] = variance
        for k in range(first):
            row_of(work, i)[k] = row[k]
        row_of(work, i)[i] = if_greater(variance, 0.0, 1.0, 0.0)
        inverse = if_greater(variance, 0.0, 1.0 / variance, 0.0)
        for j in range(i + 1, slots):
            other = shift(work.matrix, j * work.columns)
            link = zeros(work)
            for k in range(first, columns):
                link = fma(work.scaled[k], other[k], link)
            link = link * inverse
            row_of(work, j)[i] = link
            opposite = 0.0 - link
            for k in range(first, columns):
                other[k] = fma(opposite, row[k], other[k])


@inline
def keep_only(work: Workspace, slots: int, positions: Pointer, count: int, fixed: int) -> int:
    """Marginalises all else, and puts the slots in the order of `positions`. Returns how many there are then.

    The first `fixed` slots must be in their places already.
    """
    for k in range(fixed, slots):
        work.noises[k] = work.variances[k]
    kept = 0
    for n in range(count):
        slot = work.slot_of[positions[n]]
        if slot == NONE:
            continue
        if kept >= fixed:
            row = shift(work.matrix, kept * work.columns)
            for k in range(slots):
                row[k] = row_of(work, slot)[k] if k <= slot else zeros(work)
        work.slot_of[positions[n]] = kept
        work.position_of[kept] = positions[n]
        kept += 1
    triangulate(work, fixed, kept, slots)
    return kept


@inline
def condition(work: Workspace, slots: int, extent: int, noise: Vector, error: Vector, reading: Vector) -> None:
    """Bierman's update, by a reading with these `loadings` on the first `extent` slots. NaN changes nothing."""
    for i in range(extent, slots):
        work.gains[i] = zeros(work)
    total = noise
    inverse = zeros(work)
    for k in range(extent - 1, -1, -1):
        loading = if_equal(reading, reading, work.loadings[k], 0.0)
        variance = work.variances[k]
        gain = variance * loading
        pull = (0.0 - loading) * inverse
        grown = fma(gain, loading, total)
        inverse = 1.0 / grown
        work.variances[k] = if_greater(grown, total, variance * (total * inverse), variance)
        total = grown
        for i in range(k + 1, slots):
            link = row_of(work, i)[k]
            row_of(work, i)[k] = fma(pull, work.gains[i], link)
            work.gains[i] = fma(link, gain, work.gains[i])
        work.gains[k] = gain
    step = if_equal(reading, reading, error * inverse, 0.0)
    for i in range(slots):
        move = work.gains[i] * step
        work.means[work.position_of[i]] = work.means[work.position_of[i]] + move
        # A mean that has come from very far away is no surer than its rounding.
        blur = move * _ROUNDING
        work.variances[i] = rarely_greater(blur * blur, work.variances[i], blur * blur, work.variances[i])
