"""Moves numbers between arrays that have an entity in each row, and lanes that have one in each column."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamdbn.native.jit import apart
from streamdbn.native.lanes import Pointer, shift

_SIDE = 8
_ROW = ir.VectorType(ir.DoubleType(), _SIDE)
_MASK = ir.VectorType(ir.IntType(32), _SIDE)


def _swap_corners(builder: Any, rows: list[Any], size: int) -> list[Any]:
    """In each square of twice this size, exchanges the upper right quarter with the lower left."""
    upper = _MASK([_SIDE + k - size if k & size else k for k in range(_SIDE)])
    lower = _MASK([_SIDE + k if k & size else k + size for k in range(_SIDE)])
    return [builder.shuffle_vector(rows[k & ~size], rows[k | size], lower if k & size else upper) for k in range(_SIDE)]


def _generate_square(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    source, source_stride, target, target_stride = values

    def row(base: Any, stride: Any, k: int) -> Any:
        return builder.bitcast(builder.gep(base, [builder.mul(stride, stride.type(k))]), _ROW.as_pointer())

    rows = [builder.load(row(source, source_stride, k), align=8) for k in range(_SIDE)]
    for size in (1, 2, 4):
        rows = _swap_corners(builder, rows, size)
    for k in range(_SIDE):
        builder.store(rows[k], row(target, target_stride, k), align=8)
    return context.get_dummy_value()


def _type_square(typing: Any, source: Any, source_stride: Any, target: Any, target_stride: Any) -> Any:
    return types.none(source, types.int64, target, types.int64), _generate_square


_transpose_square = intrinsic(_type_square)


@apart
def transpose(
    source: Pointer, row_stride: int, column_stride: int, rows: int, columns: int, target: Pointer, target_stride: int
) -> None:
    """Each column of `source` becomes a row of `target`, with no gaps."""
    rows_in_squares = rows - rows % _SIDE if column_stride == 1 else 0
    columns_in_squares = columns - columns % _SIDE
    for row in range(0, rows_in_squares, _SIDE):
        for column in range(0, columns_in_squares, _SIDE):
            corner = shift(source, row * row_stride + column)
            _transpose_square(corner, row_stride, shift(target, column * target_stride + row), target_stride)
    # Each edge is walked along its length.
    for column in range(columns_in_squares, columns):
        for row in range(rows_in_squares):
            target[column * target_stride + row] = source[row * row_stride + column * column_stride]
    for row in range(rows_in_squares, rows):
        for column in range(columns):
            target[column * target_stride + row] = source[row * row_stride + column * column_stride]
