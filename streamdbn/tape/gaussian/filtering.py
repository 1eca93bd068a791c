"""Takes each of a block's components through one slice: a Kalman filter, one variable at a time, and RTS going back."""

import math
from typing import NamedTuple

from streamdbn import limits
from streamdbn.arrays import Record
from streamdbn.model.distributions.packing import DensityFamily
from streamdbn.native.extended import ZERO, exp2, log2, split
from streamdbn.native.jit import inline
from streamdbn.native.lanes import Pointer, Vector, anywhere, copy, fma, if_equal, if_greater, larger, nearest, shift
from streamdbn.tape.gaussian.packed import link_of, load, store
from streamdbn.tape.gaussian.records import (
    NONE,
    Parameter,
    asked_at,
    block_at,
    component_at,
    covariate_at,
    variable_at,
)
from streamdbn.tape.gaussian.variables import (
    Parameters,
    follow_steps,
    parameter,
    parameters_of,
    predict,
    reading_of,
    reweighted_noise,
)
from streamdbn.tape.gaussian.workspace import (
    Workspace,
    condition,
    keep_only,
    mark_approximate,
    new_workspace,
    row_of,
    variance_of,
    zeros,
)
from streamdbn.tape.operations import operation_at

_LN2 = math.log(2)
_LEAST_POWER = -1e250  # of a density, so that no sum of them is taken for an exact zero


class _Slice(NamedTuple):
    """One component's step, and all that it reads."""

    block: Record
    component: Record
    index: Pointer
    constants: Pointer
    pool: Pointer
    summary: Pointer


class _Likelihood(NamedTuple):
    """2 ** (whole + fraction) / sqrt(variances). Whole parts are summed apart, so a wild reading blurs no other."""

    whole: Vector
    fraction: Vector
    variances: Vector  # the product of their mantissas


@inline
def _moments_width(block: Record) -> int:
    return int(2 * block.size + block.runs)


@inline
def _links_width(size: int) -> int:
    return size * (size - 1) // 2


@inline
def _parameters(step: _Slice, number: int) -> Parameters:
    variable = variable_at(shift(step.index, step.block.variables), number)
    first = shift(step.constants, step.index[step.component.parameters + number])
    return parameters_of(variable, first, step.index, step.pool)


@inline
def _begin(work: Workspace, step: _Slice) -> int:
    """Loads the Gaussian that comes in, and the covariates. Returns the number of slots."""
    block = step.block
    for position in range(block.positions):
        work.slot_of[position] = NONE
    for k in range(block.covariate_count):
        covariate = covariate_at(shift(step.index, block.covariates), k)
        work.means[covariate.position] = step.pool[covariate.cell]
    moments = shift(step.pool, block.prior_moments + step.component.before * _moments_width(block))
    for run in range(block.runs):
        work.runs[run] = zeros(work) if block.is_first_slice else moments[2 * block.size + run]
    if block.is_first_slice:
        for position in range(block.size):
            work.means[position] = zeros(work)
        return 0
    links = shift(step.pool, block.prior_links + step.component.before * _links_width(block.size))
    return load(work, moments, links, block.size)


@inline
def _standard_power(variable: Record, parameters: Parameters, square: Vector) -> Vector:
    """The binary logarithm of the density for a scale of 1, from the square of the error in scales."""
    distance = square * parameter(parameters, Parameter.INVERSE_SQUARED_WIDTH.value)
    if variable.family == DensityFamily.STUDENT_T:
        distance = log2(distance + 1.0) * parameter(parameters, Parameter.TAIL_POWER.value)
    return larger(parameter(parameters, Parameter.LOG2_PEAK.value) - distance, _LEAST_POWER)


@inline
def _times_density(likelihood: _Likelihood, power: Vector, variance: Vector, counts: Vector) -> _Likelihood:
    """`counts` is NaN in the lanes where the density is left out."""
    mantissa, exponent = split(if_equal(counts, counts, variance, 1.0))
    power = if_equal(counts, counts, power, 0.0)
    rounded = nearest(power)
    fraction = likelihood.fraction + fma(exponent, -0.5, power - rounded)
    return _Likelihood(likelihood.whole + rounded, fraction, likelihood.variances * mantissa)


@inline
def _append(work: Workspace, slots: int, extent: int, position: int, noise: Vector, reading: Vector) -> None:
    """Gives the variable in hand the next slot, which is empty in the lanes where it was read."""
    row = row_of(work, slots)
    for k in range(slots):
        row[k] = if_equal(reading, reading, 0.0, work.loadings[k]) if k < extent else zeros(work)
    row[slots] = if_equal(reading, reading, 0.0, 1.0)
    work.variances[slots] = if_equal(reading, reading, 0.0, noise)
    work.slot_of[position] = slots
    work.position_of[slots] = position


