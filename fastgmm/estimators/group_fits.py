"""`GroupFits`: what `fit_groups` returns."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastgmm.data.grouping import Grouping
from fastgmm.em.fit import Fit, Fits
from fastgmm.em.settings import Settings
from fastgmm.estimators.columns import feature_names
from fastgmm.models.mixture import Mixture


class Stack:
    """The parameters of G fits of one `GaussianMixture`."""

    def __init__(self, settings: Settings, n_groups: int, d: int) -> None:
        family, k = settings.family, settings.n_components
        shapes = (k,), (k, d), family.form.shape(k, d)
        self.mixture = family(*(np.full((n_groups, *shape), np.nan) for shape in shapes))
        self.reg_covar, self.likelihoods = np.zeros((n_groups, d)), np.full(n_groups, -np.inf)
        self.floors, self.shrinkage = np.zeros((n_groups, k, d)), np.zeros((n_groups, k))
        self.n_iter, self.converged = np.zeros(n_groups, np.intp), np.zeros(n_groups, bool)
        self.degenerate: dict[int, Any] = {}

    def put_many(self, groups: np.ndarray, fits: Fits) -> None:
        """Take the fits of a batch."""
        run = fits.run
        self.mixture.put(groups, run.mixture)
        self.reg_covar[groups], self.likelihoods[groups] = fits.reg_covar, run.likelihoods
        self.n_iter[groups], self.converged[groups] = run.n_iter, run.converged
        self.floors[groups] = 0 if fits.floors is None else fits.floors
        self.shrinkage[groups] = 0 if fits.shrinkage is None else fits.shrinkage
        self.degenerate |= {
            g: own for g, own in zip(groups.tolist(), fits.degenerate, strict=True) if own
        }

    def put(self, group: int, fit: Fit) -> None:
        """Take the fit of one group."""
        self.mixture.put(np.array([group]), fit.mixture)
        self.reg_covar[group], self.likelihoods[group] = fit.reg_covar, [-np.inf, *fit.history][-1]
        self.n_iter[group], self.converged[group] = len(fit.history), fit.converged
        self.floors[group], self.shrinkage[group] = fit.floors, fit.shrinkage
        if fit.degenerate:
            self.degenerate[group] = fit.degenerate

    def get(self, group: int) -> Fit:
        """Return a copy of one fit, with only the last of its history."""
        mixture, reg_covar = self.mixture.select(np.array([group])), self.reg_covar[group].copy()
        record = [float(self.likelihoods[group])], bool(self.converged[group])
        bounds = self.floors[group], self.shrinkage[group]
        return Fit(mixture, reg_covar, *record, self.degenerate.get(group, {}), *bounds)


class GroupFits(Mapping[Any, Any]):
    """A read-only mapping from each group's key to its fitted estimator, in order of appearance.

    Attributes
    ----------
    failures : dict
        The reason for each group that could not be fitted. Those are not in the mapping.
    weights_, means_, covariances_ : arrays
        For a `GaussianMixture`, all groups' parameters in the mapping's order, on a first axis.
    """

    def __init__(self, estimator: Any, grouping: Grouping, stack: Stack | None) -> None:
        self._template, self._stack, self._totals = estimator, stack, grouping.totals
        self._dtype, self._names = grouping.table.dtype, feature_names(grouping.table)
        self._columns = grouping.table.columns
        self._places = {key: place for place, key in enumerate(grouping.keys)}
        self._estimators: dict[int, Any] = {}  # of the other classes, whose shapes may differ
        self.failures: dict[Any, str] = {}

    def __getitem__(self, key: Any) -> Any:
        """Return the group's estimator."""
        if key in self.failures:
            raise KeyError(f"Group {key!r} could not be fitted: {self.failures[key]}")
        place = self._places[key]
        if self._stack is None:
            return self._estimators[place]
        fit = self._stack.get(place)._replace(total_weight=float(self._totals[place]))
        more = {"n_iter_": int(self._stack.n_iter[place]), "_columns": self._columns}
        return copy.copy(self._template)._keep(fit, self._dtype, self._names, **more)

    def __contains__(self, key: object) -> bool:
        """Say whether the group was fitted, without building its estimator."""
        return key in self._places

    def __iter__(self) -> Iterator[Any]:
        """Yield the keys of the fitted groups."""
        return iter(self._places)

    def __len__(self) -> int:
        """Count the fitted groups."""
        return len(self._places)

    def __repr__(self) -> str:
        """Count the groups."""
        return f"<GroupFits: {len(self):,} fitted, {len(self.failures):,} failed>"

    def _stacked(self) -> Mixture:
        if self._stack is None:
            raise AttributeError("Only the fits of a GaussianMixture are stacked.")
        return self._stack.mixture.select(np.fromiter(self._places.values(), np.intp))

    @property
    def weights_(self) -> np.ndarray:
        """(G, K)."""
        return self._stacked().weights

    @property
    def means_(self) -> np.ndarray:
        """(G, K, D)."""
        return self._stacked().means

    @property
    def covariances_(self) -> np.ndarray:
        """(G, ...), with each group's shaped as the estimator's are."""
        stacked = self._stacked()
        return stacked.form.to_public(stacked.covariances, stacked.n_components)
