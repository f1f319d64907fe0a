"""Filling the cache of compiled kernels ahead of time."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from fastgmm.estimators import checks
from fastgmm.kernels import packing
from fastgmm.kernels.cpu import cholesky, convergence, estimation, seeding, worker
from fastgmm.kernels.cpu.stages import choose_stages
from fastgmm.kernels.layout import SOFT, Job, make_plan
from fastgmm.kernels.runtime import threads
from fastgmm.models import forms
from fastgmm.models.families import STANDARD, unconstrained


def warmup(
    dtypes: Iterable[Any] = ("float64", "float32"),
    covariance_types: Iterable[str] = STANDARD,
    missing: bool = False,
) -> None:
    """Compile and cache all that fits and predictions need, for instance in a container image.

    float32 rows also need the float64 kernels when a model is ill-conditioned. With ``missing``,
    those for missing values are compiled too.
    """
    families = [checks.family(name) for name in covariance_types]
    # k-means is diagonal, and a stream's summary has a covariance for each component.
    wanted = {forms.DIAGONAL, *(f.form for own in families for f in (own, unconstrained(own)))}
    if forms.DENSE in wanted:  # the search starts a full model from tied ones too
        wanted.add(forms.POOLED)
    names = [
        checks.option("dtypes", np.dtype(dtype).name, ("float64", "float32")) for dtype in dtypes
    ]
    cholesky.cholesky_kernel(), cholesky.gram_kernel(), worker.fold_kernel()
    estimation.estimate_kernel(), estimation.floor_kernel(), packing.cancellation_kernel()
    for family in families:
        convergence.convergence_kernel(len(family.parameter_names))
    for dtype in map(np.dtype, names):
        packing.pack_kernel(dtype), packing.centre_kernel(dtype)
        seeding.seeding_kernel(dtype), worker.worker_kernel(dtype)
        for form, has_missing, is_wide in product(wanted, {False, missing}, (False, True)):
            form = form.separate() if has_missing else form
            job = Job(dtype, form.scatter, form.isotropic, SOFT, True, has_missing, 128, 2)
            choose_stages(dtype, make_plan(job, is_wide, 1), True, True, has_missing)
        if threads.may_start_pool():
            worker.parallel_driver(dtype)