@inline
def _settle(work: Workspace, slots: int, position: int, reading: Vector) -> None:
    """Makes a node that has a slot known, in the lanes where it was read."""
    slot = work.slot_of[position]
    work.variances[slot] = if_equal(reading, reading, 0.0, work.variances[slot])
    for k in range(slot):
        row_of(work, slot)[k] = if_equal(reading, reading, 0.0, row_of(work, slot)[k])
    for i in range(slot, slots):
        row_of(work, i)[slot] = if_equal(reading, reading, 0.0, row_of(work, i)[slot])


@inline
def _take(
    work: Workspace, step: _Slice, number: int, fixed: int, slots: int, likelihood: _Likelihood
) -> tuple[int, _Likelihood]:
    """Draws one variable, and takes its reading. Returns the new number of slots, and the likelihood so far."""
    variable = variable_at(shift(step.index, step.block.variables), number)
    parameters = _parameters(step, number)
    reading = reading_of(variable, step.pool)
    unread = if_equal(reading, reading, 0.0, 1.0)
    is_heavy = variable.family == DensityFamily.STUDENT_T
    centre, extent = predict(work, slots, variable, parameters, step.index)
    spread = variance_of(work, work.loadings, 0, extent)
    noise = parameter(parameters, Parameter.VARIANCE.value)
    unread_noise = parameter(parameters, Parameter.UNREAD_VARIANCE.value)
    error = reading - centre

    surprise = zeros(work)
    if anywhere(1.0 - unread):
        total = spread + noise
        power = _standard_power(variable, parameters, error * error / total)
        counts = reading
        if variable.is_held:
            counts = if_greater(spread, 0.0, reading, math.nan)
            contradicts = if_greater(spread, 0.0, 0.0, if_greater(error * error, 0.0, ZERO, 0.0))
            likelihood = _Likelihood(likelihood.whole + contradicts, likelihood.fraction, likelihood.variances)
        likelihood = _times_density(likelihood, power, total, counts)
        if variable.prediction != NONE:
            surprise = fma(power, -_LN2, 0.0 - parameter(parameters, Parameter.ENTROPY.value))
            surprise = if_greater(surprise, limits.MOST_SURPRISE, limits.MOST_SURPRISE, surprise)
            surprise = if_equal(counts, counts, surprise, 0.0)
        if variable.run != NONE:
            follow_steps(work, fixed, slots, extent, variable.run, parameters, error, total)
        if extent:
            if is_heavy:
                mark_approximate(work, if_greater(spread, 0.0, 1.0 - unread, 0.0))
                reweighted = reweighted_noise(parameters, variance_of(work, work.loadings, 0, extent), error)
                noise = if_equal(reading, reading, reweighted, noise)
            condition(work, slots, extent, noise, error, counts)

    if variable.prediction != NONE:
        prediction = shift(step.summary, variable.prediction)
        prediction[0] = centre
        prediction[1] = spread + unread_noise
        prediction[2] = surprise
    if variable.is_held:
        work.means[variable.position] = if_equal(reading, reading, reading, centre)
        if extent:
            _settle(work, slots, variable.position, reading)
    elif number < step.block.first_leaf:
        work.means[variable.position] = if_equal(reading, reading, reading, centre)
        if anywhere(unread):
            _append(work, slots, extent, variable.position, unread_noise, reading)
            slots += 1
            if is_heavy:
                mark_approximate(work, unread)
    return slots, likelihood


@inline
def _smooth(work: Workspace, step: _Slice, slots: int) -> None:
    """Replaces the Gaussian of the carried nodes by the later one. The other nodes, given those, stay as they are."""
    block = step.block
    moments = shift(step.pool, block.later_moments + step.component.after * _moments_width(block))
    variances = shift(moments, block.size)
    links = shift(step.pool, block.later_links + step.component.after * _links_width(block.size))
    # For each slot of a carried node: its number in the later Gaussian, its row there, and the move of its mean.
    carried = 0
    for i in range(block.size):
        position = step.index[block.kept + i]
        if work.slot_of[position] == NONE:
            continue
        later_row = shift(work.matrix, carried * work.columns)
        k = 0
        for j in range(i + 1):
            if work.slot_of[step.index[block.kept + j]] != NONE:
                later_row[k] = link_of(variances, links, i, j)
                k += 1
        work.noises[carried] = moments[i] - work.means[position]
        work.means[position] = if_equal(work.variances[carried], 0.0, work.means[position], moments[i])
        work.variances[carried] = variances[i]
        carried += 1
    for i in range(carried, slots):
        row = row_of(work, i)
        mean = work.means[work.position_of[i]]
        for k in range(carried - 1, -1, -1):
            gain = row[k]
            for j in range(k + 1, carried):
                gain = gain - work.gains[j] * row_of(work, j)[k]
            work.gains[k] = gain
            mean = fma(gain, work.noises[k], mean)
        work.means[work.position_of[i]] = mean
        for k in range(carried):
            link = zeros(work)
            for j in range(k, carried):
                link = fma(work.gains[j], work.matrix[j * work.columns + k], link)
            row[k] = link
    for i in range(carried):
        copy(shift(work.matrix, i * work.columns), row_of(work, i), i + 1)


