"""The stopping rule and momentum for a batch of runs, compiled because small fits are overhead."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from fastgmm.kernels.runtime.compiler import array_type, kernel
from fastgmm.kernels.simd.pointer import pointer

# The fields of a run's state. AGE counts the steps since its momentum was last dropped.
LIKELIHOOD, GAIN, AGE, CONVERGED, TOTAL_WEIGHT, TOLERANCE, TARGET, STATE_SIZE = range(8)
_SLIGHT_LOSS = 1e-5  # per row
_MOST_MOMENTUM = 0.97  # so that swings too small to show in the likelihood still die down


@kernel()
def convergence_kernel(n_arrays: int) -> tuple[Callable[..., int], Any]:
    """Build the function that judges one iteration, and counts the runs that have not converged.

    With ``forecast``, a run converges when the gain still to come is below its TOLERANCE;
    otherwise when its last gain is. ``steps``, unless empty, stand in for the gains. A run also
    ends once it cannot hope to reach its TARGET.

    With ``accelerate``, it writes the next points too: a Nesterov step beyond each update. A point
    that lost likelihood is undone, with its momentum (O'Donoghue and Candès, 2015). The models
    come as flat arrays, with the weights first.
    """

    def converge(
        states: np.ndarray,
        likelihoods: np.ndarray,
        steps: np.ndarray,
        iteration: int,
        longest_horizon: float,
        noise: float,
        forecast: bool,
        accelerate: bool,
        old: tuple[np.ndarray, ...],
        new: tuple[np.ndarray, ...],
        ahead: tuple[np.ndarray, ...],
    ) -> int:
        n_models, running = states.shape[0], 0
        for b in range(n_models):
            state = pointer(states) + b * STATE_SIZE
            likelihood = pointer(likelihoods)[b] / state[TOTAL_WEIGHT]
            gain = likelihood - state[LIKELIHOOD]
            overshot = state[AGE] > 2 and gain < -noise
            if overshot:
                state[AGE] = 1.0
            else:
                size, before = pointer(steps)[b] if steps.size else abs(gain), state[GAIN]
                horizon = 1.0
                if forecast:
                    # Gains that shrink by a constant ratio add up to this many more like the
                    # last. A fast phase can hide a slow one, so expect as many again as so far.
                    horizon = size / (before - size) if size < before < math.inf else math.inf
                    horizon = horizon if horizon > iteration else iteration
                    horizon = horizon if horizon < longest_horizon else longest_horizon
                hopeless = likelihood + size * horizon < state[TARGET]
                # Plain EM loses likelihood only to rounding or shrinkage, when no gain is left.
                at_noise = forecast and not steps.size and -_SLIGHT_LOSS < gain <= noise
                state[CONVERGED] += size * horizon < state[TOLERANCE] or hopeless or at_noise
                state[LIKELIHOOD], state[GAIN] = likelihood, size
                state[AGE] += accelerate
            running += not state[CONVERGED]
            if not accelerate:
                continue

            momentum = (state[AGE] - 2) / (state[AGE] + 1) if state[AGE] > 2 else 0.0
            momentum = momentum if momentum < _MOST_MOMENTUM else _MOST_MOMENTUM
            k = old[0].size // n_models
            for i in range(b * k, (b + 1) * k):  # at most halve a weight
                value, fall = pointer(new[0])[i], pointer(old[0])[i] - pointer(new[0])[i]
                momentum = 0.5 * value / fall if momentum * fall > 0.5 * value else momentum
            for part in range(n_arrays):
                n = old[part].size // n_models
                start, end, beyond = pointer(old[part]), pointer(new[part]), pointer(ahead[part])
                for i in range(b * n, (b + 1) * n):
                    end[i] = start[i] if overshot else end[i]
                    beyond[i] = end[i] + momentum * (end[i] - start[i])
        return running

    models = types.UniTuple(array_type(float, readonly=False), n_arrays)
    numbers = types.intp, types.float64, types.float64, types.boolean, types.boolean
    figures = array_type(float, 2, readonly=False), array_type(float), array_type(float)
    return converge, (*figures, *numbers, *[models] * 3)
