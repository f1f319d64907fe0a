"""`GroupFits`: what `fit_groups` returns."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastgmm.data.grouping import Grouping
from fastgmm.estimators.base import feature_names
from fastgmm.fitting.finishing import Fit
from fastgmm.fitting.many import Fits
from fastgmm.fitting.settings import Settings
from fastgmm.model.mixture import Mixture


class Stack:
    """The parameters of G fits of one `GaussianMixture`."""

    def __init__(self, settings: Settings, n_groups: int, d: int) -> None:
        family, k = settings.family, settings.n_components
        shapes = (k,), (k, d), family.shape(k, d)
        self.mixture = Mixture(family, *(np.full((n_groups, *shape), np.nan) for shape in shapes))
        self.floors, self.likelihoods = np.zeros((n_groups, d)), np.full(n_groups, -np.inf)
        self.n_iter, self.converged = np.zeros(n_groups, np.intp), np.zeros(n_groups, bool)
        self.degenerate: dict[int, dict[int, str]] = {}

    def put_many(self, groups: np.ndarray, fits: Fits) -> None:
        """Take the sound fits of a batch."""
        own = *self.mixture.arrays, self.likelihoods, self.floors, self.n_iter, self.converged
        for target, values in zip(own, fits.arrays, strict=False):
            target[groups[fits.sound]] = values[fits.sound]

    def put(self, group: int, fit: Fit) -> None:
        """Take the fit of one group."""
        for target, values in zip(self.mixture.arrays, fit.mixture.arrays, strict=True):
            target[group] = values[0]
        self.floors[group], self.n_iter[group] = fit.floor, len(fit.history)
        self.likelihoods[group] = fit.history[-1] if fit.history else -np.inf
        self.converged[group] = fit.converged
        if fit.degenerate:
            self.degenerate[group] = fit.degenerate

    def get(self, group: int) -> Fit:
        """Return a copy of one fit, with only the last of its history."""
        mixture, floor = self.mixture.select(np.array([group])), self.floors[group].copy()
        record = [float(self.likelihoods[group])], bool(self.converged[group])
        degenerate = dict(self.degenerate.get(group, {}))
        return Fit(mixture, mixture.densities().factors, floor, *record, degenerate)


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
        n_iter = int(self._stack.n_iter[place])
        return copy.copy(self._template)._keep(fit, self._dtype, self._names, n_iter_=n_iter)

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
        family, _, means, matrices = self._stacked()
        n_groups, k, d = means.shape
        kept = matrices[:, :, 0] if family.isotropic else matrices
        return kept.reshape(n_groups, *family.public_shape(k, d))
