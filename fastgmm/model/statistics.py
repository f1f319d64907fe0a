"""Sufficient statistics: all that an update needs to know about some rows."""

from typing import NamedTuple

import numpy as np

from fastgmm.model.families import Family

_NO_ENTROPY, NO_CUSHION = np.zeros(1), np.zeros(0)


class Statistics(NamedTuple):
    """What a pass over weighted rows found under each of B models, in float64."""

    family: Family
    counts: np.ndarray  # (B, K): summed weight times responsibility
    means: np.ndarray  # (B, K, D)
    scatters: np.ndarray  # (B, C, D, E), about those means
    log_likelihood: np.ndarray  # (B,)
    row_weight: float  # what counts as one row: 1, or the mean weight if that is less
    entropy: np.ndarray = _NO_ENTROPY  # (B,), of the responsibilities

    @classmethod
    def of_nothing(cls, family: Family, means: np.ndarray) -> "Statistics":
        """Return the statistics of no rows, with (B, K, D) ``means`` as placeholders."""
        n_models, k, d = means.shape
        counts, scatters = np.zeros((n_models, k)), np.zeros((n_models, *family.shape(k, d)))
        return cls(family, counts, means, scatters, np.zeros(n_models), 1.0, np.zeros(n_models))

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """All that there is one of for each model."""
        return self.counts, self.means, self.scatters, self.log_likelihood, self.entropy

    def select(self, models: slice | np.ndarray) -> "Statistics":
        """Return the statistics of some of the B models."""
        counts, means, scatters, likelihood, entropy = (array[models] for array in self.arrays)
        return Statistics(
            self.family, counts, means, scatters, likelihood, self.row_weight, entropy
        )

    @property
    def masses(self) -> np.ndarray:
        """The weight behind each scatter, (B, C)."""
        return self.counts.sum(axis=1, keepdims=True) if self.family.shared else self.counts

    def _spread(self, masses: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return the scatter, (B, C, D, E), of one point mass for each component."""
        if self.family.shared:
            return np.einsum("bki,bkj->bij", masses[..., None] * offsets, offsets)[:, None]
        return masses[..., None, None] * self.family.outer(offsets)

    def about(self, points: np.ndarray) -> "Statistics":
        """Return the statistics for a fit whose means are held at ``points``."""
        scatters = self.scatters + self._spread(self.counts, self.means - points)
        return self._replace(means=points, scatters=scatters)

    def less(self, variances: np.ndarray) -> "Statistics":
        """Return the statistics with (D,) or (B, 1, D) variances taken out of each component."""
        ridge = self.masses[..., None, None] * self.family.from_variances(variances)
        return self._replace(scatters=self.scatters - ridge)

    def joined(self) -> "Statistics":
        """Return the statistics of all rows as one component."""
        counts = self.counts.sum(axis=1, keepdims=True)
        gaps = self.means - self.means[:, :1]
        means = self.means[:, :1] + np.einsum("bk,bkd->bd", self.counts / counts, gaps)[:, None]
        scatters = self.about(means).scatters.sum(axis=1, keepdims=True)
        return self._replace(counts=counts, means=means, scatters=scatters)

    def merge(self, other: "Statistics") -> "Statistics":
        """Return the statistics of both sets of rows, by Chan's pairwise update."""
        counts = self.counts + other.counts
        share = np.divide(other.counts, counts, out=np.zeros_like(counts), where=counts > 0)
        gap = other.means - self.means
        # Stepping from the heavier side keeps an empty side's placeholder mean out of the result.
        part = share[..., None]
        means = np.where(part < 0.5, self.means + part * gap, other.means - (1 - part) * gap)
        return Statistics(
            self.family,
            counts,
            means,
            self.scatters + other.scatters + self._spread(self.counts * share, gap),
            self.log_likelihood + other.log_likelihood,
            min(self.row_weight, other.row_weight),
            self.entropy + other.entropy,
        )
