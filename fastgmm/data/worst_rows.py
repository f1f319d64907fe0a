"""A bounded set of the rows that a model explains least well."""

import numpy as np


class WorstRows:
    """The positions and log-densities of at most ``size`` rows below ``limit``, worst first."""

    def __init__(self, size: int, limit: float) -> None:
        self._size, self._limit = size, limit
        self.positions, self.log_densities = np.empty(0, np.intp), np.empty(0)

    def add(self, start: int, log_densities: np.ndarray, weights: np.ndarray | None) -> None:
        """Consider a run of rows. Row 0 starts a new pass, and so a new set."""
        kept = len(self.positions) if start else 0
        limit = self.log_densities[-1] if kept == self._size else self._limit
        found = np.flatnonzero(log_densities < np.float64(limit))
        if weights is not None:
            found = found[weights[found] > 0]
        positions = np.concatenate([self.positions[:kept], start + found])
        values = np.concatenate([self.log_densities[:kept], log_densities[found]])
        order = values.argsort(kind="stable")[: self._size]
        self.positions, self.log_densities = positions[order], values[order]
