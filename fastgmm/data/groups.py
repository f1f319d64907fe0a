"""A table in which each model of a batch has rows of its own."""

import copy
from collections.abc import Callable

import numpy as np

from fastgmm.data.readers import ArrayReader
from fastgmm.data.table import Table


class Groups(Table):
    """Complete float64 rows, sorted by group. A pass over it fits many small groups at once."""

    def __init__(
        self,
        rows: np.ndarray,
        weights: np.ndarray | None,
        sizes: np.ndarray,
        threads: Callable[[], int],
    ) -> None:
        super().__init__(ArrayReader(rows), weights, threads, marginalize=False)
        ends = sizes.cumsum()
        self.rows, self.sizes, self.bounds = rows, sizes, np.column_stack([ends - sizes, ends])
        self._totals = sizes * 1.0 if weights is None else np.add.reduceat(weights, ends - sizes)
        self._weights = (
            None if self.weights is None else self.weights.read(0, len(rows), self.dtype)
        )

    @property
    def rows_per_model(self) -> int:
        """The size of the largest group."""
        return int(self.sizes.max())

    @property
    def model_weights(self) -> np.ndarray:
        """Each group's summed weight."""
        return self._totals

    def select(self, groups: np.ndarray) -> "Groups":
        """Return some of the groups, perhaps with repeats, and copy no row."""
        chosen = copy.copy(self)
        chosen.sizes, chosen.bounds = self.sizes[groups], self.bounds[groups]
        chosen._totals, chosen.sweep = self._totals[groups], None
        return chosen

    def with_values(self, rows: np.ndarray) -> "Groups":
        """Return the same groups and weights, with other values."""
        weights = None if self.weights is None else self.weights.take(slice(None))
        return Groups(rows, weights, self.sizes, self.threads)

    def operands(self) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """Return the arguments of `Sweep.run_apart`."""
        return self.rows, self._weights, self.bounds

    def stacked(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return evenly spaced rows, (G, M, D), and their weights; M is the smallest size."""
        count = self.sizes.min()
        positions = self.bounds[:, :1] + np.arange(count) * self.sizes[:, None] // count
        weights = None if self._weights is None else self._weights[positions]
        return self.rows.take(positions, axis=0), weights
