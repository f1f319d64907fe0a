import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm import GaussianMixture, MultivariateNormal, batches
from fastgmm.data.opening import open_source
from fastgmm.io.read_ahead import read_ahead
from tests import reference
from tests.helpers import assert_close, parameters, problem, textbook, two_groups, weighted


def stream(X, size=50):
    return batches(lambda: (X[i : i + size] for i in range(0, len(X), size)))


@given(
    st.lists(st.integers(0, 400), max_size=8),
    st.sampled_from(reference.FAMILIES),
    st.sampled_from([0, 1.7e9]),
)
def test_statistics_do_not_depend_on_the_chunks(cuts, family, offset):
    X, (weights, means, covariances, _) = problem(400, 3, 3, family, spread=20)
    X, start = X[X[:, 0].argsort()] + offset, (weights, means + offset, covariances, family)
    a, b = (GaussianMixture.from_parameters(*start, reg_covar=0) for _ in range(2))
    a.update(a.statistics(batches(lambda: np.split(X, sorted(cuts)))))
    assert_close(parameters(a), parameters(b.update(b.statistics(X))), 1e-6 if offset else 1e-9)


@pytest.mark.usefixtures("small_pool")
def test_a_default_fit_makes_few_passes_whatever_the_chunks_and_their_order():
    X, _ = problem(60_000, 4, 6, "full", spread=12)
    X, calls = X[np.argsort(np.arange(len(X)) % 6)], []

    def make():
        calls.append(threading.current_thread())
        return np.array_split(X, 7)

    model = GaussianMixture(6, random_state=0).fit(batches(make))
    assert calls == [threading.current_thread()] * (model.n_iter_ + 1)
    assert len(calls) < 10
    assert_close(
        parameters(model), parameters(GaussianMixture(6, random_state=0).fit(stream(X, 999))), 1e-9
    )
    shuffled = np.random.default_rng(0).permutation(X)
    assert model.score(X) > GaussianMixture(6, random_state=0).fit(shuffled).score(X) - 1e-3


def test_the_pool_is_a_fair_sample_by_weight():
    X = np.arange(200_000.0)[:, None]
    weights = np.where(X[:, 0] < 50_000, 3.0, 1.0)
    weights[-1] = 100_000
    rng = np.random.default_rng(0)
    sample = (
        open_source(stream(X, 7001), weighted(weights)).for_fitting(20_000, rng).draw(10**6, rng)
    )
    assert len(sample.rows) == 20_000
    assert_array_equal(sample.rows[:, 0], sample.positions)
    shares = np.bincount(np.digitize(sample.positions, [50_000, 199_999]), sample.weights)
    assert_allclose(shares / shares.sum(), [0.375, 0.375, 0.25], atol=0.01)


def test_a_buffer_may_be_filled_again_for_each_batch():
    X, buffer = two_groups(), np.empty((50, 2))

    def make():
        for part in np.split(X, 8):
            buffer[...] = part
            yield buffer

    fits = [GaussianMixture(2, random_state=0).fit(rows) for rows in (batches(make), X)]
    assert_close(*map(parameters, fits), 0)


@pytest.mark.usefixtures("small_pool")
@pytest.mark.parametrize("in_batches", [False, True])
def test_weights_come_as_an_array_or_with_each_batch(in_batches):
    X, model = problem(30_000, 2, 2, "full")
    weights = np.random.default_rng(0).random(len(X))
    if in_batches:
        pairs = zip(np.split(X, 3), np.split(weights, 3), strict=True)
        parts = [{"X": rows, "sample_weight": own} for rows, own in pairs]
        found = textbook(batches(lambda: parts), model)
    else:
        found = textbook(stream(X, 7000), model, sample_weight=weights)
    assert_close(parameters(found), parameters(textbook(X, model, sample_weight=weights)), 1e-9)


@pytest.mark.parametrize("count", [399, 401])
def test_weights_of_another_length_are_refused(count):
    with pytest.raises(ValueError, match=f"sample_weight has {count} values"):
        MultivariateNormal().fit(stream(two_groups()), sample_weight=np.ones(count))


@pytest.mark.usefixtures("small_pool")
@pytest.mark.parametrize("n", [400, 30_000])
def test_a_one_shot_iterator_is_refused_by_fit(n):
    chunks = np.split(problem(n, 2, 2, "full")[0], 4)
    once = iter(chunks)
    for X in iter(chunks), batches(lambda: once):
        with pytest.raises(ValueError, match=r"only once.*partial_fit"):
            GaussianMixture(2).fit(X)
    with pytest.raises(TypeError, match="function that makes a new iterator"):
        batches(iter(chunks))


def test_one_pass_is_enough_for_predictions_and_one_normal():
    X = two_groups()
    model = GaussianMixture(2).fit(X)
    assert_array_equal(model.predict(iter(np.split(X, 4))), model.predict(X))
    assert model.score(iter(np.split(X, 4))) == pytest.approx(model.score(X))
    assert_allclose(MultivariateNormal().fit(iter(np.split(X, 4))).mean_, X.mean(axis=0))


