"""Sorting the rows of a table into groups by key."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgmm.data.frames import as_one_column, column_names
from fastgmm.data.groups import Groups, runs
from fastgmm.data.readers import FLOAT64, ArrayReader
from fastgmm.data.source import Request
from fastgmm.data.table import Table


def _key(value: Any) -> Any:
    """Return a key as Python holds it, and None for every kind of missing one."""
    if (
        isinstance(value, np.generic) and value.dtype.kind not in "mM"
    ):  # those would become integers
        value = value.item()
    is_itself = value == value  # NaN and NaT are not, and pandas's NA will not say
    return value if isinstance(is_itself, bool | np.bool_) and is_itself else None


def _codes(keys: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys as an array, and integers that are equal where they are."""
    if np.ma.is_masked(keys):
        keys = keys.tolist()  # None is the missing key
    values = np.asarray(keys) if hasattr(keys, "__array__") else np.fromiter(keys, object)
    if values.ndim != 1:
        raise ValueError(f"groups must hold one key for each row, but has shape {values.shape}.")
    as_list = getattr(keys, "to_pylist", None) or getattr(keys, "to_list", None)
    if as_list and values.dtype.kind == "f" and np.isnan(values).any():
        values = np.fromiter(as_list(), object)  # integers with nulls were rounded to floats
    if values.dtype.kind in "iu":
        return values, values
    if values.dtype != object:
        return values, np.unique(values, return_inverse=True)[1]
    numbers: dict[Any, int] = {}
    codes = [numbers.setdefault(key, len(numbers)) for key in values.tolist()]
    is_known = [_key(key) is not None for key in numbers]
    return values, np.where(is_known, np.arange(len(numbers)), -1)[codes]


class Grouping:
    """A table's groups, in order of appearance. Rows are copied only for the groups in use."""

    def __init__(self, table: Table, columns: list[Any], as_tuples: bool) -> None:
        self.table = table
        values, codes = zip(*map(_codes, columns), strict=True)
        if any(len(each) != table.n_rows for each in codes):
            raise ValueError(f"groups has {len(codes[0])} keys, but X has {table.n_rows} rows.")
        self._order = np.lexsort(codes)
        is_first = np.zeros(table.n_rows, bool)
        for each in codes:
            ordered = each[self._order]
            is_first[0], is_first[1:] = True, is_first[1:] | (ordered[1:] != ordered[:-1])
        self._edges = np.flatnonzero(is_first)
        self._appearance = self._order[self._edges].argsort()
        self._starts = self._edges[self._appearance]
        self.sizes = np.diff(self._edges, append=table.n_rows)[self._appearance]
        firsts = [map(_key, each[self._order[self._starts]]) for each in values]
        self.keys = list(zip(*firsts, strict=True) if as_tuples else firsts[0])
        self._weights = None if table.weights is None else table.weights.take(slice(None))
        self.totals = (
            self.sizes * 1.0 if self._weights is None else self._each(np.add, self._weights)
        )
        # Frames are slow to index by position, so they are converted once.
        whole = table.whole(table.dtype)
        self._rows = table.read(0, table.n_rows, table.dtype) if whole is None else whole

    @classmethod
    def open(cls, X: Any, groups: Any, request: Request) -> "Grouping":
        """Open a user's input. ``groups`` is the keys, or names the columns that hold them."""
        is_lazy = isinstance(X, Iterator) or hasattr(X, "dask") or hasattr(X, "sql_query")
        if is_lazy or not hasattr(X, "__len__"):
            raise TypeError(f"fit_groups needs rows that are in memory, not a {type(X).__name__}.")
        columns = column_names(X := as_one_column(X)) or []
        several = isinstance(groups, list | tuple) and 0 < len(groups) <= len(columns)
        several = several and all(isinstance(name, str) for name in groups)
        several = several and (len(groups) != len(X) or set(groups) <= set(columns))
        names = [groups] if isinstance(groups, str) else list(groups) if several else None
        table = Table.open(X, request._replace(keep=names, n_features=None))
        table.require_rows()
        return cls(table, [groups] if names is None else [X[name] for name in names], several)

    def _each(self, reduction: np.ufunc, values: np.ndarray) -> np.ndarray:
        return reduction.reduceat(values[self._order], self._edges)[self._appearance]

    def ordinary(self) -> np.ndarray:
        """Say which groups have complete rows of moderate size, all with some weight."""
        sound = np.ones(self.table.n_rows, bool) if self._weights is None else self._weights > 0
        for start, stop in self.table.chunks():
            chunk = self._rows[start:stop]
            if not -1e30 < chunk.min() <= chunk.max() < 1e30:
                sound[start:stop] &= (np.abs(chunk) < 1e30).all(axis=1)
        return self._each(np.logical_and, sound)

    def _take(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        positions = self._order[runs(self._starts[groups], self.sizes[groups])]
        rows = (
            self._rows.take(positions, 0)
            if self._rows.flags.c_contiguous
            else self._rows[positions]
        )
        return positions, rows, {name: own[positions] for name, own in self.table.sides.items()}

    def together(self, groups: np.ndarray, threads: int) -> Groups:
        """Return some groups, for one batch of fits."""
        _, rows, sides = self._take(groups)
        return Groups(
            np.ascontiguousarray(rows, FLOAT64), sides, self.sizes[groups], lambda: threads
        )

    def alone(self, group: int, threads: int) -> Table:
        """Return one group, whose errors name rows of the whole table."""
        positions, rows, sides = self._take(np.array([group]))
        reader = ArrayReader(rows)
        reader.names, reader.locate = self.table.names, lambda row: f"row {positions[row]}"
        table = Table(reader, sides, lambda: threads, self.table.marginalize)
        table.columns = self.table.columns
        return table
