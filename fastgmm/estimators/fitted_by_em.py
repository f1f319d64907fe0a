"""`fit` and `update`, for the mixtures that one run of the solver fits."""

import math
from functools import partial
from typing import Any, Self

import numpy as np

from fastgmm.data.row_results import evaluate
from fastgmm.data.source import Random, Source
from fastgmm.estimators import checks
from fastgmm.estimators.base import feature_names
from fastgmm.estimators.fit_scope import fit_scope
from fastgmm.estimators.mixture_base import MixtureEstimator, model_attributes
from fastgmm.estimators.reporting import warn_about, warn_about_components
from fastgmm.estimators.sufficient_statistics import SufficientStatistics
from fastgmm.fitting.finishing import Fit, take_step
from fastgmm.fitting.progress import Monitor
from fastgmm.fitting.samples import pool_size
from fastgmm.fitting.settings import Given, Settings
from fastgmm.fitting.solver import fit_mixture
from fastgmm.fitting.starts import METHODS


class FittedByEM(MixtureEstimator):
    """Base of `GaussianMixture` and `BayesianGaussianMixture`."""

    n_components: int
    tol: float | str
    reg_covar: float | str
    max_iter: int
    n_init: int
    init_params: str
    warm_start: bool
    solver: str

    converged_: bool
    n_iter_: int
    lower_bound_: float
    lower_bounds_: list[float]
    reg_covar_: np.ndarray
    n_samples_seen_: float

    def _settings(self) -> Settings:
        if not isinstance(self.warm_start, bool | np.bool_):
            raise checks.refuse("warm_start", self.warm_start, "True or False")
        return Settings(
            family=checks.family(self.covariance_type),
            n_components=checks.integer("n_components", self.n_components, 1),
            tol=checks.number_or_auto("tol", self.tol),
            reg_covar=checks.number_or_auto("reg_covar", self.reg_covar),
            max_iter=checks.integer("max_iter", self.max_iter, 0),
            n_init=checks.integer("n_init", self.n_init, 1),
            init_params=checks.option("init_params", self.init_params, METHODS),
            automatic=checks.option("solver", self.solver, ("auto", "em")) == "auto",
        )

    def _resumed(self) -> Fit:
        """Return the fitted model, for a fit with the present settings to go on from."""
        fit = self._current()
        if (k := fit.mixture.weights.size) != self.n_components:
            raise ValueError(
                f"warm_start, update and partial_fit cannot go from {k} components "
                f"to n_components={self.n_components}."
            )
        return fit

    def _warm_start(self) -> Given:
        fit, likelihood = self._resumed(), getattr(self, "lower_bound_", -math.inf)
        return Given(*fit.mixture.arrays, fit.floor, likelihood)

    def _given_start(self, settings: Settings, d: int) -> Given:
        return Given()

    def _pool_size(self, source: Source, settings: Settings) -> int:
        return pool_size(source, settings.family, settings.n_components)

    def _run_solver(
        self, rows: Source, settings: Settings, given: Given, rng: Random, monitor: Monitor
    ) -> Fit:
        return fit_mixture(rows, settings, given, rng, monitor)

    def _attributes(self, fit: Fit, dtype: np.dtype) -> dict[str, Any]:
        return model_attributes(fit.mixture, fit.factors, dtype) | {
            "converged_": fit.converged,
            "n_iter_": len(fit.history),
            "lower_bound_": fit.history[-1] if fit.history else -math.inf,
            "lower_bounds_": fit.history,
            "reg_covar_": fit.floor,
        }

    def _keep(self, fit: Fit, dtype: np.dtype, names: Any, **more: Any) -> Self:
        if fit.total_weight is not None:
            more["n_samples_seen_"] = fit.total_weight
        self._replace_fit(self._attributes(fit, dtype) | more, len(fit.floor), names)
        return self

    def _solve(
        self, source: Source, settings: Settings, given: Given
    ) -> tuple[Fit, np.dtype, bool]:
        """Return a fit, the rows' precision, and whether the callback stopped it."""
        checks.fits_in_memory(settings.family, settings.n_components, source.n_features)
        make_rng = checks.generator if settings.automatic else checks.scikit_learn_stream
        scope = fit_scope(self, source, self._pool_size(source, settings), make_rng, given)
        with scope as (rows, rng, monitor):
            checks.enough_rows(rows, settings.n_components)
            fit = self._run_solver(rows, settings, given, rng, monitor)
        return fit._replace(total_weight=source.total_weight), rows.dtype, monitor.stopped

    def _fit_quietly(self, X: Any, sample_weight: Any) -> tuple[Source, Fit, np.dtype, bool]:
        settings = self._settings()
        if self.warm_start and self.__sklearn_is_fitted__():
            given = self._warm_start()
            source = self._open_known(X, np.shape(self.means_)[1], sample_weight)
        else:
            source = self._open(X, sample_weight)
            given = self._given_start(settings, source.n_features)
        feature_names(source)  # refuses bad names before the work, and not after it
        return source, *self._solve(source, settings, given)

    def _fit(self, X: Any, sample_weight: Any, with_labels: bool) -> Any:
        source, fit, dtype, stopped = self._fit_quietly(X, sample_weight)
        warn_about(fit, stopped, stacklevel=4)
        labels = None
        if with_labels:
            task = partial(evaluate, "labels", fit.densities(), dtype)
            labels = source.per_row(task, "prediction")
        self._keep(fit, dtype, feature_names(source))
        return labels

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture to X, (N, D). A ``sample_weight`` of 2 counts a row twice.

        If the fit fails or is interrupted, the estimator stays as it was. ``y`` is ignored.
        """
        self._fit(X, sample_weight, with_labels=False)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit as `fit` does, and return each row's most probable component, (N,)."""
        return self._fit(X, sample_weight, with_labels=True)

    def update(self, statistics: SufficientStatistics) -> Self:
        """Take one exact EM step, from the merged `statistics` of all rows under this model."""
        values = self._own_statistics(statistics, self._identity())
        before, dtype = self._resumed(), self._dtype()
        fit = take_step(before, values, self._settings()._replace(prior=before.prior), dtype)
        warn_about_components(fit, stacklevel=3, known=before.degenerate)
        return self._keep(fit, dtype, self._names())
