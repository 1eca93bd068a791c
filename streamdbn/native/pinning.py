"""Hands compiled code the large arguments that seldom change, for the cost of one pointer.

At each call numba works out the type of every array in a named tuple, and then reads each into its own form. For a
model and its working memory, that takes longer than the inference of a few dozen records. Here it is done only when
one of the tuples has been replaced.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, errors
from numba.extending import NativeValue, box, intrinsic, models, register_model, unbox

from streamdbn.arrays import Bytes
from streamdbn.native.jit import entry

Value = TypeVar("Value", bound=tuple[Any, ...])

_MOST_BYTES = 32 * 1024  # an array takes about 70


class Pinned(Generic[Value]):
    """Owns a named tuple in numba's own form. Compiled code gets it back with `unpinned`."""

    __slots__ = ("_address", "_memory", "_numba_type_", "value")

    def __init__(self, value: Value) -> None:
        self.value = value  # which keeps its arrays alive
        self._memory = np.empty(_MOST_BYTES, np.uint8)
        self._numba_type_, self._address = _writer_of(type(value))(value, self._memory)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy must not have the original's addresses."""
        return Pinned, (self.value,)


class Pinner(Generic[Value]):
    """Owns the last tuple that it was given, and pins another only if some field is a different object."""

    def __init__(self) -> None:
        self._last: Pinned[Value] | None = None

    def pin(self, value: Value) -> Pinned[Value]:
        if self._last is None or not all(map(operator.is_, value, self._last.value)):
            self._last = Pinned(value)
        return self._last


@cache
def _writer_of(kind: Any) -> Callable[[Any, Bytes], tuple[Any, int]]:
    """Each has a cache of its own on disk, so a process loads only what it uses."""

    def write(value: Any, memory: Bytes) -> tuple[Any, int]:
        address = memory.ctypes.data
        return _store(value, address), address

    write.__name__ += f"_{kind.__name__}"
    return entry(write)


class _PinnedType(types.Type):  # type: ignore[misc]
    def __init__(self, contents: Any) -> None:
        self.contents = contents
        super().__init__(f"pinned({contents})")

    @property
    def key(self) -> Any:
        return self.contents


register_model(_PinnedType)(models.OpaqueModel)


@unbox(_PinnedType)  # type: ignore[untyped-decorator]
def _read_address(kind: Any, pinned: Any, context: Any) -> Any:
    address = context.pyapi.object_getattr_string(pinned, "_address")
    place = context.pyapi.long_as_voidptr(address)
    context.pyapi.decref(address)
    return NativeValue(place)


@box(_PinnedType)  # type: ignore[untyped-decorator]
def _give_type(kind: Any, place: Any, context: Any) -> Any:
    """Python needs only the type, which `numba.typeof` would take a millisecond to find."""
    return context.pyapi.unserialize(context.pyapi.serialize_object(kind))


def _write_parts(builder: Any, value: Any, place: Any) -> None:
    """One number or pointer at a time, since LLVM is slow to compile a move of a whole large structure."""
    if not isinstance(value.type, ir.Aggregate):
        builder.store(value, place)
        return
    for k in range(len(value.type.elements)):
        _write_parts(builder, builder.extract_value(value, k), cgutils.gep_inbounds(builder, place, 0, k))


def _read_parts(builder: Any, form: Any, place: Any) -> Any:
    if not isinstance(form, ir.Aggregate):
        return builder.load(place)
    value = form(ir.Undefined)
    for k, part in enumerate(form.elements):
        value = builder.insert_value(value, _read_parts(builder, part, cgutils.gep_inbounds(builder, place, 0, k)), k)
    return value


@intrinsic  # type: ignore[untyped-decorator]
def _store(typing: Any, value: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        form = arguments[0].type
        if context.get_abi_sizeof(form) > _MOST_BYTES:
            raise errors.NumbaValueError(f"{value} is too large to pin")
        _write_parts(builder, arguments[0], builder.inttoptr(arguments[1], form.as_pointer()))
        return builder.inttoptr(arguments[1], context.get_value_type(signature.return_type))

    return _PinnedType(value)(value, types.uintp), generate


@intrinsic  # type: ignore[untyped-decorator]
def _load(typing: Any, pinned: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        form = context.get_value_type(pinned.contents)
        return _read_parts(builder, form, builder.bitcast(arguments[0], form.as_pointer()))

    return pinned.contents(pinned), generate


unpinned: Callable[[Pinned[Value]], Value] = _load
