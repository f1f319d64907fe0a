"""Variance-reduced EM (Chen, Zhu, Teh and Zhang, 2018), by which fewer passes are needed.

A sample's update differs from that of all rows by an offset that changes slowly. After a pass has
measured it, iterations on the sample plus that offset stand in for many more passes.
"""

from typing import NamedTuple

import numpy as np

from fastgmm.engine.engine import Engine
from fastgmm.models.mixture import Mixture
from fastgmm.models.update import Update

_ROWS_PER_FEATURE = 50  # a component with fewer in the sample is left to the passes


class VarianceReduction(NamedTuple):
    """A sample, and how many iterations on it to make after a pass at first."""

    sample: Engine
    steps: int

    def look_ahead(self, point: Mixture, updated: Mixture, update: Update, steps: int) -> Mixture:
        """Return where one model is heading, after a pass at ``point`` has given ``updated``."""
        statistics, family = self.sample.e_step(point.densities()), type(point)
        own = update(statistics, point).mixture
        offsets = [a - b for a, b in zip(updated.arrays, own.arrays, strict=True)]
        least = _ROWS_PER_FEATURE * point.means.shape[2] * statistics.row_weight
        held = {len(counts[0]): counts < least for counts in (statistics.masses, statistics.counts)}
        best = previous = ahead = updated
        for step in range(steps):
            densities, is_definite = ahead.factorised()
            if not is_definite:
                break
            best, own = ahead, update(self.sample.e_step(densities), ahead).mixture
            moved = [a + b for a, b in zip(own.arrays, offsets, strict=True)]
            for array, fixed in zip(moved, updated.arrays, strict=True):
                array[held[array.shape[1]]] = fixed[held[array.shape[1]]]
            momentum, pairs = (step + 1) / (step + 4), zip(moved, previous.arrays, strict=True)
            previous, ahead = family(*moved), family(*(a + momentum * (a - b) for a, b in pairs))
            if np.any(ahead.weights < updated.weights / 4):
                break
            ahead.weights[...] /= ahead.weights.sum()
        return best.copy()
