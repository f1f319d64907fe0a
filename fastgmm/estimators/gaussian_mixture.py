"""`GaussianMixture`: parameters in, fitted attributes out."""

import copy
import math
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastgmm.data.readers import FLOAT32, FLOAT64
from fastgmm.data.row_results import evaluate
from fastgmm.data.source import Source
from fastgmm.estimators import checks
from fastgmm.estimators.base import feature_names
from fastgmm.estimators.fit_scope import fit_scope
from fastgmm.estimators.mixture_base import MixtureEstimator, model_attributes
from fastgmm.estimators.reporting import warn_about, warn_about_components
from fastgmm.estimators.sufficient_statistics import SufficientStatistics
from fastgmm.fitting.finishing import Fit, take_step
from fastgmm.fitting.online import Opening, Stepwise
from fastgmm.fitting.progress import Progress
from fastgmm.fitting.samples import pool_size
from fastgmm.fitting.settings import Given, Settings
from fastgmm.fitting.solver import fit_mixture
from fastgmm.fitting.starts import METHODS
from fastgmm.model.mixture import Mixture, gram

if TYPE_CHECKING:
    import sklearn.mixture

_MODEL = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_")
_RECORD = ("converged_", "n_iter_", "lower_bound_", "lower_bounds_")
_ASSUMED_ROWS = 100  # per component, behind a model that was not fitted here


