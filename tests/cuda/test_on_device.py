"""device="cuda" against the CPU and the reference.

It runs in full where there is a GPU. test_without_device.py runs tiny cases of it in the simulator.
"""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest

import fastgmm
from fastgmm import BayesianGaussianMixture, GaussianMixture, GaussianMixtureIC, MultivariateNormal
from fastgmm.engine.engine import Engine
from fastgmm.kernels.cuda.device import Memory, open_gpu
from fastgmm.kernels.cuda.layout import SIMULATED
from fastgmm.models.forms import diagonals
from fastgmm.models.mixture import FAMILIES, Mixture
from tests import reference
from tests.helpers import (
    B_LABELS,
    assert_close,
    both_dtypes,
    every_family,
    fit_quietly,
    parameters,
    problem,
    same_partition,
    textbook,
    two_groups,
    weighted,
)

try:
    GPU = open_gpu("cuda")
except (ImportError, RuntimeError) as error:
    pytest.skip(f"no GPU: {error}", allow_module_level=True)

needs_device = pytest.mark.skipif(SIMULATED, reason="too slow for the simulator, or not simulated")
TOLERANCE = {np.float64: 1e-9, np.float32: 1e-4}
# Between them they reach every build, in shared and in global memory.
SHAPES = [(70, 2, 3), (45, 3, 1), (45, 7, 2), (40, 11, 5)]
if not SIMULATED:
    SHAPES = [(67, 1, 1), (300_001, 2, 8), (20_011, 3, 5), (9999, 4, 300), (200_003, 7, 2)]
    SHAPES += [(9001, 8, 120), (150_000, 13, 6), (9001, 16, 130), (40_000, 21, 3), (5000, 32, 90)]
    SHAPES += [
        (80_000, 39, 9),
        (9000, 130, 4),
        (2500, 1021, 2),
        (7001, 101, 170),
        (20_000, 2, 4096),
    ]


class OnDevice:
    """A NumPy array's copy on the device, with its strides, as another library would show it."""

    def __init__(self, array):
        whole = array if array.base is None else array.base
        self.memory, self.shape, self.dtype = Memory(GPU, whole.nbytes), array.shape, array.dtype
        GPU.upload(self.memory.address, whole.ravel("K"))
        address = self.memory.address + array.ctypes.data - whole.ctypes.data
        self.__cuda_array_interface__ = array.__array_interface__ | {"data": (address, False)}

    def __len__(self):
        return self.shape[0]


def as_mixture(weights, means, covariances, family):
    matrices = FAMILIES[family].form.from_public(covariances, *means.shape)
    return FAMILIES[family](weights[None], means[None], matrices)


def assert_same_statistics(X, mixture, weights=None, hard=False):
    engines = (Engine.open(X, weighted(weights), device) for device in ("cuda", "cpu"))
    ours, theirs = (rows.e_step(mixture.densities(), hard=hard) for rows in engines)
    tolerance = TOLERANCE[X.dtype.type]
    for found in ours, theirs:
        found.scatters[...] /= np.maximum(theirs.masses, 1)[..., None, None]  # to covariances
        found.means[theirs.counts < 1e-12] = 0  # these are placeholders
    assert_close(ours.arrays, theirs.arrays, tolerance)
    if hard and X.dtype == np.float64:  # however small the variances are
        np.testing.assert_allclose(diagonals(ours.scatters), diagonals(theirs.scatters), 1e-6)


@every_family
@both_dtypes
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_statistics_match_the_cpus(family, dtype, shape):
    for spread, has_weights in [(12, True), (2, False)][: 1 if SIMULATED else 2]:
        X, model = problem(*shape, family, spread=spread)
        weights = np.random.default_rng(1).integers(0, 4, len(X)) if has_weights else None
        assert_same_statistics(X.astype(dtype), as_mixture(*model), weights)


@pytest.mark.parametrize(("family", "d"), [("full", 20), ("full", 67), ("tied", 35), ("diag", 90)])
def test_wide_rows_match_the_reference(family, d):
    X, model = problem(40, d, 2, family)
    fitted = textbook(X, model, device="cuda", reg_covar=1)
    expected = reference.em_step(X, *model, np.ones(len(X)))
    ridge = np.eye(d) if family != "diag" else 1
    assert_close(parameters(fitted), (*expected[:2], expected[2] + ridge), 1e-9)


