import json
import zipfile
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import sklearn.mixture
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal
from sklearn.exceptions import NotFittedError

import fastgmm
from fastgmm import GaussianMixture, GaussianMixtureIC, MultivariateNormal
from tests.helpers import ROOT, both_dtypes, every_family, fit_quietly, problem, two_groups

FIXTURES = ROOT / "tests" / "estimators" / "version_1"
FRAME = pd.DataFrame(two_groups(), columns=["größe", "b"])


def reloaded(model, folder):
    model.save(folder / "model")
    return fastgmm.load(folder / "model")


def attributes(model):
    return {k: v for k, v in vars(model).items() if k.endswith("_") and k != "best_estimator_"}


@every_family
@both_dtypes
def test_a_mixture_comes_back_bit_for_bit(tmp_path, family, dtype):
    X = FRAME.astype(dtype)
    model = GaussianMixture(2, covariance_type=family, means_init=np.eye(2), warm_start=True).fit(X)
    back = reloaded(model, tmp_path)
    assert_equal(back.get_params(), model.get_params())
    assert_equal(attributes(back), attributes(model))
    assert back.means_.dtype == dtype
    assert_equal(back.score_samples(X), model.score_samples(X))
    assert_equal(attributes(back.fit(X[::2])), attributes(model.fit(X[::2])))


@pytest.mark.parametrize(
    "make",
    [
        lambda: GaussianMixtureIC(range(1, 4)).fit(FRAME),
        lambda: MultivariateNormal().fit(FRAME),
        lambda: GaussianMixture.from_sklearn(sklearn.mixture.GaussianMixture(2).fit(FRAME)),
        lambda: GaussianMixture(2, max_iter=0, callback=print).fit(FRAME),
        lambda: fit_quietly(GaussianMixture(4), FRAME.iloc[[0, 300] * 50]),
    ],
)
def test_every_kind_of_model_comes_back(tmp_path, make):
    model = make()
    back = reloaded(model, tmp_path)
    assert type(back) is type(model)
    assert_equal(attributes(back), attributes(model))
    assert_equal(back.score_samples(FRAME), model.score_samples(FRAME))


@pytest.mark.parametrize("rng", [np.random.RandomState, np.random.default_rng])
def test_a_generator_goes_on_where_it_was(tmp_path, rng):
    model = GaussianMixture(2, random_state=rng(0)).fit(FRAME)
    assert_equal(reloaded(model, tmp_path).sample(5), model.sample(5))


@pytest.mark.parametrize("make", [lambda: GaussianMixture(3, random_state=0), MultivariateNormal])
def test_partial_fit_goes_on_as_if_never_saved(tmp_path, make):
    straight, saved = make(), make()
    for part in np.split(problem(12_000, 2, 3, "full", spread=6)[0], 12):
        straight.partial_fit(part)
        saved = reloaded(saved.partial_fit(part), tmp_path)
    assert_equal(attributes(saved), attributes(straight))
    assert (tmp_path / "model").stat().st_size < 10_000  # no rows are left in it


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.fastgmm")), ids=lambda path: path.stem)
def test_version_1_files_open(path):
    model, expected = fastgmm.load(path), json.loads((FIXTURES / "expected.json").read_text())
    rows = pd.DataFrame(expected["rows"])
    assert type(model).__name__ == path.stem.split("-")[0]
    assert_allclose(model.score_samples(rows), expected[path.stem]["log_densities"], rtol=1e-6)
    if "after_partial_fit" in expected[path.stem]:
        assert model.partial_fit(rows).n_samples_seen_ == expected[path.stem]["after_partial_fit"]


@given(st.data())
def test_damage_is_refused_or_harmless(tmp_path_factory, data):
    original = FIXTURES / "GaussianMixture.fastgmm"
    content, path = bytearray(original.read_bytes()), tmp_path_factory.mktemp("m") / "hurt.model"
    at = data.draw(st.integers(0, len(content) - 1))
    content[at] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content[:at] if data.draw(st.booleans()) else content)
    try:
        outcome = attributes(fastgmm.load(path))
    except ValueError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert f"{path} is damaged" in outcome
    else:
        assert_equal(outcome, attributes(fastgmm.load(original)))


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"format": "fastgmm model", "version": 3}, "version 3, which is newer.*Upgrade"),
        ({"format": "fastgmm checkpoint", "version": 1}, "is a fastgmm checkpoint"),
        ({"format": "fastgmm model", "version": 1, "estimator": "warmup"}, "damaged"),
    ],
)
def test_other_archives_are_refused(tmp_path, header, cause):
    with zipfile.ZipFile(tmp_path / "other.npz", "w") as archive:
        archive.writestr("header.json", json.dumps(header))
    with pytest.raises(ValueError, match=rf"other\.npz.*{cause}"):
        fastgmm.load(tmp_path / "other.npz")


def test_a_failed_save_keeps_the_old_file(tmp_path):
    model = GaussianMixture(2).fit(FRAME)
    model.save(path := tmp_path / "model")
    stored = path.read_bytes()
    with pytest.raises(TypeError, match="cannot be saved"):
        model.set_params(tol=object()).save(path)
    with pytest.raises(NotFittedError):
        GaussianMixture().save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [stored]


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24.0).reshape(2, 3, 4).T,
        np.arange(24, dtype=">i2").reshape(4, 6)[::2, ::3],
        np.array(["größe", ""]),
        np.array([True, False]),
        np.empty((0, 3), np.float32),
        np.array(1.5),
    ],
)
def test_arrays_of_any_layout_come_back_writable(tmp_path, array):
    model = GaussianMixture().fit(FRAME)
    model.extra_ = array
    back = reloaded(model, tmp_path).extra_
    np.testing.assert_array_equal(back, array, strict=True)
    assert back.flags.writeable
    assert back.flags.aligned


def test_a_named_tuple_among_the_parameters_is_saved_as_a_tuple(tmp_path):
    model = GaussianMixture(means_init=[namedtuple("Point", "a b")(0, 1)]).fit(FRAME)
    assert reloaded(model, tmp_path).means_init == [(0, 1)]


def test_numpy_alone_can_read_it(tmp_path):
    model = GaussianMixture(2).fit(FRAME)
    model.save(tmp_path / "model")
    with np.load(tmp_path / "model", allow_pickle=False) as archive:
        name = json.loads(archive["header.json"])["attributes"]["means_"]["$array"]
        assert_equal(archive[name], model.means_)
