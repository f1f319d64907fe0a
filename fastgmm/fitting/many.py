"""The automatic solver on many small groups at once.

A small fit is nearly all Python overhead, so here each stage of `search.py` and `finishing.py`
takes a whole batch of groups. That covers groups that behave. One that shows any sign of
degeneracy is handed back, to be fitted alone under the full rules.
"""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.data.groups import Groups
from fastgmm.data.passes import accumulate
from fastgmm.fitting import moves, starts
from fastgmm.fitting.correlation import apt_families, whitened_starts
from fastgmm.fitting.degeneracy import inspect, thin_directions
from fastgmm.fitting.em import Pace, Run, run_each
from fastgmm.fitting.finishing import final_pace, revised
from fastgmm.fitting.scales import (
    Scales,
    no_finer_than_rounding,
    overall_spread,
    rounding_variances,
    within_each,
)
from fastgmm.fitting.settings import Settings
from fastgmm.kernels.cpu.estimation import STARVED
from fastgmm.model.families import DIAG
from fastgmm.model.mixture import Mixture, Ridge, estimate
from fastgmm.model.statistics import Statistics

_STARTS, _WHITENED_STARTS = 3, 4
_RACE_ITERATIONS, _BREATH_ITERATIONS, _BRIEF_ITERATIONS = 12, 8, 3
_NEGLIGIBLE_NATS = 0.01  # per parameter


class Fits(NamedTuple):
    """One model for each of G groups."""

    run: Run
    floors: np.ndarray  # (G, D)
    n_iter: np.ndarray
    converged: np.ndarray
    sound: np.ndarray  # whether the fit stands

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """The parameters, likelihoods, floors and outcomes."""
        return *self.run.mixture.arrays, self.run.likelihoods, *self[1:]


def _troubled(statistics: Statistics, scales: Scales) -> np.ndarray:
    """Say which models have a component that is starved, or may have collapsed."""
    thin, _ = thin_directions(statistics, inspect(statistics, scales), scales)
    starved = statistics.counts <= STARVED * statistics.row_weight
    return np.any(thin.any(axis=2) | starved, axis=1)


def _some(scales: Scales, groups: np.ndarray) -> Scales:
    return Scales(
        scales.variances[groups], Ridge(scales.ridge.floor[groups], scales.ridge.relative)
    )


