"""Fitting a stream that is seen once: the model is the best K components for its summary."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgmm.data.batch import WEIGHTS
from fastgmm.data.profile import Profile, profile
from fastgmm.em.fit import Fit, finish
from fastgmm.em.settings import Problem, Settings
from fastgmm.engine.engine import Engine
from fastgmm.models.families import unconstrained
from fastgmm.models.floor import Floor
from fastgmm.models.forms import diagonals
from fastgmm.models.mixture import Mixture
from fastgmm.models.statistics import Statistics
from fastgmm.models.update import PastRows, Update
from fastgmm.search import constants as c
from fastgmm.search.sample import Sample
from fastgmm.search.search import Search
from fastgmm.search.summary import absorb, representatives


def aligned(mixture: Mixture, reference: Mixture) -> Mixture:
    """Number one model's components as the nearest of another's."""
    from scipy.optimize import linear_sum_assignment

    variances = mixture.variances[0] + reference.weights[0] @ reference.variances[0]
    gaps = [(np.square(mixture.means[0] - mean) / variances).sum(1) for mean in reference.means[0]]
    return mixture.pick(linear_sum_assignment(np.log1p(np.minimum(gaps, 1e300)))[1][None])


class Stream(NamedTuple):
    """All that is known of a stream's rows, beside the model."""

    summary: Statistics
    floors: np.ndarray  # (D,)
    profiled: int  # the rows of the largest batch that those were taken from
    searched: float  # the total weight at the last search

    @classmethod
    def behind(cls, fit: Fit, total_weight: float, ridge: float) -> "Stream":
        """Return the stream that a fitted model stands for."""
        mixture = fit.mixture.relax(unconstrained(type(fit.mixture)))
        summary = mixture.as_statistics(total_weight * mixture.weights, 1.0)
        floors = Floor.without_rows(summary, 0.0 if ridge else fit.reg_covar).variances[0]
        ridge = min(ridge, mixture.variances.min())
        return cls(summary.widened(-ridge), floors, c.FIRST_ROWS, total_weight)

    @classmethod
    def of(cls, rows: Engine, settings: Settings, rng: np.random.Generator) -> "Stream":
        """Return the stream of a first batch."""
        floors, source = profile(rows.source).floors[0], rows.source
        summary, _ = absorb(None, rows, *_summarising(settings, floors, source.marginalize), rng)
        return cls(summary, floors, source.n_weighted, source.total_weight)

    @property
    def total_weight(self) -> float:
        """The weight of the rows so far."""
        return float(self.summary.counts.sum())

    def _reprofiled(self, rows: Engine) -> "Stream":
        """Take the floors of a far larger batch, and of columns that were constant until now."""
        n, was_constant = rows.source.n_weighted, self.summary.joined().typical_variances()[0] == 0
        is_telling = was_constant | (n > 2 * self.profiled)
        if not is_telling.any():
            return self
        found = profile(rows.source)
        floors = np.where(is_telling & (found.lengths[0] > 1), found.floors[0], self.floors)
        return self._replace(floors=floors, profiled=n if is_telling.all() else self.profiled)

    def advance(
        self,
        fit: Fit,
        rows: Engine,
        settings: Settings,
        make_rng: Callable[[], np.random.Generator],
    ) -> tuple["Stream", Fit]:
        """Take one batch."""
        source, model = rows.source, fit.mixture
        statistics = rows.e_step(model.densities())
        if not source.n_weighted:
            return self, fit
        stream, rng = self._reprofiled(rows), make_rng()
        size, update = _summarising(settings, stream.floors, source.marginalize)
        summary, is_new = absorb(stream.summary, rows, size, update, rng)
        stream = stream._replace(summary=summary)
        assert update.floor is not None
        if size == 1:
            exact = settings.update(update.floor)(summary._replace(form=model.form), model)
            fit = fit._replace(mixture=exact.mixture)
        elif is_new or stream.total_weight >= c.SEARCH_GROWTH * stream.searched:
            fit = _fit_summary(summary, model, rows, settings, update, rng)
            stream = stream._replace(searched=stream.total_weight)
        else:
            # Stepwise EM (Cappé and Moulines, 2009) keeps the model up to date between searches.
            past = model.as_statistics(self.total_weight * model.weights, statistics.row_weight)
            step = settings._replace(prior=PastRows(past)).update(update.floor)
            fit = fit._replace(mixture=step(statistics, model).mixture)
        history = [float(statistics.log_likelihood[0]) / source.total_weight]
        return stream, fit._replace(history=history, converged=False)


def _summarising(settings: Settings, floors: np.ndarray, has_missing: bool) -> tuple[int, Update]:
    """Return the size of a summary, and its update. One component is its own summary."""
    k, floor = settings.n_components, Floor.of(Profile.of_floors(floors[None]), has_missing)
    size = 1 if k == 1 else c.SUMMARY_SIZE[0] * k + c.SUMMARY_SIZE[1]
    return size, Update(unconstrained(settings.family), shrinks=True, floor=floor)


def _fit_summary(
    summary: Statistics,
    model: Mixture,
    like: Engine,
    settings: Settings,
    update: Update,
    rng: np.random.Generator,
) -> Fit:
    """Search on rows that stand for the summary, with the model so far as one of the starts."""
    assert update.floor is not None
    floor, (values, weights) = update.floor, representatives(summary, rng)
    problem = Problem(like.on(like.source.with_rows(values, {WEIGHTS: weights})))
    # A component could sit on a few of these rows, so none may be far narrower than the summary's.
    parts = update(summary).mixture
    narrowest = diagonals(parts.form.gram(parts.densities().factors))[0].max(axis=0) ** -1
    floors = np.maximum(floor.variances, narrowest / (2 * values.shape[1]))
    problem.floor = floor._replace(profile=Profile.of_floors(floors))
    found = Search(problem, settings, rng, Sample(problem, len(values), rng), screening=True)
    found.offer(model)
    found.start()
    found.improve()
    problem.floor = floor
    settings = settings._replace(
        max_iter=min(max(settings.max_iter, 1), c.LONG_RUN), automatic=True
    )
    return finish(problem, settings, aligned(found.best.relax(settings.family), model)).one()
