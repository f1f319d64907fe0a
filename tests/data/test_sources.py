"""Files, streams, Dask and Spark give what the same rows give in memory."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm import BayesianGaussianMixture, GaussianMixture, GaussianMixtureIC, MultivariateNormal
from tests.helpers import (
    assert_close,
    every_family,
    fit_quietly,
    parameters,
    problem,
    punctured,
    same_partition,
    textbook,
    two_groups,
)

pytestmark = pytest.mark.usefixtures("small_pool")
CUTS = (0, 1, 7000, 7000, 21_000)  # with empty partitions, and one of a single row


def named(X):
    return pd.DataFrame(X, columns=list("abcdef")[: X.shape[1]])


def sorted_rows(family="full", spread=8.0):
    X, model = problem(30_000, 3, 4, family, spread=spread)
    return named(X[np.argsort(np.arange(len(X)) % 4, kind="stable")]), model


@every_family
def test_textbook_em_matches_memory(hold, family):
    frame, model = sorted_rows(family)
    found, expected = textbook(hold(frame, CUTS), model, 2), textbook(frame, model, 2)
    assert_close(parameters(found), parameters(expected), 1e-9)
    assert_allclose(found.lower_bounds_, expected.lower_bounds_, rtol=1e-12)
    assert found.feature_names_in_.tolist() == ["a", "b", "c"]


def test_weights_may_be_a_column_and_a_whole_partition_may_have_none(hold):
    frame, model = sorted_rows()
    weights = np.random.default_rng(0).integers(4, size=len(frame)) * (frame.index >= 7000) / 3
    source = hold(frame.assign(w=weights), CUTS)
    found, expected = (textbook(X, model, 2, w) for X, w in [(source, "w"), (frame, weights)])
    assert_close(parameters(found), parameters(expected), 1e-9)
    assert found.bic(source, "w") == pytest.approx(expected.bic(frame, weights), rel=1e-12)


def test_few_rows_give_the_very_fit_that_memory_gives(hold):
    frame = named(two_groups())
    fits = [
        GaussianMixture(2, random_state=0).fit(X) for X in (hold(frame, range(50, 400, 50)), frame)
    ]
    assert_close(*map(parameters, fits), 1e-12)


def test_default_fit_on_sorted_rows_finds_a_cluster_that_no_sample_holds(hold):
    frame, _ = sorted_rows(spread=30)
    frame.iloc[-4:] += 300
    labels = np.append(np.arange(30_000)[:-4] // 7500, [4] * 4)
    model = GaussianMixture(5, covariance_type="spherical", random_state=0).fit(hold(frame, CUTS))
    assert same_partition(model.predict(frame), labels)
    assert model.n_iter_ < 6


def test_the_other_estimators_take_it_too(hold):
    frame, _ = sorted_rows(spread=30)
    source = hold(frame, CUTS)
    normal = MultivariateNormal().fit(source)
    assert_allclose(normal.covariance_, np.cov(frame.T, bias=True), rtol=1e-11)
    assert normal.score(source) == pytest.approx(normal.score(frame), rel=1e-12)
    chosen = GaussianMixtureIC([2, 4, 6], covariance_type="diag", random_state=0).fit(source)
    assert chosen.best_params_["n_components"] == 4


def test_predictions_take_the_models_columns_by_name(hold, collect):
    frame, model = sorted_rows()
    frame, model = frame[::10], textbook(frame, model)
    source = hold(frame[["c", "a", "b"]].assign(other=1.5), (0, 1, 700))
    for method, column in [
        (model.predict, "prediction"),
        (model.predict_proba, "probabilities"),
        (model.score_samples, "log_density"),
        (model.mahalanobis, "mahalanobis"),
    ]:
        assert_allclose(collect(method(source), column), method(frame), rtol=1e-12)
    assert_allclose(model.mean_gradient(source), model.mean_gradient(frame), rtol=1e-8)


def test_annotate_keeps_columns_and_order(hold, collect):
    frame, model = sorted_rows()
    frame, model = frame[::10], textbook(frame, model)
    ids = {"id": 2**60 + np.arange(len(frame)), "tag": [f"t{i}" for i in range(len(frame))]}
    found = collect(model.annotate(hold(frame.assign(**ids), (0, 1, 700)), keep=["tag", "id", "a"]))
    assert list(found) == ["tag", "id", "a", "label", "probability", "log_density"]
    assert found["tag"].tolist() == ids["tag"]
    assert_array_equal(found["id"], ids["id"])
    assert_array_equal(found["a"], frame["a"])
    assert_array_equal(found["label"], model.predict(frame))
    assert_allclose(found["probability"], model.predict_proba(frame).max(axis=1), rtol=1e-12)
    assert_allclose(found["log_density"], model.score_samples(frame), rtol=1e-12)


def test_missing_values_adaptation_and_the_bayesian_mixture(hold, collect):
    frame, start = sorted_rows()
    holed = named(punctured(frame.to_numpy(), 0.1)).dropna(how="all")
    source = hold(holed, CUTS)
    found, model = (textbook(X, start, missing="marginalize") for X in (source, holed))
    assert_close(parameters(found), parameters(model), 1e-9)
    assert_close(parameters(model.adapt(source)), parameters(model.adapt(holed)), 1e-9)
    assert_allclose(collect(model.impute(source)), model.impute(holed), rtol=1e-9)
    assert_array_equal(collect(model.annotate(source))["n_observed"], holed.count(axis=1))

    bayesian = BayesianGaussianMixture(4, max_iter=1, tol=1e9, solver="em", warm_start=True)
    fit_quietly(bayesian, frame)
    fits = [copy.copy(bayesian).fit(X) for X in (hold(frame, CUTS), frame)]
    assert_close(*map(parameters, fits), 1e-9)


def test_a_bad_cell_is_named_and_never_dropped(hold):
    frame, model = sorted_rows()
    frame.loc[7005, "b"] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*(row 5|row 7005|line 7)\b.*'b'"):
        textbook(hold(frame, CUTS), model)


def test_a_column_that_the_model_needs_is_named(hold):
    frame = named(two_groups())
    with pytest.raises(ValueError, match="'b'"):
        GaussianMixture(2).fit(frame).score(hold(frame.rename(columns={"b": "z"})))
