"""Running the same EM iterations in fastgmm and in its peers."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from sklearn.mixture import GaussianMixture as ScikitLearnMixture

from benchmarks.dashboard.measure import best_time
from fastgmm import GaussianMixture

HAS_ONEDAL = find_spec("daal4py") is not None  # it exists for x86 only


def _fit_onedal(X, start):
    import daal4py  # late, or Numba would adopt its TBB, which a plain install does not have

    means, is_full = start["means_init"], start["covariance_type"] == "full"
    (k, d), dtype = means.shape, means.dtype
    identity = np.eye(d, dtype=dtype) if is_full else np.ones((1, d), dtype)
    return daal4py.em_gmm(
        k,
        fptype="double" if dtype == np.float64 else "float",
        maxIterations=start["max_iter"],
        accuracyThreshold=0.0,
        covarianceStorage="full" if is_full else "diagonal",
    ).compute(X, start["weights_init"][None], means, [identity.copy() for _ in range(k)])


def run_fastgmm(X, start, n_jobs=None, **timing):
    """Return the seconds per iteration from a `fixed_start`, and the model."""
    model = GaussianMixture(solver="em", n_jobs=n_jobs, **start)
    return best_time(partial(model.fit, X), **timing)[0] / start["max_iter"], model


def run_scikit_learn(X, start, **timing):
    """Do as `run_fastgmm`. Its fit ends with one more E-step, which counts as an iteration."""
    seconds, model = best_time(partial(ScikitLearnMixture(**start).fit, X), **timing)
    return seconds / (start["max_iter"] + 1), GaussianMixture.from_sklearn(model)


def run_onedal(X, start, **timing):
    """Do as `run_fastgmm`, or return None twice where oneDAL cannot run."""
    family = start["covariance_type"]
    if not (HAS_ONEDAL and family in ("full", "diag")):
        return None, None
    seconds, result = best_time(partial(_fit_onedal, X, start), **timing)
    weights, covariances = result.weights[0].astype(float), np.array(result.covariances)
    covariances = covariances if family == "full" else covariances[:, 0]
    parameters = weights / weights.sum(), result.means, covariances, family
    return seconds / result.nIterations[0, 0], GaussianMixture.from_parameters(*parameters)
