"""What makes sense for a maximum-likelihood mixture, and not for a Bayesian one."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastgmm.data.readers import FLOAT64
from fastgmm.em import online
from fastgmm.em.fit import Fit
from fastgmm.em.settings import Settings
from fastgmm.estimators import checks
from fastgmm.estimators.mixture_base import MixtureEstimator
from fastgmm.search.criteria import information_criterion


class PointEstimate(MixtureEstimator):
    """Information criteria, the gradient, and adaptation."""

    reg_covar: float | str
    degenerate_components_: dict[int, str]

    def _attributes(self, fit: Fit, dtype: np.dtype) -> dict[str, Any]:
        reasons = {k: found.reason for k, found in fit.degenerate.items()}
        return super()._attributes(fit, dtype) | {"degenerate_components_": reasons}

    def _n_parameters(self) -> int:
        return self._family().count_parameters(*np.shape(self.means_))

    def _criterion(self, name: str, X: Any, sample_weight: Any) -> float:
        rows, densities = self._prepare(X, sample_weight)
        (likelihood,), (entropy,) = (totals.tolist() for totals in rows.likelihood(densities))
        sizes = self._n_parameters(), rows.source.total_weight
        return information_criterion(name, likelihood, entropy, *sizes)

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
        rows, densities = self._prepare(X, sample_weight)
        statistics = rows.at_least(FLOAT64).e_step(densities)
        rows.source.require_rows()
        return densities.mean_gradient(statistics.counts, statistics.means)[0].astype(rows.dtype)

    def adapt(
        self,
        X: Any,
        relevance: float = 16,
        update: str | Iterable[str] = ("weights", "means"),
        sample_weight: Any = None,
    ) -> Any:
        """Return a new model that is moved towards the rows of X, however few, by MAP adaptation.

        A component that takes n rows moves ``n / (n + relevance)`` of the way. ``update`` names
        what may move, of "weights", "means" and "covariances". The components keep their order.
        """
        fit = self._current()
        several = isinstance(update, Iterable) and not isinstance(update, str)
        names = fit.mixture.parameter_names
        parts = [checks.option("update", part, names) for part in (update if several else [update])]
        relevance = checks.number_above("relevance", relevance, 0, or_equal=True)
        rows = self._open_known(X, len(fit.reg_covar), sample_weight).at_least(self._dtype())
        reg_covar = checks.number_or_auto("reg_covar", self.reg_covar)
        settings = Settings(type(fit.mixture), fit.mixture.n_components, reg_covar=reg_covar)
        return self._derived(online.adapt(fit, rows, settings, relevance, parts), self._names())
