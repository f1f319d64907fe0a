"""Random rows from a mixture."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from fastgmm.kernels.runtime.threads import run_tasks
from fastgmm.model.families import diagonals
from fastgmm.model.mixture import Mixture

_CHUNK_VALUES = 2**17  # few enough to stay in cache, and for the BLAS to start no threads
_ROWS_PER_COMPONENT = 256  # in a chunk at least, to pay for each one's matrix product


def _roots(covariances: np.ndarray) -> np.ndarray:
    """Return R with ``R^T R`` each covariance, whatever its units and even if it is singular."""
    spreads = np.sqrt(diagonals(covariances))
    units = np.where(spreads > 0, spreads, 1.0)
    correlations = covariances / units[:, :, None] / units[:, None, :]
    with suppress(np.linalg.LinAlgError):
        roots = np.linalg.cholesky(correlations, upper=True)
        if diagonals(roots).min() > 1e-6:  # below that, rounding would blur an exact dependence
            return roots * spreads[:, None]
    values, vectors = np.linalg.eigh(correlations)
    values[values < values[:, -1:] * values.shape[1] * np.finfo(float).eps] = 0
    return (vectors * np.sqrt(values)[:, None]) @ vectors.swapaxes(1, 2) * spreads[:, None]


def draw(
    mixture: Mixture, n: int, rng: np.random.Generator, threads: Callable[[], int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``n`` independent rows of a single mixture, and the component of each.

    Each chunk has its own generator, so the rows do not depend on the number of threads.
    """
    weights, means, covariances = (array[0] for array in mixture.arrays)
    family, (k, d), weights = mixture.family, means.shape, weights / weights.sum()
    roots = np.sqrt(covariances[..., 0]) if family.diagonal else _roots(covariances)
    rows, labels = np.empty((n, d)), np.empty(n, np.intp)
    step = max(_CHUNK_VALUES // d, 1 if family.diagonal else _ROWS_PER_COMPONENT * len(roots))

    def fill(start: int, rng: np.random.Generator) -> None:
        own = rows[start : start + step]
        counts = rng.multinomial(len(own), weights)
        rng.standard_normal(out=own)
        if family.diagonal:
            shaped = own * roots.repeat(counts, axis=0)
        else:
            shaped, stops = np.empty_like(own), [len(own)] if family.shared else counts.cumsum()
            for root, first, stop in zip(roots, [0, *stops], stops, strict=False):
                if first < stop:
                    np.matmul(own[first:stop], root, out=shaped[first:stop])
        shaped += means.repeat(counts, axis=0)
        order = rng.permutation(len(own))
        shaped.take(order, axis=0, out=own, mode="clip")  # which, unlike "raise", needs no buffer
        labels[start : start + step] = np.arange(k).repeat(counts).take(order)

    if n <= step:
        fill(0, rng)
        return rows, labels
    starts = range(0, n, step)
    seeds = rng.integers(2**63, size=len(starts))
    generators = (np.random.Generator(np.random.SFC64(seed)) for seed in seeds)
    run_tasks(lambda pair: fill(*pair), zip(starts, generators, strict=True), threads())
    return rows, labels
