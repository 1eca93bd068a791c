"""Named fields for memory that compiled code reaches through a bare pointer."""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic


def records_of(dtype: np.dtype[Any]) -> Any:
    """A compiled function (pointer, k) for the k-th record from any pointer on. Nothing is copied or checked."""
    record = numba.from_dtype(dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.bitcast(values[0], context.get_value_type(record))
        return builder.gep(first, [values[1]])

    def record_at(typing: Any, base: Any, position: Any) -> Any:
        return record(base, types.int64), generate

    reader = intrinsic(record_at)
    reader.record_dtype = dtype  # for `native.tracing`
    return reader
