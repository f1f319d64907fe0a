"""What an estimator asks of the solver, and the rows that it asks it of."""

import copy
import math
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from fastgmm.data.coverage import Coverage, coverage_for_fitting
from fastgmm.data.groups import Groups
from fastgmm.data.profile import profile, profile_cells
from fastgmm.em.progress import Monitor
from fastgmm.em.stopping import StoppingRule, negligible_gain
from fastgmm.engine.engine import Engine
from fastgmm.models.floor import Floor
from fastgmm.models.mixture import Family, Mixture
from fastgmm.models.update import Prior, Update

# How many passes ahead momentum looks for gains: on few rows, and on many, where each is dear.
_HORIZONS, _MANY_ROWS = (40.0, 8.0), 50_000


class Problem:
    """The rows of a fit, and what follows from them alone. Groups are several tables at once."""

    def __init__(self, rows: Engine, monitor: Monitor | None = None) -> None:
        self.rows, self.source, self.monitor = rows, rows.source, monitor or Monitor()
        self.coverage: Coverage | None = coverage_for_fitting(self.source)

    def on(self, sample: Engine) -> "Problem":
        """Return the same problem, with some of its rows standing for all."""
        problem = copy.copy(self)
        problem.rows, problem.source, problem.floor = sample, sample.source, self.floor
        return problem

    @cached_property
    def floor(self) -> Floor:
        """The floor of every fit to these rows."""
        if not isinstance(groups := self.source, Groups):
            seen = None if self.coverage is None else self.coverage.shares
            return Floor.of(profile(self.source), seen is not None)._replace(seen=seen)
        rows, weights = groups.stacked(groups.rows_per_model)
        cells = np.where(weights[..., None] > 0, rows, np.nan).swapaxes(1, 2)
        counts = None if groups.weights is None else weights[:, None] / groups.row_weight
        return Floor.of(profile_cells(cells, counts))


class Settings(NamedTuple):
    """An estimator's checked parameters. None stands for ``"auto"``."""

    family: Family
    n_components: int
    tol: float | None = None
    reg_covar: float | None = None
    max_iter: int = 1000
    n_init: int = 1
    init_params: str = "kmeans"
    automatic: bool = True  # solver="auto"
    prior: Prior | None = None

    def update(self, floor: "Problem | Floor") -> Update:
        """Return the update. A number for ``reg_covar`` takes the place of floor and shrinkage."""
        if self.reg_covar is not None:
            return Update(self.family, self.reg_covar, self.prior)
        floor = floor.floor if isinstance(floor, Problem) else floor
        return Update(self.family, 0.0, self.prior, shrinks=self.prior is None, floor=floor)

    def stopping_rule(self, d: int, n_rows: float | np.ndarray) -> StoppingRule:
        """Return the rule for EM on all rows, of which each model has ``n_rows``."""
        if self.tol is not None:
            return StoppingRule(self.max_iter, self.tol, forecast=False, accelerate=self.automatic)
        gain = negligible_gain(self.family.count_parameters(self.n_components, d), n_rows, d)
        if not self.automatic:
            return StoppingRule(self.max_iter, gain, accelerate=False)
        return StoppingRule(
            self.max_iter, gain, horizon=_HORIZONS[int(np.max(n_rows) > _MANY_ROWS)]
        )


class Given(NamedTuple):
    """A start that the user gave, or parts of one, as batches of one."""

    parts: Mapping[str, np.ndarray] = MappingProxyType({})  # parameters, by name
    is_refit: bool = False  # whether they are a fitted model
    likelihood: float = -math.inf  # per row, of that model's last iteration
    log_offsets: np.ndarray | None = None  # of the first pass, if not those of the weights

    def whole(self, family: Family) -> Mixture | None:
        """Return the start, if all of it was given."""
        return family(**parts) if len(parts := self.parts) == len(family.parameter_names) else None