@pytest.mark.usefixtures("small_pool")
def test_a_stream_that_changes_between_passes_is_refused():
    X, lengths = problem(30_000, 2, 2, "full")[0], iter(range(30_000, 0, -1))
    with pytest.raises(ValueError, match=r"changed between passes.*30,000.*29,999"):
        GaussianMixture(2).fit(batches(lambda: [X[: next(lengths)]]))


def test_a_batch_of_another_width_is_named():
    with pytest.raises(ValueError, match="3 features from row 5 of the stream"):
        MultivariateNormal().fit(batches(lambda: [np.ones((5, 2)), np.ones((5, 3))]))


def test_a_float64_batch_is_never_rounded_to_an_earlier_float32():
    later = np.array([[1 + 1e-12]] * 3)
    normal = MultivariateNormal().fit(batches(lambda: [np.ones((1, 1), np.float32), later]))
    assert normal.mean_[0] == pytest.approx(1 + 0.75e-12, abs=1e-15)


def test_an_empty_stream_has_no_fit_and_empty_predictions():
    model, nothing = GaussianMixture(2).fit(two_groups()), batches(list)
    for call in GaussianMixture(2).fit, MultivariateNormal().fit, model.score:
        with pytest.raises(ValueError, match="0 sample"):
            call(nothing)
    assert model.predict_proba(nothing).shape == (0, 2)
    assert model.annotate(nothing).read_all().shape == (0, 3)


def test_annotate_is_lazy():
    X, made = two_groups(), []

    def make():
        for part in np.split(X, 8):
            made.append(part)
            yield part

    reader = GaussianMixture(2).fit(X).annotate(batches(make))
    assert isinstance(next(iter(reader)), pa.RecordBatch)
    assert len(made) == 1


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_annotate_gives_a_frame_of_the_same_kind(kind):
    X = two_groups()
    columns = {"a": X[:, 0], "b": X[:, 1]}
    model = GaussianMixture(2).fit(kind(columns))
    frame = kind({"label": ["x"] * 400, **columns})
    found = model.annotate(frame, "label", prefix="gmm_")
    assert type(found) is type(frame)
    assert found.shape == (400, 4)
    assert_array_equal(found["gmm_label"], model.predict(kind(columns)))
    assert model.annotate(frame).shape == (400, 3)
    streamed = model.annotate(batches(lambda: [frame]), "label", prefix="gmm_").read_all()
    assert streamed["label"].to_pylist() == ["x"] * 400
    with pytest.raises(ValueError, match="prefix="):
        model.annotate(frame, ["label"])


def test_annotate_keeps_a_pandas_index_with_repeats():
    frame = pd.DataFrame(two_groups(), index=np.arange(400)[::-1] // 2, columns=["a", "b"])
    normal = MultivariateNormal().fit(frame)
    found = normal.annotate(frame, ["b"])
    assert found.index.equals(frame.index)
    assert_array_equal(found, np.c_[frame["b"], normal.score_samples(frame)])


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_weights_may_be_a_column_of_a_frame_in_memory(kind):
    X, weights = two_groups(), np.arange(400.0)
    normal = MultivariateNormal().fit(kind({"a": X[:, 0], "w": weights, "b": X[:, 1]}), None, "w")
    assert normal.feature_names_in_.tolist() == ["a", "b"]
    assert_allclose(normal.mean_, np.average(X, axis=0, weights=weights))


def test_a_path_is_pointed_to_scan():
    with pytest.raises(TypeError, match=r"fastgmm\.scan"):
        fastgmm.GaussianMixture().fit("rows.csv")


def test_read_ahead_keeps_order_passes_errors_and_leaves_no_thread():
    def failing():
        yield 100
        raise KeyError("bad")

    before = threading.active_count()
    assert list(read_ahead([range(50), [], range(50, 99)], 3, 2)) == list(range(99))
    with pytest.raises(KeyError, match="bad"):
        list(read_ahead([failing(), range(10**9)], 2, 1))
    items = read_ahead([range(10**9)] * 2, 2, 1)
    next(items)
    items.close()
    assert threading.active_count() <= before


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist])
def test_frames_after_an_array_are_still_read_by_name(form):
    frame = pd.DataFrame(two_groups() * [1, 5], columns=["a", "b"])
    model = GaussianMixture(2, random_state=0).fit(frame)
    stream = iter([form(frame[:10].to_numpy()), frame[10:][["b", "a"]]])
    with pytest.warns(UserWarning, match="feature names"):
        assert_allclose(model.score_samples(stream), model.score_samples(frame))


def test_an_embedding_can_be_both_the_features_and_kept():
    table = pa.table({"e": (X := two_groups()).tolist()})
    model = GaussianMixture(2, random_state=0).fit(X)
    found = model.annotate(iter(table.to_batches()), keep="e").read_all()
    assert found["e"].equals(table["e"])
    assert_array_equal(found["label"], model.predict(X))
