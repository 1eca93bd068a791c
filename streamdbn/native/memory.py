"""Room that may never be needed."""

import mmap
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streamdbn import limits

_FEWEST_MAPPED_BYTES = limits.MIB
_FEWEST_BYTES_IN_HUGE_PAGES = 4 * limits.MIB  # as numpy has it


def reserved_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = float) -> NDArray[Any]:
    """They take time and memory only where they are used. `np.zeros` writes them all if it reuses freed memory."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if size < _FEWEST_MAPPED_BYTES:
        return np.zeros(shape, dtype)
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if sys.platform == "linux" and size >= _FEWEST_BYTES_IN_HUGE_PAGES:
        with suppress(OSError):  # from a kernel that has none
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype).reshape(shape)
