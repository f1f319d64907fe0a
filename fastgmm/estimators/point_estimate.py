"""What makes sense for a maximum-likelihood mixture, and not for a Bayesian one."""

from collections.abc import Iterable
from typing import Any

import numpy as np

import fastgmm
from fastgmm.data.passes import accumulate, likelihood_and_entropy
from fastgmm.estimators import checks
from fastgmm.estimators.mixture_base import MixtureEstimator
from fastgmm.fitting import online
from fastgmm.fitting.criteria import information_criterion
from fastgmm.fitting.settings import Settings

_PARTS = ("weights", "means", "covariances")


class PointEstimate(MixtureEstimator):
    """Information criteria, the gradient, and adaptation."""

    reg_covar: float | str
    degenerate_components_: dict[int, str]

    def _n_parameters(self) -> int:
        return self._family().n_parameters(*np.shape(self.means_))

    def _criterion(self, name: str, X: Any, sample_weight: Any) -> float:
        source, densities, dtype = self._prepare(X, sample_weight)
        totals = likelihood_and_entropy(source, densities, dtype)
        return information_criterion(name, *totals, self._n_parameters(), source.total_weight)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return Akaike's information criterion on X. Lower is better."""
        return self._criterion("aic", X, sample_weight)

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return the Bayesian information criterion on X. Lower is better."""
        return self._criterion("bic", X, sample_weight)

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """Return the BIC plus twice the entropy of the responsibilities. Lower is better."""
        return self._criterion("icl", X, sample_weight)

    def mean_gradient(self, X: Any, sample_weight: Any = None) -> np.ndarray:
        """Return the gradient of X's total log-likelihood in the means, (K, D)."""
        source, densities, dtype = self._prepare(X, sample_weight)
        statistics = accumulate(source.in_float64(), densities)
        source.require_rows()
        pulls = (statistics.counts[..., None] * (statistics.means - densities.means))[0, ..., None]
        precisions = densities.precisions()[0]
        gradient = precisions * pulls if densities.family.diagonal else precisions @ pulls
        return gradient[..., 0].astype(np.promote_types(dtype, source.dtype))

    def adapt(
        self,
        X: Any,
        relevance: float = 16,
        update: str | Iterable[str] = ("weights", "means"),
        sample_weight: Any = None,
    ) -> "fastgmm.GaussianMixture":
        """Return a new model that is moved towards the rows of X, however few, by MAP adaptation.

        A component that takes n rows moves ``n / (n + relevance)`` of the way. ``update`` names
        what may move, of "weights", "means" and "covariances". The components keep their order.
        """
        parts = [
            checks.option("update", p, _PARTS)
            for p in (
                update if isinstance(update, Iterable) and not isinstance(update, str) else [update]
            )
        ]
        relevance = checks.number_above("relevance", relevance, 0, or_equal=True)
        fit = self._current()
        source = self._open_known(X, len(fit.floor), sample_weight)
        source = source.in_float64() if self._dtype() == np.float64 else source
        reg_covar = checks.number_or_auto("reg_covar", self.reg_covar)
        settings = Settings(fit.mixture.family, fit.mixture.weights.size, None, reg_covar, 1)
        return self._derived(online.adapt(fit, source, settings, relevance, parts), self._names())
