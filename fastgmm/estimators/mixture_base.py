"""`MixtureEstimator`: fitting a mixture, and all that can be computed from its attributes."""

import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fastgmm.data.readers import FLOAT32, FLOAT64
from fastgmm.data.source import Random
from fastgmm.em.fit import Fit
from fastgmm.em.online import take_step
from fastgmm.em.settings import Given, Problem, Settings
from fastgmm.engine.engine import Engine
from fastgmm.estimators import checks, exchange
from fastgmm.estimators.attributes import attributes_of, exact_value, lower_factors
from fastgmm.estimators.base import Estimator
from fastgmm.estimators.columns import feature_names
from fastgmm.estimators.fit_scope import fingerprint, fit_scope
from fastgmm.estimators.reporting import warn_about_components, warn_about_convergence
from fastgmm.estimators.sufficient_statistics import SufficientStatistics
from fastgmm.models.degeneracy import Degeneracy
from fastgmm.models.densities import Densities, log_weights
from fastgmm.models.mixture import Family, Mixture
from fastgmm.search.sample import pool_size
from fastgmm.search.solver import fit_mixture

# What a model that is derived from another takes over.
_INHERITED = "tol", "reg_covar", "max_iter", "random_state", "solver", "missing", "n_jobs", "device"


class Outcome(NamedTuple):
    """What fitting gave, before any of it is kept."""

    rows: Engine
    fit: Fit
    was_stopped: bool  # by the callback
    attributes: dict[str, Any]


