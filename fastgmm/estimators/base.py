"""What all estimators share: opening input, matching its columns, and replacing a fit whole."""

import os
import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import NotFittedError

from fastgmm.data.opening import open_source
from fastgmm.data.source import Request, Source
from fastgmm.estimators import checks, model_files
from fastgmm.estimators.sufficient_statistics import SufficientStatistics
from fastgmm.model.statistics import Statistics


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


class Estimator(DensityMixin, BaseEstimator):
    """An estimator's dealings with its input and with its own state.

    scikit-learn's ``validate_data`` would convert the whole input, and takes longer than a small
    prediction, so the columns are matched here, with the messages that its checks expect.
    """

    n_jobs: int | None
    random_state: Any
    missing: str = "error"
    device: str = "cpu"
    n_features_in_: int
    feature_names_in_: np.ndarray

    def _marginalizes(self) -> bool:
        return checks.option("missing", self.missing, ("error", "marginalize")) != "error"

    def __sklearn_tags__(self) -> Any:
        """Tell scikit-learn whether NaN is allowed."""
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags

    def _request(self, sample_weight: Any, marginalize: bool = False, *columns: Any) -> Request:
        marginalize, device = self._marginalizes() or marginalize, checks.device(self.device)
        if marginalize and device != "cpu":
            raise ValueError(
                "Missing values (missing='marginalize', and impute) need device='cpu'."
            )
        return Request(sample_weight, checks.n_jobs(self.n_jobs), marginalize, device, *columns)

    def _open(self, X: Any, sample_weight: Any = None) -> Source:
        """Open the rows of a new fit."""
        return open_source(X, self._request(sample_weight))

    def _open_known(
        self,
        X: Any,
        n_features: int,
        sample_weight: Any = None,
        keep: list[str] | None = None,
        marginalize: bool = False,
    ) -> Source:
        """Open rows that must have the fitted model's columns."""
        names = self._names()
        source = open_source(X, self._request(sample_weight, marginalize, names, n_features, keep))
        self._match_columns(source, names, n_features)
        return source

    def _names(self, columns: list[int] | slice = slice(None)) -> list[str] | None:
        names = getattr(self, "feature_names_in_", None)
        return None if names is None else names[columns].tolist()

    def __sklearn_is_fitted__(self) -> bool:
        """Say whether there is a model."""
        return hasattr(self, "n_features_in_")

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with "
                "appropriate arguments before using this estimator."
            )

    def _match_columns(self, source: Source, fitted: list[str] | None, n_features: int) -> None:
        name, given = type(self).__name__, feature_names(source)
        if given and fitted and given != fitted:
            raise ValueError(_describe_mismatch(fitted, given))
        if source.n_features != n_features:
            raise ValueError(
                f"X has {source.n_features} features, "
                f"but {name} is expecting {n_features} features as input."
            )
        if given and not fitted:
            warnings.warn(
                f"X has feature names, but {name} was fitted without feature names", stacklevel=5
            )
        if fitted and not given:
            message = (
                f"X does not have valid feature names, but {name} was fitted with feature names"
            )
            warnings.warn(message, stacklevel=5)

    def _replace_fit(self, attributes: dict[str, Any], n_features: int, names: Any) -> None:
        """Swap in a whole fit at once, so that no error or interrupt can leave half of one."""
        state = {key: value for key, value in vars(self).items() if not key.endswith("_")}
        state.update(attributes, n_features_in_=n_features)
        if names is not None:
            state["feature_names_in_"] = np.array(names, object)
        self.__dict__ = state

    def _own_statistics(
        self, statistics: SufficientStatistics, model: dict[str, Any]
    ) -> Statistics:
        """Check the argument of ``update``."""
        if not isinstance(statistics, SufficientStatistics):
            raise TypeError(f"Expected what statistics() returns, not {type(statistics).__name__}.")
        if statistics._model != model:
            raise ValueError(
                "These statistics were taken under another model. After each update, take them "
                "again under the updated one."
            )
        if not statistics.total_weight > 0:
            raise ValueError("These statistics are of no rows, so there is nothing to update from.")
        return statistics._values

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model for `fastgmm.load`, atomically and without pickle."""
        self._require_fitted()
        model_files.save(self, path)

    def _state(self) -> dict[str, Any]:
        """Return what a model file needs beside the parameters and the public attributes."""
        raise NotImplementedError

    def _restore(self, state: dict[str, Any]) -> None:
        """Take back a `_state`, and check that the model is whole."""
        raise NotImplementedError