@inline
def _summarise(work: Workspace, step: _Slice, slots: int) -> None:
    """Writes the mean and the variance of each variable that is asked for."""
    for k in range(step.block.asked_count):
        asked = asked_at(shift(step.index, step.block.asked), k)
        out = shift(step.summary, asked.summary)
        if asked.leaf == NONE:
            slot = work.slot_of[asked.position]
            out[0] = work.means[asked.position]
            out[1] = variance_of(work, row_of(work, slot), 0, slot + 1)
            continue
        variable = variable_at(shift(step.index, step.block.variables), asked.leaf)
        parameters = _parameters(step, asked.leaf)
        reading = reading_of(variable, step.pool)
        centre, extent = predict(work, slots, variable, parameters, step.index)
        variance = variance_of(work, work.loadings, 0, extent) + parameter(parameters, Parameter.UNREAD_VARIANCE.value)
        out[0] = if_equal(reading, reading, reading, centre)
        out[1] = if_equal(reading, reading, 0.0, variance)


@inline
def _filter(work: Workspace, step: _Slice, moments: Pointer, links: Pointer) -> tuple[Vector, Vector]:
    """Writes the component's summary and the Gaussian that it hands on. Returns its likelihood, in two parts."""
    block = step.block
    kept = shift(step.index, block.kept)
    handed = shift(step.index, block.handed)
    slots = _begin(work, step)
    fixed = 0
    while fixed < slots and work.position_of[fixed] < block.statics:
        fixed += 1
    likelihood = _Likelihood(zeros(work), zeros(work), zeros(work) + 1.0)
    for number in range(block.variable_count + 1):
        if number == block.first_leaf and slots:
            slots = keep_only(work, slots, kept, block.kept_count, fixed)
        if number < block.variable_count:
            slots, likelihood = _take(work, step, number, fixed, slots, likelihood)
    if block.is_backward:
        _smooth(work, step, slots)
    _summarise(work, step, slots)
    if block.joint != NONE:
        joint = shift(step.summary, block.joint)
        store(work, kept, block.kept_count, joint, shift(joint, 2 * block.kept_count))
    if block.handed_count:
        if block.is_backward:
            keep_only(work, slots, handed, block.size, fixed)
        store(work, handed, block.size, moments, links)
        copy(work.runs, shift(moments, 2 * block.size), block.runs)
    mantissa, exponent = exp2(fma(log2(likelihood.variances), -0.5, likelihood.fraction))
    return mantissa, larger(likelihood.whole + exponent, ZERO)


@inline
def _all_known(block: Record, index: Pointer, pool: Pointer) -> bool:
    """Whether every Gaussian that comes in is the same point, in every lane."""
    last = component_at(shift(index, block.components), block.component_count - 1)
    for gaussian in range(last.before + 1):
        moments = shift(pool, block.prior_moments + gaussian * _moments_width(block))
        for k in range(block.size, _moments_width(block)):
            if anywhere(moments[k]):
                return False
    return True


def filter_block(operation: Pointer, index: Pointer, constants: Pointer, pool: Pointer) -> None:
    """For each component: its likelihood to `out`, its answers to `summaries`, and its `moments` and `links`."""
    op = operation_at(operation, 0)
    block = block_at(shift(index, op.block), 0)
    work = new_workspace(shift(pool, op.scratch), block.positions, block.columns)
    work.flags[0] = pool[op.approximate]
    moments_width = _moments_width(block) if block.handed_count else 0
    links_width = _links_width(block.handed_count)
    twins_agree = block.component_count > 1 and not block.is_first_slice and _all_known(block, index, pool)
    for number in range(block.component_count):
        component = component_at(shift(index, block.components), number)
        summary = shift(pool, op.summaries + number * block.summary_width)
        moments = shift(pool, op.moments + number * moments_width)
        links = shift(pool, op.links + number * links_width)
        twin = component.twin
        if twins_agree and twin != number:
            copy(shift(pool, op.summaries + twin * block.summary_width), summary, block.summary_width)
            copy(shift(pool, op.moments + twin * moments_width), moments, moments_width)
            copy(shift(pool, op.links + twin * links_width), links, links_width)
            mantissa = pool[op.out + twin]
            exponent = pool[op.out_exponent + twin]
        else:
            step = _Slice(block, component, index, constants, pool, summary)
            mantissa, exponent = _filter(work, step, moments, links)
        pool[op.out + number] = mantissa
        pool[op.out_exponent + number] = exponent
    pool[op.approximate] = work.flags[0]
