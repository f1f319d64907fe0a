"""What a model keeps from one call to the next: every cluster in any order, and no row."""

import pickle

import numpy as np
import pytest

from benchmarks import hard_cases as cases
from fastgmm import GaussianMixture
from tests.helpers import both_dtypes, every_family, fit_quietly
from tests.search.variants import every_form, fitted, variants

# Until a stream has shown all its clusters, a spare component may rest on a row or two.
pytestmark = pytest.mark.filterwarnings("ignore:Degenerate fit")


def streamed(model, X, n_batches):
    for batch in np.array_split(X, n_batches):
        model.partial_fit(batch)
    return model


@every_form
@pytest.mark.parametrize(
    ("family", "n_batches", "shape"),
    [("full", 24, (150_000, 3, 30)), ("diag", 16, (10_000, 8, 40)), ("tied", 7, (50_000, 2, 200))],
)
def test_partial_fit_keeps_a_rare_cluster_in_any_order(family, n_batches, shape, form):
    for X, _, seed in variants(cases.rare_and_far, form, *shape, count=1):
        model = GaussianMixture(3, covariance_type=family, random_state=seed)
        assert streamed(model, X, n_batches).score(X) > fitted(X, 3, 0, family).score(X) - 0.02


@pytest.mark.parametrize("seed", range(5))
def test_partial_fit_follows_a_drift_from_cluster_to_cluster(seed):
    rng = np.random.default_rng(seed)
    X, labels = cases.blobs(rng, 10_000, 5, 4, 5)
    X = X[(labels + rng.normal(size=len(X))).argsort()]
    model = streamed(GaussianMixture(5, random_state=seed), X, 15)
    assert model.score(X) > fitted(X, 5).score(X) - 0.02


@pytest.mark.parametrize("missing", ["error", "marginalize"])
@pytest.mark.parametrize(("n", "n_batches", "unit"), [(10_000, 20, 1), (300, 60, -1e-5)])
def test_partial_fit_of_one_component_is_exact(n, n_batches, unit, missing):
    X = unit * np.linspace(0, 10, n)[:, None]
    model = streamed(GaussianMixture(1, missing=missing), X, n_batches)
    assert model.means_.item() == pytest.approx(X.mean(), rel=1e-9)
    assert model.covariances_.item() == pytest.approx(X.var(), rel=1e-9)


@every_family
@both_dtypes
@pytest.mark.parametrize(("n", "n_batches"), [(500, 1), (6000, 12)])
def test_no_model_file_or_pickle_holds_rows(family, dtype, n, n_batches, tmp_path):
    X = np.random.default_rng(0).normal(size=(n, 3)).astype(dtype)
    model = streamed(GaussianMixture(2, covariance_type=family, random_state=0), X, n_batches)
    model.save(tmp_path / "model")
    # Four bytes can match by chance, so a float32 cell is sought beside the next one.
    rows = [row.tobytes()[:8] for row in X] + [value.tobytes() for value in X[:, 0].astype(float)]
    for content in (tmp_path / "model").read_bytes(), pickle.dumps(model):
        assert sum(row in content for row in rows) == 0


@pytest.mark.parametrize("family", ["full", "diag"])
@pytest.mark.parametrize(("n", "unit"), [(5000, 1), (200, 1e-4), (15_000, 1e3)])
@pytest.mark.parametrize("absent", range(3))
def test_a_segment_that_is_absent_for_a_day_comes_back(family, n, unit, absent):
    centres, rng = np.array([[0, 0], [10, 0], [0, 10]]), np.random.default_rng(absent)
    model = GaussianMixture(3, covariance_type=family, random_state=absent, warm_start=True)
    numbers = []
    for present in centres, np.delete(centres, absent, axis=0), centres:
        fit_quietly(model, unit * rng.normal(present.repeat(n, axis=0)))
        numbers.append(model.predict(unit * centres).tolist())
    assert sorted(numbers[0]) == [0, 1, 2]
    assert numbers[2] == numbers[0]
