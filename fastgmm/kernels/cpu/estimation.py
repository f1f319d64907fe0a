"""The M-step's arithmetic. It is compiled because NumPy's call overhead dominates small fits."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from fastgmm.kernels.runtime.compiler import array_type, inner, kernel
from fastgmm.kernels.simd.pointer import Pointer, pointer

_EPSILON = float(np.finfo(float).eps)
# A component with less than this many rows' worth of responsibility has nothing to estimate from.
STARVED = 10 * _EPSILON
_WINDOW = 9  # gaps between distinct values, whose median is the spacing there


@kernel()
def estimate_kernel() -> tuple[Callable[..., None], Any]:
    """Build the function that overwrites B models with their maximum-likelihood update.

    A component with at most ``starved`` rows keeps its mean and covariance.
    """

    def estimate(
        counts: np.ndarray,
        centroids: np.ndarray,
        scatters: np.ndarray,
        ridge: float,
        row_weight: float,
        starved: float,
        isotropic: bool,
        weights: np.ndarray,
        means: np.ndarray,
        covariances: np.ndarray,
    ) -> None:
        n_models, n_components = counts.shape
        _, n_matrices, d, columns = scatters.shape
        least, needed, size = STARVED * row_weight, starved * row_weight, d * columns
        diagonal = 1 if columns == 1 else d + 1  # distance between variances
        for b in range(n_models):
            count, total = pointer(counts) + b * n_components, 0.0
            for k in range(n_components):
                total += count[k]
            for k in range(n_components):
                at = b * n_components + k
                pointer(weights)[at] = (
                    count[k] / total if count[k] > least else least / (total + least)
                )
                for j in range(d if count[k] > needed else 0):
                    pointer(means)[at * d + j] = pointer(centroids)[at * d + j]
            for c in range(n_matrices):
                mass = count[c] if n_matrices == n_components else total
                if mass <= needed:
                    continue
                scatter = pointer(scatters) + (b * n_matrices + c) * size
                covariance = pointer(covariances) + (b * n_matrices + c) * size
                inverse, trace = 1 / mass, 0.0
                for i in range(size):
                    covariance[i] = scatter[i] * inverse
                for j in range(d):
                    covariance[j * diagonal] += ridge
                    trace += covariance[j * diagonal]
                for j in range(d if isotropic else 0):
                    covariance[j] = trace / d
                # With no ridge, scikit-learn's rounding leaves a lone row a sliver of variance,
                # and its fit goes on. So does ours, from the resolution of the value.
                for j in range(d if columns == 1 and n_matrices == n_components else 0):
                    if covariance[j] == 0:
                        mean = pointer(means)[(b * n_components + c) * d + j * (not isotropic)]
                        covariance[j] = (_EPSILON * mean) * (_EPSILON * mean)

    inputs = [array_type(float, ndim) for ndim in (2, 3, 4)]
    outputs = [array_type(float, ndim, readonly=False) for ndim in (2, 3, 4)]
    return estimate, (*inputs, *[types.float64] * 3, types.boolean, *outputs)


@inner
def _window(n_gaps: int, value: int) -> int:
    """Return how many gaps to look at: fewer near the ends, where they would all be on one side."""
    return min(min(_WINDOW, n_gaps), 2 * max(min(value, n_gaps - value), 1) + 1)


@inner
def _median_gap(gaps: Pointer, n_gaps: int, value: int) -> float:
    """Return the lower median of the gaps around a distinct value."""
    count = _window(n_gaps, value)
    first = max(min(value - count // 2, n_gaps - count), 0)
    for i in range(first, first + count):
        rank = 0
        for j in range(first, first + count):
            rank += (gaps[j] < gaps[i]) | ((gaps[j] == gaps[i]) & (j < i))
        if rank == (count - 1) // 2:
            return gaps[i]
    return 0.0


@inner
def _spacing(values: Pointer, gaps: Pointer, n: int, x: float, width: float) -> float:
    """Return the spacing of ``n`` distinct values at x, or 0 if it is plainly below ``width``.

    It is continuous in x, so that EM settles.
    """
    low, high = 0, n - 1
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if values[middle] <= x else (low, middle)
    wider = 0
    for i in range(max(low - _WINDOW, 0), min(high + _WINDOW, n - 1)):
        wider += gaps[i] > width
    if 2 * wider <= min(_window(n - 1, low), _window(n - 1, high)):
        return 0.0
    share = (x - values[low]) / (values[high] - values[low])
    share = 1.0 if share > 1 else share if share > 0 else 0.0
    return (1 - share) * _median_gap(gaps, n - 1, low) + share * _median_gap(gaps, n - 1, high)


@kernel()
def floor_kernel() -> tuple[Callable[..., bool], Any]:
    """Build the function behind `Floor.at`. It skips the spacing where no gap is wide enough."""

    def floor(
        means: np.ndarray,
        covariances: np.ndarray,
        floors: np.ndarray,
        values: np.ndarray,
        gaps: np.ndarray,
        lengths: np.ndarray,
        widest: np.ndarray,
        owners: np.ndarray,
        relative: float,
        least: np.ndarray,
        above: np.ndarray,
    ) -> bool:
        (n_models, n_components, d), is_breached = means.shape, False
        _, n_matrices, _, columns = covariances.shape
        for i in range(covariances.size):
            pointer(above)[i] = pointer(covariances)[i]
        for b in range(n_models):
            owner = pointer(owners)[b % owners.size]
            for k in range(n_components):
                for j in range(d):
                    at, column = (b * n_components + k) * d + j, owner * d + j
                    cell = ((b * n_matrices + k % n_matrices) * d + j) * columns + j % columns
                    variance, bound = pointer(covariances)[cell], pointer(floors)[column]
                    lift = relative * variance
                    pointer(above)[cell] = variance - (lift if lift > bound else bound)
                    width = 2 * math.sqrt(variance if variance > bound else bound)
                    if width < pointer(widest)[column]:
                        start, n = column * values.shape[2], pointer(lengths)[column]
                        mean = pointer(means)[at]
                        half = (
                            _spacing(pointer(values) + start, pointer(gaps) + start, n, mean, width)
                            / 2
                        )
                        bound = half * half if half * half > bound else bound
                    pointer(least)[at] = bound
                    is_breached |= variance < bound
        return is_breached

    inputs = [array_type(float, ndim) for ndim in (3, 4, 2, 3, 3)]
    inputs += [array_type(np.intp, 2), array_type(float, 2), array_type(np.intp)]
    outputs = [array_type(float, ndim, readonly=False) for ndim in (3, 4)]
    return floor, (*inputs, types.float64, *outputs)
