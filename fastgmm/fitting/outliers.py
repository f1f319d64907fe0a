"""Finding the rows that a model does not explain: in a sample, and in a pass over all rows."""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.data.passes import Watch, accumulate_and_watch
from fastgmm.data.row_results import evaluate, evaluate_all
from fastgmm.data.shortlist import Picked
from fastgmm.data.source import Source
from fastgmm.data.table import Table
from fastgmm.model.mixture import Mixture
from fastgmm.model.statistics import Statistics

_MOST_ROWS = 2048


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


def _limit(typical: float, source: Source) -> float:
    """Return the log-density below which no normal tail would reach."""
    rarity = math.log(source.n_weighted) + 5
    return float(typical) - rarity - math.sqrt(source.n_features * rarity)


def outliers_in(sample: Table, mixture: Mixture, typical: float) -> Table | None:
    """Return a sample's outliers under a model whose mean log-density is ``typical``."""
    values = evaluate("log_densities", mixture.densities(), sample.dtype, sample)
    found = np.flatnonzero(values < _limit(typical, sample))
    return sample.with_rows(*sample.pick(found)[1:]) if len(found) else None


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
