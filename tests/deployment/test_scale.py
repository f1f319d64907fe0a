"""Very large arrays, and very many fits."""

import sys

import numpy as np
import pytest

from fastgmm import GaussianMixture
from tests.deployment.process import run
from tests.helpers import textbook


def test_an_array_of_more_than_2_to_the_31_elements(tmp_path):
    n, d = 2**26 + 1000, 32
    X = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(n, d))  # holes, which read as zero
    X[-500:] = 9
    model = np.array([0.5, 0.5]), np.array([[1.0] * d, [8.0] * d]), np.ones(2), "spherical"
    fitted = textbook(X, model, reg_covar=1e-3)
    assert fitted.weights_[1] * n == pytest.approx(500)
    np.testing.assert_allclose(fitted.means_, [[0] * d, [9] * d], atol=1e-6)
    labels = GaussianMixture.from_parameters(*(np.float32(a) for a in model[:3]), model[3]).predict(
        X
    )
    assert np.flatnonzero(labels).tolist() == list(range(n - 500, n))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_many_small_fits_keep_memory_and_threads_flat(tmp_path):
    body = """
    from fastgmm import GaussianMixture
    warnings.simplefilter("ignore")

    def usage(n_fits):
        for seed in range(n_fits):
            values = rng.normal(size=(200, 1)) + 12 * rng.integers(4, size=(200, 1))
            GaussianMixture(4, random_state=seed).fit(values)
        return int(open("/proc/self/statm").read().split()[1]), len(os.listdir("/proc/self/task"))

    pages, threads = usage(500)
    later_pages, later_threads = usage(10_000)
    assert later_threads <= threads
    assert (later_pages - pages) * os.sysconf("SC_PAGE_SIZE") < 3e6
    """
    run(tmp_path, body)
