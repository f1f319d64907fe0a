"""Updating the regression of some columns on the rest, and keeping the rest's marginal."""

import numpy as np

from fastgmm.models.forms import diagonals
from fastgmm.models.mixture import Mixture
from fastgmm.models.shrinkage import ROWS_FOR_A_SIZE, ROWS_FOR_VARIANCES
from fastgmm.models.statistics import Statistics

_LEAST_LEFT = 0.1  # of a variance, that slopes from too few rows leave unexplained
_INCOMPLETE_ROW = 0.1  # of a complete one


def _slopes(covariances: np.ndarray, targets: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Return the (C, R, D - R) coefficients of the targets' regression on the rest."""
    others = covariances[:, rest]
    return np.linalg.solve(others[..., rest], others[..., targets]).swapaxes(1, 2)


def with_regression(
    model: Mixture, found: Mixture, statistics: Statistics, targets: np.ndarray, complete: float
) -> Mixture:
    """Return one model with the regression that was ``found``, as far as it has rows for that.

    ``complete`` is the share of the rows behind the statistics that observe every column.
    """
    result, form, d = model.copy(), model.form, model.means.shape[2]
    means, covariances, masses = result.means[0], result.covariances[0], statistics.masses[0]
    centres, measured = found.means[0][:, targets], found.covariances[0]
    has_spread = masses >= ROWS_FOR_VARIANCES + 2 * (len(targets) if form.correlated else 1)
    if form.correlated:
        rest = np.setdiff1d(np.arange(d), targets)
        slopes = _slopes(covariances, targets, rest)
        # Slopes can fit a few complete rows exactly, unless far more rows hold them back.
        has_slopes = masses * max(complete, _INCOMPLETE_ROW) >= ROWS_FOR_VARIANCES + 2 * d
        slopes[has_slopes] = _slopes(measured[has_slopes], targets, rest)
        centres += (slopes @ (means - found.means[0])[:, rest, None])[..., 0]
        residuals = np.zeros((len(slopes), len(targets), d))
        residuals[..., targets], residuals[..., rest] = np.eye(len(targets)), -slopes
        spreads = residuals @ measured @ residuals.swapaxes(1, 2)
        # Slopes that too few rows support must not be followed into a collapse.
        is_modest = diagonals(spreads) > _LEAST_LEFT * diagonals(measured)[:, targets]
        chosen = has_slopes | (has_spread & is_modest.all(axis=1))
        cross = slopes[chosen] @ covariances[np.ix_(chosen, rest, rest)]
        own = spreads[chosen] + cross @ slopes[chosen].swapaxes(1, 2)
        covariances[np.ix_(chosen, targets, targets)] = (own + own.swapaxes(1, 2)) / 2
        covariances[np.ix_(chosen, targets, rest)] = cross
        covariances[np.ix_(chosen, rest, targets)] = cross.swapaxes(1, 2)
    elif not form.isotropic:  # whose variance the other columns settle
        diagonals(covariances)[np.ix_(has_spread, targets)] = measured[has_spread][:, targets, 0]
    has_mean = statistics.counts[0] >= ROWS_FOR_A_SIZE
    means[np.ix_(has_mean, targets)] = centres[has_mean]
    return result
