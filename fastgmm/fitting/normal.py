"""The maximum-likelihood fit of one normal distribution."""

import numpy as np

from fastgmm.data.source import Source
from fastgmm.data.table import Table
from fastgmm.fitting.starts import partition
from fastgmm.model.families import FULL
from fastgmm.model.statistics import Statistics

_CENTRE_ROWS = 16


def _summarise(table: Table) -> Statistics:
    rows = table.draw(_CENTRE_ROWS, np.random.default_rng(0)).rows
    # Moments about a typical row are exact for a constant column, and need no second pass.
    centre = np.sort(rows, axis=0)[len(rows) // 2].astype(float)
    return partition(table.in_float64(), FULL, centre[None, None], np.ones(table.n_features))


def summarise(source: Source) -> Statistics:
    """Return the statistics of all rows as one component, in one pass and in float64."""
    nothing = np.zeros((1, 1, source.n_features))
    return source.reduce(_summarise) or Statistics.of_nothing(FULL, nothing)
