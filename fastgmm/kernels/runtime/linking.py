"""A compiler for functions that are only ever linked into others.

Numba optimises every function and makes machine code of it, and does both again in each caller.
For nested micro-kernels that is most of the time of a first fit. These are optimised once, in the
kernel that uses them.
"""

from typing import Any

from numba.core import codegen, compiler


class _Library(codegen.CPUCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class LinkOnly(compiler.Compiler):
    """The ``pipeline_class`` of such a function."""

    def compile_extra(self, func: Any) -> Any:
        """Lower the function, and tell callers where to find it."""
        state, context = self.state, self.state.targetctx
        state.flags.no_compile = True
        state.library = _Library(context.codegen(), func.__qualname__)
        result = super().compile_extra(func)
        key = object().__dir__  # Numba looks a callee up by its entry point, which must be built in
        context.insert_user_function(key, result.fndesc, [result.library])
        return result._replace(entry_point=key)
