"""What the columns of a pandas, Polars or Arrow table hold.

A wide table has thousands of columns and few types, so each type is judged once.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from fastgmm.data.readers import FLOAT32, precision_of
from fastgmm.io.kinds import EMPTY, LIST, NUMBER, OTHER_VECTOR, TEXT, TIMESTAMP

SINGLE = "number that float32 holds"
OBJECTS = "Python objects"  # only reading them tells whether they are numbers


@lru_cache(maxsize=64)
def _library_of(kind: type) -> str:
    packages = [base.__module__.partition(".")[0] for base in kind.__mro__]
    return next((name for name in packages if name in ("polars", "pyarrow")), packages[0])


def library(value: Any) -> str:
    """Return the top-level package of a value's class, or of the table that it extends."""
    return _library_of(value.__class__)


def _of_field(field: Any) -> str:
    # An extension type stays in its field's metadata until some import registers it.
    is_plain = not (field.metadata or hasattr(field.type, "storage_type"))
    return _of_plain_type(field.type) if is_plain else _judge_field(field)


def _judge_field(field: Any) -> str:
    from fastgmm.io.arrow_types import kind_of

    kind = kind_of(field)
    return SINGLE if kind == NUMBER and str(field.type) in ("float", "halffloat") else kind


@lru_cache(maxsize=64)
def _of_plain_type(stored: Any) -> str:
    import pyarrow as pa

    return _judge_field(pa.field("", stored))


def _of_polars(dtype: Any) -> str:
    import polars as pl

    if dtype.is_numeric() or dtype == pl.Boolean:
        return SINGLE if str(dtype) in ("Float32", "Float16") else NUMBER
    if dtype in (pl.Object, pl.Null):
        return EMPTY if dtype == pl.Null else OBJECTS
    return _of_field(pl.DataFrame(schema={"": dtype}).to_arrow().field(0))


def _of_pandas(dtype: Any) -> str:
    if (stored := getattr(dtype, "pyarrow_dtype", None)) is not None:
        import pyarrow as pa

        return _of_field(pa.field("", stored))
    if (categories := getattr(dtype, "categories", None)) is not None:
        kind = _of_pandas(categories.dtype) if len(categories) else EMPTY
        return kind if kind in (NUMBER, SINGLE, EMPTY) else str(dtype)
    if dtype.kind in "biuf" or dtype.name == "bfloat16":
        return SINGLE if precision_of(dtype) == FLOAT32 else NUMBER
    if dtype.type is np.object_:
        return OBJECTS
    return TEXT if dtype.type is str else str(dtype)


def first_cell(column: Any) -> Any:
    """Return the first of a pandas column's objects that is not missing, or None."""
    for part in column.iloc[:1], column:
        if len(present := np.flatnonzero(part.notna())):
            return part.iloc[present[0]]
    return None


def _of_objects(column: Any) -> str:
    if (cell := first_cell(column)) is None and len(column):
        cell = column.iloc[0]
    if isinstance(cell, np.datetime64 | np.timedelta64):  # NumPy would make numbers of them
        return TIMESTAMP
    if not (isinstance(cell, list | tuple) or getattr(cell, "shape", None)):
        return OBJECTS
    if any(isinstance(item, str | bytes | dict) for item in cell[:1]):
        return "list"
    return OTHER_VECTOR if any(np.ndim(item) for item in cell[:1]) else LIST


def kinds_of(frame: Any, names: Sequence[Any]) -> list[str]:
    """Return the kind of each named column."""
    if library(frame) == "pyarrow":
        return list(map(_of_field, map(frame.schema.field, names)))
    is_pandas = hasattr(frame, "iloc")
    types = dict(zip(frame.columns, frame.dtypes, strict=True))
    judge = _of_pandas if is_pandas else _of_polars
    judged = {dtype: judge(dtype) for dtype in set(map(types.get, names))}
    kinds = [judged[types[name]] for name in names]
    if is_pandas and OBJECTS in judged.values():
        pairs = zip(names, kinds, strict=True)
        return [_of_objects(frame[name]) if kind == OBJECTS else kind for name, kind in pairs]
    return kinds
