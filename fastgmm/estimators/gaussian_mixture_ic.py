"""`GaussianMixtureIC`: the best of several mixtures, by an information criterion."""

import copy
import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import sklearn.mixture
from sklearn.exceptions import ConvergenceWarning

from fastgmm.data.source import Source
from fastgmm.em.progress import Progress
from fastgmm.em.settings import Settings
from fastgmm.estimators import checks
from fastgmm.estimators.columns import feature_names
from fastgmm.estimators.fit_scope import fit_scope
from fastgmm.estimators.gaussian_mixture import GaussianMixture
from fastgmm.estimators.mixture_base import Outcome
from fastgmm.estimators.point_estimate import PointEstimate
from fastgmm.models.families import STANDARD
from fastgmm.models.mixture import FAMILIES, Family
from fastgmm.search.criteria import CRITERIA
from fastgmm.search.sample import pool_size
from fastgmm.search.selection import Candidate, select

_ROWS_PER_COMPONENT = 4


def _choices(name: str, value: Any) -> list[Any]:
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not values:
        raise checks.refuse(name, value, "one value or a non-empty list of values")
    return values


def _feasible(grid: list[Settings], source: Source) -> list[Settings]:
    """Leave out the candidates with too many components, and refuse what cannot be fitted."""
    fewest = min(each.n_components for each in grid)
    checks.enough_rows(source, fewest)
    if source.total_weight < min(source.n_weighted, 10):
        raise ValueError(
            f"sample_weight sums to {source.total_weight:.3g}, which the criteria take as the "
            "number of rows. Scale the weights so that they sum to that number."
        )
    # With fewer rows each, components memorise their rows, and no criterion holds.
    most = min(source.n_weighted, source.total_weight / source.row_weight / _ROWS_PER_COMPONENT)
    grid = [each for each in grid if each.n_components <= max(most, fewest)]
    sizes = {each.n_components for each in grid}
    for family in {each.family for each in grid}:
        checks.fits_in_memory(family, max(sizes) + sum(sizes) // 4, source.n_features)
    return grid


def _results(candidates: list[Candidate], total_weight: float) -> dict[str, np.ndarray]:
    rows = [
        {
            "n_components": c.k,
            "covariance_type": c.family.name,
            **{name: c.value(name) for name in CRITERIA},
            "log_likelihood": c.likelihood * total_weight,
            "n_parameters": c.n_parameters,
            "status": c.status,
            "n_rows": c.n_rows,
        }
        for c in candidates
    ]
    return {column: np.array([row[column] for row in rows]) for column in rows[0]}


class GaussianMixtureIC(PointEstimate):
    """Chooses the number of components and the covariance family, and predicts as the winner.

    Parameters
    ----------
    n_components : int or list of int, default=(1, ..., 9)
        The values of K to try. Those above a quarter of the rows are left out.
    covariance_type : str or list of str, default=("full", "tied", "diag", "spherical")
    criterion : {"bic", "icl", "aic"}, default="bic"
    tol, reg_covar, max_iter, random_state, verbose, missing, n_jobs, device, callback, checkpoint
        As for `GaussianMixture`.

    Attributes
    ----------
    best_estimator_ : GaussianMixture
        The winner, whose fitted attributes are also this object's.
    best_params_ : dict
        Its ``n_components`` and ``covariance_type``.
    best_index_ : int
        Its row in ``results_``.
    results_ : dict of arrays
        One row per candidate, ready for ``pandas.DataFrame``. ``status`` is "finished", "failed"
        or "dropped"; a dropped candidate's figures are estimated from ``n_rows`` sampled rows.
        A finished one is what `GaussianMixture` fits with the same ``random_state``.
    """

    best_estimator_: GaussianMixture
    best_params_: dict[str, Any]
    best_index_: int
    results_: dict[str, np.ndarray]
    _plain_class = GaussianMixture

    def __init__(
        self,
        n_components: int | Iterable[int] = (1, 2, 3, 4, 5, 6, 7, 8, 9),
        *,
        covariance_type: str | Iterable[str] = STANDARD,
        criterion: str = "bic",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        random_state: Any = None,
        verbose: int = 0,
        missing: str = "error",
        n_jobs: int | None = None,
        device: str = "cpu",
        callback: Callable[[Progress], Any] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.criterion = criterion
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose
        self.missing = missing
        self.n_jobs = n_jobs
        self.device = device
        self.callback = callback
        self.checkpoint = checkpoint

    def _family(self) -> Family:
        return FAMILIES[self.best_params_["covariance_type"]]

    def to_sklearn(self) -> sklearn.mixture.GaussianMixture:
        """Return the winner as scikit-learn's class, as `GaussianMixture.to_sklearn` does."""
        self._require_fitted()
        best = copy.copy(self.best_estimator_)
        for name in vars(best).keys() - best.get_params().keys():  # they may have been assigned
            setattr(best, name, getattr(self, name, getattr(best, name)))
        return best.to_sklearn()

    def _outcome(self, X: Any, sample_weight: Any) -> Outcome:
        sizes = sorted(
            {
                checks.integer("n_components", k, 1)
                for k in _choices("n_components", self.n_components)
            }
        )
        families = dict.fromkeys(
            map(checks.family, _choices("covariance_type", self.covariance_type))
        )
        criterion = checks.option("criterion", self.criterion, CRITERIA)
        tol, reg_covar = (
            checks.number_or_auto(name, getattr(self, name)) for name in ("tol", "reg_covar")
        )
        max_iter = checks.integer("max_iter", self.max_iter, 1)
        grid = [Settings(family, k, tol, reg_covar, max_iter) for family in families for k in sizes]
        rows = self._open(X, sample_weight)
        source, names = rows.source, feature_names(rows.source)
        for family in families:  # before the pass that tells which candidates there are rows for
            checks.fits_in_memory(family, sizes[0], source.n_features)
        pool = max(pool_size(source, family, sizes[-1]) for family in families)
        with fit_scope(self, rows, pool) as (problem, rng):
            assert isinstance(rng, np.random.Generator)
            candidates, winner = select(problem, _feasible(grid, problem.source), criterion, rng)
        assert winner.fit is not None
        if sizes[0] < winner.k == sizes[-1]:
            message = (
                f"The best K is {winner.k}, the largest that was tried, so a larger one may be "
                "better. Add larger values to n_components."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

        fit = winner.fit._replace(total_weight=source.total_weight)
        chosen: dict[str, Any] = {"n_components": winner.k, "covariance_type": winner.family.name}
        params = {name: value for name, value in self.get_params().items() if name != "criterion"}
        best = GaussianMixture(**params | chosen)._keep(
            fit, source.dtype, names, _columns=source.columns
        )
        attributes = {
            name: value for name, value in vars(best).items() if name not in best.get_params()
        }
        attributes |= {
            "best_estimator_": best,
            "best_params_": chosen,
            "best_index_": candidates.index(winner),
            "results_": _results(candidates, source.total_weight),
        }
        return Outcome(rows, fit, problem.monitor.stopped, attributes)
