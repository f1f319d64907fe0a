"""Variational Bayes with conjugate priors (Bishop, 2006, section 10.2), as scikit-learn has it.

The posterior follows from each component's count, mean and covariance. So it travels through the
EM loop as a `Mixture` whose weights are the shares of the rows, and the kernels see it as ordinary
densities with other log offsets.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln

from fastgmm.models.densities import Densities
from fastgmm.models.forms import Form, diagonals
from fastgmm.models.mixture import Mixture
from fastgmm.models.statistics import Statistics
from fastgmm.models.update import Prior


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


class Hyperparameters(NamedTuple):
    """A Dirichlet prior on the weights, and a normal-Wishart prior on each component."""

    is_process: bool
    concentration: float
    mean_precision: float
    mean: np.ndarray  # (D,)
    freedom: float
    covariance: np.ndarray  # (D, E)

    def posterior(self, counts: np.ndarray, form: Form) -> Posterior:
        """Return the posterior after (B, K) counts of rows."""
        remainders = None
        if self.is_process:
            remainders = np.full_like(counts, self.concentration)
            remainders[:, :-1] += np.cumsum(counts[:, :0:-1], axis=1)[:, ::-1]
        seen = (
            np.broadcast_to(counts.mean(1, keepdims=True), counts.shape) if form.shared else counts
        )
        concentrations = counts + (1.0 if self.is_process else self.concentration)
        return Posterior(
            concentrations, remainders, self.mean_precision + counts, self.freedom + seen
        )


class Conjugate(Prior):
    """The variational update under those priors, on rows of a given total weight."""

    def __init__(self, parameters: Hyperparameters, total_weight: float) -> None:
        self.parameters, self._total_weight = parameters, total_weight
        self.scatter = diagonals(parameters.covariance).copy()

    def expected(self, densities: Densities) -> Densities:
        """Put the posterior's expectations in place of the logarithms of the rows' shares."""
        counts = self._total_weight * np.exp(densities.log_weights)
        posterior = self.parameters.posterior(counts, densities.form)
        return densities._replace(log_weights=posterior.log_offsets(densities.means.shape[2]))

    def posterior(self, statistics: Statistics) -> Statistics:
        """Return statistics whose moments are the posterior's means and covariances."""
        prior, form, counts = self.parameters, statistics.form, statistics.counts
        belief = Statistics.of_nothing(form, np.broadcast_to(prior.mean, statistics.means.shape))
        belief.counts[...] = prior.mean_precision
        total, sharing = belief.merge(statistics), counts.shape[1] ** form.shared
        freedoms = prior.posterior(counts, form).freedoms
        scatters = prior.covariance + total.scatters / sharing
        return total._replace(counts=freedoms / sharing, scatters=scatters)

    def conclude(self, mixture: Mixture, statistics: Statistics) -> tuple[Mixture, np.ndarray]:
        """Return the posteriors with the rows' shares, and their lower bounds up to a constant."""
        counts = statistics.counts
        shares = np.maximum(counts / counts.sum(axis=1, keepdims=True), 1e-300)
        posterior = self.parameters.posterior(counts, mixture.form)
        bounds = statistics.entropy + posterior.log_normalisers(mixture.densities().factors)
        return mixture.replace(weights=shares), bounds
