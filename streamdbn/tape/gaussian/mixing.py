"""Joins a block's components by their weights: into the Gaussians that are handed on, and into answers."""

from typing import NamedTuple

from streamdbn.arrays import Record
from streamdbn.native.jit import inline
from streamdbn.native.lanes import (
    Pointer,
    Vector,
    anywhere,
    fma,
    if_equal,
    if_greater,
    larger,
    like,
    root,
    shift,
    usually_greater,
)
from streamdbn.tape.gaussian.packed import LOST_VARIANCE, MOST_SQUARE, link_of, store
from streamdbn.tape.gaussian.records import NONE, block_at, member_at
from streamdbn.tape.gaussian.workspace import Workspace, mark_approximate, new_workspace, triangulate, zeros
from streamdbn.tape.operations import operation_at


class _Mixture(NamedTuple):
    members: Pointer  # MEMBER records
    size: int
    weights: Pointer
    scale: Vector  # what makes the weights sum to 1
    heaviest: Vector  # the number of that member; the first, if none has any weight


@inline
def _new_mixture(members: Pointer, size: int, weights: Pointer) -> _Mixture:
    total = like(weights[0], 0.0)
    most = total
    heaviest = total
    for k in range(size):
        weight = weights[member_at(members, k).weight]
        total = total + weight
        heaviest = if_greater(weight, most, float(k), heaviest)
        most = larger(weight, most)
    return _Mixture(members, size, weights, if_greater(total, 0.0, 1.0 / total, 0.0), heaviest)


@inline
def _weight(mixture: _Mixture, k: int) -> Vector:
    weight = mixture.weights[member_at(mixture.members, k).weight] * mixture.scale
    return if_greater(mixture.scale, 0.0, weight, 1.0 if k == 0 else 0.0)


@inline
def _of_member(mixture: _Mixture, k: int, values: Pointer, stride: int) -> Pointer:
    return shift(values, member_at(mixture.members, k).component * stride)


@inline
def _of_heaviest(mixture: _Mixture, values: Pointer, stride: int) -> Vector:
    found = _of_member(mixture, 0, values, stride)[0]
    for k in range(1, mixture.size):
        found = if_equal(mixture.heaviest, float(k), _of_member(mixture, k, values, stride)[0], found)
    return found


@inline
def _weighted(total: Vector, weight: Vector, value: Vector) -> Vector:
    """A member with no weight adds nothing, even if it has overflowed."""
    return if_greater(weight, 0.0, fma(weight, value, total), total)


@inline
def _mean(mixture: _Mixture, values: Pointer, stride: int) -> Vector:
    """Taken about the heaviest member, so that a value on which all agree keeps every bit."""
    centre = _of_heaviest(mixture, values, stride)
    offset = like(centre, 0.0)
    for k in range(mixture.size):
        offset = _weighted(offset, _weight(mixture, k), _of_member(mixture, k, values, stride)[0] - centre)
    return centre + offset


@inline
def _spread_out(
    work: Workspace, block: Record, mixture: _Mixture, slots: int, moments: Pointer, links: Pointer
) -> None:
    """Fills the matrix: each member has a column for each of its noises, and one for how far it is from the mean."""
    size = block.size
    for k in range(mixture.size):
        own_moments = _of_member(mixture, k, moments, 2 * size + block.runs)
        own_variances = shift(own_moments, size)
        own_links = _of_member(mixture, k, links, size * (size - 1) // 2)
        weight = _weight(mixture, k)
        first = k * (slots + 1)
        work.noises[first + slots] = weight
        for i in range(slots):
            position = work.position_of[i]
            row = shift(work.matrix, i * work.columns + first)
            work.noises[first + i] = weight * own_variances[position]
            for j in range(slots):
                row[j] = link_of(own_variances, own_links, position, work.position_of[j]) if j <= i else zeros(work)
            row[slots] = own_moments[position] - work.means[position]


@inline
def _merge(work: Workspace, block: Record, mixture: _Mixture, moments: Pointer, links: Pointer) -> None:
    size = block.size
    stride = 2 * size + block.runs
    slots = 0
    uncertain = zeros(work)
    for i in range(size):
        work.means[i] = _mean(mixture, shift(moments, i), stride)
        work.slot_of[i] = NONE
        variance = zeros(work)
        for k in range(mixture.size):
            variance = larger(_of_member(mixture, k, moments, stride)[size + i], variance)
        if anywhere(variance):
            work.slot_of[i] = slots
            work.position_of[slots] = i
            slots += 1
            uncertain = larger(variance, uncertain)
    if not slots:
        return
    _spread_out(work, block, mixture, slots, moments, links)
    triangulate(work, 0, slots, mixture.size * (slots + 1))
    possible = zeros(work)
    for k in range(mixture.size):
        possible = possible + if_greater(_weight(mixture, k), 0.0, 1.0, 0.0)
    mark_approximate(work, if_greater(possible, 1.0, if_greater(uncertain, 0.0, 1.0, 0.0), 0.0))


def merge_block(operation: Pointer, index: Pointer, constants: Pointer, pool: Pointer) -> None:
    """From the components' `moments` and `links`, by the weights in `a`, to moments in `out` and links in `b`.

    Rows are the Gaussians that are handed on. Terms are the members of each in turn.
    """
    op = operation_at(operation, 0)
    block = block_at(shift(index, op.block), 0)
    size = block.size
    stride = 2 * size + block.runs
    work = new_workspace(shift(pool, op.scratch), block.positions, block.columns)
    work.flags[0] = pool[op.approximate]
    moments = shift(pool, op.moments)
    for row in range(op.row_count):
        mixture = _new_mixture(shift(index, op.terms + 2 * row * op.term_count), op.term_count, shift(pool, op.a))
        _merge(work, block, mixture, moments, shift(pool, op.links))
        out = shift(pool, op.out + row * stride)
        store(work, shift(index, block.handed), size, out, shift(pool, op.b + row * (size * (size - 1) // 2)))
        for run in range(2 * size, stride):
            out[run] = _of_heaviest(mixture, shift(moments, run), stride)
    pool[op.approximate] = work.flags[0]


def mix_summaries(operation: Pointer, index: Pointer, constants: Pointer, pool: Pointer) -> None:
    """From each component's mean and variance, by the weights in `a`, to the mixture's mean and sd in `out`.

    Terms are the members. Rows are the cells of the answer, of which those after the first two are plain averages.
    """
    op = operation_at(operation, 0)
    mixture = _new_mixture(shift(index, op.terms), op.term_count, shift(pool, op.a))
    summaries = shift(pool, op.summaries + op.summary)
    stride = op.summary_width
    mean = _mean(mixture, summaries, stride)
    variance = like(mean, 0.0)
    for k in range(mixture.size):
        own = _of_member(mixture, k, summaries, stride)
        distance = own[0] - mean
        variance = _weighted(variance, _weight(mixture, k), fma(distance, distance, own[1]))
    square = fma(mean, mean, variance)
    pool[op.out] = usually_greater(MOST_SQUARE, square, mean, 0.0)
    pool[op.out + 1] = root(usually_greater(MOST_SQUARE, square, variance, LOST_VARIANCE))
    for cell in range(2, op.row_count):
        pool[op.out + cell] = _mean(mixture, shift(summaries, cell), stride)
