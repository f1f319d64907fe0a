"""Between a fit and the attributes that show it, in scikit-learn's shapes and dtypes."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from fastgmm.data.readers import FLOAT32
from fastgmm.em.fit import Fit
from fastgmm.models.forms import DENSE, Form, diagonals

# In float32, a variance may be this large, and this many times what the other columns leave of it.
_FLOAT32_VARIANCE, _FLOAT32_CONDITION = 1e37, 1e6


def attributes_of(fit: Fit, dtype: np.dtype) -> dict[str, Any]:
    """Return the attributes of a fit, and in private the float64 values behind them."""
    mixture, history = fit.mixture, fit.history
    form, k, factors = mixture.form, mixture.n_components, mixture.densities().factors
    precisions = form.gram(factors)
    exact = {
        "weights_": mixture.weights[0],
        "means_": mixture.means[0],
        "covariances_": form.to_public(mixture.covariances[0], k),
        "precisions_cholesky_": form.to_public(transposed(form, factors)[0], k),
    }
    shown = {**exact, "precisions_": form.to_public(precisions[0], k), "_exact": {}}
    # What float32 would turn into zero, infinity or a singular matrix is shown in float64.
    if dtype == FLOAT32:
        variances, inverses = diagonals(mixture.covariances), diagonals(precisions)
        is_in_range = max(variances.max(), inverses.max()) < _FLOAT32_VARIANCE
        if is_in_range and (variances * inverses).max() < _FLOAT32_CONDITION:
            shown = {name: shown[name].astype(dtype) for name in (*exact, "precisions_")}
            shown["_exact"] = exact
    return shown | {
        "_fitted_type": mixture.name,
        "converged_": fit.converged,
        "n_iter_": len(history),
        "lower_bound_": history[-1] if history else -math.inf,
        "lower_bounds_": history,
        "reg_covar_": fit.reg_covar,
        "floors_": np.zeros(mixture.means.shape[1:]) + fit.floors,
        "shrinkage_": np.zeros(k) + fit.shrinkage,
    }


def transposed(form: Form, factors: np.ndarray) -> np.ndarray:
    """Convert between our lower-triangular factors and scikit-learn's upper ones."""
    return factors.swapaxes(2, 3) if form.correlated else factors


@lru_cache(maxsize=8)
def _above_diagonal(d: int) -> np.ndarray:
    return np.flatnonzero(~np.tri(d, dtype=bool))


def lower_factors(form: Form, roots: np.ndarray) -> np.ndarray:
    """Convert ``precisions_cholesky_``, which if set by hand may be any root of the precision."""
    if not form.correlated:
        return roots
    factors, d = np.ascontiguousarray(roots.swapaxes(2, 3)), roots.shape[-1]
    if np.count_nonzero(factors.reshape(-1, d * d).take(_above_diagonal(d), axis=1)):
        return DENSE.factorise(DENSE.gram(DENSE.factorise(roots @ factors)[0]))[0]
    return factors


def exact_value(estimator: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return an attribute in float64: its exact value, unless the user has changed it."""
    shown, exact = np.asarray(getattr(estimator, name)), getattr(estimator, "_exact", {}).get(name)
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
