import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastgmm import scan
from fastgmm.io import base
from tests.helpers import ROOT
from tests.io.reading import batches, limit_batches, matrix, table, values

X = np.random.default_rng(0).normal(size=(1000, 3))


@pytest.fixture
def small_pieces(monkeypatch):
    limit_batches(monkeypatch, 500)
    monkeypatch.setattr(base, "PIECE_BYTES", 2000)


def test_parquet_types(tmp_path):
    columns = {
        "f": pa.array([1.5, None], pa.float32()),
        "i": pa.array([3, 1], pa.int8()),
        "d": [Decimal("1.25"), None],
        "b": [True, False],
        "s": ["x", "y"],
        "t": pa.array([1, 2], pa.timestamp("ms")),
        "e": pa.array([None, None], pa.float64()),
        "v": [[1.0], [2.0]],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.PQ")
    found = scan(tmp_path, exclude="v")
    assert found.left_out == {"s": "text", "t": "timestamp", "e": "empty", "v": "excluded"}
    assert table(found).schema.types == [pa.float32(), pa.int8(), pa.float64(), pa.bool_()]
    assert values(found) == {"f": [1.5, None], "i": [3, 1], "d": [1.25, None], "b": [True, False]}
    assert values(found, ["i"], ["d"])["d"] == columns["d"]


@pytest.mark.usefixtures("small_pieces")
def test_parquet_pieces_replay_from_threads(tmp_path):
    pq.write_table(pa.table({"a": X[:, 0], "b": X[:, 1]}), tmp_path / "a.pq", row_group_size=50)
    pieces = scan(tmp_path).pieces(["b", "a"])
    assert [piece.n_rows for piece in pieces] == [150] * 6 + [100]
    assert pieces[1].locate(5).endswith("a.pq, row 155")
    with ThreadPoolExecutor(4) as pool:
        read = pool.map(lambda piece: pa.Table.from_batches(piece.read()), pieces * 2)
    np.testing.assert_array_equal(pa.concat_tables(read).to_pandas(), np.tile(X[:, [1, 0]], (2, 1)))


def test_one_huge_row_group_is_not_loaded_whole(tmp_path, monkeypatch):
    limit_batches(monkeypatch, 1 << 18)
    column = np.random.default_rng(0).random(3_000_000)
    pq.write_table(pa.table({"a": column}), tmp_path / "a.pq", len(column), use_dictionary=False)
    (piece,) = scan(tmp_path).pieces(["a"])
    before = pa.total_allocated_bytes()
    assert max(pa.total_allocated_bytes() for _ in piece.read()) - before < column.nbytes / 4


@pytest.mark.usefixtures("small_pieces")
def test_embeddings(tmp_path):
    pq.write_table(
        pa.table({"id": range(1000), "v": X.tolist(), "s": ["x"] * 1000}), tmp_path / "a.pq"
    )
    found = scan(tmp_path)
    assert values(found) == {"v": X.tolist()}
    assert max(batch.nbytes for batch in batches(found)) <= 600
    with pytest.raises(ValueError, match="only feature"):
        scan(tmp_path, ["v", "id"])


def test_kept_columns_share_a_type(tmp_path):
    first = {"a": [0.5], "k": pa.array([1], pa.int8()), "s": pa.array(["x"]).dictionary_encode()}
    pq.write_table(pa.table(first), tmp_path / "1.pq")
    pq.write_table(pa.table({"s": ["y"], "k": [2**40], "a": [1.5]}), tmp_path / "2.pq")
    pq.write_table(pa.table({"s": [], "k": [], "a": []}), tmp_path / "3.pq")
    expected = {"k": [1, 2**40], "s": ["x", "y"]}
    assert values(scan(tmp_path), ["a"], ["k", "s"]) == {"a": [0.5, 1.5], **expected}
    assert values(scan(tmp_path), ["k"], ["s", "k"]) == expected
    pq.write_table(pa.table({"s": ["y"], "k": ["z"], "a": [1.5]}), tmp_path / "4.pq")
    with pytest.raises(ValueError, match=r"4\.pq: column 'k' is string"):
        scan(tmp_path, ["a"]).pieces(["a"], ["k"])
    with pytest.raises(ValueError, match=r"4\.pq: column 'k' is not numeric"):
        scan(tmp_path)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f8", "<i2"])
def test_npy_matrix(tmp_path, order, dtype):
    array = (100 * X).astype(dtype, order=order)
    np.save(tmp_path / "a.npy", array)
    found = scan(tmp_path)
    assert (found.columns, found.named) == (["x0", "x1", "x2"], False)
    assert all(
        batch.dtype.isnative and batch.nbytes <= 500 for batch in batches(found, as_matrix=True)
    )
    np.testing.assert_array_equal(matrix(found), array)
    np.testing.assert_array_equal(matrix(scan(tmp_path, [2, "x0"])), array[:, [2, 0]])
    assert values(found, ["x1"], ["x0"]) == {"x1": list(array[:, 1]), "x0": list(array[:, 0])}


def test_npy_column_and_empty_file(tmp_path):
    np.save(tmp_path / "1.npy", np.empty(0))
    np.save(tmp_path / "2.npy", X[:, 0])
    np.testing.assert_array_equal(matrix(scan(tmp_path)), X[:, :1])


def test_structured_npy(tmp_path):
    dtype = [("a", ">f4"), ("s", "U3"), ("t", "M8[s]"), ("v", "f8", 2)]
    np.save(tmp_path / "a.npy", np.array([(1.5, "x", 0, (1, 2)), (2, "yy", 1, (3, 4))], dtype))
    found = scan(tmp_path, exclude="v")
    assert found.named
    assert found.left_out == {"s": "text", "t": "timestamp", "v": "excluded"}
    assert values(found, keep=["s", "v"]) == {
        "a": [1.5, 2],
        "s": ["x", "yy"],
        "v": [[1, 2], [3, 4]],
    }


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.array([{}]), "pickled"), (np.zeros((2, 2, 2)), "shape"), (X * 1j, "not real numbers")],
)
def test_npy_that_is_not_a_table(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match=rf"a\.npy.*{cause}"):
        scan(tmp_path)