@pytest.mark.parametrize(("family", "d"), [("spherical", 3), ("full", 5), ("tied", 2)])
@pytest.mark.parametrize("hard", [False, True])
def test_a_batch_of_models(family, d, hard):
    n = 40 if SIMULATED else 30_000
    found = [problem(n, d, 3, family, seed) for seed in range(2 if SIMULATED else 300)]
    mixtures = Mixture.concatenate([as_mixture(*model) for _, model in found])
    assert_same_statistics(found[0][0] + 0.5, mixtures, hard=hard)


@every_family
@both_dtypes
@pytest.mark.parametrize("shape", [(35, 5, 3)] if SIMULATED else [(1, 4, 2), *SHAPES], ids=str)
def test_predictions(family, dtype, shape):
    X, (*arrays, _) = problem(*shape, family)
    X, arrays = X.astype(dtype), [array.astype(dtype) for array in arrays]
    ours, theirs = (
        GaussianMixture.from_parameters(*arrays, family, device=d) for d in ("cuda", "cpu")
    )
    for method in "score_samples", "predict_proba", "mahalanobis":
        actual, expected = (getattr(model, method)(X) for model in (ours, theirs))
        assert actual.dtype == dtype
        # A probability is a difference of distances, which grow with the features.
        scale = max(shape[1] / 40, 1) if method == "predict_proba" else 1
        assert_close([actual], [expected], TOLERANCE[dtype] * scale)
    labelled, probabilities = ours.annotate(X), theirs.predict_proba(X)
    chosen = probabilities[np.arange(len(X)), labelled["label"]]
    assert_close([chosen, labelled["probability"]], [probabilities.max(axis=1)] * 2, 1e-2)
    np.testing.assert_array_equal(ours.predict(X), labelled["label"])


