"""What sweeps share on any processor: the packed models, and the totals with their centring."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fastgmm.kernels.cpu.missing import pack_by_component
from fastgmm.kernels.layout import COUNTS, DIAGONAL, POOLED, Outputs, Packed, Plan
from fastgmm.kernels.packing import centre_kernel, pack_kernel
from fastgmm.kernels.runtime.compiler import unchecked


class Sweep(ABC):
    """Passes of B models over rows that arrive a wave at a time."""

    wave_rows: int

    def __init__(self, plan: Plan, dtype: np.dtype, n_models: int) -> None:
        self.plan, self.dtype = plan, dtype
        width, height = plan.width, plan.height
        layers = plan.missing * (3 if plan.scatter == DIAGONAL else 1 + plan.n_features)
        self.packed = Packed(
            np.zeros((n_models, width), dtype),
            np.zeros((n_models, height, width), dtype),
            np.zeros((n_models, height, width), dtype),
            np.zeros(
                (n_models, (1 if plan.scatter == POOLED else height) * plan.factor_size), dtype
            ),
            np.zeros((n_models, 2, height), dtype),
            np.zeros((n_models, layers, width, plan.breadth), dtype),
            np.zeros(n_models),
        )
        self._pack_scratch = np.empty(width + height)
        self.totals = np.empty((n_models, plan.sums_size))

    def begin(
        self, log_weights: np.ndarray, means: np.ndarray, factors: np.ndarray, centres: np.ndarray
    ) -> bool:
        """Start a pass, and say whether the dtype is precise enough for these models."""
        self.totals.fill(0)
        model = [np.ascontiguousarray(a, float) for a in (log_weights, means, factors, centres)]
        is_precise = unchecked(pack_kernel(self.dtype))(
            *model, self.plan, self.packed, self._pack_scratch
        )
        if self.plan.missing and is_precise:
            pack_by_component(factors, self.plan, self.packed)
        return is_precise

    @abstractmethod
    def run(self, matrix: Any, weights: Any, outputs: Outputs) -> None:
        """Add the next wave, of at most `wave_rows` rows, to `totals`."""

    def moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
        """Return counts, means, centred scatters, and whether they are finite."""
        n_models, k, d = len(self.totals), self.plan.n_components, self.plan.n_features
        matrices = 1 if self.plan.scatter == POOLED else k
        means = np.empty((n_models, k, d))
        scatters = np.empty((n_models, matrices, d, 1 if self.plan.scatter == DIAGONAL else d))
        finite = unchecked(centre_kernel(self.dtype))(
            self.totals, self.packed, self.plan, means, scatters
        )
        if self.plan.missing and self.plan.scatter != DIAGONAL:
            sums = self.totals[:, self.plan.missing_sums :][:, : d * d * self.plan.breadth]
            lower = sums.reshape(n_models, d, d, -1)[..., :k].transpose(0, 3, 1, 2)
            scatters += lower + np.tril(lower, -1).swapaxes(2, 3)
        return self.totals[:, COUNTS : COUNTS + k].copy(), means, scatters, finite
