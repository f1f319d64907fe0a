"""What all estimators share: opening input, matching its columns, and replacing a fit whole."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import NotFittedError

from fastgmm.data.table import Table
from fastgmm.estimators import checks


def feature_names(table: Table) -> list[str] | None:
    """Return the table's column names, if they are all strings."""
    names = table.reader.names
    is_text = [isinstance(name, str) for name in names or ()]
    if any(is_text) and not all(is_text):
        raise TypeError(
            "Feature names are only supported if all input features have string names, but X has "
            "a mixture. Convert them with X.columns = X.columns.astype(str)."
        )
    return names if any(is_text) else None


def _describe_mismatch(fitted: list[str], given: list[str]) -> str:
    lines = ["The feature names should match those that were passed during fit."]
    for heading, names in [
        ("unseen at fit time", sorted(set(given) - set(fitted))),
        ("seen at fit time, yet now missing", sorted(set(fitted) - set(given))),
    ]:
        if names:
            shown = names if len(names) <= 5 else [*names[:5], "..."]
            lines += [f"Feature names {heading}:", *(f"- {name}" for name in shown)]
    if len(lines) == 1:
        lines.append("Feature names must be in the same order as they were in fit.")
    return "\n".join(lines) + "\n"


class DensityEstimator(DensityMixin, BaseEstimator):
    """Base of the public classes.

    scikit-learn's ``validate_data`` would convert the whole input, and takes longer than a small
    prediction, so the columns are matched here, with the messages that its checks expect.
    """

    n_jobs: int | None
    n_features_in_: int
    feature_names_in_: np.ndarray

    def _open(self, X: Any, sample_weight: Any = None) -> Table:
        return Table.open(X, sample_weight, checks.n_jobs(self.n_jobs))

    def __sklearn_is_fitted__(self) -> bool:
        """Say whether there is a model."""
        return hasattr(self, "n_features_in_")

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with "
                "appropriate arguments before using this estimator."
            )

    def _match_columns(self, table: Table, n_features: int) -> None:
        """Check that the table has the fitted model's columns."""
        name, given = type(self).__name__, feature_names(table)
        fitted = self.feature_names_in_.tolist() if hasattr(self, "feature_names_in_") else None
        if given and fitted and given != fitted:
            raise ValueError(_describe_mismatch(fitted, given))
        if table.n_features != n_features:
            raise ValueError(
                f"X has {table.n_features} features, "
                f"but {name} is expecting {n_features} features as input."
            )
        if given and not fitted:
            warnings.warn(
                f"X has feature names, but {name} was fitted without feature names", stacklevel=4
            )
        if fitted and not given:
            message = (
                f"X does not have valid feature names, but {name} was fitted with feature names"
            )
            warnings.warn(message, stacklevel=4)

    def _replace_fit(self, attributes: dict[str, Any], n_features: int, names: Any) -> None:
        """Swap in a whole fit at once, so that no error or interrupt can leave half of one."""
        state = {key: value for key, value in vars(self).items() if not key.endswith("_")}
        state.update(attributes, n_features_in_=n_features)
        if names is not None:
            state["feature_names_in_"] = np.array(names, object)
        self.__dict__ = state
