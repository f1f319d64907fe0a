"""A covariance family that the package has never heard of works wherever its own do."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy.special import softmax
from scipy.stats import norm

import fastgmm
from fastgmm import GaussianMixture, GaussianMixtureIC, fit_groups
from fastgmm.models import forms
from fastgmm.models.mixture import FAMILIES, Mixture
from tests.helpers import assert_close, fit_quietly, parameters, same_partition


class VEI(Mixture):
    """Diagonal covariances of one shape, each with its own volume (Celeux and Govaert, 1995)."""

    name, form = "outside-VEI", forms.DIAGONAL

    @classmethod
    def n_covariance_parameters(cls, k, d):
        return k + d - 1

    @classmethod
    def constrain(cls, covariances, masses):
        variances = np.maximum(covariances, 1e-100)  # (B, K, D, 1)
        masses = np.maximum(masses, 1e-100)[..., None, None]
        volumes = variances.mean(axis=2, keepdims=True)
        for _ in range(30):
            shape = (masses * variances / volumes).sum(axis=1, keepdims=True)
            shape /= np.exp(np.log(shape).mean(axis=2, keepdims=True))
            volumes = (variances / shape).mean(axis=2, keepdims=True)
        return volumes * shape


del FAMILIES[VEI.name]  # known only while these tests run


@pytest.fixture(autouse=True)
def _known(monkeypatch):
    monkeypatch.setitem(FAMILIES, VEI.name, VEI)


MEANS = np.array([[0.0, 0, 0], [25, 0, 10], [0, 50, -10]])
VARIANCES = np.outer([1, 4, 0.25], [1, 4, 0.25])
START = np.full(3, 1 / 3), MEANS + 1, 50 * VARIANCES


def clusters(n):
    labels = np.arange(n) % 3
    noise = np.random.default_rng(0).normal(size=(n, 3))
    return MEANS[labels] + noise * np.sqrt(VARIANCES[labels]), labels


def vei(**params):
    return GaussianMixture(3, covariance_type=VEI.name, random_state=0, **params)


def plain_em(X, max_iter=1, **kwargs):
    weights, means, variances = START
    start = {"weights_init": weights, "means_init": means, "precisions_init": 1 / variances}
    params = {"solver": "em", "tol": 0, "reg_covar": 0, "max_iter": max_iter}
    return fit_quietly(vei(**start, **params), X, **kwargs)


def assert_found(model):
    order = [np.square(model.means_ - mean).sum(axis=1).argmin() for mean in MEANS]
    assert_allclose(model.means_[order], MEANS, atol=0.8)
    assert_allclose(model.covariances_[order], VARIANCES, rtol=0.3)
    shapes = model.covariances_ / model.covariances_[:, :1]
    assert_allclose(shapes, shapes[[0, 0, 0]], rtol=1e-9)


def test_one_iteration_solves_the_likelihood_equations():
    X, (_, means, variances) = clusters(600)[0], START
    r = softmax(norm.logpdf(X[:, None], means, np.sqrt(variances)).sum(axis=2), axis=1)
    model, counts = plain_em(X), r.sum(axis=0)
    assert_allclose(model.means_, r.T @ X / counts[:, None], atol=1e-10)
    ratios = np.einsum("nk,nkd->kd", r, np.square(X[:, None] - model.means_)) / model.covariances_
    assert_allclose(ratios.mean(axis=1), counts)  # for each volume
    assert_allclose(ratios.sum(axis=0), len(X))  # for the shape


@pytest.mark.parametrize("n", [600, 60_000])
def test_the_search_finds_the_clusters(n):
    X, labels = clusters(n)
    model = vei().fit(X)
    assert_found(model)
    assert same_partition(model.predict(X), labels)
    assert model.bic(X) == pytest.approx(-2 * n * model.score(X) + (2 + 9 + 5) * np.log(n))


@pytest.mark.parametrize("hold", ["parquet", "csv", "stream", "dask"], indirect=True)
def test_rows_that_are_not_in_memory(hold, small_pool):
    frame = pd.DataFrame(clusters(30_000)[0], columns=list("abc"))
    held = hold(frame, [7000, 20_000])
    assert_close(parameters(plain_em(held, 2)), parameters(plain_em(frame, 2)), 1e-9)
    assert_found(vei().fit(held))


def test_it_competes_in_the_choice_of_k_and_family():
    families = ["spherical", "diag", VEI.name]
    model = GaussianMixtureIC(range(1, 6), covariance_type=families, random_state=0)
    assert model.fit(clusters(3000)[0]).best_params_ == {
        "n_components": 3,
        "covariance_type": VEI.name,
    }
    assert_found(model.best_estimator_)


def test_weights_count_as_repeats():
    X, repeats = clusters(900)[0], np.random.default_rng(1).integers(4, size=900)
    expected = plain_em(X.repeat(repeats, axis=0), 3)
    assert_close(parameters(plain_em(X, 3, sample_weight=repeats)), parameters(expected), 1e-10)
    assert_found(vei().fit(X, sample_weight=repeats))


def test_a_model_file_opens_where_the_family_is_defined(tmp_path):
    X = clusters(600)[0]
    model = vei().fit(X)
    model.save(tmp_path / "model")
    back = fastgmm.load(tmp_path / "model")
    assert_equal(back.score_samples(X), model.score_samples(X))
    assert_found(back.set_params(warm_start=True).fit(X))
    del FAMILIES[VEI.name]
    with pytest.raises(ValueError, match=VEI.name):
        fastgmm.load(tmp_path / "model")


def test_groups():
    fits = fit_groups(vei(), clusters(3600)[0], np.arange(3600) // 900)
    assert len(fits) == 4
    for model in fits.values():
        assert_found(model)


def test_a_stream_that_is_seen_once():
    model = vei()
    for part in np.split(clusters(6000)[0], 6):
        model.partial_fit(part)
    assert_found(model)
