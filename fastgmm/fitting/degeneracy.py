"""Finding components that have collapsed, and keeping chance collapses from winning."""

import numpy as np

from fastgmm.data.table import Table
from fastgmm.fitting.scales import Scales, sorted_columns, value_counts
from fastgmm.kernels.estimation import STARVED
from fastgmm.model.families import diagonals
from fastgmm.model.mixture import Mixture, estimate, factorise
from fastgmm.model.statistics import Statistics

_THIN = 1e-2  # of the typical variance
_MARGIN = 15.0  # nats: more than a component gains by settling on a few rows of a tail
_HEAP = 8  # a value is a true point mass if it is this many times as common as its neighbours


def _inspect(
    statistics: Statistics, scales: Scales
) -> tuple[Mixture, np.ndarray, np.ndarray, np.ndarray]:
    """Return the models under the automatic ridge, and three (B, C, D) arrays.

    They hold each column's variance given the columns before it, whether that is mostly ridge, and
    whether its plain variance is.
    """
    mixture = estimate(statistics, scales.ridge)
    factors, _ = factorise(mixture.family, mixture.covariances)
    variances, squares = diagonals(mixture.covariances), np.square(factors)
    ridge = np.maximum(scales.ridge.floor, scales.ridge.relative * variances)
    share = (squares * (ridge[..., None] if mixture.family.diagonal else ridge[..., None, :])).sum(
        -1
    )
    return mixture, 1 / diagonals(squares), ~(share < 0.5), variances < 2 * ridge


def diagnose(statistics: Statistics, scales: Scales) -> dict[int, str]:
    """Return what is wrong with each degenerate component of one model."""
    _, _, floored, collapsed = _inspect(statistics, scales)
    starved = statistics.counts[0] <= STARVED * statistics.row_weight
    if not (floored.any() or starved.any()):
        return {}
    conditions = np.broadcast_arrays(starved, collapsed[0].any(-1), floored[0].any(-1))
    reasons = np.select(conditions, ["starved", "collapsed", "rank-deficient"], "")
    return {k: str(reason) for k, reason in enumerate(reasons) if reason}


class Referee:
    """Scores fits by likelihood, less what they gained by collapsing onto chance rows.

    The likelihood grows without bound as a component shrinks onto a few rows, or onto one value
    of a rounded column. Such a direction is scored as if it had the column's typical variance, less
    one nat a row, and one that is merely narrow beside the rounding loses just what that gains.
    A component that stands well apart from the rest still pays its way.
    """

    def __init__(self, sample: Table) -> None:
        self._sample = sample
        self._heaps: dict[int, np.ndarray] = {}
        steps = np.diff(sorted_columns(sample), axis=0)
        finest = steps.min(axis=0, where=steps > 0, initial=np.inf)
        self._steps = np.where(finest < np.inf, finest, 0.0)  # to which each column is rounded

    def _rounding_gains(self, variances: np.ndarray) -> np.ndarray:
        """Return the log of a normal density's sum over the rounded values, times their step.

        That is the likelihood that a row gains if the normal is narrow and centred on a value.
        """
        sharpness = np.square(self._steps / np.sqrt(variances)) / (2 * np.pi) + 1e-3
        return np.log(np.maximum(1 + 2 * np.exp(-np.pi / sharpness), np.sqrt(sharpness)))

    def _point_masses(self, column: int) -> np.ndarray:
        """Return the values of a column that are far more common than the values beside them."""
        if column not in self._heaps:
            sample = self._sample
            values, counts = value_counts(sample, column)
            padded = np.pad(counts, 2)
            neighbours = np.max([padded[:-4], padded[1:-3], padded[3:-1], padded[4:]], axis=0)
            self._heaps[column] = values[
                counts >= _HEAP * np.maximum(neighbours, sample.row_weight)
            ]
        return self._heaps[column]

    def penalties(self, statistics: Statistics, scales: Scales) -> np.ndarray:
        """Return what to subtract from each model's mean log-likelihood, by component: (B, C)."""
        mixture, pivots, spurious, collapsed = _inspect(statistics, scales)
        family, counts = statistics.family, statistics.counts
        masses = counts.sum(axis=1, keepdims=True) if family.shared else counts
        few_rows = 8 + (2 if family.diagonal else 2 * pivots.shape[-1])
        small = masses < few_rows * statistics.row_weight
        spurious |= small[..., None] & (pivots < _THIN * scales.variances)
        gains = np.where(collapsed | np.isnan(pivots), 0.0, self._rounding_gains(pivots))
        for j in np.flatnonzero(collapsed.any(axis=(0, 1))).tolist():
            gaps = np.abs(mixture.means[:, :, j, None] - self._point_masses(j))
            genuine = (gaps <= np.sqrt(pivots[:, :, j, None])).any(axis=-1)
            if family.shared:
                genuine = genuine.all(axis=1, keepdims=True)
            spurious[..., j] &= ~(genuine & collapsed[..., j])
        if spurious.any():
            gains = np.where(
                spurious, 1 + 0.5 * np.log(np.fmax(scales.variances / pivots, 1)), gains
            )
        margins = _MARGIN * statistics.row_weight * spurious.any(axis=-1)
        return (gains.sum(axis=-1) * masses + margins) / counts.sum(axis=-1, keepdims=True)
