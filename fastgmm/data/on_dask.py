"""Dask arrays and data frames, on whatever scheduler is current."""

import copy
from typing import Any

import dask
import numpy as np

from fastgmm.data import annotations
from fastgmm.data.batch import Chunk
from fastgmm.data.features import choose_features
from fastgmm.data.kinds import OBJECTS, kinds_of
from fastgmm.data.partitioned import Opener, Partitioned, Tally, locate_in_partition
from fastgmm.data.readers import Arrays, require_matrix
from fastgmm.data.source import ColumnsTask, OnRows, Request, RowTask, Task, combine_all
from fastgmm.io.kinds import LIST, TEXT

_FAN_IN = 8  # of the tree that merges tallies. Its shape is fixed, so results are too


class _Parcel:
    """Hides a value from Dask, which would search its tuples for tasks and rebuild them."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _run(job: _Parcel, index: int, rows: Any, sides: dict[str, Any]) -> _Parcel:
    return _Parcel(job.content.run(index, [Chunk(rows, sides)]))


def _merge(*tallies: _Parcel) -> _Parcel:
    return _Parcel(combine_all(tally.content for tally in tallies))


class _RowFunction:
    """What Dask maps over blocks for per-row results."""

    def __init__(self, task: Task, opener: Opener, name: str = "") -> None:
        # A copy, since the model may be edited before this is computed.
        self._task, self._opener, self._name = copy.deepcopy(task), opener, name

    def _values(self, chunk: Any, index: int) -> Any:
        return self._task(self._opener.open(chunk, locate_in_partition(index)))

    def on_block(self, block: np.ndarray, block_id: tuple[int, ...] = (0,)) -> np.ndarray:
        return self._values(block, block_id[0])

    def on_frame(self, frame: Any, partition_info: Any = None) -> Any:
        """Return annotations, or one result as a series or a frame with the rows' index."""
        import pandas as pd

        values = self._values(frame, partition_info["number"] if partition_info else 0)
        if isinstance(values, dict):
            return annotations.as_frame(frame, self._opener.keep, values)
        if values.ndim == 1:
            return pd.Series(values, frame.index, name=self._name)
        return pd.DataFrame(values, frame.index)

    def annotate_block(self, block: np.ndarray, index: int) -> Any:
        import pandas as pd

        return pd.DataFrame(self._values(block, index))


def _first_row(frame: Any) -> Any:
    return frame.dropna(how="all").iloc[:1]


def _head(X: Any, columns: list[Any]) -> Any:
    """Return a frame that shows what the features are. It has a row if the types do not tell."""
    kinds = kinds_of(X._meta, columns)
    if {LIST, OBJECTS, TEXT}.isdisjoint(kinds):
        return X._meta
    parts = X[columns].to_delayed()
    heads = (dask.delayed(_first_row)(part).compute() for part in parts)
    head = next(filter(len, heads), X._meta)
    for name, kind in zip(columns, kinds_of(head, columns), strict=True):
        if kind == TEXT and len(head) and str(head[name].iloc[0]).startswith("["):
            raise ValueError(
                f"X's column {name!r} holds lists that were turned into text. Dask does that "
                "unless you first call dask.config.set({'dataframe.convert-string': False})."
            )
    return head


class OnDask(Partitioned):
    """Each block of whole rows is a partition."""

    def __init__(self, X: Any, request: Request, arrays: Arrays) -> None:
        self._is_frame = hasattr(X, "map_partitions")
        if self._is_frame:
            is_unnamed = X.ndim == 1 and X.name is None
            X = X.to_frame(name="" if is_unnamed else X.name) if X.ndim == 1 else X
            columns = choose_features(X._meta, X.columns.tolist(), request)
            roles = [*columns, *request.side_columns.values(), *(request.keep or ())]
            X = X[list(dict.fromkeys(roles))]  # so that Dask reads no other column
            head = _head(X, columns)
            if is_unnamed and kinds_of(head, columns) != [LIST]:
                require_matrix((len(X),))
        else:
            request.require_no_names()
            columns, head = None, np.empty((0, *X.shape[1:]), X.dtype)
            X = X.rechunk({1: -1}) if X.ndim == 2 else X
        super().__init__(head, columns, request, arrays)
        self._X = X
        self._blocks: list[tuple[Any, Any]] = []
        # The scheduler owns the cores, and gives a task one of them.
        self._n_jobs = 1 if request.n_jobs is None else request.n_jobs
        if not self._is_frame and not np.isnan(X.shape[0]):
            self._know_sizes(X.chunks[0])

    def _side_blocks(self, name: str, values: Any, count: int) -> list[Any]:
        """Cut a side array as the rows are cut."""
        X = self._X
        if np.isscalar(values):
            return [values] * count
        if self._is_frame:
            raise ValueError(f"For a Dask data frame, {name} must be the name of a column.")
        import dask.array

        values = dask.array.asarray(values)
        values = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
        if not (np.isnan(X.shape[0]) and values.numblocks[:1] == (count,)):
            if values.shape[:1] != X.shape[:1]:
                raise ValueError(f"{name} has shape {values.shape}, but X has {X.shape}.")
            values = values.rechunk({0: X.chunks[0]})
        return list(values.to_delayed().ravel())

    def _run(self, task: Task, on_rows: OnRows) -> Tally:
        if not self._blocks:
            rows = self._X.to_delayed() if self._is_frame else self._X.to_delayed().ravel()
            given = self._request.side_arrays.items()
            sides = {name: self._side_blocks(name, values, len(rows)) for name, values in given}
            self._blocks = [
                (block, {name: blocks[i] for name, blocks in sides.items()})
                for i, block in enumerate(rows)
            ]
        sent = dask.delayed(_Parcel(self._job(task, self._n_jobs)), traverse=False)
        level = [dask.delayed(_run)(sent, i, *block) for i, block in enumerate(self._blocks)]
        while len(level) > 1:
            groups = range(0, len(level), _FAN_IN)
            level = [dask.delayed(_merge)(*level[i : i + _FAN_IN]) for i in groups]
        return level[0].compute().content

    def _map_frame(self, function: _RowFunction) -> Any:
        return self._X.map_partitions(function.on_frame, meta=function.on_frame(self._X._meta))

    def per_row(self, task: RowTask, name: str) -> Any:
        """Return a lazy array, series or frame."""
        function = _RowFunction(task, self._opener(self._n_jobs), name)
        if self._is_frame:
            return self._map_frame(function)
        empty = task(self._no_rows())
        chunks = (self._X.chunks[0], *((size,) for size in empty.shape[1:]))
        drop_axis = 1 if empty.ndim == 1 else None
        return self._X.map_blocks(function.on_block, chunks=chunks, drop_axis=drop_axis, meta=empty)

    def annotate(self, task: ColumnsTask) -> Any:
        """Return a lazy frame."""
        function = _RowFunction(task, self._opener(self._n_jobs))
        if self._is_frame:
            return self._map_frame(function)
        import dask.dataframe

        blocks = enumerate(self._X.to_delayed().ravel())
        frames = [dask.delayed(function.annotate_block)(block, i) for i, block in blocks]
        meta = function.annotate_block(np.empty((0, self.n_features), self._X.dtype), 0)
        return dask.dataframe.from_delayed(frames, meta=meta)
