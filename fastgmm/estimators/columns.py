"""Matching a table's columns with those of a fitted model.

scikit-learn's ``validate_data`` would convert the whole input, and takes longer than a small
prediction, so they are matched here, with the messages that its checks expect.
"""

import warnings

from fastgmm.data.features import describe_mismatch
from fastgmm.data.source import Source


def feature_names(source: Source) -> list[str] | None:
    """Return the source's column names, if they are all strings."""
    names = source.names
    is_text = [isinstance(name, str) for name in names or ()]
    if any(is_text) and not all(is_text):
        raise TypeError(
            "Feature names are only supported if all input features have string names, but X has "
            "a mixture. Convert them with X.columns = X.columns.astype(str)."
        )
    return names if any(is_text) else None


def match_columns(name: str, source: Source, fitted: list[str] | None, n_features: int) -> None:
    """Refuse other columns than those that the estimator of this name was fitted to."""
    given = feature_names(source)
    if given and fitted and given != fitted:
        raise ValueError(describe_mismatch(fitted, given))
    if source.n_features != n_features:
        raise ValueError(
            f"X has {source.n_features} features, "
            f"but {name} is expecting {n_features} features as input."
        )
    if given and not fitted:
        message = f"X has feature names, but {name} was fitted without feature names"
        warnings.warn(message, stacklevel=5)
    if fitted and not given:
        message = f"X does not have valid feature names, but {name} was fitted with feature names"
        warnings.warn(message, stacklevel=5)
