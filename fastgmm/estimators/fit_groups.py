"""`fit_groups`: one model for each key."""

import copy
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastgmm.data.grouping import Grouping
from fastgmm.data.table import Table
from fastgmm.em.fit import finish
from fastgmm.em.settings import Given, Problem, Settings
from fastgmm.engine.engine import Engine
from fastgmm.estimators import checks
from fastgmm.estimators.base import Estimator
from fastgmm.estimators.columns import match_columns
from fastgmm.estimators.gaussian_mixture import GaussianMixture
from fastgmm.estimators.group_fits import GroupFits, Stack
from fastgmm.kernels.runtime.threads import run_tasks
from fastgmm.search.solver import fit_by_search

_MOST_ROWS = 4096  # in a group that shares a pass; a larger one pays for its own overhead
_BATCH_VALUES = 2**19  # in a batch's rows, or its models


class GroupFitWarning(ConvergenceWarning):
    """Some groups could not be fitted, did not converge, or have degenerate components."""


def _shared_start(estimator: GaussianMixture, settings: Settings, d: int) -> Given:
    if estimator.__sklearn_is_fitted__():
        return Given(estimator._resumed().mixture.parameters, is_refit=True)
    return estimator._given_start(settings, d)


def _batches(grouping: Grouping, settings: Settings, given: Given) -> list[np.ndarray]:
    """Return the groups that can share their passes, in batches of similar size."""
    is_plain = settings.automatic and settings.n_init == 1 and settings.init_params == "kmeans"
    if not settings.max_iter or not (
        given.whole(settings.family) or (is_plain and not given.parts)
    ):
        return []
    sizes, k, d = grouping.sizes, settings.n_components, grouping.table.n_features
    suited = (sizes >= max(k, 2)) & (sizes <= _MOST_ROWS) & grouping.ordinary()
    waiting = np.flatnonzero(suited)[np.argsort(sizes[suited], kind="stable")]
    batches, model_values = [], 8 * settings.family.count_parameters(k, d)
    while len(waiting):
        smallest = sizes[waiting[0]]
        count = _BATCH_VALUES // max(smallest * d, model_values) + 1
        count = min(count, np.searchsorted(sizes[waiting[:count]], 1.5 * smallest, side="right"))
        batches.append(waiting[:count])
        waiting = waiting[count:]
    return batches


def _fit_mixtures(fits: GroupFits, grouping: Grouping, seed: int, threads: int) -> dict[int, str]:
    """Fill the stack, and return the reason for each group that failed."""
    estimator, stack = fits._template, fits._stack
    assert stack is not None
    settings, table = estimator._settings(), grouping.table
    given = _shared_start(estimator, settings, table.n_features)
    start = given.whole(settings.family)
    batches = _batches(grouping, settings, given)
    failures: dict[int, str] = {}
    alone = np.ones(len(grouping.keys), bool)

    def together(batch: np.ndarray) -> None:
        problem = Problem(Engine(grouping.together(batch, max(threads // len(batches), 1))))
        try:
            if start is None:
                found = fit_by_search(problem, settings, np.random.default_rng([seed, batch[0]]))
            else:
                found = finish(
                    problem, settings, start.select(np.zeros(len(batch), np.intp)), given
                )
            found.run.mixture.densities()
        except ValueError:
            return  # alone, each group shows whether it was the cause
        stack.put_many(batch, found)
        alone[batch] = False

    def apart(group: int) -> None:
        own = copy.copy(estimator)
        own.random_state = (seed + group) % 2**32
        try:
            rows = Engine(grouping.alone(group, inner_threads))
            stack.put(group, own._solve(rows, settings, given).fit)
        except ValueError as error:
            failures[group] = str(error)

    run_tasks(together, batches, threads)
    left = np.flatnonzero(alone)
    # Small fits hold the GIL, so threads would only contend for it.
    is_large = grouping.sizes[left] > _MOST_ROWS
    inner_threads = max(threads // max(int(is_large.sum()), 1), 1)
    run_tasks(apart, left[is_large].tolist(), threads)
    for group in left[~is_large].tolist():
        apart(group)
    return failures


def _fit_others(fits: GroupFits, grouping: Grouping, seed: int, threads: int) -> dict[int, str]:
    failures, params = {}, fits._template.get_params()
    warm = {"warm_start": True} if "warm_start" in params else {}
    for group in range(len(grouping.keys)):
        own = copy.copy(fits._template).set_params(random_state=(seed + group) % 2**32, **warm)
        try:
            own.fit(grouping.alone(group, threads))
        except ValueError as error:
            failures[group] = str(error)
        else:
            fits._estimators[group] = own.set_params(**params)
    return failures


def _warn_about(fits: GroupFits) -> None:
    found = {"could not be fitted (see .failures)": list(fits.failures)}
    if (stack := fits._stack) is not None:
        places = fits._places.items()
        stuck = ~stack.converged & (stack.n_iter > 0)
        found["did not converge"] = [key for key, place in places if stuck[place]]
        found["have degenerate components"] = [key for key, at in places if at in stack.degenerate]
    parts = [f"{len(keys):,} {what}, such as {keys[0]!r}" for what, keys in found.items() if keys]
    if parts:
        total = len(fits) + len(fits.failures)
        warnings.warn(f"Of {total:,} groups, {'; '.join(parts)}.", GroupFitWarning, stacklevel=3)


def fit_groups(estimator: Any, X: Any, groups: Any, sample_weight: Any = None) -> GroupFits:
    """Fit one copy of ``estimator`` to each group of the rows of X, which is in memory.

    ``groups`` is each row's key, or the name of the column that holds it; several names make a
    tuple. A fitted mixture is the start for every group, so components line up. A group that
    cannot be fitted is reported in the result's ``failures``, and does not stop the rest.
    """
    if not isinstance(estimator, Estimator):
        raise TypeError(f"Expected one of fastgmm's estimators, not {type(estimator).__name__}.")
    quiet = {"verbose": 0, "callback": None, "checkpoint": None}
    template = copy.deepcopy(
        copy.copy(estimator).set_params(
            **{name: value for name, value in quiet.items() if name in estimator.get_params()}
        )
    )
    request = estimator._request(sample_weight)
    if checks.device(estimator.device) != "cpu":
        raise ValueError("fit_groups needs an estimator with device='cpu'.")
    is_start = estimator.__sklearn_is_fitted__() and "warm_start" in estimator.get_params()
    if is_start:
        request = request._replace(names=estimator._names(), n_features=estimator.n_features_in_)
        request = request._replace(columns=estimator._columns)
    grouping = Grouping.open(X, groups, request)
    table: Table = grouping.table
    if is_start:
        match_columns(type(estimator).__name__, table, estimator._names(), estimator.n_features_in_)
    seed = int(checks.generator(estimator.random_state).integers(2**32))
    stack, settings = (
        None,
        estimator._settings() if "warm_start" in estimator.get_params() else None,
    )
    if settings is not None and isinstance(estimator, GaussianMixture):
        checks.fits_in_memory(settings.family, settings.n_components, table.n_features)
        stack = Stack(settings, len(grouping.keys), table.n_features)
    fits = GroupFits(template, grouping, stack)
    failures = (_fit_mixtures if stack else _fit_others)(fits, grouping, seed, table.threads())
    for group in sorted(failures):
        fits.failures[grouping.keys[group]] = failures[group]
        del fits._places[grouping.keys[group]]
    _warn_about(fits)
    return fits
