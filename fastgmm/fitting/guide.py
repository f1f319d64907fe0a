"""Steering EM on all rows by EM on a sample, so that fewer passes are needed.

The sample's update differs from that of all rows by an offset that changes slowly. After a pass has
measured it, iterations on the sample plus that offset stand in for many more passes (variance
reduction, as in Chen, Zhu, Teh and Zhang, 2018).
"""

from typing import NamedTuple

import numpy as np

from fastgmm.data.passes import accumulate
from fastgmm.data.table import Table
from fastgmm.model.mixture import Mixture, Ridge, SingularCovarianceError, estimate

_ROWS_PER_FEATURE = 50  # a component with fewer in the sample is left to the passes


class Guide(NamedTuple):
    """A sample, and how many iterations on it to make after a pass at first."""

    sample: Table
    steps: int

    def look_ahead(self, point: Mixture, updated: Mixture, ridge: Ridge, steps: int) -> Mixture:
        """Return where one model is heading, after a pass at ``point`` has given ``updated``."""
        statistics = accumulate(self.sample, point.densities())
        own = estimate(statistics, ridge, point)
        offsets = [a - b for a, b in zip(updated.arrays, own.arrays, strict=True)]
        least = _ROWS_PER_FEATURE * self.sample.n_features * statistics.row_weight
        held = [statistics.counts < least] * 2 + [statistics.masses < least]
        best = previous = ahead = updated
        for step in range(steps):
            try:
                own = estimate(accumulate(self.sample, ahead.densities()), ridge, ahead)
            except SingularCovarianceError:
                break
            best, moved = ahead, [a + b for a, b in zip(own.arrays, offsets, strict=True)]
            for array, fixed, rare in zip(moved, updated.arrays, held, strict=True):
                array[rare] = fixed[rare]
            momentum = (step + 1) / (step + 4)
            pairs = zip(moved, previous.arrays, strict=True)
            weights, means, covariances = (a + momentum * (a - b) for a, b in pairs)
            if np.any(weights < updated.weights / 4):
                break
            previous = Mixture(point.family, *moved)
            ahead = Mixture(point.family, weights / weights.sum(), means, covariances)
        return best.copy()
