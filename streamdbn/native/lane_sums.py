"""The sum of a vector's lanes. Inference never mixes lanes, but learning adds up all the entities."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


def _generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Adds the halves until one lane is left, so the order is the same on every CPU."""
    (vector,) = values
    index = ir.IntType(32)
    while half := vector.type.count // 2:
        masks = (ir.VectorType(index, half)(list(range(start, start + half))) for start in (0, half))
        vector = builder.fadd(*[builder.shuffle_vector(vector, vector, mask) for mask in masks])
    return builder.extract_element(vector, index(0))


def _signature(typing: Any, vector: Any) -> Any:
    return types.float64(vector), _generate


across = intrinsic(_signature)
