"""What the estimators make of files: empty records, embeddings and remembered columns."""

import multiprocessing
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm import GaussianMixture, MultivariateNormal, scan
from fastgmm.data.readers import HOST
from fastgmm.data.scanned import Scanned
from fastgmm.data.source import Request
from fastgmm.io import csv_blocks
from tests.helpers import two_groups
from tests.io.reading import limit_batches

X = two_groups().round(3)
FRAME = pd.DataFrame(X, columns=["a", "b"]).assign(note="x")
IS_EMPTY = np.isin(np.arange(len(X)), [0, 1, 50, *range(100, 250), 398])
HOLED = FRAME[~IS_EMPTY].reindex(FRAME.index)


@pytest.fixture(autouse=True)
def small_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(csv_blocks, "_BLOCK_BYTES", 200)
    limit_batches(monkeypatch, 500)


def in_parts(frame):
    os.mkdir("parts")
    for start in range(0, len(frame), 60):  # some start or end with empty records, or hold no more
        frame[start : start + 60].to_csv(f"parts/{start}.csv", index=False)
    return scan("parts")


def written(frame, *, padding="", **options):
    text = frame.to_csv(index=False, **options)
    Path("t.csv").write_text(text.replace(",,", f"{padding},,"))
    return scan("t.csv")


FORMS = {
    "plain": written,
    "parts": in_parts,
    "padded": lambda frame: written(frame, padding=" "),
    "quoted": lambda frame: written(frame, quoting=1),
    "semicolons": lambda frame: written(frame, sep=";", decimal=","),
    "tabs": lambda frame: written(frame, sep="\t"),
    "no header": lambda frame: written(frame, header=False),
}


@pytest.mark.parametrize("missing", ["error", "marginalize"])
@pytest.mark.parametrize("form", FORMS)
def test_empty_records_change_no_fit_and_keep_their_place(form, missing):
    expected = GaussianMixture(2, missing=missing, random_state=0).fit(X[~IS_EMPTY])
    model, files = GaussianMixture(2, missing=missing, random_state=0), FORMS[form](HOLED)
    labels = model.fit_predict(files)
    assert_allclose(model.means_, expected.means_)
    assert model.bic(files) == pytest.approx(expected.bic(X[~IS_EMPTY]))
    scores, probabilities = model.score_samples(files), model.predict_proba(files)
    assert_array_equal(labels[~IS_EMPTY], expected.predict(X[~IS_EMPTY]))
    assert_allclose(scores[~IS_EMPTY], expected.score_samples(X[~IS_EMPTY]))
    if missing == "error":
        assert set(labels[IS_EMPTY]) == {-1}
        assert np.isnan(scores[IS_EMPTY]).all()
        assert np.isnan(probabilities[IS_EMPTY]).all()
    else:
        assert_allclose(scores[IS_EMPTY], 0, atol=1e-12)
        assert_allclose(probabilities[0], model.weights_)
    note = "note" if files.named else "x2"
    annotated = model.annotate(files, keep=note).read_all()
    assert annotated[note].to_pylist() == [None if empty else "x" for empty in IS_EMPTY]
    assert_array_equal(annotated["label"], labels)
    assert_allclose(annotated["log_density"], scores)


def test_empty_records_are_imputed():
    model = MultivariateNormal().fit(files := written(HOLED))
    filled = model.impute(files).read_pandas()
    assert_allclose(filled, np.where(IS_EMPTY[:, None], model.mean_, X))


@pytest.mark.parametrize("rows", [slice(None), ~IS_EMPTY])
def test_weights_stay_beside_their_rows(rows):
    weights = np.arange(1.0, len(X) + 1)
    model = MultivariateNormal().fit(written(HOLED), sample_weight=weights[rows])
    assert_allclose(model.mean_, np.average(X[~IS_EMPTY], 0, weights[~IS_EMPTY]))
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(written(HOLED), sample_weight=weights[rows][:-1])


@pytest.mark.parametrize(
    ("text", "kept", "trailing"),
    [
        ("a,b\n1.5,2\n\n,\n \n3,4\n,\n,\n", "101", "00"),
        ("a\n\n1.5\n\n2\n\n\n", "0101", ""),
        ('\n""\n1.5\n2\n""\n', "0011", "0"),
        ("a\r\n1.5\r\n" + "\r\n" * 900 + "2\r\n" + "\r\n" * 900, "1" + "0" * 900 + "1", ""),
        ("\n" * 300 + "1.5\n2", "0" * 300 + "11", ""),
    ],
    ids=range(5),
)
def test_only_trailing_records_are_dropped(text, kept, trailing):
    Path("t.csv").write_bytes(text.encode())
    model = GaussianMixture(covariance_type="diag").fit(files := scan("t.csv"))
    assert "".join(map(str, model.predict(files) + 1)) == kept
    observed = model.set_params(missing="marginalize").annotate(files).read_all()["n_observed"]
    assert "".join(str(min(n, 1)) for n in observed.to_pylist()) == kept + trailing


