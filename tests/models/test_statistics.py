"""Properties of the statistics, on which every way of dividing the rows relies."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastgmm import GaussianMixture
from fastgmm.engine.engine import Engine
from fastgmm.models.mixture import Mixture
from tests import reference
from tests.helpers import (
    assert_close,
    every_family,
    parameters,
    problem,
    textbook,
    two_groups,
    weighted,
)

problems = st.builds(
    problem,
    n=st.integers(300, 1500),
    d=st.integers(1, 20),
    k=st.integers(1, 4),
    family=st.sampled_from(reference.FAMILIES),
    seed=st.integers(0, 1000),
    spread=st.sampled_from([1.0, 5.0, 30.0]),
)


def statistics(X, model, sample_weight=None):
    densities = GaussianMixture.from_parameters(*model)._densities()
    return Engine.open(X, weighted(sample_weight)).e_step(densities)


def arrays(found):
    return found.counts, found.means, found.scatters, found.log_likelihood


@given(problems, st.sets(st.integers(1, 299), min_size=1, max_size=4))
def test_any_split_of_the_rows_gives_the_same_statistics(case, cuts):
    X, model = case
    merged, *rest = (statistics(part, model) for part in np.split(X, sorted(cuts)))
    for part in rest:
        merged = merged.merge(part)
    assert_close(arrays(merged), arrays(statistics(X, model)), 1e-9)


@every_family
def test_chunks_sorted_by_group_merge_although_components_are_empty(family):
    X = two_groups() + 100 * (np.arange(400) >= 200)[:, None]
    model = (*reference.maximise(X, np.eye(2).repeat(200, axis=0), family), family)
    merged, *rest = (statistics(part, model) for part in np.split(X, 8))
    assert merged.counts[0, 1] == 0
    for part in rest:
        merged = merged.merge(part)
    assert_close(arrays(merged), arrays(statistics(X, model)), 1e-10)


@given(problems)
def test_integer_weights_equal_repeated_rows(case):
    X, model = case
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    repeated = statistics(X.repeat(weights, axis=0), model)
    assert_close(arrays(statistics(X, model, sample_weight=weights)), arrays(repeated), 1e-9)


@given(problems)
def test_likelihood_never_falls_without_a_ridge(case):
    X, model = case
    assert np.diff(textbook(X, model, max_iter=6).lower_bounds_).min() > -1e-12


@every_family
def test_a_batch_of_models_equals_each_alone(family):
    X, _ = problem(1500, 9, 3, family)
    models = [
        GaussianMixture.from_parameters(*problem(1, 9, 3, family, seed)[1])._mixture()
        for seed in range(3)
    ]
    batch = Engine.open(X).e_step(Mixture.concatenate(models).densities())
    for b, model in enumerate(models):
        alone = Engine.open(X).e_step(model.densities())
        assert_close(arrays(batch.select(slice(b, b + 1))), arrays(alone), 0)


@every_family
def test_a_component_far_from_the_data_is_pulled_back_as_in_exact_em(family):
    X = np.random.default_rng(0).normal(size=(3000, 24))
    means = np.zeros((2, 24))
    means[1, 0] = X[:, 0].max() + 7
    identity = reference.maximise(X, np.ones((3000, 2)), family)[2]
    model = np.array([0.5, 0.5]), means, identity, family
    expected, actual = reference.em_step(X, *model), parameters(textbook(X, model, reg_covar=1e-9))
    assert expected[0][1] < 1e-10
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-9)
    assert_close(actual, expected, 1e-8)


@every_family
def test_a_mean_that_jumps_far_loses_no_digits(family):
    X, (weights, means, covariances, _) = problem(700, 5, 1, family)
    for dtype, jump, tolerance in (np.float64, 1e9, 1e-9), (np.float32, 1e4, 1e-4):
        fitted = textbook(X.astype(dtype), (weights, means + jump, covariances, family))
        assert_close(
            parameters(fitted), reference.maximise(X, np.ones((700, 1)), family), tolerance
        )
