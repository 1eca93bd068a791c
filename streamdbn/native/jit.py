"""The one way in which this package compiles a function with numba."""

import gc
import hashlib
import logging
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event, sigutils
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

from streamdbn.native.caching import MachineCodeCache
from streamdbn.native.callees import CalleeCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# Compiled code allocates nothing, so it needs no reference counts, which cost more than the work of a small function.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_CALLEE_OPTIONS = {"pipeline_class": CalleeCompiler, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@cache
def _digest() -> str:
    """Of the whole package, since machine code freezes the constants that it reads from any module."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:12]


def _cache_of(function: Any, variant: str = "") -> Any:
    # numba's cache notices a change in a function's own file only. After an upgrade it could run stale callees.
    function.__qualname__ = f"{function.__name__}{variant}_{_digest()}"
    try:
        return MachineCodeCache(function)
    except RuntimeError:
        _say_once("No folder can be written, so machine code is compiled at every start. Set NUMBA_CACHE_DIR.")
        return NullCache()


@cache
def _say_once(message: str) -> None:
    logging.getLogger("streamdbn").info(message)


def entry(function: Function) -> Function:
    """For functions that Python calls. The machine code is cached on disk."""
    on_disk = _cache_of(function)
    compiled: Any = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    compiled._cache = on_disk
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """For functions that only compiled code calls."""
    return cast(Function, numba.njit(forceinline=True, **_CALLEE_OPTIONS)(function))


def apart(function: Function) -> Function:
    """For large functions that compiled code calls from several places."""
    return cast(Function, numba.njit(**_CALLEE_OPTIONS)(function))


def shared(function: Function) -> Function:
    """For small functions that stay plain Python when Python calls them, and that compiled code can call too."""
    return cast(Function, register_jitable(forceinline=True, **_CALLEE_OPTIONS)(function))


def viewing(function: Function) -> Function:
    """For a function that returns a part of an array. Without reference counts, numba must paste it into its caller."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


def routine(function: Callable[..., None], signature: object, variant: str) -> Any:
    """Compiles now, to be called by `.address`. A caller then does not compile its own copy."""
    on_disk = _cache_of(function, variant)
    compiled: Any = CFunc(function, sigutils.normalize_signature(signature), locals={}, options=dict(_OPTIONS))
    compiled._cache = on_disk
    compiled.compile()
    return compiled


def would_be_saved(function: Any) -> bool:
    """Whether an entry has no machine code on disk yet, and compiling it would leave some there."""
    folder = function.stats.cache_path
    return bool(folder and os.access(folder, os.W_OK)) and not any(Path(folder).glob(f"*.{function.__qualname__}-*"))


def announce_compiling() -> None:
    _say_once("Compiling to machine code. This happens once, and takes a minute or two.")


class _Compilations(event.Listener):  # type: ignore[misc]
    """Says why nothing seems to happen, and slows the collector of cycles, which would add a tenth to the time."""

    def __init__(self) -> None:
        self._thresholds: list[tuple[int, int, int]] = []  # from before each compilation that is under way

    def on_start(self, started: Any) -> None:
        if _is_ours(started):
            announce_compiling()
            self._thresholds.append(gc.get_threshold())
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    def on_end(self, ended: Any) -> None:
        if _is_ours(ended):
            gc.set_threshold(*self._thresholds.pop())


def _is_ours(compilation: Any) -> bool:
    return bool(compilation.data["dispatcher"].py_func.__module__.startswith("streamdbn."))


event.register("numba:compile", _Compilations())
