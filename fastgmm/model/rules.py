"""What the EM loop asks of a model: how to update it, and which densities it then has."""

import numpy as np

from fastgmm.model.mixture import Densities, Mixture, Ridge, estimate
from fastgmm.model.statistics import NO_CUSHION, Statistics


class Rule:
    """Maximum likelihood, on the rows of each pass together with fixed ``past`` statistics."""

    cushion = NO_CUSHION  # the least scatter, (D,), that an update adds to each component

    def __init__(self, ridge: Ridge, past: Statistics | None = None) -> None:
        self.ridge, self._past = ridge, past

    def update(
        self, statistics: Statistics, previous: Mixture | None = None
    ) -> tuple[Mixture, np.ndarray]:
        """Return the next models, and the (B,) totals that EM raises."""
        total = statistics if self._past is None else self._past.merge(statistics)
        return estimate(total, self.ridge, previous), statistics.log_likelihood

    def adjust(self, densities: Densities) -> Densities:
        """Return the densities for a pass, given a model's plain ones."""
        return densities
