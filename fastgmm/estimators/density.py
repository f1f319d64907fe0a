"""What can be computed from any fitted density: scores, annotations, and its parts."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from fastgmm.data.annotations import named_columns, one_column
from fastgmm.data.passes import likelihood_and_entropy
from fastgmm.data.readers import FLOAT64
from fastgmm.data.row_results import Result, annotation_columns, evaluate, imputation
from fastgmm.data.source import Source
from fastgmm.data.table import Table
from fastgmm.estimators import checks
from fastgmm.estimators.base import Estimator, feature_names
from fastgmm.kernels.runtime.threads import thread_counter
from fastgmm.model import conditioning
from fastgmm.model.mixture import Densities, Mixture
from fastgmm.model.sampling import draw


def _kept(keep: str | Iterable[str]) -> list[Any]:
    names = [keep] if isinstance(keep, str) else list(dict.fromkeys(keep))
    if not all(isinstance(name, str) for name in names):
        raise checks.refuse("keep", keep, "names of columns, which are strings")
    return names


class DensityEstimator(Estimator):
    """Base of the public classes. One normal is a mixture of one component."""

    _annotations: Mapping[Result, str] = {"log_densities": "log_density"}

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
    ) -> tuple[Source, Densities, np.dtype]:
        densities = self._densities()
        source = self._open_known(X, densities.means.shape[2], sample_weight, **request)
        return source, densities, self._dtype()

    def _evaluate(self, X: Any, result: Result, name: str) -> Any:
        source, densities, dtype = self._prepare(X)
        return source.per_row(partial(evaluate, result, densities, dtype), name)

    def _draw(self, n_samples: int, random_state: Any) -> tuple[np.ndarray, np.ndarray]:
        mixture, threads = self._mixture(), thread_counter(checks.n_jobs(self.n_jobs))
        rng = checks.generator(self.random_state if random_state is None else random_state)
        return draw(mixture, checks.n_samples(n_samples), rng, threads)

    def score_samples(self, X: Any) -> Any:
        """Return the log-density of each row of X, (N, D) to (N,)."""
        return self._evaluate(X, "log_densities", "log_density")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log-density of the rows of X. ``y`` is ignored."""
        source, densities, dtype = self._prepare(X, sample_weight)
        return likelihood_and_entropy(source, densities, dtype)[0] / source.total_weight

    def annotate(self, X: Any, keep: str | Iterable[str] = (), *, prefix: str = "") -> Any:
        """Return the ``keep`` columns of X with ``label``, ``probability`` and ``log_density``.

        One normal gives only the last, and ``missing="marginalize"`` adds ``n_observed``.
        ``prefix`` goes before these names. The model's columns are taken by name.

        It is one pass, in input order. Files and streams give a lazy reader of Arrow batches,
        frames give a frame of their kind, and arrays an Arrow table.
        """
        kept = _kept(keep)
        source, densities, dtype = self._prepare(X, keep=kept)
        names = {result: prefix + name for result, name in self._annotations.items()}
        observed = prefix + "n_observed" if source.marginalize else None
        if clashes := [name for name in (*names.values(), observed) if name in kept]:
            raise ValueError(
                f"The kept column {clashes[0]!r} has the name of an added one. "
                "Give the added columns a prefix, as in prefix='gmm_'."
            )
        return source.annotate(partial(annotation_columns, names, observed, densities, dtype))

    def impute(
        self, X: Any, keep: str | Iterable[str] = (), *, return_variance: bool = False
    ) -> Any:
        """Return X with each missing value replaced by its mean, given the rest of its row.

        Named columns come back as they do from `annotate`, after those in ``keep``, and arrays as
        arrays. With ``return_variance``, the conditional variances follow in a second result of
        the same form, which is zero where a value was observed.
        """
        kept = [name for name in _kept(keep) if name not in (self._names() or ())]
        source, densities, dtype = self._prepare(X, keep=kept, marginalize=True)
        names = feature_names(source)

        def result(which: int, name: str) -> Any:
            task = partial(imputation, which, densities, dtype)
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
        return self._part(conditioning.marginal(mixture, chosen), chosen)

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
        seen = conditioning.marginal(mixture, known).densities()
        weights = evaluate("probabilities", seen, FLOAT64, Table.open(point[None]))
        components = conditioning.conditional_components(mixture, known, point, rest)
        return self._part(components._replace(weights=weights), rest)
