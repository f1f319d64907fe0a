"""`BayesianGaussianMixture`: priors in, a posterior out."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastgmm.data.source import Random
from fastgmm.em.fit import Fit
from fastgmm.em.normal import summarise
from fastgmm.em.progress import Progress
from fastgmm.em.settings import Given, Problem, Settings
from fastgmm.engine.engine import Engine
from fastgmm.estimators import checks, exchange
from fastgmm.estimators.gaussian_mixture import GaussianMixture
from fastgmm.estimators.mixture_base import MixtureEstimator
from fastgmm.estimators.sufficient_statistics import SufficientStatistics
from fastgmm.models.densities import Densities
from fastgmm.models.variational import Conjugate, Hyperparameters, Posterior
from fastgmm.search.bayesian import fit_bayesian

if TYPE_CHECKING:
    import sklearn.mixture

_PRIOR_TYPES = ("dirichlet_process", "dirichlet_distribution")


def _with_prior(settings: Settings, prior: Hyperparameters, total_weight: float) -> Settings:
    # scikit-learn's bound is a total, where the solver takes a mean.
    tol = settings.tol and settings.tol / total_weight
    return settings._replace(tol=tol, prior=Conjugate(prior, total_weight))


def _as_posterior(fit: Fit, settings: Settings) -> Fit:
    """Return a fit with its prior. That prevents collapse, and is meant to empty components."""
    return fit._replace(degenerate={}, prior=settings.prior)


@exchange.stands_in
class BayesianGaussianMixture(MixtureEstimator):
    """A variational Bayesian mixture of normals; a drop-in for scikit-learn's class.

    Components that the data do not need are left with almost no weight.

    Parameters
    ----------
    weight_concentration_prior_type : {"dirichlet_process", "dirichlet_distribution"}
    weight_concentration_prior : float, optional
        Higher values favour more components. The default is 1 / K.
    mean_precision_prior : float, optional
        How many rows the prior mean is worth. The default is 1.
    mean_prior : (D,) array, optional
        The default is the mean of X.
    degrees_of_freedom_prior : float, optional
        Above D - 1. The default is D.
    covariance_prior : array or float, optional
        (D, D) if full or tied, (D,) if diag, and a number if spherical. The default is that of X.
    solver : {"auto", "em"}, default="auto"
        "auto" starts from the number of components that BIC chooses. "em" is scikit-learn's.
    missing : {"error"}, default="error"
        Missing values are refused.
    n_components, covariance_type, tol, reg_covar, max_iter, n_init, init_params, random_state, \
warm_start, verbose, verbose_interval, n_jobs, device, callback, checkpoint
        As for `GaussianMixture`, but a number for ``tol`` applies to the total lower bound.

    Attributes
    ----------
    weight_concentration_ : (K,) array, or a pair of them for a Dirichlet process
    mean_precision_ : (K,) array
    degrees_of_freedom_ : (K,) array, or a float if tied
    weight_concentration_prior_, mean_precision_prior_, mean_prior_, degrees_of_freedom_prior_, \
covariance_prior_
        The priors that were used.
    lower_bound_, lower_bounds_
        The total variational bound, less its constants, after each update.
    weights_, means_, covariances_, precisions_, precisions_cholesky_, converged_, n_iter_, \
