"""Sufficient statistics: all that an update needs to know about some rows."""

from typing import NamedTuple

import numpy as np

from fastgmm.models.forms import Form, diagonals

_NO_ENTROPY, NO_SCATTER = np.zeros(1), np.zeros(0)


class Statistics(NamedTuple):
    """What a pass over weighted rows found under each of B models, in float64."""

    form: Form
    counts: np.ndarray  # (B, K): summed weight times responsibility
    means: np.ndarray  # (B, K, D)
    scatters: np.ndarray  # (B, C, D, E), about those means
    log_likelihood: np.ndarray  # (B,)
    row_weight: float  # what counts as one row: 1, or the mean weight if that is less
    entropy: np.ndarray = _NO_ENTROPY  # (B,), of the responsibilities

    @classmethod
    def of_nothing(cls, form: Form, means: np.ndarray) -> "Statistics":
        """Return the statistics of no rows, with (B, K, D) ``means`` as placeholders."""
        n_models, k, d = means.shape
        counts, scatters = np.zeros((n_models, k)), np.zeros((n_models, *form.shape(k, d)))
        return cls(form, counts, means, scatters, np.zeros(n_models), 1.0, np.zeros(n_models))

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """All that there is one of for each model."""
        return self.counts, self.means, self.scatters, self.log_likelihood, self.entropy

    def select(self, models: slice | np.ndarray) -> "Statistics":
        """Return the statistics of some of the B models."""
        counts, means, scatters, likelihood, entropy = (array[models] for array in self.arrays)
        return Statistics(self.form, counts, means, scatters, likelihood, self.row_weight, entropy)

    @property
    def masses(self) -> np.ndarray:
        """The weight behind each scatter, (B, C)."""
        return self.form.pool(self.counts)

    def typical_variances(self) -> np.ndarray:
        """Return each column's weighted median variance among the components, (B, D)."""
        masses = self.masses
        variances = diagonals(self.scatters) / np.maximum(masses, 1e-300)[..., None]
        if masses.shape[1] == 1:
            return variances[:, 0]
        order, models = variances.argsort(axis=1), np.arange(len(masses))[:, None]
        running = masses[models[..., None], order].cumsum(axis=1)
        middle, columns = (running > running[:, -1:] / 2).argmax(axis=1), np.arange(order.shape[2])
        return variances[models, order[models, middle, columns], columns]

    def about(self, points: np.ndarray) -> "Statistics":
        """Return the statistics for a fit whose means are held at ``points``."""
        scatters = self.scatters + self.form.spread(self.counts, self.means - points)
        return self._replace(means=points, scatters=scatters)

    def widened(self, variances: np.ndarray | float) -> "Statistics":
        """Return the statistics with a number, or (B, 1, D) of them, added to every variance."""
        scatters = self.scatters.copy()
        diagonals(scatters)[...] += self.masses[..., None] * variances
        return self._replace(scatters=scatters)

    def pick(self, components: np.ndarray) -> "Statistics":
        """Return the statistics of some components, in the order given."""
        scatters = self.scatters if self.form.shared else self.scatters.take(components, 1)
        counts, means = self.counts.take(components, 1), self.means.take(components, 1)
        return self._replace(counts=counts, means=means, scatters=scatters)

    def beside(self, other: "Statistics") -> "Statistics":
        """Return the statistics of these components and then of the other's."""
        counts, means, scatters = (
            np.concatenate(p, 1) for p in zip(self[1:4], other[1:4], strict=True)
        )
        return self._replace(counts=counts, means=means, scatters=self.form.pool(scatters))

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
            self.form,
            counts,
            means,
            self.scatters + other.scatters + self.form.spread(self.counts * share, gap),
            self.log_likelihood + other.log_likelihood,
            min(self.row_weight, other.row_weight),
            self.entropy + other.entropy,
        )
