"""A table in which each model of a batch has rows of its own."""

import copy
from collections.abc import Callable, Mapping

import numpy as np

from fastgmm.data.readers import ArrayReader
from fastgmm.data.table import Table


def runs(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the positions in several runs, one run after the other."""
    offsets = (starts - (sizes.cumsum() - sizes)).repeat(sizes)
    return offsets + np.arange(len(offsets))


class Groups(Table):
    """Rows that are sorted by group. A pass over them fits many small groups at once."""

    def __init__(
        self,
        rows: np.ndarray,
        sides: Mapping[str, np.ndarray],
        sizes: np.ndarray,
        threads: Callable[[], int],
        marginalize: bool = False,
    ) -> None:
        super().__init__(ArrayReader(rows), sides, threads, marginalize)
        ends = sizes.cumsum()
        self.rows, self.sizes, self.bounds = rows, sizes, np.column_stack([ends - sizes, ends])
        self._totals = sizes * 1.0
        if self.weights is not None:
            self._totals = np.bincount(self.owners(), self.row_weights(0, len(rows)), len(sizes))
        self._operands: dict[np.dtype, tuple[np.ndarray, np.ndarray | None]] = {}

    @property
    def rows_per_model(self) -> int:
        """The size of the largest group."""
        return max(int(self.sizes.max()), 1)

    @property
    def model_weights(self) -> np.ndarray:
        """Each group's summed weight."""
        return self._totals

    def owners(self) -> np.ndarray:
        """Return the group of each of the rows that `positions` lists."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def positions(self) -> np.ndarray:
        """Return where the rows of each group are in turn."""
        return runs(self.bounds[:, 0], self.sizes)

    def select(self, groups: np.ndarray) -> "Groups":
        """Return some of the groups, perhaps with repeats, and copy no row."""
        chosen = copy.copy(self)
        chosen.sizes, chosen.bounds = self.sizes[groups], self.bounds[groups]
        chosen._totals = self._totals[groups]
        return chosen

    def operands(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """Return the arguments of `ThreadedSweep.run_apart`."""
        if dtype not in self._operands:
            weights = None if self.weights is None else self.weights.read(0, self.n_rows, dtype)
            self._operands[dtype] = self.rows.astype(dtype, copy=False), weights
        return *self._operands[dtype], self.bounds

    def stacked(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return up to ``count`` evenly spaced rows of each group, (G, M, D), and their weights.

        A smaller group is padded with rows that have no weight.
        """
        sizes, ranks = self.sizes[:, None], np.arange(count)
        steps = np.where(sizes > count, ranks * sizes // count, np.minimum(ranks, sizes - 1))
        positions = (self.bounds[:, :1] + steps).clip(0, self.n_rows - 1)
        weights = 1.0 if self.weights is None else self.weights.take(positions)
        return self.rows.take(positions, axis=0), weights * (ranks < sizes)
