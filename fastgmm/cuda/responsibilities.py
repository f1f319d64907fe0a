"""From a tile's weighted log-densities to responsibilities, in place, and to per-row results."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastgmm.cuda.instructions import Pointer, gpu
from fastgmm.cuda.layout import QUAD, Results, Tiling
from fastgmm.kernels.layout import SOFT


def normaliser(dtype: np.dtype) -> Callable[..., tuple[Any, Any]]:
    """Return the function with which a thread finishes one row's column of the table."""
    real = dtype.type
    lowest = real(np.log(np.finfo(dtype).tiny) + 0.5)  # below it, a probability counts as zero

    @gpu.device
    def read_terms(out: Pointer, terms: Pointer, pitch: int) -> None:
        for c in range(QUAD):
            out[c] = terms[c * pitch]

    @gpu.device
    def normalise(
        terms: Pointer, weight: Any, shift: float, out: Results, row: int, tiling: Tiling
    ) -> tuple[Any, Any]:
        """Leave weight times responsibility, and return the row's likelihood and entropy.

        Components go in fours, whose reads and exponentials can overlap. The spare ones are -inf.
        """
        n_components, pitch, some = tiling.n_components, tiling.table_pitch, gpu.zeros(terms, QUAD)
        best, mass, weighted_gap, entropy, label = real(-math.inf), real(0), real(0), real(0), 0
        for k in gpu.span(0, n_components, QUAD):
            read_terms(some, terms + k * pitch, pitch)
            for c in range(QUAD):
                label = k + c if some[c] > best else label
                best = some[c] if some[c] > best else best
        if gpu.present(out.labels):
            out.labels[row] = label

        if tiling.assignment == SOFT:
            for k in gpu.span(0, n_components, QUAD):
                read_terms(some, terms + k * pitch, pitch)
                for c in range(QUAD):
                    gap = some[c] - best
                    gap = gap if gap > lowest else lowest
                    ratio = gpu.exp(gap)
                    terms[(k + c) * pitch] = ratio = ratio if gap > lowest else real(0)
                    mass += ratio
                    weighted_gap += ratio * gap
            scale, log_mass = weight / mass, real(np.log(mass))
            is_needed = tiling.moments or gpu.present(out.components)
            for k in gpu.span(0, n_components if is_needed else 0, QUAD):
                read_terms(some, terms + k * pitch, pitch)
                for c in range(QUAD):
                    terms[(k + c) * pitch] = some[c] * scale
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
