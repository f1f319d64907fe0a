"""`marginal`, `condition`, `impute` and `adapt`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm import GaussianMixture, MultivariateNormal
from tests import reference
from tests.helpers import assert_close, every_family, parameters, problem, textbook

NAMES = ["a", "b", "c", "d"]


def named_model(family, **params):
    X, start = problem(30, 4, 3, family)
    model = GaussianMixture.from_parameters(*start, feature_names=NAMES, **params)
    return pd.DataFrame(X, columns=NAMES), start, model


@every_family
def test_joint_density_is_marginal_times_conditional(family):
    frame, _, model = named_model(family)
    frame = frame.assign(d=0.7, b=-1.2)
    marginal, conditional = model.marginal(["d", 1]), model.condition({"d": 0.7, 1: -1.2})
    assert marginal.feature_names_in_.tolist() == ["d", "b"]
    assert (conditional.covariance_type, conditional.feature_names_in_.tolist()) == (
        family,
        ["a", "c"],
    )
    parts = marginal.score_samples(frame[["d", "b"]]) + conditional.score_samples(frame[["a", "c"]])
    assert_allclose(parts, model.score_samples(frame), rtol=1e-12)
    filled = model.impute(frame.assign(a=np.nan, c=np.nan))
    assert_allclose(filled.loc[0, ["a", "c"]], conditional.weights_ @ conditional.means_)


def test_a_far_condition_leaves_a_usable_model():
    conditional = named_model("full")[2].condition({"a": 1e6})
    assert sorted(conditional.weights_) == [0, 0, 1]
    assert np.isfinite(conditional.score(pd.DataFrame(conditional.sample(5)[0], columns=NAMES[1:])))


def test_one_normal_gives_linear_regression():
    X = problem(200, 3, 2, "full")[0]
    normal = MultivariateNormal().fit(X)
    line, (squares,), *_ = np.linalg.lstsq(np.c_[X[:, :2], np.ones(200)], X[:, 2])
    conditional = normal.condition({0: 1.0, 1: 2.0})
    assert_allclose(
        [conditional.mean_[0], conditional.covariance_[0, 0]], [line @ [1, 2, 1], squares / 200]
    )
    means, variances = normal.impute([[1, 2, np.nan]], return_variance=True)
    assert_allclose([means[0], variances[0]], [[1, 2, line @ [1, 2, 1]], [0, 0, squares / 200]])
    assert_allclose(normal.marginal(-1).covariance_, [[X[:, 2].var()]])


def test_bad_columns_are_named():
    model = named_model("diag")[2]
    for call, argument, cause in [
        (model.marginal, ["z"], "no column 'z'"),
        (model.marginal, [4], "no column 4"),
        (model.marginal, ["a", 0], "none twice"),
        (model.marginal, [], "at least one"),
        (model.condition, dict.fromkeys(NAMES, 0), "none is left"),
        (model.condition, {"a": np.nan}, "NaN"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call(argument)


@pytest.mark.parametrize("family", ["full", "diag"])
@pytest.mark.parametrize("n", [1, 30])
def test_adaptation_follows_the_published_formulas(family, n):
    frame, start, model = named_model(family, reg_covar=0)
    X, (weights, means, covariances, _) = frame.to_numpy()[:n], start
    shares = reference.responsibilities(X, *start)
    counts = shares.sum(axis=0)
    trust = counts / (counts + 5)
    new_weights = trust * counts / n + (1 - trust) * weights
    new_means = (shares.T @ X + 5 * means) / (counts + 5)[:, None]
    old = reference.as_matrices(covariances, family, 3, 4) + means[:, :, None] * means[:, None]
    seconds = (np.einsum("nk,ni,nj->kij", shares, X, X) + 5 * old) / (counts + 5)[:, None, None]
    new = reference.constrain(seconds - new_means[:, :, None] * new_means[:, None], counts, family)
    adapted = model.adapt(frame[:n], relevance=5, update=["weights", "means", "covariances"])
    assert_close(parameters(adapted), (new_weights / new_weights.sum(), new_means, new), 1e-12)


@every_family
def test_what_is_not_named_stays_frozen_and_so_does_the_original(family):
    frame, start, model = named_model(family)
    for index, part in enumerate(["weights", "means", "covariances"]):
        moved = parameters(model.adapt(frame + 1, update=part))
        assert [not np.array_equal(a, b) for a, b in zip(moved, start, strict=False)] == [
            i == index for i in range(3)
        ]
    assert_close(parameters(model), start[:3], 0)
    assert_close(parameters(model.adapt(frame[:0])), start[:3], 0)


@every_family
def test_no_relevance_is_one_em_step_and_weights_are_repeats(family):
    frame, start, model = named_model(family, reg_covar=0.01)
    weights, parts = np.arange(30) % 3, ("weights", "means", "covariances")
    expected = textbook(frame, start, 1, weights, reg_covar=0.01)
    assert_close(parameters(model.adapt(frame, 0, parts, weights)), parameters(expected), 1e-12)
    repeated = model.adapt(frame.loc[frame.index.repeat(weights)])
    assert_close(parameters(model.adapt(frame, sample_weight=weights)), parameters(repeated), 1e-12)


def test_covariances_alone_are_taken_about_the_frozen_means():
    model = GaussianMixture.from_parameters([1], [[0]], [[[1]]], reg_covar=0)
    assert_array_equal(model.adapt([[3]], 1, "covariances").covariances_, [[[5]]])
    with pytest.raises(ValueError, match="'update' parameter"):
        model.adapt([[3]], update="variances")
