"""From a tile's weighted log-densities to responsibilities, in place."""

import math

from fastgmm.kernels.layout import ENTROPY, HARD, LOG_LIKELIHOOD, Plan
from fastgmm.kernels.runtime.compiler import inner
from fastgmm.kernels.simd.blocks import (
    exp,
    fma,
    lanes,
    load,
    log,
    store,
    total,
    where_greater,
    zeros,
)
from fastgmm.kernels.simd.host import STRIP
from fastgmm.kernels.simd.pointer import Pointer


@inner
def normalise(
    table: Pointer,
    weights: Pointer,
    log_densities: Pointer,
    scales: Pointer,
    sums: Pointer,
    cutoff: float,
    n: int,
    plan: Plan,
) -> None:
    """Take the log-sum-exp over components, and add the likelihood and entropy to ``sums``.

    Afterwards ``table[k, t] * scales[t]`` is the responsibility times the row's weight. A term
    more than ``-cutoff`` below the row's best becomes zero.
    """
    pitch = plan.pitch
    zero = likelihood = entropy = zeros(table, 1, STRIP)
    for t in range(0, n, STRIP * lanes(table)):
        best = zero - math.inf
        for k in range(plan.n_components):
            term = load(table + (k * pitch + t), 0, 1, STRIP)
            best = where_greater(term, best, term, best)
        mass = weighted_gap = zero
        for k in range(plan.n_components):
            gap = load(table + (k * pitch + t), 0, 1, STRIP) - best
            gap = where_greater(gap, cutoff, gap, cutoff)
            ratio = where_greater(gap, cutoff, exp(gap), 0)
            store(table + (k * pitch + t), 0, ratio)
            mass = mass + ratio
            weighted_gap = fma(ratio, gap, weighted_gap)
        weight, log_mass = load(weights + t, 0, 1, STRIP), log(mass)
        scale = weight / mass
        store(scales + t, 0, scale)
        store(log_densities + t, 0, best + log_mass)
        likelihood = fma(weight, best + log_mass, likelihood)
        entropy = fma(weight, log_mass, entropy) - scale * weighted_gap
    sums[LOG_LIKELIHOOD] += total(likelihood)
    sums[ENTROPY] += total(entropy)


@inner
def choose_best(
    table: Pointer, weights: Pointer, labels: Pointer, sums: Pointer, n: int, plan: Plan
) -> None:
    """Label each row with its first best component, and add the best terms to the likelihood.

    If hard moments are wanted, the table becomes one for that component and zero for the rest.
    """
    pitch = plan.pitch
    zero = likelihood = zeros(table, 1, STRIP)
    for t in range(0, n, STRIP * lanes(table)):
        best, label = zero - math.inf, zero
        for k in range(plan.n_components):
            term = load(table + (k * pitch + t), 0, 1, STRIP)
            label = where_greater(term, best, k, label)
            best = where_greater(term, best, term, best)
        store(labels + t, 0, label)
        likelihood = fma(load(weights + t, 0, 1, STRIP), best, likelihood)
        for k in range(plan.n_components if plan.assignment == HARD and plan.moments else 0):
            miss = label - k
            store(table + (k * pitch + t), 0, where_greater(miss * miss, 0, 0, 1))
    sums[LOG_LIKELIHOOD] += total(likelihood)


@inner
def rescale(row: Pointer, scales: Pointer, n: int) -> float:
    """Multiply one component's row of the table by ``scales``, and return its sum."""
    mass = zeros(row, 1, STRIP)
    for t in range(0, n, STRIP * lanes(row)):
        scaled = load(row + t, 0, 1, STRIP) * load(scales + t, 0, 1, STRIP)
        store(row + t, 0, scaled)
        mass = mass + scaled
    return total(mass)
