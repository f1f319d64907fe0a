"""`Estimator`: what the public classes share. One normal is a mixture of one component."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import NotFittedError

from fastgmm.data.annotations import named_columns, one_column
from fastgmm.data.batch import WEIGHTS
from fastgmm.data.source import NO_SIDES, Request
from fastgmm.engine.engine import Engine
from fastgmm.engine.row_results import Result, annotation_columns, one_of
from fastgmm.estimators import checks, model_files
from fastgmm.estimators.columns import feature_names, match_columns
from fastgmm.estimators.sufficient_statistics import SufficientStatistics
from fastgmm.kernels.runtime.threads import thread_counter
from fastgmm.models.densities import Densities
from fastgmm.models.mixture import Mixture
from fastgmm.models.statistics import Statistics


def _kept(keep: Any) -> list[Any]:
    names = [keep] if isinstance(keep, str | Integral) else list(dict.fromkeys(keep))
    if not all(isinstance(name, str | Integral) for name in names):
        raise checks.refuse("keep", keep, "names of columns, which are strings or integers")
    return names


class Estimator(DensityMixin, BaseEstimator):
    """Opens input, keeps a fit whole, and computes what follows from any fitted density."""

    n_jobs: int | None
    random_state: Any
    missing: str = "error"
    device: str = "cpu"
    n_features_in_: int
    feature_names_in_: np.ndarray
    _columns: list[Any] | None = None  # the `Source.columns` of the fit
    _annotations: Mapping[Result, str] = {"log_densities": "log_density"}

    def _marginalizes(self) -> bool:
        return checks.option("missing", self.missing, ("error", "marginalize")) != "error"

    def __sklearn_tags__(self) -> Any:
        """Tell scikit-learn whether NaN is allowed."""
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "marginalize"
        return tags

    def _request(self, sample_weight: Any, marginalize: bool = False, *columns: Any) -> Request:
        marginalize = self._marginalizes() or marginalize
        if marginalize and checks.device(self.device) != "cpu":
            raise ValueError(
                "Missing values (missing='marginalize', and impute) need device='cpu'."
            )
        sides = NO_SIDES if sample_weight is None else {WEIGHTS: sample_weight}
        return Request(sides, checks.n_jobs(self.n_jobs), marginalize, *columns)

    def _open(self, X: Any, sample_weight: Any = None) -> Engine:
        """Open the rows of a new fit."""
        return Engine.open(X, self._request(sample_weight), checks.device(self.device))

    def _open_known(
        self,
        X: Any,
        n_features: int,
        sample_weight: Any = None,
        keep: list[str] | None = None,
        marginalize: bool = False,
    ) -> Engine:
        """Open rows that must have the fitted model's columns."""
        names = self._names()
        request = self._request(sample_weight, marginalize, names, n_features, keep, self._columns)
        rows = Engine.open(X, request, checks.device(self.device))
        match_columns(type(self).__name__, rows.source, names, n_features)
        return rows

    def _names(self, columns: list[int] | slice = slice(None)) -> list[str] | None:
        names = getattr(self, "feature_names_in_", None)
        return None if names is None else names[columns].tolist()

    def _over(self, mixture: Mixture, chosen: list[int]) -> Any:
        """Return the estimator of some features, which remembers where they came from."""
        part, known = self._part(mixture, chosen), self._columns
        # The features of an embedding all come from its one column.
        part._columns = known if known is None or len(known) == 1 else [known[j] for j in chosen]
        return part

    def __sklearn_is_fitted__(self) -> bool:
        """Say whether there is a model."""
        return hasattr(self, "n_features_in_")

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with "
                "appropriate arguments before using this estimator."
            )

    def _fitted_copy(self, attributes: dict[str, Any], n_features: int, names: Any) -> Self:
        """Return an estimator with these parameters and another fit."""
        state = {key: value for key, value in vars(self).items() if not key.endswith("_")}
        state.update(attributes, n_features_in_=n_features)
        if names is not None:
            state["feature_names_in_"] = np.array(names, object)
        fitted = object.__new__(type(self))
        fitted.__dict__ = state
        return fitted

    def _replace_fit(self, attributes: dict[str, Any], n_features: int, names: Any) -> None:
        """Swap in a whole fit at once, so that no error or interrupt can leave half of one."""
        self.__dict__ = self._fitted_copy(attributes, n_features, names).__dict__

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

    # The density.

    def _mixture(self) -> Mixture:
        raise NotImplementedError

    def _densities(self) -> Densities:
        raise NotImplementedError

    def _dtype(self) -> np.dtype:
        """Return the precision in which float32 rows are computed."""
        raise NotImplementedError

    def _part(self, mixture: Mixture, columns: list[int]) -> Any:
        """Return the estimator of a distribution over some of the columns."""
        raise NotImplementedError

    def _prepare(
        self, X: Any, sample_weight: Any = None, **request: Any
    ) -> tuple[Engine, Densities]:
        densities = self._densities()
        rows = self._open_known(X, densities.means.shape[2], sample_weight, **request)
        return rows.at_least(self._dtype()), densities

    def _evaluate(self, X: Any, result: Result, name: str) -> Any:
        rows, densities = self._prepare(X)
        return rows.per_row(result, densities, name)

    def _draw(self, n_samples: int, random_state: Any) -> tuple[np.ndarray, np.ndarray]:
        mixture, threads = self._mixture(), thread_counter(checks.n_jobs(self.n_jobs))
        rng = checks.generator(self.random_state if random_state is None else random_state)
        return mixture.sample(checks.n_samples(n_samples), rng, threads)

    def score_samples(self, X: Any) -> Any:
        """Return the log-density of each row of X, (N, D) to (N,)."""
        return self._evaluate(X, "log_densities", "log_density")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-density of the rows of X. ``y`` is ignored."""
        rows, densities = self._prepare(X, sample_weight)
        return float(rows.likelihood(densities)[0][0]) / rows.source.total_weight

    def annotate(self, X: Any, keep: str | Iterable[str] = (), *, prefix: str = "") -> Any:
        """Return the ``keep`` columns of X with ``label``, ``probability`` and ``log_density``.

        One normal gives only the last, and ``missing="marginalize"`` adds ``n_observed``.
        ``prefix`` goes before these names.

        It is one pass, in input order. Files, streams and lazy tables give a lazy reader of Arrow
        batches, frames give a frame of their kind, and arrays an Arrow table.
        """
        kept = _kept(keep)
        rows, densities = self._prepare(X, keep=kept)
        names = {result: prefix + name for result, name in self._annotations.items()}
        observed = prefix + "n_observed" if rows.source.marginalize else None
        if clashes := [name for name in (*names.values(), observed) if name in kept]:
            raise ValueError(
                f"The kept column {clashes[0]!r} has the name of an added one. "
                "Give the added columns a prefix, as in prefix='gmm_'."
            )
        task = rows.row_task(tuple(names), densities)
        return rows.source.annotate(partial(annotation_columns, task, [*names.values()], observed))

    def impute(
        self, X: Any, keep: str | Iterable[str] = (), *, return_variance: bool = False
    ) -> Any:
        """Return X with each missing value replaced by its mean, given the rest of its row.

        Named columns come back as they do from `annotate`, after those in ``keep``, and arrays as
        arrays. With ``return_variance``, the conditional variances follow in a second result of
        the same form, which is zero where a value was observed.
        """
        kept = [name for name in _kept(keep) if name not in (self._names() or ())]
        rows, densities = self._prepare(X, keep=kept, marginalize=True)
        source, both = rows.source, rows.row_task(("imputed", "variances"), densities)
        names = feature_names(source)
        if return_variance:  # each result is a pass of its own
            source.hold_still()

        def result(which: int, name: str) -> Any:
            task = partial(one_of, both, which)
            if names is not None:
                return source.annotate(partial(named_columns, names, task))
            return (
                source.annotate(partial(one_column, name, task))
                if kept
                else source.per_row(task, name)
            )

        imputed = result(0, "imputed")
        return (imputed, result(1, "variances")) if return_variance else imputed

    def marginal(self, columns: Any) -> Any:
        """Return the fitted distribution of some columns, which go by name or position."""
        mixture = self._mixture()
        chosen = checks.columns(columns, self._names(), mixture.means.shape[2])
        return self._over(mixture.marginal(chosen), chosen)

    def condition(self, values: Mapping[Any, float]) -> Any:
        """Return the fitted distribution of the other columns, given ``{column: value}``."""
        mixture = self._mixture()
        d = mixture.means.shape[2]
        if not hasattr(values, "items"):
            raise TypeError("condition takes a mapping from columns to their values.")
        known = checks.columns([column for column, _ in values.items()], self._names(), d)
        if not (rest := [j for j in range(d) if j not in known]):
            raise ValueError("Every column is given, so none is left to have a distribution.")
        point = checks.array("values", [value for _, value in values.items()], (len(known),))
        seen = mixture.marginal(known).densities()
        weights = Engine.open(point[None]).per_row("probabilities", seen)
        components = mixture.conditional(known, point, rest)
        return self._over(components.replace(weights=weights), rest)
