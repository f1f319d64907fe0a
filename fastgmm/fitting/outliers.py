"""Rows that lie apart from the bulk: in a sample, and in a pass over all rows."""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.data.passes import Watch, accumulate_and_watch
from fastgmm.data.row_results import evaluate, evaluate_all
from fastgmm.data.shortlist import Picked
from fastgmm.data.source import Source
from fastgmm.data.table import Table
from fastgmm.fitting import moves, starts
from fastgmm.fitting.scales import Scales
from fastgmm.model.mixture import Mixture, estimate
from fastgmm.model.statistics import Statistics

_MOST_ROWS = 2048
_TINY_SHARE = 0.1  # of 1 / K


class Look(NamedTuple):
    """What a first pass found."""

    start: Mixture
    statistics: Statistics
    outliers: Picked | None  # the rows that lie farther out than any normal tail would reach
    rare: Picked | None  # those, and the rows of light components


def _some(picked: Picked, chosen: np.ndarray) -> Picked | None:
    positions, rows, weights = picked
    assert weights is not None
    return Picked(positions[chosen], rows[chosen], weights[chosen]) if chosen.any() else None


def _rows_of(sample: Table, chosen: np.ndarray) -> Table:
    return sample.with_rows(*sample.pick(np.flatnonzero(chosen))[1:])


def _limit(typical: float, source: Source) -> float:
    """Return the log-density below which no normal tail would reach."""
    rarity = math.log(source.n_weighted) + 5
    return float(typical) - rarity - math.sqrt(source.n_features * rarity)


def outliers_in(sample: Table, mixture: Mixture, typical: float) -> Table | None:
    """Return a sample's outliers under a model whose mean log-density is ``typical``."""
    values = evaluate("log_densities", mixture.densities(), sample.dtype, sample)
    is_far = values < _limit(typical, sample)
    return _rows_of(sample, is_far) if is_far.any() else None


def tiny_components(mixture: Mixture) -> np.ndarray:
    """Say which of one model's components have far less than an even share of the rows."""
    return mixture.weights[0] * mixture.weights.size < _TINY_SHARE


def start_on_the_bulk(
    sample: Table, mixture: Mixture, spread: np.ndarray, scales: Scales, rng: np.random.Generator
) -> Mixture | None:
    """Start again with one component for the rows of all tiny ones, which drew k-means' seeds."""
    is_tiny, k = tiny_components(mixture), mixture.weights.size
    if mixture.family.shared or np.count_nonzero(is_tiny) < 2:
        return None
    is_apart = is_tiny[evaluate("labels", mixture.densities(), sample.dtype, sample)]
    if not 0 < np.count_nonzero(is_apart) < sample.n_rows - k:
        return None
    bulk, rest = (_rows_of(sample, chosen) for chosen in (~is_apart, is_apart))
    means = starts.kmeans(bulk, starts.spread_seeds(bulk, k - 1, spread, 1, rng), spread, 3, 0)
    start = estimate(starts.partition(bulk, mixture.family, means, spread), scales.ridge)
    return moves.insert_around(start, rest, rest.total_weight / bulk.total_weight, scales.variances)


def look_at(source: Source, start: Mixture, typical: float, rare_weight: float) -> Look:
    """Make a first pass over all rows, under a model whose mean log-density is ``typical``.

    A component below ``rare_weight`` is light. Only the least likely rows are kept.
    """
    densities, limit = start.densities(), _limit(typical, source)
    is_light = start.weights[0] < rare_weight
    watch = Watch(_MOST_ROWS, math.inf if is_light.any() else limit)
    statistics, worst = accumulate_and_watch(source, densities, watch)
    if worst is None or not is_light.any():
        return Look(start, statistics, worst, worst)
    table = source.with_rows(worst.rows, None)
    labels, values = evaluate_all(("labels", "log_densities"), densities, table.dtype, table)
    is_far = values < limit
    return Look(start, statistics, _some(worst, is_far), _some(worst, is_far | is_light[labels]))
