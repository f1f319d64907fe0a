"""Reads a whole scan, for comparison with what was written."""

import numpy as np
import pyarrow as pa

from fastgmm.io import base


def limit_batches(monkeypatch, size):
    for name in ("_BATCH_BYTES", "_WIDE_BATCH_BYTES"):
        monkeypatch.setattr(base, name, size)


def batches(found, numbers=None, keep=(), as_matrix=False):
    result = []
    numbers = found.columns if numbers is None else numbers
    for piece in found.pieces(numbers, keep, as_matrix=as_matrix, threads=lambda: 2):
        read = list(piece.read())
        assert sum(map(len, read)) == piece.n_rows > 0
        result += read
    return result


def table(found, numbers=None, keep=()):
    return pa.Table.from_batches(batches(found, numbers, keep))


def values(found, numbers=None, keep=()):
    return table(found, numbers, keep).to_pydict()


def matrix(found):
    return np.concatenate(batches(found, as_matrix=True))


MANY = 3000  # rows of a CSV file that outlast the head and a block
CLEAN = {"a": [1.5, -3.0], "b": [2.0, 4.25]}
UNNAMED = {"x0": CLEAN["a"], "x1": CLEAN["b"]}
