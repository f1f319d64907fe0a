"""Between float64 models and the kernels' padded layout: densities in, centred moments out."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from fastgmm.kernels.layout import (
    COUNTS,
    DIAGONAL,
    DISTANCES,
    FULL,
    PLAN_TYPE,
    POOLED,
    Packed,
    Plan,
    packed_type,
)
from fastgmm.kernels.runtime.compiler import array_type, inner, kernel
from fastgmm.kernels.simd.pointer import Pointer, pointer

# float32 serves while means lie within this many standard deviations of the origin, while no
# feature is explained by the others to better than one part in this many of its variance, ...
_FLOAT32_RANGE = 1e4
# ... and while variances times small responsibilities neither overflow nor underflow.
_FLOAT32_PRECISIONS = (1e-26, 1e14)


@inner
def _pack_triangle(factor: Pointer, d: int, panel: int, side: int, out: Pointer) -> None:
    """Write a lower-triangular matrix in the order in which the distance kernels read it.

    Its entries are squares of ``side`` values each way.
    """
    entries = -(-d // side)
    for start in range(-(-entries % panel), entries, panel):
        for j in range(start + panel):
            top = max(start, j)
            for column in range(j * side, min(j * side + side, d)):
                for row in range(top * side, min((start + panel) * side, d)):
                    out[(row - top * side - j) * side + column] = factor[row * d + column]
            out = out + panel * side * side


@inner
def _suits_float32(factor: Pointer, dense: bool, d: int, precisions: Pointer) -> bool:
    """Write the diagonal of the precision matrix, and say whether float32 can work with it."""
    for i in range(d):
        precisions[i] = 0.0
        for j in range(0 if dense else i, i + 1):
            entry = factor[i * d + j if dense else i]
            precisions[j] += entry * entry
    suits = True
    for j in range(d):
        pivot = factor[j * d + j if dense else j]
        suits &= precisions[j] < _FLOAT32_RANGE * pivot * pivot
        suits &= _FLOAT32_PRECISIONS[0] < precisions[j] < _FLOAT32_PRECISIONS[1]
    return suits


@kernel()
def pack_kernel(dtype: np.dtype) -> tuple[Callable[..., bool], Any]:
    """Build the function that fills a zeroed `Packed`.

    It returns whether ``dtype`` is precise enough for all components.
    """
    single = dtype == np.float32

    def pack(
        log_weights: np.ndarray,
        means: np.ndarray,
        factors: np.ndarray,
        centres: np.ndarray,
        plan: Plan,
        out: Packed,
        scratch: np.ndarray,
    ) -> bool:
        d, n_components, width, height = plan.n_features, plan.n_components, plan.width, plan.height
        dense, pooled = plan.scatter != DIAGONAL, plan.scatter == POOLED
        size = d * d if dense else d
        precisions, offsets = pointer(scratch), pointer(scratch) + d
        unsuited, suited_factor = 0, True
        for b in range(log_weights.shape[0]):
            origin = pointer(out.origins) + b * width
            gains = pointer(out.coefficients) + b * 2 * height
            # The origin is the point nearest zero in the centres' bounding box. Subtracting it
            # removes a common offset, yet makes no value larger, so it costs no digits.
            for j in range(d):
                low, high = math.inf, -math.inf
                for k in range(n_components):
                    value = pointer(centres)[(b * n_components + k) * d + j]
                    low, high = (value if value < low else low), (value if value > high else high)
                origin[j] = low if low > 0 else high if high < 0 else 0.0

            shift = -math.inf
            for k in range(n_components):
                source, target = b * n_components + k, (b * height + k) * width
                factor = pointer(factors) + (b if pooled else source) * size
                if k == 0 or not pooled:
                    packed = pointer(out.factors) + (
                        b * out.factors.shape[1] + k * plan.factor_size
                    )
                    if dense:
                        _pack_triangle(factor, d, plan.panel, plan.entry_side, packed)
                    else:
                        for j in range(d):
                            packed[j] = factor[j]
                    if single:
                        suited_factor = _suits_float32(factor, dense, d, precisions)

                offsets[k] = pointer(log_weights)[source] - 0.5 * d * math.log(2 * math.pi)
                mean, suited = pointer(means) + source * d, suited_factor
                for j in range(d):
                    offsets[k] += math.log(factor[j * d + j if dense else j])
                    value = mean[j] - origin[j]
                    if single:
                        suited &= value * value * precisions[j] < _FLOAT32_RANGE * _FLOAT32_RANGE
                    if pooled:
                        value = 0.0
                        for i in range(j + 1):
                            value += factor[j * d + i] * (mean[i] - origin[i])
                    pointer(out.means)[target + j] = value
                    pointer(out.centres)[target + j] = pointer(centres)[source * d + j] - origin[j]
                unsuited += not suited
                shift = offsets[k] if offsets[k] > shift else shift
                precision = factor[0] * factor[0] if plan.isotropic else 1.0
                gains[k] = precision if plan.assignment == DISTANCES else -0.5 * precision

            if plan.assignment != DISTANCES:
                pointer(out.shifts)[b] = shift
                for k in range(n_components):
                    gains[height + k] = offsets[k] - shift
        return unsuited == 0

    inputs = [array_type(float, ndim) for ndim in (2, 3, 4, 3)]
    return pack, (*inputs, PLAN_TYPE, packed_type(dtype), array_type(float, readonly=False))


@kernel()
def centre_kernel(dtype: np.dtype) -> tuple[Callable[..., bool], Any]:
    """Build the function that turns summed moments into means and centred scatters.

    It returns whether they are finite.
    """

    def centre(
        sums: np.ndarray, models: Packed, plan: Plan, means: np.ndarray, scatters: np.ndarray
    ) -> bool:
        d, n_components, width = plan.n_features, plan.n_components, plan.width
        dense, pooled = plan.scatter != DIAGONAL, plan.scatter == POOLED
        n_matrices, size = (1 if pooled else n_components), (d * d if dense else d)
        unsound = 0.0
        for b in range(sums.shape[0]):
            counts = pointer(sums) + (b * plan.sums_size + COUNTS)
            firsts = counts + n_components
            origin = pointer(models.origins) + b * width
            centres = pointer(models.centres) + b * plan.height * width
            for c in range(n_matrices):
                second = (
                    firsts + (n_components + c * (width if plan.scatter == FULL else 1)) * width
                )
                scatter = pointer(scatters) + (b * n_matrices + c) * size
                for i in range(d):
                    # Row i of a dense matrix ends on the diagonal; a diagonal one has just that.
                    low, row = (0, i * d) if dense else (i, 0)
                    for j in range(low, i + 1):
                        scatter[row + j] = second[(i * width if dense else 0) + j]
                    for k in range(c, n_components if pooled else c + 1):
                        first, point = firsts + k * width, centres + k * width
                        step = first[i] / counts[k] if counts[k] > 0 else 0.0
                        pointer(means)[(b * n_components + k) * d + i] = step + point[i] + origin[i]
                        lever = first[i] if pooled else 0.0  # see `tile_moments`
                        for j in range(low, i + 1):
                            scatter[row + j] -= step * first[j] + lever * point[j]
                    unsound += 0.0 * scatter[row + i]
                    if scatter[row + i] < 0:
                        scatter[row + i] = 0.0
                # Mirrored in strips, since a whole column would evict itself from the cache.
                for strip in range(0, d if dense else 0, 8):
                    for i in range(strip, d):
                        for j in range(strip, min(strip + 8, i)):
                            scatter[j * d + i] = scatter[i * d + j]
        return unsound == 0

    outputs = [array_type(float, ndim, readonly=False) for ndim in (3, 4)]
    return centre, (array_type(float, 2), packed_type(dtype), PLAN_TYPE, *outputs)


@kernel()
def cancellation_kernel() -> tuple[Callable[..., float], Any]:
    """Build the function that says how many digits centring has cost some statistics.

    It returns the largest factor by which a variance shrank when its mean's distance from the
    centre was taken out. A distance within ``resolution`` of the values counts as none. ``prior``
    is empty, or the (D,) scatter that a prior will add.
    """

    def cancellation(
        counts: np.ndarray,
        means: np.ndarray,
        scatters: np.ndarray,
        centres: np.ndarray,
        prior: np.ndarray,
        resolution: float,
    ) -> float:
        n_models, n_matrices, d, columns = scatters.shape
        sharing, worst = counts.shape[1] // n_matrices, 0.0
        for c in range(n_models * n_matrices):
            for j in range(d):
                removed = 0.0
                for k in range(c * sharing, (c + 1) * sharing):
                    centre = pointer(centres)[k * d + j]
                    step = pointer(means)[k * d + j] - centre
                    if abs(step) > resolution * abs(centre):
                        removed += pointer(counts)[k] * step * step
                left = pointer(scatters)[(c * d + j) * columns + (j if columns > 1 else 0)]
                left += pointer(prior)[j] if prior.size else 0.0
                if removed > worst * left:
                    worst = removed / left
        return worst

    return cancellation, (*[array_type(float, ndim) for ndim in (2, 3, 4, 3, 1)], types.float64)
