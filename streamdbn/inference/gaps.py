"""Crosses a long run of empty slices with the powers 1, 2, 4, ... of each linkage's transition matrix.

Matrices are made when first needed, one set for each configuration of the regimes. After each squaring a row is scaled
back to the total that it had at first, so rounding does not compound however long the gap.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdbn.arrays import Floats, Ints, Records, int_fields
from streamdbn.compiler import Template
from streamdbn.compiler.junction_tree import cells
from streamdbn.inference.gaussian_gaps import GaussianLeaps, leap_gaussians, new_gaussian_leaps
from streamdbn.native.extended import NEARLY_ZERO, ZERO, split, weight
from streamdbn.native.jit import inline
from streamdbn.native.lanes import WIDE, Pointer, aligned_zeros, as_wide, copy, fma, larger, like, pointer, shift
from streamdbn.tape.operations import TOTAL_CELL, TOTAL_EXPONENT_CELL
from streamdbn.tape.program import Program, run

_MOST_MATRIX_CELLS = 512 * 512
_LEVELS = 62
# A switching block has no powers, so it goes slice by slice for this much of the end of a gap.
SWITCHING_SLICES = 4096
_LINKAGE = int_fields("first_cell", "cells", "matrix")  # `matrix` is its place within a level


class Powers(NamedTuple):
    """Each matrix is [blocks of columns, rows, (mantissa, exponent), WIDE]."""

    linkages: Records  # empty if squaring is not used
    matrices: Floats  # [configurations, levels, every linkage's matrix]
    totals: Floats  # [configurations, belief cells, (mantissa, exponent)]
    built: Ints  # [configurations]: the levels made so far
    row: Floats  # scratch: one row as blocks of WIDE mantissas and WIDE exponents
    vector: Floats  # scratch: one row as mantissas, then exponents
    gaussians: GaussianLeaps


def _shape(template: Template) -> tuple[list[int], list[int], int]:
    sizes = [cells(linkage.nodes, template.sizes) for linkage in template.linkages(template.steady_age)]
    configurations = math.prod(len(v.states) for v in template.model.variables.values() if v.regime)
    return sizes, [size * -(-size // WIDE) * WIDE for size in sizes], configurations


def leap_cost(template: Template) -> int | None:
    """The multiply-adds of applying one power, or None if the template is too large or its advance is not linear."""
    _, padded, configurations = _shape(template)
    return sum(padded) if template.sectioning.exact and sum(padded) * configurations <= _MOST_MATRIX_CELLS else None


def new_powers(template: Template) -> Powers:
    sizes, padded, configurations = _shape(template) if leap_cost(template) else ([], [], 1)
    linkages = np.zeros(len(sizes), _LINKAGE)
    linkages["first_cell"] = np.cumsum(sizes) - sizes
    linkages["cells"] = sizes
    linkages["matrix"] = 2 * (np.cumsum(padded) - padded)
    level = 2 * sum(padded)
    matrices = aligned_zeros(configurations * _LEVELS * level).reshape(configurations, _LEVELS, level)
    longest = 2 * (max(sizes, default=0) + WIDE)
    totals = np.zeros((configurations, sum(sizes), 2))
    built = np.zeros(configurations, np.int64)
    return Powers(
        linkages, matrices, totals, built, aligned_zeros(longest), np.zeros(longest), new_gaussian_leaps(template)
    )


@inline
def _in_row(column: int) -> int:
    return column // WIDE * 2 * WIDE + column % WIDE


@inline
def _in_matrix(size: int, row: int, column: int) -> int:
    return (column // WIDE * size + row) * 2 * WIDE + column % WIDE


@inline
def _times(mantissas: Pointer, exponents: Pointer, size: int, matrix: Pointer, row: Floats) -> None:
    """A vector times a matrix, into `row`. Lanes are columns."""
    out = as_wide(pointer(row))
    for block in range(-(-size // WIDE)):
        columns = shift(as_wide(matrix), 2 * block * size)
        top = like(out[0], ZERO)
        total = like(out[0], 0.0)
        for k in range(size):
            if exponents[k] > NEARLY_ZERO:
                top = larger(columns[2 * k + 1] + exponents[k], top)
        for k in range(size):
            if exponents[k] > NEARLY_ZERO:
                total = fma(columns[2 * k] * weight((columns[2 * k + 1] + exponents[k]) - top), mantissas[k], total)
        mantissa, exponent = split(total)
        out[2 * block] = mantissa
        out[2 * block + 1] = top + exponent


@inline
def _store_row(row: Floats, size: int, total: Floats, matrix: Pointer, position: int) -> None:
    top = ZERO
    found = 0.0
    for column in range(size):
        top = max(top, row[_in_row(column) + WIDE])
    for column in range(size):
        found += math.ldexp(row[_in_row(column)], int(max(row[_in_row(column) + WIDE] - top, -600.0)))
    for column in range(size):
        fraction, exponent = math.frexp(row[_in_row(column)] / found * total[0])
        at = _in_matrix(size, position, column)
        own = row[_in_row(column) + WIDE]
        matrix[at] = 2 * fraction
        matrix[at + WIDE] = max((own - top) + total[1] + (exponent - 1), ZERO) if own > NEARLY_ZERO else ZERO


@inline
def _first_level(program: Program, empty: int, pool: Floats, powers: Powers, configuration: int) -> None:
    """Each row is what the tape for an empty slice makes of certainty in one cell."""
    layout = program.layout
    for linkage in powers.linkages:
        first = linkage.first_cell
        size = linkage.cells
        matrix = shift(pointer(powers.matrices[configuration, 0]), linkage.matrix)
        for cell in range(first, first + size):
            for k in range(layout.belief.cells):
                pool[layout.prior + k] = 1.0
                pool[layout.prior + layout.belief.cells + k] = ZERO if first <= k < first + size and k != cell else 0.0
            run(program, empty, program.tapes.shape[1], pool, 1)
            for column in range(size):
                powers.row[_in_row(column)] = pool[layout.next + first + column]
                powers.row[_in_row(column) + WIDE] = pool[layout.next + layout.belief.cells + first + column]
            total = powers.totals[configuration, cell]
            total[0] = pool[TOTAL_CELL]
            total[1] = pool[TOTAL_EXPONENT_CELL]
            _store_row(powers.row, size, total, matrix, cell - first)


@inline
def _square(powers: Powers, configuration: int, level: int) -> None:
    for linkage in powers.linkages:
        size = linkage.cells
        vector = pointer(powers.vector)
        below = shift(pointer(powers.matrices[configuration, level - 1]), linkage.matrix)
        above = shift(pointer(powers.matrices[configuration, level]), linkage.matrix)
        for row in range(size):
            for k in range(size):
                vector[k] = below[_in_matrix(size, row, k)]
                vector[size + k] = below[_in_matrix(size, row, k) + WIDE]
            _times(vector, shift(vector, size), size, below, powers.row)
            _store_row(powers.row, size, powers.totals[configuration, linkage.first_cell + row], above, row)


@inline
def _apply(powers: Powers, configuration: int, level: int, belief: Floats, cells: int) -> None:
    for linkage in powers.linkages:
        mantissas = shift(pointer(belief), linkage.first_cell)
        exponents = shift(mantissas, cells)
        matrix = shift(pointer(powers.matrices[configuration, level]), linkage.matrix)
        _times(mantissas, exponents, linkage.cells, matrix, powers.row)
        for column in range(linkage.cells):
            mantissas[column] = powers.row[_in_row(column)]
            exponents[column] = powers.row[_in_row(column) + WIDE]


@inline
def _step_by_step(program: Program, empty: int, pool: Floats, belief: Floats, slices: int) -> None:
    layout = program.layout
    for _ in range(slices):
        copy(pointer(belief), shift(pointer(pool), layout.prior), layout.belief.width)
        run(program, empty, program.tapes.shape[1], pool, 1)
        copy(shift(pointer(pool), layout.next), pointer(belief), layout.belief.width)


@inline
def _leap_tables(
    program: Program, empty: int, pool: Floats, powers: Powers, configuration: int, belief: Floats, slices: int
) -> None:
    level = 0
    while slices >> level:
        if powers.built[configuration] == level:
            if level:
                _square(powers, configuration, level)
            else:
                _first_level(program, empty, pool, powers, configuration)
            powers.built[configuration] += 1
        if slices >> level & 1:
            _apply(powers, configuration, level, belief, program.layout.belief.cells)
        level += 1


@inline
def leap(
    program: Program, empty: int, pool: Floats, powers: Powers, configuration: int, belief: Floats, slices: int
) -> None:
    """Advances `belief` in place, leaving it unnormalised. The narrow `pool` must hold this configuration's regimes."""
    # The Gaussians' powers take the regimes from the belief, and need them to be the same at every lag.
    first = min(slices, program.tapes.shape[1]) if powers.gaussians.address else 0
    last = min(slices - first, SWITCHING_SLICES) if powers.gaussians.switching else 0
    _step_by_step(program, empty, pool, belief, first)
    _leap_tables(program, empty, pool, powers, configuration, belief, slices - first - last)
    leap_gaussians(powers.gaussians, belief, slices - first - last)
    _step_by_step(program, empty, pool, belief, last)
