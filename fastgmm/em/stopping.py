"""When EM stops."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgmm.data.readers import FLOAT32, FLOAT64
from fastgmm.kernels.cpu import convergence
from fastgmm.kernels.runtime.compiler import unchecked
from fastgmm.models.mixture import Mixture

# Changes in the mean log-likelihood that rounding causes at the least.
_NOISE = {FLOAT32: 1e-8, FLOAT64: 1e-11}
_NO_STEPS = np.empty(0)
Flat = tuple[np.ndarray, ...]  # a batch's parameters, each as a vector


def flat(mixture: Mixture) -> Flat:
    """Return views of the parameters, which must be in C order."""
    return tuple([array.ravel() for array in mixture.arrays])


def negligible_gain(n_parameters: int, n_rows: float | np.ndarray, d: int) -> np.ndarray:
    """Return the gain in mean log-likelihood that is not worth having.

    The exact optimum overfits by half a nat a parameter, so a part of that is nothing on new rows.
    Small problems are cheap, and are held to more digits. In large models the gains are real long
    after they fall below the overfit, so there is a ceiling too.
    """
    overfit, size = 0.5 * n_parameters / n_rows, np.minimum(n_rows / 50_000, 1e6) ** 2
    gain = np.minimum(np.maximum(0.2 * overfit, 1e-5), overfit * size)
    return np.minimum(gain, 0.005 + 5e-5 * d)


class StoppingRule(NamedTuple):
    """How a run of EM steps, and when it ends."""

    max_iter: int
    tolerance: float | np.ndarray  # per row; one for all models, or one each
    forecast: bool = True  # compare the gain still to come with it, and not the last gain
    accelerate: bool = True  # by momentum
    target: float | np.ndarray = -math.inf  # a run that cannot reach this likelihood is given up
    horizon: float = 1000.0  # the forecast looks at most this many iterations ahead
    # Measures the (B,) steps between two models, to judge by those where the likelihood is flat.
    distance: Callable[[Mixture, Mixture], np.ndarray] | None = None

    def begin(
        self, n_models: int, total_weight: float | np.ndarray, likelihood: float
    ) -> np.ndarray:
        """Return the states of runs whose last iteration had a mean log-likelihood."""
        states = np.zeros((n_models, convergence.STATE_SIZE))
        states[:, convergence.LIKELIHOOD], states[:, convergence.GAIN] = likelihood, math.inf
        states[:, convergence.TOTAL_WEIGHT] = total_weight
        states[:, convergence.TOLERANCE] = self.tolerance
        states[:, convergence.TARGET] = self.target
        return states

    def judge(
        self,
        states: np.ndarray,
        totals: np.ndarray,
        iteration: int,
        dtype: np.dtype,
        old: Mixture,
        new: Mixture,
        ahead: Mixture,
    ) -> int:
        """Take one iteration into the states, move ``ahead`` on, and count the runs that go on."""
        steps = _NO_STEPS if self.distance is None else self.distance(old, new)
        rule = self.horizon, _NOISE[dtype], self.forecast, self.accelerate
        kernel = unchecked(convergence.convergence_kernel(len(old.arrays)))
        return kernel(states, totals, steps, iteration, *rule, flat(old), flat(new), flat(ahead))
