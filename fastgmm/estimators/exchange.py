"""Copying a fit to and from the scikit-learn class of the same name."""

import copy
from typing import Any

import numpy as np

_OURS_ALONE = ("reg_covar_", "floors_", "shrinkage_", "degenerate_components_", "n_samples_seen_")


def _their_class(name: str) -> Any:
    import sklearn.mixture  # slow to import, and most programs never need it

    return getattr(sklearn.mixture, name)


def _copy_fit(model: Any) -> dict[str, Any]:
    names = [name for name in vars(model) if name.endswith("_") and name not in _OURS_ALONE]
    return {name: copy.deepcopy(getattr(model, name)) for name in names if name[0] != "_"}


def from_sklearn(kind: Any, name: str, model: Any) -> Any:
    """Return our estimator of a ``kind``, with a scikit-learn model's settings and fit."""
    from sklearn.utils.validation import check_is_fitted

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
