"""`MultivariateNormal`: the closed-form fit of one normal distribution."""

import warnings
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastgmm.data.coverage import coverage_for_fitting
from fastgmm.data.readers import FLOAT32
from fastgmm.data.table import Table
from fastgmm.em.normal import expectation, fit_with_missing, summarise
from fastgmm.engine.engine import Engine
from fastgmm.engine.row_results import first_column
from fastgmm.estimators import checks
from fastgmm.estimators.base import Estimator
from fastgmm.estimators.columns import feature_names
from fastgmm.estimators.fit_scope import fingerprint
from fastgmm.estimators.sufficient_statistics import SufficientStatistics
from fastgmm.models.densities import Densities
from fastgmm.models.families import Full
from fastgmm.models.forms import DENSE
from fastgmm.models.mixture import Mixture
from fastgmm.models.statistics import Statistics
from fastgmm.search.sample import pool_size


class _Normal(NamedTuple):
    """What follows from ``mean_`` and ``covariance_``, with copies by which to notice an edit."""

    statistics: Statistics
    covariances: np.ndarray  # (1, 1, D, D)
    factors: np.ndarray | None  # unless it is singular

    @classmethod
    def of(cls, statistics: Statistics, covariances: np.ndarray) -> "_Normal":
        factors, is_definite = DENSE.factorise(covariances)
        # Rounding can leave a dependent column a sliver of variance, which is no density either.
        variances = covariances[0, 0].diagonal()
        if is_definite and np.square(factors * np.sqrt(variances)).sum() < 1e15 / len(variances):
            return cls(statistics, covariances, factors)
        return cls(statistics, covariances, None)

    def assigned(self, mean: Any, covariance: Any) -> "_Normal":
        """Return the normal of as many rows with other parameters."""
        d, statistics = self.covariances.shape[-1], self.statistics
        statistics = statistics._replace(means=checks.array("mean_", mean, (d,))[None, None])
        if _is_same(covariance, self.covariances[0, 0]):
            return self._replace(statistics=statistics)
        matrix = checks.array("covariance_", covariance, (d, d))
        spreads = np.sqrt(np.abs(matrix.diagonal()))
        scaled = matrix / np.outer(*[np.where(spreads > 0, spreads, 1)] * 2)
        if np.abs(scaled - scaled.T).max() > 1e-5 or np.linalg.eigvalsh(scaled)[0] < -1e-8 * d:
            raise ValueError("covariance_ should be symmetric and positive semi-definite.")
        covariances = (matrix + matrix.T)[None, None] / 2
        scatters = covariances * statistics.counts[0, 0]
        return self.of(statistics._replace(scatters=scatters), covariances)


def _is_same(shown: Any, held: np.ndarray) -> bool:
    shown = np.asarray(shown, float)
    return shown.shape == held.shape and shown.tobytes() == held.tobytes()


