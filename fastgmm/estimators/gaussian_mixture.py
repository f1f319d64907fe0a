"""`GaussianMixture`: parameters in, fitted attributes out."""

import copy
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastgmm.data.passes import evaluate
from fastgmm.data.readers import FLOAT32, FLOAT64
from fastgmm.data.table import Table
from fastgmm.estimators import checks
from fastgmm.estimators.base import feature_names
from fastgmm.estimators.mixture_base import MixtureEstimator, model_attributes
from fastgmm.estimators.reporting import monitoring, warn_about
from fastgmm.fitting.finishing import Fit
from fastgmm.fitting.progress import Progress
from fastgmm.fitting.settings import Given, Settings
from fastgmm.fitting.solver import fit_mixture
from fastgmm.fitting.starts import METHODS
from fastgmm.model.mixture import Mixture, gram

if TYPE_CHECKING:
    import sklearn.mixture

_MODEL = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_")
_RECORD = ("converged_", "n_iter_", "lower_bound_", "lower_bounds_")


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

    def _given_start(self, table: Table, settings: Settings) -> Given:
        family, k, d = settings.family, settings.n_components, table.n_features
        if self.warm_start and self.__sklearn_is_fitted__():
            previous = self._mixture()
            self._match_columns(table, previous.means.shape[2])
            if previous.means.shape[1] != k:
                raise ValueError(
                    f"warm_start cannot go from {previous.means.shape[1]} components "
                    f"to n_components={k}."
                )
            weights, means, covariances = (array.copy() for array in previous.arrays)
            floor = getattr(self, "reg_covar_", np.zeros(d))
            return Given(
                weights, means, covariances, floor, getattr(self, "lower_bound_", -math.inf)
            )
        given = Given()
        if self.weights_init is not None:
            given = given._replace(weights=checks.weights(self.weights_init, k))
        if self.means_init is not None:
            given = given._replace(means=checks.array("means", self.means_init, (k, d))[None])
        if self.precisions_init is not None:
            _, factors = checks.matrices("precision", self.precisions_init, family, k, d)
            given = given._replace(covariances=gram(family, factors))
        return given

    def _keep(self, fit: Fit, dtype: np.dtype, names: Any) -> Self:
        record = {
            "converged_": fit.converged,
            "n_iter_": len(fit.history),
            "lower_bound_": fit.history[-1] if fit.history else -math.inf,
            "lower_bounds_": fit.history,
            "reg_covar_": fit.floor,
            "degenerate_components_": fit.degenerate,
        }
        self._replace_fit(
            model_attributes(fit.mixture, fit.factors, dtype) | record, len(fit.floor), names
        )
        return self

    def _fit(self, X: Any, sample_weight: Any, with_labels: bool) -> Any:
        settings, table = self._settings(), self._open(X, sample_weight)
        rng = (checks.generator if settings.automatic else checks.scikit_learn_stream)(
            self.random_state
        )
        names = feature_names(table)
        checks.enough_rows(table, settings.n_components)
        checks.fits_in_memory(settings.family, settings.n_components, table.n_features)
        given = self._given_start(table, settings)
        with monitoring(table, self.callback, self.verbose, self.verbose_interval) as monitor:
            fit = fit_mixture(table, settings, given, rng, monitor)
        warn_about(fit, monitor.stopped, stacklevel=4)
        labels = None
        if with_labels:
            labels = evaluate(self._open(X), fit.mixture.densities(), "labels", table.dtype)
        self._keep(fit, table.dtype, names)
        return labels

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture to X, (N, D). A ``sample_weight`` of 2 counts a row twice.

        If the fit fails or is interrupted, the estimator stays as it was. ``y`` is ignored.
        """
        self._fit(X, sample_weight, with_labels=False)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit as `fit` does, and return each row's most probable component, (N,)."""
        return self._fit(X, sample_weight, with_labels=True)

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