reg_covar_, floors_, shrinkage_, n_samples_seen_, n_features_in_, feature_names_in_
        As for `GaussianMixture`.
    """

    weight_concentration_: Any
    mean_precision_: np.ndarray
    degrees_of_freedom_: Any
    weight_concentration_prior_: float
    mean_precision_prior_: float
    mean_prior_: np.ndarray
    degrees_of_freedom_prior_: float
    covariance_prior_: Any
    _plain_class = GaussianMixture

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
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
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
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.mean_prior = mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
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

    def _marginalizes(self) -> bool:
        if super()._marginalizes():
            raise ValueError(
                "BayesianGaussianMixture cannot marginalize missing values, since its bound would "
                "no longer be exact. Use GaussianMixture or GaussianMixtureIC, or impute first."
            )
        return False

    def _prior(self, rows: Engine, settings: Settings) -> Hyperparameters:
        """Check the priors, and take those that are not given from the rows."""
        family, d, total = settings.family, rows.source.n_features, rows.source.total_weight
        form = family.form

        def number(name: str, default: float) -> float:
            value = getattr(self, name)
            return default if value is None else checks.number_above(name, value, 0)

        kind = "weight_concentration_prior_type"
        is_process = checks.option(kind, getattr(self, kind), _PRIOR_TYPES) == _PRIOR_TYPES[0]
        concentration = number("weight_concentration_prior", 1 / settings.n_components)
        mean_precision = number("mean_precision_prior", 1.0)
        freedom = number("degrees_of_freedom_prior", d)
        if freedom <= d - 1:
            raise ValueError(
                "The parameter 'degrees_of_freedom_prior' "
                f"should be greater than {d - 1}, but got {freedom:.3f}."
            )
        if self.mean_prior is None or self.covariance_prior is None:
            overall, _ = summarise(rows, form.separate())
            # Unbiased, as in scikit-learn, unless the weights are shares and not counts.
            divisor = total - (1 if total > 1.5 else 0)
            mean, covariance = overall.means[0, 0], overall.scatters[0, 0] / divisor
            covariance = np.broadcast_to(form.project(covariance), covariance.shape).copy()
        if self.mean_prior is not None:
            mean = checks.array("means", self.mean_prior, (d,))
        if self.covariance_prior is not None:
            value = self.covariance_prior if form.shared else [self.covariance_prior]
            covariance = checks.matrices("covariance_prior", value, family, 1, d)[0][0, 0]
        return Hyperparameters(is_process, concentration, mean_precision, mean, freedom, covariance)

    def _run_solver(self, problem: Problem, settings: Settings, given: Given, rng: Random) -> Fit:
        total = problem.source.total_weight
        settings = _with_prior(settings, self._prior(problem.rows, settings), total)
        given = given._replace(likelihood=given.likelihood / total)
        return _as_posterior(fit_bayesian(problem, settings, given, rng), settings)

    def update(self, statistics: SufficientStatistics) -> Self:
        """Take one exact variational step, from the merged `statistics` of all rows."""
        self._require_fitted()
        total = self._own_statistics(statistics, self._identity()).counts.sum()
        settings = _with_prior(self._settings(), self._fitted_prior(), float(total))
        fit = _as_posterior(self._step(statistics, settings), settings)
        return self._keep(fit, self._dtype(), self._names())

    def _attributes(self, fit: Fit, dtype: np.dtype) -> dict[str, Any]:
        mixture, total = fit.mixture, fit.total_weight
        assert isinstance(fit.prior, Conjugate)
        assert total is not None
        form, prior = mixture.form, fit.prior.parameters
        posterior = prior.posterior(mixture.weights * total, form)
        concentrations, remainders, mean_precisions, freedoms = posterior
        shown = fit._replace(
            mixture=mixture.replace(weights=posterior.weights()),
            history=[bound * total for bound in fit.history],
        )
        covariance = form.to_public(prior.covariance[None], 1)
        return super()._attributes(shown, dtype) | {
            "weight_concentration_": (
                concentrations[0] if remainders is None else (concentrations[0], remainders[0])
            ),
            "mean_precision_": mean_precisions[0],
            "degrees_of_freedom_": freedoms[0, 0] if form.shared else freedoms[0],
            "weight_concentration_prior_": prior.concentration,
            "mean_precision_prior_": prior.mean_precision,
            "mean_prior_": prior.mean,
            "degrees_of_freedom_prior_": prior.freedom,
            "covariance_prior_": covariance if form.shared else covariance[0],
        }

    def _posterior(self) -> Posterior:
        concentration, k = self.weight_concentration_, len(self.mean_precision_)
        first, second = concentration if isinstance(concentration, tuple) else (concentration, None)
        parts = first, second, self.mean_precision_, np.broadcast_to(self.degrees_of_freedom_, k)
        return Posterior(*(None if p is None else np.array(p, float)[None] for p in parts))  # type: ignore[arg-type]

    def _densities(self) -> Densities:
        densities = super()._densities()
        offsets = self._posterior().log_offsets(densities.means.shape[2])
        return densities._replace(log_weights=offsets)

    def _fitted_prior(self) -> Hyperparameters:
        form, d = self._family().form, self.means_.shape[1]
        return Hyperparameters(
            isinstance(self.weight_concentration_, tuple),
            self.weight_concentration_prior_,
            self.mean_precision_prior_,
            np.asarray(self.mean_prior_, float),
            self.degrees_of_freedom_prior_,
            form.from_public(np.asarray(self.covariance_prior_, float), 1, d)[0, 0],
        )

    def _resumed(self) -> Fit:
        fit = super()._resumed()
        counts = np.maximum(self._posterior().mean_precisions - self.mean_precision_prior_, 1e-300)
        total = float(counts.sum())
        history = [bound / total for bound in fit.history]
        mixture = fit.mixture.replace(weights=counts / total)
        return fit._replace(mixture=mixture, history=history, total_weight=total)

    def _warm_start(self) -> Given:
        return super()._warm_start()._replace(log_offsets=self._densities().log_weights)

    @classmethod
    def from_sklearn(cls, model: "sklearn.mixture.BayesianGaussianMixture") -> Self:
        """Return a copy of a fitted scikit-learn mixture, with its settings and ``solver="em"``."""
        return exchange.from_sklearn(cls, "BayesianGaussianMixture", model)

    def to_sklearn(self) -> "sklearn.mixture.BayesianGaussianMixture":
        """Return this fit as scikit-learn's class, with numbers in place of "auto"."""
        return exchange.to_sklearn(self, "BayesianGaussianMixture")
