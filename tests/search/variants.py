"""Other forms of one table, in which a fit must find the same clusters."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from fastgmm import GaussianMixture
from tests.helpers import fit_quietly

FORMS = ["plain", "sorted", "other units"]
every_form = pytest.mark.parametrize("form", FORMS)


def in_other_units(X, rng):
    """Scale each column by up to 10,000 either way, perhaps mirror it, and shift it."""
    d = X.shape[1]
    scales = rng.choice([-1, 1], d) * 10 ** rng.uniform(-4, 4, d)
    return (scales * (X + rng.uniform(-50, 50, d))).astype(X.dtype)


def variants(case, form, *arguments, count=2):
    """Yield rows, labels and a seed, for some draws of a generated case in one form."""
    for seed in range(first := 100 * FORMS.index(form), first + count):
        rng = np.random.default_rng(seed)
        X, labels = case(rng, *arguments)
        if form == "sorted":
            order = np.lexsort([X[:, 0], labels])
            X, labels = X[order], labels[order]
        yield in_other_units(X, rng) if form == "other units" else X, labels, seed


def fitted(X, k, seed=0, family="full", estimator=GaussianMixture):
    return fit_quietly(estimator(k, covariance_type=family, random_state=seed), X)


def agreement(X, labels, seed, family="full", estimator=GaussianMixture):
    """Return the adjusted Rand index of a default fit with as many components as labels."""
    model = fitted(X, len(set(labels)), seed, family, estimator)
    return adjusted_rand_score(labels, model.predict(X))
