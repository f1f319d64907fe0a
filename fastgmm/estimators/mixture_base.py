"""A fitted mixture's attributes, and everything that can be computed from them."""

from functools import lru_cache
from typing import Any

import numpy as np

import fastgmm
from fastgmm.data.passes import accumulate
from fastgmm.data.readers import FLOAT32, FLOAT64
from fastgmm.estimators import checks
from fastgmm.estimators.density import DensityEstimator
from fastgmm.estimators.fit_scope import fingerprint
from fastgmm.estimators.sufficient_statistics import SufficientStatistics
from fastgmm.fitting.finishing import Fit
from fastgmm.model.families import FULL, Family
from fastgmm.model.mixture import Densities, Mixture, factorise, gram, log_weights

# What a model that is derived from another takes over.
_INHERITED = (
    "tol",
    "reg_covar",
    "max_iter",
    "random_state",
    "solver",
    "missing",
    "n_jobs",
    "device",
)


def model_attributes(mixture: Mixture, factors: np.ndarray, dtype: np.dtype) -> dict[str, Any]:
    """Return scikit-learn's attributes for one model, and the float64 values behind them."""
    family, k = mixture.family, mixture.weights.shape[1]
    upper = factors if family.diagonal else factors.swapaxes(2, 3)
    exact = {
        "weights_": mixture.weights[0],
        "means_": mixture.means[0],
        "covariances_": family.to_public(mixture.covariances[0], k),
        "precisions_cholesky_": family.to_public(upper[0], k),
    }
    shown = {**exact, "precisions_": family.to_public(gram(family, factors)[0], k)}
    private = {"_fitted_type": family.name, "_exact": {}}
    # Variances beyond float32's range are shown in float64, and not as zero or infinity.
    if dtype == FLOAT32 and max(shown["covariances_"].max(), shown["precisions_"].max()) < 1e37:
        return (
            private
            | {"_exact": exact}
            | {name: value.astype(dtype) for name, value in shown.items()}
        )
    return private | shown


@lru_cache(maxsize=8)
def _above_diagonal(d: int) -> np.ndarray:
    return np.flatnonzero(~np.tri(d, dtype=bool))


def _lower_factors(roots: np.ndarray) -> np.ndarray:
    """Convert ``precisions_cholesky_``, which if set by hand may be any root of the precision."""
    factors, d = np.ascontiguousarray(roots.swapaxes(2, 3)), roots.shape[-1]
    if np.count_nonzero(factors.reshape(-1, d * d).take(_above_diagonal(d), axis=1)):
        covariances = gram(FULL, factorise(FULL, roots @ factors)[0])
        return factorise(FULL, covariances)[0]
    return factors


class MixtureEstimator(DensityEstimator):
    """Predictions, scores and samples of a Gaussian mixture."""

    covariance_type: Any
    checkpoint: Any = None
    weights_: np.ndarray
    means_: np.ndarray
    covariances_: np.ndarray
    precisions_: np.ndarray
    precisions_cholesky_: np.ndarray
    _annotations = {"labels": "label", "confidences": "probability", "log_densities": "log_density"}  # noqa: RUF012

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

    def _parameter(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """Return an attribute in float64: its exact value, unless the user has changed it."""
        shown, exact = np.asarray(getattr(self, name)), getattr(self, "_exact", {}).get(name)
        if shown.shape != shape:
            raise ValueError(
                f"{name} has shape {shown.shape}, but means_ and covariance_type call for {shape}."
            )
        if (
            exact is not None
            and exact.shape == shape
            and exact.astype(shown.dtype).tobytes() == shown.tobytes()
        ):
            return exact
        return np.ascontiguousarray(shown, float)

    def _parameters(self, matrices: str) -> tuple[Family, np.ndarray, np.ndarray, np.ndarray]:
        """Return the family, and as batches of one the weights, means and named matrices."""
        self._require_fitted()
        family, (k, d) = self._family(), np.shape(self.means_)
        weights, means = self._parameter("weights_", (k,)), self._parameter("means_", (k, d))
        public = self._parameter(matrices, family.public_shape(k, d))
        return family, weights[None], means[None], family.from_public(public, k, d)

    def _mixture(self) -> Mixture:
        return Mixture(*self._parameters("covariances_"))

    def _densities(self) -> Densities:
        family, weights, means, factors = self._parameters("precisions_cholesky_")
        if not family.diagonal:
            factors = _lower_factors(factors)
        return Densities(family, log_weights(weights), means, factors)

    def _dtype(self) -> np.dtype:
        return FLOAT32 if np.asarray(self.means_).dtype == FLOAT32 else FLOAT64

    def _current(self) -> Fit:
        """Return a copy of the fitted model."""
        mixture = self._mixture()
        mixture = mixture.copy()
        floor = np.array(getattr(self, "reg_covar_", np.zeros(mixture.means.shape[2])))
        record = list(getattr(self, "lower_bounds_", [])), getattr(self, "converged_", False)
        degenerate = getattr(self, "degenerate_components_", {})
        return Fit(mixture, self._densities().factors, floor, *record, degenerate)

    def _derived(self, fit: Fit, names: list[str] | None) -> "fastgmm.GaussianMixture":
        """Return a new estimator of another fit, with this one's settings but not its start."""
        params = {name: getattr(self, name) for name in _INHERITED if hasattr(self, name)}
        k, family = fit.mixture.weights.size, fit.mixture.family
        model = fastgmm.GaussianMixture(k, covariance_type=family.name, **params)
        return model._keep(fit, self._dtype(), names)

    def _part(self, mixture: Mixture, columns: list[int]) -> "fastgmm.GaussianMixture":
        mixture = mixture.copy()
        floor = self._current().floor[columns]
        fit = Fit(mixture, mixture.densities().factors, floor, [], False, {})
        return self._derived(fit, self._names(columns))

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
        source, densities, dtype = self._prepare(X, sample_weight)
        values = accumulate(source.in_float64() if dtype == FLOAT64 else source, densities)
        return SufficientStatistics(values, self._identity())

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
