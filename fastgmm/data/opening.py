"""From whatever a user gives as X to a source."""

from collections.abc import Iterator
from functools import lru_cache
from os import PathLike
from typing import Any

import numpy as np

from fastgmm.data.readers import HOST, Arrays
from fastgmm.data.source import Request, Source
from fastgmm.data.table import Table

_LAZY_TABLES = {
    ("pyarrow", "Dataset"): "ArrowDataset",
    ("pyarrow", "Scanner"): "ArrowDataset",
    ("polars", "LazyFrame"): "PolarsQuery",
    ("duckdb", "DuckDBPyRelation"): "DuckDbQuery",
}


@lru_cache(maxsize=64)
def _lazy_table(kind: type) -> str | None:
    """Return the name of the source for a class of lazy table."""
    bases = [(c.__module__.partition(".")[0].lstrip("_"), c.__name__) for c in kind.__mro__]
    return next(filter(None, map(_LAZY_TABLES.get, bases)), None)


def open_source(X: Any, request: Request, arrays: Arrays = HOST) -> Source:
    """Return the source for X. Libraries are recognised by name, so that none is imported early."""
    if isinstance(X, np.ndarray):
        return Table.open(X, request, arrays)
    if isinstance(X, Table):  # one group of `fit_groups`
        return X
    kind, module = type(X).__name__, type(X).__module__
    if module.startswith("fastgmm.") and kind == "Scan":
        from fastgmm.data.scanned import Scanned

        return Scanned(X, request, arrays)
    if (module.startswith("fastgmm.") and kind == "Batches") or isinstance(X, Iterator):
        from fastgmm.data.streams import Stream

        return Stream(X, request, arrays)
    if module.startswith("dask.") and hasattr(X, "to_delayed"):
        from fastgmm.data.on_dask import OnDask

        return OnDask(X, request, arrays)
    if module.startswith("pyspark.sql.") and kind == "DataFrame":
        from fastgmm.data.on_spark import OnSpark

        return OnSpark(X, request, arrays)
    if (name := _lazy_table(X.__class__)) is not None:
        from fastgmm.data import lazy_tables

        return getattr(lazy_tables, name)(X, request, arrays)
    if isinstance(X, str | PathLike):
        raise TypeError(f"X is a path. To read files, pass fastgmm.scan({str(X)!r}).")
    return Table.open(X, request, arrays)
