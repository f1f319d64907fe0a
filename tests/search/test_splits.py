"""Each way of splitting on the fault that it is for, and the gains against the reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

from benchmarks import hard_cases as cases
from fastgmm.em.settings import Problem, Settings
from fastgmm.engine.engine import Engine
from fastgmm.models.families import Diag, Full
from fastgmm.search import splits
from tests import reference
from tests.helpers import weighted
from tests.search.variants import in_other_units

every_class = pytest.mark.parametrize("family", [Full, Diag])


def splits_of(X, parents, family=Full, seed=0, weights=None):
    """Return the model with a component for each of the rows' ``parents``, and its splits."""
    shares = np.eye(parents.max() + 1)[parents] * (1 if weights is None else weights[:, None])
    mixing, means, covariances = reference.maximise(X, shares, family.name)
    mixture = family(mixing[None], means[None], covariances.reshape(1, *means.shape, -1).copy())
    rows = Engine.open(X, weighted(weights))
    update = Settings(family, len(means)).update(Problem(rows))
    rng = np.random.default_rng(seed)
    return mixture, splits.find_splits(rows, mixture, update, X.std(axis=0)[None], 2, rng)


def log_terms(X, mixture, b=0):
    """The (N, K) joint log-densities of a model, in whatever units."""
    roots = np.linalg.cholesky(mixture.relax(Full).covariances[b])
    white = np.linalg.solve(roots, (X - mixture.means[b][:, None]).swapaxes(1, 2))
    offsets = np.log(mixture.weights[b]) - np.log(roots.diagonal(0, 1, 2)).sum(axis=1)
    return offsets - np.square(white).sum(axis=1).T / 2


def first_cluster(case, *arguments):
    """The rows of a case without its second cluster, and which of them are the few."""

    def generate(rng):
        X, labels = case(rng, *arguments)
        return X[labels != 1], labels[labels != 1]

    return generate


FAULTS = {
    "telling_column": lambda rng: cases.telling_column(rng, 1000, 2, 40, 10),
    "telling_direction": lambda rng: cases.parallel_flats(rng, 2000, 2, 6, 100),
    "principal_axis": lambda rng: cases.blobs(rng, 1000, 2, 20, 2),
    "core_and_tails": first_cluster(cases.heavy_tails, 2000, 8),
    "farthest_row": first_cluster(cases.rare_and_far, 2000, 4, 1),
    "dense_spot": first_cluster(cases.tight_inside_broad, 4000, 5, 0.03),
    "point_mass": first_cluster(cases.zeros_in_the_middle, 4000, 5, 0.05),
}


@pytest.mark.parametrize("way", splits.WAYS, ids=lambda way: way.__name__)
@pytest.mark.parametrize("seed", range(3))
def test_each_way_alone_parts_the_rows_that_it_is_for(way, seed, monkeypatch):
    monkeypatch.setattr(splits, "WAYS", [way])
    X, labels = FAULTS[way.__name__](rng := np.random.default_rng(seed))
    X = in_other_units(X, rng) if seed else X
    _, found = splits_of(X, 0 * labels, seed=seed)
    assert adjusted_rand_score(labels, log_terms(X, found.pairs).argmax(axis=1)) > 0.9
    assert found.gains.item() > 0.1


@every_class
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_gain_is_what_the_whole_model_gains(family, is_weighted):
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=2000)
    X = np.array([0, 100, 108, 300])[labels, None] + rng.normal(size=(2000, 3))
    weights = rng.integers(1, 4, 2000) * 1.0 if is_weighted else None
    mixture, found = splits_of(X, np.array([0, 1, 1, 2])[labels], family, weights=weights)
    assert found.gains.max(axis=2).argmax() == 1

    def score(model):
        return np.average(np.logaddexp.reduce(log_terms(X, model), axis=1), weights=weights)

    for at in np.ndindex(found.gains.shape):
        appeal = np.zeros(found.gains.shape)
        appeal[at] = 1
        larger = found.apply(mixture, np.array([0]), appeal, 1)
        assert_allclose(larger.weights.sum(), 1)
        assert score(larger) - score(mixture) == pytest.approx(found.gains[at], abs=1e-8)


@every_class
@pytest.mark.parametrize("step", [1e-9, 1], ids=["continuous", "rounded"])
def test_a_normal_gains_no_more_than_overfit(family, step):
    X = step * np.round(np.random.default_rng(0).normal(size=(5000, 3)) / step)
    _, found = splits_of(X, np.zeros(5000, int), family)
    assert len(X) * found.gains.max() < 3 * family.count_parameters(1, 3)