@pytest.mark.parametrize("row", [",,x", "NA,NA,", "1.5,,"])
def test_any_cell_makes_a_row_of_missing_values(row):
    Path("t.csv").write_text(f"a,b,note\n1.5,2,x\n,,\n{row}\n2.5,7,x\n")
    with pytest.raises(ValueError, match=r"NaN.*t\.csv, line 4"):
        MultivariateNormal().fit(scan("t.csv"))


HALVES = X.astype("f2")
VECTORS = {
    "list": pa.array(list(HALVES.astype("f4"))),
    "large list": pa.array(HALVES.tolist(), pa.large_list(pa.float32())),
    "halves": pa.array(list(HALVES)),
    "fixed halves": pa.FixedSizeListArray.from_arrays(HALVES.ravel(), 2),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(HALVES.astype("f4")),
    "tensor of halves": pa.FixedShapeTensorArray.from_numpy_ndarray(HALVES),
}


@pytest.mark.parametrize("form", VECTORS)
def test_an_embedding_beside_numbers_must_be_chosen(form):
    pq.write_table(pa.table({"price": X[:, 0] ** 2, "emb": VECTORS[form]}), "t.parquet")
    with pytest.raises(ValueError, match=r"columns=\['emb'\] or columns=\['price'\]"):
        MultivariateNormal().fit(scan("t.parquet"))
    model = GaussianMixture().fit(scan("t.parquet", ["emb"]))
    assert model.means_.dtype == np.float32
    assert_allclose(model.means_[0], HALVES.astype(float).mean(axis=0), rtol=1e-5)
    assert MultivariateNormal().fit(scan("t.parquet"), sample_weight="price").n_features_in_ == 2
    assert (
        len(MultivariateNormal().fit(scan("t.parquet", ["price"])).score_samples(scan("t.parquet")))
        == 400
    )


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("t.csv", [0.25, -1.5, 3e-7]),
        ("t.csv", np.linspace(0, 1, 2000)),
        ("t.parquet", [[0.25, -1.5]]),
        ("t.parquet", {"type": 1, "size": 2, "indices": [0, 1], "values": [0.25, -1.5]}),
    ],
)
def test_an_embedding_that_cannot_be_read_is_not_passed_over(name, cell):
    frame = FRAME.assign(emb=[cell] * len(X))
    (frame.to_csv if name == "t.csv" else frame.to_parquet)(name)
    with pytest.raises(ValueError, match=r"embedding, 'emb'.*columns=\['a', 'b'\]"):
        MultivariateNormal().fit(scan(name))


@pytest.mark.parametrize("name", ["t.parquet", "t.npy", "records.npy"])
def test_halves_are_computed_as_float32(name):
    pd.DataFrame(HALVES, columns=["a", "b"]).to_parquet("t.parquet")
    np.save("t.npy", HALVES.astype(">f2"))
    np.save("records.npy", HALVES.view([("a", "f2"), ("b", "f2")])[:, 0])
    means = GaussianMixture().fit(scan(name)).means_
    assert means.dtype == np.float32
    assert_allclose(means[0], HALVES.astype(float).mean(axis=0), rtol=1e-5)


def opened(files, columns=None, n_features=None):
    """Open files as a model does that remembers ``columns`` and has no feature names."""
    return Scanned(files, Request(n_features=n_features, columns=columns), HOST)


@pytest.mark.parametrize("name", ["t.csv", "t.npy"])
def test_columns_without_names_are_remembered(name):
    wide = np.column_stack([X, X**2])
    for stem, rows in ("t", wide), ("narrow", X):
        np.savetxt(f"{stem}.csv", rows, delimiter=",")
        np.save(f"{stem}.npy", rows)
    narrow = name.replace("t", "narrow", 1)
    assert opened(scan(name)).columns is None
    assert opened(scan(name, [3, 0])).columns == ["x3", "x0"]
    assert opened(scan(name, exclude=[0, 1])).columns == ["x2", "x3"]
    source = opened(scan(name), ["x3", "x0"], 2)
    assert_array_equal(source.draw(400, np.random.default_rng(0)).rows, wide[:, [3, 0]])
    assert opened(scan(name, [1, 2]), ["x3", "x0"], 2).columns == ["x1", "x2"]
    assert opened(scan(narrow), ["x2", "x3"], 2).n_features == 2
    with pytest.raises(ValueError, match="no column 'x3'"):
        opened(scan(narrow), ["x3", "x0"], 2)


def test_an_embedding_is_remembered():
    columns = {"price": X[:, 0], "other": VECTORS["list"], "emb": VECTORS["tensor"]}
    pq.write_table(pa.table(columns), "t.parquet")
    assert opened(scan("t.parquet", ["emb"])).columns == ["emb"]
    assert opened(scan("t.parquet"), ["emb"], 2).columns == ["emb"]
    assert opened(scan("t.parquet", ["other"]), ["emb"], 2).columns == ["other"]
    np.save("t.npy", X)
    assert opened(scan("t.npy"), ["emb"], 2).n_features == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork.")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_reads_csv():
    def fit():
        assert MultivariateNormal(n_jobs=2).fit(written(FRAME)).n_samples_seen_ == len(X)

    fit()
    child = multiprocessing.get_context("fork").Process(target=fit, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
