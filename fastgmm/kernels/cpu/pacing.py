"""Momentum and stopping for a batch of EM runs, compiled because small fits are all overhead."""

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


@kernel()
def pace_kernel() -> tuple[Callable[..., int], Any]:
    """Build the function that judges one iteration, and counts the runs that have not converged.

    With ``forecast``, a run converges when the gain still to come is below its TOLERANCE;
    otherwise when its last gain is. It also ends once it cannot hope to reach its TARGET.
    With ``accelerate``, it also writes the next points: a Nesterov step beyond each update. A point
    that lost likelihood is undone, with its momentum.
    """

    def pace(
        states: np.ndarray,
        likelihoods: np.ndarray,
        iteration: int,
        longest_horizon: float,
        noise: float,
        forecast: bool,
        accelerate: bool,
        old: tuple[np.ndarray, np.ndarray, np.ndarray],
        new: tuple[np.ndarray, np.ndarray, np.ndarray],
        ahead: tuple[np.ndarray, np.ndarray, np.ndarray],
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
                size, before = abs(gain), state[GAIN]
                horizon = 1.0
                if forecast:
                    # Gains that shrink by a constant ratio add up to this many more like the
                    # last. A fast phase can hide a slow one, so expect as many again as so far.
                    horizon = size / (before - size) if size < before < math.inf else math.inf
                    horizon = horizon if horizon > iteration else iteration
                    horizon = horizon if horizon < longest_horizon else longest_horizon
                hopeless = likelihood + size * horizon < state[TARGET]
                # Plain EM loses likelihood only to rounding or the ridge, when no gain is left.
                at_noise = forecast and -_SLIGHT_LOSS < gain <= noise
                state[CONVERGED] += size * horizon < state[TOLERANCE] or hopeless or at_noise
                state[LIKELIHOOD], state[GAIN] = likelihood, size
                state[AGE] += accelerate
            running += not state[CONVERGED]
            if not accelerate:
                continue

            momentum = (state[AGE] - 2) / (state[AGE] + 1) if state[AGE] > 2 else 0.0
            k = old[0].shape[1]
            for i in range(b * k, (b + 1) * k):  # at most halve a weight
                value, fall = pointer(new[0])[i], pointer(old[0])[i] - pointer(new[0])[i]
                momentum = 0.5 * value / fall if momentum * fall > 0.5 * value else momentum
            for part in range(3):
                n = (k, old[1].size // n_models, old[2].size // n_models)[part]
                start = (pointer(old[0]), pointer(old[1]), pointer(old[2]))[part]
                end = (pointer(new[0]), pointer(new[1]), pointer(new[2]))[part]
                beyond = (pointer(ahead[0]), pointer(ahead[1]), pointer(ahead[2]))[part]
                for i in range(b * n, (b + 1) * n):
                    end[i] = start[i] if overshot else end[i]
                    beyond[i] = end[i] + momentum * (end[i] - start[i])
        return running

    models = types.Tuple([array_type(float, ndim, readonly=False) for ndim in (2, 3, 4)])
    numbers = types.intp, types.float64, types.float64, types.boolean, types.boolean
    return pace, (array_type(float, 2, readonly=False), array_type(float), *numbers, *[models] * 3)
