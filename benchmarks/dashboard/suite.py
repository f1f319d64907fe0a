"""The asv suite. asv takes lower as better, so throughput is given as time per row."""

from functools import partial

from fastgmm import GaussianMixture, MultivariateNormal

from .measure import allocated, best_time
from .shapes import MEDIUM, SEPARATIONS, SHAPES, Shape, clusters, fixed_start

DTYPES = ["float64", "float32"]
MILLIONS = MEDIUM._replace(n=2_000_000)
LEAST_GAP = 1e-3  # smaller gaps are noise, and their ratios would read as regressions


def nanoseconds_per_row(call, n_rows):
    call()  # loads or compiles the kernels
    return best_time(call, seconds=1)[0] / n_rows * 1e9


def iteration(shape, dtype="float64", **params):
    X, means = clusters(shape, dtype=dtype)
    model = GaussianMixture(solver="em", **fixed_start(shape, means, 5), **params)
    return nanoseconds_per_row(partial(model.fit, X), 5 * len(X))


class Throughput:
    unit, timeout = "ns/row", 300

    def track_em_iteration(self, shape, dtype):
        return iteration(shape, dtype)

    track_em_iteration.params, track_em_iteration.param_names = (SHAPES, DTYPES), ("shape", "dtype")

    def track_prediction(self, method):
        X, means = clusters(MILLIONS)
        model = GaussianMixture(MILLIONS.k, means_init=means).fit(X[:50_000])
        return nanoseconds_per_row(partial(getattr(model, method), X), len(X))

    track_prediction.params = ["predict", "predict_proba", "score_samples"]
    track_prediction.param_names = ["method"]

    def track_normal_fit(self):
        X, _ = clusters(MILLIONS._replace(k=1, family="diag"))
        return nanoseconds_per_row(partial(MultivariateNormal().fit, X), len(X))


class Threads:
    unit, timeout = "time on all cores / on one", 300

    def track_thread_scaling(self):
        return iteration(MILLIONS) / iteration(MILLIONS, n_jobs=1)


class DefaultFit:
    params, param_names = ([SHAPES[0], MEDIUM], list(SEPARATIONS)), ("shape", "clusters")
    timeout = 300

    def setup(self, shape, separation):
        self.X, self.means = clusters(shape, separation)
        self.make = partial(GaussianMixture, shape.k, covariance_type=shape.family, random_state=0)
        self.model = self.make().fit(self.X)

    def track_time_to_a_good_model(self, shape, separation):
        return best_time(partial(self.make().fit, self.X), seconds=1)[0]

    track_time_to_a_good_model.unit = "seconds"

    def track_likelihood_gap(self, shape, separation):
        """How far the default fit falls short of one from the true means."""
        best = self.make(means_init=self.means).fit(self.X)
        return max(best.score(self.X) - self.model.score(self.X), LEAST_GAP)

    track_likelihood_gap.unit = "nats/row"

    def track_peak_memory(self, shape, separation):
        """What the fit allocates beyond the rows."""
        return allocated(partial(self.make().fit, self.X))

    track_peak_memory.unit = "bytes"


class StartUp:
    timeout, repeat, rounds, warmup_time = 300, 2, 1, 0
    SCRIPT = "import fastgmm, numpy; fastgmm.GaussianMixture(3).fit(numpy.random.rand(20_000, 2))"

    def setup(self):
        GaussianMixture(3).fit(clusters(Shape(20_000, 2, 3, "full"))[0])

    def timeraw_warm_cache(self):
        return self.SCRIPT

    def timeraw_empty_cache(self):
        folder = "import os, tempfile; folder = tempfile.TemporaryDirectory()"
        return self.SCRIPT, f"{folder}; os.environ['NUMBA_CACHE_DIR'] = folder.name"
