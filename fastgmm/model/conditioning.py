"""Marginal and conditional distributions of a single mixture."""

import numpy as np

from fastgmm.model.mixture import Mixture


def marginal(mixture: Mixture, columns: list[int]) -> Mixture:
    """Return the distribution of some columns, in the order given."""
    covariances = mixture.covariances.take(columns, axis=2)
    if not mixture.family.diagonal:
        covariances = covariances.take(columns, axis=3)
    return Mixture(mixture.family, mixture.weights, mixture.means.take(columns, 2), covariances)


def conditional_components(
    mixture: Mixture, known: list[int], values: np.ndarray, rest: list[int]
) -> Mixture:
    """Return each component's distribution of ``rest``, given the ``known`` columns' values.

    The weights are those from before the values were known.
    """
    result, m = marginal(mixture, rest), len(known)
    if mixture.family.diagonal:
        return result
    # A Cholesky factor with the known columns first ends in that of the conditional covariance.
    roots = np.linalg.cholesky(marginal(mixture, known + rest).covariances)
    gaps = (values - mixture.means[..., known])[..., None]
    shifts = (roots[..., m:, :m] @ np.linalg.solve(roots[..., :m, :m], gaps))[..., 0]
    covariances = roots[..., m:, m:] @ roots[..., m:, m:].swapaxes(2, 3)
    return result._replace(means=result.means + shifts, covariances=covariances)
