"""Random rows from a mixture."""

from collections.abc import Callable

import numpy as np

from fastgmm.kernels.runtime.threads import run_tasks
from fastgmm.models.forms import Form

_CHUNK_VALUES = 2**17  # few enough to stay in cache, and for the BLAS to start no threads
_ROWS_PER_COMPONENT = 256  # in a chunk at least, to pay for each one's matrix product


def draw(
    form: Form,
    weights: np.ndarray,
    means: np.ndarray,
    roots: np.ndarray,
    n: int,
    rng: np.random.Generator,
    threads: Callable[[], int],
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``n`` independent rows of a single mixture, and the component of each.

    Each chunk has its own generator, so the rows do not depend on the number of threads.
    """
    (k, d), weights = means.shape, weights / weights.sum()
    rows, labels = np.empty((n, d)), np.empty(n, np.intp)
    step = max(_CHUNK_VALUES // d, _ROWS_PER_COMPONENT * len(roots) if form.correlated else 1)

    def fill(start: int, rng: np.random.Generator) -> None:
        own = rows[start : start + step]
        counts = rng.multinomial(len(own), weights)
        rng.standard_normal(out=own)
        if not form.correlated:
            shaped = own * roots[..., 0].repeat(counts, axis=0)
        else:
            shaped, stops = np.empty_like(own), [len(own)] if form.shared else counts.cumsum()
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
