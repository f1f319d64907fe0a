"""The asv suite. asv takes lower as better, so throughput is given as time per row."""

import tracemalloc
from functools import partial

from fastgmm import GaussianMixture, MultivariateNormal

from .measure import best_time
from .shapes import MEDIUM, SEPARATIONS, SHAPES, Shape, clusters, fixed_start

DTYPES = ["float64", "float32"]


def nanoseconds_per_row(call, n_rows):
    call()  # loads or compiles the kernels
    return best_time(call)[0] / n_rows * 1e9


class Iteration:
    params, param_names = (SHAPES, DTYPES), ("shape", "dtype")
    unit, timeout = "ns/row", 300

    def track_em_iteration(self, shape, dtype):
        X, means = clusters(shape, dtype=dtype)
        model = GaussianMixture(solver="em", **fixed_start(shape, means, 5))
        return nanoseconds_per_row(partial(model.fit, X), 5 * len(X))


class Prediction:
    params, param_names = (
        (["predict", "predict_proba", "score_samples"], DTYPES),
        ("method", "dtype"),
    )
    unit, timeout = "ns/row", 300

    def track_prediction(self, method, dtype):
        X, means = clusters(MEDIUM, dtype=dtype)
        model = GaussianMixture(MEDIUM.k, means_init=means).fit(X)
        return nanoseconds_per_row(partial(getattr(model, method), X), len(X))


class Normal:
    unit, timeout = "ns/row", 300

    def track_normal_fit(self):
        X, _ = clusters(Shape(5_000_000, 16, 1, "diag"))
        return nanoseconds_per_row(partial(MultivariateNormal().fit, X), len(X))


class DefaultFit:
    params, param_names = ([SHAPES[0], MEDIUM, SHAPES[6]], list(SEPARATIONS)), ("shape", "clusters")
    timeout = 300

    def setup(self, shape, separation):
        self.X, self.means = clusters(shape, separation)
        self.make = partial(GaussianMixture, shape.k, covariance_type=shape.family, random_state=0)
        self.model = self.make().fit(self.X)

    def time_fit(self, shape, separation):
        self.make().fit(self.X)

    def track_likelihood_gap(self, shape, separation):
        """How far the default fit falls short of one from the true means."""
        best = self.make(means_init=self.means).fit(self.X)
        return max(best.score(self.X) - self.model.score(self.X), 0.0)

    track_likelihood_gap.unit = "nats/row"

    def track_working_memory(self, shape, separation):
        tracemalloc.start()
        self.make().fit(self.X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    track_working_memory.unit = "bytes"


class StartUp:
    timeout, repeat, rounds = 300, 3, 1
    SCRIPT = "import fastgmm, numpy; fastgmm.GaussianMixture(3).fit(numpy.random.rand(20_000, 2))"

    def setup(self):
        GaussianMixture(3).fit(clusters(Shape(20_000, 2, 3, "full"))[0])

    def timeraw_warm_cache(self):
        return self.SCRIPT

    def timeraw_empty_cache(self):
        folder = "import os, tempfile; folder = tempfile.TemporaryDirectory()"
        return self.SCRIPT, f"{folder}; os.environ['NUMBA_CACHE_DIR'] = folder.name"
