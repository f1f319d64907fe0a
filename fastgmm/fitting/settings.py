"""What an estimator asks of the solver."""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.model.families import Family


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


class Given(NamedTuple):
    """The parts of a start that the user gave, as batches of one."""

    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    covariances: np.ndarray | None = None
    floor: np.ndarray | None = None  # (D,), when a fit is resumed
    likelihood: float = -math.inf  # of the last iteration, when a fit is resumed

    @property
    def arrays(self) -> tuple[np.ndarray | None, ...]:
        """The weights, means and covariances."""
        return self.weights, self.means, self.covariances
