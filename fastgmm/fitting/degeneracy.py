"""Finding components that have collapsed, and keeping chance collapses from winning."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastgmm.data.table import Table
from fastgmm.fitting.scales import (
    FLOOR_SHARE,
    Scales,
    overall_spread,
    rounding_variances,
    value_counts,
)
from fastgmm.kernels.cpu.estimation import STARVED
from fastgmm.model.families import Family, diagonals
from fastgmm.model.mixture import Mixture, estimate, factorise
from fastgmm.model.statistics import Statistics

AMPLE_ROWS = 100  # what a component with this many rows shows is not chance
_THIN = 1e-2  # of the typical variance
_MARGIN = 15.0  # nats: more than a component gains by settling on a few rows of a tail
_HEAP = 8  # a value is a true point mass if it is this many times as common as its neighbours


class Inspection(NamedTuple):
    """Models estimated under a ridge, and (B, C, D) facts about each of their columns."""

    mixture: Mixture
    pivots: np.ndarray  # its variance given the columns before it
    ridge_shares: np.ndarray  # the part of that which is ridge
    collapsed: np.ndarray  # whether its plain variance is mostly ridge

    @property
    def floored(self) -> np.ndarray:
        """Whether the pivot is mostly ridge."""
        return ~(self.ridge_shares < 0.5)


def inspect(statistics: Statistics, scales: Scales) -> Inspection:
    """Estimate the models under the scales' ridge, and see where it is all that they have."""
    mixture = estimate(statistics, scales.ridge)
    factors, _ = factorise(mixture.family, mixture.covariances)
    variances, squares = diagonals(mixture.covariances), np.square(factors)
    ridge = np.maximum(scales.ridge.floor[..., None, :], scales.ridge.relative * variances)
    parts = squares * (ridge[..., None] if mixture.family.diagonal else ridge[..., None, :])
    return Inspection(mixture, 1 / diagonals(squares), parts.sum(-1), variances < 2 * ridge)


def diagnose(statistics: Statistics, found: Inspection) -> dict[int, str]:
    """Return what is wrong with each degenerate component of one model."""
    starved, floored = statistics.counts[0] <= STARVED * statistics.row_weight, found.floored[0]
    if not (floored.any() or starved.any()):
        return {}
    conditions = np.broadcast_arrays(starved, found.collapsed[0].any(-1), floored.any(-1))
    reasons = np.select(conditions, ["starved", "collapsed", "rank-deficient"], "")
    return {k: str(reason) for k, reason in enumerate(reasons) if reason}


def thin_directions(
    statistics: Statistics, found: Inspection, scales: Scales
) -> tuple[np.ndarray, np.ndarray]:
    """Say which (B, C, D) pivots may have collapsed, and which (B, C, 1) rest on few rows."""
    few_rows = 8 + (2 if statistics.family.diagonal else 2 * found.pivots.shape[-1])
    small = (statistics.masses < few_rows * statistics.row_weight)[..., None]
    return found.floored | small & (found.pivots < _THIN * scales.variances[..., None, :]), small


class Referee:
    """Scores fits by likelihood, less what they gained by collapsing.

    The likelihood grows without bound as a component shrinks onto a few rows, or onto one value
    of a rounded column. Rounded columns are scored as if their rounding error were put back, and
    then nothing is gained there. Any other chance collapse is scored as if it had the column's
    typical variance, less a margin; a component that stands well apart still pays its way.
    """

    def __init__(self, sample: Table, family: Family, k: int) -> None:
        self._sample = sample
        self._heaps: dict[int, np.ndarray] = {}
        self.rounding = rounding_variances(sample, k, family.isotropic)

    def _point_masses(self, column: int) -> np.ndarray:
        """Return the values of a column that are far more common than the values beside them."""
        if column not in self._heaps:
            values, counts = value_counts(self._sample, column)
            padded = np.pad(counts, 2)
            neighbours = np.max([padded[:-4], padded[1:-3], padded[3:-1], padded[4:]], axis=0)
            least = _HEAP * np.maximum(neighbours, self._sample.row_weight)
            self._heaps[column] = values[counts >= least]
        return self._heaps[column]

    def _on_point_masses(self, found: Inspection) -> np.ndarray:
        """Say which (B, C, D) variances have collapsed onto a true point mass."""
        genuine = np.zeros_like(found.collapsed)
        for j in np.flatnonzero(found.collapsed.any(axis=(0, 1)) & (self.rounding == 0)).tolist():
            gaps = np.abs(found.mixture.means[:, :, j, None] - self._point_masses(j))
            near = (gaps <= np.sqrt(found.pivots[:, :, j, None])).any(axis=-1)
            genuine[..., j] = (
                near.all(axis=1, keepdims=True) if found.mixture.family.shared else near
            )
        return genuine & found.collapsed

    def judge(self, statistics: Statistics, scales: Scales) -> tuple[np.ndarray, np.ndarray]:
        """Judge models that were fitted under the scales' ridge.

        Return what to subtract from each one's mean log-likelihood, (B,), and which of their
        covariances have collapsed onto few rows by chance, (B, C).
        """
        masses, one_row = statistics.masses, statistics.row_weight
        total = statistics.counts.sum(axis=1, keepdims=True)
        found = used = inspect(statistics, scales)
        if (self.rounding > scales.ridge.floor).any():
            scales = scales.at_least(self.rounding)
            found = inspect(statistics, scales)
        is_rounded, pivots = self.rounding > 0, found.pivots
        # Rows sit at the centre of what a ridge adds, and rows with their error would not.
        gains = 0.5 * (np.log(pivots / used.pivots) + used.ridge_shares * is_rounded)

        tiny, small = thin_directions(statistics, found, scales)
        if tiny.any():
            # Point masses, and directions in which all the data are flat, keep their gain. It is
            # taken at one floor for all fits, whose own floors fall as K rises.
            flat = inspect(statistics.select(slice(1)).joined(), scales).ridge_shares > 0.5
            genuine = self._on_point_masses(found)
            common = np.where(
                flat, self._common_floor, np.minimum(self._common_floor, _THIN * scales.variances)
            )
            levelled = 0.5 * np.log(common / pivots)
            discounted = (1 + 0.5 * np.log(np.fmax(scales.variances / pivots, 1))) * (
                small | ~is_rounded
            )
            gains += tiny * np.where(flat | genuine, np.fmax(levelled, 0), discounted)
            tiny &= ~(flat | genuine)
        by_chance = tiny.any(axis=-1)
        penalties = np.fmax(gains, 0).sum(axis=-1) * masses + _MARGIN * one_row * by_chance
        return (penalties / total).sum(axis=1), by_chance & (masses < AMPLE_ROWS * one_row)

    @cached_property
    def _common_floor(self) -> np.ndarray:
        return FLOOR_SHARE * np.square(overall_spread(self._sample, uniform=False))
