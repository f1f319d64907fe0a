"""Setting computed columns beside the kept columns of a chunk."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgmm.data.source import RowTask


def named_columns(names: list[str], task: RowTask, table: Any) -> dict[str, np.ndarray]:
    """Return a task's matrix as named columns."""
    return dict(zip(names, np.ascontiguousarray(task(table).T), strict=True))


def one_column(name: str, task: RowTask, table: Any) -> dict[str, Any]:
    """Return a task's values as one column, which for a matrix holds lists."""
    import pyarrow as pa

    values = task(table)
    if values.ndim == 1:
        return {name: values}
    offsets = np.arange(len(values) + 1, dtype=np.int32) * values.shape[1]
    return {name: pa.ListArray.from_arrays(offsets, values.reshape(-1))}


def as_frame(chunk: Any, keep: Sequence[str], columns: dict[str, np.ndarray]) -> Any:
    """Return a frame of the chunk's own kind. A pandas frame keeps its index."""
    import narwhals.stable.v2 as nw

    frame = nw.from_native(chunk, eager_only=True)
    added = [
        nw.new_series(name, values, backend=frame.implementation)
        for name, values in columns.items()
    ]
    # With no column at all, a frame would forget its length.
    beside = _select(frame, list(keep) or frame.columns[:1]).with_columns(added)
    return _select(beside, [*keep, *columns]).to_native()


def _select(frame: Any, names: list[Any]) -> Any:
    """Select columns by position, which works for pandas's integer names too."""
    positions = {name: position for position, name in enumerate(frame.columns)}
    return frame[:, [positions[name] for name in names]]


def as_arrow(chunk: Any, keep: Sequence[str], columns: dict[str, np.ndarray]) -> Any:
    """Return an Arrow batch."""
    import pyarrow as pa

    kept = {name: chunk[name] for name in keep}
    if kept and not isinstance(chunk, pa.RecordBatch):
        kept = {name: pa.chunked_array(pa.table(kept)[name]).combine_chunks() for name in keep}
    return pa.RecordBatch.from_pydict(kept | columns)
