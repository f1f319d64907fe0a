"""A batch of Gaussian mixtures, and the maximum-likelihood update."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastgmm.kernels.cpu.cholesky import inverse_cholesky, triangular_gram
from fastgmm.kernels.cpu.estimation import estimate_kernel
from fastgmm.kernels.runtime.threads import one_thread
from fastgmm.model.families import Family, diagonals
from fastgmm.model.statistics import Statistics

_MOST_MENDING = 1e-3  # of a variance; a matrix that needs more was not broken by rounding


class SingularCovarianceError(ValueError):
    """A covariance is not positive definite, so its component has no density."""


class Densities(NamedTuple):
    """All that a pass needs of B models: each component's normal density and a log offset."""

    family: Family
    log_weights: np.ndarray  # (B, K); they need not be normalised
    means: np.ndarray  # (B, K, D)
    factors: np.ndarray  # (B, C, D, E), lower triangular, with factor^T factor the precision

    @classmethod
    def nearest_mean(cls, family: Family, means: np.ndarray, scale: np.ndarray) -> "Densities":
        """Return densities under which the best component is the nearest, in units of ``scale``."""
        n_models, k, d = means.shape
        factors = np.empty((n_models, *family.shape(k, d)))
        factors[...] = family.from_variances(1 / scale)
        return cls(family, np.zeros((n_models, k)), means, factors)

    def precisions(self) -> np.ndarray:
        """Return the inverse covariances, (B, C, D, E)."""
        return gram(self.family, self.factors)


class Ridge(NamedTuple):
    """What an update adds to each variance: ``floor``, or ``relative`` times it if that is more."""

    floor: np.ndarray  # (D,), or (B, D)
    relative: float = 0.0


def log_weights(weights: np.ndarray) -> np.ndarray:
    """Return the logarithms of mixing weights, of which some may be zero."""
    if np.count_nonzero(weights) == weights.size:  # quicker than entering `errstate`
        return np.log(weights)
    with np.errstate(divide="ignore"):
        return np.log(weights)


def gram(family: Family, factors: np.ndarray) -> np.ndarray:
    """Return the inverses of the (B, C, D, E) matrices that `factorise` gave these factors of."""
    return np.square(factors) if family.diagonal else triangular_gram(factors)


def factorise(
    family: Family, covariances: np.ndarray, threads: Callable[[], int] = one_thread
) -> tuple[np.ndarray, bool]:
    """Return the factors of (B, C, D, E) matrices, and whether all are positive definite.

    A factor that does not exist contains NaN.
    """
    if not family.diagonal:
        return inverse_cholesky(covariances, threads)
    sound = bool(covariances.min() > 0)
    return 1 / np.sqrt(
        covariances if sound else np.where(covariances > 0, covariances, np.nan)
    ), sound


class Mixture(NamedTuple):
    """B mixtures of one family and size, in float64."""

    family: Family
    weights: np.ndarray  # (B, K)
    means: np.ndarray  # (B, K, D)
    covariances: np.ndarray  # (B, C, D, E)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weights, means and covariances."""
        return self.weights, self.means, self.covariances

    @property
    def n_parameters(self) -> int:
        """The number of free parameters in each model."""
        return self.family.n_parameters(*self.means.shape[1:])

    @classmethod
    def concatenate(cls, batches: Sequence["Mixture"]) -> "Mixture":
        """Join batches into one."""
        parts = zip(*(batch.arrays for batch in batches), strict=True)
        return cls(batches[0].family, *map(np.concatenate, parts))

    def select(self, models: slice | np.ndarray) -> "Mixture":
        """Return some of the B models."""
        return Mixture(self.family, *(array[models] for array in self.arrays))

    def copy(self) -> "Mixture":
        """Return the same models in C-ordered memory of their own."""
        return Mixture(self.family, *(array.copy() for array in self.arrays))

    def reordered(self, order: np.ndarray) -> "Mixture":
        """Return the models with their components in another order."""
        covariances = self.covariances if self.family.shared else self.covariances.take(order, 1)
        moved = self.weights.take(order, 1), self.means.take(order, 1)
        return Mixture(self.family, *moved, covariances)

    def as_statistics(self, counts: np.ndarray, row_weight: float) -> Statistics:
        """Return the statistics of (B, K) rows that have exactly each component's moments."""
        masses = counts.sum(axis=1, keepdims=True) if self.family.shared else counts
        scatters, nothing = masses[..., None, None] * self.covariances, np.zeros(len(counts))
        return Statistics(self.family, counts, self.means, scatters, nothing, row_weight, nothing)

    def relax(self, family: Family) -> "Mixture":
        """Return the same distributions as members of a family that contains this one."""
        if family is self.family:
            return self
        n_models, k, d = self.means.shape
        covariances = np.empty((n_models, *family.shape(k, d)))
        own = self.covariances
        covariances[...] = family.from_variances(own[..., 0]) if self.family.diagonal else own
        return Mixture(family, self.weights, self.means, covariances)

    def densities(self, threads: Callable[[], int] = one_thread) -> Densities:
        """Factorise the covariances."""
        factors, sound = factorise(self.family, self.covariances, threads)
        if not sound:
            raise SingularCovarianceError(
                "Fitting the mixture model failed because some components have ill-defined "
                "empirical covariance: too few distinct rows, or dependent columns. Use "
                "reg_covar='auto', a larger reg_covar, or fewer components."
            )
        return Densities(self.family, log_weights(self.weights), self.means, factors)

    def widened(self, relative: float | np.ndarray) -> "Mixture":
        """Return the models with each variance raised by a share of itself, one or (B, C, 1)."""
        ridge = self.family.from_variances(relative * diagonals(self.covariances))
        return self._replace(covariances=self.covariances + ridge)

    def mended(self, relative: float) -> "Mixture":
        """Return the models with ever more of a ridge on the matrices that rounding broke."""
        mixture = self
        while 0 < relative < _MOST_MENDING:
            broken = np.isnan(factorise(self.family, mixture.covariances)[0]).any(axis=(2, 3))
            if not broken.any():
                break
            relative *= 10
            mixture = mixture.widened(relative * broken[..., None])
        return mixture


def estimate(statistics: Statistics, ridge: Ridge, previous: Mixture | None = None) -> Mixture:
    """Return the M-step's models.

    A starved component keeps the mean and covariance that it has in ``previous``. Without one, it
    takes its placeholder mean and the floor.
    """
    family, counts, centroids, scatters, _, row_weight, _ = statistics
    if previous is None:
        means, covariances = centroids.copy(), np.empty(scatters.shape)
        covariances[...] = family.from_variances(ridge.floor[..., None, :])
    else:
        means, covariances = previous.means.copy(), previous.covariances.copy()
    weights = np.empty(counts.shape)
    estimate_kernel()(
        counts,
        centroids,
        scatters,
        ridge.floor.reshape(-1),
        ridge.relative,
        row_weight,
        family.isotropic,
        weights,
        means,
        covariances,
    )
    return Mixture(family, weights, means, covariances)
