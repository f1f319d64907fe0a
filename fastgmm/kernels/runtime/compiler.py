"""Compile policy: flags, lazy builds with fixed signatures, and where compilation runs."""

import gc
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numba import from_dtype, njit, types
from numba.core import config
from numba.core.types.function_type import CompileResultWAP

from fastgmm.kernels.runtime.cache import KernelCache, hash_sources
from fastgmm.kernels.runtime.linking import LinkOnly

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: NaN and infinity must reach the totals, which is how bad input is noticed.
_FLAGS: dict[str, Any] = {"error_model": "numpy", "nogil": True}

# Forking in the middle of a build would leave the child with Numba's locks held for good.
building = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=building.acquire,
        after_in_parent=building.release,
        after_in_child=building.release,
    )


def array_type(dtype: Any, ndim: int = 1, *, readonly: bool = True) -> types.Array:
    """Return the type of a C-ordered array. A read-only type accepts writable arrays too."""
    return types.Array(from_dtype(np.dtype(dtype)), ndim, "C", readonly=readonly)


def _rename(function: Callable[..., Any], variant: tuple[Any, ...]) -> str:
    """Give a variant its own symbol, or cached builds could be linked to each other's code."""
    function.__qualname__ = "_".join([function.__name__, *map(str, variant)])
    return function.__qualname__


def inner(function: Function) -> Function:
    """Mark a function that only compiled code calls. It may not allocate."""
    constants = [cell.cell_contents for cell in function.__closure__ or ()]
    _rename(function, tuple(value for value in constants if isinstance(value, int)))
    unwrapped = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return njit(pipeline_class=LinkOnly, _nrt=False, **unwrapped, **_FLAGS)(function)


def inlined(function: Function) -> Function:
    """Mark an `inner` function for which a call would cost a good part of its work."""
    dispatcher: Any = inner(function)
    dispatcher.targetoptions["forceinline"] = True
    return dispatcher


@cache
def announce() -> None:
    """Tell someone who is waiting why, once."""
    at_terminal = sys.stderr is not None and sys.stderr.isatty()
    if at_terminal or "ipykernel" in sys.modules:
        message = "fastgmm: compiling kernels; this takes some seconds, and is then cached."
        print(message, file=sys.stderr, flush=True)


def _compile(
    function: Any,
    signature: Any,
    variant: tuple[Any, ...],
    sources: str,
    parallel: bool,
    passed: bool,
) -> Any:
    if getattr(config, "DISABLE_JIT", False):
        raise RuntimeError("fastgmm's SIMD kernels must be compiled: unset NUMBA_DISABLE_JIT.")
    name = _rename(function, variant)
    dispatcher: Any = njit(parallel=parallel, _nrt=parallel, no_cfunc_wrapper=not passed, **_FLAGS)(
        function
    )
    dispatcher._cache = KernelCache(name, sources, announce)
    # Starting Numba's pool fixes multiprocessing's start method, which is the caller's to choose.
    is_unchosen = multiprocessing.get_start_method(allow_none=True) is None
    # The compiler's many small objects set off full collections, which cost a tenth of its time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        dispatcher.compile(signature)
    finally:
        if was_collecting:
            gc.enable()
    if parallel and is_unchosen:
        multiprocessing.set_start_method(None, force=True)
    dispatcher.disable_compile()
    return dispatcher


@cache
def unchecked(dispatcher: Any) -> Callable[..., Any]:
    """Return a kernel's entry point, which trusts its argument types.

    Matching tuples of arrays against a signature takes longer than a small pass.
    """
    (build,) = dispatcher.overloads.values()
    return build.entry_point


@cache
def as_argument(dispatcher: Any) -> Any:
    """Return a ``passed`` kernel in the form that another kernel takes most quickly."""
    (build,) = dispatcher.overloads.values()
    return CompileResultWAP(build)


@cache
def native_address(dispatcher: Any) -> int:
    """Return where a kernel's machine code is, for another kernel to `call`."""
    (build,) = dispatcher.overloads.values()
    return build.library.get_pointer_to_function(build.fndesc.llvm_func_name)


def kernel(
    *, parallel: bool = False, passed: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn a factory of ``(function, argument types)`` into one of compiled functions.

    Each variant is built at its first use, from the cache if possible, and takes only its
    declared types, so no input can set off another compilation. A kernel that is ``passed`` to
    another as an argument also gets a C entry point.
    """

    def decorate(factory: Callable[..., Any]) -> Callable[..., Any]:
        built: dict[Hashable, Any] = {}
        sources = hash_sources(Path(factory.__code__.co_filename).parent)

        def build(variant: tuple[Any, ...], outcome: Future[Any]) -> None:
            try:
                with building:
                    if variant not in built:
                        function, signature = factory(*variant)
                        built[variant] = _compile(
                            function, signature, variant, sources, parallel, passed
                        )
                outcome.set_result(built[variant])
            except BaseException as error:
                outcome.set_exception(error)

        @wraps(factory)
        def get(*variant: Hashable) -> Any:
            if variant in built:
                return built[variant]
            # In a thread of its own, Ctrl-C cannot be swallowed by LLVM's callbacks or leave a
            # build half done, and starting OpenMP does not reset the caller's thread count.
            outcome: Future[Any] = Future()
            builder = threading.Thread(target=build, args=(variant, outcome), daemon=True)
            builder.start()
            while not outcome.done():
                wait([outcome], timeout=0.1)
            builder.join()
            return outcome.result()

        return get

    return decorate
