"""scikit-learn's own installed mixture tests, run on our classes.

`GaussianMixture` has `solver="em"` here, and `BayesianGaussianMixture` its defaults.
"""

import inspect

import numpy as np
import pytest
from sklearn.mixture.tests import test_bayesian_mixture as bayesian_suite
from sklearn.mixture.tests import test_gaussian_mixture as suite

import fastgmm

PRIVATE = "tests scikit-learn's private helpers"
LEFT_OUT = {
    "test_suffstat_sk_full": PRIVATE,
    "test_suffstat_sk_tied": PRIVATE,
    "test_suffstat_sk_diag": PRIVATE,
    "test_gaussian_suffstat_sk_spherical": PRIVATE,
    "test_compute_log_det_cholesky": PRIVATE,
    "test_gaussian_mixture_log_probabilities": PRIVATE,
    "test_gaussian_mixture_precisions_init": PRIVATE,
    "test_gaussian_mixture_all_init_does_not_estimate_gaussian_parameters": PRIVATE,
    "test_log_dirichlet_norm": PRIVATE,
    "test_log_wishart_norm": PRIVATE,
    "test_compare_covar_type": PRIVATE,
    "test_check_weights": "it expects a message that swaps the largest and the smallest weight",
    "test_regularisation": "our message points to reg_covar='auto'",
    "test_gaussian_mixture_array_api_compliance": "no array API dispatch",
    "test_gaussian_mixture_raises_where_array_api_not_implemented": "no array API dispatch",
}
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def _swap_class(monkeypatch):
    def ours(*args, **kwargs):
        return fastgmm.GaussianMixture(*args, solver="em", **kwargs)

    monkeypatch.setattr(suite, "GaussianMixture", ours)
    monkeypatch.setattr(bayesian_suite, "BayesianGaussianMixture", fastgmm.BayesianGaussianMixture)


@pytest.fixture(params=[np.float64, np.float32])
def global_dtype(request):
    if request.param is np.float32 and request.function.__name__ == "test_score":
        pytest.skip("it wants 7 decimals of a float32 mean, which we take in float64")
    return request.param


@pytest.fixture
def global_random_seed():
    return 42


globals().update(
    (f"{name}_bayesian" if module is bayesian_suite else name, test)
    for module in (suite, bayesian_suite)
    for name, test in inspect.getmembers(module, inspect.isfunction)
    if name.startswith("test_") and name not in LEFT_OUT
)
