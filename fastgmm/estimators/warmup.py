"""Filling the cache of compiled kernels ahead of time."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastgmm.estimators import checks
from fastgmm.kernels import packing
from fastgmm.kernels.cpu import cholesky, estimation, pacing, seeding, sweep
from fastgmm.kernels.runtime import threads
from fastgmm.model.families import DIAG, FAMILIES, FULL, TIED


def warmup(
    dtypes: Iterable[Any] = ("float64", "float32"),
    covariance_types: Iterable[str] = tuple(FAMILIES),
    missing: bool = False,
) -> None:
    """Compile and cache all that fits and predictions need, for instance in a container image.

    float32 rows also need the float64 kernels when a model is ill-conditioned. With ``missing``,
    those for missing values are compiled too.
    """
    scatters = {DIAG.scatter} | {checks.family(name).scatter for name in covariance_types}
    if FULL.scatter in scatters:  # its search races tied models where columns are correlated
        scatters.add(TIED.scatter)
    names = [
        checks.option("dtypes", np.dtype(dtype).name, ("float64", "float32")) for dtype in dtypes
    ]
    for build in (
        cholesky.cholesky_kernel,
        cholesky.gram_kernel,
        estimation.estimate_kernel,
        pacing.pace_kernel,
        packing.cancellation_kernel,
        sweep.fold_kernel,
    ):
        build()
    for dtype in map(np.dtype, names):
        for build in packing.pack_kernel, packing.centre_kernel, seeding.seeding_kernel:
            build(dtype)
        for scatter in scatters:
            sweep.sweep_kernel(dtype, scatter, False)
            if missing:
                sweep.sweep_kernel(
                    dtype, FULL.scatter if scatter == TIED.scatter else scatter, True
                )
        if threads.may_start_pool():
            sweep.parallel_driver(dtype)
