"""The M-step's arithmetic. It is compiled because NumPy's call overhead dominates small fits."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from fastgmm.kernels.runtime.compiler import array_type, kernel
from fastgmm.kernels.simd.pointer import pointer

_EPSILON = float(np.finfo(float).eps)
# A component with less than this many rows' worth of responsibility has nothing to estimate from.
STARVED = 10 * _EPSILON


@kernel()
def estimate_kernel() -> tuple[Callable[..., None], Any]:
    """Build the function that overwrites B models with their maximum-likelihood update.

    A starved component keeps its mean and covariance. Each variance is raised by its ``floor``,
    of which there are D or B x D, or by ``relative`` times itself if that is more.
    """

    def estimate(
        counts: np.ndarray,
        centroids: np.ndarray,
        scatters: np.ndarray,
        floor: np.ndarray,
        relative: float,
        row_weight: float,
        isotropic: bool,
        weights: np.ndarray,
        means: np.ndarray,
        covariances: np.ndarray,
    ) -> None:
        n_models, n_components = counts.shape
        _, n_matrices, d, columns = scatters.shape
        least, size = STARVED * row_weight, d * columns
        diagonal = 1 if columns == 1 else d + 1  # distance between variances
        for b in range(n_models):
            count = pointer(counts) + b * n_components
            floors = pointer(floor) + b * d % floor.size
            total = 0.0
            for k in range(n_components):
                total += count[k]
            for k in range(n_components):
                at = b * n_components + k
                pointer(weights)[at] = (count[k] if count[k] > least else least) / total
                for j in range(d if count[k] > least else 0):
                    pointer(means)[at * d + j] = pointer(centroids)[at * d + j]
            for c in range(n_matrices):
                mass = count[c] if n_matrices == n_components else total
                if mass <= least:
                    continue
                scatter = pointer(scatters) + (b * n_matrices + c) * size
                covariance = pointer(covariances) + (b * n_matrices + c) * size
                inverse, trace = 1 / mass, 0.0
                for i in range(size):
                    covariance[i] = scatter[i] * inverse
                for j in range(d):
                    ridge, lowest = relative * covariance[j * diagonal], floors[j]
                    covariance[j * diagonal] += ridge if ridge > lowest else lowest
                    trace += covariance[j * diagonal]
                for j in range(d if isotropic else 0):
                    covariance[j] = trace / d
                # With no ridge, scikit-learn's rounding leaves a lone row a sliver of variance,
                # and its fit goes on. So does ours, from the resolution of the value.
                for j in range(d if columns == 1 and n_matrices == n_components else 0):
                    if covariance[j] == 0:
                        sliver = (
                            _EPSILON
                            * pointer(means)[(b * n_components + c) * d + j * (not isotropic)]
                        )
                        covariance[j] = sliver * sliver

    inputs = [array_type(float, ndim) for ndim in (2, 3, 4, 1)]
    outputs = [array_type(float, ndim, readonly=False) for ndim in (2, 3, 4)]
    return estimate, (*inputs, types.float64, types.float64, types.boolean, *outputs)
