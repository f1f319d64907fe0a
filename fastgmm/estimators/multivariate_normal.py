"""`MultivariateNormal`: the closed-form fit of one normal distribution."""

from typing import Any, Self

import numpy as np

from fastgmm.data.passes import Result, evaluate, likelihood_and_entropy
from fastgmm.data.table import Table
from fastgmm.estimators import checks
from fastgmm.estimators.base import DensityEstimator, feature_names
from fastgmm.fitting.starts import partition
from fastgmm.model.families import FULL
from fastgmm.model.mixture import Densities, Mixture, factorise, gram
from fastgmm.model.sampling import draw
from fastgmm.model.statistics import Statistics

_CENTRE_ROWS = 16


def _summarise(table: Table) -> Statistics:
    """Return the table's statistics, in float64 whatever its dtype."""
    positions, _ = table.draw(_CENTRE_ROWS, np.random.default_rng(0))
    # Moments about a typical row are exact for a constant column, and need no second pass.
    centre = np.sort(table.take(positions), axis=0)[len(positions) // 2].astype(float)
    return partition(table.in_float64(), FULL, centre[None, None], np.ones(table.n_features))


class MultivariateNormal(DensityEstimator):
    """One normal distribution, fitted by maximum likelihood in one pass.

    The covariance is divided by N, not N - 1, and has no ridge. A singular sample gives its exact
    mean and covariance, and can be sampled from, but has no density to score with.

    Parameters
    ----------
    random_state : int, RandomState or Generator, optional
        Seeds `sample`.
    n_jobs : int, optional
        Threads; None means every core that the process may use. It never changes a result.

    Attributes
    ----------
    mean_ : (D,) array
    covariance_ : (D, D) array
    precision_ : (D, D) array
        The inverse of the covariance, or its pseudo-inverse if it is singular.
    n_samples_seen_ : float
        The summed weight of the rows so far.
    n_features_in_ : int
    feature_names_in_ : (D,) array
        Only after a fit to a table with string column names.
    """

    mean_: np.ndarray
    covariance_: np.ndarray
    n_samples_seen_: float
    _statistics: Statistics
    _factors: np.ndarray | None

    def __init__(self, *, random_state: Any = None, n_jobs: int | None = None) -> None:
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to X, (N, D). A ``sample_weight`` of 2 counts a row twice. ``y`` is ignored."""
        table = self._open(X, sample_weight)
        checks.fits_in_memory(FULL, 1, table.n_features)
        return self._keep(_summarise(table), feature_names(table))

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add the rows of X to those seen so far. The result is that of one `fit` to them all."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        table = self._open(X, sample_weight)
        self._match_columns(table, self.n_features_in_)
        merged = self._statistics.merge(_summarise(table))
        return self._keep(merged, getattr(self, "feature_names_in_", None))

    def _keep(self, statistics: Statistics, names: Any) -> Self:
        count = float(statistics.counts[0, 0])
        covariances = statistics.scatters / count
        d = covariances.shape[-1]
        factors, sound = factorise(FULL, covariances)
        # Rounding can leave a dependent column a sliver of variance, which is no density either.
        sound = (
            sound and np.square(factors * np.sqrt(covariances[0, 0].diagonal())).sum() < 1e15 / d
        )
        attributes = {
            "mean_": statistics.means[0, 0].copy(),
            "covariance_": covariances[0, 0],
            "n_samples_seen_": count,
            "_statistics": statistics,
            "_factors": factors if sound else None,
        }
        self._replace_fit(attributes, d, names)
        return self

    @property
    def precision_(self) -> np.ndarray:
        """The inverse of the covariance, or its pseudo-inverse if it is singular."""
        self._require_fitted()
        if self._factors is None:
            return np.linalg.pinv(self.covariance_, 1e-15 * len(self.mean_), hermitian=True)
        return gram(FULL, self._factors)[0, 0]

    def _prepare(self, X: Any, sample_weight: Any = None) -> tuple[Table, Densities]:
        self._require_fitted()
        table = self._open(X, sample_weight)
        self._match_columns(table, self.n_features_in_)
        if self._factors is None:
            table.require_finite()
            raise ValueError(
                "The fitted covariance is singular (too few rows, or constant or dependent "
                "columns), so there is no density. Drop such columns, or use GaussianMixture(1), "
                "which adds a floor."
            )
        return table, Densities(FULL, np.zeros((1, 1)), self._statistics.means, self._factors)

    def _evaluate(self, X: Any, result: Result) -> np.ndarray:
        table, densities = self._prepare(X)
        return evaluate(table, densities, result, table.dtype).reshape(-1)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return the log-density of each row of X, (N, D) to (N,)."""
        return self._evaluate(X, "log_densities")

    def mahalanobis(self, X: Any) -> np.ndarray:
        """Return each row's squared Mahalanobis distance from the mean, (N, D) to (N,)."""
        return self._evaluate(X, "distances")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-density of the rows of X. ``y`` is ignored."""
        table, densities = self._prepare(X, sample_weight)
        return likelihood_and_entropy(table, densities, table.dtype)[0] / table.total_weight

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw rows, (n_samples, D). Without a ``random_state``, the estimator's own is used."""
        self._require_fitted()
        rng = checks.generator(self.random_state if random_state is None else random_state)
        normal = Mixture(
            FULL, np.ones((1, 1)), self.mean_[None, None], self.covariance_[None, None]
        )
        return draw(normal, checks.n_samples(n_samples), rng)[0]
