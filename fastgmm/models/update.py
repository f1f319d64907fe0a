"""`Update`: the one route from statistics to the next model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgmm.kernels.cpu.estimation import STARVED
from fastgmm.models.densities import Densities
from fastgmm.models.floor import Floor
from fastgmm.models.mixture import Family, Mixture
from fastgmm.models.shrinkage import shrink, shrink_rare_columns
from fastgmm.models.statistics import NO_SCATTER, Statistics


class Prior:
    """What is believed before the rows are seen. This base believes nothing."""

    scatter = NO_SCATTER  # the least scatter, (D,), that it adds to each component

    def expected(self, densities: Densities) -> Densities:
        """Return the densities for the E-step, given a model's plain ones."""
        return densities

    def posterior(self, statistics: Statistics) -> Statistics:
        """Return statistics whose most likely model is the one wanted."""
        return statistics

    def conclude(self, mixture: Mixture, statistics: Statistics) -> tuple[Mixture, np.ndarray]:
        """Return that model with its final weights, and the (B,) totals that EM raises."""
        return mixture, statistics.log_likelihood


class PastRows(Prior):
    """Rows that were seen before, as their statistics."""

    def __init__(self, past: Statistics) -> None:
        self._past = past

    def posterior(self, statistics: Statistics) -> Statistics:
        """Return the statistics of the past rows and the present ones."""
        return self._past.merge(statistics)


class Relevance(PastRows):
    """MAP adaptation, in which a model counts as ``relevance`` rows of each of its components.

    See Reynolds, Quatieri and Dunn (2000).
    """

    def __init__(self, model: Mixture, relevance: float) -> None:
        super().__init__(model.as_statistics(np.full(model.weights.shape, relevance), 1.0))
        self._weights, self._relevance = model.weights, relevance

    def conclude(self, mixture: Mixture, statistics: Statistics) -> tuple[Mixture, np.ndarray]:
        """Move each weight as far as its component's mean has moved."""
        counts = statistics.counts
        trust = counts / np.maximum(counts + self._relevance, 1e-300)
        weights = trust * counts / counts.sum() + (1 - trust) * self._weights
        return mixture.replace(weights=weights / weights.sum()), statistics.log_likelihood


class Estimate(NamedTuple):
    """What an update gives."""

    mixture: Mixture
    objectives: np.ndarray  # (B,): the totals that EM raises
    floors: np.ndarray | None = None  # (B, C, D): the floor where it binds, and otherwise 0
    shrinkage: np.ndarray | None = None  # (B, C): the share of each covariance that is borrowed


class Update(NamedTuple):
    """An M-step, and all that modifies it. Its parts apply in the order of its fields."""

    family: Family
    ridge: float = 0.0  # added to the rows' variances, as scikit-learn's `reg_covar` is
    prior: Prior | None = None
    shrinks: bool = False  # which needs a floor
    starved: float = STARVED  # a component with no more rows keeps its mean and covariance
    floor: Floor | None = None
    frozen: tuple[str, ...] = ()  # parameters that keep their previous values
    # A further maximisation, given the models so far, the statistics and the previous models.
    then: Callable[..., Mixture] | None = None

    def select(self, models: np.ndarray) -> "Update":
        """Return the update of some of the models."""
        return self if self.floor is None else self._replace(floor=self.floor.select(models))

    def __call__(self, statistics: Statistics, previous: Mixture | None = None) -> Estimate:
        """Return the next models."""
        total, ridge, floors, shrinkage = statistics, self.ridge, None, None
        if self.prior is not None:  # whose own covariances take no ridge
            total, ridge = self.prior.posterior(total.widened(ridge) if ridge else total), 0.0
        if previous is not None and "means" in self.frozen:
            total = total.about(previous.means)
        if self.shrinks and self.floor is not None:
            total, shrinkage = shrink(total, self.floor.variances)
            if self.floor.seen is not None:
                total = shrink_rare_columns(total, self.floor.seen)
        mixture = self.family.m_step(total, previous, ridge, self.starved)
        if self.floor is not None:
            floors = self.floor.impose(mixture)
        objectives = statistics.log_likelihood
        if self.prior is not None:
            mixture, objectives = self.prior.conclude(mixture, statistics)
        if self.frozen:
            mixture = mixture.replace(**{n: getattr(previous, n).copy() for n in self.frozen})
        if self.then is not None:
            mixture = self.then(mixture, statistics, previous)
        return Estimate(mixture, objectives, floors, shrinkage)