@pytest.mark.parametrize("size", [0, 20, 3000])
def test_truncated_files(tmp_path, size):
    np.save(tmp_path / "a.npy", X)
    pq.write_table(pa.table({"a": X[:, 0]}), tmp_path / "a.pq")
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(ValueError, match=f"{path.name}.*truncated"):
            scan(path)


def test_structured_npy_of_many_fields(tmp_path):
    rows = np.random.default_rng(0).normal(size=(20, 768)).astype("f4")
    np.save(tmp_path / "a.npy", rows.view([(f"feature_{j}", "f4") for j in range(768)])[:, 0])
    np.testing.assert_array_equal(table(scan(tmp_path)).to_pandas(), rows)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"}", b" "),
        (b"(1000", b"[1000"),
        (b"'descr'", b"'descr\0"),
        (b"'<f8'", b"'<x8'"),
        (b"'<f8'", b"',f8'"),
        (b"'shape'", b"['sha']"),
        (b"1000", b"-100"),
        (b"1000", b" 100"),
        (b"<f8", b"<f4"),
        (b"NUMPY\1", b"NUMPY\7"),
    ],
)
def test_damaged_npy_header(tmp_path, old, new):
    np.save(path := tmp_path / "a.npy", X)
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(ValueError, match=r"a\.npy.*damaged"):
        scan(path)


def test_npy_of_several_arrays_loses_none_silently(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.save(file, X)
        np.save(file, X)
    with pytest.raises(ValueError, match="several arrays"):
        scan(tmp_path)


def test_periods_do_not_depend_on_what_was_imported(tmp_path):
    months = pd.period_range("2024-01", periods=3, freq="M")[[2, 0, 1]]
    pd.DataFrame({"a": X[:3, 0], "month": months}).to_parquet(tmp_path / "a.pq")
    script = """
import sys, fastgmm
found = fastgmm.scan(sys.argv[1])
print(found.left_out, next(found.pieces(["a"], ["month"])[0].read())["month"].type.extension_name)
print("numba" in sys.modules)
"""
    fresh = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=ROOT, text=True)
    assert fresh.splitlines() == ["{'month': 'timestamp'} pandas.period", "False"]
    assert scan(tmp_path).left_out == {"month": "timestamp"}
