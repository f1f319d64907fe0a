"""pytest-benchmark timings of the kernels, on one thread: `pytest benchmarks`.

The stages are fused, so each timing adds one stage to the one before.
"""

import numpy as np

from benchmarks.dashboard.shapes import SHAPES, clusters
from fastgmm.data.source import Request
from fastgmm.engine.engine import Engine
from fastgmm.kernels.cpu.cholesky import inverse_cholesky
from fastgmm.models.densities import Densities
from fastgmm.models.forms import form_named

STAGES = {
    "distances": lambda rows, model: rows.per_row("labels", model),
    "responsibilities": Engine.likelihood,
    "moments": lambda rows, model: rows.e_step(model).counts,
}


def pytest_generate_tests(metafunc):
    choices = {"shape": SHAPES, "dtype": ["float64", "float32"], "stage": STAGES, "d": [8, 64, 256]}
    for name in sorted(choices.keys() & metafunc.fixturenames):
        metafunc.parametrize(name, list(choices[name]), ids=str)


def test_sweep(benchmark, shape, dtype, stage):
    X, means = clusters(shape._replace(n=shape.n // 10), dtype=dtype)
    model = Densities.nearest_mean(
        form_named(shape.family), means[None].astype(float), np.ones(shape.d)
    )
    benchmark.group = f"{shape} on a tenth of the rows"
    result = benchmark.pedantic(
        STAGES[stage], (Engine.open(X, Request(n_jobs=1)), model), rounds=10, warmup_rounds=1
    )
    assert np.isfinite(result).all()


def test_cholesky(benchmark, d):
    benchmark.group = "16 inverse Cholesky factors"
    _, is_definite = benchmark.pedantic(
        inverse_cholesky, (np.tile(np.eye(d) + 1, (1, 16, 1, 1)),), rounds=10, warmup_rounds=1
    )
    assert is_definite
