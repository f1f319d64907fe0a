"""From a kernel's Python to machine code for one kind of device, by way of the kernel cache."""

import hashlib
import re
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from fastgmm.kernels.cuda.layout import THREADS, Variant
from fastgmm.kernels.runtime import cache
from fastgmm.kernels.runtime.compiler import announce, building


def _compile(name: str, variant: tuple[Variant, ...], capability: tuple[int, int]) -> bytes:
    from cuda.core import Linker, LinkerOptions, ObjectCode
    from numba import cuda
    from numba.cuda import dispatcher
    from numba.cuda.core.compiler_lock import global_compiler_lock

    ptx: Any = import_module("fastgmm.kernels.cuda.ptx")
    ptx.capability = capability
    function, signature = getattr(import_module("fastgmm.kernels.cuda.sweep"), name)(*variant)
    bounds = THREADS, variant[0].residents if variant else 1
    # For a kernel's callees, Numba would open the first device to ask what kind it is.
    target = SimpleNamespace(compute_capability=capability)
    with global_compiler_lock:
        own, dispatcher.get_current_device = dispatcher.get_current_device, lambda: target
        try:
            text, _ = cuda.compile_ptx(function, signature, cc=capability, launch_bounds=bounds)
        finally:
            dispatcher.get_current_device = own
    text = text.replace(re.findall(r"\.entry (\w+)", text)[0], name)  # to be found by its name
    # Assembled here, since a driver cannot read the PTX of a toolkit that is newer than itself.
    options = LinkerOptions(arch="sm_{}{}".format(*capability))
    return Linker(ObjectCode.from_ptx(text.encode()), options=options).link("cubin").code


def machine_code(name: str, variant: tuple[Variant, ...], capability: tuple[int, int]) -> bytes:
    """Return the build of a factory in `sweep.py`. A stored one needs no compiler at all."""
    key = hashlib.sha256(repr((cache.SOURCES, variant, capability)).encode()).hexdigest()
    file_name = f"cuda_{name}-{key[:24]}.kernel"
    with building:
        if (code := cache.read(file_name)) is None:
            announce()
            cache.write(file_name, code := _compile(name, variant, capability))
    return code
