"""Keeps machine code on disk, in numba's own files, and loads no more of them than it takes to run it."""

import os
from functools import cache, partial
from typing import Any

import numba
from llvmlite import binding
from numba.core.caching import CacheImpl, CompileResultCacheImpl, FunctionCache
from numba.core.runtime import rtsys


class _Loader(CompileResultCacheImpl):  # type: ignore[misc]
    def rebuild(self, context: Any, payload: Any) -> Any:
        """numba would parse the function's bitcode, of up to 10 MB, which only a compiled caller needs."""
        (name, kind, (machine_code, bitcode)), function, *rest = payload
        symbols = [function.llvm_func_name, function.llvm_cpython_wrapper_name, function.llvm_cfunc_wrapper_name]
        outline = binding.parse_assembly("\n".join(f'@"{symbol}" = global i8 0' for symbol in symbols))
        loaded = super().rebuild(context, ((name, kind, (machine_code, outline.as_bitcode())), function, *rest))
        loaded.library._get_module_for_linking = cache(partial(binding.parse_bitcode, bitcode))
        return loaded


class MachineCodeCache(FunctionCache):  # type: ignore[misc]
    """Of one function. Making it raises RuntimeError if no folder can be written."""

    _impl_class = _Loader

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import every function that it can compile, which takes longer than a small job."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


if os.path.isdir(numba.config.CACHE_DIR) and not os.access(numba.config.CACHE_DIR, os.W_OK):
    # numba would pass over a NUMBA_CACHE_DIR that it cannot write, such as an image's on a read-only file system.
    CacheImpl._locator_classes[0].ensure_cache_path = lambda locator: None
    MachineCodeCache.save_overload = lambda cache, signature, code: None