class _Search:
    """The best model so far for each group, in units of the group's own spread."""

    def __init__(self, groups: Groups, settings: Settings, rng: np.random.Generator) -> None:
        self._family, self._k, self._rng = settings.family, settings.n_components, rng
        points, self._weights = groups.stacked()
        n_groups, count, d = points.shape
        # Side by side, the groups' columns are those of one wide table.
        wide = groups.with_rows(points.swapaxes(0, 1).reshape(count, -1), None)
        spread = overall_spread(wide, uniform=False).reshape(n_groups, 1, d)
        rounding = rounding_variances(wide, 1, uniform=False).reshape(n_groups, d)
        if self._family.isotropic:
            spread[...] = np.sqrt(np.square(spread).mean(axis=2, keepdims=True))
            rounding[...] = rounding.min(axis=1, keepdims=True)
        spread = no_finer_than_rounding(spread, rounding[:, None])
        self._centre, self._spread = (
            np.median(points[:, :: -(-count // 7)], axis=1)[:, None],
            spread,
        )
        self._least_floor = np.maximum(rounding, settings.reg_covar or 0) / np.square(spread[:, 0])
        self._points, self._unit = (points - self._centre) / spread, np.ones(d)
        centres, spreads = (a[:, 0].repeat(groups.sizes, axis=0) for a in (self._centre, spread))
        self._groups = groups.with_values((groups.rows - centres) / spreads)
        self._negligible = _NEGLIGIBLE_NATS * self._family.n_parameters(self._k, d) / groups.sizes

    def race(self) -> np.ndarray:
        """Race k-means partitions, and say in which groups they did not all agree."""
        n_groups = len(self._points)
        owners = np.arange(n_groups).repeat(_STARTS)
        chosen = starts.choose_spread(self._points, self._weights, self._k, _STARTS, self._rng)
        means = self._points[owners[:, None], chosen]
        means[::_STARTS] = starts.kmeans(self._groups, means[::_STARTS].copy(), self._unit, 3, 0)
        statistics = starts.partition(self._groups.select(owners), self._family, means, self._unit)
        firsts = statistics.select(np.arange(n_groups) * _STARTS)
        self._scales = within_each(firsts, self._groups.dtype).at_least(self._least_floor)
        candidates = estimate(statistics, _some(self._scales, owners).ridge)
        mixture, scores = self._compete(candidates, owners, _RACE_ITERATIONS)
        scores = scores.reshape(n_groups, _STARTS)
        self._best = mixture.select(np.arange(n_groups) * _STARTS + scores.argmax(axis=1))
        self._scores = scores.max(axis=1)
        if not self._family.diagonal and self._k > 1:
            self._race_whitened(firsts)
        return ~(scores.min(axis=1) > self._scores - self._negligible)

    def _race_whitened(self, partitions: Statistics) -> None:
        """Race more starts, as tied models, in the groups whose columns are correlated."""
        families = apt_families(partitions, self._scales.ridge)
        if not len(groups := np.flatnonzero([family is not DIAG for family in families])):
            return
        owners = groups.repeat(_WHITENED_STARTS)
        ridge = _some(self._scales, owners).ridge
        weights = None if self._weights is None else self._weights[groups]
        chosen = starts.choose_spread(
            self._points[groups], weights, self._k, _WHITENED_STARTS, self._rng
        )
        seeds, rows = self._points[owners[:, None], chosen], self._groups.select(owners)
        if (tied := whitened_starts(rows, partitions.select(owners), seeds, ridge)) is not None:
            tied, scores = self._compete(tied, owners, _RACE_ITERATIONS)
            leaders = scores.reshape(len(groups), -1).argmax(axis=1) + np.arange(
                0, len(owners), _WHITENED_STARTS
            )
            self._offer(tied.select(leaders).relax(self._family), groups, _RACE_ITERATIONS)

    def _offer(self, start: Mixture, owners: np.ndarray, max_iter: int) -> np.ndarray:
        """Run EM from one start for each of some groups, and return those that keep the result."""
        mixture, scores = self._compete(start, owners, max_iter)
        gained = scores > self._scores[owners] + self._negligible[owners]
        owners = owners[gained]
        self._scores[owners] = scores[gained]
        for target, own in zip(self._best.arrays, mixture.arrays, strict=True):
            target[owners] = own[gained]
        return owners

    def breathe(self, unsettled: np.ndarray) -> None:
        """Split every component and merge again, for as long as a group gains by it."""
        k, owners = self._k, np.flatnonzero(unsettled)
        for _ in range(k.bit_length()):
            if not len(owners):
                return
            parents = np.tile(np.arange(k), (len(owners), 1))
            larger = moves.split(self._best.select(owners), parents, self._unit, self._rng)
            larger, _ = self._compete(larger, owners, _BREATH_ITERATIONS, patience=k)
            merged = moves.merge(larger, k, self._unit, self._groups)
            owners = self._offer(merged, owners, _BREATH_ITERATIONS)

    def _compete(
        self, start: Mixture, owners: np.ndarray, max_iter: int, patience: int = 1
    ) -> tuple[Mixture, np.ndarray]:
        scales, pace = (
            _some(self._scales, owners),
            Pace(max_iter, self._negligible[owners] / patience),
        )
        run, _, _ = run_each(self._groups.select(owners), start, scales.ridge, pace)
        return run.mixture, np.where(_troubled(run.statistics, scales), -math.inf, run.likelihoods)

    def handover(self) -> tuple[Mixture, np.ndarray]:
        """Return the best models in the rows' own units, and which of them were never troubled."""
        weights, means, covariances = self._best.arrays
        covariances = covariances * self._family.outer(self._spread)
        mixture = Mixture(self._family, weights, means * self._spread + self._centre, covariances)
        return mixture, self._scores > -math.inf


def _finish(groups: Groups, settings: Settings, start: Mixture) -> Fits:
    """Fix each group's floor, and run EM to the end."""
    first = accumulate(groups, start.densities())
    ridge = within_each(first, groups.dtype).ridge
    if settings.reg_covar is not None:
        ridge = Ridge(np.full_like(ridge.floor, settings.reg_covar))
    totals, one_row = groups.model_weights.tolist(), groups.row_weight
    paces = {
        total: final_pace(settings, start.n_parameters, total, one_row) for total in set(totals)
    }
    pace = paces[min(totals)]._replace(tolerance=np.array([paces[t].tolerance for t in totals]))
    run, n_iter, converged = run_each(groups, start, ridge, pace, first)
    scales = within_each(run.statistics, groups.dtype)
    sound = ~_troubled(run.statistics, scales)
    if settings.reg_covar is None:
        sound &= (revised(ridge.floor, scales.ridge).floor == ridge.floor).all(axis=1)
    return Fits(run, ridge.floor, n_iter, converged, sound)


def fit_many(
    groups: Groups, settings: Settings, start: Mixture | None, rng: np.random.Generator
) -> Fits:
    """Fit each group, from one ``start`` for all or else from a search."""
    if start is not None:
        return _finish(groups, settings, start.select(np.zeros(len(groups.sizes), np.intp)))
    search = _Search(groups, settings, rng)
    search.breathe(search.race() & (settings.n_components > 1))
    start, was_sound = search.handover()
    fits = _finish(groups, settings, start)
    # As in a single fit, a run that slid onto a few chance rows is stopped short of them.
    if len(slid := np.flatnonzero(was_sound & ~fits.sound & fits.converged)):
        brief = settings._replace(max_iter=min(_BRIEF_ITERATIONS, settings.max_iter))
        short = _finish(groups.select(slid), brief, start.select(slid))
        for target, own in zip(fits.arrays, short.arrays, strict=True):
            target[slid] = own
        fits.converged[slid] = True
    return fits._replace(sound=fits.sound & was_sound)