class MultivariateNormal(Estimator):
    """One normal distribution, fitted by maximum likelihood in one pass.

    The covariance is divided by N, not N - 1, and has no ridge. A singular sample gives its exact
    mean and covariance, and can be sampled from, but has no density to score with.

    Parameters
    ----------
    random_state : int, RandomState or Generator, optional
        Seeds `sample`.
    missing : {"error", "marginalize"}, default="error"
        With "marginalize", NaN is a missing value, and rows that have any are fitted by EM.
    n_jobs : int, optional
        Threads; None means every core that the process may use. It never changes a result.
    device : {"cpu", "cuda", "cuda:1", ...}, default="cpu"
        Where the passes over the rows run.

    Attributes
    ----------
    mean_ : (D,) array
    covariance_ : (D, D) array
        Either may be assigned or edited, and then holds in every later call.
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
    _normal: _Normal

    def __init__(
        self,
        *,
        random_state: Any = None,
        missing: str = "error",
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.random_state = random_state
        self.missing = missing
        self.n_jobs = n_jobs
        self.device = device

    def _including(self, rows: Engine, past: Statistics | None) -> Statistics:
        """Return the statistics of the rows and of the ``past``."""
        source = rows.source
        checks.fits_in_memory(Full, 1, source.n_features)
        if source.marginalize:
            rows = rows.on(source.for_fitting(pool_size(source, Full, 1), np.random.default_rng(0)))
            if past is None:
                coverage_for_fitting(rows.source)
        statistics, has_missing = summarise(rows)
        if not has_missing:
            return statistics if past is None else past.merge(statistics)
        statistics, converged = fit_with_missing(rows, statistics, past)
        if not converged:
            message = "EM did not converge: too few values are observed together."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return statistics

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to X, (N, D). A ``sample_weight`` of 2 counts a row twice. ``y`` is ignored."""
        rows = self._open(X, sample_weight)
        statistics = self._including(rows, None)
        rows.source.require_rows()
        return self._keep(statistics, feature_names(rows.source), rows.source.columns)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add the rows of X to those seen so far. The result is that of one `fit` to them all.

        With missing values it is close to that: earlier gaps stay as they were estimated.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        past = self._current().statistics
        rows = self._open_known(X, self.n_features_in_, sample_weight)
        return self._keep(self._including(rows, past), self._names(), self._columns)

    def _identity(self, n_features: int, names: list[str] | None) -> dict[str, Any]:
        identity: dict[str, Any] = {"n_features": n_features, "names": names}
        if self._marginalizes():
            identity["parameters"] = fingerprint(*map(np.asarray, (self.mean_, self.covariance_)))
        return identity

    def statistics(self, X: Any, sample_weight: Any = None) -> SufficientStatistics:
        """Return the sufficient statistics of X, which may have no rows.

        They need a fitted model only with ``missing="marginalize"``, to fill the gaps under.
        """
        if self._marginalizes():
            self._require_fitted()
            rows = self._open_known(X, self.n_features_in_, sample_weight)
            values, names = expectation(rows, self._current().statistics), self._names()
        else:
            rows = self._open(X, sample_weight)
            checks.fits_in_memory(Full, 1, rows.source.n_features)
            values, names = summarise(rows)[0], feature_names(rows.source)
        return SufficientStatistics(values, self._identity(rows.source.n_features, names))

    def update(self, statistics: SufficientStatistics) -> Self:
        """Become the fit to the rows of the merged `statistics`; with gaps, take one EM step."""
        columns = getattr(statistics, "_model", {})
        names = columns.get("names")
        identity = self._identity(columns.get("n_features", 0), names)
        # Statistics of other columns make a model that came from elsewhere.
        known = self._names(), getattr(self, "n_features_in_", None)
        is_same = known == (names, identity["n_features"])
        values = self._own_statistics(statistics, identity)
        return self._keep(values, names, self._columns if is_same else None)

    def _keep(self, statistics: Statistics, names: Any, columns: list[Any] | None = None) -> Self:
        count = float(statistics.counts[0, 0])
        covariances = statistics.scatters / count
        attributes = {
            "mean_": statistics.means[0, 0].copy(),
            "covariance_": covariances[0, 0].copy(),
            "n_samples_seen_": count,
            "_normal": _Normal.of(statistics, covariances),
            "_columns": columns,
        }
        self._replace_fit(attributes, covariances.shape[-1], names)
        return self

    def _current(self) -> _Normal:
        """Return the model as its attributes now are, which the user may have edited."""
        self._require_fitted()
        normal, mean, covariance = self._normal, self.mean_, self.covariance_
        if not (
            _is_same(mean, normal.statistics.means[0, 0])
            and _is_same(covariance, normal.covariances[0, 0])
        ):
            self._normal = normal = normal.assigned(mean, covariance)
        return normal

    @property
    def precision_(self) -> np.ndarray:
        """The inverse of the covariance, or its pseudo-inverse if it is singular."""
        _, covariances, factors = self._current()
        if factors is None:
            return np.linalg.pinv(covariances[0, 0], 1e-15 * self.n_features_in_, hermitian=True)
        return DENSE.gram(factors)[0, 0]

    def _mixture(self) -> Mixture:
        statistics, covariances, _ = self._current()
        return Full(np.ones((1, 1)), statistics.means, covariances)

    def _densities(self) -> Densities:
        statistics, _, factors = self._current()
        if factors is None:
            raise ValueError(
                "The fitted covariance is singular (too few rows, or constant or dependent "
                "columns), so there is no density. Drop such columns, or use GaussianMixture(1), "
                "which adds a floor."
            )
        return Densities(DENSE, np.zeros((1, 1)), statistics.means, factors)

    def _dtype(self) -> np.dtype:
        return FLOAT32

    def _prepare(
        self, X: Any, sample_weight: Any = None, **request: Any
    ) -> tuple[Engine, Densities]:
        self._require_fitted()
        rows = self._open_known(X, self.n_features_in_, sample_weight, **request)
        try:
            return rows, self._densities()
        except ValueError:
            if isinstance(rows.source, Table):
                rows.source.require_finite()  # a fault in X is named before one in the model
            raise

    def _part(self, mixture: Mixture, columns: list[int]) -> Self:
        whole = self._current().statistics
        statistics = mixture.as_statistics(whole.counts, whole.row_weight)
        return type(self)(**self.get_params())._keep(statistics, self._names(columns))

    def mahalanobis(self, X: Any) -> Any:
        """Return each row's squared Mahalanobis distance from the mean, (N, D) to (N,)."""
        rows, densities = self._prepare(X)
        task = rows.row_task(("distances",), densities)
        return rows.source.per_row(partial(first_column, task), "mahalanobis")

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw rows, (n_samples, D). Without a ``random_state``, the estimator's own is used."""
        return self._draw(n_samples, random_state)[0]

    def _state(self) -> dict[str, Any]:
        statistics = self._current().statistics
        return {"scatter": statistics.scatters[0, 0], "row_weight": statistics.row_weight}

    def _restore(self, state: dict[str, Any]) -> None:
        d = self.n_features_in_
        statistics = Statistics.of_nothing(
            DENSE, checks.array("mean", self.mean_, (d,))[None, None]
        )
        statistics.counts[...] = self.n_samples_seen_
        statistics.scatters[...] = checks.array("scatter", state["scatter"], (d, d))
        self._keep(statistics._replace(row_weight=state["row_weight"]), self._names())
