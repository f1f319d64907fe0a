"""Blending new rows into a model: MAP adaptation, and stepwise EM for streams."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from fastgmm.data.passes import accumulate
from fastgmm.data.source import Source
from fastgmm.data.table import Table
from fastgmm.fitting.degeneracy import AMPLE_ROWS, diagnose, inspect
from fastgmm.fitting.finishing import Fit, continued_scales
from fastgmm.fitting.samples import rows_to_settle
from fastgmm.fitting.settings import Settings
from fastgmm.model.mixture import Mixture, Ridge, estimate
from fastgmm.model.statistics import Statistics

# The t-th row counts as t to this power, since earlier rows were shared out by a poorer model.
_FORGETTING = 3.0
_STEPS_PER_DOUBLING, _MOST_STEPS = 10, 20  # a batch that is large beside the past is iterated on


def blend(prior: Mixture, counts: np.ndarray, new: Statistics, ridge: Ridge) -> Statistics:
    """Return the statistics of new rows and of ``counts`` rows from each prior component.

    They need no further ridge: the prior has its own, and the new rows are given theirs here.
    """
    own = estimate(new, ridge, prior).as_statistics(new.counts, new.row_weight)
    return prior.as_statistics(counts, new.row_weight).merge(own)


def adapt(
    fit: Fit, batch: Source, settings: Settings, relevance: float, parts: Collection[str]
) -> Fit:
    """Return the MAP adaptation of some parts of a model (Reynolds, Quatieri and Dunn, 2000)."""
    prior = fit.mixture
    new = accumulate(batch, prior.densities())
    if not batch.n_weighted:
        return fit
    so_far = prior.as_statistics(AMPLE_ROWS / prior.weights.max() * prior.weights, 1.0)
    ridge = continued_scales(settings, fit.floor, so_far, batch.dtype).ridge
    total = blend(prior, np.full(new.counts.shape, relevance), new, ridge)
    if "means" not in parts:
        total = total.about(prior.means)
    moved = estimate(total, Ridge(np.zeros(batch.n_features)), prior)
    trust = new.counts / np.maximum(new.counts + relevance, 1e-300)
    weights = trust * new.counts / new.counts.sum() + (1 - trust) * prior.weights
    moved = moved._replace(weights=weights / weights.sum())
    mixture = prior._replace(**{part: getattr(moved, part) for part in parts})
    return Fit(mixture, mixture.densities().factors, ridge.floor, [], False, {})


def _step(fit: Fit, seen: float, batch: Source, settings: Settings) -> Fit:
    """Return the fit after one batch of stepwise EM (Cappé and Moulines, 2009)."""
    past, mixture = fit.mixture, fit.mixture
    statistics = accumulate(batch, past.densities())
    if not batch.n_weighted:
        return fit
    likelihood = float(statistics.log_likelihood[0]) / batch.total_weight
    growth = math.log1p(batch.total_weight / seen)
    if past.weights.size == 1 and not batch.marginalize:
        kept, steps = seen, 1  # nothing was shared out, so the fit can be exact
    else:
        kept = batch.total_weight / math.expm1(min((1 + _FORGETTING) * growth, 700))
        steps = min(math.ceil(_STEPS_PER_DOUBLING * growth / math.log(2)), _MOST_STEPS)
    so_far = past.as_statistics(seen * past.weights, batch.row_weight)
    scales = continued_scales(settings, fit.floor, so_far, batch.dtype)
    for step in range(max(steps, 1)):
        statistics = accumulate(batch, mixture.densities()) if step else statistics
        total = blend(past, kept * past.weights, statistics, scales.ridge)
        mixture = estimate(total, Ridge(np.zeros(batch.n_features)), past)
    degenerate = fit.degenerate
    if degenerate:  # new rows can mend a component
        found = diagnose(total, inspect(total.less(scales.ridge.floor), scales))
        degenerate = {k: found[k] for k in degenerate if k in found}
    factors = mixture.densities().factors
    return Fit(mixture, factors, scales.ridge.floor, [likelihood], False, degenerate)


def _lined_up(fit: Fit, before: Mixture) -> Fit:
    """Number a new fit's components as the nearest of those before it."""
    from scipy.optimize import linear_sum_assignment

    mixture = fit.mixture
    assert fit.scales is not None
    scale = np.sqrt(fit.scales.variances)
    gaps = [np.square((mixture.means[0] - mean) / scale).sum(axis=1) for mean in before.means[0]]
    _, order = linear_sum_assignment(np.log1p(np.minimum(gaps, 1e300)))
    mixture, places = mixture.reordered(order), order.argsort()
    degenerate = {int(places[k]): reason for k, reason in fit.degenerate.items()}
    return fit._replace(mixture=mixture, factors=mixture.densities().factors, degenerate=degenerate)


class Opening(NamedTuple):
    """The first rows of a stream, which are held until there are enough to find the optimum.

    A search on one small batch would settle the model for good, on too little evidence.
    """

    rows: tuple[np.ndarray, ...] = ()
    weights: tuple[np.ndarray, ...] = ()
    size: int = 0
    searched: int = 0  # how many there were at the last search

    def including(self, batch: Table) -> "Opening":
        """Return the opening with a copy of one more batch."""
        weights = (
            np.ones(batch.n_rows) if batch.weights is None else batch.weights.take(slice(None))
        )
        rows = np.array(batch.read(0, batch.n_rows, batch.dtype))
        held = (*self.rows, rows), (*self.weights, weights.copy())
        return Opening(*held, self.size + batch.n_rows, self.searched)


class Stepwise(NamedTuple):
    """All that is known of a stream so far."""

    fit: Fit | None
    seen: float  # the total weight
    opening: Opening | None

    def advance(
        self, batch: Source, settings: Settings, fit_anew: Callable[[Source], Fit]
    ) -> "Stepwise":
        """Take one batch. ``fit_anew`` makes an ordinary fit."""
        fit, opening = self.fit, self.opening
        if opening is not None:
            enough = rows_to_settle(batch, settings.family, settings.n_components)
            if fit is None and batch.n_weighted >= enough:
                return Stepwise(fit_anew(batch), batch.total_weight, None)
            # Of a batch that is larger than the opening needs, a sample stands for all its rows.
            picked = batch.draw(enough, np.random.default_rng(0))
            weights = np.ones(len(picked.rows)) if picked.weights is None else picked.weights
            is_whole = batch.n_weighted <= enough
            weights = weights if is_whole else weights * (batch.total_weight / weights.sum())
            opening = opening.including(batch.with_rows(picked.rows, weights))
            is_over = opening.size >= enough or not is_whole
            if is_over or opening.size >= max(2 * opening.searched, settings.n_components, 2):
                rows, weights = np.concatenate(opening.rows), np.concatenate(opening.weights)
                new = fit_anew(batch.with_rows(rows, None if (weights == 1).all() else weights))
                fit = new if fit is None or new.scales is None else _lined_up(new, fit.mixture)
                opening = None if is_over else Opening((rows,), (weights,), len(rows), len(rows))
                if is_whole:
                    return Stepwise(fit, self.seen + batch.total_weight, opening)
        if fit is not None:
            fit = _step(fit, self.seen, batch, settings)
        return Stepwise(fit, self.seen + batch.total_weight, opening)
