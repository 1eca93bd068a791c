"""A numba pipeline for functions that only compiled code calls.

numba optimises each function with all that it calls, makes machine code of that, and does both again in each caller.
Here they are left to the function that Python calls, which links in its own copy of every callee.
"""

from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _CalleeLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """Keeps the whole module for callers. What goes on to the processor has no functions of its own."""
        self._shared_module = self._final_module.clone()
        for function in self.get_defined_functions():
            self._shared_module.get_function(function.name).linkage = binding.Linkage.linkonce_odr
            function.linkage = binding.Linkage.available_externally
        super()._finalize_final_module()


class CalleeCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _CalleeLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
