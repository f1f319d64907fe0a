"""Greedy k-means++ (Arthur and Vassilvitskii, 2007) on rows that are in memory."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from fastgmm.kernels.runtime.compiler import array_type, kernel
from fastgmm.kernels.simd.blocks import (
    fma,
    lanes,
    load,
    load_scalars,
    store,
    total,
    where_greater,
    zeros,
)
from fastgmm.kernels.simd.host import STRIP, lanes_of, round_up
from fastgmm.kernels.simd.pointer import pointer

_OPERATIONS_PER_CALL = 10**9  # so that Ctrl-C is heard between calls


@kernel()
def seeding_kernel(dtype: np.dtype) -> tuple[Callable[..., None], Any]:
    """Build the function that runs a range of (run, seed) steps."""

    def seed(
        strips: np.ndarray,
        weights: np.ndarray,
        draws: np.ndarray,
        nearest: np.ndarray,
        trials: np.ndarray,
        points: np.ndarray,
        masses: np.ndarray,
        chosen: np.ndarray,
        begin: int,
        end: int,
    ) -> None:
        n_tables, n_strips, d, _ = strips.shape
        (n_runs, n_seeds, n_trials), n = draws.shape, weights.shape[1]
        strip, candidates = STRIP * lanes(pointer(strips)), pointer(chosen) + n_runs * n_seeds
        # masses[c, s]: the weighted squared distance up to strip s, if candidate c were chosen.
        # The last row is that of the seeds so far.
        current = pointer(masses) + trials.shape[0] * n_strips
        for step in range(begin, end):
            k, table = step % n_seeds, step // n_seeds // (n_runs // n_tables)
            x, w = pointer(strips) + table * n * d, pointer(weights) + table * n
            reached = 0.0
            for t in range(0 if k else n):
                reached += w[t]
                pointer(nearest)[t], current[t // strip] = math.inf, reached
            for c in range(n_trials):
                target = pointer(draws)[step * n_trials + c] * current[n_strips - 1]
                s = 0
                while s < n_strips - 1 and current[s] <= target:
                    s += 1
                reached, row = (current[s - 1] if s else 0.0), 0
                for t in range(s * strip, (s + 1) * strip):
                    mass = w[t] * pointer(nearest)[t] if k else w[t]
                    if mass > 0 and reached <= target:
                        row = t
                    reached += mass
                candidates[c] = row
                for j in range(d):
                    pointer(points)[c * d + j] = x[(row // strip * d + j) * strip + row % strip]

            for s in range(n_strips):
                before = load(pointer(nearest) + s * strip, 0, 1, STRIP)
                for c in range(0, n_trials, 2):
                    squares = zeros(x, 2, STRIP)
                    for j in range(d):
                        point = load_scalars(pointer(points) + (c * d + j), d, 2)
                        z = load(x + (s * d + j) * strip, 0, 1, STRIP) - point
                        squares = fma(z, z, squares)
                    after = where_greater(squares, before, before, squares)
                    store(pointer(trials) + (c * n + s * strip), n, after)

            best, lowest = 0, math.inf
            for c in range(n_trials):
                reached = 0.0
                for s in range(n_strips):
                    distances = load(pointer(trials) + (c * n + s * strip), 0, 1, STRIP)
                    reached += total(distances * load(w + s * strip, 0, 1, STRIP))
                    pointer(masses)[c * n_strips + s] = reached
                if reached < lowest:
                    best, lowest = c, reached
            pointer(chosen)[step] = candidates[best]
            for t in range(n):
                pointer(nearest)[t] = pointer(trials)[best * n + t]
            for s in range(n_strips):
                current[s] = pointer(masses)[best * n_strips + s]

    inputs = array_type(dtype, 4), array_type(dtype, 2), array_type(float, 3)
    shapes = (dtype, 1), (dtype, 2), (dtype, 2), (float, 2), (np.intp, 1)
    memory = [array_type(*shape, readonly=False) for shape in shapes]
    return seed, (*inputs, *memory, types.intp, types.intp)


def kmeans_plus_plus(
    points: np.ndarray, weights: np.ndarray | None, draws: np.ndarray
) -> np.ndarray:
    """Return the rows, (B, K), that B runs choose as seeds.

    ``points`` is (T, N, D), and each of its T tables serves B / T consecutive runs. ``draws`` is
    (B, K, trials), uniform on [0, 1). Each seed is the best of its trials, which are drawn in
    proportion to weight times squared distance from the seeds so far.
    """
    (n_tables, n, d), dtype = points.shape, points.dtype
    n_runs, n_seeds, n_trials = draws.shape
    strip, slots = STRIP * lanes_of(dtype), round_up(n_trials, 2)
    size, n_steps = round_up(n, strip), n_runs * n_seeds
    padded, padded_weights = np.zeros((n_tables, size, d), dtype), np.zeros((n_tables, size), dtype)
    padded[:, :n], padded_weights[:, :n] = points, 1 if weights is None else weights
    strips = np.ascontiguousarray(padded.reshape(n_tables, -1, strip, d).swapaxes(2, 3))
    memory = np.empty(size, dtype), np.empty((slots, size), dtype), np.zeros((slots, d), dtype)
    masses, chosen = np.empty((slots + 1, size // strip)), np.empty(n_steps + slots, np.intp)
    stride = max(_OPERATIONS_PER_CALL // (size * d * slots), 1)
    for begin in range(0, n_steps, stride):
        end = min(begin + stride, n_steps)
        seeding_kernel(dtype)(strips, padded_weights, draws, *memory, masses, chosen, begin, end)
    return chosen[:n_steps].reshape(n_runs, n_seeds)
