"""Reads a whole scan, for comparison with what was written."""

import numpy as np
import pyarrow as pa


def batches(found, numbers=None, keep=()):
    result = []
    for piece in found.pieces(found.columns if numbers is None else numbers, keep):
        read = list(piece.read())
        assert sum(map(len, read)) == piece.n_rows > 0
        result += read
    return result


def table(found, numbers=None, keep=()):
    return pa.Table.from_batches(batches(found, numbers, keep))


def values(found, numbers=None, keep=()):
    return table(found, numbers, keep).to_pydict()


def matrix(found):
    return np.concatenate(batches(found))
