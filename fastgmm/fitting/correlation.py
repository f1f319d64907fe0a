"""What the search needs where columns are strongly correlated within clusters.

There, k-means and diagonal covariances cut along the common factors, whatever the clusters are.
"""

import numpy as np

from fastgmm.data.passes import accumulate
from fastgmm.data.table import Table
from fastgmm.model.families import DIAG, FULL, TIED, Family, diagonals
from fastgmm.model.mixture import Densities, Mixture, Ridge, estimate, factorise
from fastgmm.model.statistics import Statistics

_STRONG = 1.0  # nats per row, that correlations must be worth
_LLOYD_ITERATIONS = 6
_DAMPING = 3.0  # times the variance of each column that the others do not explain


def _pooled(statistics: Statistics) -> Statistics:
    return statistics._replace(family=TIED, scatters=statistics.scatters.sum(1, keepdims=True))


def _expected_scores(statistics: Statistics, ridge: Ridge) -> np.ndarray:
    """Forecast a fresh row's likelihood, (2, B): under the diagonals, and the whole matrices."""
    covariances, d = estimate(statistics, ridge).covariances, statistics.means.shape[2]
    rows = statistics.masses / statistics.row_weight
    plain = -0.5 * np.log(diagonals(covariances)).sum(axis=2)
    whole = np.log(diagonals(factorise(statistics.family, covariances)[0])).sum(axis=2)
    whole -= d * (d - 1) / 2 / np.maximum(rows - d - 2, 1)  # what fitting the correlations overfits
    whole = np.where((rows > 2 * d + 4) & np.isfinite(whole), whole, plain)
    return (np.stack([plain, whole]) * rows).sum(axis=2) / rows.sum(axis=1)


def apt_families(partitions: Statistics, ridge: Ridge) -> list[Family]:
    """Return the family that each full or tied partition bears out: DIAG, unless far behind."""
    plain, own = _expected_scores(partitions, ridge)
    shared = own if partitions.family is TIED else _expected_scores(_pooled(partitions), ridge)[1]
    choices = (np.maximum(own, shared) > plain + _STRONG) * (1 + (own > shared))
    return [(DIAG, TIED, FULL)[choice] for choice in choices.tolist()]


def whitened_starts(
    sample: Table, partition: Statistics, seeds: np.ndarray, ridge: Ridge
) -> Mixture | None:
    """Return tied models from k-means in coordinates in which the rows are uncorrelated.

    There is one ``partition`` of the rows, or one for each of the (B, K, D) seeds.
    """
    overall = estimate(_pooled(partition).joined(), ridge)
    factors, sound = factorise(TIED, overall.covariances)
    if not sound:
        return None
    # In many columns, whitened noise drowns the clusters, so every other start plays it down.
    noise = TIED.from_variances(1 / np.square(factors).sum(axis=2))
    damping = _DAMPING * (np.arange(len(seeds)) % 2 == 0)[:, None, None, None]
    factors, _ = factorise(TIED, overall.covariances + damping * noise)
    densities = Densities(TIED, np.zeros(seeds.shape[:2]), seeds, factors)
    for _ in range(_LLOYD_ITERATIONS):
        statistics = accumulate(sample, densities, hard=True)
        densities = densities._replace(means=statistics.means)
    return estimate(statistics, ridge)
