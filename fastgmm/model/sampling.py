"""Random rows from a mixture."""

import numpy as np

from fastgmm.model.families import diagonals
from fastgmm.model.mixture import Mixture

_CHUNK_VALUES = 2**19


def _roots(covariances: np.ndarray) -> np.ndarray:
    """Return R with ``R^T R`` each covariance, whatever its units and even if it is singular."""
    spreads = np.sqrt(diagonals(covariances))
    units = np.where(spreads > 0, spreads, 1.0)
    values, vectors = np.linalg.eigh(covariances / units[:, :, None] / units[:, None, :])
    values[values < values[:, -1:] * values.shape[1] * np.finfo(float).eps] = 0
    return (vectors * np.sqrt(values)[:, None]) @ vectors.swapaxes(1, 2) * spreads[:, None]


def draw(mixture: Mixture, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return ``n`` independent rows of a single mixture, and the component of each."""
    weights, means, covariances = (array[0] for array in mixture.arrays)
    k, d = means.shape
    roots = np.sqrt(covariances[..., 0]) if mixture.family.diagonal else _roots(covariances)
    rows, labels = np.empty((n, d)), np.empty(n, np.intp)
    step = max(_CHUNK_VALUES // d, 64 * k)
    for start in range(0, n, step):
        size = min(step, n - start)
        counts = rng.multinomial(size, weights / weights.sum())
        noise, sorted_labels = rng.standard_normal((size, d)), np.repeat(np.arange(k), counts)
        if mixture.family.diagonal:
            noise *= roots[sorted_labels]
        else:
            groups = [noise] if mixture.family.shared else np.split(noise, counts.cumsum()[:-1])
            for group, root in zip(groups, roots, strict=True):
                group[...] = group @ root
        noise += means.take(sorted_labels, axis=0)
        order = rng.permutation(size)
        rows[start : start + size] = noise.take(order, axis=0)
        labels[start : start + size] = sorted_labels[order]
    return rows, labels
