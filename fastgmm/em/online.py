"""Going on from a fitted model, whose own rows are gone: one exact step, and MAP adaptation."""

import math
from collections.abc import Collection

import numpy as np

from fastgmm.em.fit import Fit, Fits
from fastgmm.em.loop import Run
from fastgmm.em.settings import Settings
from fastgmm.engine.engine import Engine
from fastgmm.kernels.cpu.convergence import GAIN
from fastgmm.models.floor import Floor
from fastgmm.models.statistics import Statistics
from fastgmm.models.update import Relevance


def floor_of(fit: Fit, statistics: Statistics) -> Floor:
    """Return the floor that a model was fitted under. Without one, take it from statistics."""
    floor = Floor.without_rows(statistics, fit.reg_covar)
    return floor._replace(least=np.asarray(fit.floors)) if np.any(fit.floors) else floor


def take_step(fit: Fit, statistics: Statistics, settings: Settings, dtype: np.dtype) -> Fit:
    """Return the fit after one exact EM step, from statistics that were taken under it."""
    update, total = settings.update(floor_of(fit, statistics)), float(statistics.counts.sum())
    mixture, objectives, _, _ = update(statistics, fit.mixture)
    history = [*fit.history, float(objectives[0]) / total]
    rule = settings.stopping_rule(len(fit.reg_covar), total / statistics.row_weight)
    *_, earlier, last = -math.inf, -math.inf, *fit.history
    states = rule.begin(1, total, last)
    states[:, GAIN] = abs(last - earlier) if earlier > -math.inf else math.inf
    models = mixture, mixture, mixture  # which without momentum are not touched
    running = rule._replace(accelerate=False).judge(
        states, objectives, len(history), dtype, *models
    )
    figures = np.array(history[-1:]), np.array([not running]), np.array([len(history)])
    run = Run(mixture, statistics, *figures, history)
    return Fits.of(run, update).one()._replace(total_weight=total)


def adapt(
    fit: Fit, rows: Engine, settings: Settings, relevance: float, parts: Collection[str]
) -> Fit:
    """Return the MAP adaptation of some parts of a model."""
    model = fit.mixture
    statistics = rows.e_step(model.densities())
    if not rows.source.n_weighted:
        return fit
    floor = floor_of(fit, model.as_statistics(model.weights, 1.0))
    update = settings._replace(prior=Relevance(model, relevance)).update(floor)
    frozen = tuple(name for name in model.parameter_names if name not in parts)
    mixture, _, floors, _ = update._replace(frozen=frozen)(statistics, model)
    reg_covar = floor.variances[0] if update.floor else np.full_like(fit.reg_covar, update.ridge)
    if "covariances" in frozen:
        return Fit(mixture, reg_covar, [], floors=fit.floors, shrinkage=fit.shrinkage)
    return Fit(mixture, reg_covar, [], floors=0.0 if floors is None else floors[0])
