"""What an estimator asks of the solver."""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.model.families import Family
from fastgmm.model.mixture import Ridge
from fastgmm.model.rules import Rule
from fastgmm.model.variational import Prior, Variational


class Settings(NamedTuple):
    """An estimator's checked parameters. None stands for ``"auto"``."""

    family: Family
    n_components: int
    tol: float | None
    reg_covar: float | None
    max_iter: int
    n_init: int = 1
    init_params: str = "kmeans"
    automatic: bool = True  # solver="auto"
    prior: Prior | None = None  # for variational Bayes

    def rule(self, ridge: Ridge, total_weight: float) -> Rule:
        """Return the update for rows of a total weight."""
        return Rule(ridge) if self.prior is None else Variational(ridge, self.prior, total_weight)


class Given(NamedTuple):
    """The parts of a start that the user gave, as batches of one."""

    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    covariances: np.ndarray | None = None
    floor: np.ndarray | None = None  # (D,), when a fit is resumed
    likelihood: float = -math.inf  # of the last iteration, when a fit is resumed
    log_offsets: np.ndarray | None = None  # of the first pass, if not those of the weights

    @property
    def arrays(self) -> tuple[np.ndarray | None, ...]:
        """The weights, means and covariances."""
        return self.weights, self.means, self.covariances
