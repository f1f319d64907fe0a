"""Standing in for the scikit-learn class of the same name, and copying a fit to and from it."""

import copy
import inspect
from typing import Any, TypeVar

import numpy as np
import sklearn.mixture
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

Class = TypeVar("Class", bound=type)

_OURS_ALONE = ("reg_covar_", "floors_", "shrinkage_", "degenerate_components_", "n_samples_seen_")
# The steps of scikit-learn's algorithm, which its subclasses override.
_THEIR_STEPS = {
    name
    for kind in (sklearn.mixture.GaussianMixture, sklearn.mixture.BayesianGaussianMixture)
    for name, _ in inspect.getmembers(kind, inspect.isfunction)
    if name.startswith("_") and not name.endswith("__") and not hasattr(BaseEstimator, name)
}


def _their_class(name: str) -> Any:
    return getattr(sklearn.mixture, name)


def stands_in(kind: Class) -> Class:
    """Let a class pass ``isinstance`` checks for its namesake, from which it inherits nothing."""
    return _their_class(kind.__name__).register(kind)


def refuse_unused_steps(kind: type) -> None:
    """Refuse a subclass whose changes to scikit-learn's algorithm would have no effect."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("fastgmm.")]
    called = {name for base in ours for name in vars(base)}
    if steps := sorted(name for name in _THEIR_STEPS - called if hasattr(kind, name)):
        raise TypeError(
            f"{kind.__name__} overrides {', '.join(steps)}, which fastgmm never calls. To change a "
            "step, write the loop with statistics() and update(), or subclass scikit-learn's class."
        )


def _copy_fit(model: Any) -> dict[str, Any]:
    names = [name for name in vars(model) if name.endswith("_") and name not in _OURS_ALONE]
    return {name: copy.deepcopy(getattr(model, name)) for name in names if name[0] != "_"}


def from_sklearn(kind: Any, name: str, model: Any) -> Any:
    """Return our estimator of a ``kind``, with a scikit-learn model's settings and fit."""
    if not isinstance(model, _their_class(name)):
        raise TypeError(f"Expected scikit-learn's {name}, not {type(model).__name__}.")
    check_is_fitted(model)
    d, result = model.means_.shape[1], kind(**model.get_params(), solver="em")
    own = {"reg_covar_": np.full(d, float(model.reg_covar)), "_fitted_type": model.covariance_type}
    own |= {"floors_": np.zeros(model.means_.shape), "shrinkage_": np.zeros(len(model.means_))}
    if hasattr(model, "lower_bounds_"):  # a tied Bayesian model has them as arrays of one value
        bounds = np.ravel(model.lower_bounds_).tolist()
        own |= {"lower_bounds_": bounds, "lower_bound_": np.asarray(model.lower_bound_).item()}
    result._replace_fit(_copy_fit(model) | own, d, getattr(model, "feature_names_in_", None))
    return result


def to_sklearn(estimator: Any, name: str) -> Any:
    """Return scikit-learn's model, with one of our estimators' settings and fit."""
    estimator._require_fitted()
    model = _their_class(name)()
    params = {name: getattr(estimator, name) for name in model.get_params()}
    params["covariance_type"] = estimator._family().form.name
    if estimator.tol == "auto":
        del params["tol"]
    if estimator.reg_covar == "auto":
        params["reg_covar"] = float(np.min(getattr(estimator, "reg_covar_", 0))) or model.reg_covar
    if isinstance(estimator.random_state, np.random.Generator):
        del params["random_state"]
    vars(model.set_params(**params)).update(_copy_fit(estimator))
    return model
