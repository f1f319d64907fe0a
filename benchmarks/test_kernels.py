"""pytest-benchmark timings of the kernels, on one thread: `pytest benchmarks`.

The stages are fused, so each timing adds one stage to the one before.
"""

import numpy as np

from benchmarks.dashboard.shapes import SHAPES, clusters
from fastgmm.data.passes import accumulate, likelihood_and_entropy
from fastgmm.data.row_results import evaluate
from fastgmm.data.source import Request
from fastgmm.data.table import Table
from fastgmm.kernels.cpu.cholesky import inverse_cholesky
from fastgmm.model.families import FAMILIES
from fastgmm.model.mixture import Densities

STAGES = {
    "distances": lambda table, model: evaluate("labels", model, table.dtype, table),
    "responsibilities": lambda table, model: likelihood_and_entropy(table, model, table.dtype),
    "moments": lambda table, model: accumulate(table, model).counts,
}


def pytest_generate_tests(metafunc):
    choices = {"shape": SHAPES, "dtype": ["float64", "float32"], "stage": STAGES, "d": [8, 64, 256]}
    for name in sorted(choices.keys() & metafunc.fixturenames):
        metafunc.parametrize(name, list(choices[name]), ids=str)


def test_sweep(benchmark, shape, dtype, stage):
    X, means = clusters(shape._replace(n=shape.n // 10), dtype=dtype)
    model = Densities.nearest_mean(
        FAMILIES[shape.family], means[None].astype(float), np.ones(shape.d)
    )
    benchmark.group = f"{shape} on a tenth of the rows"
    result = benchmark.pedantic(
        STAGES[stage], (Table.open(X, Request(n_jobs=1)), model), rounds=10, warmup_rounds=1
    )
    assert np.isfinite(result).all()


def test_cholesky(benchmark, d):
    benchmark.group = "16 inverse Cholesky factors"
    _, sound = benchmark.pedantic(
        inverse_cholesky, (np.tile(np.eye(d) + 1, (1, 16, 1, 1)),), rounds=10, warmup_rounds=1
    )
    assert sound
