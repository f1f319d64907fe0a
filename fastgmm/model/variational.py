"""Variational Bayes with conjugate priors (Bishop, 2006, section 10.2), as scikit-learn has it.

The posterior follows from each component's count, mean and covariance. So it travels through the
EM loop as a `Mixture` whose weights are the shares of the rows, and the kernels see it as ordinary
densities with other log offsets.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln

from fastgmm.model.families import diagonals
from fastgmm.model.mixture import Densities, Mixture, Ridge, estimate
from fastgmm.model.rules import Rule
from fastgmm.model.statistics import Statistics


class Posterior(NamedTuple):
    """The posterior's parameters beside the means and covariances, each (B, K)."""

    concentrations: np.ndarray
    remainders: np.ndarray | None  # the sticks' second Beta parameters, in a Dirichlet process
    mean_precisions: np.ndarray
    freedoms: np.ndarray

    def weights(self) -> np.ndarray:
        """Return the expected mixing weights."""
        weights = self.concentrations
        if self.remainders is not None:
            totals = self.concentrations + self.remainders
            weights = weights / totals
            weights[:, 1:] *= np.cumprod(self.remainders / totals, axis=1)[:, :-1]
        return weights / weights.sum(axis=1, keepdims=True)

    def log_offsets(self, d: int) -> np.ndarray:
        """Return what each component adds to its normal log-density, in expectation."""
        if self.remainders is None:
            offsets = digamma(self.concentrations) - digamma(self.concentrations.sum(1)[:, None])
        else:
            totals = digamma(self.concentrations + self.remainders)
            offsets = digamma(self.concentrations) - totals
            offsets[:, 1:] += np.cumsum(digamma(self.remainders) - totals, axis=1)[:, :-1]
        log_scales = digamma((self.freedoms[..., None] - np.arange(d)) / 2).sum(axis=-1)
        return offsets + (log_scales - d * np.log(self.freedoms / 2) - d / self.mean_precisions) / 2

    def log_normalisers(self, factors: np.ndarray) -> np.ndarray:
        """Return the part of the lower bound, (B,), that is not the responsibilities' entropy."""
        d, freedoms = factors.shape[2], self.freedoms
        half_log_det = np.log(diagonals(factors)).sum(axis=-1) - d / 2 * np.log(freedoms)
        each = freedoms * (half_log_det + d / 2 * math.log(2)) - d / 2 * np.log(
            self.mean_precisions
        )
        each += gammaln((freedoms[..., None] - np.arange(d)) / 2).sum(axis=-1)
        if self.remainders is not None:
            return (each + betaln(self.concentrations, self.remainders)).sum(axis=1)
        return (each + gammaln(self.concentrations)).sum(1) - gammaln(self.concentrations.sum(1))


class Prior(NamedTuple):
    """A Dirichlet prior on the weights, and a normal-Wishart prior on each component."""

    is_process: bool
    concentration: float
    mean_precision: float
    mean: np.ndarray  # (D,)
    freedom: float
    covariance: np.ndarray  # (D, E)

    def posterior(self, counts: np.ndarray, shared: bool) -> Posterior:
        """Return the posterior after (B, K) counts of rows."""
        remainders = None
        if self.is_process:
            remainders = np.full_like(counts, self.concentration)
            remainders[:, :-1] += np.cumsum(counts[:, :0:-1], axis=1)[:, ::-1]
        seen = np.broadcast_to(counts.mean(1, keepdims=True), counts.shape) if shared else counts
        concentrations = counts + (1.0 if self.is_process else self.concentration)
        return Posterior(
            concentrations, remainders, self.mean_precision + counts, self.freedom + seen
        )

    def expect(self, densities: Densities, total_weight: float) -> Densities:
        """Turn densities whose weights are shares of the rows into the expected ones."""
        counts = total_weight * np.exp(densities.log_weights)
        posterior = self.posterior(counts, densities.family.shared)
        return densities._replace(log_weights=posterior.log_offsets(densities.means.shape[2]))


class Variational(Rule):
    """The variational update on rows of a given total weight.

    A numeric ridge is added to the rows' covariance, as in scikit-learn. An automatic one is added
    to the posterior's, so that it also holds for an empty component in a constant column.
    """

    def __init__(self, ridge: Ridge, prior: Prior, total_weight: float) -> None:
        super().__init__(ridge)
        self._prior, self._total_weight = prior, total_weight
        self.cushion = diagonals(prior.covariance).copy()

    def update(
        self, statistics: Statistics, previous: Mixture | None = None
    ) -> tuple[Mixture, np.ndarray]:
        """Return the next posteriors, and their lower bounds up to a constant."""
        prior, family, counts, ridge = self._prior, statistics.family, statistics.counts, self.ridge
        if not ridge.relative:
            statistics, ridge = statistics.less(-ridge.floor), Ridge(0 * ridge.floor)
        belief = Statistics.of_nothing(family, np.broadcast_to(prior.mean, statistics.means.shape))
        belief.counts[...] = prior.mean_precision
        total = belief.merge(statistics)
        posterior, sharing = (
            prior.posterior(counts, family.shared),
            counts.shape[1] ** family.shared,
        )
        scatters = prior.covariance + total.scatters / sharing
        total = total._replace(counts=posterior.freedoms / sharing, scatters=scatters)
        shares = np.maximum(counts / counts.sum(axis=1, keepdims=True), 1e-300)
        mixture = estimate(total, ridge)._replace(weights=shares)
        return mixture, statistics.entropy + posterior.log_normalisers(mixture.densities().factors)

    def adjust(self, densities: Densities) -> Densities:
        """Put the posterior's expectations in place of the log weights."""
        return self._prior.expect(densities, self._total_weight)
