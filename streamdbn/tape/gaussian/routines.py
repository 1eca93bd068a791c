"""The machine code behind a CALL."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types

from streamdbn.native.jit import routine
from streamdbn.native.lanes import WIDE, Lanes

WIDTHS = (1, WIDE)
SOURCES: dict[float, Callable[..., None]] = {}  # by the address of the routine for one lane


@cache
def _compiled(function: Callable[..., None], width: int) -> Any:
    integers = types.CPointer(types.int32)
    signature = types.void(integers, integers, types.CPointer(types.float64), types.CPointer(Lanes(width)))
    return routine(function, signature, str(width))


def addresses_of(function: Callable[..., None]) -> list[int]:
    addresses = [_compiled(function, width).address for width in WIDTHS]
    SOURCES[addresses[0]] = function
    return addresses