class MixtureEstimator(Estimator):
    """Base of the three mixture classes."""

    n_components: Any
    covariance_type: Any
    warm_start: bool
    checkpoint: Any = None
    weights_: np.ndarray
    means_: np.ndarray
    covariances_: np.ndarray
    precisions_: np.ndarray
    precisions_cholesky_: np.ndarray
    converged_: bool
    n_iter_: int
    lower_bound_: float
    lower_bounds_: list[float]
    reg_covar_: np.ndarray
    floors_: np.ndarray
    shrinkage_: np.ndarray
    n_samples_seen_: float
    _annotations = {"labels": "label", "confidences": "probability", "log_densities": "log_density"}  # noqa: RUF012
    _plain_class: ClassVar[Any]  # of marginals, conditionals and adaptations

    def __init_subclass__(cls, **options: Any) -> None:
        """Refuse a subclass that overrides a step of scikit-learn's algorithm."""
        super().__init_subclass__(**options)
        exchange.refuse_unused_steps(cls)

    # From the attributes to a model.

    def __sklearn_is_fitted__(self) -> bool:
        """Say whether there is a model, fitted or assigned by hand."""
        return hasattr(self, "means_")

    def _family(self) -> Family:
        family = checks.family(self.covariance_type)
        if (fitted := getattr(self, "_fitted_type", family.name)) != family.name:
            raise ValueError(
                f"The model was fitted with covariance_type={fitted!r}, which is now "
                f"{family.name!r}. Fit again, without warm_start."
            )
        return family

    def _parameters(self, matrices: str) -> tuple[Family, np.ndarray, np.ndarray, np.ndarray]:
        """Return the family, and as batches of one the weights, means and named matrices."""
        self._require_fitted()
        family, (k, d) = self._family(), np.shape(self.means_)
        weights, means = exact_value(self, "weights_", (k,)), exact_value(self, "means_", (k, d))
        public = exact_value(self, matrices, family.form.public_shape(k, d))
        return family, weights[None], means[None], family.form.from_public(public, k, d)

    def _mixture(self) -> Mixture:
        family, *arrays = self._parameters("covariances_")
        return family(*arrays)

    def _densities(self) -> Densities:
        family, weights, means, roots = self._parameters("precisions_cholesky_")
        return Densities(
            family.form, log_weights(weights), means, lower_factors(family.form, roots)
        )

    def _dtype(self) -> np.dtype:
        return FLOAT32 if np.asarray(self.means_).dtype == FLOAT32 else FLOAT64

    def _current(self) -> Fit:
        """Return a copy of the fitted model. One that was not fitted here lacks some attributes."""
        mixture, known = self._mixture().copy(), vars(self).get
        reg_covar = np.array(known("reg_covar_", np.zeros(mixture.means.shape[2])))
        record = list(known("lower_bounds_", [])), known("converged_", False)
        degenerate = {k: Degeneracy(why) for k, why in known("degenerate_components_", {}).items()}
        return Fit(
            mixture, reg_covar, *record, degenerate, known("floors_", 0.0), known("shrinkage_", 0.0)
        )

    def _resumed(self) -> Fit:
        """Return the fitted model, for a fit with the present settings to go on from."""
        fit = self._current()
        if (k := fit.mixture.n_components) != self.n_components:
            raise ValueError(
                f"warm_start, update and partial_fit cannot go from {k} components "
                f"to n_components={self.n_components}."
            )
        return fit

    # From a model to the attributes.

    def _attributes(self, fit: Fit, dtype: np.dtype) -> dict[str, Any]:
        seen = {} if fit.total_weight is None else {"n_samples_seen_": fit.total_weight}
        return attributes_of(fit, dtype) | seen

    def _keep(self, fit: Fit, dtype: np.dtype, names: Any, **more: Any) -> Self:
        self._replace_fit(self._attributes(fit, dtype) | more, len(fit.reg_covar), names)
        return self

    def _derived(self, fit: Fit, names: list[str] | None) -> Any:
        """Return a `GaussianMixture` of another fit, with these settings but not this start."""
        params = {name: getattr(self, name) for name in _INHERITED if hasattr(self, name)}
        model = self._plain_class(
            fit.mixture.n_components, covariance_type=fit.mixture.name, **params
        )
        return model._keep(fit, self._dtype(), names, _columns=self._columns)

    def _part(self, mixture: Mixture, columns: list[int]) -> Any:
        fit = self._current()
        floors = np.broadcast_to(fit.floors, fit.mixture.means.shape[1:])[:, columns]
        part = Fit(
            mixture.copy(), fit.reg_covar[columns], [], floors=floors, shrinkage=fit.shrinkage
        )
        return self._derived(part, self._names(columns))

    # Fitting.

    def _settings(self) -> Settings:
        return checks.settings(self)

    def _given_start(self, settings: Settings, d: int) -> Given:
        return Given()

    def _warm_start(self) -> Given:
        return Given(
            self._resumed().mixture.parameters, True, getattr(self, "lower_bound_", -math.inf)
        )

    def _run_solver(self, problem: Problem, settings: Settings, given: Given, rng: Random) -> Fit:
        return fit_mixture(problem, settings, given, rng)

    def _solve(self, rows: Engine, settings: Settings, given: Given) -> Outcome:
        source, family, k = rows.source, settings.family, settings.n_components
        checks.fits_in_memory(family, k, source.n_features)
        make_rng = checks.generator if settings.automatic else checks.scikit_learn_stream
        with fit_scope(self, rows, pool_size(source, family, k), make_rng, given) as (problem, rng):
            checks.enough_rows(problem.source, k)
            fit = self._run_solver(problem, settings, given, rng)
        fit = fit._replace(total_weight=source.total_weight)
        return Outcome(rows, fit, problem.monitor.stopped, self._attributes(fit, source.dtype))

    def _outcome(self, X: Any, sample_weight: Any) -> Outcome:
        settings = self._settings()
        if self.warm_start and self.__sklearn_is_fitted__():
            given = self._warm_start()
            rows = self._open_known(X, np.shape(self.means_)[1], sample_weight)
        else:
            rows = self._open(X, sample_weight)
            given = self._given_start(settings, rows.source.n_features)
        feature_names(rows.source)  # refuses bad names before the work, and not after it
        return self._solve(rows, settings, given)

    def _fit(self, X: Any, sample_weight: Any, with_labels: bool) -> Any:
        rows, fit, was_stopped, attributes = self._outcome(X, sample_weight)
        names, labels = feature_names(rows.source), None
        warn_about_convergence(fit, was_stopped, stacklevel=4)
        warn_about_components(fit, names, stacklevel=4)
        attributes["_columns"] = rows.source.columns
        fitted = self._fitted_copy(attributes, rows.source.n_features, names)
        if with_labels:
            labels = rows.at_least(fitted._dtype()).per_row(
                "labels", fitted._densities(), "prediction"
            )
        self.__dict__ = fitted.__dict__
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

    def _step(self, statistics: SufficientStatistics, settings: Settings) -> Fit:
        """Return the fit after one exact EM step."""
        values = self._own_statistics(statistics, self._identity())
        return take_step(self._resumed(), values, settings, self._dtype())

    # Using the model.

    def predict(self, X: Any) -> Any:
        """Return the most probable component of each row of X, (N, D) to (N,)."""
        return self._evaluate(X, "labels", "prediction")

    def predict_proba(self, X: Any) -> Any:
        """Return each component's probability for each row of X, (N, D) to (N, K)."""
        return self._evaluate(X, "probabilities", "probabilities")

    def mahalanobis(self, X: Any) -> Any:
        """Return each row's squared Mahalanobis distance to each component, (N, D) to (N, K)."""
        return self._evaluate(X, "distances", "mahalanobis")

    def _identity(self) -> dict[str, Any]:
        family, *arrays = self._parameters("precisions_cholesky_")
        return {"parameters": fingerprint(family.name, *arrays)}

    def statistics(self, X: Any, sample_weight: Any = None) -> SufficientStatistics:
        """Return the sufficient statistics of X under this model. X may have no rows."""
        rows, densities = self._prepare(X, sample_weight)
        return SufficientStatistics(rows.e_step(densities), self._identity())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows in random order, (n_samples, D), and return them with their components.

        Without a ``random_state``, the estimator's own is used.
        """
        return self._draw(n_samples, random_state)

    def _state(self) -> dict[str, Any]:
        return {"covariance_type": self._family().name, "exact": getattr(self, "_exact", {})}

    def _restore(self, state: dict[str, Any]) -> None:
        self._fitted_type, self._exact = state["covariance_type"], state["exact"]
        self._densities()
