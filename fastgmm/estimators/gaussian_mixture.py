"""`GaussianMixture`: parameters in, fitted attributes out."""

import copy
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastgmm.data.batch import WEIGHTS
from fastgmm.data.readers import FLOAT32, FLOAT64
from fastgmm.data.source import Request
from fastgmm.em.fit import Fit
from fastgmm.em.progress import Progress
from fastgmm.em.settings import Given, Settings
from fastgmm.engine.engine import Engine
from fastgmm.estimators import checks, exchange
from fastgmm.estimators.columns import feature_names
from fastgmm.estimators.point_estimate import PointEstimate
from fastgmm.estimators.reporting import warn_about_components
from fastgmm.estimators.sufficient_statistics import SufficientStatistics
from fastgmm.models.families import unconstrained
from fastgmm.models.statistics import Statistics
from fastgmm.search.stream import Stream

if TYPE_CHECKING:
    import sklearn.mixture

_ASSUMED_ROWS = 100  # per component, behind a model that was not fitted here


@exchange.stands_in
class GaussianMixture(PointEstimate):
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
        "auto" keeps covariances above a floor that follows from each column's resolution, and
        shrinks those that have few rows. A number is added to the variances in place of both.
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
    missing : {"error", "marginalize"}, default="error"
        With "marginalize", NaN is a missing value, and each row counts by its observed ones.
    n_jobs : int, optional
        Threads; None means every core that the process may use. It never changes a result.
    device : {"cpu", "cuda", "cuda:1", ...}, default="cpu"
        Where the passes over the rows run. "cuda" also takes CuPy and PyTorch arrays in place.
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
        Each column's floor, or the number that was added.
    floors_ : (K, D) array
        The floor of each component's variance in each column where it binds, and otherwise 0.
    shrinkage_ : (K,) array
        The share of each covariance that is borrowed from the others, for want of rows.
    degenerate_components_ : dict
        Component number to "starved", "collapsed" or "rank-deficient". Empty in most fits.
    n_samples_seen_ : float
        The summed weight of the rows behind the model, if it was fitted here.
    n_features_in_ : int
    feature_names_in_ : (D,) array
        Only after a fit to a table with string column names.
    """

    _stream: Stream | None = None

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
        missing: str = "error",
        n_jobs: int | None = None,
        device: str = "cpu",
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
        self.missing = missing
        self.n_jobs = n_jobs
        self.device = device
        self.callback = callback
        self.checkpoint = checkpoint

    def _given_start(self, settings: Settings, d: int) -> Given:
        family, k = settings.family, settings.n_components
        parts = {}
        if self.weights_init is not None:
            parts["weights"] = checks.weights(self.weights_init, k)
        if self.means_init is not None:
            parts["means"] = checks.array("means", self.means_init, (k, d))[None]
        if self.precisions_init is not None:
            _, factors = checks.matrices("precision", self.precisions_init, family, k, d)
            parts["covariances"] = family.form.gram(factors)
        return Given(parts)

    def _attributes(self, fit: Fit, dtype: np.dtype) -> dict[str, Any]:
        return super()._attributes(fit, dtype) | {"_stream": None}

    def update(self, statistics: SufficientStatistics) -> Self:
        """Take one exact EM step, from the merged `statistics` of all rows under this model."""
        fit = self._step(statistics, self._settings())
        warn_about_components(fit, self._names(), stacklevel=3, known=self._current().degenerate)
        return self._keep(fit, self._dtype(), self._names())

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take the next rows of a stream that is seen once, in any order. ``y`` is ignored.

        A fitted model is continued. The rows are summarised, and none is kept.
        """
        settings, fit, stream = self._settings(), None, self._stream
        make_rng = partial(checks.generator, self.random_state)
        if self.__sklearn_is_fitted__():
            fit, names, dtype = self._resumed(), self._names(), self._dtype()
            rows = self._open_known(X, len(fit.reg_covar), sample_weight)
            seen = getattr(self, "n_samples_seen_", _ASSUMED_ROWS * settings.n_components)
            stream = stream or Stream.behind(fit, seen, settings.reg_covar or 0.0)
        else:
            rows, seen = self._open(X, sample_weight), 0.0
            names, dtype = feature_names(rows.source), rows.source.dtype
        columns = rows.source.columns if fit is None else self._columns
        known = {} if fit is None else fit.degenerate

        for source in rows.source.steps():
            if fit is None or stream is None:
                plain = copy.copy(self).set_params(
                    checkpoint=None
                )  # `save` is a stream's checkpoint
                given = self._given_start(settings, source.n_features)
                fit = plain._solve(rows.on(source), settings, given).fit
                stream = Stream.of(rows.on(source), settings, make_rng())
            else:
                stream, fit = stream.advance(fit, rows.on(source), settings, make_rng)
            seen += source.total_weight
        if fit is None:
            raise ValueError("The first call of partial_fit needs rows, but X has 0 sample(s).")
        if (
            seen > _ASSUMED_ROWS * settings.n_components
        ):  # before that, few rows explain any trouble
            warn_about_components(fit, names, stacklevel=3, known=known)
        fit = fit._replace(total_weight=seen)
        return self._keep(fit, dtype, names, _stream=stream, _columns=columns)

    def _state(self) -> dict[str, Any]:
        stream = self._stream
        stored = stream and stream._asdict() | {"summary": stream.summary[1:]}
        return super()._state() | {"stream": stored}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        if stored := state.get("stream"):
            summary = Statistics(unconstrained(self._family()).form, *stored["summary"])
            self._stream = Stream(**stored | {"summary": summary})
        elif opening := state.get("opening"):  # version 1 held a stream's first rows themselves
            values, weights = (np.concatenate(opening[name]) for name in ("rows", "weights"))
            rows = Engine.open(values, Request({WEIGHTS: weights}, 1, self._marginalizes()))
            self._stream = Stream.of(rows, self._settings(), np.random.default_rng(0))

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
        matrices, _ = checks.matrices("covariance", covariances, family, k, d)
        mixture = family(
            checks.weights(weights, k), checks.array("means", means, (k, d))[None], matrices
        )
        model = cls(**{**params, "n_components": k, "covariance_type": covariance_type})
        dtype = FLOAT32 if np.asarray(means).dtype == FLOAT32 else FLOAT64
        return model._keep(Fit(mixture, np.zeros(d), []), dtype, feature_names)

    @classmethod
    def from_sklearn(cls, model: "sklearn.mixture.GaussianMixture") -> Self:
        """Return a copy of a fitted scikit-learn mixture, with its settings and ``solver="em"``."""
        result = exchange.from_sklearn(cls, "GaussianMixture", model)
        result.degenerate_components_ = {}
        return result

    def to_sklearn(self) -> "sklearn.mixture.GaussianMixture":
        """Return this fit as scikit-learn's class, for its exporters among other uses.

        It has no "auto", so ``tol`` becomes its default and ``reg_covar`` our smallest floor.
        """
        return exchange.to_sklearn(self, "GaussianMixture")


GaussianMixture._plain_class = GaussianMixture