FORMS = {
    "Fortran order": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "integers": lambda X: X.astype(np.int32),
    "frame": pd.DataFrame,
    "stream": lambda X: fastgmm.batches(lambda: np.array_split(X, 2)),
    "on the device": OnDevice,
    "on the device, in Fortran order": lambda X: OnDevice(np.asfortranarray(X)),
    "on the device, strided backwards": lambda X: OnDevice(X[::-1].repeat(2, axis=1)[::-1, ::2]),
    "stream on the device": lambda X: fastgmm.batches(lambda: map(OnDevice, np.array_split(X, 2))),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_rows_gives_the_same_fit(form):
    X, model = problem(40 if SIMULATED else 2_000_003, 3, 2, "diag", spread=6)
    X, weights = X.round(), np.arange(len(X)) % 3
    given = OnDevice(weights[::-1].astype(np.int16)[::-1]) if "device" in form else weights
    fitted = textbook(FORMS[form](X), model, sample_weight=given, device="cuda")
    assert_close(parameters(fitted), parameters(textbook(X, model, sample_weight=weights)), 1e-9)


@pytest.fixture
def uploads(monkeypatch):
    """The sizes of the copies to the device, but for those of packed models."""
    sizes, upload = [], GPU.upload

    def watched(address, array):
        sizes.append(array.nbytes * (array.dtype != np.uint8))
        upload(address, array)

    monkeypatch.setattr(GPU, "upload", watched)
    return sizes


@pytest.mark.parametrize("share", [1, 0.5, 0])
def test_rows_stay_on_the_device_as_far_as_they_fit(share, uploads, monkeypatch):
    X, model = problem(120 if SIMULATED else 30_000_000, 2, 2, "diag")
    free = GPU.limits.memory_bytes // 6 + int(share * X.nbytes) if share else 2 * X.nbytes
    monkeypatch.setattr(GPU, "free_bytes", lambda: free)
    fitted = textbook(X, model, 2, device="cuda")
    assert_close(parameters(fitted), parameters(textbook(X, model, 2)), 1e-9)
    assert sum(uploads) == (2 - share) * X.nbytes


def test_a_device_that_others_have_filled_still_serves(monkeypatch):
    X, model = problem(200 if SIMULATED else 100_000, 5 if SIMULATED else 100, 2, "full")
    limit, allocate = 6500 if SIMULATED else 10**7, GPU.allocate

    def scarce(size):
        if size > limit:
            raise MemoryError
        return allocate(size)

    gc.collect()
    monkeypatch.setattr(GPU, "allocate", scarce)
    monkeypatch.setattr(GPU, "free_bytes", lambda: 4 * limit)
    assert_close(
        parameters(textbook(X, model, device="cuda")), parameters(textbook(X, model)), 1e-9
    )


def test_memory_goes_back_with_the_end_of_the_call():
    X, model = problem(40 if SIMULATED else 10**6, 2, 2, "diag")
    textbook(X, model, device="cuda")  # loads the kernels
    gc.collect()
    gc.disable()
    try:
        fitted = textbook(X, model, device="cuda")
        assert not [item for item in gc.get_objects() if type(item) is Memory]
    finally:
        gc.enable()
    assert pickle.loads(pickle.dumps(fitted)).device == "cuda"


@needs_device
@pytest.mark.parametrize("library", ["cupy", "torch"])
@both_dtypes
def test_other_libraries_arrays_are_used_in_place(library, dtype, uploads):
    module = pytest.importorskip(library)
    X, _ = problem(3_000_000, 6, 4, "full", spread=20)
    X, send = (
        X.astype(dtype),
        partial(module.asarray, **{"torch": {"device": "cuda"}}.get(library, {})),
    )
    rows = (send(X) + 0)[:, 1:]
    fitted = GaussianMixture(4, random_state=0, device="cuda").fit(rows)
    assert sum(uploads) < X.nbytes / 3  # the samples
    expected = GaussianMixture(4, random_state=0).fit(X[:, 1:])
    assert fitted.score(rows) == pytest.approx(expected.score(X[:, 1:]), abs=1e-4)
    assert fitted.means_.dtype == dtype
    np.testing.assert_array_equal(fitted.predict(rows), fitted.predict(X[:, 1:]))
    weights = np.arange(len(X)) % 3.0
    assert fitted.score(rows, sample_weight=send(weights)) == fitted.score(rows, None, weights)


@pytest.mark.parametrize("form", [np.asarray, OnDevice])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_bad_value_is_named(form, value, word):
    X, model = problem(40, 5, 2, "full")
    X[33, 4] = value
    fitted = GaussianMixture.from_parameters(*model, device="cuda")
    for call in fitted.statistics, fitted.predict, MultivariateNormal(device="cuda").fit:
        with pytest.raises(ValueError, match=f"{word}.* at row 33, column 4"):
            call(form(X))
    with pytest.raises(ValueError, match="row 33, column 4"):
        MultivariateNormal(device="cuda").fit(form(X), sample_weight=np.arange(40) != 33)


def test_arrays_on_the_device_that_cannot_be_used_are_refused():
    model = GaussianMixture(device="cuda")
    with pytest.raises(TypeError, match="holds int64"):
        model.fit(OnDevice(np.ones((5, 2), int)))
    with pytest.raises(ValueError, match="Expected 2D array"):
        model.fit(OnDevice(np.ones(5)))
    with pytest.raises(RuntimeError, match="no device 'cuda:99'"):
        GaussianMixture(device="cuda:99").fit(np.eye(3))


def test_wild_rows():
    X, model = problem(40, 2, 2, "full")
    expected = parameters(textbook(X[1:], model))
    X[0] = 1e200, 0
    fitted = textbook(X, model, sample_weight=np.arange(40) > 0, device="cuda")
    assert_close(parameters(fitted), expected, 1e-9)
    assert fitted.predict_proba(OnDevice(X[:2])).sum(axis=1) == pytest.approx(1)


def test_a_component_that_starts_far_away_is_pulled_in():
    X, (weights, means, covariances, family) = problem(40 if SIMULATED else 10**5, 6, 2, "full")
    means[1, 0] += 9
    model = weights, means, covariances, family
    fitted, expected = (textbook(X, model, device=d, reg_covar=1e-6) for d in ("cuda", "cpu"))
    assert_close(parameters(fitted), parameters(expected), 1e-9)


@both_dtypes
def test_one_normal(dtype):
    X = (problem(40 if SIMULATED else 10**6, 6, 1, "full")[0] + 1e4).astype(dtype)
    fitted = MultivariateNormal(device="cuda").fit(OnDevice(X))
    expected = X.mean(axis=0, dtype=float), np.cov(X.T, bias=True)
    assert_close((fitted.mean_, fitted.covariance_), expected, TOLERANCE[dtype])


@every_family
@pytest.mark.parametrize(
    ("dtype", "scale", "offset"), [("f4", 1, 2e4), ("f8", 1, 1.7e9), ("f8", 1e-5, 0)]
)
def test_offsets_and_units_change_nothing_else(family, dtype, scale, offset):
    X = (two_groups() * scale + offset).astype(dtype)
    plain = GaussianMixture(2, covariance_type=family, random_state=0)
    model = GaussianMixture(**plain.get_params() | {"device": "cuda"})
    plain.fit((X.astype(float) - offset) / scale)
    labels = B_LABELS
    if SIMULATED:  # one step from the answer, on a few rows
        X, labels, start = X[::10], labels[::10], parameters(plain)
        plain = textbook((X.astype(float) - offset) / scale, (*start, family))
        start = start[0], start[1] * scale + offset, start[2] * scale**2, family
        model = textbook(X, start, device="cuda")
    else:
        model.fit(X)
    assert same_partition(model.predict(X), labels)
    variances = (np.sort(fit.covariances_, axis=None) for fit in (model, plain))
    assert_close([next(variances) / scale**2], variances, 1e-4)


@needs_device
@pytest.mark.parametrize("family", ["full", "tied"])
def test_nearly_dependent_float32_columns_keep_their_small_variances(family):
    X, (weights, means, covariances, _) = problem(2_000_000, 12, 2, family, spread=20)
    mixing = np.eye(12) * 0.02 + np.linspace(0.5, 1.5, 12)[:, None] * (np.arange(12) == 0)
    X = (X @ mixing.T).astype(np.float32)
    model = weights, means @ mixing.T, mixing @ covariances @ mixing.T, family
    fitted, exact = textbook(X, model, device="cuda"), textbook(X.astype(float), model)
    found = (np.linalg.eigvalsh(fit.covariances_.astype(float)) for fit in (fitted, exact))
    np.testing.assert_allclose(*found, rtol=5e-3)


@needs_device
@every_family
@both_dtypes
def test_default_fits_are_as_good_as_the_cpus_and_repeat_exactly(family, dtype):
    X = problem(400_000, 10, 6, family, spread=8)[0].astype(dtype)
    make = partial(GaussianMixture, 6, covariance_type=family, random_state=0)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: make(device="cuda").fit(X), range(2))
    assert_close(parameters(first), parameters(second), 0)
    assert first.score(X) == pytest.approx(make().fit(X).score(X), abs=1e-3)


@needs_device
def test_the_other_estimators_and_calls(tmp_path):
    X = problem(200_000, 5, 3, "full", spread=12)[0]
    np.save(tmp_path / "rows.npy", X)
    calls = [
        lambda **p: GaussianMixtureIC(range(1, 6), **p).fit(X),
        lambda **p: fit_quietly(BayesianGaussianMixture(n_components=5, **p), X),
        lambda **p: GaussianMixture(3, **p).partial_fit(X[:50_000]).partial_fit(X[50_000:]),
        lambda **p: GaussianMixture(3, **p).fit(X).adapt(X[:500]),
        lambda **p: GaussianMixture(3, **p).fit(fastgmm.scan(tmp_path / "rows.npy")),
        lambda **p: GaussianMixture(3, checkpoint=tmp_path / "fit", **p).fit(X),
    ]
    for call in calls:
        ours, theirs = (call(device=device, random_state=0) for device in ("cuda", "cpu"))
        assert ours.device == "cuda"
        assert ours.score(X) == pytest.approx(theirs.score(X), abs=1e-4)
