"""Writing a tile's per-row results to the caller's arrays."""

import numpy as np

from fastgmm.kernels.cpu.responsibilities import rescale
from fastgmm.kernels.cpu.tiles import transpose
from fastgmm.kernels.layout import SOFT, Outputs, Plan
from fastgmm.kernels.runtime.compiler import inner
from fastgmm.kernels.simd.pointer import Pointer, pointer


@inner
def write_results(
    out: Outputs,
    start: int,
    count: int,
    n: int,
    table: Pointer,
    log_densities: Pointer,
    scales: Pointer,
    shift: float,
    plan: Plan,
) -> None:
    """Write what is wanted of ``count`` rows, which are padded to ``n``, from row ``start`` on.

    If probabilities or imputed values are wanted, the table is left holding responsibilities.
    """
    k, pitch = plan.n_components, plan.pitch
    for t in range(count if out.confidences.size else 0):
        pointer(out.confidences)[start + t] = scales[t]  # since the best term is now 1
    for t in range(count if out.log_densities.size else 0):
        pointer(out.log_densities)[start + t] = log_densities[t] + shift
    if plan.assignment == SOFT and (out.components.size or out.imputed.size):
        for component in range(k):
            rescale(table + component * pitch, scales, n)
    if out.components.size:
        transpose(table, pitch, np.intp(1), k, count, pointer(out.components) + start * k, k)
