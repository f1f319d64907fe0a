"""`MultivariateNormal`: the closed-form fit of one normal distribution."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np

from fastgmm.data.passes import likelihood_and_entropy
from fastgmm.data.readers import FLOAT32
from fastgmm.data.row_results import Result, evaluate_single
from fastgmm.data.source import Source
from fastgmm.data.table import Table
from fastgmm.estimators import checks
from fastgmm.estimators.annotating import annotation_task, kept_columns
from fastgmm.estimators.base import DensityEstimator, feature_names
from fastgmm.estimators.sufficient_statistics import SufficientStatistics
from fastgmm.fitting.normal import summarise
from fastgmm.model.families import FULL
from fastgmm.model.mixture import Densities, Mixture, factorise, gram
from fastgmm.model.sampling import draw
from fastgmm.model.statistics import Statistics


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
        source = self._open(X, sample_weight)
        checks.fits_in_memory(FULL, 1, source.n_features)
        statistics = summarise(source)
        source.require_rows()
        return self._keep(statistics, feature_names(source))

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add the rows of X to those seen so far. The result is that of one `fit` to them all."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        source = self._open_known(X, self.n_features_in_, sample_weight)
        return self._keep(self._statistics.merge(summarise(source)), self._names())

    def statistics(self, X: Any, sample_weight: Any = None) -> SufficientStatistics:
        """Return the sufficient statistics of X, which need no fitted model and no rows."""
        source = self._open(X, sample_weight)
        checks.fits_in_memory(FULL, 1, source.n_features)
        columns = {"n_features": source.n_features, "names": feature_names(source)}
        return SufficientStatistics(summarise(source), columns)

    def update(self, statistics: SufficientStatistics) -> Self:
        """Become the fit to the rows whose merged `statistics` these are."""
        columns = getattr(statistics, "_model", {})
        expected = {name: columns.get(name) for name in ("n_features", "names")}
        return self._keep(self._own_statistics(statistics, expected), expected["names"])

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

    def _prepare(
        self, X: Any, sample_weight: Any = None, keep: list[str] | None = None
    ) -> tuple[Source, Densities]:
        self._require_fitted()
        source = self._open_known(X, self.n_features_in_, sample_weight, keep)
        if self._factors is None:
            if isinstance(source, Table):  # a fault in X is the likelier thing to be asked about
                source.require_finite()
            raise ValueError(
                "The fitted covariance is singular (too few rows, or constant or dependent "
                "columns), so there is no density. Drop such columns, or use GaussianMixture(1), "
                "which adds a floor."
            )
        return source, Densities(FULL, np.zeros((1, 1)), self._statistics.means, self._factors)

    def _evaluate(self, X: Any, result: Result, name: str) -> Any:
        source, densities = self._prepare(X)
        return source.per_row(partial(evaluate_single, result, densities), name)

    def score_samples(self, X: Any) -> Any:
        """Return the log-density of each row of X, (N, D) to (N,)."""
        return self._evaluate(X, "log_densities", "log_density")

    def mahalanobis(self, X: Any) -> Any:
        """Return each row's squared Mahalanobis distance from the mean, (N, D) to (N,)."""
        return self._evaluate(X, "distances", "mahalanobis")

    def annotate(self, X: Any, keep: str | Iterable[str] = (), *, prefix: str = "") -> Any:
        """Return the ``keep`` columns of X with ``log_density``, as `GaussianMixture` does."""
        kept = kept_columns(keep)
        source, densities = self._prepare(X, keep=kept)
        return source.annotate(annotation_task(["log_densities"], densities, FLOAT32, kept, prefix))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-density of the rows of X. ``y`` is ignored."""
        source, densities = self._prepare(X, sample_weight)
        return likelihood_and_entropy(source, densities, FLOAT32)[0] / source.total_weight

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw rows, (n_samples, D). Without a ``random_state``, the estimator's own is used."""
        self._require_fitted()
        rng = checks.generator(self.random_state if random_state is None else random_state)
        normal = Mixture(
            FULL, np.ones((1, 1)), self.mean_[None, None], self.covariance_[None, None]
        )
        return draw(normal, checks.n_samples(n_samples), rng)[0]

    def _state(self) -> dict[str, Any]:
        return {
            "scatter": self._statistics.scatters[0, 0],
            "row_weight": self._statistics.row_weight,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        d = self.n_features_in_
        statistics = Statistics.of_nothing(FULL, checks.array("mean", self.mean_, (d,))[None, None])
        statistics.counts[...] = self.n_samples_seen_
        statistics.scatters[...] = checks.array("scatter", state["scatter"], (d, d))
        self._keep(statistics._replace(row_weight=state["row_weight"]), self._names())
