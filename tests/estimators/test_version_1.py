"""Work that release 0.4.0 began goes on. Its files in `version_1/` are never written again."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastgmm
from fastgmm import GaussianMixture, MultivariateNormal, SufficientStatistics
from tests.helpers import ROOT, assert_close, parameters

FIXTURES = ROOT / "tests" / "estimators" / "version_1"
_I = np.arange(300)  # exact in binary and free of random numbers, since checkpoints hash the rows
X = np.c_[_I * 37 % 101 + 64 * (_I % 2), _I * 53 % 103 + 48 * (_I % 2)] / 16


def stored_statistics(name):
    """Those of the first 200 rows."""
    return SufficientStatistics.from_bytes((FIXTURES / f"{name}.statistics").read_bytes())


def test_a_mixtures_statistics_merge_with_new_ones():
    start = [0.5, 0.5], [[2, 2], [8, 7]], [np.eye(2)] * 2
    model, expected = (GaussianMixture.from_parameters(*start) for _ in range(2))
    model.update(stored_statistics("GaussianMixture") + model.statistics(X[200:]))
    assert_close(parameters(model), parameters(expected.update(expected.statistics(X))), 1e-12)


def test_a_normals_statistics_merge_with_new_ones():
    normal = MultivariateNormal()
    normal.update(stored_statistics("MultivariateNormal") + normal.statistics(X[200:]))
    assert_allclose(normal.covariance_, np.cov(X.T, bias=True), rtol=1e-12)


@pytest.mark.parametrize(
    ("solver", "history"),
    [
        ("auto", [-4.543671137594307, -4.5436711339620635, -4.543671130471419]),
        ("em", [-4.555015259050977, -4.545569045033504, -4.5441198167746695]),
    ],
)
def test_a_checkpoint_resumes_from_the_model_in_it(tmp_path, solver, history):
    path = shutil.copy(FIXTURES / f"{solver}.checkpoint", tmp_path)
    model = GaussianMixture(2, solver=solver, tol=1e-10, random_state=0, checkpoint=path)
    with pytest.raises(ValueError, match="other data"):
        model.fit(X + 1)
    assert model.fit(X).lower_bounds_[:3] == history
    assert model.lower_bounds_[3] > history[-1]
    assert model.converged_
    assert model.score(X) == pytest.approx(-4.543671044, abs=1e-7)  # where 0.4.0 ended
    assert not list(tmp_path.iterdir())


def test_a_streams_first_rows_become_its_summary(tmp_path):
    path = FIXTURES / "GaussianMixture-opening.fastgmm"
    with np.load(path) as archive:
        (entry,) = json.loads(archive["header.json"])["state"]["opening"]["rows"]["$tuple"]
        first = archive[entry["$array"]]
    fastgmm.load(path).save(tmp_path / "model")
    with np.load(tmp_path / "model") as archive:
        header = json.loads(archive["header.json"])
    assert (header["version"], "opening" in header["state"]) == (2, False)
    later = first + 0.5
    for model in map(fastgmm.load, (path, tmp_path / "model")):
        model.partial_fit(pd.DataFrame(later, columns=model.feature_names_in_))
        assert model.n_samples_seen_ == 100
        assert_allclose(model.weights_ @ model.means_, np.r_[first, later].mean(axis=0), atol=0.02)