class GaussianMixture(MixtureEstimator):
    """A mixture of normal distributions, fitted by EM; a drop-in for scikit-learn's class.

    Parameters
    ----------
    n_components : int, default=1
        K, the number of components.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        One matrix per component, one for all, one diagonal each, or one variance each.
    tol : "auto" or float, default="auto"
        "auto" stops when the gain still to come is negligible. A number stops when an iteration
        changes the mean log-likelihood by less.
    reg_covar : "auto" or float, default="auto"
        Added to the variances. "auto" follows each column's scale within components.
    max_iter : int, default=1000
        The most iterations on all rows. With 0, the start is returned.
    n_init : int, default=1
        How many whole fits to take the best of. Each automatic fit already tries several starts.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        How a start is made. The automatic solver adds it to its own.
    weights_init, means_init, precisions_init : array-like, optional
        A start, or parts of one, shaped like the attributes. It is never reseeded or reordered.
    random_state : int, RandomState or Generator, optional
        Seeds the fit and `sample`.
    warm_start : bool, default=False
        Start from the previous fit.
    verbose : int, default=0
        1 shows a progress bar on standard error. 2 also logs every ``verbose_interval`` iterations.
    verbose_interval : int, default=10
    solver : {"auto", "em"}, default="auto"
        "auto" searches on samples, and ends with accelerated EM on all rows. "em" is textbook EM.
    n_jobs : int, optional
        Threads; None means every core that the process may use. It never changes a result.
    callback : callable, optional
        Called with a `Progress` after each iteration. Returning True ends the fit, and keeps it.
    checkpoint : path, optional
        A file that follows the fit, so that a killed one goes on from it. It is removed at the end.

    Attributes
    ----------
    weights_ : (K,) array
    means_ : (K, D) array
    covariances_, precisions_, precisions_cholesky_ : arrays
        (K, D, D) if full, (D, D) if tied, (K, D) if diag, and (K,) if spherical.
    converged_ : bool
    n_iter_ : int
        Iterations on all rows.
    lower_bound_ : float
        The mean log-likelihood before the last update.
    lower_bounds_ : list of float
        The same, at each iteration.
    reg_covar_ : (D,) array
        What was added to each column's variance.
    degenerate_components_ : dict
        Component number to "starved", "collapsed" or "rank-deficient". Empty in a sound fit.
    n_samples_seen_ : float
        The summed weight of the rows behind the model, if it was fitted here.
    n_features_in_ : int
    feature_names_in_ : (D,) array
        Only after a fit to a table with string column names.
    """

    converged_: bool
    n_iter_: int
    lower_bound_: float
    lower_bounds_: list[float]
    reg_covar_: np.ndarray
    degenerate_components_: dict[int, str]
    n_samples_seen_: float
    _opening: Opening | None = None

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        solver: str = "auto",
        n_jobs: int | None = None,
        callback: Callable[[Progress], Any] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.solver = solver
        self.n_jobs = n_jobs
        self.callback = callback
        self.checkpoint = checkpoint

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

    def _current(self) -> Fit:
        """Return the fitted model, to go on from."""
        mixture = self._mixture()
        _, k, d = mixture.means.shape
        if k != self.n_components:
            raise ValueError(
                f"warm_start, update and partial_fit cannot go from {k} components "
                f"to n_components={self.n_components}."
            )
        mixture = Mixture(mixture.family, *(array.copy() for array in mixture.arrays))
        record = getattr(self, "lower_bounds_", []), getattr(self, "converged_", False)
        floor = getattr(self, "reg_covar_", np.zeros(d))
        return Fit(
            mixture,
            self._densities().factors,
            floor,
            *record,
            getattr(self, "degenerate_components_", {}),
        )

    def _given_start(self, settings: Settings, d: int) -> Given:
        family, k = settings.family, settings.n_components
        given = Given()
        if self.weights_init is not None:
            given = given._replace(weights=checks.weights(self.weights_init, k))
        if self.means_init is not None:
            given = given._replace(means=checks.array("means", self.means_init, (k, d))[None])
        if self.precisions_init is not None:
            _, factors = checks.matrices("precision", self.precisions_init, family, k, d)
            given = given._replace(covariances=gram(family, factors))
        return given

    def _keep(self, fit: Fit, dtype: np.dtype, names: Any, **more: Any) -> Self:
        record = {
            "converged_": fit.converged,
            "n_iter_": len(fit.history),
            "lower_bound_": fit.history[-1] if fit.history else -math.inf,
            "lower_bounds_": fit.history,
            "reg_covar_": fit.floor,
            "degenerate_components_": fit.degenerate,
            "_opening": None,
        }
        attributes = model_attributes(fit.mixture, fit.factors, dtype) | record | more
        self._replace_fit(attributes, len(fit.floor), names)
        return self

    def _solve(self, source: Source, settings: Settings, given: Given) -> tuple[Fit, Source, bool]:
        """Return a fit, the rows as they were fitted, and whether the callback stopped it."""
        family, k = settings.family, settings.n_components
        checks.fits_in_memory(family, k, source.n_features)
        make_rng = checks.generator if settings.automatic else checks.scikit_learn_stream
        scope = fit_scope(self, source, pool_size(source, family, k), make_rng, given)
        with scope as (rows, rng, monitor):
            checks.enough_rows(rows, k)
            return fit_mixture(rows, settings, given, rng, monitor), rows, monitor.stopped

    def _fit(self, X: Any, sample_weight: Any, with_labels: bool) -> Any:
        settings = self._settings()
        if self.warm_start and self.__sklearn_is_fitted__():
            previous = self._current()
            source = self._open_known(X, len(previous.floor), sample_weight)
            likelihood = getattr(self, "lower_bound_", -math.inf)
            given = Given(*previous.mixture.arrays, previous.floor, likelihood)
        else:
            source = self._open(X, sample_weight)
            given = self._given_start(settings, source.n_features)
        names = feature_names(source)
        fit, rows, stopped = self._solve(source, settings, given)
        warn_about(fit, stopped, stacklevel=4)
        labels = None
        if with_labels:
            task = partial(evaluate, "labels", fit.mixture.densities(), rows.dtype)
            labels = source.per_row(task, "prediction")
        self._keep(fit, rows.dtype, names, n_samples_seen_=source.total_weight)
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

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take the next rows of a stream that is seen once, by stepwise EM. ``y`` is ignored.

        The stream should be in random order. A fitted model is continued. A new one holds the
        first few thousand rows, and searches again whenever they have doubled.
        """
        settings = self._settings()
        if self.__sklearn_is_fitted__():
            current, names, dtype = self._current(), self._names(), self._dtype()
            source = self._open_known(X, len(current.floor), sample_weight)
            seen = getattr(self, "n_samples_seen_", _ASSUMED_ROWS * settings.n_components)
            stream = Stepwise(current, seen, self._opening)
        else:
            source = self._open(X, sample_weight)
            stream, names = Stepwise(None, 0.0, Opening()), feature_names(source)
            dtype = source.dtype

        def fit_anew(rows: Source) -> Fit:
            return self._solve(rows, settings, self._given_start(settings, rows.n_features))[0]

        for batch in source.steps():
            stream = stream.advance(batch, settings, fit_anew)
        if stream.fit is None:
            raise ValueError(
                f"The first call needs n_samples >= {max(settings.n_components, 2)}, "
                f"but got n_samples = {stream.opening.size if stream.opening else 0}."
            )
        if stream.opening is None:  # before that, too few rows explain any trouble
            known = {} if self._opening else getattr(self, "degenerate_components_", {})
            warn_about_components(stream.fit, stacklevel=3, known=known)
        return self._keep(
            stream.fit, dtype, names, n_samples_seen_=stream.seen, _opening=stream.opening
        )

    def update(self, statistics: SufficientStatistics) -> Self:
        """Take one exact EM step, from the merged `statistics` of all rows under this model."""
        values = self._own_statistics(statistics, self._identity())
        before, dtype = self._current(), self._dtype()
        fit = take_step(before, values, self._settings(), dtype)
        warn_about_components(fit, stacklevel=3, known=before.degenerate)
        return self._keep(fit, dtype, self._names(), n_samples_seen_=statistics.total_weight)

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"opening": self._opening and self._opening._asdict()}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._opening = state["opening"] and Opening(**state["opening"])

    @classmethod
    def from_parameters(
        cls,
        weights: Any,
        means: Any,
        covariances: Any,
        covariance_type: str = "full",
        *,
        feature_names: Any = None,
        **params: Any,
    ) -> Self:
        """Return a fitted mixture with the given parameters, shaped like the attributes.

        ``params`` go to the constructor; with ``warm_start=True``, `fit` goes on from this model.
        """
        family = checks.family(covariance_type)
        if np.ndim(means) != 2 or 0 in np.shape(means):
            raise ValueError(
                f"The parameter 'means' should have the shape (K, D), but got {np.shape(means)}"
            )
        k, d = np.shape(means)
        if feature_names is not None and len(feature_names) != d:
            raise ValueError(f"There are {len(feature_names)} feature_names for {d} features.")
        matrices, factors = checks.matrices("covariance", covariances, family, k, d)
        mixture = Mixture(
            family, checks.weights(weights, k), checks.array("means", means, (k, d))[None], matrices
        )
        model = cls(**{**params, "n_components": k, "covariance_type": covariance_type})
        dtype = FLOAT32 if np.asarray(means).dtype == FLOAT32 else FLOAT64
        return model._keep(Fit(mixture, factors, np.zeros(d), [], False, {}), dtype, feature_names)

    @classmethod
    def from_sklearn(cls, model: "sklearn.mixture.GaussianMixture") -> Self:
        """Return a copy of a fitted scikit-learn mixture, with its settings and ``solver="em"``."""
        import sklearn.mixture
        from sklearn.utils.validation import check_is_fitted

        if not isinstance(model, sklearn.mixture.GaussianMixture):
            raise TypeError(f"Expected scikit-learn's GaussianMixture, not {type(model).__name__}.")
        check_is_fitted(model)
        d = model.means_.shape[1]
        attributes = _copy_fit(model) | {
            "reg_covar_": np.full(d, float(model.reg_covar)),
            "degenerate_components_": {},
            "_fitted_type": model.covariance_type,
        }
        result = cls(**model.get_params(), solver="em")
        result._replace_fit(attributes, d, getattr(model, "feature_names_in_", None))
        return result

    def to_sklearn(self) -> "sklearn.mixture.GaussianMixture":
        """Return this fit as scikit-learn's class, for its exporters among other uses.

        It has no "auto", so ``tol`` becomes its default and ``reg_covar`` our smallest floor.
        """
        import sklearn.mixture

        self._require_fitted()
        model = sklearn.mixture.GaussianMixture()
        params = {name: getattr(self, name) for name in model.get_params()}
        if self.tol == "auto":
            del params["tol"]
        if self.reg_covar == "auto":
            params["reg_covar"] = float(np.min(getattr(self, "reg_covar_", 0))) or model.reg_covar
        if isinstance(self.random_state, np.random.Generator):
            del params["random_state"]
        vars(model.set_params(**params)).update(
            _copy_fit(self, "n_features_in_", "feature_names_in_")
        )
        return model


def _copy_fit(model: Any, *more: str) -> dict[str, Any]:
    names = [name for name in (*_MODEL, *_RECORD, *more) if hasattr(model, name)]
    return {name: copy.copy(getattr(model, name)) for name in names}
