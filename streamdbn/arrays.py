"""Names for the kinds of array that pass between packages."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Records = NDArray[Any]  # an array whose dtype has named fields
Record = Any  # one of its items


def int_fields(*names: str) -> np.dtype[Any]:
    """The dtype of a record of 64-bit integers."""
    return np.dtype([(name, np.int64) for name in names])
