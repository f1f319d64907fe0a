"""From a tile's weighted log-densities to responsibilities, in place, and to per-row results."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastgmm.kernels.cuda.instructions import Pointer, gpu
from fastgmm.kernels.cuda.layout import Results, Tiling
from fastgmm.kernels.layout import HARD, SOFT


def normaliser(dtype: np.dtype) -> Callable[..., tuple[Any, Any]]:
    """Return the function with which a thread finishes one row's column of the table."""
    real = dtype.type
    lowest = real(2 * np.log(np.finfo(dtype).tiny))  # its exponential is zero

    @gpu.device
    def normalise(
        terms: Pointer, weight: Any, shift: float, out: Results, row: int, tiling: Tiling
    ) -> tuple[Any, Any]:
        """Leave weight times responsibility, and return the row's likelihood and entropy."""
        n_components, pitch = tiling.n_components, tiling.table_pitch
        best, mass, weighted_gap, label = real(-math.inf), real(0), real(0), 0
        if tiling.assignment == HARD or gpu.present(out.labels):
            for k in gpu.span(0, n_components, 1):
                if terms[k * pitch] > best:
                    best, label = terms[k * pitch], k
            if gpu.present(out.labels):
                out.labels[row] = label
        else:
            for k in gpu.span(0, n_components, 1):
                best = terms[k * pitch] if terms[k * pitch] > best else best

        entropy = real(0)
        if tiling.assignment == SOFT:
            for k in gpu.span(0, n_components, 1):
                gap = terms[k * pitch] - best
                gap = gap if gap > lowest else lowest
                terms[k * pitch] = ratio = gpu.exp(gap)
                mass += ratio
                weighted_gap += ratio * gap
            scale, log_mass = weight / mass, real(np.log(mass))
            for k in gpu.span(0, n_components, 1):
                terms[k * pitch] *= scale
            best, entropy = best + log_mass, weight * log_mass - scale * weighted_gap
            if gpu.present(out.confidences):
                out.confidences[row] = scale  # since the best term was 1
            if gpu.present(out.log_densities):
                out.log_densities[row] = best + shift
        elif tiling.moments:
            for k in gpu.span(0, n_components, 1):
                terms[k * pitch] = weight if k == label else real(0)
        for k in gpu.span(0, n_components if gpu.present(out.components) else 0, 1):
            out.components[row * n_components + k] = terms[k * pitch]
        return weight * best, entropy

    return normalise
